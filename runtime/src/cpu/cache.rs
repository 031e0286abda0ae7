//! Hints to the memory system: prefetches, and stores that bypass the cache.
#![expect(unsafe_code, reason = "streaming stores and prefetches take raw pointers")]

#[cfg(target_arch = "x86_64")]
use super::simd::InstructionSet;

/// An output this large would overflow the CPU's cache before anything reads it, so it is written with non-temporal
/// stores. They bypass the cache, and save the read that an ordinary store makes of each cache line.
pub(crate) const STREAMING_BYTES: usize = 12 << 20;

/// How far ahead of a sequential read to prefetch. The CPU's own prefetcher stops at each page.
pub(crate) const PREFETCH_BYTES: usize = 4096;

const LINE: usize = 64;

/// Prefetches as many bytes as `values` has, from `distance` elements past its start. That memory need not exist.
///
/// Prefetch only a few cache lines at a time, between computations, since a burst of requests stalls the CPU.
#[inline(always)]
pub fn prefetch<T>(values: &[T], distance: usize) {
    let start = values.as_ptr().wrapping_add(distance).addr();
    for line in 0..size_of_val(values).div_ceil(LINE) {
        prefetch_address(start.wrapping_add(line * LINE));
    }
}

/// Prefetches the cache line at `address`, which need not exist.
#[inline(always)]
pub fn prefetch_address(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE, and a prefetch never faults, whatever the address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address));
    }
    let _ = address;
}

/// As [`prefetch_address`], for long code without branches. There the compiler would gather plain prefetches in one burst.
#[inline(always)]
pub fn prefetch_in_order(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes nothing and never faults, whatever the address.
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
    let _ = address;
}

/// Writes a slice from front to back, with non-temporal stores, which bypass the cache, where the CPU has them.
pub(crate) struct StreamingWriter<'a> {
    rest: &'a mut [u8],
}

impl StreamingWriter<'_> {
    /// Calls `body` with a writer of `target`. `body` only borrows the writer, and so cannot leak it and skip its
    /// `drop`, whose store fence must run before anything reads `target`.
    pub(crate) fn over<R>(
        target: &mut [u8],
        body: impl FnOnce(&mut StreamingWriter<'_>) -> R,
    ) -> R {
        body(&mut StreamingWriter { rest: target })
    }

    /// Writes `bytes` at the current position in the target slice, and moves past them.
    #[inline]
    pub(crate) fn push(&mut self, bytes: &[u8]) {
        let to = self.rest.split_off_mut(..bytes.len()).expect("the target has room");
        // SAFETY: `to` was split off `self.rest`, so nothing can touch it until the borrow of the target ends, which is
        // after the store fence in `drop`.
        unsafe { stream(bytes, to) };
    }

    /// Moves `len` bytes ahead in the target slice, or to its end, without writing them.
    pub(crate) fn skip(&mut self, len: usize) {
        self.rest = std::mem::take(&mut self.rest).get_mut(len..).unwrap_or_default();
    }
}

impl Drop for StreamingWriter<'_> {
    fn drop(&mut self) {
        fence_streamed_stores();
    }
}

/// Orders this thread's non-temporal stores before whatever it does next.
pub(crate) fn fence_streamed_stores() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE.
    unsafe {
        std::arch::x86_64::_mm_sfence()
    };
}

/// Copies `from` to `to`, with non-temporal stores where the CPU has them.
///
/// # Safety
/// This thread calls [`fence_streamed_stores`] before anything touches `to` again.
#[inline]
pub(crate) unsafe fn stream(from: &[u8], to: &mut [u8]) {
    // A non-temporal store of part of a cache line is slow, so the unaligned head and tail get ordinary stores.
    let head = to.as_ptr().align_offset(LINE).min(to.len());
    let (lines, tail) = from[head..].as_chunks();
    let (to_head, to_rest) = to.split_at_mut(head);
    let (to_lines, to_tail) = to_rest.as_chunks_mut();
    if head + tail.len() > 0 {
        to_head.copy_from_slice(&from[..head]);
        to_tail.copy_from_slice(tail);
    }
    // SAFETY: `to_lines` is aligned to a cache line, and the caller runs the fence.
    unsafe { stream_lines(lines, to_lines) };
}

/// # Safety
/// `to` is aligned to a cache line, and this thread runs a store fence before anything touches `to` again.
#[inline]
unsafe fn stream_lines(from: &[[u8; LINE]], to: &mut [[u8; LINE]]) {
    #[cfg(target_arch = "x86_64")]
    if InstructionSet::current() >= InstructionSet::Avx2 {
        // SAFETY: a CPU with AVX2 has AVX, and the caller meets the other conditions.
        return unsafe { stream_lines_avx(from, to) };
    }
    to.copy_from_slice(from);
}

/// # Safety
/// The CPU has AVX, and the conditions of [`stream_lines`] hold.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
unsafe fn stream_lines_avx(from: &[[u8; LINE]], to: &mut [[u8; LINE]]) {
    use std::arch::x86_64::{__m256i, _mm256_stream_si256};

    for (from, to) in from.iter().zip(to) {
        for (half, vector) in bytemuck::cast::<_, [__m256i; 2]>(*from).into_iter().enumerate() {
            // SAFETY: the address is that of an aligned half of the cache line `to`, and the caller runs the fence.
            unsafe { _mm256_stream_si256(to.as_mut_ptr().cast::<__m256i>().add(half), vector) };
        }
    }
}
