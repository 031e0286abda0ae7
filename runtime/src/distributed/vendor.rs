//! Helpers for a back end that runs collectives with its vendor's library, such as NCCL, instead of MPI.

use std::sync::Arc;

use linkme::distributed_slice;

use super::{Collective, Communicator, Group, disagreement, signature};
use crate::device::{Context, Device, Elements};
use crate::error::Result;
use crate::memory::{Access, Locks, Use, Work};
use crate::meta::Meta;
use crate::profile::timeline::Label;
use crate::tensor::Tensor;

/// The functions that [`register_communicator!`](crate::register_communicator) has added to the program.
#[distributed_slice]
pub static COMMUNICATORS: [fn(Arc<dyn Communicator>) -> Arc<dyn Communicator>];

/// Registers a back end's [`Communicator`], which [`distributed::run`](crate::distributed::run) then wraps around
/// MPI's.
///
/// The argument is a function from the inner communicator, an `Arc<dyn Communicator>`, to the back end's communicator.
/// The latter runs the collectives on its own devices' tensors, and forwards all others to the inner one.
#[macro_export]
macro_rules! register_communicator {
    ($wrap:expr) => {
        const _: () = {
            type Shared = ::std::sync::Arc<dyn $crate::distributed::Communicator>;

            #[$crate::generated::linkme::distributed_slice($crate::distributed::COMMUNICATORS)]
            #[linkme(crate = $crate::generated::linkme)]
            static WRAP: fn(Shared) -> Shared = |host| ::std::sync::Arc::new($wrap(host));
        };
    };
}

/// Gives every rank of `group` an error unless all of them make the same collective on the same shape and dtype.
/// The ranks compare their calls through `host`. A vendor's library would hang on calls that differ.
pub fn check_agreement(
    host: &dyn Communicator,
    collective: Collective,
    group: &Group,
    x: &Meta,
) -> Result<()> {
    let own = signature(collective, x);
    let all = host.start(Collective::AllGather, group, Tensor::scalar(own)?)?.wait()?;
    let agree = all.to_vec::<i64>()?.iter().all(|&other| other == own);
    if agree { Ok(()) } else { Err(disagreement(collective, x)) }
}

/// Allocates the result of a collective on `x`, which is on a device of the back end `D`, and has `enqueue` compute it.
///
/// `enqueue` gets the current stream, the elements of `x` and those of the result. The stream is ordered after other
/// uses of both, and both stay allocated until the work is done. If `x` is empty, `enqueue` is not called.
pub fn queue_collective<D: Device>(
    collective: Collective,
    group: &Group,
    x: &Tensor,
    enqueue: impl FnOnce(&D::Stream, [Elements<'_, D::Memory>; 2]) -> Result<()>,
) -> Result<Tensor> {
    let place = x.readable()?.place();
    let result = Tensor::blank(place, collective.result(x.meta(), group.size())?)?;
    if x.numel() > 0 {
        let elements = [x.elements_on::<D>()?, result.elements_on::<D>()?];
        let (from, to) = (x.known_holder(), result.known_holder());
        let _locks = Locks::acquire([(from, Access::Read), (to, Access::Write)]);
        let work = Work::new(Context::of(place)?, Label::Kernel(collective.name()));
        work.uses(from, Use::Read)?;
        work.uses(to, Use::Replace)?;
        let stream = work.stream().downcast_ref().expect("the device made its stream");
        work.submit(|_| enqueue(stream, elements))?;
    }
    Ok(result)
}
