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
        let dims = Dims::from_slice(x.dims());
        if let Some(borrowed) =
            x.memory().filter(|memory| !memory.is_empty() && x.strides().last() == Some(&1))
        {
            return Ok(Self {
                borrowed,
                copy: None,
                dims,
                origin: x.origin(),
                strides: x.strides().into(),
            });
        }
        let mut copy = Scratch::new(x.meta().numel())?;
        x.copy_to_slice(&mut copy)?;
        Ok(Self {
            borrowed: &[],
            copy: Some(copy),
            origin: 0,
            strides: Layout::RowMajor.strides(&dims),
            dims,
        })
    }

    pub(crate) fn of_slice(values: &'a [C], dims: [usize; 2]) -> Self {
        Self {
            borrowed: values,
            copy: None,
            dims: Dims::from_slice(&dims),
            origin: 0,
            strides: Layout::RowMajor.strides(&dims),
        }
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
        let (left, runs) = (
            self.copy.as_deref().unwrap_or(self.borrowed),
            &[Run { offset: 0, len: right.dims()[0] }],
        );
        Product { left, row_starts, runs, right, bias, groups: 1, group_offset: 0 }.compute(out)
    }
}
