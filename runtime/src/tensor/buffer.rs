//! A tensor in the making.

use std::borrow::Cow;

use super::Tensor;
use crate::dtype::DType;
use crate::error::Result;
use crate::memory::{Allocator, UniqueHolder};
use crate::meta::Meta;
use crate::shape::{Layout, Strides};
use crate::transform::{View, ViewMut};

/// New memory without gaps. Nothing shares it yet, so it needs no lock.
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

    /// `strides` are those of some order of the axes, without gaps.
    #[inline]
    pub(crate) fn with_strides(meta: Meta, strides: Strides) -> Result<Self> {
        Ok(Self { holder: UniqueHolder::new(Allocator::host(), meta.byte_size())?, meta, strides })
    }

    /// The elements of `source`, cast to `dtype` and laid out by `strides`, which have no gaps.
    pub(crate) fn copy_of(source: &View<'_>, dtype: DType, strides: Strides) -> Result<Self> {
        let mut buffer = Self::with_strides(source.meta.with_dtype(dtype)?, strides)?;
        buffer.view_mut().copy_from(source)?;
        Ok(buffer)
    }

    /// Fills it with `byte`, if there is one, so that a test can see what a kernel leaves unwritten.
    pub(crate) fn poisoned(mut self, byte: Option<u8>) -> Self {
        if let Some(byte) = byte {
            self.bytes_mut().fill(byte);
        }
        self
    }

    #[inline]
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        self.holder.bytes_mut()
    }

    pub(crate) fn geometry(&self) -> (&[usize], &[isize]) {
        (self.meta.dims(), &self.strides)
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
        Tensor {
            meta: self.meta,
            strides: self.strides,
            offset: 0,
            holder: Some(self.holder.share()),
        }
    }
}
