//! Ranks that `mpirun` starts on this machine: copies of this program, and of the example `train`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Output, Stdio};

use opwright::distributed::{self, Group, all_reduce, rank};
use opwright::prelude::*;
use support::process::{self, printed};
use support::{scenarios, variable, vector};

/// A job that hangs is ended by `timeout`, with this status.
const HUNG: Option<i32> = Some(124);

fn mpirun(ranks: usize, program: &Path) -> Command {
    let mut command = Command::new("timeout");
    command.arg("120").arg(variable("OPWRIGHT_MPIRUN"));
    command
        .args("--oversubscribe --mca btl self,vader --mca oob_tcp_if_include lo -n".split(' '))
        .arg(ranks.to_string());
    command.envs([
        ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
        ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
        ("OPWRIGHT_THREADS", "1"),
    ]);
    command.arg(program).stdin(Stdio::null());
    command
}

/// Runs the calling test again through `command`, where this runs `body` and ends the process.
fn rerun(command: impl FnOnce(&Path) -> Command, body: impl FnOnce() -> Result<()>) -> Output {
    if process::rerun_case().is_some() {
        let result = distributed::run(body).inspect_err(|error| eprintln!("{error}"));
        std::process::exit(result.is_err().into());
    }
    process::rerun(&mut command(&process::this_program()), "rank")
}

fn job(ranks: usize, body: impl FnOnce() -> Result<()>) -> Output {
    rerun(|program| mpirun(ranks, program), body)
}

/// One process, with the variables that some launcher sets. It prints its rank.
fn launched_with(variables: &str) -> Output {
    let command = |program: &Path| {
        let mut command = Command::new(program);
        command.envs(variables.split(' ').map(|it| it.split_once('=').unwrap()));
        // A process that starts Open MPI by itself then needs no daemon and no network.
        command.envs([("OMPI_MCA_ess_singleton_isolated", "1"), ("OMPI_MCA_btl", "self")]);
        command
    };
    rerun(command, || {
        println!("rank {} of {}", rank(), distributed::ranks());
        Ok(())
    })
}

#[track_caller]
fn assert_fails(output: &Output, words: &str) {
    let (status, printed) = (output.status, printed(output));
    assert!(!status.success() && status.code() != HUNG && printed.contains(words), "{printed}");
}

#[test]
fn a_process_that_cannot_join_the_others_of_its_job_does_not_run_alone() {
    for (variables, words) in [
        ("PMI_RANK=0 PMI_SIZE=2", "MPICH"),
        ("PMI_RANK=1 PMI_SIZE=2", "MPICH"),
        ("PMI_ID=1", "MPICH"),
        ("SLURM_PROCID=0 SLURM_NTASKS=2 SLURM_STEP_NUM_TASKS=2", "srun --mpi=pmix"),
    ] {
        assert_fails(&launched_with(variables), words);
    }
}

#[test]
fn the_only_process_of_a_job_needs_no_mpi() {
    for (why, variables) in [
        ("mpiexec -n 1", "PMI_RANK=0 PMI_SIZE=1"),
        ("srun -n 1", "SLURM_PROCID=0 SLURM_NTASKS=1 SLURM_STEP_NUM_TASKS=1"),
        ("the script of sbatch -n 4", "SLURM_PROCID=0 SLURM_NTASKS=4"),
    ] {
        let output = launched_with(variables);
        assert!(printed(&output).contains("rank 0 of 1"), "{why}: {}", printed(&output));
    }
}

#[test]
#[ignore = "needs OPWRIGHT_MPIRUN and the feature `mpi`"]
fn every_scenario_holds_on_one_to_four_ranks() {
    for ranks in 1..=4 {
        let output = job(ranks, || {
            scenarios::run_all(Place::Cpu)
                .map(|()| println!("one of {} is done", distributed::ranks()))
        });
        let done = printed(&output).matches(&format!("one of {ranks} is done")).count();
        assert!(output.status.success() && done == ranks, "{}", printed(&output));
    }
}

#[test]
#[ignore = "needs OPWRIGHT_MPIRUN and the feature `mpi`"]
fn the_local_rank_comes_from_mpi() {
    // No other launcher sets this variable.
    let without_variable = |program: &Path| {
        let mut command = mpirun(3, Path::new("env"));
        command.args(["-u", "OMPI_COMM_WORLD_LOCAL_RANK"]).arg(program);
        command
    };
    let output = rerun(without_variable, || {
        let own = Tensor::scalar(distributed::local_rank() as i64)?;
        assert_eq!(Group::all().all_gather(&own)?.to_vec::<i64>()?, [0, 1, 2]);
        Ok(())
    });
    assert!(output.status.success(), "{}", printed(&output));
}

#[test]
#[ignore = "needs OPWRIGHT_MPIRUN and the feature `mpi`"]
fn tensors_of_a_device_go_through_the_host() {
    let output = job(2, || scenarios::run_all("sim:0".parse()?));
    assert!(output.status.success(), "{}", printed(&output));
}

#[test]
#[ignore = "needs OPWRIGHT_MPIRUN and the feature `mpi`"]
fn ranks_that_disagree_end_the_job() {
    let output = job(2, || all_reduce(&vector(&[1.0f32, 2.0]).slice(0, rank() + 1)?).map(drop));
    assert_fails(&output, "makes another call");
}

#[test]
#[ignore = "needs OPWRIGHT_MPIRUN and the feature `mpi`"]
fn a_rank_that_leaves_early_ends_the_job() {
    let body = || {
        (0..[2, 1, 0][rank()])
            .try_for_each(|_| Group::new([0, 1])?.all_reduce(&vector(&[1])).map(drop))
    };
    assert_fails(&job(3, body), "has ended");
}

#[test]
#[ignore = "needs OPWRIGHT_MPIRUN and the feature `mpi`"]
fn a_rank_that_fails_ends_the_job() {
    let body = || match rank() {
        1 => Err(Error::invalid("its own fault")),
        _ => all_reduce(&vector(&[1])).map(drop),
    };
    assert_fails(&job(2, body), "its own fault");
}

fn train(ranks: usize) -> Command {
    let program = process::example("train");
    let mut command = if ranks == 1 { Command::new(program) } else { mpirun(ranks, &program) };
    command.args(["--seed", "3", "--print-every", "1"]);
    command
}

/// The number on each line.
fn losses(command: &mut Command) -> Vec<f64> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", printed(&output));
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(text.lines().last().unwrap().starts_with("loss "), "{text}");
    text.lines().map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
}

#[test]
#[ignore = "needs OPWRIGHT_MPIRUN and the feature `mpi`"]
fn two_and_three_ranks_have_the_losses_of_one() {
    // With a batch of 2, the third rank has nothing to do.
    for arguments in [["--steps", "50", "--batch", "16"], ["--steps", "5", "--batch", "2"]] {
        let expected = losses(train(1).args(arguments));
        for ranks in [2, 3] {
            support::assert_close(&vector(&losses(train(ranks).args(arguments))), &expected, 1e-4);
        }
    }
}

#[test]
#[ignore = "needs OPWRIGHT_MPIRUN and the feature `mpi`"]
fn a_killed_rank_ends_the_job_and_the_checkpoint_resumes_it() {
    let folder = tempfile::tempdir().unwrap();
    let checkpoint = folder.path().join("state.safetensors");
    let saving = |steps: u64| {
        let mut command = train(2);
        command
            .args(["--steps", &steps.to_string(), "--save-every", "1", "--checkpoint"])
            .arg(&checkpoint);
        command
    };
    let mut job =
        saving(u64::MAX / 2).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(job.stdout.take().unwrap()).lines();
    lines.find(|line| line.as_ref().unwrap().starts_with("step 5 ")).unwrap().unwrap();

    let children = |id: &str| fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap();
    let ranks = children(children(&job.id().to_string()).trim());
    let victim = ranks.split(' ').next().unwrap();
    assert!(Command::new("sh").args(["-c", "kill -9 $0", victim]).status().unwrap().success());
    let status = job.wait().unwrap();
    assert!(!status.success() && status.code() != HUNG, "{status}");

    let saved = opwright::safetensors::load(&checkpoint).unwrap();
    let done = saved["steps"].to_scalar::<i64>().unwrap() as u64;
    let unbroken = losses(train(2).args(["--steps", &(done + 5).to_string()]));
    assert!(done >= 4, "{done}");
    assert_eq!(losses(&mut saving(done + 5)), unbroken[done as usize..]);
}
