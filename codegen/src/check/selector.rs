//! Checks `kernel.data_type`, `kernel.backend` and `kernel.layout`.
//!
//! A chain `a > b > c` parses as an expression; here `>` means "or else".

use super::constant::Constant;
use super::expr::Evaluator;
use super::header::Header;
use super::operand::Operand;
use crate::diagnostics::{Checked, Problem, all, peek};
use crate::model::{self, AttrType, BinaryOp, DTypeSelector, InputId, PlaceSelector, Type};
use crate::syntax::{Call, Expr, ExprKind};

type Chain<'a> = Checked<Option<Expr<'a>>>;

pub(super) fn data_type(op: &Header, chain: &Chain) -> Checked<Vec<DTypeSelector>> {
    each_link(chain, |link| {
        if let ExprKind::Call(call) = &link.kind {
            return dtype_function(op, call);
        }
        match source(op, link)? {
            Source::Input(id) => Ok(DTypeSelector::Input(id)),
            Source::Attr(id, AttrType::DType { .. }) => Ok(DTypeSelector::Attr(id)),
            Source::Const(Constant::DType(Some(dtype))) => Ok(DTypeSelector::Fixed(dtype)),
            _ => refuse(op, link, "data_type", "DataType"),
        }
    })
}

pub(super) fn backend(op: &Header, chain: &Chain) -> Checked<Vec<PlaceSelector>> {
    each_link(chain, |link| match source(op, link)? {
        Source::Input(id) => Ok(PlaceSelector::Input(id)),
        Source::Attr(id, AttrType::Place { .. }) => Ok(PlaceSelector::Attr(id)),
        _ => refuse(op, link, "backend", "Place"),
    })
}

pub(super) fn layout(op: &Header, chain: &Chain) -> Checked<()> {
    let links = each_link(chain, |link| match source(op, link)? {
        Source::Input(_)
        | Source::Attr(_, AttrType::Layout { .. })
        | Source::Const(Constant::Layout(_)) => Ok(()),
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

enum Source {
    Input(InputId),
    Attr(model::AttrId, AttrType),
    Const(Constant),
    Other,
}

fn source(op: &Header, link: &Expr) -> Checked<Source> {
    Ok(match Evaluator::of_op(op).operand(link)? {
        Operand::Const(constant) => Source::Const(constant),
        Operand::Typed(expr) => match (expr.kind, expr.ty) {
            (model::ExprKind::Input(id), _) => Source::Input(id),
            (model::ExprKind::Attr(id), Type::Attr(ty)) => Source::Attr(id, ty),
            _ => Source::Other,
        },
    })
}

fn refuse<T>(op: &Header, link: &Expr, key: &str, ty: &str) -> Checked<T> {
    let found = match link.kind {
        ExprKind::Name(name) => format!("`{name}`"),
        _ => "this".into(),
    };
    let message =
        format!("`{key}` selects by an input or a `{ty}` attribute, but {found} is neither");
    Err(op.report.error(link.span, message))
}

fn dtype_function(op: &Header, Call { name, args }: &Call) -> Checked<DTypeSelector> {
    let input = |arg: &Expr| match arg.kind {
        ExprKind::Name(name) => op.input(name),
        _ => Err(op.report.error(arg.span, "expected the name of an input")),
    };
    match (name.text, &args[..]) {
        ("complex", [arg]) => input(arg).map(DTypeSelector::Complex),
        ("complex", _) => Err(op.report.error(name.span, "`complex` takes one input")),
        ("float", []) => Err(op.report.error(name.span, "`float` takes at least one input")),
        ("float", _) => all(args.iter().map(input)).map(DTypeSelector::Float),
        (unknown, _) => {
            let problem = Problem::new(name.span, format!("unknown selector `{name}`"));
            Err(op.report.problem(problem.choices(unknown, ["complex", "float"])))
        }
    }
}
