//! Checks the `infer_meta` and `kernel` keys.

use super::expr::Evaluator;
use super::header::Header;
use super::operand::Operand;
use super::signatures::{Pending, Tables, Use};
use super::{count, selector};
use crate::constant::Constant;
use crate::diagnostics::{Checked, Problem, all, peek};
use crate::limits::MAX_KERNEL_ENTRIES;
use crate::model::{
    DTypeSelector, Expr, KernelCall, KernelEntry, KernelId, Kinds, PlaceSelector, Rule, RuleId,
    Type,
};
use crate::near::nearest;
use crate::syntax::{self, InferMeta, Kernel, Param};

pub(super) struct KernelDraft<'a> {
    rule: RuleDraft<'a>,
    entries: Vec<(Pending<'a>, Option<Kinds>)>,
    data_type: Vec<DTypeSelector>,
    backend: Vec<PlaceSelector>,
}

enum RuleDraft<'a> {
    BuiltIn(Rule, Vec<Expr>),
    Custom(Pending<'a>),
}

impl KernelDraft<'_> {
    pub fn finish(self, tables: &Tables) -> Checked<KernelCall> {
        let Self { rule, entries, data_type, backend } = self;
        let entries = all(entries.into_iter().map(|(call, kinds)| {
            let kernel = KernelId(call.index);
            Ok(KernelEntry { kernel, kinds, args: tables.kernels.arguments(call)? })
        }));
        let (rule, rule_args) = match rule {
            RuleDraft::BuiltIn(rule, args) => (rule, args),
            RuleDraft::Custom(call) => {
                (Rule::Custom(RuleId(call.index)), tables.rules.arguments(call)?)
            }
        };
        Ok(KernelCall { rule, rule_args, entries: entries?, data_type, backend })
    }
}

/// The call under `infer_meta`. It is checked even in an op that has no kernel to need it.
pub(super) fn rule<'a>(op: &'a Header<'a>) -> Checked<Option<Use<'a>>> {
    let Some(InferMeta { func, param, .. }) = peek(&op.entry.infer_meta)? else {
        return Ok(None);
    };
    let args = arguments(op, param)?;
    // Beside `shapes`, a rule only checks, and so gives no outputs.
    let has_shapes = peek(&op.entry.shapes)?.is_some();
    let outputs = op.outputs.iter().filter(|_| !has_shapes).collect();
    Ok((*func)?.map(|name| Use { op, name, args, outputs, kinds: None }))
}

pub(super) fn draft<'a>(
    op: &'a Header<'a>,
    kernel: &'a Kernel<'a>,
    rule: Checked<Option<Use<'a>>>,
    tables: &mut Tables<'a>,
) -> Checked<KernelDraft<'a>> {
    let rule = rule.and_then(|call| match call {
        Some(call) => draft_rule(call, tables),
        None if peek(&op.entry.shapes)?.is_some() => {
            Ok(RuleDraft::BuiltIn(Rule::Shapes, Vec::new()))
        }
        None => Err(op.lacks("an op with a `kernel` needs `shapes` or `infer_meta`")),
    });
    let entries = draft_entries(op, kernel, tables);
    let data_type = selector::data_type(op, &kernel.data_type);
    let backend = selector::backend(op, &kernel.backend);
    selector::layout(op, &kernel.layout)?;
    Ok(KernelDraft { rule: rule?, entries: entries?, data_type: data_type?, backend: backend? })
}

/// What `param` names, or all of the op's arguments without it.
fn arguments(op: &Header, param: &Checked<Option<Vec<Param>>>) -> Checked<Vec<Operand>> {
    let Some(params) = peek(param)? else {
        return Ok(op.arguments().map(|symbol| Operand::argument(op, symbol)).collect());
    };
    let evaluator = Evaluator::of_op(op);
    all(params.iter().map(|param| match param {
        Param::Quoted(text) if op.find(text.text)?.is_none() => {
            Ok(Operand::Const(Constant::Str(text.text.into())))
        }
        Param::Quoted(name)
        | Param::Expr(syntax::Expr { kind: syntax::ExprKind::Name(name), .. }) => {
            evaluator.name(*name)
        }
        Param::Expr(expr) => evaluator.constant(expr).map(Operand::Const),
    }))
}

fn draft_rule<'a>(call: Use<'a>, tables: &mut Tables<'a>) -> Checked<RuleDraft<'a>> {
    let Use { op, name, .. } = call;
    op.sound?;
    let built_in = match name.text {
        "unchanged" => unchanged(&call).map(|args| RuleDraft::BuiltIn(Rule::Unchanged, args)),
        "broadcast" => broadcast(&call).map(|args| RuleDraft::BuiltIn(Rule::Broadcast, args)),
        custom => {
            let near = nearest(custom, ["unchanged", "broadcast"]);
            if near.is_some_and(|near| strsim::osa_distance(near, custom) == 1) {
                let message = format!("`{name}` is not built in, so it names a Rust function");
                op.report.warn(Problem::new(name.span, message).suggest(near));
            }
            return tables.rules.add(call).map(RuleDraft::Custom);
        }
    };
    built_in.map_err(|need| op.report.error(name.span, format!("`{name}` needs {need}")))
}

fn unchanged(call: &Use) -> Result<Vec<Expr>, &'static str> {
    match call.args.first() {
        Some(Operand::Typed(first @ Expr { ty: Type::Tensor(ty), .. })) if !ty.optional => {
            if ty.list && call.outputs.iter().any(|output| !output.ty.list) {
                return Err("every output to be a list, since its first parameter is one");
            }
            Ok(vec![first.clone()])
        }
        _ => Err("a first parameter that is a tensor, and not optional"),
    }
}

fn broadcast(call: &Use) -> Result<Vec<Expr>, &'static str> {
    let tensors: Vec<_> = tensors(&call.args).cloned().collect();
    if tensors.is_empty() { Err("a tensor among its parameters") } else { Ok(tensors) }
}

fn tensors(args: &[Operand]) -> impl Iterator<Item = &Expr> {
    args.iter().filter_map(|arg| match arg {
        Operand::Typed(expr @ Expr { ty: Type::Tensor(_), .. }) => Some(expr),
        _ => None,
    })
}

fn draft_entries<'a>(
    op: &'a Header<'a>,
    kernel: &'a Kernel<'a>,
    tables: &mut Tables<'a>,
) -> Checked<Vec<(Pending<'a>, Option<Kinds>)>> {
    let args = arguments(op, &kernel.param)?;
    let entries = peek(&kernel.func)?;
    if let Some(extra) = entries.get(MAX_KERNEL_ENTRIES) {
        let message = format!("an op may have at most {MAX_KERNEL_ENTRIES} kernels");
        return op.refuse(extra.name.span, message);
    }
    op.sound?;
    let tensors = tensors(&args).count();
    all(entries.iter().enumerate().map(|(at, entry)| {
        if let Some(fault) = kinds_fault(entries, at, [tensors, op.outputs.len()]) {
            return op.refuse(entry.name.span, format!("kernel `{}` {fault}", entry.name));
        }
        let outputs = op.outputs.iter().collect();
        let kinds = entry.kinds.as_ref().filter(|kinds| !kinds.are_dense());
        let call =
            tables.kernels.add(Use { op, name: entry.name, args: args.clone(), outputs, kinds })?;
        Ok((call, entry.kinds.clone()))
    }))
}

fn kinds_fault(entries: &[syntax::KernelEntry], at: usize, tensors: [usize; 2]) -> Option<String> {
    let Some(kinds) = &entries[at].kinds else {
        let fault = "is one of several, so it needs kinds such as `{dense -> dense}`";
        return (entries.len() > 1).then(|| fault.into());
    };
    let counts = [("input", kinds.inputs.len()), ("output", kinds.outputs.len())];
    for ((noun, got), want) in counts.into_iter().zip(tensors) {
        if want != got {
            return Some(format!("has {}, but {} for them", count(want, noun), count(got, "kind")));
        }
    }
    let same_inputs = |other: &Kinds| other.inputs == kinds.inputs;
    let twin = entries[..at].iter().find(|other| other.kinds.as_ref().is_some_and(same_inputs))?;
    Some(format!("takes the same kinds as `{}`, so it would never be chosen", twin.name))
}
