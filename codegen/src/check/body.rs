//! Decides what an op runs: its kernel, what it invokes, or else its composite.

use super::expr::Evaluator;
use super::header::{Header, Symbol, Want};
use super::invoke;
use super::kernel::{self, KernelDraft};
use super::operand::Operand;
use super::ops::Ops;
use super::signatures::{Pending, Tables, Use};
use crate::constant::named_constant;
use crate::diagnostics::{Checked, Problem, all, peek};
use crate::model::{Body, Composite, Element, Expr, ExprKind, FunctionId, Value};
use crate::syntax::{self, Call, Name};

pub(super) struct Draft<'a> {
    pub body: Checked<BodyDraft<'a>>,
    pub composite: Checked<Option<Composite>>,
}

/// A body whose arguments may still wait for their signature to become final.
pub(super) enum BodyDraft<'a> {
    Kernel(KernelDraft<'a>),
    Function(Pending<'a>),
    Done(Body),
}

impl BodyDraft<'_> {
    pub fn finish(self, tables: &Tables) -> Checked<Body> {
        match self {
            Self::Kernel(kernel) => kernel.finish(tables).map(Body::Kernel),
            Self::Function(call) => Ok(Body::Function {
                function: FunctionId(call.index),
                args: tables.functions.arguments(call)?,
            }),
            Self::Done(body) => Ok(body),
        }
    }
}

pub(super) fn draft<'a>(op: &'a Header<'a>, ops: &Ops, tables: &mut Tables<'a>) -> Draft<'a> {
    let undeclared = |name: Name| op.report.undefined(op.undeclared(name, Want::Any));
    let call = peek(&op.entry.composite)
        .and_then(|it| it.as_ref().map(|it| function_call(op, it, undeclared)).transpose());
    Draft {
        body: choose(op, ops, &call, tables),
        composite: call.and_then(|call| call.map(describe_composite).transpose()),
    }
}

fn choose<'a>(
    op: &'a Header<'a>,
    ops: &Ops,
    composite: &Checked<Option<Use<'a>>>,
    tables: &mut Tables<'a>,
) -> Checked<BodyDraft<'a>> {
    let rule = kernel::rule(op);
    let function = match (peek(&op.entry.kernel)?, peek(&op.entry.invoke)?) {
        (Some(_), Some(call)) => {
            return op.refuse(call.name.span, "an op has `kernel` or `invoke`, not both");
        }
        (Some(kernel), None) => {
            return kernel::draft(op, kernel, rule, tables).map(BodyDraft::Kernel);
        }
        (None, Some(call)) => match ops.find(call.name.text)? {
            Some(target) => return invoke::check(op, call, target).map(BodyDraft::Done),
            None => invoked_function(op, call, ops)?,
        },
        (None, None) => match peek(composite)? {
            Some(call) => call.clone(),
            None => return Err(op.lacks("an op needs `kernel`, `invoke` or `composite`")),
        },
    };
    tables.functions.add(function).map(BodyDraft::Function)
}

fn invoked_function<'a>(op: &'a Header<'a>, call: &Call<'a>, ops: &Ops) -> Checked<Use<'a>> {
    let name = call.name;
    if let Some(base) = name.text.strip_suffix('_')
        && ops.find(base)?.is_some_and(Header::has_in_place)
    {
        return Err(invoke::in_place_target(op, name));
    }
    if let Some(near) = ops.near(name, op) {
        let message = format!("`{name}` is no op, so `invoke` calls a hand-written function");
        op.report.warn(Problem::new(name.span, message).suggest(Some(near)));
    }
    function_call(op, call, |name| Err(op.report.problem(op.undeclared(name, Want::Any))))
}

/// A call of a hand-written function. It returns the outputs that Paddle's C++ takes as arguments.
fn function_call<'a>(
    op: &'a Header<'a>,
    call: &Call<'a>,
    undeclared: impl Fn(Name) -> Checked<()>,
) -> Checked<Use<'a>> {
    let args = all(call.args.iter().map(|arg| {
        if let syntax::ExprKind::Name(name) = arg.kind {
            let is_constant = name.text.contains("::") || named_constant(name.text).is_some();
            match op.find(name.text)? {
                Some(Symbol::Output(_)) => return Ok(None),
                None if !is_constant => return undeclared(name).map(|()| None),
                _ => {}
            }
        }
        Evaluator::of_op(op).operand(arg).map(Some)
    }))?;
    let args: Vec<Operand> = args.into_iter().flatten().collect();
    Ok(Use { op, name: call.name, args, outputs: op.visible_outputs().collect(), kinds: None })
}

fn describe_composite(Use { op, name, args, .. }: Use) -> Checked<Composite> {
    let args = all(args.into_iter().map(|arg| {
        let ty = arg.natural_type();
        arg.convert(ty).map_err(|mismatch| {
            op.report.error(name.span, mismatch.describe(&format!("an argument of `{name}`"), &ty))
        })
    }));
    Ok(Composite { name: name.text.into(), location: op.report.locate(name.span), args: args? })
}

/// The length of each output.
pub(super) fn lengths(op: &Header) -> Checked<Vec<Option<Expr>>> {
    all(peek(&op.entry.outputs)?.iter().map(|output| length(op, output)))
}

fn length(op: &Header, output: &syntax::Output) -> Checked<Option<Expr>> {
    let name = output.name;
    let Some(length) = &output.length else {
        if output.list && peek(&op.entry.kernel)?.is_some() {
            let problem = Problem::new(name.span, format!("list output `{name}` needs a length"));
            let help = format!("write `Tensor[]({name}){{length}}`");
            return Err(op.report.problem(problem.help(help)));
        }
        return Ok(None);
    };
    if !output.list {
        return op.refuse(length.span, format!("`{name}` is no list, so it has no length"));
    }
    let subject = format!("the length of `{name}`");
    let expr = Evaluator::of_op(op).expect(length, Element::I64.into(), &subject)?;
    match expr.kind {
        ExprKind::Const(Value::I64(..0)) => op.refuse(length.span, subject + " is negative"),
        _ => Ok(Some(expr)),
    }
}
