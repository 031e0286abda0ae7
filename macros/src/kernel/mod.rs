//! `#[kernel]`: what its general, element-wise and row forms share.

mod body;
mod elementwise;
mod flow;
mod general;
mod options;
mod rows;
mod scalar;
mod tensor_types;

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::{GenericParam, Ident, ItemFn, Path, Signature, TypeParam};

use crate::declaration::Declaration;
use crate::handoff::{Registered, Target, origin};
use options::{DTYPES, DType, Form, Options};

/// What a form makes of a function.
struct Erased {
    /// Defines the generic function `__run`, or else `__trace`, and for an element-wise kernel also `__Loop`.
    run: TokenStream,
    /// Expressions of type `Requirement`, for each input and each output.
    inputs: Vec<TokenStream>,
    outputs: Vec<TokenStream>,
    /// The variant of `Layout` that tells the kernel from others of its place, dtype and tier, if any does.
    layout: Option<&'static str>,
}

/// The first stage: checks what needs no declaration, and rewrites a body that is written for one element. What the
/// second stage must know of that body is added to `tokens`, the options.
pub(crate) fn prepare(
    tokens: &mut TokenStream,
    implements: &mut Option<Path>,
    function: &mut ItemFn,
) -> syn::Result<()> {
    let options = Options::parse(tokens.clone(), implements)?;
    let element = type_parameter(&function.sig)?.map(|parameter| parameter.ident.clone());
    let refuse = |message| Err(syn::Error::new_spanned(&function.sig.ident, message));
    let noun = options.form.noun();
    match (options.form, element) {
        (Form::General, Some(_)) => {
            if options.converts_halves() {
                inline(function);
            }
            require_dtypes(&options, &function.sig)
        }
        (Form::General, None) => Ok(()),
        _ if options.place != "cpu" => {
            refuse(format!("{noun} is code for the CPU; for a device, write a general one"))
        }
        (_, None) => refuse(format!("{noun} is generic, as in `fn name<T: Float>(x: T) -> T`")),
        (form, Some(element)) => {
            if form == Form::Rows {
                let flows = flow::of_outputs(function);
                *tokens = quote!(__flows = [#(#flows),*], #tokens);
            }
            // Also after an error, so that the body's literals give no errors of their own.
            let rewritten = body::rewrite(function, &element, form, options.first_integer());
            rewritten.and_then(|()| require_dtypes(&options, &function.sig))
        }
    }
}

/// Whether the options are those of `#[kernel(helper)]`.
pub(crate) fn is_helper(options: &TokenStream) -> bool {
    syn::parse2::<Ident>(options.clone()).is_ok_and(|option| option == "helper")
}

/// Rewrites a function that kernels call, as their own bodies are. It may reduce, if only row kernels call it.
pub(crate) fn helper(function: &mut ItemFn) -> syn::Result<()> {
    let Some(element) = type_parameter(&function.sig)?.map(|it| it.ident.clone()) else {
        let message = "a helper is generic, as in `fn name<T: Float>(x: T) -> T`";
        return Err(syn::Error::new_spanned(&function.sig.ident, message));
    };
    body::rewrite(function, &element, Form::Rows, None)
}

/// Has the function inline into its caller, and so take on that one's instruction set, unless its author has chosen.
fn inline(function: &mut ItemFn) {
    if !function.attrs.iter().any(|attribute| attribute.path().is_ident("inline")) {
        function.attrs.push(syn::parse_quote!(#[inline(always)]));
    }
}

fn require_dtypes(options: &Options, signature: &Signature) -> syn::Result<()> {
    if options.dtypes.is_empty() {
        let message =
            "say what the type parameter stands for, as in `#[kernel(dtypes = [f32, f64])]`";
        return Err(syn::Error::new_spanned(&signature.generics, message));
    }
    Ok(())
}

fn type_parameter(signature: &Signature) -> syn::Result<Option<&TypeParam>> {
    let all = signature.generics.params.iter();
    let mut parameters = all.filter(|parameter| !matches!(parameter, GenericParam::Lifetime(_)));
    match (parameters.next(), parameters.next()) {
        (None, _) => Ok(None),
        (Some(GenericParam::Type(parameter)), None) => Ok(Some(parameter)),
        (Some(first), second) => Err(syn::Error::new_spanned(
            second.unwrap_or(first),
            "a kernel is generic over at most one type: its element",
        )),
    }
}

/// The second stage.
pub(crate) fn register(
    declaration: &Declaration,
    target: &Target,
    options: TokenStream,
    signature: &Signature,
) -> syn::Result<Registered> {
    let options = Options::parse(options, &mut None)?;
    let parameter = type_parameter(signature)?;
    let erased = match parameter {
        Some(parameter) if options.form == Form::Elementwise => {
            elementwise::erase(declaration, signature, parameter)?
        }
        Some(parameter) if options.form == Form::Rows => {
            rows::erase(declaration, signature, parameter, &options.flows)?
        }
        _ => general::erase(declaration, signature, parameter, &options)?,
    };

    check_derivable(declaration, &options, signature)?;

    let claims = dtypes(&options).into_iter().map(|dtype| {
        let mut claim =
            claim(&options.tier, erased.layout, dtype.map(|it| it.name), &options.place);
        claim.set_span(dtype.map_or(signature.ident.span(), |dtype| dtype.span));
        claim
    });
    let (claims, path) = (claims.collect(), target.path());
    let items = items(erased, &options, signature, parameter, &origin(&signature.ident));
    let registration = quote!(::opwright::kernel::erased::Registration::Kernels(&#path, __KERNELS));
    Ok(Registered { items, registration, claims })
}

/// Checks that a gradient can be derived from the kernel, if the spec asks for one and this is the kernel to give it.
fn check_derivable(
    declaration: &Declaration,
    options: &Options,
    signature: &Signature,
) -> syn::Result<()> {
    let is_float = |dtype: &DType| matches!(dtype.name, "f16" | "bf16" | "f32" | "f64");
    let takes_floats = options.dtypes.is_empty() || options.dtypes.iter().any(is_float);
    if declaration.derives
        && takes_floats
        && options.is_reference()
        && options.form == Form::General
    {
        let message = "`backward: derive` needs an element-wise or row kernel\nhelp: mark it `elementwise` or `rows`, or write a `backward_op`";
        return Err(declaration.error(&signature.ident, message));
    }
    Ok(())
}

/// `None` stands for any.
fn dtypes(options: &Options) -> Vec<Option<&DType>> {
    if options.dtypes.is_empty() { vec![None] } else { options.dtypes.iter().map(Some).collect() }
}

/// Defines `__KERNELS`, which has a `Kernel` for each dtype.
fn items(
    Erased { run, inputs, outputs, layout }: Erased,
    options: &Options,
    signature: &Signature,
    parameter: Option<&TypeParam>,
    origin: &TokenStream,
) -> TokenStream {
    let Options { place, tier, .. } = options;
    let tier = format_ident!("{}{}", tier[..1].to_uppercase(), tier[1..]);
    let layout = layout.map(|variant| format_ident!("{variant}"));
    let layout_value = optional(layout.map(|variant| quote!(::opwright::Layout::#variant)));
    let runs_when_empty = options.runs_when_empty;
    // The needs depend on the element that is stored, and an element-wise body on the one computed in.
    let generics = match parameter {
        Some(TypeParam { ident, .. }) if options.form != Form::General => {
            quote!(<#ident: ::opwright::Element>)
        }
        Some(parameter) => quote!(<#parameter>),
        None => quote!(),
    };
    let bounds = signature.generics.where_clause.as_ref().filter(|_| options.form == Form::General);

    let kernels = dtypes(options).into_iter();
    let kernels = kernels.map(|dtype| instance(dtype, parameter.is_some(), options.form));
    quote! {
        #run

        const fn __kernel #generics(
            dtype: ::core::option::Option<::opwright::DType>,
            body: ::opwright::kernel::erased::Body,
        ) -> ::opwright::kernel::erased::Kernel #bounds {
            ::opwright::kernel::erased::Kernel {
                place: #place,
                dtype,
                tier: ::opwright::kernel::Tier::#tier,
                layout: #layout_value,
                inputs: const { &[#(#inputs),*] },
                outputs: const { &[#(#outputs),*] },
                body,
                runs_when_empty: #runs_when_empty,
                origin: #origin,
            }
        }

        const __KERNELS: &[::opwright::kernel::erased::Kernel] = &[#(#kernels),*];
    }
}

/// The `Kernel` for one dtype, or for any. A dtype that misses the bound is reported at its name.
fn instance(dtype: Option<&DType>, is_generic: bool, form: Form) -> TokenStream {
    let body = quote!(::opwright::kernel::erased::Body);
    let element = dtype.map(DType::element);
    let key = optional(element.as_ref().map(|it| quote!(<#it as ::opwright::Element>::DTYPE)));
    let Some(dtype) = dtype.filter(|_| is_generic) else {
        return quote!(__kernel(#key, #body::General(__run)));
    };
    let compute = quote_spanned!(dtype.span=> <#element as ::opwright::Element>::Compute);
    let body = match form {
        Form::General => quote!(#body::General(__run::<#element>)),
        Form::Elementwise => {
            let run = quote_spanned!(dtype.span=> ::opwright::kernel::erased::run_strip::<__Loop, #compute>);
            quote!(#body::Elementwise(#run, __trace))
        }
        Form::Rows => {
            let check = quote_spanned!(dtype.span=> __meets_bounds::<#compute>());
            quote!({ #check; #body::Rows(__trace) })
        }
    };
    quote!(__kernel::<#element>(#key, #body))
}

fn optional(value: Option<TokenStream>) -> TokenStream {
    let option = quote!(::core::option::Option);
    value.map_or(quote!(#option::None), |value| quote!(#option::Some(#value)))
}

/// Spells out the key, since it is what the error for a second kernel with the same key shows.
fn claim(tier: &str, layout: Option<&str>, dtype: Option<&str>, place: &str) -> Ident {
    let layout = match layout {
        _ if tier == "reference" => "",
        Some("ChannelsLast") => "channels_last_",
        Some(_) => "row_major_",
        None => "strided_",
    };
    format_ident!("{tier}_{layout}kernel_for_{}_on_{place}", dtype.unwrap_or("any_dtype"))
}

/// Options that cannot be read may have meant the reference kernel.
pub(crate) fn may_be_reference(options: TokenStream) -> bool {
    let options = Options::parse(options, &mut None).ok();
    options.is_none_or(|options| options.is_reference())
}

/// The claims of which a kernel name in a complete spec needs one.
pub(crate) fn reference_claims() -> Vec<Ident> {
    let dtypes = DTYPES.into_iter().map(Some).chain([None]);
    dtypes.map(|dtype| claim("reference", None, dtype, "cpu")).collect()
}

/// A function to paste, in each form that the op could have.
pub(crate) fn stub(declaration: &Declaration, name: &Ident) -> String {
    let general = general::stub(declaration, name);
    match (rows::stub(declaration, name), elementwise::stub(declaration, name)) {
        (Some(rows), _) => format!("{rows}\n\nor, on whole tensors:\n\n{general}"),
        (_, Some(elementwise)) => {
            format!("{general}\n\nor, if it works element by element:\n\n{elementwise}")
        }
        (None, None) => general,
    }
}
