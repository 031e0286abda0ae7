//! Hands a call's untyped arguments to a typed kernel, shape rule or `#[function]`, one parameter at a time.
//!
//! The macros have checked the function against the op, so a mismatch here means a call that was
//! put together by hand. It is an error, never a wrong cast.

use std::{mem, slice};

use super::attr::{Attr, FromAttr};
use super::group::{FromGroup, Group};
use super::inputs::{Argument, InputParam};
use super::launch::LaunchParam;
use super::outputs::{OutputParam, Slot};
use crate::dtype::Scalar;
use crate::error::{Error, Result};
use crate::math::Number;
use crate::memory::Work;

/// The arguments of a shape rule, whose tensors are metas, or of a hand-written function.
#[derive(Debug)]
pub struct Arguments<'a, T> {
    tensors: slice::Iter<'a, Group<T>>,
    attrs: slice::Iter<'a, &'a Attr<'a>>,
}

impl<'a, T> Arguments<'a, T> {
    /// Starts handing out a call's `tensors` and `attrs`, each in the order of the receiving function's parameters.
    pub fn new(tensors: &'a [Group<T>], attrs: &'a [&'a Attr<'a>]) -> Self {
        Self { tensors: tensors.iter(), attrs: attrs.iter() }
    }

    /// The next tensor argument.
    pub fn tensor<P: FromGroup<&'a T>>(&mut self) -> Result<P> {
        P::from_group(self.tensors.next().ok_or_else(too_few)?.as_ref())
    }

    /// The next attribute.
    pub fn attr<P: FromAttr<'a>>(&mut self) -> Result<P> {
        read_attr(self.attrs.next().ok_or_else(too_few)?)
    }
}

/// The prepared inputs, the attributes and the outputs of one run of a general kernel.
pub struct Frame<'a, 'out> {
    /// The piece of stream work that a device's kernel adds its launches to. A kernel that runs on the host has none.
    work: Option<&'a Work>,
    arguments: Arguments<'a, Argument<'a>>,
    outputs: slice::IterMut<'a, Group<Slot<'out>>>,
}

impl<'a, 'out> Frame<'a, 'out> {
    pub(crate) fn new(
        work: Option<&'a Work>,
        arguments: Arguments<'a, Argument<'a>>,
        outputs: &'a mut [Group<Slot<'out>>],
    ) -> Self {
        Self { work, arguments, outputs: outputs.iter_mut() }
    }

    /// Makes the `Launch` that a device's kernel takes as its first parameter. It is an error on the host.
    pub fn launch<P: LaunchParam<'a>>(&self) -> Result<P> {
        P::from_work(self.work.ok_or_else(|| Error::faulty("the call is not on a device"))?)
    }

    /// The next input, as one `Item`, an option or a list of them.
    pub fn input<Item: InputParam<'a>, P: FromGroup<Item>>(&mut self) -> Result<P> {
        let device = self.work.map(|work| work.device().place);
        let group = self.arguments.tensors.next().ok_or_else(too_few)?.as_ref();
        P::from_group(group.map(|argument| Item::from_argument(argument, device)))
    }

    /// The next attribute.
    pub fn attr<P: FromAttr<'a>>(&mut self) -> Result<P> {
        self.arguments.attr()
    }

    /// The next output, as one `Item`, an option or a list of them.
    pub fn output<Item: OutputParam<'out>, P: FromGroup<Item>>(&mut self) -> Result<P> {
        P::from_group(mem::take(self.outputs.next().ok_or_else(too_few)?).map(Item::from_slot))
    }
}

#[inline]
pub(super) fn read_attr<'a, P: FromAttr<'a>>(attr: &'a Attr<'_>) -> Result<P> {
    P::from_attr(attr).ok_or_else(|| wrong_type(std::any::type_name::<P>(), attr))
}

/// Converts a `float`, `double` or `Scalar` attribute to the kernel's number type `T`. `name` is for the error.
#[inline]
pub(super) fn read_number<T: Number>(name: &'static str, attr: &Attr<'_>) -> Result<T> {
    let value = match *attr {
        Attr::F32(value) => value.into(),
        Attr::F64(value) => value.into(),
        Attr::Scalar(value) => value,
        _ => return Err(wrong_type("float, double or Scalar", attr)),
    };
    T::checked(value).ok_or_else(|| unfit(name, value))
}

#[cold]
fn unfit(name: &'static str, value: Scalar) -> Error {
    Error::invalid_argument(
        name,
        format!("expected a whole number that fits the tensor's integer dtype, found {value}"),
    )
}

#[cold]
fn wrong_type(expected: &str, found: &Attr<'_>) -> Error {
    Error::invalid(format!("expected an attribute of type {expected}, found {found:?}"))
}

#[cold]
pub(super) fn too_few() -> Error {
    Error::invalid("the call has too few arguments")
}
