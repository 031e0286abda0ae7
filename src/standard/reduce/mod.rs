//! Reductions over any set of axes. They read strided inputs where they lie.

#[cfg(feature = "cuda")]
mod cuda;
mod grad;
mod order;
mod reducer;
mod scan;
mod tuned;

use opwright::Family;
use opwright::prelude::*;
use opwright::shape::{Dims, Offsets, Strides};

pub(super) use order::Ranked;
pub(super) use reducer::{Max, Mean, Min, Reducer, Sum, Summand};

#[infer_meta]
fn sum_meta(x: &Meta, axes: &[i32], keepdim: bool) -> Result<Meta> {
    mean_meta(x, axes, keepdim)?.with_dtype(sum_dtype(x))
}

fn sum_dtype(x: &Meta) -> DType {
    if x.dtype().family() < Family::Float { DType::I64 } else { x.dtype() }
}

#[infer_meta]
fn mean_meta(x: &Meta, axes: &[i32], keepdim: bool) -> Result<Meta> {
    let reduced = reduced_axes(x.rank(), axes)?;
    let dim = |(axis, &dim)| if reduced.contains(&axis) { keepdim.then_some(1) } else { Some(dim) };
    let out = x.with_dims(&x.dims().iter().enumerate().filter_map(dim).collect::<Dims>())?;
    Ok(if reduced.contains(&0) { out } else { out.with_rows_of(x) })
}

#[infer_meta]
fn extreme_meta(x: &Meta, axes: &[i32], keepdim: bool) -> Result<Meta> {
    for axis in reduced_axes(x.rank(), axes)? {
        ensure!(
            x.dims()[axis] > 0,
            "axes",
            "axis {axis} of shape {:?} has no element to choose",
            x.dims()
        );
    }
    mean_meta(x, axes, keepdim)
}

#[kernel(dtypes = [all])]
fn sum<T: Summand>(x: Strided<T>, axes: &[i32], mut out: Out<T::Sum>) -> Result<()> {
    reduce::<T, Sum>(x, axes, &mut out)
}

#[kernel(dtypes = [floats, complex])]
fn mean<T: Summand>(x: Strided<T>, axes: &[i32], mut out: Out<T::Sum>) -> Result<()> {
    reduce::<T, Mean>(x, axes, &mut out)
}

#[kernel(dtypes = [bool, integers, floats])]
fn max<T: RealElement>(x: Strided<T>, axes: &[i32], mut out: Out<T>) -> Result<()> {
    reduce::<T, Max>(x, axes, &mut out)
}

#[kernel(dtypes = [bool, integers, floats])]
fn min<T: RealElement>(x: Strided<T>, axes: &[i32], mut out: Out<T>) -> Result<()> {
    reduce::<T, Min>(x, axes, &mut out)
}

fn reduce<T: Element, R: Reducer<T>>(
    x: Strided<T>,
    axes: &[i32],
    out: &mut [R::Output],
) -> Result<()> {
    let [kept, reduced] = Axes::split(x.dims(), x.strides(), axes)?;
    for (out, origin) in out.iter_mut().zip(kept.offsets(x.origin())) {
        let values = reduced.offsets(origin).map(|offset| R::lift(x.memory()[offset]));
        *out = R::finish(values.fold(R::identity(), R::combine), reduced.count());
    }
    Ok(())
}

/// No axes means all. At rank 0, axis 0 or -1 may be named, and reduces nothing.
pub(super) fn reduced_axes(rank: usize, axes: &[i32]) -> Result<Dims> {
    let mut resolved = Dims::new();
    for axis in axes {
        let index = axis.resolve_as("axes", rank.max(1))?;
        ensure!(!resolved.contains(&index), "axes", "{axes:?} names axis {index} twice");
        resolved.push(index);
    }
    Ok((0..rank).filter(|axis| axes.is_empty() || resolved.contains(axis)).collect())
}

/// Some of a tensor's axes.
#[derive(Default)]
pub(super) struct Axes {
    pub(super) dims: Dims,
    pub(super) strides: Strides,
}

impl Axes {
    /// The axes that stay, and those that are reduced.
    pub(super) fn split(dims: &[usize], strides: &[isize], axes: &[i32]) -> Result<[Self; 2]> {
        let reduced = reduced_axes(dims.len(), axes)?;
        let mut parts = [Self::default(), Self::default()];
        for (axis, (&dim, &stride)) in dims.iter().zip(strides).enumerate() {
            let part = &mut parts[usize::from(reduced.contains(&axis))];
            part.dims.push(dim);
            part.strides.push(stride);
        }
        Ok(parts)
    }

    pub(super) fn count(&self) -> usize {
        self.dims.iter().product()
    }

    fn offsets(&self, origin: usize) -> Offsets<'_> {
        Offsets::new(&self.dims, &self.strides, origin)
    }
}
