//! Gathers the problems of one run, and renders them.
//!
//! A step that fails reports why and returns [`Reported`]. Steps that depend on
//! it pass that on in silence, so one mistake gives one error, while steps that
//! do not depend on it still run.

mod render;

use std::cell::RefCell;

use self::render::render;
use crate::model::{Location, Mode};
use crate::near::nearest;
use crate::report::{Report, Severity};
use crate::source::{SourceFile, Span};
use crate::syntax::Name;

/// Proof that an error has been reported.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reported(());

pub(crate) type Checked<T> = Result<T, Reported>;

/// Like `collect`, but it goes on after a failure so that every item is checked.
pub(crate) fn all<T>(results: impl IntoIterator<Item = Checked<T>>) -> Checked<Vec<T>> {
    let results: Vec<_> = results.into_iter().collect();
    results.into_iter().collect()
}

/// Borrows what an earlier step gave.
pub(crate) fn peek<T>(result: &Checked<T>) -> Checked<&T> {
    result.as_ref().map_err(|&reported| reported)
}

/// A diagnostic that has not been rendered.
pub(crate) struct Problem {
    span: Option<Span>,
    message: String,
    help: Option<String>,
    related: Option<(Span, &'static str)>,
}

impl Problem {
    pub fn new(span: impl Into<Option<Span>>, message: impl Into<String>) -> Self {
        Self { span: span.into(), message: message.into(), help: None, related: None }
    }

    /// The first help that a problem is given stands.
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: self.help.or_else(|| Some(help.into())), ..self }
    }

    pub fn suggest(self, near: Option<&str>) -> Self {
        match near {
            Some(near) => self.help(format!("did you mean `{near}`?")),
            None => self,
        }
    }

    /// Suggests the nearest of `choices`, or else lists them.
    pub fn choices<'a>(self, name: &str, choices: impl IntoIterator<Item = &'a str>) -> Self {
        let choices: Vec<_> = choices.into_iter().collect();
        let problem = self.suggest(nearest(name, choices.iter().copied()));
        match choices.len() {
            1..=24 => problem.help(format!("the choices are `{}`", choices.join("`, `"))),
            _ => problem,
        }
    }

    /// Shows a second place, such as an earlier definition.
    pub fn related(self, span: Span, note: &'static str) -> Self {
        Self { related: Some((span, note)), ..self }
    }
}

pub(crate) struct Diagnostics {
    mode: Mode,
    problems: RefCell<Vec<(Severity, Problem)>>,
}

impl Diagnostics {
    pub fn new(mode: Mode) -> Self {
        Self { mode, problems: RefCell::default() }
    }

    pub fn reporter<'a>(&'a self, files: &'a [SourceFile]) -> Reporter<'a> {
        Reporter { diagnostics: self, files, op: None }
    }

    pub fn into_report(self, files: &[SourceFile]) -> Report {
        let mut problems = self.problems.into_inner();
        problems.sort_by(|(_, a), (_, b)| (a.span, &a.message).cmp(&(b.span, &b.message)));
        problems.dedup_by(|(_, a), (_, b)| (a.span, &a.message) == (b.span, &b.message));
        let rendered = problems.into_iter().map(|(severity, it)| render(severity, it, files));
        Report { diagnostics: rendered.collect() }
    }
}

/// Reports problems, each with the name of the op that it is in.
#[derive(Clone, Copy)]
pub(crate) struct Reporter<'a> {
    diagnostics: &'a Diagnostics,
    files: &'a [SourceFile],
    op: Option<&'a str>,
}

impl<'a> Reporter<'a> {
    pub fn in_op(self, op: &'a str) -> Self {
        Self { op: Some(op), ..self }
    }

    pub fn error(self, span: Span, message: impl Into<String>) -> Reported {
        self.problem(Problem::new(span, message))
    }

    pub fn problem(self, problem: Problem) -> Reported {
        self.push(Severity::Error, problem);
        Reported(())
    }

    pub fn warn(self, problem: Problem) {
        self.push(Severity::Warning, problem);
    }

    pub fn is_interface(self) -> bool {
        self.diagnostics.mode == Mode::Interface
    }

    /// Reports a name that an interface may leave undefined.
    pub fn undefined(self, problem: Problem) -> Checked<()> {
        if !self.is_interface() {
            return Err(self.problem(problem));
        }
        self.warn(problem);
        Ok(())
    }

    /// Looks `name` up in a fixed set of names, each of which is a `noun`.
    pub fn choose<T: Copy>(self, name: Name, noun: &str, choices: &[(&str, T)]) -> Checked<T> {
        let found = choices.iter().find(|(known, _)| *known == name.text);
        let known = choices.iter().map(|(known, _)| *known);
        found.map(|&(_, value)| value).ok_or_else(|| self.unknown(noun, name, known))
    }

    /// Reports that `name` is none of the `known` ones, each of which is a `noun`.
    pub fn unknown(
        self,
        noun: &str,
        name: Name,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Reported {
        let problem = Problem::new(name.span, format!("unknown {noun} `{name}`"));
        self.problem(problem.choices(name.text, known))
    }

    pub fn locate(self, span: Span) -> Location {
        self.files[span.file.0].location(span.start)
    }

    fn push(self, severity: Severity, mut problem: Problem) {
        if let Some(op) = self.op {
            problem.message = format!("op `{op}`: {}", problem.message);
        }
        self.diagnostics.problems.borrow_mut().push((severity, problem));
    }
}
