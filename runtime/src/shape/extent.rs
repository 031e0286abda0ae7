//! How much memory a strided tensor stretches over.

use std::iter::zip;

/// The elements from a tensor's lowest address to its highest, with any gaps between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    /// How many of them lie before the element at index 0.
    pub origin: usize,
    /// How many there are. It is 0 only for a tensor without elements.
    pub len: usize,
}

impl Extent {
    /// The extent of a tensor with these dims and strides, or `None` if it overflows.
    #[inline]
    pub fn of(dims: &[usize], strides: &[isize]) -> Option<Self> {
        if dims.contains(&0) {
            return Some(Self::default());
        }
        let (mut origin, mut len) = (0, 1usize);
        for (&dim, &stride) in zip(dims, strides) {
            let reach = stride.unsigned_abs().checked_mul(dim - 1)?;
            len = len.checked_add(reach)?;
            origin += if stride < 0 { reach } else { 0 };
        }
        Some(Self { origin, len })
    }

    /// The same extent in bytes, for elements of `size` bytes, or `None` if it overflows.
    #[inline]
    pub fn in_bytes(self, size: usize) -> Option<Self> {
        Some(Self { len: self.len.checked_mul(size)?, origin: self.origin * size })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_extent_runs_from_the_lowest_element_to_the_highest() {
        let cases = [
            (&[][..], &[][..], (0, 1)),
            (&[2, 3], &[3, 1], (0, 6)),
            (&[2, 3], &[10, -2], (4, 15)),
            (&[4, 1], &[0, isize::MIN], (0, 1)),
            (&[usize::MAX, 0], &[isize::MAX, 1], (0, 0)),
        ];
        for (dims, strides, (origin, len)) in cases {
            assert_eq!(Extent::of(dims, strides), Some(Extent { origin, len }), "{dims:?}");
        }
        assert_eq!(
            Extent { origin: 4, len: 15 }.in_bytes(8),
            Some(Extent { origin: 32, len: 120 })
        );
    }

    #[test]
    fn an_overflow_gives_no_extent() {
        assert_eq!(Extent::of(&[4], &[isize::MAX]), None);
        assert_eq!(Extent::of(&[2, 2], &[isize::MIN, isize::MIN]), None);
        assert_eq!(Extent { origin: 0, len: usize::MAX }.in_bytes(2), None);
    }
}
