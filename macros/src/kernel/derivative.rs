//! `backward: derive`: a second element-wise kernel, which calls the function on dual numbers.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::{FnArg, Ident, ReturnType, Signature, Type, parse_quote};

use super::options::Options;
use super::{elementwise, items};
use crate::declaration::{Declaration, Reuse, Slot, SlotKind};
use crate::handoff::{Target, origin};
use crate::types::{Arity, spelling, tuple_items};

/// Items that register the derivative, if the spec asks for it and this is the kernel to give it. `signature`
/// has passed its checks.
pub(super) fn register(
    declaration: &Declaration,
    target: &Target,
    mut options: Options,
    signature: &Signature,
    element: Option<&Ident>,
) -> syn::Result<TokenStream> {
    let takes_any = options.dtypes.is_empty();
    options.dtypes.retain(|dtype| matches!(dtype.name, "f16" | "bf16" | "f32" | "f64"));
    let takes_floats = takes_any || !options.dtypes.is_empty();
    if !declaration.derives || !takes_floats || !options.is_reference() {
        return Ok(TokenStream::new());
    }
    let Some(element) = element.filter(|_| options.elementwise) else {
        let message = "`backward: derive` needs an element-wise kernel\nhelp: mark it `elementwise`, or write a `backward_op`";
        return Err(declaration.error(&signature.ident, message));
    };

    let (declaration, derived, body) = derivative(declaration, signature, element);
    let parameter = derived.generics.type_params().next().expect("it is generic");
    let erased = elementwise::erase(&declaration, &derived, parameter)?;
    let kernels = items(erased, &options, &derived, Some(parameter), &origin(&signature.ident));
    let inputs = declaration.params.iter().filter(|slot| matches!(slot.kind, SlotKind::Input(_)));
    let (name, inputs, path) =
        (&declaration.name, inputs.map(|slot| slot.name.to_string()), target.path());
    Ok(quote! {
        const _: () = {
            use ::opwright::dispatch::{DERIVATIVES, Derivative, Op, Rule};
            use ::opwright::generated::linkme;
            use ::opwright::kernel::erased::{KernelName, REGISTRY, Registration};

            #[inline(always)]
            #[allow(unused_parens, unused_variables, clippy::all)]
            #derived { #body }
            #kernels

            static __NAME: KernelName = KernelName::new(#name);
            static __OP: Op = Op::new(#name, &[#(#inputs),*], &["gradient"]).infer_meta(Rule::Broadcast).kernel(&__NAME);
            #[linkme::distributed_slice(REGISTRY)]
            #[linkme(crate = linkme)]
            static __DERIVED_KERNELS: Registration = Registration::Kernels(&__NAME, __KERNELS);
            #[linkme::distributed_slice(DERIVATIVES)]
            #[linkme(crate = linkme)]
            static __DERIVATIVE: Derivative = Derivative { of: &#path, op: &__OP };
        };
    })
}

/// The derivative as a scalar function, with the parameters that `Derivative` in the runtime describes.
/// Returns its declaration, its signature and its body.
fn derivative(
    declared: &Declaration,
    signature: &Signature,
    element: &Ident,
) -> (Declaration, Signature, TokenStream) {
    let dual = quote!(::opwright::math::Dual);
    let is_number = |ty: &Type| *element == spelling(ty);
    let slot = |name: &Ident, kind| Slot { name: name.clone(), kind, sparse: None };
    let (mut params, mut seeds, mut arguments) = (Vec::new(), Vec::new(), Vec::new());
    let types = signature
        .inputs
        .iter()
        .filter_map(|it| if let FnArg::Typed(it) = it { Some(&*it.ty) } else { None });
    for (index, (own, ty)) in declared.params.iter().zip(types).enumerate() {
        let (name, seed) = (format_ident!("__value_{index}"), format_ident!("__seed_{index}"));
        let is_input = matches!(own.kind, SlotKind::Input(_));
        arguments.push(match (is_number(ty), is_input) {
            (true, true) => quote!(#dual::new(#name, #seed)),
            (true, false) => quote!(#dual::fixed(#name)),
            (false, _) => quote!(#name),
        });
        if is_input {
            seeds.push((slot(&seed, SlotKind::Attr("f64".into())), quote!(#seed: #element)));
        }
        params.push((own.clone(), quote!(#name: #ty)));
    }

    let ReturnType::Type(_, returned) = &signature.output else {
        unreachable!("it returns its outputs")
    };
    let (mut results, mut shares) = (Vec::new(), Vec::new());
    for (index, ty) in tuple_items(returned).into_iter().enumerate() {
        let (result, gradient) =
            (format_ident!("__result_{index}"), format_ident!("__gradient_{index}"));
        params.push((slot(&gradient, SlotKind::Input(Arity::default())), quote!(#gradient: #ty)));
        shares.extend(is_number(ty).then(|| quote!(#result.share(#gradient))));
        results.push(result);
    }
    if shares.is_empty() {
        shares.push(quote!(<#element as ::opwright::math::Number>::constant(0.0)));
    }

    let (params, parameters): (Vec<_>, Vec<_>) = params.into_iter().chain(seeds).unzip();
    let function = &signature.ident;
    let call = quote_spanned!(function.span()=> #function::<#dual<#element>>(#(#arguments),*));
    let output = slot(&format_ident!("gradient"), SlotKind::Output(Arity::default(), Reuse::None));
    let (name, outputs) = (format!("{}_grad", declared.name), vec![output]);
    (
        Declaration { name, has_fixed_names: false, params, outputs, ..declared.clone() },
        parse_quote!(fn __derivative<#element: ::opwright::math::Primal>(#(#parameters),*) -> #element),
        quote!(let (#(#results),*) = #call; #(#shares)+*),
    )
}
