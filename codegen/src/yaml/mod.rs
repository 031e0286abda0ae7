//! A YAML tree whose nodes know their places in the file.
//!
//! Aliases and merge keys are already expanded. Repeated keys are kept, for
//! the reader of each map to report.

mod load;
mod screen;
mod text;

pub(crate) use load::load;
pub(crate) use text::Text;

use crate::diagnostics::{Checked, Reported, Reporter};
use crate::source::Span;

pub(crate) struct Node {
    /// The parser gives no place for a list or map, so theirs is that of their first item.
    pub span: Span,
    pub data: Data,
}

pub(crate) enum Data {
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(Text),
    List(Vec<Node>),
    Map(Vec<(Text, Node)>),
}

impl Node {
    /// Reports that this node is not `what` was expected.
    pub fn expected(&self, what: &str, report: Reporter) -> Reported {
        let found = match self.data {
            Data::Null => "no value",
            Data::Bool(_) => "a bool",
            Data::Int(_) | Data::Float(_) => "a number",
            Data::Text(_) => "text",
            Data::List(_) => "a list",
            Data::Map(_) => "a map",
        };
        report.error(self.span, format!("expected {what}, found {found}"))
    }

    pub fn text(&self, what: &str, report: Reporter) -> Checked<&Text> {
        match &self.data {
            Data::Text(text) => Ok(text),
            _ => Err(self.expected(what, report)),
        }
    }

    pub fn list(&self, what: &str, report: Reporter) -> Checked<&[Node]> {
        match &self.data {
            Data::List(items) => Ok(items),
            _ => Err(self.expected(what, report)),
        }
    }

    pub fn map(&self, what: &str, report: Reporter) -> Checked<&[(Text, Node)]> {
        match &self.data {
            Data::Map(entries) => Ok(entries),
            _ => Err(self.expected(what, report)),
        }
    }
}
