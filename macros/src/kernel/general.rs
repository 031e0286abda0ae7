//! The general form: a function of whole tensors, whose parameter types say what it needs.

use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Ident, ReturnType, Signature, Type, TypeParam};

use super::Erased;
use super::options::Options;
use super::tensor_types::TensorType;
use crate::declaration::{Declaration, Slot, SlotKind};
use crate::parameters::{list, pair, wrong_type};
use crate::types::{Arity, head, spelling, with_inferred_lifetimes};

pub(super) fn stub(declaration: &Declaration, name: &Ident) -> String {
    let parameters = list(&declaration.slots(true), |slot| expected(slot, false));
    format!(
        "#[kernel(dtypes = [f32, f64])]\nfn {name}<T: FloatElement>({parameters}) -> Result<()> {{\n    todo!()\n}}"
    )
}

pub(super) fn erase(
    declaration: &Declaration,
    signature: &Signature,
    element: Option<&TypeParam>,
    options: &Options,
) -> syn::Result<Erased> {
    let place = &options.place;
    let is_for_device = place != "cpu";
    let launch = Slot { name: format_ident!("launch"), kind: SlotKind::Launch, sparse: None };
    let slots = is_for_device.then_some(&launch).into_iter().chain(declaration.slots(true));
    let pairs =
        pair(declaration, slots.collect(), signature, |slot| expected(slot, is_for_device))?;

    let (mut arguments, mut inputs, mut outputs, mut names, mut checks) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (slot, ty) in pairs {
        let (item, name) = check(declaration, slot, ty, is_for_device)?;
        let item = with_inferred_lifetimes(item);
        names.push(name);
        arguments.push(match slot.kind {
            SlotKind::Launch => {
                let message = format!("this `Launch` is not for `place = {place}`");
                checks.push(quote_spanned! {ty.span()=>
                    const _: () = ::core::assert!(::opwright::kernel::erased::suits::<#item>(#place), #message);
                });
                quote!(__frame.launch()?)
            }
            SlotKind::Attr(_) => quote!(__frame.attr()?),
            SlotKind::Input(_) => {
                inputs.push(quote_spanned!(ty.span()=> <#item as ::opwright::kernel::erased::InputParam>::REQUIREMENT));
                quote!(__frame.input::<#item, _>()?)
            }
            SlotKind::Output(..) => {
                outputs.push(quote_spanned!(ty.span()=> <#item as ::opwright::kernel::erased::OutputParam>::REQUIREMENT));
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
            let message =
                "a general kernel writes its outputs, and returns nothing or `Result<()>`";
            return Err(declaration.error(returned, message));
        }
    };
    let call = match element.filter(|_| options.converts_halves()) {
        Some(TypeParam { ident, .. }) => quote! {
            ::opwright::kernel::erased::vectorize_halves::<#ident, _>(#[inline(always)] || { #call })
        },
        None => call,
    };
    let bounds = &signature.generics.where_clause;
    let run = quote! {
        #(#checks)*

        fn __run<#element>(mut __frame: ::opwright::kernel::erased::Frame<'_, '_>) -> ::opwright::Result<()> #bounds {
            #call
        }
    };

    let has = |wanted| names.contains(&Some(wanted));
    let layout = if ["ChannelsLast", "OutChannelsLast", "TiledChannelsLast"].into_iter().any(has) {
        Some("ChannelsLast")
    } else {
        has("In").then_some("RowMajor")
    };
    Ok(Erased { run, inputs, outputs, layout })
}

fn expected(slot: &Slot, is_for_device: bool) -> String {
    match &slot.kind {
        SlotKind::Launch => "Launch".to_owned(),
        SlotKind::Attr(ty) => ty.clone(),
        SlotKind::Input(arity) | SlotKind::Output(arity, _) => {
            arity.wrap(&TensorType::allowed(slot, is_for_device)[0].spelling())
        }
    }
}

/// The type of one tensor in the parameter, with the name of its form. Or else the parameter's type.
fn check<'a>(
    declaration: &Declaration,
    slot: &Slot,
    ty: &'a Type,
    is_for_device: bool,
) -> syn::Result<(&'a Type, Option<&'static str>)> {
    let refuse = |expected: &str| Err(wrong_type(declaration, slot, ty, expected));
    let arity = match &slot.kind {
        SlotKind::Launch if head(ty) == "Launch" => return Ok((ty, None)),
        SlotKind::Launch => return refuse("`Launch` or `Launch<YourDevice>`"),
        SlotKind::Attr(expected) if spelling(ty) == *expected => return Ok((ty, None)),
        SlotKind::Attr(expected) => return refuse(&format!("`{expected}`")),
        SlotKind::Input(arity) | SlotKind::Output(arity, _) => *arity,
    };
    let (allowed, (found, item)) = (TensorType::allowed(slot, is_for_device), Arity::peel(ty));
    if let Some(name) = allowed.iter().find_map(|it| it.recognise(item)).filter(|_| found == arity)
    {
        return Ok((item, Some(name)));
    }
    let choices: Vec<_> =
        allowed.iter().map(|it| format!("`{}`", arity.wrap(&it.spelling()))).collect();
    let note = if found.optional && !arity.optional {
        " (unless the spec lists it under `optional`)"
    } else if is_for_device && matches!(slot.kind, SlotKind::Input(_)) {
        " (or `OnHost` or `Anywhere` in place of `OnDevice`)"
    } else {
        ""
    };
    let one_of = if choices.len() > 1 { "one of " } else { "" };
    refuse(&format!("{one_of}{}{note}", choices.join(", ")))
}
