//! Draws a problem in the style of rustc.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::Problem;
use crate::model::Location;
use crate::report::{Diagnostic, Severity};
use crate::source::{SourceFile, Span};

/// How many bytes of a line are quoted on each side of a problem. Without a
/// bound, many problems in one long line would take quadratic time.
const CONTEXT: usize = 200;

pub(super) fn render(severity: Severity, problem: Problem, files: &[SourceFile]) -> Diagnostic {
    let Problem { span, message, help, related } = problem;
    let level = match severity {
        Severity::Error => Level::ERROR,
        Severity::Warning => Level::WARNING,
    };
    let mut rendered = section(level, &message, span, help.as_deref(), files);
    if let Some((span, note)) = related {
        rendered = rendered + "\n" + &section(Level::NOTE, note, Some(span), None, files);
    }
    let location = span.map(|span| files[span.file.0].location(span.start));
    Diagnostic { severity, message, help, location, rendered }
}

/// A title, the first line of `span` with the span underlined, and the help.
fn section(
    level: Level,
    title: &str,
    span: Option<Span>,
    help: Option<&str>,
    files: &[SourceFile],
) -> String {
    let draw = |snippet| {
        let group = Group::with_title(level.primary_title(title)).elements(snippet);
        Renderer::plain().render(&[group.elements(help.map(|help| Level::HELP.message(help)))])
    };
    let Some(span) = span else {
        return draw(None);
    };
    let file = &files[span.file.0];
    let line = file.line_around(span.start);
    let clamp = |offset: usize| file.text.floor_char_boundary(offset.clamp(line.start, line.end));
    let (from, to) = (clamp(span.start.saturating_sub(CONTEXT)), clamp(span.start + CONTEXT));
    let (start, end) = (clamp(span.start), clamp(span.end).min(to));
    let location = file.location(span.start);
    let snippet = Snippet::source(&file.text[from..to])
        .path(&*file.name)
        .line_start(location.line)
        .annotation(AnnotationKind::Primary.span(start - from..end - from));
    // The renderer counts columns from the start of what it is given.
    let counted =
        Location { column: file.text[from..start].chars().count() + 1, ..location.clone() };
    draw(Some(snippet)).replacen(&format!("--> {counted}\n"), &format!("--> {location}\n"), 1)
}
