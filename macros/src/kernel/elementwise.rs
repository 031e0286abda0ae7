//! The element-wise form: a scalar function, and the loop that it is inlined into.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::{Ident, Signature, TypeParam};

use super::Erased;
use super::scalar::{self, Lane, Parameter, Scalar, Tensor};
use crate::declaration::{Declaration, Port};

fn ports(declaration: &Declaration) -> Result<Vec<Port>, String> {
    let ports = vec![Port::Element(1); declaration.slots(true).len()];
    scalar::check_possible(declaration, &ports).map(|()| ports)
}

/// `None` if the op cannot be element-wise.
pub(super) fn stub(declaration: &Declaration, name: &Ident) -> Option<String> {
    Some(scalar::stub(declaration, &ports(declaration).ok()?, name, "elementwise"))
}

pub(super) fn erase(
    declaration: &Declaration,
    signature: &Signature,
    parameter: &TypeParam,
) -> syn::Result<Erased> {
    let element = &parameter.ident;
    let ports = ports(declaration).map_err(|reason| {
        let why = format!("this cannot be an element-wise kernel: {reason}; write a general one");
        declaration.error(&signature.ident, &why)
    })?;
    let scalar = Scalar::new(declaration, &ports, signature, element)?;
    let (body, trace) = (strip_loop(&scalar), scalar.trace());
    let bounds = signature.generics.where_clause.iter().flat_map(|clause| &clause.predicates);
    let run = quote! {
        enum __Loop {}

        impl<#parameter> ::opwright::kernel::erased::StripLoop<#element> for __Loop
        where
            #element: ::opwright::kernel::erased::Lane,
            #(#bounds,)*
        {
            #[allow(unused_parens, clippy::all)]
            #[inline(always)]
            fn run(mut __strip: ::opwright::kernel::erased::Strip<'_, '_>) -> ::opwright::Result<()> {
                #body
                ::core::result::Result::Ok(())
            }
        }

        #trace
    };
    let requirement = |tensor: &Tensor<'_>| {
        let dtype = tensor.lane.dtype(element);
        quote!(::opwright::kernel::erased::Requirement::of(#dtype, ::opwright::kernel::erased::Form::Strided))
    };
    let (inputs, outputs) =
        (scalar.inputs().map(requirement), scalar.outputs.iter().map(requirement));
    Ok(Erased { run, inputs: inputs.collect(), outputs: outputs.collect(), layout: None })
}

/// The type of an element in a strip.
fn stored(lane: Lane, element: &Ident) -> TokenStream {
    match lane {
        Lane::Number => quote!(#element),
        Lane::Integer => quote!(::opwright::math::Int<i64>),
        Lane::Mask => quote!(u8),
    }
}

fn strip_loop(scalar: &Scalar<'_>) -> TokenStream {
    let Scalar { function, element, .. } = scalar;
    // Outputs come first: their length bounds the inputs, which frees the loop of checks.
    let (mut bindings, mut blocks, mut stores, mut results) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (index, output) in scalar.outputs.iter().enumerate() {
        let (name, result) = (format_ident!("__output_{index}"), format_ident!("__result_{index}"));
        let stored = stored(output.lane, element);
        bindings.push(quote!(let #name = __strip.output::<#stored>()?;));
        blocks.push(quote!(let #name = &mut #name[__start..][..__count];));
        stores.push(quote!(#name[__index] = <#stored as ::core::convert::From<_>>::from(#result);));
        results.push(result);
    }

    let (mut arguments, mut reads, mut tensors) = (Vec::new(), Vec::new(), 0usize..);
    for (index, parameter) in scalar.parameters.iter().enumerate() {
        let name = format_ident!("__argument_{index}");
        let Parameter::Tensor(Tensor { lane, is_optional, .. }) = parameter else {
            bindings.push(match parameter {
                Parameter::Number(declared) => {
                    quote!(let #name = __strip.number::<#element>(#declared)?;)
                }
                Parameter::Attr(ty) => quote!(let #name: #ty = __strip.attr()?;),
                _ => unreachable!("an element-wise kernel takes every attribute"),
            });
            arguments.push(quote!(#name));
            continue;
        };
        let (stored, position) = (stored(*lane, element), tensors.next());
        let input = quote!(__strip.input::<#stored>());
        let block = quote!(__strip.block(#name, __start, __count));
        let value = if let Lane::Mask = lane {
            quote!(#name[__index] != 0)
        } else {
            quote!(#name[__index])
        };
        if *is_optional {
            bindings.push(quote!(let #name = __strip.has(#position).then(|| #input).transpose()?;));
            blocks.push(quote!(let #name = #name.map(#[inline(always)] |#name| #block);));
            reads.push(quote!(let #name = #name.map(#[inline(always)] |#name| #value);));
        } else {
            bindings.push(quote!(let #name = #input?;));
            blocks.push(quote!(let #name = #block;));
            reads.push(quote!(let #name = #value;));
        }
        arguments.push(quote!(#name));
    }

    let call = quote_spanned!(function.span()=> #function::<#element>(#(#arguments),*));
    quote! {
        #(#bindings)*
        let (mut __start, __len) = (0, __output_0.len());
        while __start < __len {
            let __count = __strip.block_len(__len - __start);
            #(#blocks)*
            for __index in 0..__count {
                #(#reads)*
                __strip.pin_reads(&mut __output_0[__index]);
                let (#(#results),*) = #call;
                #(#stores)*
            }
            __start += __count;
        }
    }
}
