//! Descriptions of two things that an interceptor sees: a call of a `#[function]`, and a composite step.

use std::fmt;

use super::stack::through;
use crate::dispatch::Backward;
use crate::error::Result;
use crate::kernel::erased::{Attr, Group, Groups};
use crate::ranks;
use crate::tensor::Tensor;

/// A call of a hand-written `#[function]`.
#[derive(Clone, Copy)]
pub struct Function<'a> {
    /// The op that the function is the body of.
    pub op: &'static str,
    /// The tensors of each input.
    pub inputs: &'a [Group<Tensor>],
    pub(crate) body: &'a FunctionBody<'a>,
}

type FunctionBody<'a> = dyn Fn(&[Group<Tensor>]) -> Result<Groups<Tensor>> + 'a;

/// Work that a tape notes as one step with its own gradient, though it has no kernel: an op that calls others (`invoke`
/// or `composite` in the spec) and has a `backward`, or an exchange of tensors between ranks.
#[derive(Clone, Copy, Debug)]
pub struct Composite<'a> {
    /// The name of the op or of the exchange.
    pub name: &'static str,
    /// The tensors of each input.
    pub inputs: &'a [Group<&'a Tensor>],
    /// The attributes, in the spec's order.
    pub attrs: &'a [Attr<'a>],
    pub(crate) input_names: &'static [&'static str],
    /// The indices, in `inputs`, of the inputs that the step overwrites in place.
    pub(crate) written: &'a [usize],
    pub(crate) backward: Option<&'static Backward>,
    pub(crate) exchange: Option<&'a Exchange>,
}

/// How a step on a tape involves other ranks. A backward pass uses this to check that it sums each gradient over the
/// ranks exactly once.
#[derive(Clone, Debug)]
pub(crate) enum Exchange {
    /// A collective over these ranks. An op with the spec's trait `collective` has `None`, which counts as all ranks.
    Collective(Option<ranks::Group>),
    /// A dense tensor that is equal on all these ranks becomes a distributed one, of which each holds a full copy.
    Enter(ranks::Group),
    /// A distributed tensor of which each of these ranks holds a full copy becomes an ordinary dense one on each.
    Leave(ranks::Group),
}

impl Function<'_> {
    /// Shows this call to the interceptors, and then runs the body of the `#[function]`, unless one of them answers it.
    pub fn run(&self) -> Result<Groups<Tensor>> {
        let tensors = self.inputs.iter().flat_map(Group::items);
        through(tensors, &|it, next| it.function(self, next), &|| (self.body)(self.inputs))
    }
}

impl fmt::Debug for Function<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.op, self.inputs)
    }
}

impl Composite<'_> {
    /// Shows this step to the interceptors, and then runs `body`, which does the step's work, unless one answers it.
    pub(crate) fn run(&self, body: &dyn Fn() -> Result<Groups<Tensor>>) -> Result<Groups<Tensor>> {
        through([], &|it, next| it.composite(self, next), body)
    }
}
