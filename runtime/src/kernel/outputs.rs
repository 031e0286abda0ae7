//! The types of a general kernel's outputs.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use super::inputs::MEETS_REQUIREMENT;
use super::interpreter::BoundEpilogue;
use super::requirement::{Form, Requirement};
use super::unallocated::Unallocated;
use crate::dtype::Element;
use crate::error::Result;
use crate::meta::Meta;
use crate::shape::Layout;
use crate::tensor::{Target, Tensor};
use crate::transform::{View, ViewMut};

/// The untyped memory of one output tensor, from which the kernel's typed parameter, such as `Out<T>`, is made.
#[derive(Debug)]
pub enum Slot<'a> {
    /// The kernel gets no memory for the output, since it is a view of an input that the kernel does not write.
    Alias,
    /// The output's memory on the host.
    Memory(ViewMut<'a>),
    /// The output's memory on the kernel's device.
    Device(&'a Tensor),
    /// The output has no memory yet: the kernel decides its size, and allocates it through this value.
    Unsized(&'a mut Unallocated),
    /// The output, which has this meta, gets no memory: a graph passes its tiles through an epilogue.
    Epilogue(&'a Meta, &'a BoundEpilogue<'a>),
}

impl<'a> From<Target<'a>> for Slot<'a> {
    #[inline]
    fn from(target: Target<'a>) -> Self {
        match target {
            Target::Cpu(view) => Self::Memory(view),
            Target::Tracked(tensor) => Self::Device(tensor),
        }
    }
}

/// A type that a general kernel can take an output as.
pub trait OutputParam<'a> {
    /// The dtype and layout that the output's memory must have for the kernel to get it as this type.
    const REQUIREMENT: Requirement;

    /// Wraps a slot that meets [`OutputParam::REQUIREMENT`].
    fn from_slot(slot: Slot<'a>) -> Self;
}

macro_rules! packed_output {
    ($(#[$doc:meta])* $name:ident, $form:expr) => {
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $name<'a, T> {
            meta: &'a Meta,
            values: &'a mut [T],
        }

        impl<'a, T> $name<'a, T> {
            /// The output's dims, dtype and LoD, as the op's shape rule gave them.
            pub fn meta(&self) -> &'a Meta {
                self.meta
            }

            /// The size of each axis, in logical order.
            pub fn dims(&self) -> &'a [usize] {
                self.meta.dims()
            }
        }

        impl<T> Deref for $name<'_, T> {
            type Target = [T];

            #[inline]
            fn deref(&self) -> &[T] {
                self.values
            }
        }

        impl<T> DerefMut for $name<'_, T> {
            #[inline]
            fn deref_mut(&mut self) -> &mut [T] {
                self.values
            }
        }

        impl<'a, T: Element> OutputParam<'a> for $name<'a, T> {
            const REQUIREMENT: Requirement = Requirement::of(T::DTYPE, $form);

            fn from_slot(slot: Slot<'a>) -> Self {
                let (meta, values) = ViewMut::from_slot(slot).into_packed().expect(MEETS_REQUIREMENT);
                Self { meta, values }
            }
        }
    };
}

packed_output! {
    /// A contiguous output, as a slice in row-major order. It starts with arbitrary values, so the
    /// kernel must write all of it.
    Out, Form::Packed(Layout::RowMajor)
}

packed_output! {
    /// As [`Out`], with dims N, C, H, W and the slice in N, H, W, C order.
    OutChannelsLast, Form::Packed(Layout::ChannelsLast)
}

packed_output! {
    /// A row-major output that starts with the values of the input that the spec's `inplace` or `view` pairs it with.
    ///
    /// In an in-place call it is the caller's own memory if possible, so a kernel that changes a few elements copies
    /// nothing. Such a kernel must make all its checks before its first write.
    InOut, Form::Updated
}

/// As [`InOut`], with any strides. So it is the caller's own memory even if that is a view with gaps, such as a part of
/// a cache.
#[derive(Debug)]
pub struct StridedInOut<'a, T> {
    view: ViewMut<'a>,
    element: PhantomData<T>,
}

impl<T: Element> StridedInOut<'_, T> {
    /// The memory that the elements lie in, for a kernel that walks the strides itself. It may hold other values too,
    /// which the kernel must leave alone.
    pub fn memory(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(self.view.bytes)
    }

    /// Where in [`StridedInOut::memory`] the first element is.
    pub fn origin(&self) -> usize {
        self.view.origin
    }

    /// How many elements apart the neighbours along each axis are.
    pub fn strides(&self) -> &[isize] {
        &self.view.strides
    }

    /// The elements as they are now, to read.
    pub fn view(&self) -> View<'_> {
        let ViewMut { meta, strides, bytes, origin } = &self.view;
        View { meta: Cow::Borrowed(meta), strides, bytes, origin: *origin }
    }
}

impl<'a, T> Deref for StridedInOut<'a, T> {
    type Target = ViewMut<'a>;

    fn deref(&self) -> &ViewMut<'a> {
        &self.view
    }
}

impl<T> DerefMut for StridedInOut<'_, T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.view
    }
}

impl<'a, T: Element> OutputParam<'a> for StridedInOut<'a, T> {
    const REQUIREMENT: Requirement = Requirement::of(T::DTYPE, Form::UpdatedStrided);

    fn from_slot(slot: Slot<'a>) -> Self {
        Self { view: ViewMut::from_slot(slot), element: PhantomData }
    }
}

impl<'a> OutputParam<'a> for ViewMut<'a> {
    const REQUIREMENT: Requirement = Requirement::any(Form::Strided);

    #[inline]
    fn from_slot(slot: Slot<'a>) -> Self {
        let Slot::Memory(view) = slot else { unreachable!("{MEETS_REQUIREMENT}") };
        view
    }
}

/// An output that the spec's key `view` pairs with an input, and that the kernel does not write. It shares that input's
/// memory, and has the dims that the shape rule gave.
#[derive(Clone, Copy, Debug)]
pub struct Alias(());

impl OutputParam<'_> for Alias {
    const REQUIREMENT: Requirement = Requirement::any(Form::NoData);

    fn from_slot(_: Slot<'_>) -> Self {
        Self(())
    }
}

/// An output whose size depends on the data. Its shape rule leaves one dim unknown, with
/// [`Meta::with_unknown_dim`], and the kernel must call [`Unsized::allocate`].
#[derive(Debug)]
pub struct Unsized<'a, T> {
    output: &'a mut Unallocated,
    element: PhantomData<T>,
}

impl<'a, T: Element> Unsized<'a, T> {
    /// Allocates the output with `size` as its unknown dim. The kernel must write all of the returned slice.
    pub fn allocate(self, size: usize) -> Result<Out<'a, T>> {
        Ok(Out::from_slot(self.output.allocate(size, 0)?[0].target().into()))
    }
}

impl<'a, T: Element> OutputParam<'a> for Unsized<'a, T> {
    const REQUIREMENT: Requirement = Requirement::of(T::DTYPE, Form::Unsized);

    fn from_slot(slot: Slot<'a>) -> Self {
        let Slot::Unsized(output) = slot else { unreachable!("{MEETS_REQUIREMENT}") };
        Self { output, element: PhantomData }
    }
}
