//! Pinned host memory, as a device's copies see it.

use std::ops::Range;
use std::sync::Arc;

use memmap2::MmapMut;
use parking_lot::RwLock;

#[derive(Debug)]
pub(crate) struct Pages {
    /// The pinned memory. The runtime orders all uses of it, so nothing waits at this lock. The lock only keeps a
    /// faulty back end from causing a data race.
    pub(crate) bytes: RwLock<MmapMut>,
    address: usize,
}

impl Pages {
    pub(crate) fn new(mut bytes: MmapMut) -> Self {
        Self { address: bytes.as_mut_ptr().expose_provenance(), bytes: RwLock::new(bytes) }
    }
}

/// The host's side of an upload or a download. It can be sent to the thread that does the copy.
#[derive(Debug)]
pub struct HostSpan {
    pub(crate) pages: Arc<Pages>,
    pub(crate) range: Range<usize>,
}

impl HostSpan {
    /// The number of bytes.
    #[expect(clippy::len_without_is_empty, reason = "a copy is never empty")]
    pub fn len(&self) -> usize {
        self.range.len()
    }

    /// Calls `body` on the bytes to upload. Do so only once the stream's work before that upload is done.
    pub fn read<R>(&self, body: impl FnOnce(&[u8]) -> R) -> R {
        body(&self.pages.bytes.read_recursive()[self.range.clone()])
    }

    /// Calls `body` on the bytes that a download fills. Do so only once the stream's work before that download is done.
    pub fn write<R>(&self, body: impl FnOnce(&mut [u8]) -> R) -> R {
        body(&mut self.pages.bytes.write()[self.range.clone()])
    }

    /// The address of the first byte, for a copy engine. It stays valid until the copy is done.
    pub fn as_ptr(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.pages.address + self.range.start)
    }
}
