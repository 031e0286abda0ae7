//! The source and the target of a copy, wherever their memory is. The holder of each is locked, or shared by nothing.

use super::Tensor;
use crate::device::Context;
use crate::error::Result;
use crate::memory::{Holder, Locks, Tracked, Use};
use crate::meta::Meta;
use crate::transform::{View, ViewMut};

/// The elements that a copy or a kernel reads.
#[derive(Clone, Debug)]
pub enum Source<'a> {
    /// The elements are in memory that the host can read at once.
    Cpu(View<'a>),
    /// The elements are pinned or on a device, so streams may still be using them.
    Tracked(&'a Tensor),
}

/// The elements that a copy or a kernel writes.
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

    /// Calls `body` on the elements of a source in CPU or pinned memory, once no stream is writing them.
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

    /// Calls `body`, which must write every element, on a target in CPU or pinned memory, once no stream is using it.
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

/// These methods panic unless the tensor is dense and has passed the check `readable`.
impl Tensor {
    #[inline]
    pub(crate) fn known_holder(&self) -> &Holder {
        self.holder.as_ref().expect("the tensor was found readable")
    }

    /// The memory block, with its access history, of a tensor that is pinned or on a device.
    pub(crate) fn block(&self) -> &Tracked {
        self.known_holder().tracked().expect("the tensor is pinned or on a device")
    }

    /// Returns the kind of access that overwriting this tensor is. If the tensor fills its holder, that is `Replace`,
    /// which clears a failure of the old contents. Otherwise it is `Update`: other bytes remain, and so does a failure.
    pub(crate) fn overwrite(&self) -> Use {
        if self.meta.byte_size() == self.capacity() { Use::Replace } else { Use::Update }
    }

    /// The tensor as the source of a copy. `locks` must hold the lock of its holder.
    #[inline]
    pub(crate) fn source_in<'a>(&'a self, locks: &'a Locks<'_>) -> Source<'a> {
        match self.known_holder() {
            holder if holder.is_on_cpu() => Source::Cpu(self.view_of(locks.read(holder))),
            _ => Source::Tracked(self),
        }
    }

    /// The tensor as the target of a copy, which raises its holder's version. `locks` must hold its write lock.
    #[inline]
    pub(crate) fn target_in<'a>(&'a self, locks: &'a mut Locks<'_>) -> Target<'a> {
        self.target(locks.write(self.known_holder()))
    }

    /// The tensor as the target of a copy. On the CPU, `bytes` are its locked holder's. Elsewhere they are ignored.
    #[inline]
    pub(super) fn target<'a>(&'a self, bytes: &'a mut [u8]) -> Target<'a> {
        if self.known_holder().is_on_cpu() {
            Target::Cpu(self.view_mut_of(bytes))
        } else {
            Target::Tracked(self)
        }
    }
}
