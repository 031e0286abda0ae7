//! Checks one op's call of another.

use super::count;
use super::expr::Evaluator;
use super::header::Header;
use super::ops::Ops;
use crate::diagnostics::{Checked, Reported, all};
use crate::model::{Body, Expr, ExprKind, Type};
use crate::syntax::{Call, Name};

pub(super) fn check(op: &Header, call: &Call, target: &Header) -> Checked<Body> {
    if target.name().ends_with('_') {
        return Err(in_place_target(op, call.name));
    }
    check_arity(op, call, target)?;
    let args = all(target.arguments().enumerate().map(|(at, param)| {
        let ty = target.type_of(param);
        let Some(arg) = call.args.get(at) else {
            return Ok(target.default_of(param).map(|it| Expr { ty, kind: ExprKind::Const(it) }));
        };
        let subject = format!("argument `{}` of `{}`", target.name_of(param), call.name);
        Evaluator::of_op(op).expect(arg, ty, &subject).map(Some)
    }));
    check_outputs(op, call.name, target)?;
    Ok(Body::Invoke { op: target.id, args: args?.into_iter().flatten().collect() })
}

pub(super) fn in_place_target(op: &Header, name: Name) -> Reported {
    op.report.error(name.span, format!("`{name}` works in place, so it cannot be invoked"))
}

/// Checks that a call gives no argument too many, and leaves out only those with defaults.
pub(super) fn check_arity(op: &Header, call: &Call, target: &Header) -> Checked<()> {
    target.sound?;
    let (name, arity) = (call.name, target.arguments().count());
    if let Some(extra) = call.args.get(arity) {
        let takes = count(arity, "argument");
        let message = format!("`{name}` takes {takes}, but is given {}", call.args.len());
        return op.refuse(extra.span, message);
    }
    let mut left_out = target.arguments().skip(call.args.len());
    let missing = left_out.find(|&it| target.default_of(it).is_none()).map(|it| target.name_of(it));
    missing.map_or(Ok(()), |missing| {
        op.refuse(name.span, format!("the call of `{name}` lacks argument `{missing}`"))
    })
}

fn check_outputs(op: &Header, name: Name, target: &Header) -> Checked<()> {
    op.sound?;
    let (ours, theirs) = (op.visible_outputs().count(), target.visible_outputs().count());
    if ours != theirs {
        let message = format!("`{name}` gives {}, but this op has {ours}", count(theirs, "output"));
        return op.refuse(name.span, message);
    }
    all(op.visible_outputs().zip(target.visible_outputs()).map(|(ours, theirs)| {
        let (want, got) = (Type::Tensor(ours.ty), Type::Tensor(theirs.ty));
        if want == got || want == got.with_optional(true) {
            return Ok(());
        }
        let message = format!("output `{}` is `{want}`, but `{name}` gives `{got}`", ours.name);
        op.refuse(name.span, message)
    }))
    .map(drop)
}

/// Reports each ring of ops that invoke each other, once.
pub(super) fn refuse_cycles(ops: &Ops) {
    let target = |op: &Header<'_>| {
        let name = op.entry.invoke.as_ref().ok()?.as_ref()?.name;
        Some((name.span, ops.find(name.text).ok()??))
    };
    // An op invokes at most one other, so a walk ends at an op that some walk has passed.
    let mut passed_by = vec![None; ops.headers.len()];
    for start in &ops.headers {
        let mut op = start;
        while passed_by[op.id.0].is_none() {
            passed_by[op.id.0] = Some(start.id);
            let Some((span, next)) = target(op) else { break };
            if passed_by[next.id.0] == Some(start.id) {
                let message =
                    format!("invoking `{}` leads back to this op, in a cycle", next.name());
                op.report.error(span, message);
            }
            op = next;
        }
    }
}
