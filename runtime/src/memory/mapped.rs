//! Files that are mapped into memory, so that tensors are read where the system caches them.
#![expect(unsafe_code, reason = "a mapping shares its bytes with the file")]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use memmap2::{Mmap, MmapOptions};

use super::Holder;

/// A file in memory, of which only the parts that are used are ever read. Processes that map one file share its pages.
///
/// While it or one of its holders lives, the file may be deleted, or replaced by renaming another over it. No program may
/// write to it or shorten it, as is true of a running program's own file.
#[derive(Clone, Debug)]
pub struct MappedFile(Arc<Mmap>);

impl MappedFile {
    /// Maps `file` from byte `start` to its end. The system maps a page's neighbours along with it, so a header that has
    /// been read is best left out.
    pub fn new(file: &File, start: u64) -> io::Result<Self> {
        // SAFETY: nothing in this process writes through the mapping, and the type's documentation says what others may do.
        let map = unsafe { MmapOptions::new().offset(start).map(file) }?;
        Ok(Self(Arc::new(map)))
    }

    /// The part of the file that is mapped.
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// A read-only holder of some of the bytes, which keeps the mapping alive. It is `None` if the file ends before
    /// those do. The caller must check that they are aligned for the dtype that they are read as.
    pub(crate) fn holder(&self, range: Range<usize>) -> Option<Holder> {
        let bytes = NonNull::from(self.0.get(range)?);
        // SAFETY: the owner keeps the bytes readable, and the holder is read-only before anything else sees it.
        let holder = unsafe { Holder::from_raw_parts(bytes, Box::new(Arc::clone(&self.0))) };
        holder.make_read_only();
        Some(holder)
    }
}
