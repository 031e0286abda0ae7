//! The interceptor by which a test runs an op with one particular kernel.

use std::cell::RefCell;
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;

use opwright_runtime::dispatch::{Call, Op};
use opwright_runtime::intercept::{self, Interceptor, NextCall};
use opwright_runtime::kernel::erased::{Groups, Kernel};
use opwright_runtime::memory::{ExternalAllocator, Holder, allocating_from};
use opwright_runtime::{Meta, Place, Result, Tensor};

pub(crate) struct KernelOverride {
    op: &'static Op,
    kernel: &'static Kernel,
    allocator: Arc<Poisoned>,
    last_outputs: RefCell<Option<Groups<Tensor>>>,
}

impl KernelOverride {
    /// Runs `body`, in which only `kernel` may take the calls of `op`. Their new outputs and scratch memory start filled
    /// with the byte `poison`, so that a test can see what the kernel leaves unwritten.
    ///
    /// It also returns every output of the last such call, the intermediate ones included.
    pub(crate) fn run<R>(
        op: &'static Op,
        kernel: &'static Kernel,
        poison: u8,
        body: impl FnOnce() -> R,
    ) -> (R, Option<Groups<Tensor>>) {
        let allocator = Arc::new(Poisoned(poison));
        let interceptor = Rc::new(Self { op, kernel, allocator, last_outputs: RefCell::default() });
        (intercept::scope(interceptor.clone(), body), interceptor.last_outputs.take())
    }
}

impl Interceptor for KernelOverride {
    fn call(&self, call: &Call<'_>, next: NextCall<'_>) -> Result<Groups<Tensor>> {
        if !ptr::eq(call.op(), self.op) {
            return next(call);
        }
        let outputs =
            allocating_from(self.allocator.clone(), || next(&call.with_kernel(self.kernel)))?;
        self.last_outputs.replace(Some(outputs.clone()));
        Ok(outputs)
    }
}

/// Gives memory that is filled with one byte.
struct Poisoned(u8);

impl ExternalAllocator for Poisoned {
    fn allocate(&self, place: Place, meta: &Meta, _: &[isize]) -> Result<Option<Holder>> {
        let poisoned = Tensor::scalar(self.0)?.expand(&[meta.byte_size()])?.copy()?.to(place)?;
        Ok(poisoned.holder().cloned())
    }
}
