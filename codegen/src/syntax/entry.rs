//! Reads each entry of a file, key by key.

use super::fields::{DATA_TRANSFORM, ENTRY, Fields, INFER_META, KERNEL};
use super::parser::{Parser, Rule};
use super::shapes::{self, Rows, TensorShape};
use super::{Alias, Arg, Call, Expr, ExprKind, Forward, KernelEntry, Name, Output, Param};
use crate::constant::Constant;
use crate::diagnostics::{Checked, Reporter, all, peek};
use crate::yaml::{Data, Node};

/// One op. A key that is absent is `None` or empty; one that is faulty is an `Err`.
pub(crate) struct Entry<'a> {
    pub name: Checked<Name<'a>>,
    /// Reports under this op's name.
    pub report: Reporter<'a>,
    /// The entry has an unknown key, which may be the one that seems to be missing.
    pub stray: Checked<()>,
    pub doc: Checked<Option<&'a str>>,
    pub args: Checked<Vec<Arg<'a>>>,
    pub outputs: Checked<Vec<Output<'a>>>,
    pub optional: Checked<Vec<Name<'a>>>,
    pub intermediate: Checked<Vec<Name<'a>>>,
    pub no_need_buffer: Checked<Vec<Name<'a>>>,
    pub skip_transform: Checked<Vec<Name<'a>>>,
    pub support_trans_dtype: Checked<Vec<Name<'a>>>,
    pub inplace: Checked<Vec<Alias<'a>>>,
    pub view: Checked<Vec<Alias<'a>>>,
    pub traits: Checked<Vec<Name<'a>>>,
    pub autocast: Checked<Option<Name<'a>>>,
    pub shapes: Checked<Option<Vec<TensorShape<'a>>>>,
    pub rows: Checked<Option<Rows<'a>>>,
    pub infer_meta: Checked<Option<InferMeta<'a>>>,
    pub kernel: Checked<Option<Kernel<'a>>>,
    pub invoke: Checked<Option<Call<'a>>>,
    pub composite: Checked<Option<Call<'a>>>,
    pub backward: Checked<Option<Name<'a>>>,
    /// Present exactly in a `backward_op`.
    pub forward: Checked<Option<Forward<'a>>>,
    pub fuses: Checked<Vec<Call<'a>>>,
    /// Only the op's types tell how to read these.
    pub samples: Checked<&'a [Node]>,
}

pub(crate) struct InferMeta<'a> {
    /// Only an op with `shapes` may lack it.
    pub func: Checked<Option<Name<'a>>>,
    pub param: Checked<Option<Vec<Param<'a>>>>,
    pub spmd_rule: Checked<Option<Name<'a>>>,
}

pub(crate) struct Kernel<'a> {
    pub func: Checked<Vec<KernelEntry<'a>>>,
    pub param: Checked<Option<Vec<Param<'a>>>>,
    pub data_type: Checked<Option<Expr<'a>>>,
    pub backend: Checked<Option<Expr<'a>>>,
    pub layout: Checked<Option<Expr<'a>>>,
}

/// The entries of one YAML document.
pub(crate) fn entries<'a>(document: &'a Node, report: Reporter<'a>) -> Vec<Checked<Entry<'a>>> {
    match &document.data {
        Data::Null => Vec::new(),
        Data::List(nodes) => nodes.iter().map(|node| entry(node, report)).collect(),
        _ => vec![Err(document.expected("a list of ops, each starting with `- op:`", report))],
    }
}

fn entry<'a>(node: &'a Node, report: Reporter<'a>) -> Checked<Entry<'a>> {
    let name = entry_name(node, report);
    let report = name.and_then(Result::ok).map_or(report, |name| report.in_op(name.text));
    let fields = Fields::read(node, &ENTRY, report)?;
    let transform =
        fields.optional("data_transform", |it| Fields::read(it, &DATA_TRANSFORM, report));
    let flagged = |key| match peek(&transform)? {
        Some(transform) => transform.items(key, Parser::name),
        None => Ok(Vec::new()),
    };
    let samples = fields.optional("samples", |node| node.list("a list of samples", report));
    let has_shapes = !matches!(fields.get("shapes"), Ok(None));
    // Only their form is checked; a mistake in them stops the build all the same.
    let _ = fields.items("interfaces", Parser::path);
    let _ = fields.optional("support_dygraph_mode", |node| match node.data {
        Data::Bool(_) => Ok(()),
        _ => Err(node.expected("`true` or `false`", report)),
    });
    Ok(Entry {
        name: name.unwrap_or_else(|| Err(fields.missing("`op` or `backward_op`"))),
        report,
        stray: fields.stray,
        doc: fields.optional("doc", |node| Ok(node.text("text under `doc`", report)?.value.trim())),
        args: fields.required_value("args", "arguments in parentheses", Parser::args),
        outputs: fields.required("output").and_then(|_| fields.items("output", Parser::output)),
        optional: fields.items("optional", Parser::name),
        intermediate: fields.items("intermediate", Parser::name),
        no_need_buffer: fields.items("no_need_buffer", Parser::name),
        skip_transform: flagged("skip_transform"),
        support_trans_dtype: flagged("support_trans_dtype"),
        inplace: fields.items("inplace", Parser::alias),
        view: fields.items("view", Parser::alias),
        traits: fields.items("traits", Parser::path),
        autocast: fields.value("autocast", Parser::name),
        shapes: fields.optional("shapes", |node| shapes::shapes(node, report)),
        rows: fields.optional("rows", |node| shapes::rows(node, report)),
        infer_meta: fields.optional("infer_meta", |node| infer_meta(node, has_shapes, report)),
        kernel: fields.optional("kernel", |node| kernel(node, report)),
        invoke: fields.value("invoke", Parser::call),
        composite: fields.value("composite", Parser::composite),
        backward: fields.value("backward", Parser::name),
        forward: forward(&fields),
        fuses: fields.items("fuses", Parser::call),
        samples: samples.map(Option::unwrap_or_default),
    })
}

/// The name is read ahead of the other keys, since every message about them cites it.
fn entry_name<'a>(node: &'a Node, report: Reporter<'a>) -> Option<Checked<Name<'a>>> {
    let Data::Map(entries) = &node.data else {
        return None;
    };
    let (_, name) = entries.iter().find(|(key, _)| matches!(&*key.value, "op" | "backward_op"))?;
    Some(name.text("the op's name", report).and_then(|it| Parser::parse(it, report, Parser::name)))
}

fn forward<'a>(fields: &Fields<'a>) -> Checked<Option<Forward<'a>>> {
    let refuse = |node: &Node, why| Err(fields.report.error(node.span, why));
    match (fields.get("op")?, fields.get("backward_op")?, fields.get("forward")?) {
        (Some(_), Some(name), _) => refuse(name, "an entry has `op` or `backward_op`, not both"),
        (Some(_), None, Some(forward)) => refuse(forward, "only a `backward_op` has a `forward`"),
        (None, Some(_), None) => Err(fields.missing("`forward`, since it is a `backward_op`")),
        _ => fields.value("forward", Parser::forward),
    }
}

fn infer_meta<'a>(
    node: &'a Node,
    has_shapes: bool,
    report: Reporter<'a>,
) -> Checked<InferMeta<'a>> {
    let fields = Fields::read(node, &INFER_META, report)?;
    let _ = fields.items("local_shape", Parser::name);
    let _ = fields.items("global_shape", Parser::name);
    Ok(InferMeta {
        func: match has_shapes {
            true => fields.value("func", Parser::path),
            false => {
                fields.required_value("func", "the name of a shape rule", Parser::path).map(Some)
            }
        },
        param: fields.optional("param", |node| params(node, report)),
        spmd_rule: fields.value("spmd_rule", Parser::path),
    })
}

fn kernel<'a>(node: &'a Node, report: Reporter<'a>) -> Checked<Kernel<'a>> {
    let fields = Fields::read(node, &KERNEL, report)?;
    let entries = |node: &'a Node| {
        Parser::parse(node.text("the name of a kernel", report)?, report, Parser::kernel_entries)
    };
    Ok(Kernel {
        func: fields.required("func").and_then(|node| match flatten(node, entries)? {
            none if none.is_empty() => Err(node.expected("the name of a kernel", report)),
            entries => Ok(entries),
        }),
        param: fields.optional("param", |node| params(node, report)),
        data_type: fields.value("data_type", Parser::expr),
        backend: fields.value("backend", Parser::expr),
        layout: fields.value("layout", Parser::expr),
    })
}

fn params<'a>(node: &'a Node, report: Reporter<'a>) -> Checked<Vec<Param<'a>>> {
    let is_list = matches!(node.data, Data::List(_));
    flatten(node, |item| {
        let literal = |it| Ok(vec![Param::Expr(Expr::new(ExprKind::Literal(it), item.span))]);
        match &item.data {
            Data::Bool(value) => literal(Constant::Bool(*value)),
            Data::Int(value) => literal(Constant::Int(*value)),
            Data::Float(value) => literal(Constant::Float(*value)),
            Data::Text(text) if is_list && text.quoted && !text.value.starts_with('"') => {
                Ok(vec![Param::Quoted(Name { text: &text.value, span: item.span })])
            }
            Data::Text(text) => Parser::parse(text, report, |parser: &mut Parser<'a>| {
                parser.list(|parser: &mut Parser<'a>| parser.expr().map(Param::Expr), "")
            }),
            _ => Err(item.expected("an argument's name or a literal", report)),
        }
    })
}

/// Reads a value, or each item of a YAML list, so that `a, b` and `[a, b]` are the same.
fn flatten<'a, T>(node: &'a Node, read: impl Fn(&'a Node) -> Checked<Vec<T>>) -> Checked<Vec<T>> {
    match &node.data {
        Data::List(items) => Ok(all(items.iter().map(read))?.into_iter().flatten().collect()),
        _ => read(node),
    }
}

impl<'a> Fields<'a> {
    pub(super) fn value<T>(&self, key: &str, rule: impl Rule<'a, T>) -> Checked<Option<T>> {
        self.optional(key, |node| self.parse(key, node, rule))
    }

    pub(super) fn required_value<T>(
        &self,
        key: &str,
        what: &str,
        rule: impl Rule<'a, T>,
    ) -> Checked<T> {
        Parser::parse(self.required(key)?.text(what, self.report)?, self.report, rule)
    }

    fn items<T>(&self, key: &str, item: impl Rule<'a, T>) -> Checked<Vec<T>> {
        let list = |parser: &mut Parser<'a>| parser.list(&item, "");
        let items = self.optional(key, |node| flatten(node, |node| self.parse(key, node, list)));
        items.map(Option::unwrap_or_default)
    }

    fn parse<T>(&self, key: &str, node: &'a Node, rule: impl Rule<'a, T>) -> Checked<T> {
        let text = node.text(&format!("text under `{key}`"), self.report)?;
        Parser::parse(text, self.report, rule)
    }
}
