//! An op: what it takes, what it gives, and what else its entry says.

use super::{
    AttrId, AttrType, Body, Expr, InputId, Location, OpId, OutputId, Sample, Shapes, TensorType,
    Value,
};

/// One entry of a spec.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Op {
    /// As written.
    pub name: String,
    /// Where the name stands.
    pub location: Location,
    /// The text under `doc`, trimmed. It may hold any character.
    pub doc: Option<String>,
    /// The tensor arguments, which come first.
    pub inputs: Vec<Input>,
    /// The other arguments.
    pub attrs: Vec<Attr>,
    /// At least one of them is not intermediate.
    pub outputs: Vec<Output>,
    /// What passes must know about the op.
    pub traits: Traits,
    /// The dtype that the op takes its floats in under PyTorch's autocast.
    pub autocast: Option<Autocast>,
    /// What a call runs.
    pub body: Body,
    /// The patterns of its tensors' dims. Only an op with a kernel has them.
    pub shapes: Option<Shapes>,
    /// Where the gradient comes from.
    pub backward: Option<Backward>,
    /// Present exactly in a `backward_op`.
    pub forward: Option<Forward>,
    /// The `composite` key, whether or not it is the body.
    pub composite: Option<Composite>,
    /// The calls that this op replaces. The root is a [`Pattern::Call`].
    pub fuses: Option<Pattern>,
    /// Inputs for generated tests: those of the spec, or else some that are made from `shapes`.
    pub samples: Vec<Sample>,
    /// The name of the sharding rule. Only a path from `crate` is a Rust function.
    pub spmd_rule: Option<String>,
}

impl Op {
    /// Whether the op has an in-place form.
    pub fn has_in_place(&self) -> bool {
        self.outputs.iter().any(|output| output.inplace_of.is_some())
    }

    /// Whether the in-place form is the only one: the name ends in `_`.
    pub fn is_in_place_only(&self) -> bool {
        self.name.ends_with('_')
    }

    /// The outputs that the caller gets: all but the intermediate ones.
    pub fn visible_outputs(&self) -> impl Iterator<Item = (OutputId, &Output)> {
        let outputs = (0..).map(OutputId).zip(&self.outputs);
        outputs.filter(|(_, output)| !output.intermediate)
    }

    pub(crate) fn has_kernel(&self) -> bool {
        matches!(self.body, Body::Kernel(_))
    }

    /// Whether the in-place form writes the input at `position`.
    pub(crate) fn overwrites(&self, position: usize) -> bool {
        self.outputs.iter().any(|output| output.inplace_of == Some(InputId(position)))
    }

    /// Whether an output is a view of the input at `position`.
    pub(crate) fn views(&self, position: usize) -> bool {
        self.outputs.iter().any(|output| output.view_of == Some(InputId(position)))
    }
}

/// A tensor argument.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Input {
    /// As written.
    pub name: String,
    /// Whether it is a list, and whether it may be absent.
    pub ty: TensorType,
    /// What `data_transform` says about it.
    pub flag: InputFlag,
    /// The op needs only its meta.
    pub no_need_buffer: bool,
}

/// How an input may be prepared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputFlag {
    /// Not named under `data_transform`.
    None,
    /// Its place, dtype and layout stay as they are.
    SkipTransform,
    /// It may be cast.
    SupportTransDtype,
}

/// An argument that is no tensor.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Attr {
    /// As written.
    pub name: String,
    /// Its type.
    pub ty: AttrType,
    /// The type as declared, such as `IntArray` or `Scalar(int)`.
    pub spelling: String,
    /// A constant of that type. An attribute without one may follow an attribute with one.
    pub default: Option<Value>,
}

/// A result of an op.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Output {
    /// As written, or `out`.
    pub name: String,
    /// Whether it is a list, and whether it may be absent.
    pub ty: TensorType,
    /// Kept for the backward op, and hidden from the caller.
    pub intermediate: bool,
    /// An `int64_t`. Only a list has one, and every list of an op with a kernel does.
    pub length: Option<Expr>,
    /// The input that the in-place form writes it to. Both are lists, or neither is.
    pub inplace_of: Option<InputId>,
    /// The input whose storage it shares. Both are lists, or neither is.
    pub view_of: Option<InputId>,
}

/// What the `traits` key says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traits {
    /// The kernel draws random numbers.
    pub random: bool,
    /// Every rank must make the call.
    pub collective: bool,
    /// The op's tensors must keep their addresses.
    pub fixed_address: bool,
    /// `pir::SideEffectTrait`: a call is never folded or merged.
    pub side_effect: bool,
}

/// What the `autocast` key says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Autocast {
    /// The 16-bit dtype that autocast is set to.
    LowerPrecision,
    /// Always float32.
    Float32,
    /// The widest dtype among the inputs.
    Promote,
}

impl Autocast {
    pub(crate) const ALL: [Self; 3] = [Self::LowerPrecision, Self::Float32, Self::Promote];

    /// The policy as a spec writes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::LowerPrecision => "lower_precision",
            Self::Float32 => "float32",
            Self::Promote => "promote",
        }
    }
}

/// What the `backward` key says.
#[derive(Clone, Debug, PartialEq)]
pub enum Backward {
    /// A backward op whose `forward` names this op.
    Op(OpId),
    /// The derivative of the element-wise kernel.
    Derive,
    /// A name that an interface leaves undefined.
    Undefined(String),
}

/// The forward op as a backward op sees it. Its names match the op's by position.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Forward {
    /// The forward op. Only an interface can leave it undefined.
    pub op: Callee,
    /// The backward op's names for the inputs.
    pub inputs: Vec<String>,
    /// Its names for the attributes.
    pub attrs: Vec<String>,
    /// Its names for the outputs.
    pub outputs: Vec<String>,
}

/// An op that an entry names.
#[derive(Clone, Debug, PartialEq)]
pub enum Callee {
    /// An op of the same namespace.
    Op(OpId),
    /// A name that the namespace does not define.
    Named(String),
}

/// A hand-written decomposition.
///
/// It has a signature in the namespace only where it is the op's body.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Composite {
    /// The function's name.
    pub name: String,
    /// Where the name stands.
    pub location: Location,
    /// Its arguments, without those that name an output or nothing at all.
    pub args: Vec<Expr>,
}

/// A part of what `fuses` matches.
#[derive(Clone, Debug, PartialEq)]
pub enum Pattern {
    /// A call. Arguments that it leaves out at the end are absent or have their defaults.
    Call(Callee, Vec<Pattern>),
    /// An inner call, whose result is also the visible output of this number.
    Output(usize, Box<Pattern>),
    /// Any tensor, which becomes this input.
    Input(InputId),
    /// Any value, which becomes this attribute.
    Attr(AttrId),
    /// Only this value: of the parameter's type if the callee is known, else as written.
    Literal(Value),
}

impl Pattern {
    /// Whether `leaf` stands anywhere in it.
    pub fn holds(&self, leaf: &Self) -> bool {
        self == leaf
            || match self {
                Self::Call(_, arguments) => arguments.iter().any(|it| it.holds(leaf)),
                Self::Output(_, call) => call.holds(leaf),
                _ => false,
            }
    }

    /// Marks each place where `call` stands inside this pattern as giving the output of this number.
    pub(crate) fn mark(&mut self, call: &Self, output: usize) {
        match self {
            _ if self == call => *self = Self::Output(output, call.clone().into()),
            Self::Call(_, arguments) => arguments.iter_mut().for_each(|it| it.mark(call, output)),
            Self::Output(_, inner) => inner.mark(call, output),
            _ => {}
        }
    }

    /// The number of calls in it.
    pub(crate) fn calls(&self) -> usize {
        match self {
            Self::Call(_, arguments) => 1 + arguments.iter().map(Self::calls).sum::<usize>(),
            Self::Output(_, call) => call.calls(),
            _ => 0,
        }
    }
}
