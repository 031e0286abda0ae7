//! Holders of CPU memory that another library owns, and access for such a library to any holder's bytes.
#![expect(unsafe_code, reason = "only its address is known")]

use std::ptr::NonNull;

use super::Holder;
use super::holder::Storage;

/// What keeps another library's memory alive.
pub type Owner = Box<dyn Send + Sync>;

pub(super) struct Foreign {
    bytes: NonNull<[u8]>,
    _owner: Owner,
}

// SAFETY: the bytes may be used from any thread, as `Holder::from_raw_parts` requires.
unsafe impl Send for Foreign {}
// SAFETY: the holder's lock keeps a thread from writing the bytes while another uses them.
unsafe impl Sync for Foreign {}

impl Foreign {
    pub(super) fn start(&self) -> *mut u8 {
        self.bytes.as_ptr().cast()
    }

    pub(super) fn bytes(&self) -> &[u8] {
        // SAFETY: the owner keeps the bytes alive, and the holder's lock is held.
        unsafe { self.bytes.as_ref() }
    }

    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the owner keeps the bytes alive, and the holder's write lock is held. A read-only holder is never
        // written.
        unsafe { self.bytes.as_mut() }
    }
}

impl Holder {
    /// A holder of memory on the CPU that `owner` keeps alive. The owner is dropped with the last tensor.
    ///
    /// # Safety
    /// Until the owner is dropped, the bytes must be readable from any thread, and writable unless the holder is [made
    /// read-only](Holder::make_read_only). They must be aligned for each dtype that they are read as. While a call uses
    /// the holder, nothing else may write them, and while one writes it, nothing else may use them: not even that call,
    /// through another holder.
    pub unsafe fn from_raw_parts(bytes: NonNull<[u8]>, owner: Owner) -> Self {
        Self::foreign(Foreign { bytes, _owner: owner }, bytes.len())
    }

    /// The address that [`Holder::as_ptr`] gives, as a number to compare with other addresses. This takes only the
    /// holder's read lock, so unlike `as_ptr` it does not wait for calls that are reading the holder.
    pub fn address(&self) -> Option<usize> {
        self.is_on_cpu().then(|| self.read().bytes().as_ptr().addr())
    }

    /// Whether the holder was made by [`Holder::from_raw_parts`].
    pub fn is_foreign(&self) -> bool {
        matches!(*self.read(), Storage::Foreign(_))
    }

    /// Calls `read` with the holder's bytes, if they are on the CPU. Writers wait until `read` returns.
    pub fn with_bytes<R>(&self, read: impl FnOnce(&[u8]) -> R) -> Option<R> {
        self.is_on_cpu().then(|| read(&self.read().bytes()[..self.size()]))
    }

    /// Raises the [version](Holder::version), for a write that has reached the holder's bytes without going through the
    /// runtime.
    pub fn count_outside_write(&self) {
        let _lock = self.write();
        self.count_write();
    }
}
