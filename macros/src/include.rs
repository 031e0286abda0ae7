//! `include_ops!`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::LitStr;

pub(crate) fn expand(input: TokenStream) -> syn::Result<TokenStream> {
    let name =
        syn::parse2::<Option<LitStr>>(input)?.map_or_else(|| "ops".to_owned(), |name| name.value());
    let file = format!("/opwright/{name}.rs");
    let no_build_script =
        "`include_ops!` needs a build.rs that calls `opwright_codegen::build(\"ops.yaml\")`";
    Ok(quote! {
        /// The ops of the spec.
        // Names, doc texts and the numbers of arguments are the spec's, and not every op is called.
        #[allow(unused, nonstandard_style, rustdoc::all, clippy::all, clippy::pedantic)]
        pub mod ops {
            ::core::include!(::core::concat!(::core::env!("OUT_DIR", #no_build_script), #file));
        }
    })
}
