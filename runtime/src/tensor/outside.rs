//! Using a tensor outside any op: waiting for it, inheriting its failure, and lending its memory to another library.

use super::transfer::pass_on_failure;
use super::{Source, Target, Tensor};
use crate::device::{Device, Elements};
use crate::error::{Error, Result, in_op};
use crate::intercept::{self, Role};
use crate::memory::{Access, Locks, Use, Work};
use crate::profile::timeline::Label;

impl Tensor {
    /// Waits for the work that computes the tensor, and gives that work's error if it failed.
    pub fn wait(&self) -> Result<()> {
        in_op("wait", || {
            self.value_part().readable()?.tracked().map_or(Ok(()), |block| block.await_contents())
        })
    }

    /// Where the elements of a dense tensor are in the memory of the back end `D`, for another library to use them.
    /// It is an error if the tensor is elsewhere. The call neither waits for queued work nor orders any.
    pub fn elements_on<D: Device>(&self) -> Result<Elements<'_, D::Memory>> {
        let holder = self.readable()?;
        let device = holder.tracked().and_then(|block| block.device());
        device.and_then(|_| self.elements().downcast()).ok_or_else(|| {
            let (kind, place) = (D::KIND, holder.place());
            Error::invalid(format!("expected a tensor with memory on {kind}, found one on {place}"))
        })
    }

    /// Returns a tensor with this one's values that also fails if the work which computes `source` does. If `source` is
    /// on a device the result is a copy there, and otherwise this tensor itself.
    pub(crate) fn failing_with(&self, source: &Self) -> Result<Self> {
        let holder = source.readable()?;
        // A capture needs no copy to carry the failure: in a replay, any kernel's failure reaches all the outputs.
        let block = holder.tracked().filter(|_| !intercept::is_active(Role::Capture));
        let Some(device) = block.and_then(|block| block.device()) else { return Ok(self.clone()) };
        let copy = self.copied(device.place, self.dtype(), self.strides_without_gaps())?;
        let _locks = Locks::acquire([(holder, Access::Read)]);
        pass_on_failure(&Source::Tracked(source), &Target::Tracked(&copy))?;
        Ok(copy)
    }

    /// Orders another library's use of the tensor, by queueing an empty write on the current stream of its device.
    ///
    /// Work that the library queues on that stream after this call waits for all earlier uses of the tensor. Later uses
    /// of the tensor, on any stream, wait for the work that the library queued there before this call.
    pub fn join_current_stream(&self) -> Result<()> {
        in_op("join_current_stream", || {
            let holder = self.readable()?;
            let Some(device) = holder.tracked().and_then(|block| block.device()) else {
                return Ok(());
            };
            let _locks = Locks::acquire([(holder, Access::Write)]);
            let work = Work::new(device, Label::Kernel("another library"));
            work.uses(holder, Use::Update)?;
            work.submit(|_| Ok(()))
        })
    }
}
