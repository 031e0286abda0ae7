//! The syntax of a spec: entries as they are written, with no name resolved.
//!
//! Each key is parsed on its own, so a mistake in one hides none in another.

mod entry;
mod expr;
mod fields;
mod grammar;
mod lexer;
mod parser;
mod shapes;

pub(crate) use entry::{Entry, InferMeta, Kernel, entries};
pub(crate) use fields::{Fields, SAMPLE_TENSOR, repeated_key};
pub(crate) use lexer::name_fault;
pub(crate) use shapes::{Rows, TensorShape};

use crate::constant::Constant;
use crate::model::{BinaryOp, Kinds, UnaryOp};
use crate::source::Span;

/// An identifier, or several joined by `::`.
#[derive(Clone, Copy)]
pub(crate) struct Name<'a> {
    pub text: &'a str,
    pub span: Span,
}

impl std::fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.text)
    }
}

/// `Scalar(int) axis = 0`
pub(crate) struct Arg<'a> {
    pub ty: TypeName<'a>,
    pub name: Name<'a>,
    pub default: Option<Expr<'a>>,
}

/// `int[]` or `Scalar(int)`
pub(crate) struct TypeName<'a> {
    pub base: Name<'a>,
    pub inner: Option<Name<'a>>,
    pub list: bool,
}

/// `Tensor[](out){x.size()}`
pub(crate) struct Output<'a> {
    pub name: Name<'a>,
    pub list: bool,
    pub length: Option<Expr<'a>>,
}

/// `relu (Tensor x) -> Tensor(out)`
pub(crate) struct Forward<'a> {
    pub name: Name<'a>,
    pub args: Vec<Arg<'a>>,
    pub outputs: Vec<Output<'a>>,
}

/// `add_coo {sparse_coo, sparse_coo -> sparse_coo}`
pub(crate) struct KernelEntry<'a> {
    pub name: Name<'a>,
    pub kinds: Option<Kinds>,
}

/// `(x -> out)`
pub(crate) struct Alias<'a> {
    pub input: Name<'a>,
    pub output: Name<'a>,
}

/// One item under `param`.
pub(crate) enum Param<'a> {
    Expr(Expr<'a>),
    /// Text in YAML's quotes: an argument if one has this name, else a string.
    Quoted(Name<'a>),
}

/// `full(shape, 1)`
pub(crate) struct Call<'a> {
    pub name: Name<'a>,
    pub args: Vec<Expr<'a>>,
}

pub(crate) struct Expr<'a> {
    pub kind: ExprKind<'a>,
    pub span: Span,
    /// The levels below this node. The parser bounds it, so any walk may recurse.
    height: usize,
}

pub(crate) enum ExprKind<'a> {
    Literal(Constant),
    Name(Name<'a>),
    List(Vec<Expr<'a>>),
    Call(Call<'a>),
    Method(Box<Expr<'a>>, Name<'a>),
    Index(Box<[Expr<'a>; 2]>),
    Unary(UnaryOp, Box<Expr<'a>>),
    Binary(BinaryOp, Box<[Expr<'a>; 2]>),
    Ternary(Box<[Expr<'a>; 3]>),
}
