//! Views of a holder's locked memory as a tensor whose dtype and strides are known only at run time.

use std::borrow::Cow;

use super::Matrix;
use super::copy::copy;
use crate::dtype::{DType, Element, Scalar, Value, with_element};
use crate::ensure;
use crate::error::{Cause, Result};
use crate::meta::Meta;
use crate::place::Place;
use crate::shape::{Axis, Layout, broadcast_strides, check_range};

/// A kernel's input of any dtype and any strides, for kernels that only move or cast elements.
#[derive(Clone, Debug)]
pub struct View<'a> {
    pub(crate) meta: Cow<'a, Meta>,
    pub(crate) strides: &'a [isize],
    /// Memory that holds all of the view's elements, and perhaps others between them.
    pub(crate) bytes: &'a [u8],
    /// Where in `bytes` the first element is, in elements.
    pub(crate) origin: usize,
}

/// A kernel's output of any dtype. The runtime chooses its strides, so that its layout follows that of the inputs.
#[derive(Debug)]
pub struct ViewMut<'a> {
    pub(crate) meta: Cow<'a, Meta>,
    /// The strides. They never give two elements one address, so a writable view is never broadcast.
    pub(crate) strides: Cow<'a, [isize]>,
    pub(crate) bytes: &'a mut [u8],
    pub(crate) origin: usize,
}

impl<'a> View<'a> {
    /// The dims, dtype and LoD.
    pub fn meta(&self) -> &Meta {
        &self.meta
    }

    /// The size of each axis.
    pub fn dims(&self) -> &[usize] {
        self.meta.dims()
    }

    /// Returns a view of the elements whose index on axis `axis` is in `start..start + len`.
    pub fn narrow(&self, axis: usize, start: usize, len: usize) -> Result<Self> {
        let (meta, origin) = narrow(&self.meta, self.strides, self.origin, axis, start, len)?;
        Ok(Self { meta, origin, ..*self })
    }

    /// How many elements apart the neighbours along each axis are.
    pub fn strides(&self) -> &'a [isize] {
        self.strides
    }

    /// The memory that the elements lie in, if they are `T`. It may hold other values too.
    pub fn memory<T: Element>(&self) -> Option<&'a [T]> {
        (self.meta.dtype() == T::DTYPE).then(|| bytemuck::cast_slice(self.bytes))
    }

    /// The index in [`View::memory`] at which the first element is.
    pub fn origin(&self) -> usize {
        self.origin
    }

    /// Returns the matrix whose element `(r, c)` is at `origin + r * strides[0] + c * strides[1]` in [`View::memory`].
    pub fn matrix(&self, origin: usize, dims: [usize; 2], strides: [isize; 2]) -> Matrix<'a> {
        Matrix { bytes: self.bytes, dtype: self.meta.dtype(), origin, dims, strides }
    }

    /// Copies and casts the elements into `out`, in row-major order.
    pub fn copy_to_slice<T: Element>(&self, out: &mut [T]) -> Result<()> {
        let meta = self.meta.with_dtype(T::DTYPE)?;
        let (dims, count, found) = (meta.dims(), meta.numel(), out.len());
        ensure!(
            count == found,
            "out",
            "shape {dims:?} needs room for {count} values, found {found}"
        );
        let (strides, bytes) =
            (Layout::RowMajor.strides(meta.dims()), bytemuck::cast_slice_mut(out));
        ViewMut { meta: Cow::Owned(meta), strides: Cow::Borrowed(&strides), bytes, origin: 0 }
            .copy_from(self)
    }

    /// The elements in row-major order, cast to `T`.
    pub fn cast_to_vec<T: Value>(&self) -> Result<Vec<T>> {
        let count = self.meta.numel();
        let out_of_memory = |()| Cause::OutOfMemory {
            place: Place::Cpu,
            bytes: count.saturating_mul(size_of::<T>()),
        };
        let mut elements = bytemuck::try_zeroed_vec::<T::Element>(count).map_err(out_of_memory)?;
        self.copy_to_slice(&mut elements)?;
        Ok(elements.into_iter().map(T::from_element).collect())
    }

    /// Returns the element whose indices are all zero. The view must not be empty.
    pub(crate) fn first(&self) -> Scalar {
        with_element!(self.meta.dtype(), T => bytemuck::cast_slice::<_, T>(self.bytes)[self.origin].to_scalar())
    }

    /// Calls `body` on `value`, cast to `dtype` and seen as a tensor of rank 0.
    pub(crate) fn of_scalar(
        value: Scalar,
        dtype: DType,
        body: impl FnOnce(&View<'_>) -> Result<()>,
    ) -> Result<()> {
        // The bytes are kept in two `u64`, since a byte array might not be aligned for the element's type.
        let words: [u64; 2] = bytemuck::cast(value.to_bytes(dtype));
        let bytes = &bytemuck::bytes_of(&words)[..dtype.size()];
        body(&View { meta: Cow::Owned(Meta::new(&[], dtype)?), strides: &[], bytes, origin: 0 })
    }

    /// Calls `body` on `values`, seen as a row-major tensor of shape `dims`.
    pub(crate) fn of_slice<T: Element, R>(
        values: &[T],
        dims: &[usize],
        body: impl FnOnce(&View<'_>) -> Result<R>,
    ) -> Result<R> {
        let meta = Meta::new(dims, T::DTYPE)?;
        let (count, found) = (meta.numel(), values.len());
        ensure!(count == found, "values", "shape {dims:?} needs {count} values, found {found}");
        let strides = Layout::RowMajor.strides(dims);
        let bytes = bytemuck::cast_slice(values);
        body(&View { meta: Cow::Owned(meta), strides: &strides, bytes, origin: 0 })
    }
}

impl<'a> ViewMut<'a> {
    /// The meta and the elements of a whole output without gaps, which are `T`. It is `None` for a part of one.
    #[inline]
    pub(crate) fn into_packed<T: Element>(self) -> Option<(&'a Meta, &'a mut [T])> {
        let Cow::Borrowed(meta) = self.meta else { return None };
        Some((meta, bytemuck::cast_slice_mut(self.bytes)))
    }

    /// The dims, dtype and LoD.
    pub fn meta(&self) -> &Meta {
        &self.meta
    }

    /// The size of each axis.
    pub fn dims(&self) -> &[usize] {
        self.meta.dims()
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.meta.dtype()
    }

    /// Returns a view of the elements whose index on axis `axis` is in `start..start + len`.
    pub fn narrow(&mut self, axis: usize, start: usize, len: usize) -> Result<ViewMut<'_>> {
        let (meta, origin) = narrow(&self.meta, &self.strides, self.origin, axis, start, len)?;
        Ok(ViewMut { meta, origin, strides: Cow::Borrowed(&self.strides), bytes: self.bytes })
    }

    /// The elements at `index` on axis `axis`, without that axis.
    pub fn select(&mut self, axis: usize, index: usize) -> Result<ViewMut<'_>> {
        let (meta, origin) = narrow(&self.meta, &self.strides, self.origin, axis, index, 1)?;
        let (mut dims, mut strides) = (meta.dims().to_vec(), self.strides.to_vec());
        dims.remove(axis);
        strides.remove(axis);
        let meta = Cow::Owned(meta.with_dims(&dims)?);
        Ok(ViewMut { meta, origin, strides: strides.into(), bytes: self.bytes })
    }

    /// Copies `source`, broadcast to these dims and cast to this dtype, in one pass.
    pub fn copy_from(&mut self, source: &View<'_>) -> Result<()> {
        copy(source, broadcast_strides(source.dims(), source.strides, self.dims())?, self);
        Ok(())
    }

    /// Copies and casts `values`, which are all of the elements in row-major order.
    pub fn copy_from_slice<T: Element>(&mut self, values: &[T]) -> Result<()> {
        let meta = self.meta.clone();
        View::of_slice(values, meta.dims(), |source| self.copy_from(source))
    }

    /// Sets every element to `value`, cast to this dtype.
    pub fn fill(&mut self, value: impl Into<Scalar>) -> Result<()> {
        View::of_scalar(value.into(), self.dtype(), |source| self.copy_from(source))
    }
}

fn narrow(
    meta: &Meta,
    strides: &[isize],
    origin: usize,
    axis: usize,
    start: usize,
    len: usize,
) -> Result<(Cow<'static, Meta>, usize)> {
    let axis = axis.resolve(meta.rank())?;
    check_range(start, len, axis, meta.dims()[axis])?;
    let narrowed = meta.with_dim(axis, len)?;
    let origin = if narrowed.numel() == 0 {
        0
    } else {
        origin.wrapping_add_signed(start as isize * strides[axis])
    };
    Ok((Cow::Owned(narrowed), origin))
}
