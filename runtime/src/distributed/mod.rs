//! Many ranks that run one program: collectives, and tensors that are spread over the ranks.
//!
//! Ranks are the threads of [`on_threads`], the replicas of [`Replicas`](crate::graph::Replicas), or the
//! processes of `mpirun`, inside [`run`]. Elsewhere there is only one. All ranks of a [`Group`] make its
//! collectives in the same order.

mod collectives;
mod communicator;
mod launcher;
#[cfg(feature = "mpi")]
mod mpi;
mod processes;
mod reshard;
mod spmd;
mod tensor;
mod threads;
mod vendor;

pub use collectives::all_reduce;
pub use communicator::{
    Communicator, Pending, current, local_rank, rank, ranks, with_communicator,
};
pub(crate) use communicator::{disagreement, signature, start};
pub use processes::run;
pub use threads::on_threads;
#[doc(hidden)]
pub use vendor::COMMUNICATORS;
pub use vendor::{check_agreement, queue_collective};

pub use crate::dispatch::{Sharding, SpmdRule};
pub use crate::kernel::erased::Arguments;
pub use crate::ranks::{Collective, Group, Mesh, Placement, shard};
