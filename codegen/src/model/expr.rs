//! Typed expressions over an op's arguments.

use super::{AttrId, InputId, Type, Value};

/// An expression and its type.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Expr {
    /// The type of the result.
    pub ty: Type,
    /// How to compute it.
    pub kind: ExprKind,
}

/// The forms of an expression. Sizes and indices are `int64_t`.
#[derive(Clone, Debug, PartialEq)]
pub enum ExprKind {
    /// A folded constant. Where the type is optional, any value but
    /// [`Value::Unset`] stands for a present one.
    Const(Value),
    /// An input, as the op declares it.
    Input(InputId),
    /// An attribute, as the op declares it.
    Attr(AttrId),
    /// `xs.size()` of a list input; 0 if it is optional and absent.
    InputLen(InputId),
    /// `axes.size()` of a list attribute.
    AttrLen(AttrId),
    /// `x.dims().size()` of a single, required input.
    Rank(InputId),
    /// `x.dims()[i]` of a single, required input. The index may be out of range.
    Dim(InputId, Box<Expr>),
    /// `axes[i]` of an integer list attribute. The index may be out of range.
    Item(AttrId, Box<Expr>),
    /// `x.dtype()` of a single, required input.
    DTypeOf(InputId),
    /// `x.place()` of a single, required input.
    PlaceOf(InputId),
    /// The operand has the type of the result.
    Unary(UnaryOp, Box<Expr>),
    /// Both operands have one type: a number, or `bool` for `&&`, `||`, `==`
    /// and `!=`. Integer arithmetic may overflow or divide by zero.
    Binary(BinaryOp, Box<Expr>, Box<Expr>),
    /// `condition ? then : otherwise`, whose branches are numbers or bools of one type.
    Ternary(Box<Expr>, Box<Expr>, Box<Expr>),
    /// The operand, made present: a tensor as an optional one, or a set
    /// `DataType`, `DataLayout` or `Place` as an unsettable one.
    Present(Box<Expr>),
    /// The operand as another number type: `int` to `int64_t`, `float` to
    /// `double`, an integer to a float, or a number or bool to `Scalar`. Also,
    /// item by item, `int[]` to `int64_t[]` and `float[]` to `double[]`.
    Widen(Box<Expr>),
}

/// An operator with one operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnaryOp {
    /// `-`, of a number.
    Neg,
    /// `!`, of a bool.
    Not,
}

/// An operator with two operands. `%` and the shifts take only integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are those of `std::ops`")]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    Shl,
    Shr,
    Lt,
    Le,
    Gt,
    Ge,
    Eq,
    Ne,
    And,
    Or,
}

impl BinaryOp {
    /// The operator as both a spec and Rust write it.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Sub => "-",
            Self::Mul => "*",
            Self::Div => "/",
            Self::Rem => "%",
            Self::Shl => "<<",
            Self::Shr => ">>",
            Self::Lt => "<",
            Self::Le => "<=",
            Self::Gt => ">",
            Self::Ge => ">=",
            Self::Eq => "==",
            Self::Ne => "!=",
            Self::And => "&&",
            Self::Or => "||",
        }
    }

    /// Whether the operator compares its operands.
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Lt | Self::Le | Self::Gt | Self::Ge | Self::Eq | Self::Ne)
    }
}
