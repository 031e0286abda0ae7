//! Refuses the files that the YAML parser would misread, and explains those that it refuses.

use std::collections::HashSet;

use crate::diagnostics::Problem;
use crate::source::{FileId, SourceFile, Span};

const SAVE_AS_UTF8: &str = "save the file as UTF-8";

pub(super) fn screen(file: &SourceFile, id: FileId) -> Result<(), Problem> {
    let span = |start: usize, len: usize| Span::new(id, start..start + len);
    if file.malformed {
        let start = file.text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0);
        let span = span(start, char::REPLACEMENT_CHARACTER.len_utf8());
        return Err(Problem::new(span, "this is not valid text").help(SAVE_AS_UTF8));
    }
    if let Some((start, name)) = ambiguous_anchor(&file.text) {
        let message = format!("the anchor `{name}` is defined twice");
        return Err(Problem::new(span(start, name.len()), message));
    }
    Ok(())
}

/// Adds the likely cause to the parser's complaint about the text at `span`.
pub(super) fn syntax_error(file: &SourceFile, span: Span, complaint: &str) -> Problem {
    let problem = Problem::new(span, format!("invalid YAML: {complaint}"));
    // A space that is none makes the parser stumble in the next line.
    let line = file.line_around(span.start);
    let nearby = &file.text[file.line_around(line.start.saturating_sub(1)).start..line.end];
    match file.text[span.start..].chars().next() {
        Some('\t') => Problem::new(span, "a tab cannot indent YAML").help("use spaces"),
        Some('\0') => problem.help(SAVE_AS_UTF8),
        Some('`') => {
            problem.help("remove a code fence, or quote a value that starts with a backtick")
        }
        _ if nearby.contains('\u{a0}') => {
            problem.help("this line or the one above holds a no-break space; use a plain one")
        }
        Some(':') => problem.help("check the indentation, or quote a value that holds `: `"),
        _ => problem,
    }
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
        // A comment's `#` is looked for only nearby, which keeps long lines linear.
        let mut line = before.bytes().rev().take(200).take_while(|&byte| byte != b'\n');
        let starts_value = before.ends_with([':', '-', '[', ',']) && !line.any(|it| it == b'#');
        (starts_value && !name.is_empty()).then_some((at + 1, name))
    })
}
