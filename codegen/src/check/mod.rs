//! Turns the files of a spec into its checked model.

mod body;
mod expr;
mod flags;
mod fuses;
mod gradient;
mod header;
mod invoke;
mod kernel;
mod namespace;
mod operand;
mod operators;
mod ops;
mod sample_tensor;
mod samples;
mod selector;
mod shaped_samples;
mod shapes;
mod signatures;
mod types;

use crate::diagnostics::{Checked, Diagnostics, Problem, Reporter, all, peek};
use crate::model::{Mode, Spec, rust_name};
use crate::source::{FileId, Source, SourceFile};
use crate::{Report, syntax, yaml};

/// Checks a spec, and gives its model or all that is wrong with it.
///
/// The files of one namespace are checked together, and apart from all others.
///
/// ```
/// use opwright_codegen::{Mode, Source, check};
///
/// let yaml = "
/// - op: relu
///   args: (Tensor x)
///   output: Tensor
///   infer_meta: {func: unchanged}
///   kernel: {func: relu}
/// ";
/// let spec = check(&[Source::memory("ops.yaml", yaml)], Mode::Complete)?;
/// assert_eq!(spec.namespaces[0].kernels[0].location.to_string(), "ops.yaml:6:18");
/// # Ok::<(), opwright_codegen::Report>(())
/// ```
pub fn check(sources: &[Source], mode: Mode) -> Result<Spec, Report> {
    let diagnostics = Diagnostics::new(mode);
    let mut files = Vec::new();
    let ids: Vec<_> = sources.iter().map(|it| read(it, &mut files, &diagnostics)).collect();
    let report = diagnostics.reporter(&files);
    let submodules = submodules(sources, report);
    let modules = std::iter::once(None).chain(submodules.iter().copied().map(Some));
    let namespaces = all(modules.map(|module| {
        let members = sources.iter().zip(&ids).filter(|(it, _)| it.module.as_deref() == module);
        let trees = members.map(|(_, &id)| {
            let id = id?;
            yaml::load(&files[id.0], id).map_err(|problem| report.problem(problem))
        });
        let (trees, mut entries) = (trees.collect::<Vec<_>>(), Vec::new());
        for documents in trees.iter().map(peek) {
            match documents {
                Ok(all) => entries.extend(all.iter().flat_map(|it| syntax::entries(it, report))),
                Err(reported) => entries.push(Err(reported)),
            }
        }
        namespace::check(module, if module.is_none() { &submodules } else { &[] }, &entries)
    }));
    let report = diagnostics.into_report(&files);
    match namespaces {
        Ok(namespaces) if report.errors().next().is_none() => {
            Ok(Spec { mode, namespaces, warnings: report })
        }
        _ => Err(report),
    }
}

fn read(source: &Source, files: &mut Vec<SourceFile>, to: &Diagnostics) -> Checked<FileId> {
    let file = source.load().map_err(|error| {
        let message = format!("cannot read `{}`: {error}", source.name);
        to.reporter(&[]).problem(Problem::new(None, message))
    })?;
    files.push(file);
    Ok(FileId(files.len() - 1))
}

/// The submodules that the sources name, in order of first mention.
fn submodules<'a>(sources: &'a [Source], report: Reporter) -> Vec<&'a str> {
    let mut modules: Vec<&str> = Vec::new();
    for module in sources.iter().filter_map(|source| source.module.as_deref()) {
        if modules.contains(&module) {
            continue;
        }
        let twin = modules.iter().find(|other| rust_name(other) == rust_name(module));
        let clash = twin.map(|twin| format!("`{module}` and `{twin}` are one name in Rust"));
        if let Some(fault) = syntax::name_fault(module).or(clash) {
            report.problem(Problem::new(None, format!("cannot name a submodule: {fault}")));
        }
        modules.push(module);
    }
    modules
}

/// `1 input`, `2 inputs`
fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}
