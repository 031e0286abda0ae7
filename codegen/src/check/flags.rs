//! The keys that say more about an op's tensors, its traits, and its autocast policy.

use super::header::{Header, Symbol, Want};
use crate::diagnostics::{Checked, all, peek};
use crate::model::{Autocast, InputFlag, InputId, Output, Traits};
use crate::syntax::{Alias, Entry, Name};

/// Fails only if the op's types are in doubt: no later check depends on the other keys.
pub(super) fn apply(op: &mut Header) -> Checked<()> {
    let entry = op.entry;
    let optional = each(&entry.optional, |&name| make_optional(op, name));
    let intermediate = each(&entry.intermediate, |&name| {
        op.output(name).map(|id| op.outputs[id.0].intermediate = true)
    });
    let _reported = [
        each(&entry.no_need_buffer, |&name| {
            op.input(name).map(|id| op.inputs[id.0].no_need_buffer = true)
        }),
        transform_flags(op),
        each(&entry.inplace, |pair| alias(op, pair, "inplace", |it| &mut it.inplace_of)),
        each(&entry.view, |pair| alias(op, pair, "view", |it| &mut it.view_of)),
        require_in_place(op),
    ];
    optional.and(intermediate).and(require_visible_output(op))
}

fn each<T>(items: &Checked<Vec<T>>, apply: impl FnMut(&T) -> Checked<()>) -> Checked<()> {
    all(peek(items)?.iter().map(apply)).map(drop)
}

fn make_optional(op: &mut Header, name: Name) -> Checked<()> {
    match op.resolve(name, Want::Tensor)? {
        Symbol::Input(id) => op.inputs[id.0].ty.optional = true,
        Symbol::Output(id) => op.outputs[id.0].ty.optional = true,
        Symbol::Attr(_) => {}
    }
    Ok(())
}

fn transform_flags(op: &mut Header) -> Checked<()> {
    let keys = [
        (&op.entry.skip_transform, InputFlag::SkipTransform),
        (&op.entry.support_trans_dtype, InputFlag::SupportTransDtype),
    ];
    let mut flagged = Vec::new();
    for (names, flag) in keys {
        flagged.extend(names.iter().flatten().map(|&name| (name, flag)));
    }
    // Of two flags that contradict each other, the later one takes the blame.
    flagged.sort_by_key(|(name, _)| name.span);
    all(flagged.into_iter().map(|(name, flag)| {
        let id = op.input(name)?;
        let before = std::mem::replace(&mut op.inputs[id.0].flag, flag);
        if before != InputFlag::None && before != flag {
            let message =
                format!("`{name}` is under both `skip_transform` and `support_trans_dtype`");
            return op.refuse(name.span, message);
        }
        Ok(())
    }))
    .map(drop)
}

fn alias(
    op: &mut Header,
    pair: &Alias,
    key: &str,
    field: fn(&mut Output) -> &mut Option<InputId>,
) -> Checked<()> {
    let (input, output) = (op.input(pair.input), op.output(pair.output));
    let (input, output, report) = (input?, output?, op.report);
    let twice = |name: Name| Err(report.error(name.span, format!("`{key}` names `{name}` twice")));
    if op.outputs.iter_mut().any(|other| *field(other) == Some(input)) {
        return twice(pair.input);
    }
    if field(&mut op.outputs[output.0]).replace(input).is_some() {
        return twice(pair.output);
    }
    if op.inputs[input.0].ty.list != op.outputs[output.0].ty.list {
        let Alias { input, output } = pair;
        let message = format!("`{key}` pairs `{input}` with `{output}`, but only one is a list");
        return Err(report.error(input.span.to(output.span), message));
    }
    Ok(())
}

fn require_visible_output(op: &Header) -> Checked<()> {
    op.sound?;
    let lacks = || op.lacks("an op needs an output that is not `intermediate`");
    op.visible_outputs().next().map(drop).ok_or_else(lacks)
}

fn require_in_place(op: &Header) -> Checked<()> {
    if op.name().ends_with('_') && peek(&op.entry.inplace)?.is_empty() {
        return Err(op.lacks("a name that ends in `_` works only in place, so it needs `inplace`"));
    }
    Ok(())
}

pub(super) fn traits(entry: &Entry) -> Checked<Traits> {
    let mut traits = Traits::default();
    each(&entry.traits, |name| {
        match name.text {
            "random" => traits.random = true,
            "collective" => traits.collective = true,
            "fixed_address" => traits.fixed_address = true,
            "pir::SideEffectTrait" => traits.side_effect = true,
            paddles if paddles.contains("::") => {}
            _ => {
                let known = ["random", "collective", "fixed_address"];
                return Err(entry.report.unknown("trait", *name, known));
            }
        }
        Ok(())
    })?;
    Ok(traits)
}

pub(super) fn autocast(entry: &Entry) -> Checked<Option<Autocast>> {
    let policy = |name: Name| {
        let known = Autocast::ALL.into_iter().find(|policy| policy.name() == name.text);
        let names = Autocast::ALL.map(Autocast::name);
        known.ok_or_else(|| entry.report.unknown("autocast policy", name, names))
    };
    entry.autocast?.map(policy).transpose()
}
