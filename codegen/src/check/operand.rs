//! A checked expression on its way to a parameter, and the conversions that lose nothing.

use super::header::{Header, Symbol};
use crate::constant::{Constant, Mismatch};
use crate::model::{AttrType, Element, Expr, ExprKind, Type};

#[derive(Clone)]
pub(super) enum Operand {
    /// Known now, and free to take the type that is asked of it.
    Const(Constant),
    /// Known only in a call.
    Typed(Expr),
}

impl Operand {
    pub fn typed(ty: impl Into<Type>, kind: ExprKind) -> Self {
        Self::Typed(Expr { ty: ty.into(), kind })
    }

    /// An input or an attribute of `op`.
    pub fn argument(op: &Header, symbol: Symbol) -> Self {
        let kind = match symbol {
            Symbol::Input(id) => ExprKind::Input(id),
            Symbol::Attr(id) => ExprKind::Attr(id),
            Symbol::Output(_) => unreachable!("an output is no argument"),
        };
        Self::typed(op.type_of(symbol), kind)
    }

    pub fn natural_type(&self) -> Type {
        match self {
            Self::Const(constant) => constant.natural_type(),
            Self::Typed(expr) => expr.ty,
        }
    }

    pub fn noun(&self) -> String {
        match self {
            Self::Const(constant) => constant.noun().into(),
            Self::Typed(expr) => format!("`{}`", expr.ty),
        }
    }

    pub fn convert(self, ty: Type) -> Result<Expr, Mismatch> {
        let kind = match self {
            Self::Const(constant) => ExprKind::Const(constant.to_value(ty)?),
            Self::Typed(expr) if expr.ty == ty => expr.kind,
            Self::Typed(expr) if expr.ty.with_optional(true) == ty => {
                ExprKind::Present(expr.into())
            }
            Self::Typed(expr) if widens(expr.ty, ty) => ExprKind::Widen(expr.into()),
            Self::Typed(_) => return Err(Mismatch::Found(self.noun())),
        };
        Ok(Expr { ty, kind })
    }
}

fn widens(from: Type, to: Type) -> bool {
    use AttrType::{List, One};
    use Element::{Bool, F32, F64, I32, I64, Scalar};
    let (Type::Attr(from), Type::Attr(to)) = (from, to) else { return false };
    matches!(
        (from, to),
        (One(I32), One(I64 | F64))
            | (One(F32), One(F64))
            | (One(Bool | I32 | I64 | F32 | F64), One(Scalar))
            | (List(I32), List(I64))
            | (List(F32), List(F64))
    )
}
