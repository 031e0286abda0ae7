//! Checks the entries of one namespace, in three sweeps.
//!
//! The first reads what each op declares. The second reads the bodies, which
//! need the declarations of other ops, and gathers the signatures. The third
//! fits each body to the signatures, which are final by then.

use super::body::{self, Draft};
use super::header::Header;
use super::ops::Ops;
use super::signatures::Tables;
use super::{flags, fuses, gradient, invoke, samples, shaped_samples, shapes};
use crate::diagnostics::{Checked, Problem, all, peek};
use crate::model::{Namespace, Op, Output};
use crate::syntax::Entry;

pub(super) fn check<'a>(
    module: Option<&str>,
    submodules: &[&str],
    entries: &'a [Checked<Entry<'a>>],
) -> Checked<Namespace> {
    let ops = Ops::declare(entries, submodules);
    invoke::refuse_cycles(&ops);
    let mut tables = Tables::new();
    let drafts: Vec<_> = ops.headers.iter().map(|op| body::draft(op, &ops, &mut tables)).collect();
    let checked = ops.headers.iter().zip(drafts).map(|(op, it)| finish(op, it, &ops, &tables));
    Ok(Namespace {
        module: module.map(String::from),
        ops: all(checked)?,
        kernels: tables.kernels.into_signatures(),
        rules: tables.rules.into_signatures(),
        functions: tables.functions.into_signatures(),
    })
}

fn finish(op: &Header, draft: Draft, ops: &Ops, tables: &Tables) -> Checked<Op> {
    let entry = op.entry;
    let body = draft.body.and_then(|body| body.finish(tables));
    let lengths = body::lengths(op);
    let traits = flags::traits(entry);
    let autocast = flags::autocast(entry);
    let backward = gradient::backward(op, ops);
    let forward = gradient::forward(op, ops);
    let fuses = fuses::check(op, ops);
    let shapes = shapes::check(op);
    let samples = samples::check(op).map(|samples| match &shapes {
        Ok(Some(shapes)) if samples.is_empty() && matches!(forward, Ok(None)) => {
            shaped_samples::make(op, shapes)
        }
        _ => samples,
    });
    let spmd_rule = spmd_rule(op)?;

    op.sound?;
    let name = entry.name?;
    let outputs = op.outputs.iter().cloned().zip(lengths?);
    Ok(Op {
        name: name.text.into(),
        location: entry.report.locate(name.span),
        doc: entry.doc?.map(String::from),
        inputs: op.inputs.clone(),
        attrs: op.attrs.clone(),
        outputs: outputs.map(|(output, length)| Output { length, ..output }).collect(),
        traits: traits?,
        autocast: autocast?,
        body: body?,
        shapes: shapes?,
        backward: backward?,
        forward: forward?,
        composite: draft.composite?,
        fuses: fuses?,
        samples: samples?,
        spmd_rule,
    })
}

/// A name in upper case is that of a rule in Paddle's C++, and has no effect.
fn spmd_rule(op: &Header) -> Checked<Option<String>> {
    let infer_meta = peek(&op.entry.infer_meta)?.as_ref();
    let Some(name) = infer_meta.map_or(Ok(None), |it| it.spmd_rule)? else { return Ok(None) };
    if name.text.starts_with(char::is_lowercase) && !name.text.contains("::") {
        let message = format!("`{name}` is no path, so this `spmd_rule` has no effect");
        let help = format!("name a function of your crate, as in `crate::{name}`");
        op.report.warn(Problem::new(name.span, message).help(help));
    }
    Ok(Some(name.text.into()))
}
