//! A call of an op with its types erased, as plain data.

use std::borrow::Borrow;
use std::fmt;

use super::op::Op;
use crate::error::Error;
use crate::kernel::erased::{Attr, Group, Groups, Kernel};
use crate::tensor::Tensor;

/// Which conversions the spec's `data_transform` allows for an input. Any input may be made contiguous.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flag {
    /// The input may be moved or change its layout. It is cast only if the kernel needs it in a complex dtype.
    Default,
    /// `support_trans_dtype`: the input may also be cast.
    SupportTransDtype,
    /// `skip_transform`: the input keeps its dtype and layout, and has no say in the choice of kernel.
    SkipTransform,
}

/// One tensor argument of a call, and which conversions the runtime may apply to it for the kernel.
#[derive(Clone, Debug)]
pub struct Input<'a> {
    pub(super) tensors: Group<&'a Tensor>,
    pub(super) flag: Flag,
}

impl<'a> Input<'a> {
    /// Lets the runtime convert `argument` to what the kernel needs, as far as `flag` allows.
    #[inline]
    pub fn prepare(argument: impl TensorArgument<'a>, flag: Flag) -> Self {
        Self { tensors: argument.into_tensors(), flag }
    }
}

/// The forms of a tensor argument: one, a list, or an `Option` of either.
pub trait TensorArgument<'a> {
    /// The argument's tensors.
    fn into_tensors(self) -> Group<&'a Tensor>;
}

impl<'a> TensorArgument<'a> for &'a Tensor {
    #[inline]
    fn into_tensors(self) -> Group<&'a Tensor> {
        Group::One(self)
    }
}

impl<'a, T: Borrow<Tensor>> TensorArgument<'a> for &'a [T] {
    fn into_tensors(self) -> Group<&'a Tensor> {
        Group::List(self.iter().map(T::borrow).collect())
    }
}

impl<'a, T: TensorArgument<'a>> TensorArgument<'a> for Option<T> {
    #[inline]
    fn into_tensors(self) -> Group<&'a Tensor> {
        self.map_or(Group::Absent, T::into_tensors)
    }
}

impl<'a> TensorArgument<'a> for Group<&'a Tensor> {
    fn into_tensors(self) -> Self {
        self
    }
}

/// An op with its arguments. Every typed function makes one and runs it.
#[derive(Clone, Copy)]
#[must_use]
pub struct Call<'a> {
    pub(crate) op: &'static Op,
    pub(super) inputs: &'a [Input<'a>],
    pub(crate) attrs: &'a [Attr<'a>],
    pub(super) lengths: &'a [(usize, i64)],
    pub(crate) in_place: bool,
    pub(super) kernel_override: Option<&'static Kernel>,
}

/// Names one tensor of a call: the number of its input, and its index in that input's list.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Position {
    pub(super) input: usize,
    pub(super) item: usize,
}

impl Op {
    /// A call with all of the op's inputs and attributes, in order.
    #[inline]
    pub fn call<'a>(&'static self, inputs: &'a [Input<'a>], attrs: &'a [Attr<'a>]) -> Call<'a> {
        Call { op: self, inputs, attrs, lengths: &[], in_place: false, kernel_override: None }
    }
}

impl<'a> Call<'a> {
    /// Turns the call into the op's in-place form.
    #[inline]
    pub fn in_place(self) -> Self {
        Self { in_place: true, ..self }
    }

    /// Sets the number of tensors in each list output whose length the spec gives, as pairs (output index, length).
    #[inline]
    pub fn lengths(self, lengths: &'a [(usize, i64)]) -> Self {
        Self { lengths, ..self }
    }

    /// Makes the call choose `kernel` or fail, even if the policy would exclude the kernel's tier.
    pub fn with_kernel(self, kernel: &'static Kernel) -> Self {
        Self { kernel_override: Some(kernel), ..self }
    }

    /// The op that is called.
    pub fn op(&self) -> &'static Op {
        self.op
    }

    /// The tensors of each input.
    pub fn inputs(&self) -> Groups<&'a Tensor> {
        self.inputs.iter().map(|input| input.tensors.clone()).collect()
    }

    /// The attributes, in the spec's order.
    pub fn attrs(&self) -> &'a [Attr<'a>] {
        self.attrs
    }

    /// The index pairs (input, output) in which the output overwrites the input. Only an in-place call has any.
    pub(crate) fn overwrites(&self) -> &'static [(usize, usize)] {
        if self.in_place { self.op.inplace } else { &[] }
    }

    /// Whether this is the op's in-place form, which writes some of its inputs.
    pub fn is_in_place(&self) -> bool {
        self.in_place
    }

    /// Replaces all of the call's attributes.
    pub fn with_attrs(self, attrs: &'a [Attr<'a>]) -> Self {
        Self { attrs, ..self }
    }

    /// Turns the call into the op's out-of-place form, which returns new tensors and writes no input.
    pub(crate) fn out_of_place(self) -> Self {
        Self { in_place: false, ..self }
    }

    /// Calls `body` with a copy of this call that has `tensors` as its inputs.
    pub fn with_inputs<R>(
        &self,
        tensors: &[Group<Tensor>],
        body: impl FnOnce(&Call<'_>) -> R,
    ) -> R {
        let inputs = tensors.iter().zip(self.inputs);
        let inputs: Vec<_> =
            inputs.map(|(group, input)| Input::prepare(group.as_ref(), input.flag)).collect();
        body(&Call { inputs: &inputs, ..*self })
    }

    /// The tensors of input `index`.
    #[inline]
    pub(super) fn tensors(&self, index: usize) -> &'a [&'a Tensor] {
        self.inputs[index].tensors.items()
    }

    #[inline]
    pub(crate) fn all_tensors(&self) -> impl Iterator<Item = &'a Tensor> + Clone + use<'a> {
        self.inputs.iter().flat_map(|input| input.tensors.items()).copied()
    }

    #[inline]
    pub(crate) fn at(&self, position: Position) -> &'a Tensor {
        self.tensors(position.input)[position.item]
    }

    /// Returns a function that adds the name of input `index` to an error, as the argument at fault.
    #[inline]
    pub(crate) fn blame(&self, index: usize) -> impl Fn(Error) -> Error + use<> {
        let op = self.op;
        move |error| error.in_argument(op.input_name(index))
    }
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?} with {:?}", self.op.name, self.inputs(), self.attrs)
    }
}
