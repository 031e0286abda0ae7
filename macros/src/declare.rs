//! `#[declare]`, which generated code puts on each module of names.
//!
//! For each name it makes the static that registrations point to, a type of the same name that
//! implementations leave their claims on, and an arm of the `check!` macro. In a complete spec it
//! also fails the build for a name without a claim.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Expr, ExprLit, Ident, Item, ItemMod, Lit, LitStr, Token};

use crate::declaration::{Declaration, Role};
use crate::{handoff, kernel, plain};

pub(crate) fn expand(options: TokenStream, item: TokenStream) -> syn::Result<TokenStream> {
    let parse_options = |input: ParseStream<'_>| {
        let (spec, _, mode): (LitStr, Token![,], Ident) =
            (input.parse()?, input.parse()?, input.parse()?);
        Ok((spec.value(), mode == "complete"))
    };
    let (spec, is_complete) = parse_options.parse2(options)?;
    let ItemMod { attrs, ident: module, content, .. } = syn::parse2(item)?;
    let role = Role::of_module(&module)?;
    let entries =
        content.iter().flat_map(|(_, items)| items).map(entry).collect::<syn::Result<Vec<_>>>()?;

    let spec = format!("{}_{spec}", std::env::var("CARGO_CRATE_NAME").unwrap_or_default());
    let exported = format_ident!("__{spec}{module}");
    let slot_type = format_ident!("{}", ["KernelName", "RuleName", "FunctionName"][role as usize]);
    let (idents, lines): (Vec<_>, Vec<_>) = entries.iter().copied().unzip();
    let names: Vec<_> = idents.iter().map(|ident| ident.unraw().to_string()).collect();
    let presence = if is_complete { presence_checks(role, &entries)? } else { TokenStream::new() };

    Ok(quote! {
        #(#attrs)*
        #[doc(hidden)]
        pub mod #module {
            #(
                pub static #idents: ::opwright::kernel::erased::#slot_type =
                    ::opwright::kernel::erased::#slot_type::new(#names);
                pub enum #idents {}
            )*

            #[doc(hidden)]
            #[macro_export]
            macro_rules! #exported {
                #((#names $($rest:tt)*) => { ::opwright::__private::second_stage! { #spec #lines #names $($rest)* } };)*
                ($($rest:tt)*) => { ::opwright::__private::second_stage! { [#(#names)*] $($rest)* } };
            }
            #[allow(unused_imports)]
            pub use #exported as __check;

            #presence
        }
    })
}

fn entry(item: &Item) -> syn::Result<(&Ident, &LitStr)> {
    if let Item::Struct(item) = item
        && let [attribute] = &item.attrs[..]
        && let Expr::Lit(ExprLit { lit: Lit::Str(line), .. }) =
            &attribute.meta.require_name_value()?.value
    {
        return Ok((&item.ident, line));
    }
    Err(syn::Error::new_spanned(item, "expected `#[signature = \"...\"] struct name;`"))
}

/// A claim is an inherent constant, which hides the `false` of the same name in `Unclaimed`.
fn presence_checks(role: Role, entries: &[(&Ident, &LitStr)]) -> syn::Result<TokenStream> {
    let mut claims =
        if role == Role::Kernel { kernel::reference_claims() } else { vec![plain::claim()] };
    claims.push(handoff::rejected_claim());

    let mut checks = quote! {
        trait __Unclaimed { #(const #claims: ::core::primitive::bool = false;)* }
        impl<T> __Unclaimed for T {}
    };
    for &(ident, line) in entries {
        let declaration = Declaration::parse(role, ident.unraw().to_string(), line)?;
        let (what, stub) = match role {
            Role::Kernel => ("reference kernel", kernel::stub(&declaration, ident)),
            Role::Rule | Role::Function => (role.noun(), plain::stub(&declaration, ident)),
        };
        let Declaration { name, location, .. } = declaration;
        let message = format!(
            "{location} names the {what} `{name}`, but nothing implements it. Start from:\n\n{stub}\n"
        );
        checks.extend(quote! {
            const _: () = ::core::assert!(#(<self::#ident>::#claims)||*, "{}", #message);
        });
    }
    Ok(checks)
}
