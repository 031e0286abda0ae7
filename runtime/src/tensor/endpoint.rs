//! The two ends of a copy, wherever their memory is. Each is locked, or shared by nothing.

use super::Tensor;
use crate::device::Context;
use crate::error::Result;
use crate::memory::{Holder, Locks, Tracked, Use};
use crate::meta::Meta;
use crate::transform::{View, ViewMut};

/// Readable elements.
#[derive(Clone, Debug)]
pub enum Source<'a> {
    /// In memory that the host can read.
    Cpu(View<'a>),
    /// Pinned, or on a device.
    Tracked(&'a Tensor),
}

/// Writable elements.
pub(crate) enum Target<'a> {
    Cpu(ViewMut<'a>),
    Tracked(&'a Tensor),
}

impl Source<'_> {
    pub(crate) fn geometry(&self) -> (&Meta, &[isize]) {
        match self {
            Self::Cpu(view) => (view.meta(), view.strides),
            Self::Tracked(tensor) => (tensor.meta(), tensor.strides()),
        }
    }

    pub(super) fn device(&self) -> Option<&'static Context> {
        if let Self::Tracked(tensor) = self { tensor.block().device() } else { None }
    }

    /// For a source that is not on a device.
    pub(super) fn on_host<R>(&self, body: impl FnOnce(&View<'_>) -> Result<R>) -> Result<R> {
        match self {
            Self::Cpu(view) => body(view),
            Self::Tracked(tensor) => body(&tensor.view_of(&tensor.block().read_pinned()?)),
        }
    }
}

impl Target<'_> {
    pub(super) fn geometry(&self) -> (&Meta, &[isize]) {
        match self {
            Self::Cpu(view) => (view.meta(), &view.strides),
            Self::Tracked(tensor) => (tensor.meta(), tensor.strides()),
        }
    }

    pub(super) fn device(&self) -> Option<&'static Context> {
        if let Self::Tracked(tensor) = self { tensor.block().device() } else { None }
    }

    /// For a target that is not on a device. `body` writes every element.
    pub(super) fn on_host(
        &mut self,
        body: impl FnOnce(&mut ViewMut<'_>) -> Result<()>,
    ) -> Result<()> {
        match self {
            Self::Cpu(view) => body(view),
            Self::Tracked(tensor) => {
                body(&mut tensor.view_mut_of(&mut tensor.block().write_pinned(tensor.overwrite())?))
            }
        }
    }
}

/// For a dense tensor that was found readable.
impl Tensor {
    #[inline]
    pub(crate) fn known_holder(&self) -> &Holder {
        self.holder.as_ref().expect("the tensor was found readable")
    }

    /// For one that is not on the CPU.
    pub(crate) fn block(&self) -> &Tracked {
        self.known_holder().tracked().expect("the tensor is pinned or on a device")
    }

    /// What writing every element does to the holder.
    pub(crate) fn overwrite(&self) -> Use {
        if self.meta.byte_size() == self.capacity() { Use::Replace } else { Use::Update }
    }

    /// The tensor as the source of a copy. `locks` has its holder.
    #[inline]
    pub(crate) fn source_in<'a>(&'a self, locks: &'a Locks<'_>) -> Source<'a> {
        match self.known_holder() {
            holder if holder.is_on_cpu() => Source::Cpu(self.view_of(locks.read(holder))),
            _ => Source::Tracked(self),
        }
    }

    /// The tensor as the target of a copy, which counts as a write. `locks` has its holder for that.
    #[inline]
    pub(crate) fn target_in<'a>(&'a self, locks: &'a mut Locks<'_>) -> Target<'a> {
        self.target(locks.write(self.known_holder()))
    }

    /// The tensor as the target of a copy, given the locked bytes of its holder if that is on the CPU.
    #[inline]
    pub(super) fn target<'a>(&'a self, bytes: &'a mut [u8]) -> Target<'a> {
        if self.known_holder().is_on_cpu() {
            Target::Cpu(self.view_mut_of(bytes))
        } else {
            Target::Tracked(self)
        }
    }
}
