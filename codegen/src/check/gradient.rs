//! Checks `backward` and `forward` against each other.

use std::collections::HashMap;

use super::header::Header;
use super::ops::Ops;
use super::{count, types};
use crate::diagnostics::{Checked, Problem, all, peek};
use crate::limits::{MAX_ARGS, MAX_OUTPUTS};
use crate::model::{AttrType, Backward, Callee, Element, Forward, TensorType, Type};
use crate::syntax::{self, Name};

pub(super) fn backward(op: &Header, ops: &Ops) -> Checked<Option<Backward>> {
    let Some(name) = op.entry.backward? else { return Ok(None) };
    let refuse = |why: String| op.refuse(name.span, why);
    if name.text == "derive" {
        return match peek(&op.entry.kernel)? {
            Some(_) => Ok(Some(Backward::Derive)),
            None => refuse("`derive` needs an element-wise or row `kernel`".into()),
        };
    }
    let Some(target) = ops.require(name, "backward", op)? else {
        return Ok(Some(Backward::Undefined(name.text.into())));
    };
    match peek(&target.entry.forward)? {
        None => refuse(format!("`{name}` is not a `backward_op`")),
        // A `forward` that names no op is reported where it stands.
        Some(it) if it.name.text != op.entry.name?.text && ops.find(it.name.text)?.is_some() => {
            refuse(format!("`{name}` is the backward op of `{}`, not of this op", it.name))
        }
        Some(_) => Ok(Some(Backward::Op(target.id))),
    }
}

/// A name in a `forward` signature.
struct Declared<'a> {
    name: Name<'a>,
    ty: Type,
}

pub(super) fn forward(op: &Header, ops: &Ops) -> Checked<Option<Forward>> {
    let Some(forward) = peek(&op.entry.forward)? else { return Ok(None) };
    let target = ops.require(forward.name, "forward", op);
    let [args, outputs] = declare(op, forward)?;
    let callee = match target? {
        Some(target) => {
            target.sound?;
            let real_args: Vec<_> = target.arguments().map(|it| target.type_of(it)).collect();
            let real_outputs: Vec<_> =
                target.outputs.iter().map(|it| Type::Tensor(it.ty)).collect();
            let args_agree = compare(op, forward.name, "argument", &args, &real_args);
            compare(op, forward.name, "output", &outputs, &real_outputs).and(args_agree)?;
            check_names(op, &args, &outputs)?;
            // Paddle's C++ converts, so its specs are not exact here.
            if !op.report.is_interface() {
                let names = args.iter().chain(&outputs).map(|it| it.name.text);
                check_types(op, target, &names.zip([real_args, real_outputs].concat()).collect())?;
            }
            Callee::Op(target.id)
        }
        None => Callee::Named(forward.name.text.into()),
    };
    let (inputs, attrs) = args.into_iter().partition(|arg| matches!(arg.ty, Type::Tensor(_)));
    let [inputs, attrs, outputs] = [inputs, attrs, outputs]
        .map(|group: Vec<Declared>| group.iter().map(|it| it.name.text.into()).collect());
    Ok(Some(Forward { op: callee, inputs, attrs, outputs }))
}

/// The arguments and outputs of a `forward` signature.
fn declare<'a>(op: &Header, forward: &syntax::Forward<'a>) -> Checked<[Vec<Declared<'a>>; 2]> {
    if forward.args.len() > MAX_ARGS || forward.outputs.len() > MAX_OUTPUTS {
        let message =
            format!("an op may have at most {MAX_ARGS} arguments and {MAX_OUTPUTS} outputs");
        return op.refuse(forward.name.span, message);
    }
    let mut seen = HashMap::new();
    let mut declare = |name: Name<'a>, ty: Checked<Type>| match seen.insert(name.text, name.span) {
        Some(first) => {
            let problem = Problem::new(name.span, format!("`forward` declares `{name}` twice"));
            Err(op.report.problem(problem.related(first, "the other is here")))
        }
        None => Ok(Declared { name, ty: ty? }),
    };
    let args =
        all(forward.args.iter().map(|it| declare(it.name, types::resolve(&it.ty, op.report))));
    let outputs = all(forward.outputs.iter().map(|output| {
        declare(output.name, Ok(Type::Tensor(TensorType { list: output.list, optional: false })))
    }));
    Ok([args?, outputs?])
}

/// Compares the arguments or the outputs of a `forward` signature with those of `target`, by position.
fn compare(op: &Header, target: Name, noun: &str, ours: &[Declared], real: &[Type]) -> Checked<()> {
    if ours.len() != real.len() {
        let has = count(real.len(), noun);
        let message = format!("`{target}` has {has}, but `forward` gives it {}", ours.len());
        return op.refuse(target.span, message);
    }
    let real = real.iter().map(|ty| ty.with_optional(false));
    let unlike = ours.iter().zip(real).filter(|(it, real)| !are_alike(it.ty, *real));
    all(unlike.map(|(Declared { name, ty }, real)| {
        op.refuse::<()>(name.span, format!("`{name}` is `{ty}` here, but `{real}` in `{target}`"))
    }))
    .map(drop)
}

/// Paddle writes `Scalar` for `Scalar(int)`, which is an `int` here.
fn are_alike(a: Type, b: Type) -> bool {
    let holds = |scalar: Type, number: Type| {
        scalar == Element::Scalar.into()
            && matches!(number, Type::Attr(AttrType::One(element)) if element != Element::Str)
    };
    a == b || holds(a, b) || holds(b, a)
}

/// Checks that a backward op takes each value in the form that the forward call has it in, and that it gives a
/// list for a list. `known` has the type of each name in `forward`.
fn check_types(op: &Header, target: &Header, known: &HashMap<&str, Type>) -> Checked<()> {
    let find = |name: &str| known.get(name).copied();
    let of_gradient = |name: Name| find(name.text.strip_suffix("_grad")?);
    let check = |name: Name, ty: Type, real: Option<Type>| match real {
        Some(real)
            if !are_alike(ty.with_optional(false), real.with_optional(false))
                || real.is_optional() && !ty.is_optional() =>
        {
            let target = target.name();
            op.refuse(
                name.span,
                format!("`{name}` is `{ty}` here, but `{target}` makes it `{real}`"),
            )
        }
        _ => Ok(()),
    };
    let taken = peek(&op.entry.args)?.iter().zip(op.arguments());
    let taken = taken.map(|(arg, symbol)| {
        check(arg.name, op.type_of(symbol), find(arg.name.text).or_else(|| of_gradient(arg.name)))
    });
    let given = peek(&op.entry.outputs)?.iter().zip(&op.outputs);
    let given = given.map(|(it, output)| {
        let real = of_gradient(it.name).map(|ty| ty.with_optional(false));
        check(it.name, Type::Tensor(output.ty), real)
    });
    all(taken.chain(given)).map(drop)
}

/// Checks that a backward op takes only what the forward call can give it,
/// and gives only gradients of that call's inputs.
fn check_names(op: &Header, args: &[Declared], outputs: &[Declared]) -> Checked<()> {
    op.sound?;
    let is_tensor = |it: &&Declared| matches!(it.ty, Type::Tensor(_));
    let plain = |it: &Declared| it.name.text.to_owned();
    let gradient = |it: &Declared| format!("{}_grad", it.name);
    let available: Vec<_> =
        args.iter().chain(outputs).map(plain).chain(outputs.iter().map(gradient)).collect();
    let wanted: Vec<_> = args.iter().filter(is_tensor).map(gradient).collect();
    let among = |name: Name, names: &[String], what: &str| {
        if names.iter().any(|known| known == name.text) {
            return Ok(());
        }
        let problem = Problem::new(name.span, format!("`{name}` is not {what}"));
        Err(op.report.problem(problem.choices(name.text, names.iter().map(String::as_str))))
    };
    let taken = peek(&op.entry.args)?.iter().filter(|arg| arg.default.is_none());
    let given = peek(&op.entry.outputs)?.iter().zip(&op.outputs).filter(|(_, it)| !it.intermediate);
    let taken = taken
        .map(|arg| among(arg.name, &available, "a name in `forward`, or an output's gradient"));
    let given =
        given.map(|(it, _)| among(it.name, &wanted, "the gradient of an input in `forward`"));
    all(taken.chain(given)).map(drop)
}
