//! Doc comments. Text from a spec stays text: rustdoc finds no test, link or HTML in it.

use proc_macro2::TokenStream;
use quote::quote;

use super::names::{ident, setter};
use crate::model::{InputFlag, Op};

pub(super) fn lines(lines: impl IntoIterator<Item = String>) -> TokenStream {
    let lines =
        lines.into_iter().map(|line| if line.is_empty() { line } else { format!(" {line}") });
    quote!(#(#[doc = #lines])*)
}

pub(super) fn of_op(op: &Op) -> TokenStream {
    let written = op.doc.iter().flat_map(|doc| doc.lines().map(escape).chain([String::new()]));
    let flagged = |flag, what: &str| {
        let names =
            op.inputs.iter().filter(|input| input.flag == flag).map(|input| input.name.clone());
        code_list(names).map(|names| format!("{what}: {names}."))
    };
    let defaults = op.attrs.iter().filter(|attr| attr.default.is_some());
    let defaults = defaults.map(|attr| setter(&attr.name).to_string());
    let facts = [
        Some(format!("`{}`, declared at {}.", op.name, escape(&op.location.to_string()))),
        op.is_in_place_only().then(|| format!("It writes to {}.", targets(op))),
        flagged(InputFlag::SupportTransDtype, "Cast where needed"),
        flagged(InputFlag::SkipTransform, "Never cast or moved"),
        code_list(defaults)
            .map(|names| format!("[`with`]({}::with) sets {names}.", ident(&op.name))),
    ];
    lines(written.chain(facts.into_iter().flatten()))
}

pub(super) fn of_in_place_form(op: &Op) -> TokenStream {
    lines([format!("[`{0}`](fn@{0}) in place: it writes to {1}.", ident(&op.name), targets(op))])
}

pub(super) fn targets(op: &Op) -> String {
    code_list(op.outputs.iter().filter_map(|output| Some(op[output.inplace_of?].name.clone())))
        .unwrap_or_default()
}

fn code_list(names: impl Iterator<Item = String>) -> Option<String> {
    names.map(|name| format!("`{name}`")).reduce(|list, name| format!("{list}, {name}"))
}

/// One line of a user's text as Markdown that shows it. Only `code spans` and lists keep a meaning.
fn escape(line: &str) -> String {
    // Four spaces, even after a list marker, would open a code block.
    let line = line.split_whitespace().collect::<Vec<_>>().join(" ");
    let has_spans = line.matches('`').count().is_multiple_of(2) && !line.contains("``");
    let mut in_span = false;
    let mut escaped = String::new();
    for character in line.chars() {
        match character {
            '`' if has_spans => in_span = !in_span,
            '`' | '~' | '\\' | '<' | '[' | ']' | '#' | '*' | '&' if !in_span => escaped.push('\\'),
            // rustc refuses the marks that reorder text, since they can disguise code.
            '\0'..='\x1f' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                escaped.extend(character.escape_unicode());
                continue;
            }
            _ => {}
        }
        escaped.push(character);
    }
    escaped
}
