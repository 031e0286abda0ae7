//! The left operand of a product.

use std::ops::Deref;

use opwright::cpu::simd::Bf16Dot;
use opwright::memory::Scratch;
use opwright::prelude::*;
use opwright::shape::{Dims, Offsets, Strides};

use super::{Factor, Product, Right, Run};

/// Elements where they lie, or a copy of them.
pub(crate) enum Held<'a, T> {
    Borrowed(&'a [T]),
    Copied(Scratch<T>),
}

impl<'a, T: Element> Held<'a, T> {
    /// The elements of `tensor` in row-major order.
    pub(crate) fn packed(tensor: &View<'a>) -> Result<Self> {
        match tensor.memory().filter(|_| Layout::RowMajor.packs(tensor.dims(), tensor.strides())) {
            Some(memory) => Ok(Self::Borrowed(memory)),
            None => Self::copied(tensor),
        }
    }

    fn copied(tensor: &View<'_>) -> Result<Self> {
        let mut copy = Scratch::new(tensor.meta().numel())?;
        tensor.copy_to_slice(&mut copy).map(|()| Self::Copied(copy))
    }
}

impl<T: Element> Deref for Held<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match self {
            Self::Borrowed(values) => values,
            Self::Copied(values) => values,
        }
    }
}

/// The memory that the rows are read from.
pub(crate) enum Left<'a, C> {
    Wide(Held<'a, C>),
    /// The right operand is `bf16` too, and every run has an even length.
    Pairs(Bf16Dot, Held<'a, bf16>),
}

impl<'a, C: Factor> Left<'a, C> {
    pub(crate) fn of(values: &'a [C]) -> Self {
        Self::Wide(Held::Borrowed(values))
    }

    /// Whether operands of these dtypes are multiplied in pairs, if each run is a multiple of `run_len`.
    pub(crate) fn pairs(dtypes: [DType; 2], run_len: usize) -> Option<Bf16Dot> {
        let fits =
            dtypes == [DType::BF16; 2] && C::DTYPE == DType::F32 && run_len.is_multiple_of(2);
        fits.then(Bf16Dot::detect)?
    }
}

/// A tensor as a left operand, with a row for each index of its leading axes.
pub(crate) struct Rows<'a, C> {
    left: Left<'a, C>,
    dims: Dims,
    run: [Run; 1],
    pub(crate) origin: usize,
    pub(crate) strides: Strides,
}

impl<'a, C: Factor> Rows<'a, C> {
    /// `x`, which has at least one axis, for products with operands of the dtype `right`. It is copied unless its last
    /// axis is contiguous, and it has the dtype that it is multiplied in.
    pub(crate) fn new(x: &View<'a>, right: DType) -> Result<Self> {
        let depth = x.dims()[x.dims().len() - 1];
        let left = match Left::<C>::pairs([x.meta().dtype(), right], depth) {
            Some(dot) => Left::Pairs(dot, hold(x)?),
            None => Left::Wide(hold(x)?),
        };
        let (origin, strides) = match left {
            Left::Wide(Held::Borrowed(_)) | Left::Pairs(_, Held::Borrowed(_)) => {
                (x.origin(), x.strides().into())
            }
            _ => (0, Layout::RowMajor.strides(x.dims())),
        };
        Ok(Self {
            left,
            dims: x.dims().into(),
            run: [Run { offset: 0, len: depth }],
            origin,
            strides,
        })
    }

    /// Where each row starts, in row-major order of the leading axes.
    pub(crate) fn starts(&self) -> Result<Scratch<usize>> {
        let leading = self.dims.len() - 1;
        Scratch::collect(Offsets::new(&self.dims[..leading], &self.strides[..leading], self.origin))
    }

    /// The rows at `starts` times `right`.
    pub(crate) fn times<'p>(&'p self, starts: &'p [usize], right: Right<'p>) -> Product<'p, C> {
        Product::new(&self.left, starts, &self.run, right)
    }
}

fn hold<'a, T: Element>(x: &View<'a>) -> Result<Held<'a, T>> {
    let is_usable = |memory: &&[T]| !memory.is_empty() && x.strides().last() == Some(&1);
    x.memory()
        .filter(is_usable)
        .map_or_else(|| Held::copied(x), |memory| Ok(Held::Borrowed(memory)))
}
