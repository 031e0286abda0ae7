//! A call of an op, with its types erased.

use std::borrow::Borrow;
use std::mem;

use super::op::Op;
use super::{Policy, choose, hooks, infer, shortcut};
use crate::error::{Error, Result, in_op};
use crate::kernel::erased::{Attr, FromGroup, Group, Groups};
use crate::meta::Meta;
use crate::tensor::{Kind, Tensor};

/// What `data_transform` allows for an input. Contiguity is provided under every flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flag {
    /// Its layout may change, but not its dtype, unless the kernel's is complex.
    Default,
    /// `support_trans_dtype`: it may also be cast.
    SupportTransDtype,
    /// `skip_transform`: its dtype and layout stay, and it has no say in the choice of kernel.
    SkipTransform,
}

/// One tensor argument, and how it may be prepared.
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
    /// The tensors.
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
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Call<'a> {
    pub(crate) op: &'static Op,
    pub(super) inputs: &'a [Input<'a>],
    pub(crate) attrs: &'a [Attr<'a>],
    pub(super) lengths: &'a [(usize, i64)],
    pub(super) in_place: bool,
}

impl Op {
    /// A call with all of the op's inputs and attributes, in order.
    #[inline]
    pub fn call<'a>(&'static self, inputs: &'a [Input<'a>], attrs: &'a [Attr<'a>]) -> Call<'a> {
        Call { op: self, inputs, attrs, lengths: &[], in_place: false }
    }
}

impl<'a> Call<'a> {
    /// Makes it the in-place form.
    #[inline]
    pub fn in_place(self) -> Self {
        Self { in_place: true, ..self }
    }

    /// Gives the number of each list output, with the length that the spec declares.
    #[inline]
    pub fn lengths(self, lengths: &'a [(usize, i64)]) -> Self {
        Self { lengths, ..self }
    }

    /// Runs the call.
    pub fn run(&self) -> Result<Outputs> {
        let name = self.op.name;
        let tensors = in_op(name, || self.check_count().and_then(|()| hooks::run(self)))?;
        Ok(Outputs { op: name, tensors })
    }

    /// Runs a call whose only output is one tensor.
    #[inline]
    pub fn run_single(&self) -> Result<Tensor> {
        shortcut::run_single(self)
    }

    /// The same call holding its own handles and values, to be run later or on another thread.
    pub fn to_owned(&self) -> OwnedCall {
        let own = |input: &Input<'_>| (input.tensors.clone().map(Tensor::clone), input.flag);
        OwnedCall {
            op: self.op,
            inputs: self.inputs.iter().map(own).collect(),
            attrs: self.attrs.iter().map(Attr::to_static).collect(),
            lengths: self.lengths.to_vec(),
            in_place: self.in_place,
        }
    }

    pub(crate) fn groups(&self) -> Groups<&'a Tensor> {
        self.inputs.iter().map(|input| input.tensors.clone()).collect()
    }

    /// The inputs that it writes in place, each with the output that goes there.
    pub(crate) fn overwrites(&self) -> &'static [(usize, usize)] {
        if self.in_place { self.op.inplace } else { &[] }
    }

    /// Gives `body` the same call on other tensors, and not in place.
    pub(crate) fn with_inputs<R>(
        &self,
        tensors: &[Group<Tensor>],
        body: impl FnOnce(&Call<'_>) -> R,
    ) -> R {
        let inputs = tensors.iter().zip(self.inputs);
        let inputs: Vec<_> =
            inputs.map(|(group, input)| Input::prepare(group.as_ref(), input.flag)).collect();
        body(&Call { inputs: &inputs, in_place: false, ..*self })
    }

    /// The metas of the outputs, without running it. Its tensors need no data. A dim that depends on the data is
    /// [unknown](Meta::unknown_axis).
    pub fn output_metas(&self) -> Result<Groups<Meta>> {
        in_op(self.op.name, || self.check_count().and_then(|()| Ok(self.infer()?.0)))
    }

    fn check_count(&self) -> Result<()> {
        let (expected, found) = (self.op.inputs.len(), self.inputs.len());
        if expected == found {
            Ok(())
        } else {
            Err(Error::invalid(format!("expected {expected} inputs, found {found}")))
        }
    }

    /// The metas of the outputs, and whether the kernel is element-wise. A distributed input counts as a
    /// dense one.
    pub(crate) fn infer(&self) -> Result<(Groups<Meta>, bool)> {
        let stand_in = |tensor: &Tensor| match tensor.kind() {
            Kind::Distributed => Tensor::without_data(tensor.meta().clone()),
            _ => tensor.clone(),
        };
        let tensors: Vec<_> = self.groups().into_iter().map(|group| group.map(stand_in)).collect();
        self.with_inputs(&tensors, |call| {
            let kernel = choose::choose(call, Policy::current(), None)?.kernel;
            Ok((infer::infer(call, kernel)?, kernel.is_elementwise()))
        })
    }

    /// The tensors of input `index`.
    pub(super) fn tensors(&self, index: usize) -> &'a [&'a Tensor] {
        self.inputs[index].tensors.items()
    }

    /// Blames input `index` for an error.
    pub(crate) fn blame(&self, index: usize) -> impl Fn(Error) -> Error + use<> {
        let name = self.op.input_name(index);
        move |error| error.in_argument(name)
    }
}

/// A [`Call`] that borrows nothing.
#[derive(Clone, Debug)]
pub struct OwnedCall {
    op: &'static Op,
    inputs: Vec<(Group<Tensor>, Flag)>,
    attrs: Vec<Attr<'static>>,
    lengths: Vec<(usize, i64)>,
    in_place: bool,
}

impl OwnedCall {
    /// Runs the call.
    pub fn run(&self) -> Result<Outputs> {
        let inputs: Vec<_> = self
            .inputs
            .iter()
            .map(|(tensors, flag)| Input { tensors: tensors.as_ref(), flag: *flag })
            .collect();
        Call {
            op: self.op,
            inputs: &inputs,
            attrs: &self.attrs,
            lengths: &self.lengths,
            in_place: self.in_place,
        }
        .run()
    }
}

/// Every output of a call, the intermediate ones included.
#[derive(Debug)]
pub struct Outputs {
    pub(super) op: &'static str,
    pub(super) tensors: Groups<Tensor>,
}

impl Outputs {
    pub(crate) fn into_groups(self) -> Groups<Tensor> {
        self.tensors
    }

    /// Moves output `index` out, as a tensor, an option or a list.
    pub fn take<T: FromGroup<Tensor>>(&mut self, index: usize) -> Result<T> {
        let group = self.tensors.get_mut(index).map(mem::take).unwrap_or_default();
        T::from_group(group)
            .map_err(|error| Error::invalid(format!("output {index}: {error}")).in_op(self.op))
    }
}
