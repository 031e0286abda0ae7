//! The interceptor by which a test runs an op with one particular kernel.

use std::cell::RefCell;
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;

use opwright_runtime::dispatch::{Call, Op};
use opwright_runtime::intercept::{self, Interceptor, NextCall};
use opwright_runtime::kernel::erased::{Groups, Kernel};
use opwright_runtime::memory::OutputAllocator;
use opwright_runtime::{Result, Tensor};

pub(crate) struct KernelOverride {
    op: &'static Op,
    kernel: &'static Kernel,
    allocator: OutputAllocator,
    last_outputs: RefCell<Option<Groups<Tensor>>>,
}

impl KernelOverride {
    /// Runs `body`, in which only `kernel` may take the calls of `op`. Their new outputs start filled with the byte
    /// `poison`, so that a test can see what the kernel leaves unwritten.
    ///
    /// It also returns every output of the last such call, the intermediate ones included.
    pub(crate) fn run<R>(
        op: &'static Op,
        kernel: &'static Kernel,
        poison: u8,
        body: impl FnOnce() -> R,
    ) -> (R, Option<Groups<Tensor>>) {
        let allocator: OutputAllocator = Arc::new(move |place, bytes| {
            let poisoned = Tensor::scalar(poison)?.expand(&[bytes])?.copy()?.to(place)?;
            Ok(poisoned.holder().expect("a copy has memory").clone())
        });
        let interceptor = Rc::new(Self { op, kernel, allocator, last_outputs: RefCell::default() });
        (intercept::scope(interceptor.clone(), body), interceptor.last_outputs.take())
    }
}

impl Interceptor for KernelOverride {
    fn call(&self, call: &Call<'_>, next: NextCall<'_>) -> Result<Groups<Tensor>> {
        if !ptr::eq(call.op(), self.op) {
            return next(call);
        }
        let outputs = next(&call.with_kernel(self.kernel).with_allocator(&self.allocator))?;
        self.last_outputs.replace(Some(outputs.clone()));
        Ok(outputs)
    }
}
