//! The Rust functions that a namespace needs: kernels, shape rules and hand-written bodies.

use super::{Kinds, Location, OpId, TensorType, Type};

/// What all the ops that use one name agree on.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Signature {
    /// As written. Only a shape rule's may hold `::`.
    pub name: String,
    /// Where the name first stands.
    pub location: Location,
    /// The ops that use it, in order; at least one.
    pub ops: Vec<OpId>,
    /// Tensors and attributes, in any order.
    pub params: Vec<Param>,
    /// All outputs for a kernel or rule; the visible ones for a function.
    pub outputs: Vec<SignatureOutput>,
    /// For a kernel with a tensor that is not dense, the kind of each.
    pub kinds: Option<Kinds>,
    /// Whether every op gives the parameters and outputs the same names.
    pub names_agree: bool,
}

/// A parameter of a signature.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Param {
    /// The first op's name for it. A constant, a computed value or an argument
    /// passed again is called `arg2` or the like. No other parameter or output has it.
    pub name: String,
    /// Optional or unsettable if it is so in any op. Where every op passes a
    /// literal, an integer is `int64_t` and a float is `double`.
    pub ty: Type,
}

/// An output of a signature.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SignatureOutput {
    /// The first op's name for it.
    pub name: String,
    /// Optional if it is so in any op.
    pub ty: TensorType,
    /// Whether it is a `view` in every op.
    pub view: bool,
}
