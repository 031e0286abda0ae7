//! Ops that only move or cast elements. Each part is one strided copy, whatever its dtype.

#[cfg(feature = "cuda")]
mod cuda;
mod grad;
mod pad;

use opwright::graph::{Rewrite, Site};
use opwright::prelude::*;

use crate::standard::create::sizes;

#[infer_meta]
fn cast_meta(x: &Meta, dtype: DType) -> Result<Meta> {
    x.with_dtype(dtype)
}

#[kernel]
fn cast(x: View, mut out: ViewMut) -> Result<()> {
    out.copy_from(&x)
}

#[infer_meta]
fn concat_meta(xs: Vec<&Meta>, axis: i32) -> Result<Meta> {
    ensure!(!xs.is_empty(), "xs", "expected at least one tensor");
    let first = xs[0];
    let axis = axis.resolve(first.rank())?;
    let (mut size, mut dtype) = (0usize, first.dtype());
    for (position, x) in xs.iter().enumerate() {
        let agrees = |other: usize| other == axis || x.dims()[other] == first.dims()[other];
        ensure!(
            x.rank() == first.rank() && (0..x.rank()).all(agrees),
            "xs",
            "tensor {position} has shape {:?}, which differs from {:?} on an axis other than {axis}",
            x.dims(),
            first.dims()
        );
        size = size.saturating_add(x.dims()[axis]);
        dtype = dtype.promote(x.dtype());
    }
    first.with_dim(axis, size)?.with_dtype(dtype)
}

#[kernel]
fn concat(xs: Vec<View>, axis: i32, mut out: ViewMut) -> Result<()> {
    let axis = axis.resolve(out.dims().len())?;
    let mut start = 0;
    for x in &xs {
        out.narrow(axis, start, x.dims()[axis])?.copy_from(x)?;
        start += x.dims()[axis];
    }
    Ok(())
}

#[infer_meta]
fn split_meta(x: &Meta, sections: &[i64], axis: i32) -> Result<Vec<Meta>> {
    let (axis, sizes) = (axis.resolve(x.rank())?, sizes("sections", sections)?);
    let total = sizes.iter().fold(0, |total: usize, &size| total.saturating_add(size));
    let dim = x.dims()[axis];
    ensure!(
        total == dim,
        "sections",
        "{sections:?} add up to {total}, but axis {axis} has size {dim}"
    );
    sizes.iter().map(|&size| x.with_dim(axis, size)).collect()
}

#[kernel]
fn split(x: View, axis: i32, parts: Vec<ViewMut>) -> Result<()> {
    let axis = axis.resolve(x.dims().len())?;
    let mut start = 0;
    for mut part in parts {
        let len = part.dims()[axis];
        part.copy_from(&x.narrow(axis, start, len)?)?;
        start += len;
    }
    Ok(())
}

#[infer_meta]
fn stack_meta(xs: Vec<&Meta>, axis: i32) -> Result<Meta> {
    ensure!(!xs.is_empty(), "xs", "expected at least one tensor");
    let (mut dims, mut dtype) = (xs[0].dims().to_vec(), xs[0].dtype());
    for (position, x) in xs.iter().enumerate() {
        let found = x.dims();
        let agrees = found == dims;
        ensure!(agrees, "xs", "tensor {position} has shape {found:?}, but the first has {dims:?}");
        dtype = dtype.promote(x.dtype());
    }
    dims.insert(axis.resolve(dims.len() + 1)?, xs.len());
    Meta::new(&dims, dtype)
}

#[kernel]
fn stack(xs: Vec<View>, axis: i32, mut out: ViewMut) -> Result<()> {
    let axis = axis.resolve(out.dims().len())?;
    xs.iter().enumerate().try_for_each(|(index, x)| out.select(axis, index)?.copy_from(x))
}

opwright::register_rewrite!(Rewrite::before_fusion(&opwright::ops::cast::OP, cast_as_copy));

/// As a plain copy, a graph can merge it with the conversions around it.
fn cast_as_copy(site: Site<'_>) -> Result<Option<Tensor>> {
    site.input(0)?.to_dtype(site.attr(0)?).map(Some)
}

#[function]
fn copy_into(x: &Tensor, source: &Tensor) -> Result<Tensor> {
    x.copy_from(source).map_err(|error| error.in_argument("x"))?;
    Ok(x.clone())
}
