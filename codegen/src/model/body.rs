//! What a call of an op runs.
//!
//! Every list of arguments here has one expression for each parameter of its
//! callee, and of exactly that parameter's type.

use std::fmt;

use super::{AttrId, DType, Expr, FunctionId, InputId, KernelId, OpId, RuleId};

/// The three ways to implement an op.
#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    /// A shape rule, then a kernel.
    Kernel(KernelCall),
    /// Another op's out-of-place form. Its visible outputs are this op's, by
    /// position; this op's may be optional where the target's are not.
    Invoke {
        /// The target. Following targets never leads back to this op.
        op: OpId,
        /// The target's inputs, then its attributes.
        args: Vec<Expr>,
    },
    /// A hand-written function that returns the op's visible outputs.
    Function {
        /// The function.
        function: FunctionId,
        /// Its arguments.
        args: Vec<Expr>,
    },
}

/// The `infer_meta` and `kernel` keys.
///
/// An argument is an input, an attribute or a constant. The first two are
/// inside [`Present`](super::ExprKind::Present) where another op makes the
/// shared parameter optional.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct KernelCall {
    /// The shape rule.
    pub rule: Rule,
    /// Its arguments. A built-in rule gets only the tensors that it reads.
    pub rule_args: Vec<Expr>,
    /// At least one. If there are several, each has kinds, and their inputs' kinds differ.
    pub entries: Vec<KernelEntry>,
    /// The candidates for the dtype; the first that is set wins. Empty without the key.
    pub data_type: Vec<DTypeSelector>,
    /// The candidates for the place, likewise.
    pub backend: Vec<PlaceSelector>,
}

/// A shape rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// Outputs are like the one argument, a required tensor or list. With a
    /// list, every output is a list.
    Unchanged,
    /// Outputs have the broadcast shape of the arguments: one or more inputs of any form.
    Broadcast,
    /// The op has `shapes`, and nothing else.
    Shapes,
    /// A Rust function. Beside `shapes` it only checks the arguments.
    Custom(RuleId),
}

/// One name under `kernel.func`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct KernelEntry {
    /// The kernel name.
    pub kernel: KernelId,
    /// The kinds in braces, if there are any.
    pub kinds: Option<Kinds>,
    /// `kernel.param`. Entries differ at most in which arguments are made present.
    pub args: Vec<Expr>,
}

/// The kinds of tensor that a kernel takes and gives.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Kinds {
    /// One for each tensor among the kernel's arguments.
    pub inputs: Vec<Kind>,
    /// One for each output of the op.
    pub outputs: Vec<Kind>,
}

impl Kinds {
    /// Whether all of them are `dense`.
    pub fn are_dense(&self) -> bool {
        self.inputs.iter().chain(&self.outputs).all(|&kind| kind == Kind::Dense)
    }
}

impl fmt::Display for Kinds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list =
            |kinds: &[Kind]| kinds.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(", ");
        write!(f, "{{{} -> {}}}", list(&self.inputs), list(&self.outputs))
    }
}

/// How a tensor is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// `dense`.
    Dense,
    /// `selected_rows`.
    SelectedRows,
    /// `sparse_coo`.
    SparseCoo,
    /// `sparse_csr`.
    SparseCsr,
}

impl Kind {
    pub(crate) const NAMES: [(&str, Self); 4] = [
        ("dense", Self::Dense),
        ("selected_rows", Self::SelectedRows),
        ("sparse_coo", Self::SparseCoo),
        ("sparse_csr", Self::SparseCsr),
    ];

    /// As a spec writes it.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }
}

/// A source for the kernel's dtype. Its inputs may have any form.
#[derive(Clone, Debug, PartialEq)]
pub enum DTypeSelector {
    /// An input's dtype.
    Input(InputId),
    /// A `DataType` attribute.
    Attr(AttrId),
    /// `complex(x)`: the complex dtype that holds the input's.
    Complex(InputId),
    /// `float(x, ...)`: the inputs' promotion, or float32 if that is bool or an integer.
    Float(Vec<InputId>),
    /// `DataType::FLOAT32` and the like.
    Fixed(DType),
}

/// A source for the kernel's place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlaceSelector {
    /// The place of an input of any form.
    Input(InputId),
    /// A `Place` attribute.
    Attr(AttrId),
}
