//! The types of a general kernel's outputs.

use std::borrow::Cow;
use std::ops::{Deref, DerefMut};

use super::need::{Form, Need};
use crate::dtype::Element;
use crate::meta::Meta;
use crate::shape::Layout;
use crate::transform::ViewMut;

const HAS_DATA: &str = "an output has memory unless its need is `NoData`";

/// A type that a general kernel can take an output as.
pub trait OutputParam<'a> {
    /// What the runtime must allocate.
    const NEED: Need;

    /// Wraps a view that meets [`OutputParam::NEED`].
    fn from_view(view: Option<ViewMut<'a>>) -> Self;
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
            /// The meta that the shape rule gave.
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
            const NEED: Need = Need::of(T::DTYPE, $form);

            fn from_view(view: Option<ViewMut<'a>>) -> Self {
                let Some(ViewMut { meta: Cow::Borrowed(meta), bytes, .. }) = view else { unreachable!("{HAS_DATA}") };
                Self { meta, values: bytemuck::cast_slice_mut(bytes) }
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
    /// An output under `inplace` or `view` that starts with its input's values, in row-major order.
    ///
    /// In place it is the caller's own memory where that fits, so a kernel that changes a few
    /// elements copies nothing. Such a kernel must make all its checks before its first write.
    InOut, Form::Updated
}

impl<'a> OutputParam<'a> for ViewMut<'a> {
    const NEED: Need = Need::any(Form::Strided);

    fn from_view(view: Option<ViewMut<'a>>) -> Self {
        view.expect(HAS_DATA)
    }
}

/// A `view` output that the kernel does not write: it is the input, with the dims that the shape
/// rule gave.
#[derive(Clone, Copy, Debug)]
pub struct Alias(());

impl OutputParam<'_> for Alias {
    const NEED: Need = Need::any(Form::NoData);

    fn from_view(_: Option<ViewMut<'_>>) -> Self {
        Self(())
    }
}
