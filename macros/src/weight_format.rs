//! `#[weight_format]`: registers a decoding function with the kernels that are compiled from it, and gives it a test.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::ext::IdentExt;
use syn::parse::Parser;
use syn::{Expr, ItemFn, Type, parse_quote};

const USAGE: &str = "a format is `#[weight_format(elements = 32, bytes = 18)] fn name<B: Block>(block: B, index: usize) -> Value<B>`";

pub(crate) fn expand(options: TokenStream, item: TokenStream) -> syn::Result<TokenStream> {
    let (mut elements, mut bytes, mut integers) = (None::<Expr>, None::<Expr>, None::<Type>);
    let parser = syn::meta::parser(|option| {
        match option.path.get_ident().map(ToString::to_string).as_deref() {
            Some("elements") => elements = Some(option.value()?.parse()?),
            Some("bytes") => bytes = Some(option.value()?.parse()?),
            Some("integers") => integers = Some(option.value()?.parse()?),
            _ => return Err(option.error("expected `elements`, `bytes` or `integers`")),
        }
        Ok(())
    });
    parser.parse2(options)?;
    let (Some(elements), Some(bytes)) = (elements, bytes) else {
        let message = format!("expected the `elements` and the `bytes` of a block\nhelp: {USAGE}");
        return Err(syn::Error::new(Span::call_site(), message));
    };
    let mut function: ItemFn = syn::parse2(item)?;
    if function.sig.generics.type_params().count() != 1 || function.sig.inputs.len() != 2 {
        let message = format!("expected a function that is generic over its block\nhelp: {USAGE}");
        return Err(syn::Error::new_spanned(&function.sig, message));
    }
    // The kernels are fast only if the index is a constant in the body.
    function.attrs.retain(|attribute| !attribute.path().is_ident("inline"));
    function.attrs.push(parse_quote!(#[inline(always)]));

    let (ident, module) = (&function.sig.ident, quote!(::opwright::quantized));
    let name = ident.unraw().to_string();
    let format = match integers {
        Some(integers) => quote!(#module::Format::with_integers::<__Function, #integers>(#name)),
        None => quote!(#module::Format::new::<__Function>(#name)),
    };
    Ok(quote! {
        #function

        const _: () = {
            struct __Function;

            impl #module::Decodes for __Function {
                const ELEMENTS: usize = #elements;
                const BYTES: usize = #bytes;

                #[inline(always)]
                fn decode<__B: #module::Block>(__block: __B, __index: usize) -> #module::Value<__B> {
                    #ident::<__B>(__block, __index)
                }
            }

            static __FORMAT: #module::Format = #format;

            #[::opwright::generated::linkme::distributed_slice(#module::FORMATS)]
            #[linkme(crate = ::opwright::generated::linkme)]
            static __REGISTERED: &#module::Format = &__FORMAT;
        };

        #[cfg(test)]
        mod #ident {
            #[test]
            fn kernels_agree_with_the_function() {
                #module::check(#name);
            }
        }
    })
}
