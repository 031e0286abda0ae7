//! Data parallelism: compiles one function for each of several devices of one process, and runs the copies together.

use std::fmt;
use std::sync::Arc;

use super::compiled::{Compiled, compile};
use super::fetch::{Named, Run};
use super::plan::{Plan, check_can_replay};
use super::replay::report_earlier_failures;
use super::tensors::{Tensors, try_map};
use crate::device::Thread;
use crate::distributed::on_threads;
use crate::ensure;
use crate::error::{Result, in_op};
use crate::place::Place;
use crate::tensor::Tensor;

/// Tells the function given to [`Replicas`] which of its copies, one for each device, is being captured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Replica {
    /// The replica's position in the list of places.
    pub rank: usize,
    /// The replica's device.
    pub place: Place,
}

/// A function that is compiled for each of some places. Its copies are the ranks of
/// the [collectives](crate::distributed).
pub struct Replicas<'a, I = Tensor>(Vec<(Place, Compiled<'a, I, Named>)>);

impl<'a, I: Tensors + Send + Sync> Replicas<'a, I> {
    /// Makes a replica for each of `places`, of which there must be at least one. `function` returns the named values
    /// that can be fetched.
    pub fn new(
        places: &[Place],
        function: impl Fn(Replica, &I) -> Result<Named> + Send + Sync + 'a,
    ) -> Result<Self> {
        in_op("replicas", || {
            ensure!(!places.is_empty(), "places", "expected at least one");
            let function = Arc::new(function);
            let replica = |(rank, &place)| {
                let function = Arc::clone(&function);
                (place, compile(move |inputs| function(Replica { rank, place }, inputs)))
            };
            Ok(Self(places.iter().enumerate().map(replica).collect()))
        })
    }

    /// Moves each replica's inputs to its place, and queues its work. It does not wait for any device.
    pub fn run(&self, inputs: &[I]) -> Result<Run> {
        in_op("replicas", || {
            check_can_replay()?;
            let (count, found) = (self.0.len(), inputs.len());
            ensure!(found == count, "inputs", "expected those of {count} replicas, found {found}");
            report_earlier_failures(self.0.iter().map(|replica| replica.0))?;
            let caller = Thread::current();
            let values = on_threads(count, |rank| {
                caller.adopt_worker();
                self.0[rank].1.run(&self.moved(rank, &inputs[rank])?)
            })?;
            Ok(Run::new(values))
        })
    }

    /// Returns the plan that replica `rank` runs for tensors like `inputs`, and compiles it if need be.
    pub fn plan(&self, rank: usize, inputs: &I) -> Result<Arc<Plan>> {
        in_op("replicas", || {
            let count = self.0.len();
            ensure!(rank < count, "rank", "there are {count} replicas, and none of rank {rank}");
            crate::intercept::check_not_capturing()?;
            let plan = || self.0[rank].1.plan(&self.moved(rank, inputs)?);
            let mut plans = on_threads(count, |own| (own == rank).then(plan).transpose())?;
            Ok(plans.swap_remove(rank).expect("that rank has compiled it"))
        })
    }

    fn moved(&self, rank: usize, inputs: &I) -> Result<I> {
        try_map(inputs, &|input| input.to(self.0[rank].0))
    }
}

impl<I> fmt::Debug for Replicas<'_, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|replica| replica.0)).finish()
    }
}
