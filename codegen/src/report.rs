//! Errors and warnings as the user sees them.

use std::fmt;

use crate::model::Location;

/// Whether a diagnostic stops the build.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// The spec is refused.
    Error,
    /// The spec is accepted.
    Warning,
}

/// One error or warning. It prints in the style of rustc, with its source line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnostic {
    /// Whether it stops the build.
    pub severity: Severity,
    /// One line that says what is wrong, and in which op.
    pub message: String,
    /// A near name, or another way to put it right.
    pub help: Option<String>,
    /// `None` if the fault has no place in a file, as when the file is missing.
    pub location: Option<Location>,
    pub(crate) rendered: String,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.rendered)
    }
}

/// All the diagnostics of one run, in the order of their places.
#[derive(Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Errors and warnings.
    pub diagnostics: Vec<Diagnostic>,
}

impl Report {
    /// One error that has no place in a file.
    pub(crate) fn error(message: String) -> Self {
        let rendered = format!("error: {message}");
        let error =
            Diagnostic { severity: Severity::Error, message, help: None, location: None, rendered };
        Self { diagnostics: vec![error] }
    }

    /// The diagnostics that stop the build.
    pub fn errors(&self) -> impl Iterator<Item = &Diagnostic> {
        self.diagnostics.iter().filter(|diagnostic| diagnostic.severity == Severity::Error)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.diagnostics.iter().try_for_each(|diagnostic| writeln!(f, "{diagnostic}\n"))
    }
}

/// The same as `Display`, since this is what `unwrap` and a failing `main` print.
impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Report {}
