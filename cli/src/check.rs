//! `opwright check`.

use std::path::PathBuf;

use opwright_codegen::{Diagnostic, Mode, Severity};
use serde_json::{Value, json};

use crate::{Outcome, load};

#[derive(clap::Args)]
pub struct Arguments {
    /// Treat undefined names as warnings: the spec only declares ops.
    #[arg(long)]
    interface: bool,
    /// Print the count and the diagnostics as one JSON object, on standard output.
    #[arg(long)]
    json: bool,
    /// The YAML files.
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let mode = if arguments.interface { Mode::Interface } else { Mode::Complete };
    let (ops, report) = match load(&arguments.files, mode) {
        Ok(spec) => {
            (Some(spec.namespaces.iter().map(|it| it.ops.len()).sum::<usize>()), spec.warnings)
        }
        Err(report) => (None, report),
    };
    let (out, errors) = match (ops, report.diagnostics.len()) {
        _ if arguments.json => {
            let diagnostics: Vec<_> = report.diagnostics.iter().map(to_json).collect();
            (format!("{}\n", json!({ "ops": ops, "diagnostics": diagnostics })), String::new())
        }
        // Scripts read this line, so it starts with `N ops` for any N.
        (Some(ops), 0) => (format!("{ops} ops\n"), String::new()),
        (Some(ops), warnings) => {
            (format!("{ops} ops, {}\n", count(warnings, "warning")), report.to_string())
        }
        (None, _) => {
            (String::new(), format!("{report}{}\n", count(report.errors().count(), "error")))
        }
    };
    Outcome { has_failed: ops.is_none(), out, errors }
}

fn to_json(diagnostic: &Diagnostic) -> Value {
    let location = diagnostic.location.as_ref();
    json!({
        "severity": if diagnostic.severity == Severity::Error { "error" } else { "warning" },
        "message": diagnostic.message,
        "help": diagnostic.help,
        "file": location.map(|it| &*it.file),
        "line": location.map(|it| it.line),
        "column": location.map(|it| it.column),
    })
}

fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}
