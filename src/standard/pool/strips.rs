//! Cutting a pixel's channels into strips of constant lengths, so that a window's running results stay in registers.

/// The work of one window.
pub(super) trait Strips {
    /// Does it for the `N` channels from `first` on.
    fn strip<const N: usize>(&mut self, first: usize);

    /// Does it for all of `depth` channels.
    #[inline(always)]
    fn all_strips(&mut self, depth: usize) {
        let mut first = 0;
        while first + 32 <= depth {
            self.strip::<32>(first);
            first += 32;
        }
        while first + 8 <= depth {
            self.strip::<8>(first);
            first += 8;
        }
        for first in first..depth {
            self.strip::<1>(first);
        }
    }
}

const IS_INSIDE: &str = "a strip lies inside its pixel";

#[inline(always)]
pub(super) fn strip_of<T, const N: usize>(values: &[T], first: usize) -> &[T; N] {
    values[first..].first_chunk().expect(IS_INSIDE)
}

#[inline(always)]
pub(super) fn strip_of_mut<T, const N: usize>(values: &mut [T], first: usize) -> &mut [T; N] {
    values[first..].first_chunk_mut().expect(IS_INSIDE)
}
