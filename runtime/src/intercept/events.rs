//! The events that take more than a few arguments to describe.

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

/// A step that has a gradient of its own but no kernel: an op with `invoke` or `composite` whose spec gives it a
/// `backward`, or an exchange between ranks.
#[derive(Clone, Copy, Debug)]
pub struct Composite<'a> {
    /// The name of the op or of the exchange.
    pub name: &'static str,
    /// The tensors of each input.
    pub inputs: &'a [Group<&'a Tensor>],
    /// The attributes, in the spec's order.
    pub attrs: &'a [Attr<'a>],
    pub(crate) input_names: &'static [&'static str],
    /// The numbers of the inputs that the step overwrites.
    pub(crate) written: &'a [usize],
    pub(crate) backward: Option<&'static Backward>,
    pub(crate) exchange: Option<&'a Exchange>,
}

/// How a step involves other ranks.
#[derive(Clone, Debug)]
pub(crate) enum Exchange {
    /// A collective over a group. The group is not known for an op with the trait `collective`.
    Collective(Option<ranks::Group>),
    /// A dense tensor that the ranks have in common becomes their replicas of a distributed one.
    Enter(ranks::Group),
    /// The ranks' replicas of a distributed tensor become a dense one that they have in common.
    Leave(ranks::Group),
}

impl Function<'_> {
    /// Passes the call through the interceptors, and then runs the function.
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
    /// Passes the step through the interceptors, and then runs `body`.
    pub(crate) fn run(&self, body: &dyn Fn() -> Result<Groups<Tensor>>) -> Result<Groups<Tensor>> {
        through([], &|it, next| it.composite(self, next), body)
    }
}
