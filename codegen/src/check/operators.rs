//! The types of operators, and the folding of those whose operands are constant.
//!
//! As in C, two numbers meet in the later of `int`, `int64_t`, `float` and `double`.

use super::operand::Operand;
use crate::constant::Constant;
use crate::model::{AttrType, BinaryOp, Element, Expr, ExprKind, Type, UnaryOp};

const NUMBERS: [Element; 4] = [Element::I32, Element::I64, Element::F32, Element::F64];

/// An operand, or why the operator gives none.
type Outcome = Result<Operand, String>;

pub(super) fn unary(op: UnaryOp, operand: Operand) -> Outcome {
    let constant = match (op, operand) {
        (UnaryOp::Not, Operand::Const(Constant::Bool(it))) => Constant::Bool(!it),
        (UnaryOp::Neg, Operand::Const(Constant::Int(it))) => Constant::Int(it.saturating_neg()),
        (UnaryOp::Neg, Operand::Const(Constant::Float(it))) => Constant::Float(-it),
        (_, Operand::Typed(expr)) if takes(op, expr.ty) => {
            return Ok(Operand::typed(expr.ty, ExprKind::Unary(op, expr.into())));
        }
        (UnaryOp::Neg, other) => return Err(format!("`-` cannot take {}", other.noun())),
        (UnaryOp::Not, other) => return Err(format!("`!` cannot take {}", other.noun())),
    };
    Ok(Operand::Const(constant))
}

fn takes(op: UnaryOp, ty: Type) -> bool {
    match op {
        UnaryOp::Neg => NUMBERS.map(Type::from).contains(&ty),
        UnaryOp::Not => ty == Element::Bool.into(),
    }
}

/// `float` is the type of a float constant that meets no other float.
pub(super) fn binary(op: BinaryOp, left: Operand, right: Operand, float: Element) -> Outcome {
    let element =
        common_type(&left, &right, float).filter(|&it| applies(op, it)).ok_or_else(|| {
            format!("`{}` cannot take {} and {}", op.symbol(), left.noun(), right.noun())
        })?;
    let divides = matches!(op, BinaryOp::Div | BinaryOp::Rem);
    if divides && matches!(right, Operand::Const(Constant::Int(0) | Constant::Float(0.0))) {
        return Err("division by zero".into());
    }
    if let (Operand::Const(left), Operand::Const(right)) = (&left, &right) {
        return Ok(Operand::Const(fold(op, left, right).ok_or("the result overflows")?));
    }
    let kind = ExprKind::Binary(op, promote(left, element)?, promote(right, element)?);
    Ok(Operand::typed(if op.is_comparison() { Element::Bool } else { element }, kind))
}

pub(super) fn ternary(test: Operand, then: Operand, otherwise: Operand, float: Element) -> Outcome {
    let test = match test {
        Operand::Const(Constant::Bool(it)) => return Ok(if it { then } else { otherwise }),
        Operand::Typed(expr) if expr.ty == Element::Bool.into() => expr,
        other => return Err(format!("a condition must be `bool`, but it is {}", other.noun())),
    };
    let element = common_type(&then, &otherwise, float).ok_or_else(|| {
        format!("`?:` cannot choose between {} and {}", then.noun(), otherwise.noun())
    })?;
    let (then, otherwise) = (promote(then, element)?, promote(otherwise, element)?);
    Ok(Operand::typed(element, ExprKind::Ternary(test.into(), then, otherwise)))
}

fn applies(op: BinaryOp, element: Element) -> bool {
    match op {
        BinaryOp::And | BinaryOp::Or => element == Element::Bool,
        BinaryOp::Eq | BinaryOp::Ne => true,
        BinaryOp::Rem | BinaryOp::Shl | BinaryOp::Shr => {
            matches!(element, Element::I32 | Element::I64)
        }
        _ => element != Element::Bool,
    }
}

/// The number type, or `bool`, in which two operands meet.
fn common_type(left: &Operand, right: &Operand, float: Element) -> Option<Element> {
    let own_type = |operand: &Operand, other: &Operand| match (operand, operand.natural_type()) {
        (Operand::Const(Constant::Int(it)), _) if i32::try_from(*it).is_ok() => Some(Element::I32),
        (Operand::Const(Constant::Float(_)), _) => {
            Some(if other.natural_type() == Element::F32.into() { Element::F32 } else { float })
        }
        (_, Type::Attr(AttrType::One(element))) => Some(element),
        _ => None,
    };
    let rank = |element| NUMBERS.iter().position(|&number| number == element);
    match (own_type(left, right)?, own_type(right, left)?) {
        (Element::Bool, Element::Bool) => Some(Element::Bool),
        (left, right) => Some(NUMBERS[rank(left)?.max(rank(right)?)]),
    }
}

fn promote(operand: Operand, element: Element) -> Result<Box<Expr>, String> {
    let ty = element.into();
    let expr = match operand {
        Operand::Typed(expr) if expr.ty != ty => Expr { ty, kind: ExprKind::Widen(expr.into()) },
        _ => operand.convert(ty).map_err(|mismatch| mismatch.describe("an operand", &ty))?,
    };
    Ok(expr.into())
}

/// Computes in `int64_t` or `double`, and gives `None` on overflow.
fn fold(op: BinaryOp, left: &Constant, right: &Constant) -> Option<Constant> {
    match (left, right) {
        (&Constant::Bool(a), &Constant::Bool(b)) => match op {
            BinaryOp::And => Some(Constant::Bool(a && b)),
            BinaryOp::Or => Some(Constant::Bool(a || b)),
            _ => compare(op, a, b),
        },
        (&Constant::Int(a), &Constant::Int(b)) => fold_ints(op, a, b),
        (&Constant::Int(a), &Constant::Float(b)) => fold_floats(op, a as f64, b),
        (&Constant::Float(a), &Constant::Int(b)) => fold_floats(op, a, b as f64),
        (&Constant::Float(a), &Constant::Float(b)) => fold_floats(op, a, b),
        _ => None,
    }
}

fn fold_ints(op: BinaryOp, a: i128, b: i128) -> Option<Constant> {
    let shift = u32::try_from(b).ok().filter(|&bits| bits < i64::BITS);
    let result = match op {
        BinaryOp::Add => a.checked_add(b),
        BinaryOp::Sub => a.checked_sub(b),
        BinaryOp::Mul => a.checked_mul(b),
        BinaryOp::Div => a.checked_div(b),
        BinaryOp::Rem => a.checked_rem(b),
        BinaryOp::Shl => a.checked_mul(1 << shift?),
        BinaryOp::Shr => a.checked_shr(shift?),
        _ => return compare(op, a, b),
    };
    result.filter(|&it| i64::try_from(it).is_ok()).map(Constant::Int)
}

fn fold_floats(op: BinaryOp, a: f64, b: f64) -> Option<Constant> {
    let result = match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a * b,
        BinaryOp::Div => a / b,
        _ => return compare(op, a, b),
    };
    result.is_finite().then_some(Constant::Float(result))
}

fn compare<T: PartialOrd>(op: BinaryOp, a: T, b: T) -> Option<Constant> {
    Some(Constant::Bool(match op {
        BinaryOp::Lt => a < b,
        BinaryOp::Le => a <= b,
        BinaryOp::Gt => a > b,
        BinaryOp::Ge => a >= b,
        BinaryOp::Eq => a == b,
        BinaryOp::Ne => a != b,
        _ => return None,
    }))
}
