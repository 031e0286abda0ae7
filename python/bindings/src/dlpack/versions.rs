//! Tells PyTorch of writes to its tensors.
//!
//! Its autograd notices that a saved tensor has changed by that tensor's version, which DLPack does not carry.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

/// The address of an import's holder, and a number that tells imports of one address apart.
type Key = (usize, u64);

/// The PyTorch tensor behind each import that may be written.
fn sources() -> MutexGuard<'static, BTreeMap<Key, Py<PyAny>>> {
    static SOURCES: Mutex<BTreeMap<Key, Py<PyAny>>> = Mutex::new(BTreeMap::new());
    SOURCES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An entry among the sources. The import's holder owns it.
pub(super) struct Registration(Key);

impl Registration {
    pub(super) fn new(address: usize, source: &Bound<'_, PyAny>) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let key = (address, COUNT.fetch_add(1, Relaxed));
        sources().insert(key, source.clone().unbind());
        Self(key)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // Freeing the source can run Python code that drops another import, so the lock must be gone by then.
        let source = sources().remove(&self.0);
        drop(source);
    }
}

/// Counts a write to the holder at `address`, if it was imported from PyTorch.
pub(crate) fn raise_version(py: Python<'_>, address: usize) -> PyResult<()> {
    let keys = (address, 0)..=(address, u64::MAX);
    let written: Vec<_> = sources().range(keys).map(|(_, source)| source.clone_ref(py)).collect();
    if !written.is_empty() {
        increment_version(py)?.call1((written,))?;
    }
    Ok(())
}

/// PyTorch's function that counts a write to a tensor, or to each of a list.
pub(crate) fn increment_version(py: Python<'_>) -> PyResult<&Bound<'_, PyAny>> {
    static INCREMENT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    INCREMENT.import(py, "torch.autograd.graph", "increment_version")
}
