//! Making tensors from values, reading their values out, and copying or converting them, all by the strided copy.

use super::{Buffer, Kind, NewTensor, Source, Tensor, transfer, write_all};
use crate::dtype::{DType, Element, Scalar, Value, with_element};
use crate::ensure;
use crate::error::{Error, Result, in_op};
use crate::intercept;
use crate::memory::{Access, Locks, UniqueHolder};
use crate::meta::Meta;
use crate::place::{IntoPlace, Place};
use crate::shape::{Layout, Strides, broadcast_strides, strides_without_gaps};
use crate::transform::View;

impl Tensor {
    /// A contiguous tensor of `values`, which are in row-major order.
    pub fn from_vec<T: Value>(values: Vec<T>, dims: &[usize]) -> Result<Self> {
        in_op("from_vec", || Self::from_values(&values, dims))
    }

    /// As [`Tensor::from_vec`], from a slice.
    pub fn from_slice<T: Value>(values: &[T], dims: &[usize]) -> Result<Self> {
        in_op("from_slice", || Self::from_values(values, dims))
    }

    /// A tensor of rank 0.
    pub fn scalar<T: Value>(value: T) -> Result<Self> {
        in_op("scalar", || Self::from_values(&[value], &[]))
    }

    /// A contiguous tensor of zeros.
    pub fn zeros(dims: &[usize], dtype: DType) -> Result<Self> {
        in_op("zeros", || Self::filled(dims, Scalar::Int(0), dtype))
    }

    /// A contiguous tensor of ones.
    pub fn ones(dims: &[usize], dtype: DType) -> Result<Self> {
        in_op("ones", || Self::filled(dims, Scalar::Int(1), dtype))
    }

    /// Copies the elements out, in row-major order. `T` must be exactly the dtype. The call waits for the work that
    /// computes them, and gives that work's error if it failed.
    pub fn to_vec<T: Value>(&self) -> Result<Vec<T>> {
        in_op("to_vec", || self.elements_as())
    }

    /// The element of a tensor that has just one. `T` must be exactly the dtype.
    pub fn to_scalar<T: Value>(&self) -> Result<T> {
        in_op("to_scalar", || match self.numel() {
            1 => Ok(self.elements_as()?[0]),
            _ => {
                Err(Error::invalid(format!("expected one element, found shape {:?}", self.dims())))
            }
        })
    }

    /// This tensor if it is in `place`, else a copy there that keeps the order of the axes in memory.
    ///
    /// A move to a device, or from one to `pinned`, is only queued. Later writes to this tensor do
    /// not show in the copy.
    #[doc(alias = "to_device")]
    pub fn to(&self, place: impl IntoPlace) -> Result<Self> {
        in_op("to", || self.moved(place.into_place()?))
    }

    /// This tensor if it is contiguous, else a contiguous copy.
    pub fn contiguous(&self) -> Result<Self> {
        in_op("contiguous", || self.converted(self.dtype(), Layout::RowMajor))
    }

    /// This tensor if it is contiguous in `layout`, else a copy that is. The dims stay as they are.
    pub fn to_layout(&self, layout: Layout) -> Result<Self> {
        in_op("to_layout", || self.converted(self.dtype(), layout))
    }

    /// This tensor if it has `dtype`, else a cast copy that keeps the order of the axes in memory. [`Element::cast`]
    /// has the rules for casting.
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() {
            return Ok(self.clone());
        }
        in_op("to_dtype", || match self.kind() {
            Kind::Dense => self.copied_here(dtype, self.strides_without_gaps()),
            Kind::Distributed => self.with_local(self.value_part().to_dtype(dtype)?),
            kind => Err(Error::invalid(format!(
                "{kind} is cast by giving it other values with `with_values`"
            ))),
        })
    }

    /// [`Tensor::to_dtype`] and [`Tensor::to_layout`] in one pass.
    pub fn convert(&self, dtype: DType, layout: Layout) -> Result<Self> {
        in_op("convert", || self.converted(dtype, layout))
    }

    /// Copies the tensor to new memory in the same place, and keeps the order of the axes in memory.
    pub fn copy(&self) -> Result<Self> {
        in_op("copy", || self.copied_to(self.value_part().data_holder()?.place()))
    }

    /// Overwrites this tensor's elements with those of `source`, which may be in any place, broadcast to this tensor's
    /// dims and cast to its dtype. The two may overlap: the result is as if `source` were copied first.
    pub fn copy_from(&self, source: &Self) -> Result<()> {
        in_op("copy_from", || {
            self.writable()?;
            let fits = broadcast_strides(source.dims(), source.strides(), self.dims());
            fits.and_then(|_| source.readable()).map_err(|error| error.in_argument("source"))?;
            Self::copy_all(&[(source, self)])
        })
    }

    /// Sets every element to `value`, cast to this dtype.
    pub fn fill(&self, value: impl Into<Scalar>) -> Result<()> {
        let value = value.into();
        in_op("fill", || {
            self.writable()?;
            Self::copy_all(&[(&Self::number(value, self.dtype())?, self)])
        })
    }

    /// Copies the first tensor of each pair into the second, as if all sources were read before any target is written.
    /// The caller has checked the sources with `readable` and the targets with `writable`.
    pub(crate) fn copy_all(pairs: &[(&Self, &Self)]) -> Result<()> {
        intercept::through([], &|it, next| it.write(pairs, next), &|| Self::write_pairs(pairs))
    }

    fn write_pairs(pairs: &[(&Self, &Self)]) -> Result<()> {
        let claims = pairs.iter().flat_map(|(source, target)| {
            [(source.known_holder(), Access::Read), (target.known_holder(), Access::Write)]
        });
        let mut locks = Locks::acquire(claims);
        if let [(source, target)] = pairs
            && !source.is_shared_with(target)
        {
            let mut lock = locks.take_for_writing(target.known_holder());
            return transfer(&source.source_in(&locks), target.target(lock.bytes_mut()));
        }
        let stage = |&(source, target): &(&Self, &Self)| {
            let (place, strides) = (source.known_holder().place(), source.strides_without_gaps());
            Ok((
                NewTensor::copy_of(&source.source_in(&locks), place, source.dtype(), strides)?,
                target.clone(),
            ))
        };
        let mut writes = pairs.iter().map(stage).collect::<Result<Vec<_>>>()?;
        write_all(&mut locks, &mut writes)
    }

    fn filled(dims: &[usize], value: Scalar, dtype: DType) -> Result<Self> {
        let mut buffer = Buffer::new(Meta::new(dims, dtype)?, Layout::RowMajor)?;
        buffer.view_mut().fill(value)?;
        Ok(buffer.into_tensor().literal())
    }

    /// A tensor of rank 0 on the CPU that holds `value`, cast to `dtype`.
    #[inline]
    pub(crate) fn number(value: Scalar, dtype: DType) -> Result<Self> {
        let mut holder = UniqueHolder::new(dtype.size())?;
        let bytes = holder.bytes_mut();
        with_element!(dtype, T => bytes.copy_from_slice(bytemuck::bytes_of(&value.to::<T>())));
        Ok(Self::packed_in(holder.share(), Meta::new(&[], dtype)?, Strides::new()).literal())
    }

    /// Allocates a contiguous tensor in `place` with arbitrary contents, for a caller that will write every element.
    pub(crate) fn blank(place: Place, meta: Meta) -> Result<Self> {
        intercept::through([], &|it, next| it.allocate(place, &meta, next), &|| {
            let strides = Layout::RowMajor.strides(meta.dims());
            NewTensor::new(place, meta.clone(), strides).map(NewTensor::into_tensor)
        })
    }

    /// A tensor in `place` with the dims and dtype of `meta`. It stores `value` once, broadcast to every element.
    pub(crate) fn uniform(place: Place, meta: &Meta, value: i64) -> Result<Self> {
        Self::number(value.into(), meta.dtype())?.moved(place)?.expand(meta.dims())
    }

    pub(crate) fn zeros_in(place: Place, meta: &Meta) -> Result<Self> {
        Self::uniform(place, meta, 0)?.row_major_copy()
    }

    pub(crate) fn row_major_copy(&self) -> Result<Self> {
        self.copied_here(self.dtype(), Layout::RowMajor.strides(self.dims()))
    }

    #[inline]
    fn literal(self) -> Self {
        intercept::notify(|it| it.on_literal(&self));
        self
    }

    pub(crate) fn strides_without_gaps(&self) -> Strides {
        strides_without_gaps(self.dims(), &self.strides)
    }

    pub(crate) fn copied(&self, place: Place, dtype: DType, strides: Strides) -> Result<Self> {
        let copy = || self.new_copy(place, dtype, strides.clone());
        intercept::through([], &|it, next| it.copy(self, (place, dtype, &strides), next), &copy)
    }

    fn new_copy(&self, place: Place, dtype: DType, strides: Strides) -> Result<Self> {
        if place == Place::Cpu {
            // A copy to the CPU goes through `read`, which holds no lock while it waits for a device.
            return self.read(|view| {
                NewTensor::copy_of(&Source::Cpu(view.clone()), place, dtype, strides)
                    .map(NewTensor::into_tensor)
            });
        }
        let locks = Locks::acquire([(self.readable()?, Access::Read)]);
        NewTensor::copy_of(&self.source_in(&locks), place, dtype, strides)
            .map(NewTensor::into_tensor)
    }

    pub(super) fn copied_here(&self, dtype: DType, strides: Strides) -> Result<Self> {
        self.copied(self.data_holder()?.place(), dtype, strides)
    }

    pub(crate) fn moved(&self, place: Place) -> Result<Self> {
        if self.location() == Some(place) { Ok(self.clone()) } else { self.copied_to(place) }
    }

    fn copied_to(&self, place: Place) -> Result<Self> {
        self.map_parts(|part| part.copied(place, part.dtype(), part.strides_without_gaps()))
    }

    fn converted(&self, dtype: DType, layout: Layout) -> Result<Self> {
        if dtype == self.dtype() && self.is_contiguous_in(layout) {
            return Ok(self.clone());
        }
        self.copied_here(dtype, layout.strides(self.dims()))
    }

    fn from_values<T: Value>(values: &[T], dims: &[usize]) -> Result<Self> {
        let meta = Meta::new(dims, T::Element::DTYPE)?;
        let (count, found) = (meta.numel(), values.len());
        ensure!(count == found, "values", "shape {dims:?} needs {count} values, found {found}");
        let mut buffer = Buffer::new(meta, Layout::RowMajor)?;
        let elements: &mut [T::Element] = bytemuck::cast_slice_mut(buffer.bytes_mut());
        elements.iter_mut().zip(values).for_each(|(element, value)| *element = value.to_element());
        Ok(buffer.into_tensor().literal())
    }

    fn elements_as<T: Value>(&self) -> Result<Vec<T>> {
        let (dtype, asked) = (self.dtype(), T::Element::DTYPE);
        if dtype != asked {
            return Err(Error::invalid(format!(
                "the tensor is {dtype}, not {asked}; convert it with `to_dtype`"
            )));
        }
        self.read(|view: &View<'_>| view.cast_to_vec())
    }
}
