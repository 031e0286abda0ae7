//! Helpers for backward ops. Most backward ops are made of forward ops, so they run wherever those do, a graph
//! fuses them, and they can be differentiated in turn.
//!
//! A gradient may have the shape that its input was broadcast to, and a wider dtype. The tape undoes both.

use opwright::memory::try_collect;
use opwright::ops;
use opwright::prelude::*;

/// `value` in the dtype and place of `model`.
pub(crate) fn number_like(model: &Tensor, value: impl Into<Scalar>) -> Result<Tensor> {
    ops::full::with().dtype(model.dtype()).place(model.place()?).call(&[], value)
}

/// Zeros that take the memory of one, in the dtype and place of `model`.
pub(crate) fn broadcast_zeros(model: &Tensor, dims: &[usize]) -> Result<Tensor> {
    number_like(model, 0)?.expand(dims)
}

/// Zeros that may be written, in the dtype and place of `model`.
pub(crate) fn zeros_like(model: &Tensor, dims: &[usize]) -> Result<Tensor> {
    broadcast_zeros(model, dims)?.copy()?.contiguous()
}

/// `x` where `condition` holds, and else zero, even for a NaN.
pub(crate) fn masked(condition: &Tensor, x: &Tensor) -> Result<Tensor> {
    ops::r#where(condition, x, &number_like(x, 0)?)
}

/// A 16-bit float as float32, for what takes several steps or adds many terms.
pub(crate) fn widened(x: &Tensor) -> Result<Tensor> {
    x.to_dtype(x.dtype().compute())
}

/// Sums `x` along `axis`, which stays with size 1.
pub(crate) fn sum_along(x: &Tensor, axis: i32) -> Result<Tensor> {
    ops::sum::with().axes(&[axis]).keepdim(true).call(x)
}

/// The sum over all axes but `kept`.
pub(crate) fn sum_but(x: &Tensor, kept: usize) -> Result<Tensor> {
    let axes: Vec<_> = (0..x.rank() as i32).filter(|&axis| axis as usize != kept).collect();
    if axes.is_empty() { Ok(x.clone()) } else { ops::sum::with().axes(&axes).call(x) }
}

/// Whether an element is the extreme that was found. NaN wins wherever it is.
pub(crate) fn is_chosen(x: &Tensor, extreme: &Tensor) -> Result<Tensor> {
    ops::logical_or(&ops::equal(x, extreme)?, &ops::isnan(x)?)
}

/// The numbers below `len`, in the place of `model`.
pub(crate) fn positions(model: &Tensor, len: usize) -> Result<Tensor> {
    ops::arange::with().place(model.place()?).call(0, len as i64)
}

/// A term of a linear map along one axis: the result's slice `to` has `weight` times the input's slice `from`.
#[derive(Clone, Copy)]
pub(crate) struct Link {
    pub(crate) from: usize,
    pub(crate) to: usize,
    pub(crate) weight: f64,
}

/// Given the `gradient` of the result of the linear map `links`, returns that of its input, which has `len` slices.
pub(crate) fn transposed(
    links: &[Link],
    gradient: &Tensor,
    axis: usize,
    len: usize,
) -> Result<Tensor> {
    let gradient = widened(gradient)?;
    let indices = |end: fn(&Link) -> usize| {
        Tensor::from_vec(try_collect(links.iter().map(|it| end(it) as i64))?, &[links.len()])?
            .to(gradient.place()?)
    };
    let mut weight_dims = vec![1; gradient.rank() - axis];
    weight_dims[0] = links.len();
    let weights = Tensor::from_vec(try_collect(links.iter().map(|it| it.weight))?, &weight_dims)?;
    let terms =
        ops::index_select::with().axis(axis as i32).call(&gradient, &indices(|it| it.to)?)?;
    let terms = ops::multiply(&terms, &weights.to_dtype(terms.dtype())?.to(terms.place()?)?)?;
    let totals = zeros_like(&terms, terms.meta().with_dim(axis, len)?.dims())?;
    ops::index_add::with().axis(axis as i32).call_(&totals, &indices(|it| it.from)?, &terms)
}
