//! An iterator over the positions in memory of a strided tensor's elements.

use smallvec::smallvec;

use super::Dims;

/// The element offsets of a strided block, in row-major order of its indices.
#[derive(Clone, Debug)]
pub struct Offsets<'a> {
    dims: &'a [usize],
    strides: &'a [isize],
    index: Dims,
    offset: usize,
    remaining: usize,
}

impl<'a> Offsets<'a> {
    /// Walks `dims` by `strides`, starting at `origin`.
    pub fn new(dims: &'a [usize], strides: &'a [isize], origin: usize) -> Self {
        let index = smallvec![0; dims.len()];
        Self { dims, strides, index, offset: origin, remaining: dims.iter().product() }
    }
}

impl Iterator for Offsets<'_> {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        self.remaining = self.remaining.checked_sub(1)?;
        let current = self.offset;
        for ((index, &dim), &stride) in self.index.iter_mut().zip(self.dims).zip(self.strides).rev()
        {
            if *index + 1 < dim {
                *index += 1;
                self.offset = self.offset.wrapping_add_signed(stride);
                break;
            }
            self.offset = self.offset.wrapping_add_signed(-stride * *index as isize);
            *index = 0;
        }
        Some(current)
    }

    /// Jumps ahead in one step, so that `skip` takes the same time however far it goes.
    fn nth(&mut self, skipped: usize) -> Option<usize> {
        self.remaining = self.remaining.saturating_sub(skipped);
        let mut carry = if self.remaining == 0 { 0 } else { skipped };
        for ((index, &dim), &stride) in self.index.iter_mut().zip(self.dims).zip(self.strides).rev()
        {
            if carry == 0 {
                break;
            }
            let (before, sum) = (*index, *index + carry);
            (carry, *index) = (sum / dim, sum % dim);
            self.offset =
                self.offset.wrapping_add_signed(stride * (*index as isize - before as isize));
        }
        self.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl ExactSizeIterator for Offsets<'_> {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_step_and_jump_alike() {
        let want = [2, 1, 0, 12, 11, 10];
        for skipped in 0..8 {
            let found: Vec<_> = Offsets::new(&[2, 1, 3], &[10, 7, -1], 2).skip(skipped).collect();
            assert_eq!(found, want[skipped.min(6)..]);
        }
        assert_eq!(Offsets::new(&[2, 0], &[1, 1], 0).nth(1), None);
    }
}
