//! Fault injection for `sim`.

/// A kind of step that [`Sim::fail`](super::Sim::fail) can make go wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// An allocation on the device, or the pinning of host memory, is an error. The allocator's
    /// cache spares most of these.
    Allocation,
    /// Queueing a copy of any direction is an error.
    Copy,
    /// Queueing a kernel is an error.
    Launch,
    /// A stream's wait for an event is silently left out, which is a race for the detector to find.
    Wait,
}

/// Each planned failure, with the number of steps of its kind that are still to pass.
#[derive(Debug, Default)]
pub(super) struct Faults(Vec<(Step, usize)>);

impl Faults {
    pub(super) fn plan(&mut self, step: Step, skipped: usize) {
        self.0.push((step, skipped));
    }

    pub(super) fn cancel(&mut self) -> bool {
        !std::mem::take(&mut self.0).is_empty()
    }

    /// Counts one `step`, and says whether it fails.
    pub(super) fn should_fail(&mut self, step: Step) -> bool {
        let planned = self.0.len();
        self.0.retain(|&fault| fault != (step, 0));
        self.0.iter_mut().filter(|fault| fault.0 == step).for_each(|fault| fault.1 -= 1);
        self.0.len() < planned
    }
}
