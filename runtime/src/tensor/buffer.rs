//! Newly allocated tensors that nothing shares yet, and that can therefore be filled without locking.

use std::borrow::Cow;

use super::{Source, Target, Tensor, transfer};
use crate::dtype::DType;
use crate::error::Result;
use crate::memory::{Allocator, ExternalAllocator, Holder, UniqueHolder, external_allocator};
use crate::meta::Meta;
use crate::place::Place;
use crate::shape::{Layout, Strides};
use crate::transform::{View, ViewMut};

/// A new tensor on the CPU, with no gaps between its elements. Nothing shares it yet, so it is filled without locking.
pub(crate) struct Buffer {
    meta: Meta,
    strides: Strides,
    holder: UniqueHolder,
}

impl Buffer {
    pub(crate) fn new(meta: Meta, layout: Layout) -> Result<Self> {
        let strides = layout.strides(meta.dims());
        Self::with_strides(meta, strides)
    }

    /// Allocates a buffer. `strides` must be those of some order of the axes, without gaps.
    #[inline]
    pub(crate) fn with_strides(meta: Meta, strides: Strides) -> Result<Self> {
        Ok(Self { holder: UniqueHolder::new(meta.byte_size())?, meta, strides })
    }

    #[inline]
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        self.holder.bytes_mut()
    }

    pub(crate) fn view(&mut self) -> View<'_> {
        View {
            meta: Cow::Borrowed(&self.meta),
            strides: &self.strides,
            bytes: self.holder.bytes_mut(),
            origin: 0,
        }
    }

    pub(crate) fn view_mut(&mut self) -> ViewMut<'_> {
        ViewMut {
            meta: Cow::Borrowed(&self.meta),
            strides: Cow::Borrowed(&self.strides),
            bytes: self.holder.bytes_mut(),
            origin: 0,
        }
    }

    #[inline]
    pub(crate) fn into_tensor(self) -> Tensor {
        Tensor::packed_in(self.holder.share(), self.meta, self.strides)
    }
}

/// A new tensor in any place, with no gaps between its elements. Nothing shares it yet, so it needs no locking.
pub(crate) enum NewTensor {
    Cpu(Buffer),
    Tracked(Tensor),
}

impl NewTensor {
    /// Allocates a tensor. `strides` must be those of some order of the axes, without gaps.
    #[inline]
    pub(crate) fn new(place: Place, meta: Meta, strides: Strides) -> Result<Self> {
        Self::new_in(external_allocator().as_deref(), place, meta, strides)
    }

    /// As [`NewTensor::new`], with `allocator` in place of the thread's.
    #[inline]
    pub(crate) fn new_in(
        allocator: Option<&(dyn ExternalAllocator + 'static)>,
        place: Place,
        meta: Meta,
        strides: Strides,
    ) -> Result<Self> {
        let external = allocator.map_or(Ok(None), |it| it.holder(place, &meta, &strides))?;
        let holder = match (external, place) {
            (Some(holder), _) => holder,
            (None, Place::Cpu) => return Buffer::with_strides(meta, strides).map(Self::Cpu),
            (None, _) => Holder::new(&Allocator::of(place)?, meta.byte_size())?,
        };
        Ok(match holder.into_unique() {
            Ok(holder) => Self::Cpu(Buffer { meta, strides, holder }),
            Err(holder) => Self::Tracked(Tensor::packed_in(holder, meta, strides)),
        })
    }

    /// Copies the elements of `source` into a new tensor in `place`, cast to `dtype` and laid out by `strides`.
    pub(crate) fn copy_of(
        source: &Source<'_>,
        place: Place,
        dtype: DType,
        strides: Strides,
    ) -> Result<Self> {
        let mut copy = Self::new(place, source.geometry().0.with_dtype(dtype)?, strides)?;
        transfer(source, copy.target())?;
        Ok(copy)
    }

    /// Returns this tensor if it is in `place`, and else a copy there.
    #[inline]
    pub(crate) fn moved(mut self, place: Place) -> Result<Self> {
        if self.place() == place {
            return Ok(self);
        }
        let (meta, strides) = self.geometry();
        let (dtype, strides) = (meta.dtype(), Strides::from_slice(strides));
        Self::copy_of(&self.source(), place, dtype, strides)
    }

    #[inline]
    pub(crate) fn place(&self) -> Place {
        match self {
            Self::Cpu(_) => Place::Cpu,
            Self::Tracked(tensor) => tensor.known_holder().place(),
        }
    }

    #[inline]
    pub(crate) fn geometry(&self) -> (&Meta, &[isize]) {
        match self {
            Self::Cpu(buffer) => (&buffer.meta, &buffer.strides),
            Self::Tracked(tensor) => (&tensor.meta, &tensor.strides),
        }
    }

    /// Whether this tensor has the dtype and strides of `tensor`, so that a plain copy of bytes turns one into the
    /// other.
    pub(crate) fn lies_like(&self, tensor: &Tensor) -> bool {
        let (meta, strides) = self.geometry();
        meta.dtype() == tensor.dtype() && tensor.has_strides(strides)
    }

    #[inline]
    pub(crate) fn source(&mut self) -> Source<'_> {
        match self {
            Self::Cpu(buffer) => Source::Cpu(buffer.view()),
            Self::Tracked(tensor) => Source::Tracked(tensor),
        }
    }

    #[inline]
    pub(crate) fn target(&mut self) -> Target<'_> {
        match self {
            Self::Cpu(buffer) => Target::Cpu(buffer.view_mut()),
            Self::Tracked(tensor) => Target::Tracked(tensor),
        }
    }

    #[inline]
    pub(crate) fn into_tensor(self) -> Tensor {
        match self {
            Self::Cpu(buffer) => buffer.into_tensor(),
            Self::Tracked(tensor) => tensor,
        }
    }
}

impl Tensor {
    /// Allocates a tensor without gaps, in pinned memory or on a device.
    pub(super) fn tracked(place: Place, meta: Meta, strides: Strides) -> Result<Self> {
        NewTensor::new(place, meta, strides).map(NewTensor::into_tensor)
    }
}
