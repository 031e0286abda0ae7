//! Runs a program as one rank of a job whose ranks are separate processes, joined by MPI.

use super::launcher::Launch;
use crate::error::Error;

/// Runs `body` as one rank of the job that `mpirun`, `mpiexec` or `srun` has started, or if none has as the only
/// rank. Call it once, around all that `main` does.
///
/// Collectives go over MPI, unless the back end of a tensor's device has [registered a
/// communicator](crate::register_communicator). If `body` fails, let the process end: the launcher then ends the other
/// ranks, as it does when one is killed. A job of several processes needs the feature `mpi`, and it is an error if MPI
/// cannot join them.
pub fn run<R, E: From<Error>>(body: impl FnOnce() -> Result<R, E>) -> Result<R, E> {
    match Launch::from_environment()? {
        Some(launch) => as_rank(&launch, body),
        None => body(),
    }
}

#[cfg(feature = "mpi")]
fn as_rank<R, E: From<Error>>(
    launch: &Launch,
    body: impl FnOnce() -> Result<R, E>,
) -> Result<R, E> {
    use super::Communicator;

    let mpi = std::sync::Arc::new(super::mpi::Mpi::start()?);
    launch.check_joined(mpi.ranks())?;
    let communicator = super::COMMUNICATORS.iter().fold(mpi.clone() as _, |host, wrap| wrap(host));
    let result = super::with_communicator(communicator, body)?;
    mpi.finish()?;
    Ok(result)
}

#[cfg(not(feature = "mpi"))]
fn as_rank<R, E: From<Error>>(launch: &Launch, _: impl FnOnce() -> Result<R, E>) -> Result<R, E> {
    let message = format!("{launch}, but it was built without the feature `mpi` of opwright");
    Err(Error::unsupported(message).into())
}
