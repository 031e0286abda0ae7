//! Merges the uses of a kernel, shape rule or function into one signature.

use std::borrow::Cow;
use std::collections::HashMap;

use super::count;
use super::header::{Header, Symbol};
use super::operand::Operand;
use crate::diagnostics::{Checked, Problem, Reported, all};
use crate::limits::MAX_ARGS;
use crate::model::{
    Expr, ExprKind, Kinds, Output, Param, Signature, SignatureOutput, Type, rust_name,
};
use crate::source::Span;
use crate::syntax::Name;

pub(super) struct Tables<'a> {
    pub kernels: Table<'a>,
    pub rules: Table<'a>,
    pub functions: Table<'a>,
}

impl Tables<'_> {
    pub fn new() -> Self {
        let table = |noun| Table { noun, by_name: HashMap::new(), shared: Vec::new() };
        Self { kernels: table("kernel"), rules: table("shape rule"), functions: table("function") }
    }
}

/// One op's call of a name.
#[derive(Clone)]
pub(super) struct Use<'a> {
    pub op: &'a Header<'a>,
    pub name: Name<'a>,
    pub args: Vec<Operand>,
    pub outputs: Vec<&'a Output>,
    /// `None` unless it is of a kernel with a tensor that is not dense.
    pub kinds: Option<&'a Kinds>,
}

/// A use that agrees with those before it. Later ones can still change the signature.
pub(super) struct Pending<'a> {
    pub index: usize,
    call: Use<'a>,
}

pub(super) struct Table<'a> {
    noun: &'static str,
    /// By name in Rust.
    by_name: HashMap<Cow<'a, str>, usize>,
    shared: Vec<Shared<'a>>,
}

struct Shared<'a> {
    signature: Signature,
    first: Origin<'a>,
    /// For each parameter, the use that gave it its type. Constants leave the type open.
    typed_by: Vec<Option<Origin<'a>>>,
}

#[derive(Clone, Copy)]
struct Origin<'a> {
    op: &'a str,
    span: Span,
}

impl<'a> Table<'a> {
    pub fn add(&mut self, call: Use<'a>) -> Checked<Pending<'a>> {
        call.op.sound?;
        let Use { op, name, .. } = call;
        if call.args.len() > MAX_ARGS {
            let message = format!("a call may have at most {MAX_ARGS} arguments");
            return op.refuse(name.span, message);
        }
        let next = self.shared.len();
        let index = *self.by_name.entry(rust_name(name.text)).or_insert(next);
        match self.shared.get_mut(index) {
            Some(shared) => shared.merge(&call, self.noun)?,
            None => self.shared.push(Shared::new(&call)),
        }
        Ok(Pending { index, call })
    }

    /// The arguments of a use, in the types of the final signature.
    pub fn arguments(&self, Pending { index, call }: Pending) -> Checked<Vec<Expr>> {
        let shared = &self.shared[index];
        let params = shared.signature.params.iter().zip(&shared.typed_by);
        all(call.args.iter().zip(params).enumerate().map(|(at, (arg, (param, &origin)))| {
            arg.clone().convert(param.ty).map_err(|mismatch| {
                let detail = mismatch.describe(&format!("argument {}", at + 1), &param.ty);
                call.disagrees(self.noun, origin.unwrap_or(shared.first), &detail)
            })
        }))
    }

    pub fn into_signatures(self) -> Vec<Signature> {
        self.shared.into_iter().map(|shared| shared.signature).collect()
    }
}

impl<'a> Use<'a> {
    fn origin(&self) -> Origin<'a> {
        Origin { op: self.op.name(), span: self.name.span }
    }

    fn disagrees(&self, noun: &str, other: Origin, detail: &str) -> Reported {
        let Self { op, name, .. } = self;
        if other.span == name.span && other.op == op.name() {
            return op.report.error(name.span, format!("in the call of `{name}`, {detail}"));
        }
        let message = format!("{noun} `{name}` is shared with op `{}`, so {detail}", other.op);
        op.report
            .problem(Problem::new(name.span, message).related(other.span, "the other use is here"))
    }

    /// A name for each argument that is distinct from all the others, and from the outputs.
    fn param_names(&self) -> Vec<String> {
        let mut names: Vec<String> = Vec::new();
        for (at, arg) in self.args.iter().enumerate() {
            let own = match arg {
                Operand::Typed(Expr { kind: ExprKind::Input(id), .. }) => Some(Symbol::Input(*id)),
                Operand::Typed(Expr { kind: ExprKind::Attr(id), .. }) => Some(Symbol::Attr(*id)),
                _ => None,
            };
            let own = own.map(|it| self.op.name_of(it)).filter(|&it| names.iter().all(|n| n != it));
            names.push(own.map_or_else(|| self.made_up_name(at), String::from));
        }
        names
    }

    fn made_up_name(&self, position: usize) -> String {
        let mut name = format!("arg{}", position + 1);
        while let Ok(Some(_)) = self.op.find(&name) {
            name.push('_');
        }
        name
    }
}

impl<'a> Shared<'a> {
    fn new(call: &Use<'a>) -> Self {
        let params = call.param_names().into_iter().zip(&call.args);
        let outputs = call.outputs.iter().map(|output| SignatureOutput {
            name: output.name.clone(),
            ty: output.ty,
            view: output.view_of.is_some(),
        });
        let signature = Signature {
            name: call.name.text.into(),
            location: call.op.report.locate(call.name.span),
            ops: vec![call.op.id],
            params: params.map(|(name, arg)| Param { name, ty: arg.natural_type() }).collect(),
            outputs: outputs.collect(),
            kinds: call.kinds.cloned(),
            names_agree: true,
        };
        let first = call.origin();
        let typed_by = call.args.iter().map(|it| matches!(it, Operand::Typed(_)).then_some(first));
        Self { signature, first, typed_by: typed_by.collect() }
    }

    fn merge(&mut self, call: &Use<'a>, noun: &str) -> Checked<()> {
        let Use { op, name, .. } = call;
        if self.signature.name != name.text {
            let message = format!("`{name}` and `{}` are one name in Rust", self.signature.name);
            let problem = Problem::new(name.span, message);
            return Err(op.report.problem(problem.related(self.first.span, "the other is here")));
        }
        if let Some((origin, detail)) = self.disagreement(call) {
            return Err(call.disagrees(noun, origin, &detail));
        }
        self.merge_params(call);
        for (merged, output) in self.signature.outputs.iter_mut().zip(&call.outputs) {
            merged.ty.optional |= output.ty.optional;
            merged.view &= output.view_of.is_some();
            self.signature.names_agree &= merged.name == output.name;
        }
        if self.signature.ops.last() != Some(&op.id) {
            self.signature.ops.push(op.id);
        }
        Ok(())
    }

    fn merge_params(&mut self, call: &Use<'a>) {
        for (at, (arg, name)) in call.args.iter().zip(call.param_names()).enumerate() {
            let param = &mut self.signature.params[at];
            let optional = param.ty.is_optional() || arg.natural_type().is_optional();
            if let (Operand::Typed(expr), None) = (arg, self.typed_by[at]) {
                (param.ty, self.typed_by[at]) = (expr.ty, Some(call.origin()));
            }
            param.ty = param.ty.with_optional(optional);
            self.signature.names_agree &= param.name == name;
        }
    }

    /// The first way in which `call` differs, and from which use.
    fn disagreement(&self, call: &Use) -> Option<(Origin<'a>, String)> {
        let Signature { params, outputs, .. } = &self.signature;
        let counts = [
            ("argument", params.len(), call.args.len()),
            ("output", outputs.len(), call.outputs.len()),
        ];
        if let Some((noun, want, got)) = counts.into_iter().find(|(_, want, got)| want != got) {
            return Some((self.first, format!("it must have {}, not {got}", count(want, noun))));
        }
        if self.signature.kinds.as_ref() != call.kinds {
            let spell =
                |kinds: Option<&Kinds>| kinds.map_or("all dense".into(), |it| format!("`{it}`"));
            let (want, got) = (spell(self.signature.kinds.as_ref()), spell(call.kinds));
            return Some((self.first, format!("its kinds must be {want}, but they are {got}")));
        }
        let differ = |noun: &str, at: usize, want: Type, got: Type| {
            let (want, got) = (want.with_optional(false), got.with_optional(false));
            (want != got).then(|| format!("{noun} {} must be `{want}`, but it is `{got}`", at + 1))
        };
        for (at, arg) in call.args.iter().enumerate() {
            if let (Operand::Typed(expr), Some(origin)) = (arg, self.typed_by[at])
                && let Some(detail) = differ("argument", at, params[at].ty, expr.ty)
            {
                return Some((origin, detail));
            }
        }
        let detail = outputs.iter().zip(&call.outputs).enumerate().find_map(|(at, (want, got))| {
            differ("output", at, Type::Tensor(want.ty), Type::Tensor(got.ty))
        });
        Some((self.first, detail?))
    }
}
