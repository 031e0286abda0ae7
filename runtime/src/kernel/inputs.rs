//! The types of a general kernel's inputs.

use std::marker::PhantomData;
use std::ops::Deref;

use super::requirement::{Form, Requirement};
use crate::dtype::Element;
use crate::meta::Meta;
use crate::place::Place;
use crate::shape::{Layout, Offsets};
use crate::tensor::{Parts, Source};
use crate::transform::View;

pub(super) const MEETS_REQUIREMENT: &str =
    "the runtime gives a parameter what its requirement asks for";

/// One input of a general kernel, after any conversion and before it gets its parameter's type. It is a dense tensor,
/// or a sparse one's indices and values, each of which is a view of host memory or else a tensor that streams use.
pub type Argument<'a> = Parts<Source<'a>>;

/// Returns the view through which a CPU kernel reads a dense input, or a sparse one's indices or values. Panics if
/// streams use that memory, which the parameter's requirement rules out.
#[inline]
pub(super) fn view_of<'a>(part: &'a Source<'a>) -> &'a View<'a> {
    let Source::Cpu(view) = part else { unreachable!("{MEETS_REQUIREMENT}") };
    view
}

#[inline]
fn dense<'a>(argument: &'a Argument<'a>) -> &'a View<'a> {
    view_of(&argument.all()[0])
}

/// A type that a general kernel can take an input as.
pub trait InputParam<'a> {
    /// The dtype, layout and place that the runtime must give the input before the kernel gets it as this type.
    const REQUIREMENT: Requirement;

    /// Wraps an argument that meets [`InputParam::REQUIREMENT`]. `device` is the kernel's place, or `None` on the CPU.
    fn from_argument(argument: &'a Argument<'a>, device: Option<Place>) -> Self;
}

macro_rules! packed_input {
    ($(#[$doc:meta])* $name:ident, $layout:expr) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name<'a, T> {
            meta: &'a Meta,
            values: &'a [T],
        }

        impl<'a, T> $name<'a, T> {
            /// The dims, dtype and LoD.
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

        impl<'a, T: Element> InputParam<'a> for $name<'a, T> {
            const REQUIREMENT: Requirement = Requirement::of(T::DTYPE, Form::Packed($layout));

            fn from_argument(argument: &'a Argument<'a>, _: Option<Place>) -> Self {
                let view = dense(argument);
                Self { meta: view.meta(), values: bytemuck::cast_slice(view.bytes) }
            }
        }
    };
}

packed_input! {
    /// A contiguous input: a slice of all its elements, in row-major order.
    In, Layout::RowMajor
}

packed_input! {
    /// An input whose dims are N, C, H, W, as a slice of all its elements in N, H, W, C order.
    ChannelsLast, Layout::ChannelsLast
}

/// An input with any strides, also zero or negative ones. The runtime never copies it just to change its strides.
#[derive(Clone, Copy, Debug)]
pub struct Strided<'a, T> {
    view: &'a View<'a>,
    memory: &'a [T],
}

impl<'a, T: Element> Strided<'a, T> {
    /// The dims, dtype and LoD.
    pub fn meta(&self) -> &'a Meta {
        self.view.meta()
    }

    /// The size of each axis.
    pub fn dims(&self) -> &'a [usize] {
        self.view.meta().dims()
    }

    /// The elements, in row-major order of their indices.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = T> + use<'a, T> {
        let memory = self.memory;
        Offsets::new(self.dims(), self.strides(), self.origin()).map(move |offset| memory[offset])
    }

    /// The element at `index`.
    ///
    /// # Panics
    /// If `index` is out of range, or has the wrong number of axes.
    #[inline]
    pub fn at(&self, index: &[usize]) -> T {
        let dims = self.dims();
        let inside =
            index.len() == dims.len() && index.iter().zip(dims).all(|(index, dim)| index < dim);
        assert!(inside, "index {index:?} is outside shape {dims:?}");
        let reach: isize =
            index.iter().zip(self.strides()).map(|(&index, stride)| index as isize * stride).sum();
        self.memory[self.origin().wrapping_add_signed(reach)]
    }

    /// The memory that the elements lie in, for a kernel that walks the strides itself. It may hold
    /// other values too.
    pub fn memory(&self) -> &'a [T] {
        self.memory
    }

    /// Where in [`Strided::memory`] the first element is.
    pub fn origin(&self) -> usize {
        self.view.origin
    }

    /// How many elements apart the neighbours along each axis are.
    pub fn strides(&self) -> &'a [isize] {
        self.view.strides
    }
}

impl<'a, T: Element> InputParam<'a> for Strided<'a, T> {
    const REQUIREMENT: Requirement = Requirement::of(T::DTYPE, Form::Strided);

    fn from_argument(argument: &'a Argument<'a>, _: Option<Place>) -> Self {
        let view = dense(argument);
        Self { view, memory: bytemuck::cast_slice(view.bytes) }
    }
}

/// A [`View`] of `T`, or of a narrower float whose cast to `T` is left to the kernel. A kernel that rearranges its
/// operand anyway, as a matrix product does, takes bf16 weights this way without an extra copy.
#[derive(Clone, Copy, Debug)]
pub struct Widened<'a, T> {
    view: &'a View<'a>,
    element: PhantomData<T>,
}

impl<'a, T> Deref for Widened<'a, T> {
    type Target = View<'a>;

    fn deref(&self) -> &View<'a> {
        self.view
    }
}

impl<'a, T: Element> InputParam<'a> for Widened<'a, T> {
    const REQUIREMENT: Requirement = Requirement::of(T::DTYPE, Form::Widened);

    fn from_argument(argument: &'a Argument<'a>, _: Option<Place>) -> Self {
        let view = dense(argument);
        Self { view, element: PhantomData }
    }
}

impl<'a> InputParam<'a> for View<'a> {
    const REQUIREMENT: Requirement = Requirement::any(Form::Strided);

    fn from_argument(argument: &'a Argument<'a>, _: Option<Place>) -> Self {
        dense(argument).clone()
    }
}

impl<'a> InputParam<'a> for &'a Meta {
    const REQUIREMENT: Requirement = Requirement::any(Form::NoData);

    fn from_argument(argument: &'a Argument<'a>, _: Option<Place>) -> Self {
        dense(argument).meta()
    }
}
