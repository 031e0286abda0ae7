//! The two stages of `#[kernel]`, `#[infer_meta]` and `#[function]`.
//!
//! The first emits the function, and sends its signature to the spec's `__check!` macro. That adds
//! the declaration and calls the second, which compares the two and registers the function.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Ident, ItemFn, LitStr, Path, Signature, braced, bracketed, parse_quote, token};

use crate::declaration::{Declaration, Role};
use crate::{kernel, plain};

/// The name that a function implements.
pub(crate) struct Target {
    role: Role,
    /// The generated module: `crate::ops`, or a path from the root of a crate.
    ops: Path,
    name: Ident,
}

impl Target {
    fn new(role: Role, implements: Option<&Path>, function: &Ident) -> Self {
        let mut ops: Path = implements.cloned().unwrap_or_else(|| function.clone().into());
        let name = ops.segments.pop().expect("a path has a segment").ident;
        ops.segments.pop_punct();
        if ops.segments.is_empty() {
            ops = parse_quote!(crate::ops);
        }
        Self { role, ops, name }
    }

    fn is_local(&self) -> bool {
        self.ops.segments[0].ident == "crate"
    }

    fn module(&self) -> TokenStream {
        // Without the `::`, a path to this crate's own ops could pass for another crate's.
        let root = (!self.is_local() && self.ops.leading_colon.is_none()).then(|| quote!(::));
        let (ops, module) = (&self.ops, self.role.module());
        quote!(#root #ops::#module)
    }

    /// The name's static, and its type.
    pub(crate) fn path(&self) -> TokenStream {
        let (module, name) = (self.module(), &self.name);
        quote!(#module::#name)
    }

    /// Lets a refused function count as present, if it is one that the spec requires.
    fn rejected(&self, spec: &str, options: TokenStream) -> TokenStream {
        let is_required = self.role != Role::Kernel || kernel::may_be_reference(options);
        (is_required && self.is_local())
            .then(|| self.claim(spec, &rejected_claim()))
            .into_token_stream()
    }

    /// Stakes a claim, so that a second one of the same name fails the build. In the spec's own
    /// crate it also shows that the name is implemented.
    fn claim(&self, spec: &str, claim: &Ident) -> TokenStream {
        if self.is_local() {
            let path = self.path();
            let constant = quote_spanned!(claim.span()=> pub const #claim: bool = true;);
            return quote!(#[doc(hidden)] #[allow(nonstandard_style, dead_code)] impl #path { #constant });
        }
        // Only the spec's crate may add to the type, but exported macros share one namespace too.
        let name = format_ident!("{spec}__{}__{claim}", self.name.unraw(), span = claim.span());
        quote_spanned! {claim.span()=>
            #[doc(hidden)] #[allow(non_local_definitions)] #[macro_export] macro_rules! #name { () => {}; }
        }
    }
}

/// The claim of a function that was refused. It still counts, or one mistake would give two errors.
pub(crate) fn rejected_claim() -> Ident {
    format_ident!("rejected_implementation")
}

pub(crate) fn first_stage(
    role: Role,
    mut options: TokenStream,
    item: TokenStream,
) -> syn::Result<TokenStream> {
    let mut function: ItemFn = syn::parse2(item)?;
    let signature = function.sig.clone();
    // The op decides how many parameters there are.
    function.attrs.push(parse_quote!(#[allow(clippy::too_many_arguments)]));
    if role == Role::Kernel && kernel::is_helper(&options) {
        let error = kernel::helper(&mut function).err().map(syn::Error::into_compile_error);
        return Ok(quote!(#function #error));
    }
    let mut implements = None;
    let accepted = match role {
        Role::Kernel => kernel::prepare(&mut options, &mut implements, &mut function),
        Role::Rule | Role::Function => plain::options(options.clone(), &mut implements),
    };

    let target = Target::new(role, implements.as_ref(), &signature.ident);
    let (module, name) =
        (target.module(), LitStr::new(&target.name.unraw().to_string(), target.name.span()));
    let Target { ops, name: ident, .. } = &target;
    let role = role.module();
    let signature = accepted.is_ok().then_some(&signature);
    let error = accepted.err().map(syn::Error::into_compile_error);
    Ok(quote! {
        #function
        #error
        #module::__check! { #name #role { #ops } #ident { #options } #signature }
    })
}

/// What the second stage makes of a function that agrees with its declaration.
pub(crate) struct Registered {
    /// Items that the registration refers to.
    pub(crate) items: TokenStream,
    /// An expression of type `Registration`.
    pub(crate) registration: TokenStream,
    pub(crate) claims: Vec<Ident>,
}

pub(crate) fn second_stage(input: TokenStream) -> syn::Result<TokenStream> {
    let parser = |input: ParseStream<'_>| {
        // `__check!` gives the spec and the declaration of the name, or else all the names that it knows.
        let declared: Result<(LitStr, LitStr), Vec<LitStr>> = if input.peek(token::Bracket) {
            let known;
            bracketed!(known in input);
            Err(std::iter::from_fn(|| known.parse().ok()).collect())
        } else {
            Ok((input.parse()?, input.parse()?))
        };
        input.parse::<LitStr>()?;
        let role = Role::of_module(&input.parse()?)?;
        let (ops, options);
        braced!(ops in input);
        let target = Target { role, ops: ops.parse()?, name: input.parse()? };
        braced!(options in input);
        let signature = (!input.is_empty()).then(|| input.parse::<Signature>()).transpose()?;
        Ok((declared, target, options.parse::<TokenStream>()?, signature))
    };
    let (declared, target, options, signature) = parser.parse2(input)?;
    let (spec, line) = declared.map_err(|known| unknown_name(&target, &known))?;
    let spec = spec.value();
    let Some(signature) = signature else { return Ok(target.rejected(&spec, options)) };

    let declaration = Declaration::parse(target.role, target.name.unraw().to_string(), &line)?;
    let registered = match (&signature.asyncness, target.role) {
        (Some(token), _) => Err(syn::Error::new_spanned(token, "this function cannot be `async`")),
        (None, Role::Kernel) => {
            kernel::register(&declaration, &target, options.clone(), &signature)
        }
        (None, _) => plain::register(&declaration, &target, &signature),
    };
    Ok(match registered {
        Ok(Registered { items, registration, claims }) => {
            let claims = claims.iter().map(|claim| target.claim(&spec, claim));
            quote! {
                #(#claims)*
                const _: () = {
                    #items
                    #[::opwright::generated::linkme::distributed_slice(::opwright::kernel::erased::REGISTRY)]
                    #[linkme(crate = ::opwright::generated::linkme)]
                    static __REGISTRATION: ::opwright::kernel::erased::Registration = #registration;
                };
            }
        }
        Err(error) => {
            [error.into_compile_error(), target.rejected(&spec, options)].into_iter().collect()
        }
    })
}

/// The function's path and line, as an expression of type `&'static str`.
pub(crate) fn origin(function: &Ident) -> TokenStream {
    let name = function.unraw().to_string();
    let span = function.span().unwrap();
    let (file, line) = (span.file(), span.line());
    let place = format!("::{name}` ({file}:{line})");
    quote!(::core::concat!("`", ::core::module_path!(), #place))
}

fn unknown_name(target: &Target, known: &[LitStr]) -> syn::Error {
    let (name, role) = (target.name.unraw().to_string(), target.role);
    let distance = |other: &String| strsim::damerau_levenshtein(&name, other);
    let help = match known.iter().map(LitStr::value).min_by_key(distance) {
        Some(near) if distance(&near) <= name.len().div_ceil(3) => {
            format!("did you mean `{near}`?")
        }
        _ => "add an op to the spec, or say which name this is with `implements = NAME`".to_owned(),
    };
    let message = format!("no op in the spec has `{name}` under {}\nhelp: {help}", role.key());
    syn::Error::new(target.name.span(), message)
}
