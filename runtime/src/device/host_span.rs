//! Pinned host memory, as a device's copies see it.

use std::ops::Range;
use std::sync::Arc;

use memmap2::MmapMut;
use parking_lot::RwLock;

/// The runtime orders all use of the pages, so nothing waits at this lock. It is what keeps a
/// faulty back end from causing a data race.
pub(crate) type Pages = Arc<RwLock<MmapMut>>;

/// The host's side of an upload or a download. It can be sent to the thread that does the copy.
#[derive(Debug)]
pub struct HostSpan {
    pub(crate) pages: Pages,
    pub(crate) range: Range<usize>,
}

impl HostSpan {
    /// Calls `body` on the bytes. Do so only once the stream has come to the copy.
    pub fn read<R>(&self, body: impl FnOnce(&[u8]) -> R) -> R {
        body(&self.pages.read_recursive()[self.range.clone()])
    }

    /// As [`HostSpan::read`], to change them.
    pub fn write<R>(&self, body: impl FnOnce(&mut [u8]) -> R) -> R {
        body(&mut self.pages.write()[self.range.clone()])
    }

    /// The address of the first byte, for a copy engine. It stays valid until the copy is done.
    pub fn as_ptr(&self) -> *mut u8 {
        self.read(<[u8]>::as_ptr).cast_mut()
    }
}
