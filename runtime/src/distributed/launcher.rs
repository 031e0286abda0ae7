//! Tells from the environment whether a launcher, such as `mpirun`, has started this process as one of several.
//!
//! MPI itself cannot tell: under another implementation's launcher it silently makes each process a job of its own. So
//! this module keeps what the launcher has announced, and checks MPI's job against it.

use std::env;

use crate::error::{Error, Result};

/// A launcher such as `mpirun`, known by the environment variables that it sets in the processes that it starts.
struct Launcher {
    name: &'static str,
    /// The variables that hold this process's rank and, if there is one, the number of processes.
    rank: &'static str,
    size: Option<&'static str>,
}

const HYDRA: &str = "the `mpiexec` of MPICH or Intel MPI, or `srun --mpi=pmi2`";

/// The variable with the number of tasks, which only `srun` sets. `SLURM_PROCID` and `SLURM_NTASKS` would not do, since
/// the script of `sbatch` has them though it is a single process.
const SRUN_TASKS: &str = "SLURM_STEP_NUM_TASKS";

/// The known launchers, tried in order until one's rank variable is set. The entries that match Slurm's `srun` come
/// last, because `mpirun` may start its daemons with `srun`, and its processes then inherit Slurm's variables too.
const LAUNCHERS: [Launcher; 4] = [
    Launcher {
        name: "Open MPI's `mpirun`",
        rank: "OMPI_COMM_WORLD_RANK",
        size: Some("OMPI_COMM_WORLD_SIZE"),
    },
    Launcher { name: HYDRA, rank: "PMI_RANK", size: Some("PMI_SIZE") },
    Launcher { name: HYDRA, rank: "PMI_ID", size: None },
    Launcher { name: "a launcher with PMIx", rank: "PMIX_RANK", size: Some(SRUN_TASKS) },
];

/// This process's rank and the number of processes, as a launcher such as `mpirun` set them in the environment.
pub(super) struct Launch {
    launcher: &'static str,
    rank: usize,
    size: Option<usize>,
}

impl Launch {
    /// Reads the launcher's variables. Returns `None` if this process is the only one of its job.
    pub(super) fn from_environment() -> Result<Option<Self>> {
        let launch = LAUNCHERS.iter().find_map(|it| {
            Some(Self { launcher: it.name, rank: number(it.rank)?, size: it.size.and_then(number) })
        });
        match (launch, number(SRUN_TASKS)) {
            (None, Some(tasks @ 2..)) => Err(Error::unsupported(format!(
                "`srun` has started {tasks} tasks, but gives MPI no way to join them; use `srun --mpi=pmix` or `mpirun`, or for tasks that each work alone unset {SRUN_TASKS}"
            ))),
            (launch, _) => Ok(launch.filter(|it| it.size != Some(1))),
        }
    }

    /// Checks that `ranks`, the number of processes that MPI reports, agrees with what the launcher announced.
    #[cfg(feature = "mpi")]
    pub(super) fn check_joined(&self, ranks: usize) -> Result<()> {
        if self.size.map_or(self.rank < ranks, |size| size == ranks) {
            return Ok(());
        }
        Err(Error::unsupported(format!(
            "{self}, but MPI has put it in a job of {ranks}; start it with the launcher of the MPI that it was built with"
        )))
    }
}

impl std::fmt::Display for Launch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "this process was started as rank {}", self.rank)?;
        self.size.iter().try_for_each(|size| write!(f, " of {size}"))?;
        write!(f, " by {}", self.launcher)
    }
}

fn number(variable: &str) -> Option<usize> {
    env::var(variable).ok()?.parse().ok()
}
