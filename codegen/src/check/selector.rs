//! Checks `kernel.data_type`, `kernel.backend` and `kernel.layout`.
//!
//! A chain `a > b > c` parses as an expression; here `>` means "or else".

use super::expr::Evaluator;
use super::header::Header;
use crate::diagnostics::{Checked, all, peek};
use crate::model::ExprKind::{Attr, Const, Input};
use crate::model::{self, AttrType, BinaryOp, DTypeSelector, PlaceSelector, Type, Value};
use crate::syntax::{Call, Expr, ExprKind};

type Chain<'a> = Checked<Option<Expr<'a>>>;

pub(super) fn data_type(op: &Header, chain: &Chain) -> Checked<Vec<DTypeSelector>> {
    each_link(chain, |link| {
        if let ExprKind::Call(call) = &link.kind {
            return dtype_function(op, call);
        }
        match source(op, link)? {
            Some((Input(id), _)) => Ok(DTypeSelector::Input(id)),
            Some((Attr(id), Type::Attr(AttrType::DType { .. }))) => Ok(DTypeSelector::Attr(id)),
            Some((Const(Value::DType(dtype)), _)) => Ok(DTypeSelector::Fixed(dtype)),
            _ => refuse(op, link, "data_type", "DataType"),
        }
    })
}

pub(super) fn backend(op: &Header, chain: &Chain) -> Checked<Vec<PlaceSelector>> {
    each_link(chain, |link| match source(op, link)? {
        Some((Input(id), _)) => Ok(PlaceSelector::Input(id)),
        Some((Attr(id), Type::Attr(AttrType::Place { .. }))) => Ok(PlaceSelector::Attr(id)),
        _ => refuse(op, link, "backend", "Place"),
    })
}

pub(super) fn layout(op: &Header, chain: &Chain) -> Checked<()> {
    let links = each_link(chain, |link| match source(op, link)? {
        Some((Input(_), _) | (Attr(_) | Const(_), Type::Attr(AttrType::Layout { .. }))) => Ok(()),
        _ => refuse(op, link, "layout", "DataLayout"),
    });
    links.map(drop)
}

fn each_link<T>(chain: &Chain, check: impl Fn(&Expr) -> Checked<T>) -> Checked<Vec<T>> {
    let mut links = Vec::new();
    let mut rest = peek(chain)?.as_ref();
    while let Some(Expr { kind: ExprKind::Binary(BinaryOp::Gt, parts), .. }) = rest {
        links.push(&parts[1]);
        rest = Some(&parts[0]);
    }
    all(links.into_iter().chain(rest).rev().map(check))
}

/// What a link stands for, and its type. `None` for a constant that fits no type.
fn source(op: &Header, link: &Expr) -> Checked<Option<(model::ExprKind, Type)>> {
    let operand = Evaluator::of_op(op).operand(link)?;
    let ty = operand.natural_type();
    Ok(operand.convert(ty).ok().map(|expr| (expr.kind, ty)))
}

fn refuse<T>(op: &Header, link: &Expr, key: &str, ty: &str) -> Checked<T> {
    let found = match link.kind {
        ExprKind::Name(name) => format!("`{name}`"),
        _ => "this".into(),
    };
    let message =
        format!("`{key}` selects by an input or a `{ty}` attribute, but {found} is neither");
    op.refuse(link.span, message)
}

fn dtype_function(op: &Header, Call { name, args }: &Call) -> Checked<DTypeSelector> {
    let input = |arg: &Expr| match arg.kind {
        ExprKind::Name(name) => op.input(name),
        _ => op.refuse(arg.span, "expected the name of an input"),
    };
    match (name.text, &args[..]) {
        ("complex", [arg]) => input(arg).map(DTypeSelector::Complex),
        ("complex", _) => op.refuse(name.span, "`complex` takes one input"),
        ("float", []) => op.refuse(name.span, "`float` takes at least one input"),
        ("float", _) => all(args.iter().map(input)).map(DTypeSelector::Float),
        _ => Err(op.report.unknown("selector", *name, ["complex", "float"])),
    }
}
