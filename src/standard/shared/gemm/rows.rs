//! A tensor as the left operand of a product.

use opwright::kernel::Matrix;
use opwright::memory::{Scratch, try_collect};
use opwright::prelude::*;
use opwright::shape::{Dims, Offsets, Strides};

use super::{Factor, Product, Run};

/// A tensor whose last axis is contiguous and in the compute type: itself, or else a copy.
pub(crate) struct Rows<'a, C> {
    borrowed: &'a [C],
    copy: Option<Scratch<C>>,
    dims: Dims,
    pub(crate) origin: usize,
    pub(crate) strides: Strides,
}

impl<'a, C: Factor> Rows<'a, C> {
    /// `x` has at least one axis.
    pub(crate) fn new(x: &View<'a>) -> Result<Self> {
        let is_usable = |memory: &&[C]| !memory.is_empty() && x.strides().last() == Some(&1);
        if let Some(borrowed) = x.memory().filter(is_usable) {
            let (dims, strides) = (x.dims().into(), x.strides().into());
            return Ok(Self { borrowed, copy: None, dims, origin: x.origin(), strides });
        }
        let mut copy = Scratch::new(x.meta().numel())?;
        x.copy_to_slice(&mut copy)?;
        Ok(Self { copy: Some(copy), ..Self::of_slice(&[], x.dims()) })
    }

    /// `values` are a row-major tensor of `dims`.
    pub(crate) fn of_slice(values: &'a [C], dims: &[usize]) -> Self {
        let strides = Layout::RowMajor.strides(dims);
        Self { borrowed: values, copy: None, dims: dims.into(), origin: 0, strides }
    }

    /// Where each row starts, in row-major order of the leading axes.
    pub(crate) fn starts(&self) -> Result<Vec<usize>> {
        let leading = self.dims.len() - 1;
        try_collect(Offsets::new(&self.dims[..leading], &self.strides[..leading], self.origin))
    }

    /// The rows at `row_starts` times `right`, plus `bias`.
    pub(crate) fn times(
        &self,
        row_starts: &[usize],
        right: Matrix<'_>,
        bias: Option<&[C]>,
        out: &mut [C],
    ) -> Result<()> {
        let left = self.copy.as_deref().unwrap_or(self.borrowed);
        let runs = &[Run { offset: 0, len: right.dims()[0] }];
        Product { left, row_starts, runs, right, bias, groups: 1, group_offset: 0 }.compute(out)
    }
}
