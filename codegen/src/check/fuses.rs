//! Checks the pattern of calls that a fused op replaces.

use std::cmp::Reverse;

use super::count;
use super::expr::Evaluator;
use super::header::{Header, Symbol};
use super::invoke::check_arity;
use super::operand::Operand;
use super::ops::Ops;
use crate::diagnostics::{Checked, Problem, all, peek};
use crate::model::{Callee, Expr, ExprKind, Pattern, Type};
use crate::syntax::{self, Call};

pub(super) fn check(op: &Header, ops: &Ops) -> Checked<Option<Pattern>> {
    let written = peek(&op.entry.fuses)?;
    let patterns = all(written.iter().map(|it| call(op, ops, it)))?;
    // The largest pattern holds all others, which are marked in it from the outside in.
    let mut order: Vec<_> = (0..patterns.len()).collect();
    order.sort_by_key(|&output| Reverse(patterns[output].calls()));
    let Some((&first, others)) = order.split_first() else { return Ok(None) };
    let (root, mut pattern) = (&written[first], patterns[first].clone());
    let outputs = op.visible_outputs().count();
    if !others.is_empty() && patterns.len() != outputs {
        let (outputs, found) = (count(outputs, "output"), patterns.len());
        let why = format!(
            "the op has {outputs}, so `fuses` has one pattern for each or one in all, not {found}"
        );
        return op.refuse(written[0].name.span, why);
    }
    for &output in others {
        if patterns[..output].contains(&patterns[output]) || !pattern.holds(&patterns[output]) {
            let why = format!(
                "this pattern must be one of the calls inside that of `{}`, and differ from the others",
                root.name
            );
            return op.refuse(written[output].name.span, why);
        }
        pattern.mark(&patterns[output], output);
    }
    let refuse = |why: String| op.refuse(root.name.span, why);
    if op.name().ends_with('_') {
        return refuse("an op that works only in place cannot fuse others".into());
    }
    let is_named = |argument| match argument {
        Symbol::Output(_) => true,
        Symbol::Input(id) => pattern.holds(&Pattern::Input(id)),
        Symbol::Attr(id) => pattern.holds(&Pattern::Attr(id)),
    };
    let is_required = |it| op.default_of(it).is_none() && !op.type_of(it).is_optional();
    if let Some(missing) = op.arguments().find(|&it| !is_named(it) && is_required(it)) {
        return refuse(format!("the pattern gives no value to argument `{}`", op.name_of(missing)));
    }
    Ok(Some(pattern))
}

fn call(op: &Header, ops: &Ops, call: &Call) -> Checked<Pattern> {
    let name = call.name;
    let Some(target) = ops.find(name.text)? else {
        let args = all(call.args.iter().map(|arg| argument(op, ops, arg, None)));
        if let Some(near) = ops.near(name, op) {
            // Only a warning: `relu` may be a standard op, even beside a `gelu` of this spec.
            let message = format!("`fuses` names `{name}`, which this spec does not define");
            op.report.warn(Problem::new(name.span, message).suggest(Some(near)));
        }
        return Ok(Pattern::Call(Callee::Named(name.text.into()), args?));
    };
    if target.id == op.id {
        return op.refuse(name.span, "an op cannot fuse itself");
    }
    if matches!(target.entry.kernel, Ok(None)) {
        let why = "has no kernel, so a graph holds the calls that it makes; name those";
        return op.refuse(name.span, format!("`{name}` {why}"));
    }
    check_arity(op, call, target)?;
    let args = call.args.iter().zip(target.arguments()).map(|(arg, param)| {
        let subject = format!("argument `{}` of `{name}`", target.name_of(param));
        argument(op, ops, arg, Some((target.type_of(param), &subject)))
    });
    Ok(Pattern::Call(Callee::Op(target.id), all(args)?))
}

/// The type and the description of a parameter, if the callee is known.
type Param<'a> = Option<(Type, &'a str)>;

fn argument(op: &Header, ops: &Ops, arg: &syntax::Expr, param: Param) -> Checked<Pattern> {
    let refuse = |why: String| op.report.error(arg.span, why);
    if let syntax::ExprKind::Call(inner) = &arg.kind {
        return match param {
            None | Some((Type::Tensor(_), _)) => call(op, ops, inner),
            Some((ty, subject)) => {
                Err(refuse(format!("{subject} must be `{ty}`, but it is a call")))
            }
        };
    }
    let mut operand = Evaluator::of_op(op).operand(arg)?;
    let (ty, subject) = param.unwrap_or((operand.natural_type(), "the argument"));
    let leaf = match &mut operand {
        Operand::Typed(Expr { kind: ExprKind::Input(id), ty: found }) => {
            // The pattern only binds the input, so it may be optional where the parameter is not.
            *found = found.with_optional(ty.is_optional());
            Some(Pattern::Input(*id))
        }
        Operand::Typed(Expr { kind: ExprKind::Attr(id), .. }) => Some(Pattern::Attr(*id)),
        _ => None,
    };
    let expr = operand.convert(ty).map_err(|mismatch| refuse(mismatch.describe(subject, &ty)))?;
    if let ExprKind::Const(value) = expr.kind {
        return Ok(Pattern::Literal(value));
    }
    leaf.ok_or_else(|| refuse("a pattern holds only calls, arguments and literals".into()))
}
