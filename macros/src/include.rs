//! The macros that include generated files.

use proc_macro2::TokenStream;
use quote::quote;
use syn::LitStr;

pub(crate) fn ops(input: TokenStream) -> syn::Result<TokenStream> {
    let include = include(input, "rs")?;
    Ok(quote! {
        /// The ops of the spec.
        // Names, doc texts and the numbers of arguments are the spec's, and not every op is called.
        #[allow(unused, nonstandard_style, rustdoc::all, clippy::all, clippy::pedantic)]
        pub mod ops {
            #include
        }
    })
}

/// The generated file leaves it to `__test!` whether each op gets a `#[test]`.
pub(crate) fn tests(input: TokenStream, defines_tests: bool) -> syn::Result<TokenStream> {
    let include = include(input, "tests.rs")?;
    let test = defines_tests.then(|| {
        quote! {
            #[test]
            $(#[$attribute])*
            fn $op() -> ::core::result::Result<(), ::opwright::testing::Failure> {
                self::$op::under_test().test()
            }
        }
    });
    let only_in_tests = defines_tests.then(|| quote!(#[cfg(test)]));
    Ok(quote! {
        #only_in_tests
        #[allow(unused, nonstandard_style, clippy::all, clippy::pedantic)]
        mod op_tests {
            macro_rules! __test {
                ($(#[$attribute:meta])* $op:ident) => { #test };
            }
            #include
        }
    })
}

fn include(name: TokenStream, extension: &str) -> syn::Result<TokenStream> {
    let name =
        syn::parse2::<Option<LitStr>>(name)?.map_or_else(|| "ops".to_owned(), |name| name.value());
    let file = format!("/opwright/{name}.{extension}");
    let no_build_script =
        "this needs a build.rs that calls `opwright_codegen::build(\"ops.yaml\")`";
    Ok(quote!(::core::include!(::core::concat!(::core::env!("OUT_DIR", #no_build_script), #file));))
}
