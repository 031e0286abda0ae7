//! Takes back the tensors that other libraries have had.
//!
//! A library that drops an export on a GPU may still have work queued on it, on streams that only it knows. So the drop
//! only sets the tensor aside. The package's next call orders the tensor's later uses after all that is queued by then.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::mem;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, MutexGuard, PoisonError};

use opwright_cuda::Cuda;
use opwright_runtime::device::{self, Stream};
use opwright_runtime::{Result, Tensor};

use super::gpu_of;

/// A tensor that lasts until its consumer is done, but for work that is still queued on a GPU.
pub(super) struct Loan(pub(super) Tensor);

struct Returns {
    /// The tensors that are set aside, by their GPU.
    tensors: BTreeMap<u16, Vec<Tensor>>,
    /// The stream of each GPU that waits for the consumers. Work that uses none of the tensors does not wait for it.
    streams: BTreeMap<u16, Stream>,
}

static HAS_RETURNS: AtomicBool = AtomicBool::new(false);

/// No tensor may be freed under the lock, since that can run Python code.
fn returns() -> MutexGuard<'static, Returns> {
    static RETURNS: Mutex<Returns> =
        Mutex::new(Returns { tensors: BTreeMap::new(), streams: BTreeMap::new() });
    RETURNS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Ok(Ok(Some(gpu))) = self.0.place().map(gpu_of) {
            returns().tensors.entry(gpu).or_default().push(self.0.clone());
            HAS_RETURNS.store(true, Release);
        }
    }
}

/// Orders later uses of each tensor whose export has been dropped after its consumer's work. The host does not wait.
#[inline]
pub(crate) fn take_back_loans() {
    if HAS_RETURNS.load(Acquire) {
        take_back_all();
    }
}

#[cold]
fn take_back_all() {
    HAS_RETURNS.store(false, Release);
    let returned = mem::take(&mut returns().tensors);
    for (gpu, tensors) in returned {
        // The GPU is lost, or belongs to the parent of a fork. The consumer may not be done, so the memory is not reused.
        if order_after_consumers(gpu, &tensors).is_err() {
            mem::forget(tensors);
        }
    }
}

fn order_after_consumers(gpu: u16, tensors: &[Tensor]) -> Result<()> {
    let stream = match returns().streams.entry(gpu) {
        Entry::Occupied(known) => known.get().clone(),
        Entry::Vacant(new) => new.insert(Stream::new(device::place_of::<Cuda>(gpu))?).clone(),
    };
    Cuda::wait_for_all(stream.native::<Cuda>().expect("it is a GPU's"))?;
    stream.scope(|| tensors.iter().try_for_each(Tensor::join_current_stream))
}
