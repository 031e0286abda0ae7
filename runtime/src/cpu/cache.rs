//! Hints to the memory system: prefetches, and stores that bypass the cache.
#![expect(unsafe_code, reason = "streaming stores and prefetches take raw pointers")]

/// An output this large would push itself out of the cache before anything reads it. Streaming it
/// saves the read that an ordinary store makes of each line.
pub(crate) const STREAMING_BYTES: usize = 12 << 20;

/// Asks for the cache line of `values[index]`. An index out of range is harmless.
#[inline(always)]
pub fn prefetch<T>(values: &[T], index: usize) {
    let address = values.as_ptr().wrapping_add(index);
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        // SAFETY: every x86-64 CPU has SSE, and a prefetch never faults, whatever the address.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) };
    }
    let _ = address;
}

/// Copies each `row_len` bytes of `packed` to the next multiple of `stride` in `target`, past the
/// cache where the CPU can.
pub(crate) fn stream_rows(packed: &[u8], row_len: usize, target: &mut [u8], stride: usize) {
    let rows = packed.chunks_exact(row_len).zip(target.chunks_mut(stride));
    let rows = rows.map(|(from, to)| (from, &mut to[..row_len]));
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = super::simd::level().as_avx2() {
        return x86::stream(avx2, rows);
    }
    rows.for_each(|(from, to)| to.copy_from_slice(from));
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{_mm_sfence, _mm256_loadu_si256, _mm256_stream_si256};

    use fearless_simd::{Avx2, Simd};

    const LINE: usize = 64;

    /// Streamed bytes must be fenced before anything touches them, also when a panic unwinds.
    struct Fence;

    impl Drop for Fence {
        #[inline(always)]
        fn drop(&mut self) {
            // SAFETY: every x86-64 CPU has SSE.
            unsafe { _mm_sfence() };
        }
    }

    pub(super) fn stream<'a>(avx2: Avx2, rows: impl Iterator<Item = (&'a [u8], &'a mut [u8])>) {
        let _fence = Fence;
        avx2.vectorize(
            #[inline(always)]
            || {
                for (from, to) in rows {
                    // Streaming part of a line is far slower than storing it.
                    let head = to.as_ptr().align_offset(LINE).min(to.len());
                    let (lines, tail) = from[head..].as_chunks::<LINE>();
                    let (to_head, to_rest) = to.split_at_mut(head);
                    let (to_lines, to_tail) = to_rest.as_chunks_mut::<LINE>();
                    if head + tail.len() > 0 {
                        to_head.copy_from_slice(&from[..head]);
                        to_tail.copy_from_slice(tail);
                    }
                    let halves = lines.as_flattened().as_chunks::<32>().0;
                    for (from, to) in
                        halves.iter().zip(to_lines.as_flattened_mut().as_chunks_mut::<32>().0)
                    {
                        // SAFETY: `avx2` proves the instructions. Both arrays are 32 bytes, and `to`
                        // is half of an aligned line. The rows are disjoint `&mut` borrows, so
                        // nothing touches the bytes again before `_fence` drops.
                        unsafe {
                            _mm256_stream_si256(
                                to.as_mut_ptr().cast(),
                                _mm256_loadu_si256(from.as_ptr().cast()),
                            )
                        };
                    }
                }
            },
        );
    }
}
