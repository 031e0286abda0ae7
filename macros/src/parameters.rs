//! Matches a function's parameters to the declared ones, by position.

use syn::ext::IdentExt;
use syn::{FnArg, Pat, PatType, Signature, Type};

use crate::declaration::{Declaration, Slot, SlotKind};
use crate::types::spelling;

/// Checks the number and the order of the parameters, and gives each one's type beside its slot.
/// `expected` spells the type of a slot, for messages.
pub(crate) fn pair<'a>(
    declaration: &Declaration,
    slots: Vec<&'a Slot>,
    signature: &'a Signature,
    expected: impl Fn(&Slot) -> String,
) -> syn::Result<Vec<(&'a Slot, &'a Type)>> {
    let typed = |argument: &'a FnArg| match argument {
        FnArg::Typed(parameter) => Ok(parameter),
        FnArg::Receiver(receiver) => {
            Err(syn::Error::new_spanned(receiver, "expected a free function"))
        }
    };
    let parameters = signature.inputs.iter().map(typed).collect::<syn::Result<Vec<_>>>()?;
    let help = format!("help: the parameters are `({})`", list(&slots, &expected));

    let is_random = slots.iter().any(|slot| expected(slot) == "Generator");
    let generator = parameters.iter().find(|parameter| spelling(&parameter.ty) == "Generator");
    if let Some(generator) = generator.filter(|_| !is_random) {
        let message = "only the kernel of an op with `traits: random` takes a `Generator`";
        return Err(declaration.error(generator, message));
    }
    let (wanted, found) = (slots.len(), parameters.len());
    if wanted != found {
        let plural = if wanted == 1 { "" } else { "s" };
        let message = format!("expected {wanted} parameter{plural}, found {found}\n{help}");
        return Err(match parameters.get(wanted) {
            Some(extra) => declaration.error(extra, &message),
            None => declaration.error(&signature.ident, &message),
        });
    }
    for (position, parameter) in parameters.iter().enumerate() {
        let Some(name) = name_of(parameter).filter(|_| declaration.has_fixed_names) else {
            continue;
        };
        let is_named = |slot: &Slot| slot.name.unraw().to_string().trim_start_matches('_') == name;
        if !is_named(slots[position])
            && let Some(proper) = slots.iter().position(|slot| is_named(slot))
        {
            let (proper, position) = (proper + 1, position + 1);
            let message = format!(
                "`{name}` is parameter {proper} in the spec, but {position} here; they match by position\n{help}"
            );
            return Err(declaration.error(&parameter.pat, &message));
        }
    }
    Ok(slots.into_iter().zip(parameters.into_iter().map(|parameter| &*parameter.ty)).collect())
}

/// `name: Type, ...`.
pub(crate) fn list(slots: &[&Slot], expected: impl Fn(&Slot) -> String) -> String {
    let parameters = slots.iter().map(|slot| format!("{}: {}", slot.name, expected(slot)));
    parameters.collect::<Vec<_>>().join(", ")
}

/// One type as itself, and several as a tuple.
pub(crate) fn one_or_tuple(types: impl Iterator<Item = String>) -> String {
    match &types.collect::<Vec<_>>()[..] {
        [one] => one.clone(),
        several => format!("({})", several.join(", ")),
    }
}

/// The error for a parameter or result of the wrong type. `expected` is the end of a sentence.
pub(crate) fn wrong_type(
    declaration: &Declaration,
    slot: &Slot,
    found: &Type,
    expected: &str,
) -> syn::Error {
    let what = match slot.kind {
        SlotKind::Launch => "parameter",
        SlotKind::Input(_) => "input",
        SlotKind::Attr(_) => "attribute",
        SlotKind::Output(..) => "output",
    };
    let message =
        format!("{what} `{}` must be {expected}, found `{}`", slot.name.unraw(), spelling(found));
    declaration.error(found, &message)
}

fn name_of(parameter: &PatType) -> Option<String> {
    let Pat::Ident(pattern) = &*parameter.pat else { return None };
    Some(pattern.ident.unraw().to_string().trim_start_matches('_').to_owned())
}
