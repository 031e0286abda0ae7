//! The kernel that a call has chosen, and where it runs.

use super::policy::Policy;
use crate::device::Context;
use crate::kernel::erased::{Kernel, KernelName};
use crate::place::Place;

/// A kernel, and where it runs.
#[derive(Clone, Copy)]
pub(crate) struct Choice {
    /// The entry of `kernel.func` that the kernel implements.
    pub(crate) name: &'static KernelName,
    pub(crate) kernel: &'static Kernel,
    /// The device that runs the kernel, or `None` for the host.
    pub(crate) device: Option<&'static Context>,
    /// The place of the call, where its new outputs end up, even if the kernel falls back to the CPU.
    pub(crate) home: Place,
    pub(crate) policy: Policy,
}

impl Choice {
    /// Where the kernel runs and writes its outputs. If that is not the call's place, they are copied there afterwards.
    #[inline]
    pub(crate) fn workplace(&self) -> Place {
        self.device.map_or(Place::Cpu, |device| device.place)
    }

    /// Whether the CPU runs a call whose place is a device.
    #[inline]
    pub(crate) fn falls_back(&self) -> bool {
        self.device.is_none() && !self.home.is_host()
    }

    /// Whether the kernel was written for the CPU. It may still run on a device, such as `sim`, or as a traced formula.
    #[inline]
    pub(super) fn is_host_code(&self) -> bool {
        self.kernel.place == "cpu"
    }

    /// Whether the kernel is generated, and runs on a device that compiles it from its traced `Formula`.
    pub(crate) fn runs_as_formula(&self) -> bool {
        self.kernel.is_generated()
            && self.device.is_some_and(|device| match self.kernel.is_elementwise() {
                true => device.driver.runs_formulas(),
                false => device.driver.runs_rows(),
            })
    }
}
