//! A YAML string, and the way back from each of its bytes to the file.

use std::ops::Range;

use crate::source::{FileId, LINE_BREAKS, Span};

pub(crate) struct Text {
    pub value: String,
    pub quoted: bool,
    file: FileId,
    /// Where the value starts in the file.
    start: usize,
    /// Offsets in the value and the file at which the two are back in step
    /// after a folded line or an escape.
    shifts: Vec<(usize, usize)>,
}

impl Text {
    /// A value that stands at `start` exactly as it reads.
    pub(super) fn verbatim(value: &str, file: FileId, source: &str, start: usize) -> Self {
        let quoted = source[..start].ends_with(['"', '\'']);
        Self { value: value.into(), quoted, file, start, shifts: Vec::new() }
    }

    /// A value that the parser made from the scalar at `start`.
    ///
    /// Folding changes only white space, so the other characters are matched in order.
    pub(super) fn aligned(value: &str, file: FileId, source: &str, start: usize) -> Self {
        let scalar = &source[start..];
        let quote = scalar.chars().next().filter(|c| matches!(c, '"' | '\''));
        let mut rest = match quote {
            Some(_) => &scalar[1..],
            None if scalar.starts_with(['|', '>']) => {
                scalar.trim_start_matches(|c| !LINE_BREAKS.contains(&c))
            }
            None => scalar,
        };
        let mut text = Self::verbatim(value, file, source, source.len() - rest.len());
        for (at, _) in value.char_indices().filter(|(_, c)| !c.is_whitespace()) {
            rest = skip_blanks(rest, quote);
            let offset = source.len() - rest.len();
            if text.offset(at) != offset {
                text.shifts.push((at, offset));
            }
            rest = split_char(rest, quote).1;
        }
        text
    }

    pub fn span(&self) -> Span {
        self.span_of(0..self.value.trim_end().len())
    }

    /// The place in the file of a range of the value.
    pub fn span_of(&self, range: Range<usize>) -> Span {
        let start = self.offset(range.start);
        let end = if range.is_empty() { start } else { self.offset(range.end - 1) + 1 };
        Span::new(self.file, start..end.max(start))
    }

    fn offset(&self, at: usize) -> usize {
        let passed = self.shifts.partition_point(|&(from, _)| from <= at);
        let (from, to) = self.shifts[..passed].last().copied().unwrap_or((0, self.start));
        to + (at - from)
    }
}

fn skip_blanks(mut source: &str, quote: Option<char>) -> &str {
    while let (true, rest) = split_char(source, quote) {
        source = rest;
    }
    source
}

/// Takes one character, which may be an escape, and says whether it is white space.
fn split_char(source: &str, quote: Option<char>) -> (bool, &str) {
    let mut chars = source.chars();
    let blank = match (chars.next(), quote) {
        (Some('\\'), Some('"')) => return split_escape(chars.as_str()),
        (Some('\''), Some('\'')) => chars.next().is_some_and(char::is_whitespace),
        (first, _) => first.is_some_and(char::is_whitespace),
    };
    (blank, chars.as_str())
}

fn split_escape(escape: &str) -> (bool, &str) {
    let mut chars = escape.chars();
    let digits = match chars.next() {
        Some('x') => 2,
        Some('u') => 4,
        Some('U') => 8,
        letter => {
            let blank = letter.is_some_and(|c| c.is_whitespace() || "tnvfrN_LP".contains(c));
            return (blank, chars.as_str());
        }
    };
    let (code, rest) = chars.as_str().split_at_checked(digits).unwrap_or_default();
    let escaped = u32::from_str_radix(code, 16).ok().and_then(char::from_u32);
    (escaped.is_some_and(char::is_whitespace), rest)
}
