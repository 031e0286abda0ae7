//! The general form: a function of whole tensors, whose parameter types say what it needs.

use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Ident, ReturnType, Signature, Type, TypeParam};

use super::Erased;
use crate::declaration::{Declaration, Reuse, Slot, SlotKind};
use crate::parameters::{list, pair, wrong_type};
use crate::types::{Arity, head, spelling, with_inferred_lifetimes};

const INPUT_TYPES: [&str; 6] =
    ["In<T>", "Strided<T>", "ChannelsLast<T>", "Widened<T>", "View", "&Meta"];
/// Each with what the spec must say of the output.
const OUTPUT_TYPES: [(&str, Reuse); 6] = [
    ("Out<T>", Reuse::None),
    ("OutChannelsLast<T>", Reuse::None),
    ("ViewMut", Reuse::None),
    ("Unsized<T>", Reuse::None),
    ("InOut<T>", Reuse::InPlace),
    ("Alias", Reuse::View),
];

pub(super) fn stub(declaration: &Declaration, name: &Ident) -> String {
    let parameters = list(&declaration.slots(true), expected);
    format!(
        "#[kernel(dtypes = [f32, f64])]\nfn {name}<T: FloatElement>({parameters}) -> Result<()> {{\n    todo!()\n}}"
    )
}

pub(super) fn erase(
    declaration: &Declaration,
    signature: &Signature,
    element: Option<&TypeParam>,
) -> syn::Result<Erased> {
    let (mut arguments, mut inputs, mut outputs, mut heads) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (slot, ty) in pair(declaration, declaration.slots(true), signature, expected)? {
        let item = with_inferred_lifetimes(check(declaration, slot, ty)?);
        heads.push(head(&item));
        arguments.push(match slot.kind {
            SlotKind::Attr(_) => quote!(__frame.attr()?),
            SlotKind::Input(_) => {
                inputs.push(quote_spanned!(ty.span()=> <#item as ::opwright::kernel::erased::InputParam>::NEED));
                quote!(__frame.input::<#item, _>()?)
            }
            SlotKind::Output(..) => {
                outputs.push(quote_spanned!(ty.span()=> <#item as ::opwright::kernel::erased::OutputParam>::NEED));
                quote!(__frame.output::<#item, _>()?)
            }
        });
    }

    let function = &signature.ident;
    let turbofish = element.map(|TypeParam { ident, .. }| quote!(::<#ident>));
    let call = quote_spanned!(function.span()=> #function #turbofish(#(#arguments),*));
    let call = match &signature.output {
        ReturnType::Default => quote!(#call; ::core::result::Result::Ok(())),
        ReturnType::Type(_, returned) if head(returned) == "Result" => call,
        ReturnType::Type(_, returned) => {
            return Err(declaration.error(
                returned,
                "a general kernel writes its outputs, and returns nothing or `Result<()>`",
            ));
        }
    };
    let bounds = &signature.generics.where_clause;
    let run = quote! {
        fn __run<#element>(mut __frame: ::opwright::kernel::erased::Frame<'_, '_>) -> ::opwright::Result<()> #bounds {
            #call
        }
    };

    let has = |wanted: &str| heads.iter().any(|head| head == wanted);
    let layout = if has("ChannelsLast") || has("OutChannelsLast") {
        Some("ChannelsLast")
    } else {
        has("In").then_some("RowMajor")
    };
    Ok(Erased { run, inputs, outputs, layout })
}

fn expected(slot: &Slot) -> String {
    match &slot.kind {
        SlotKind::Input(arity) => arity.wrap(INPUT_TYPES[0]),
        SlotKind::Attr(ty) => ty.clone(),
        SlotKind::Output(arity, _) => arity.wrap(OUTPUT_TYPES[0].0),
    }
}

/// The type of one tensor in the parameter, or the attribute's.
fn check<'a>(declaration: &Declaration, slot: &Slot, ty: &'a Type) -> syn::Result<&'a Type> {
    let (arity, allowed): (_, Vec<_>) = match &slot.kind {
        SlotKind::Attr(expected) if spelling(ty) == *expected => return Ok(ty),
        SlotKind::Attr(expected) => {
            return Err(wrong_type(declaration, slot, ty, &format!("`{expected}`")));
        }
        SlotKind::Input(arity) => (*arity, INPUT_TYPES.into()),
        SlotKind::Output(arity, reuse) => (
            *arity,
            OUTPUT_TYPES
                .iter()
                .filter(|(_, needs)| needs <= reuse)
                .map(|&(name, _)| name)
                .collect(),
        ),
    };
    let (found, item) = Arity::peel(ty);
    if found == arity && allowed.iter().any(|allowed| allowed.trim_end_matches("<T>") == head(item))
    {
        return Ok(item);
    }
    let choices: Vec<_> =
        allowed.iter().map(|allowed| format!("`{}`", arity.wrap(allowed))).collect();
    let unless = if found.optional && !arity.optional {
        " (unless the spec lists it under `optional`)"
    } else {
        ""
    };
    Err(wrong_type(declaration, slot, ty, &format!("one of {}{unless}", choices.join(", "))))
}
