//! Keeping order with another library that uses a tensor's memory.

use super::Tensor;
use crate::device::timeline::Label;
use crate::error::{Result, in_op};
use crate::memory::{Access, Locks, Use, Work};

impl Tensor {
    /// Waits for the work that computes it, and gives that work's error if it failed.
    pub fn wait(&self) -> Result<()> {
        in_op("wait", || {
            self.value_part().readable()?.tracked().map_or(Ok(()), |block| block.await_contents())
        })
    }

    /// Counts as a write on the current stream of its device. So what another library queues there next comes after
    /// all uses so far, and all later uses come after what it has queued there by now.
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
