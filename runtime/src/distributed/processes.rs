//! Ranks that are processes.

use std::env;

use crate::error::Error;

/// Runs `body` as one rank of the job that `mpirun` has started, or if it has started none as the only rank.
/// Call it once, around all that `main` does.
///
/// Collectives go over MPI, and those of tensors on a GPU over NCCL. If `body` fails, let the process end: the
/// launcher then ends the other ranks, as it does when one is killed. A job needs the feature `mpi`.
pub fn run<R, E: From<Error>>(body: impl FnOnce() -> Result<R, E>) -> Result<R, E> {
    let is_launched =
        ["OMPI_COMM_WORLD_RANK", "PMIX_RANK"].iter().any(|name| env::var_os(name).is_some());
    if is_launched { as_rank(body) } else { body() }
}

#[cfg(feature = "mpi")]
fn as_rank<R, E: From<Error>>(body: impl FnOnce() -> Result<R, E>) -> Result<R, E> {
    use std::sync::Arc;

    let mpi = Arc::new(super::mpi::Mpi::start()?);
    let result = super::with_communicator(Arc::new(crate::cuda::Nccl::beside(mpi.clone())), body)?;
    mpi.finish()?;
    Ok(result)
}

#[cfg(not(feature = "mpi"))]
fn as_rank<R, E: From<Error>>(_: impl FnOnce() -> Result<R, E>) -> Result<R, E> {
    Err(Error::unsupported(
        "this program was started as a job of MPI, but built without the feature `mpi` of opwright",
    )
    .into())
}
