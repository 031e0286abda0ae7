//! Reads the keys `shapes` and `rows`.

use std::collections::HashMap;

use super::fields::{Fields, ROWS, repeated_key};
use super::parser::Parser;
use super::{Expr, ExprKind, Name};
use crate::constant::Constant;
use crate::diagnostics::{Checked, Reporter, all};
use crate::limits::MAX_RANK;
use crate::yaml::{Data, Node};

/// `x: [..., 2 * half]`
pub(crate) struct TensorShape<'a> {
    pub tensor: Name<'a>,
    pub has_leading: bool,
    pub dims: Vec<Expr<'a>>,
}

/// `{axes: axes, keepdim: keepdim}`
pub(crate) struct Rows<'a> {
    pub axes: Name<'a>,
    pub keepdim: Option<Name<'a>>,
}

pub(super) fn shapes<'a>(node: &'a Node, report: Reporter<'a>) -> Checked<Vec<TensorShape<'a>>> {
    let mut keys = HashMap::new();
    all(node.map("shapes such as `{x: [..., width]}`", report)?.iter().map(|(key, value)| {
        if let Some(first) = keys.insert(&key.value, key) {
            return Err(report.problem(repeated_key(key, first)));
        }
        let items = value.list("a list of dims, such as `[..., width]`", report)?;
        if let Some(extra) = items.get(MAX_RANK) {
            return Err(
                report.error(extra.span, format!("a shape may have at most {MAX_RANK} dims"))
            );
        }
        let has_leading = items.first().is_some_and(is_ellipsis);
        let dims = all(items[usize::from(has_leading)..].iter().map(|item| dim(item, report)))?;
        Ok(TensorShape { tensor: Name { text: &key.value, span: key.span() }, has_leading, dims })
    }))
}

fn is_ellipsis(node: &Node) -> bool {
    matches!(&node.data, Data::Text(text) if matches!(&*text.value, "..." | "\u{2026}"))
}

fn dim<'a>(node: &'a Node, report: Reporter<'a>) -> Checked<Expr<'a>> {
    match &node.data {
        _ if is_ellipsis(node) => {
            Err(report.error(node.span, "`...` can only come first in a shape"))
        }
        Data::Int(size) => Ok(Expr::new(ExprKind::Literal(Constant::Int(*size)), node.span)),
        Data::Text(text) => Parser::parse(text, report, Parser::expr),
        _ => Err(node.expected("a dim, such as `width`, `3` or `2 * half`", report)),
    }
}

pub(super) fn rows<'a>(node: &'a Node, report: Reporter<'a>) -> Checked<Rows<'a>> {
    let fields = Fields::read(node, &ROWS, report)?;
    let axes = fields.required_value("axes", "the name of an attribute", Parser::name);
    let keepdim = fields.value("keepdim", Parser::name);
    Ok(Rows { axes: axes?, keepdim: keepdim? })
}
