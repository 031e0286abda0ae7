//! A spec's names as Rust identifiers.

use proc_macro2::{Ident, Span};

use crate::model::rust_name;

/// Those of every edition, since the code is compiled in the user's.
const KEYWORDS: &[&str] = &[
    "abstract", "as", "async", "await", "become", "box", "break", "const", "continue", "do", "dyn",
    "else", "enum", "extern", "false", "final", "fn", "for", "gen", "if", "impl", "in", "let",
    "loop", "macro", "match", "mod", "move", "mut", "override", "priv", "pub", "ref", "return",
    "static", "struct", "trait", "true", "try", "type", "typeof", "unsafe", "unsized", "use",
    "virtual", "where", "while", "yield",
];

pub(super) fn ident(name: &str) -> Ident {
    let name = rust_name(name);
    if KEYWORDS.contains(&&*name) {
        Ident::new_raw(&name, Span::call_site())
    } else {
        Ident::new(&name, Span::call_site())
    }
}

/// The setter of an attribute with a default, which shares a namespace with `call` and `call_`.
pub(super) fn setter(name: &str) -> Ident {
    let stem = name.trim_end_matches('_');
    if stem == "call" { ident(&format!("{name}__")) } else { ident(name) }
}
