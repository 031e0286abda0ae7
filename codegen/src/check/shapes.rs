//! Checks the keys `shapes` and `rows`.

use super::header::{Header, Symbol, Want};
use crate::constant::Constant;
use crate::diagnostics::{Checked, Problem, all, peek};
use crate::model::{AttrId, AttrType, BinaryOp, Dim, Element, Role, Rows, Shape, Shapes, Type};
use crate::syntax::{self, ExprKind, Name, TensorShape};

pub(super) fn check(op: &Header) -> Checked<Option<Shapes>> {
    let rows = peek(&op.entry.rows)?.as_ref();
    let Some(written) = peek(&op.entry.shapes)? else {
        return rows.map_or(Ok(None), |rows| op.refuse(rows.axes.span, "`rows` needs `shapes`"));
    };
    op.sound?;
    if peek(&op.entry.kernel)?.is_none() {
        return Err(op.lacks(
            "`shapes` needs a `kernel`: any other op has the shapes of the calls that it makes",
        ));
    }
    let mut names = Vec::new();
    let (mut inputs, mut outputs) = (vec![None; op.inputs.len()], vec![None; op.outputs.len()]);
    all(written.iter().map(|TensorShape { tensor, has_leading, dims }| {
        let symbol = op.resolve(*tensor, Want::Any)?;
        let slot = match (symbol, op.type_of(symbol)) {
            (_, Type::Tensor(ty)) if ty.list => Err("is a list, so it needs `infer_meta`"),
            (Symbol::Input(id), _) => Ok(&mut inputs[id.0]),
            (Symbol::Output(id), ty) if !ty.is_optional() => Ok(&mut outputs[id.0]),
            (Symbol::Output(_), _) => Err("is an optional output, so it needs `infer_meta`"),
            (Symbol::Attr(_), _) => Err("is an attribute, and has no shape"),
        };
        let slot = slot.or_else(|fault| op.refuse(tensor.span, format!("`{tensor}` {fault}")))?;
        let dims = all(dims.iter().map(|it| dim(op, it, &mut names)))?;
        *slot = Some(Shape { has_leading: *has_leading, dims });
        Ok(())
    }))?;
    let outputs = all(std::iter::zip(outputs, &op.outputs).map(|(shape, output)| {
        let message = format!("`shapes` lacks output `{}`", output.name);
        shape.ok_or_else(|| {
            written
                .first()
                .map_or_else(|| op.lacks(&message), |it| op.report.error(it.tensor.span, &*message))
        })
    }))?;
    let texts = names.iter().map(|name| name.text.to_owned()).collect();
    let mut shapes = Shapes { names: texts, inputs, outputs, rows: None };
    check_solvable(op, &shapes, &names, written)?;
    shapes.rows = rows.map(|rows| check_rows(op, &shapes, rows)).transpose()?;
    Ok(Some(shapes))
}

fn dim<'a>(op: &Header, expr: &syntax::Expr<'a>, names: &mut Vec<Name<'a>>) -> Checked<Dim> {
    use BinaryOp::{Add, Div, Mul, Sub};
    match &expr.kind {
        ExprKind::Literal(Constant::Int(size)) if let Ok(size @ 0..) = i64::try_from(*size) => {
            Ok(Dim::Number(size))
        }
        ExprKind::Name(name) if !name.text.contains("::") => match op.find(name.text)? {
            Some(Symbol::Attr(id)) if is_integer(op.attrs[id.0].ty) => Ok(Dim::Attr(id)),
            Some(symbol) => {
                let ty = op.type_of(symbol);
                op.refuse(name.span, format!("`{name}` is `{ty}`, so it cannot be a dim"))
            }
            None => Ok(Dim::Name(names.iter().position(|it| it.text == name.text).unwrap_or_else(|| {
                names.push(*name);
                names.len() - 1
            }))),
        },
        ExprKind::Binary(operator @ (Add | Sub | Mul | Div), operands) => {
            let operands = [dim(op, &operands[0], names)?, dim(op, &operands[1], names)?];
            Ok(Dim::Arithmetic(*operator, operands.into()))
        }
        _ => op.refuse(
            expr.span,
            "a dim is a name, a whole number from 0, an integer attribute, or `+`, `-`, `*` or `/` of those",
        ),
    }
}

fn is_integer(ty: AttrType) -> bool {
    matches!(ty, AttrType::One(Element::I32 | Element::I64))
}

/// Checks that a call can find every dim, one name at a time, and the outputs' without its optional inputs.
fn check_solvable(
    op: &Header,
    shapes: &Shapes,
    names: &[Name],
    written: &[TensorShape],
) -> Checked<()> {
    let inputs = || {
        std::iter::zip(&op.inputs, &shapes.inputs)
            .filter_map(|(it, shape)| Some((it, shape.as_ref()?)))
    };
    let required = || inputs().filter(|(input, _)| !input.ty.optional).map(|(_, shape)| shape);
    let solve = |dims: Vec<&Dim>| {
        let mut is_known = vec![false; names.len()];
        let only_unknown = |dim: &&Dim, is_known: &[bool]| {
            let unknown: Vec<_> = dim.names().into_iter().filter(|&it| !is_known[it]).collect();
            <[usize; 1]>::try_from(unknown).ok()
        };
        while let Some([name]) = dims.iter().find_map(|dim| only_unknown(dim, &is_known)) {
            is_known[name] = true;
        }
        is_known
    };
    let always = solve(required().flat_map(|shape| &shape.dims).collect());
    let with_all = solve(inputs().flat_map(|(_, shape)| &shape.dims).collect());
    let in_outputs: Vec<_> =
        shapes.outputs.iter().flat_map(|it| &it.dims).flat_map(Dim::names).collect();
    all(names.iter().enumerate().map(|(index, name)| {
        let fault = match (with_all[index], always[index] || !in_outputs.contains(&index)) {
            (true, true) => return Ok(()),
            (true, false) => "only an optional input gives the dim",
            (false, _) => "no input gives the dim",
        };
        let known = names.iter().zip(&always).filter(|it| *it.1).map(|it| it.0.text);
        let near =
            crate::near::nearest(name.text, known.chain(op.attrs.iter().map(|it| &*it.name)));
        Err(op.report.problem(Problem::new(name.span, format!("{fault} `{name}`")).suggest(near)))
    }))?;

    let is_output =
        |it: &&TensorShape| op.outputs.iter().any(|output| output.name == it.tensor.text);
    match written.iter().filter(is_output).find(|it| it.has_leading) {
        Some(TensorShape { tensor, .. }) if !required().any(|shape| shape.has_leading) => op
            .refuse(
                tensor.span,
                format!("`{tensor}` starts with `...`, but no required input does"),
            ),
        _ => Ok(()),
    }
}

fn check_rows(op: &Header, shapes: &Shapes, rows: &syntax::Rows) -> Checked<Rows> {
    let attr = |name: Name, what: &str, fits: fn(AttrType) -> bool| -> Checked<AttrId> {
        match op.resolve(name, Want::Any)? {
            Symbol::Attr(id) if fits(op.attrs[id.0].ty) => Ok(id),
            _ => op.refuse(name.span, format!("`{name}` must be {what}")),
        }
    };
    let axes = attr(rows.axes, "an integer attribute, or a list of integers", |ty| {
        is_integer(ty) || matches!(ty, AttrType::List(Element::I32 | Element::I64))
    });
    let is_bool = |ty| ty == AttrType::One(Element::Bool);
    let keepdim = rows.keepdim.map(|name| attr(name, "a bool attribute", is_bool)).transpose();
    let (axes, keepdim) = (axes?, keepdim?);

    let refuse = |why: &str| op.refuse(rows.axes.span, format!("`rows` cannot be used: {why}"));
    let names = op.inputs.iter().map(|it| &*it.name).chain(op.outputs.iter().map(|it| &*it.name));
    let roles = match shapes.roles(names) {
        Ok(roles) => roles,
        Err(why) => return refuse(&why),
    };
    let fits = |(position, role): (usize, &Option<Role>)| match role {
        None | Some(Role::Element(1)) => true,
        Some(Role::Column(1)) => is_integer(op.attrs[axes.0].ty),
        Some(Role::Row) => position >= op.inputs.len(),
        Some(_) => false,
    };
    if !roles.iter().enumerate().all(fits) {
        return refuse(
            "each input must be `[..., width]`, or with a single axis `[width]`, and each output `[..., width]` or `[...]`",
        );
    }
    Ok(Rows { axes, keepdim })
}
