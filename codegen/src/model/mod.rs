//! The checked model of a spec: what [`check`](crate::check()) gives and emitters read.
//!
//! Names are resolved to ids, constants are evaluated and every conversion is
//! explicit, so whoever reads a model has no error left to report.

mod body;
mod expr;
mod op;
mod sample;
mod shapes;
mod signature;
mod types;

use std::borrow::Cow;
use std::fmt;
use std::ops::Index;
use std::sync::Arc;

pub use body::{Body, DTypeSelector, KernelCall, KernelEntry, Kind, Kinds, PlaceSelector, Rule};
pub use expr::{BinaryOp, Expr, ExprKind, UnaryOp};
pub use op::{
    Attr, Autocast, Backward, Callee, Composite, Forward, Input, InputFlag, Op, Output, Pattern,
    Traits,
};
pub use sample::{Sample, SampleData, SampleTensor};
pub(crate) use shapes::Role;
pub use shapes::{Dim, Rows, Shape, Shapes};
pub use signature::{Param, Signature, SignatureOutput};
pub use types::{AttrType, DType, Element, Layout, Number, Place, TensorType, Type, Value};

use crate::Report;

/// Whether a spec must define everything that it names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// An undefined name is an error.
    #[default]
    Complete,
    /// The spec only declares ops, and an undefined name is a warning.
    Interface,
}

/// A spec that has passed every check.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Spec {
    /// How the spec was checked.
    pub mode: Mode,
    /// The root, which is always there, then the submodules in order of first mention.
    pub namespaces: Vec<Namespace>,
    /// What deserves a look but does not stop the build.
    pub warnings: Report,
}

/// Ops that can name each other, and the Rust functions that they need.
///
/// Ops are in the order of their files, and signatures in the order of first use.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Namespace {
    /// The submodule's name; `None` for the root.
    pub module: Option<String>,
    /// Forward and backward ops.
    pub ops: Vec<Op>,
    /// One signature for each name under `kernel.func`.
    pub kernels: Vec<Signature>,
    /// One signature for each shape rule that is not built in.
    pub rules: Vec<Signature>,
    /// One signature for each hand-written function that is the body of an op.
    pub functions: Vec<Signature>,
}

/// Where a name stands in a spec file. It prints as `FILE:LINE:COLUMN`.
#[derive(Clone, PartialEq, Eq)]
pub struct Location {
    /// The file's name, as it was given.
    pub file: Arc<str>,
    /// Counted from 1.
    pub line: usize,
    /// Counted from 1, in characters.
    pub column: usize,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The identifier that stands for a spec's name in Rust, without any `r#`.
///
/// `a::B` becomes `a_B`. The keywords that have no raw form gain an underscore, as do the names
/// that generated code uses. Names that share a scope in a checked spec stay distinct.
pub fn rust_name(name: &str) -> Cow<'_, str> {
    match name {
        "self" | "Self" | "super" | "crate" | "_" | "BACKWARD" | "Borrow" | "DType" | "Err"
        | "Expression" | "FUSION" | "Flag" | "Group" | "Input" | "Into" | "Layout" | "None"
        | "OP" | "Ok" | "Option" | "Place" | "Result" | "Scalar" | "Some" | "Tensor"
        | "TensorArgument" | "TryFrom" | "Vec" | "WriteBack" => format!("{name}_").into(),
        _ if name.contains("::") => name.replace("::", "_").into(),
        _ => name.into(),
    }
}

macro_rules! ids {
    ($($id:ident: $owner:ident.$field:ident -> $item:ident;)*) => {$(
        #[doc = concat!("A position in [`", stringify!($owner), "::", stringify!($field), "`].")]
        #[doc = concat!("Index the [`", stringify!($owner), "`] with it.")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $id(pub(crate) usize);

        impl $id {
            /// The position, counted from 0.
            pub fn index(self) -> usize {
                self.0
            }
        }

        impl Index<$id> for $owner {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self.$field[id.0]
            }
        }
    )*};
}

ids! {
    OpId: Namespace.ops -> Op;
    KernelId: Namespace.kernels -> Signature;
    RuleId: Namespace.rules -> Signature;
    FunctionId: Namespace.functions -> Signature;
    InputId: Op.inputs -> Input;
    AttrId: Op.attrs -> Attr;
    OutputId: Op.outputs -> Output;
}
