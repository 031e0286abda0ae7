//! Helpers that the tests share.

use opwright_codegen::model::{Namespace, Op};
use opwright_codegen::{Mode, Report, Source, Spec, check};

/// A valid spec that uses every key.
pub const TOUR: &str = include_str!("tour.yaml");

pub fn load(yaml: impl Into<Vec<u8>>, mode: Mode) -> Result<Spec, Report> {
    check(&[Source::memory("ops.yaml", yaml)], mode)
}

/// The root namespace of a valid spec.
pub fn root(yaml: &str) -> Namespace {
    load(yaml, Mode::Complete).unwrap().namespaces.remove(0)
}

pub fn find<'a>(namespace: &'a Namespace, name: &str) -> &'a Op {
    namespace.ops.iter().find(|op| op.name == name).unwrap()
}

/// An entry with a kernel. Each of `changes` replaces the line of the same key,
/// or is added; a bare key removes its line.
pub fn entry(changes: &[&str]) -> String {
    let mut lines = vec![
        "op: blend",
        "args: (Tensor x, Tensor y, float weight = 0.5)",
        "output: Tensor(out)",
        "infer_meta: {func: broadcast}",
        "kernel: {func: blend}",
    ];
    let key = |line: &str| line.split(':').next().unwrap().replace("backward_op", "op");
    for &change in changes {
        match lines.iter().position(|line| key(line) == key(change)) {
            Some(at) if change.contains(':') => lines[at] = change,
            Some(at) => drop(lines.remove(at)),
            None => lines.push(change),
        }
    }
    format!("- {}\n", lines.join("\n  "))
}

/// Asserts that each spec has exactly one error for each `«token»` in it, in that
/// place and with that token underlined, and that the errors hold the given words.
#[track_caller]
pub fn assert_refused<'a>(cases: impl IntoIterator<Item = (String, &'a str)>) {
    let failures: Vec<_> =
        cases.into_iter().filter_map(|(spec, words)| failure(&spec, words)).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// Asserts that the report has one diagnostic, and that it holds `words`.
#[track_caller]
pub fn assert_only_error(report: &Report, words: &str) {
    assert!(matches!(&report.diagnostics[..], [only] if only.message.contains(words)), "{report}");
}

fn failure(marked: &str, words: &str) -> Option<String> {
    let Err(report) = load(marked.replace(['«', '»'], ""), Mode::Complete) else {
        return Some(format!("accepted:\n{marked}"));
    };
    let found = report.diagnostics.iter().map(|diagnostic| {
        let (place, rendered) = (diagnostic.location.as_ref().unwrap(), diagnostic.to_string());
        assert!(rendered.contains(&format!("--> {place}\n")), "{rendered}");
        let underline = rendered.lines().find(|line| line.ends_with('^')).unwrap_or_default();
        (place.line, place.column, underline.matches('^').count())
    });
    let said =
        report.errors().map(|it| format!("{}; {}\n", it.message, it.help.as_deref().unwrap_or("")));
    let right = found.eq(marks(marked)) && said.collect::<String>().contains(words);
    (!right).then(|| format!("wanted {words:?} in:\n{marked}\ngot:\n{report}"))
}

/// The line, column and width of each `«token»`.
fn marks(marked: &str) -> Vec<(usize, usize, usize)> {
    let mut marks = Vec::new();
    for (line, text) in (1..).zip(marked.lines()) {
        for (at, _) in text.match_indices('«') {
            let column = text[..at].replace(['«', '»'], "").chars().count() + 1;
            let width = text[at..].chars().skip(1).take_while(|&c| c != '»').count();
            marks.push((line, column, width));
        }
    }
    marks
}
