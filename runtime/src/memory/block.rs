//! Zeroed, aligned memory straight from the system.

use bytemuck::{Pod, Zeroable};
use memmap2::MmapMut;

/// A block of this size or more comes from `mmap` and not the heap, so dropping it returns its pages to the system.
const MAPPED_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct CacheLine([u8; 64]);

pub(super) enum Block {
    Heap(Box<[CacheLine]>),
    Mapped(MmapMut),
}

impl Block {
    /// Allocates `size` bytes, a whole number of cache lines. Returns `None` if the system refuses.
    pub(super) fn new(size: usize) -> Option<Self> {
        if size < MAPPED_BYTES {
            let lines = size / size_of::<CacheLine>();
            return bytemuck::try_zeroed_slice_box(lines).ok().map(Self::Heap);
        }
        let map = MmapMut::map_anon(size).ok()?;
        // Huge pages spare strided reads most of their TLB misses. If they are refused, ordinary pages serve.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Some(Self::Mapped(map))
    }

    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        match self {
            Self::Heap(lines) => bytemuck::cast_slice(lines),
            Self::Mapped(map) => map,
        }
    }

    #[inline]
    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Heap(lines) => bytemuck::cast_slice_mut(lines),
            Self::Mapped(map) => map,
        }
    }
}

impl Default for Block {
    fn default() -> Self {
        Self::Heap(Box::default())
    }
}
