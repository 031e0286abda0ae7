//! Refuses the files that the YAML parser would misread, or hang on.

use std::collections::HashSet;

use crate::diagnostics::Problem;
use crate::limits::MAX_NESTING;
use crate::source::{FileId, SourceFile, Span};

pub(super) const SAVE_AS_UTF8: &str = "save the file as UTF-8";

pub(super) fn screen(file: &SourceFile, id: FileId) -> Result<(), Problem> {
    let span = |start: usize, len: usize| Span::new(id, start..start + len);
    if file.malformed {
        let start = file.text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0);
        let span = span(start, char::REPLACEMENT_CHARACTER.len_utf8());
        return Err(Problem::new(span, "this is not valid text").help(SAVE_AS_UTF8));
    }
    if let Some(start) = runaway_bracket(&file.text) {
        let message = format!("brackets are nested more than {MAX_NESTING} deep");
        return Err(Problem::new(span(start, 1), message));
    }
    if let Some((start, name)) = ambiguous_anchor(&file.text) {
        let message = format!("the anchor `{name}` is defined twice");
        return Err(Problem::new(span(start, name.len()), message));
    }
    Ok(())
}

/// Finds brackets nested so deep that the parser, whose time is quadratic in
/// the depth, would hang before it refused them.
fn runaway_bracket(text: &str) -> Option<usize> {
    let mut depth = 0_usize;
    text.bytes().enumerate().position(|(at, byte)| {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            // Brackets that prose leaves open must not add up across entries.
            b'\n' if text[at + 1..].starts_with("- ") => depth = 0,
            _ => {}
        }
        depth > 16 * MAX_NESTING
    })
}

/// Finds an anchor that is in use and is defined a second time. The parser
/// would resolve its aliases to whichever anchor is defined next.
fn ambiguous_anchor(text: &str) -> Option<(usize, &str)> {
    let used: HashSet<_> = marked_names(text, '*').map(|(_, name)| name).collect();
    let mut defined = HashSet::new();
    marked_names(text, '&').find(|&(_, name)| used.contains(name) && !defined.insert(name))
}

/// Each name that follows `mark` where a value can start, and its offset.
fn marked_names(text: &str, mark: char) -> impl Iterator<Item = (usize, &str)> {
    text.match_indices(mark).filter_map(|(at, _)| {
        let before = text[..at].trim_end();
        let rest = &text[at + 1..];
        let len = rest.find(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c));
        let name = &rest[..len.unwrap_or(rest.len())];
        let in_comment = || {
            // A comment's `#` is looked for only nearby, which keeps long lines linear.
            before
                .bytes()
                .rev()
                .take(200)
                .take_while(|&byte| byte != b'\n')
                .any(|byte| byte == b'#')
        };
        let starts_value = before.ends_with([':', '-', '[', ',']) && !in_comment();
        (starts_value && !name.is_empty()).then_some((at + 1, name))
    })
}
