//! The calling thread's state in the driver, which other libraries share: its current context and its mode of capture.

use std::cell::Cell;
use std::mem;
use std::ptr::{self, null_mut};

use cudarc::driver::sys;
use opwright_runtime::Result;
use opwright_runtime::device::place_of;

use super::{Context, LIBRARY};
use crate::Cuda;
use crate::library::status;

thread_local! {
    /// The context that was current when this crate last looked. Another library may have replaced it since.
    static LAST_SEEN: Cell<sys::CUcontext> = const { Cell::new(null_mut()) };
}

/// Keeps a context current on this thread. It holds the context to restore, if that is another.
#[must_use]
pub(crate) struct Bound(Option<sys::CUcontext>);

impl Bound {
    /// Leaves the context current.
    pub(crate) fn keep(self) {
        mem::forget(self);
    }
}

impl Drop for Bound {
    fn drop(&mut self) {
        if let Some(outer) = self.0 {
            LAST_SEEN.set(outer);
            // SAFETY: the context was current a moment ago, or is null. The call fails only as the process ends.
            let _ = unsafe { status!(cuCtxSetCurrent(outer)) };
        }
    }
}

impl Context {
    /// Makes this context current on the calling thread, until the result is dropped. CUDA's runtime takes the current
    /// context for the thread's device, so leaving it would move another library's next call to this GPU.
    pub(crate) fn bind(&self) -> Result<Bound> {
        let mut outer = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { status!(cuCtxGetCurrent(&mut outer)) }?.check(self.place)?;
        LAST_SEEN.set(self.raw.0);
        if outer == self.raw.0 {
            return Ok(Bound(None));
        }
        // SAFETY: the context is retained for good.
        unsafe { status!(cuCtxSetCurrent(self.raw.0)) }?.check(self.place)?;
        // The device of a thread without a context is the first GPU, so that one's context can stay.
        let may_stay = outer.is_null() && self.place == place_of::<Cuda>(0);
        Ok(Bound((!may_stay).then_some(outer)))
    }

    /// Whether this context is probably current, without asking the driver.
    pub(super) fn was_current(&self) -> bool {
        ptr::eq(LAST_SEEN.get(), self.raw.0)
    }

    /// Runs `body`, which sets something up for good and queues no work on a captured stream. Another library's stream capture would
    /// otherwise refuse an allocation in it, and be spoiled.
    pub(crate) fn despite_captures<R>(&self, body: impl FnOnce() -> Result<R>) -> Result<R> {
        let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the pointer is to a local, and the driver writes a mode that it has been given before, or its default.
        let mut exchange =
            || unsafe { status!(cuThreadExchangeStreamCaptureMode(&mut mode)) }?.check(self.place);
        exchange()?;
        let result = body();
        exchange().and(result)
    }
}
