//! Shape rules and hand-written functions, which differ only in taking metas or tensors.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::parse::Parser;
use syn::spanned::Spanned;
use syn::{Ident, Path, ReturnType, Signature};

use crate::declaration::{Declaration, Role, Slot, SlotKind};
use crate::handoff::{Registered, Target, origin};
use crate::parameters::{list, one_or_tuple, pair, wrong_type};
use crate::types::{Arity, argument_of, spelling, tuple_items};

pub(crate) fn options(options: TokenStream, implements: &mut Option<Path>) -> syn::Result<()> {
    let parser = syn::meta::parser(|option| {
        if !option.path.is_ident("implements") {
            return Err(option.error("the only option is `implements = NAME`"));
        }
        *implements = Some(option.value()?.call(Path::parse_mod_style)?);
        Ok(())
    });
    parser.parse2(options)
}

pub(crate) fn claim() -> Ident {
    format_ident!("implementation")
}

pub(crate) fn stub(declaration: &Declaration, name: &Ident) -> String {
    let (attribute, body) = match declaration.role {
        Role::Rule => ("infer_meta", "todo!()"),
        _ => ("function", "todo!() // The standard ops are in `opwright::ops`."),
    };
    let parameters = list(&declaration.slots(false), |slot| expected(declaration.role, slot));
    let result = expected_result(declaration);
    format!("#[{attribute}]\nfn {name}({parameters}) -> {result} {{\n    {body}\n}}")
}

pub(crate) fn register(
    declaration: &Declaration,
    target: &Target,
    signature: &Signature,
) -> syn::Result<Registered> {
    let role = declaration.role;
    let mut arguments = Vec::new();
    let slots = declaration.slots(false);
    for (slot, ty) in pair(declaration, slots, signature, |slot| expected(role, slot))? {
        if spelling(ty) != expected(role, slot) {
            return Err(wrong_type(declaration, slot, ty, &format!("`{}`", expected(role, slot))));
        }
        let method = if matches!(slot.kind, SlotKind::Input(_)) { "tensor" } else { "attr" };
        let method = Ident::new(method, ty.span());
        arguments.push(quote!(__arguments.#method()?));
    }
    check_result(declaration, signature)?;

    let function = &signature.ident;
    let results: Vec<_> =
        (0..declaration.outputs.len()).map(|index| format_ident!("__result_{index}")).collect();
    let call = quote_spanned!(function.span()=> #function(#(#arguments),*));
    let tensor = format_ident!("{}", role.tensor_type());
    let items = quote! {
        #[allow(unused_mut, unused_parens)]
        fn __run(
            mut __arguments: ::opwright::kernel::erased::Arguments<'_, ::opwright::#tensor>,
        ) -> ::opwright::Result<::opwright::kernel::erased::Groups<::opwright::#tensor>> {
            let (#(#results),*) = #call?;
            let groups: [::opwright::kernel::erased::Group<::opwright::#tensor>; _] = [#(::opwright::kernel::erased::IntoGroup::<::opwright::#tensor>::into_group(#results)),*];
            ::core::result::Result::Ok(groups.into_iter().collect())
        }
    };

    let variant = format_ident!("{}", if role == Role::Rule { "Rule" } else { "Function" });
    let (path, origin) = (target.path(), origin(function));
    let registration =
        quote!(::opwright::kernel::erased::Registration::#variant(&#path, __run, #origin));
    let claims = vec![format_ident!("{}", claim(), span = function.span())];
    Ok(Registered { items, registration, claims })
}

fn expected(role: Role, slot: &Slot) -> String {
    match &slot.kind {
        SlotKind::Input(arity) => arity.wrap(&format!("&{}", role.tensor_type())),
        SlotKind::Launch => unreachable!("only a kernel takes a launch"),
        SlotKind::Attr(ty) => ty.clone(),
        SlotKind::Output(arity, _) => arity.wrap(role.tensor_type()),
    }
}

fn expected_result(declaration: &Declaration) -> String {
    let outputs = declaration.outputs.iter().map(|slot| expected(declaration.role, slot));
    format!("Result<{}>", one_or_tuple(outputs))
}

fn check_result(declaration: &Declaration, signature: &Signature) -> syn::Result<()> {
    let message = format!("expected the return type `{}`", expected_result(declaration));
    let ReturnType::Type(_, returned) = &signature.output else {
        return Err(declaration.error(&signature.ident, &message));
    };
    let Some(results) = argument_of("Result", returned).map(tuple_items) else {
        return Err(declaration.error(returned, &message));
    };
    let fits = |slot: &Slot, ty| {
        let (found, item) = Arity::peel(ty);
        // An optional output may always be there.
        let same_form = matches!(slot.kind, SlotKind::Output(arity, _) if found.list == arity.list && found.optional <= arity.optional);
        same_form && spelling(item) == declaration.role.tensor_type()
    };
    if results.len() == declaration.outputs.len()
        && declaration.outputs.iter().zip(results).all(|(slot, ty)| fits(slot, ty))
    {
        return Ok(());
    }
    Err(declaration.error(returned, &message))
}
