//! Lets other Python threads run beside a long kernel.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread;
use std::time::Duration;

use opwright_runtime::{Place, Tensor};
use pyo3::prelude::*;

/// Even an outer product of no more elements is over before another thread would have started.
pub(crate) const QUICK_ELEMENTS: usize = 1 << 14;

static RUNNING: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// Whether this thread counts in `RUNNING`.
    static IS_RUNNING: Cell<bool> = const { Cell::new(false) };
}

/// Sets whether this thread counts as running, until it is dropped.
struct Running(bool);

impl Running {
    fn set(is_running: bool) -> Self {
        Self(Self::replace(is_running))
    }

    fn replace(is_running: bool) -> bool {
        let was_running = IS_RUNNING.replace(is_running);
        match (was_running, is_running) {
            (false, true) => _ = RUNNING.fetch_add(1, Relaxed),
            (true, false) => _ = RUNNING.fetch_sub(1, Release),
            _ => {}
        }
        was_running
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        Self::replace(self.0);
    }
}

/// Whether a call that has nothing but these tensors is quick.
pub(crate) fn are_small<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> bool {
    let size = |tensor: &Tensor| match tensor.holder() {
        Some(holder) if holder.place() == Place::Cpu => {
            tensor.dims().iter().fold(1, |size: usize, &dim| size.saturating_mul(dim.max(1)))
        }
        _ => usize::MAX,
    };
    let product = tensors.into_iter().map(size).reduce(usize::saturating_mul);
    product.is_some_and(|size| size <= QUICK_ELEMENTS)
}

/// Whether the first tensor is small, and the others broadcast to it. A generated kernel on those is quick.
#[inline]
pub(crate) fn fit_a_small_first<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> bool {
    let mut tensors = tensors.into_iter();
    let Some(first) = tensors.next() else { return false };
    let fits = |it: &Tensor| {
        first.dims().ends_with(it.dims()) && it.holder().is_some_and(|it| it.place() == Place::Cpu)
    };
    are_small([first]) && tensors.all(fits)
}

#[inline]
pub(crate) fn release_unless<T: Send>(
    is_quick: bool,
    py: Python<'_>,
    body: impl FnOnce() -> T + Send,
) -> T {
    if is_quick {
        return body();
    }
    let running = Running::set(true);
    py.detach(|| {
        let _running = running;
        body()
    })
}

/// Calls Python from inside a call, which may have released the GIL. A fork holds the GIL while it waits for running
/// calls, so this one does not count meanwhile. It must hold no lock that a child needs.
pub(crate) fn attach<T>(body: impl FnOnce(Python<'_>) -> T) -> T {
    let paused = Running::set(false);
    Python::attach(|py| {
        let _paused = paused;
        body(py)
    })
}

/// A child would find the locks of another thread's call held for good. With the GIL held, no new call starts.
#[pyfunction]
pub(crate) fn finish_calls_before_fork() {
    while RUNNING.load(Acquire) > 0 {
        thread::sleep(Duration::from_micros(100));
    }
}
