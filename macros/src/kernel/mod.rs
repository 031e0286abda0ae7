//! `#[kernel]`: what its general and element-wise forms share.

mod body;
mod derivative;
mod elementwise;
mod general;
mod options;
mod tensor_types;

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::{GenericParam, Ident, ItemFn, Path, Signature, TypeParam};

use crate::declaration::Declaration;
use crate::handoff::{Registered, Target, origin};
use options::{DTYPES, DType, Options};

/// What a form makes of a function.
struct Erased {
    /// Defines the generic function `__run`, or for an element-wise kernel `__Loop` and `__trace`.
    run: TokenStream,
    /// Expressions of type `Requirement`, for each input and each output.
    inputs: Vec<TokenStream>,
    outputs: Vec<TokenStream>,
    /// The variant of `Layout` that tells the kernel from others of its place, dtype and tier, if any does.
    layout: Option<&'static str>,
}

/// The first stage: checks what needs no declaration, and rewrites an element-wise body.
pub(crate) fn prepare(
    options: TokenStream,
    implements: &mut Option<Path>,
    function: &mut ItemFn,
) -> syn::Result<()> {
    let options = Options::parse(options, implements)?;
    let element = type_parameter(&function.sig)?.map(|parameter| parameter.ident.clone());
    let refuse = |message| Err(syn::Error::new_spanned(&function.sig.ident, message));
    match element {
        _ if options.elementwise && options.place != "cpu" => {
            refuse("an element-wise kernel is code for the CPU; for a device, write a general one")
        }
        Some(element) if options.elementwise => {
            // Also after an error, so that the body's literals give no errors of their own.
            let rewritten = body::rewrite(function, &element, options.first_integer());
            rewritten.and_then(|()| require_dtypes(&options, &function.sig))
        }
        None if options.elementwise => {
            refuse("an element-wise kernel is generic, as in `fn name<T: Float>(x: T) -> T`")
        }
        Some(_) => require_dtypes(&options, &function.sig),
        None => Ok(()),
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
        Some(parameter) if options.elementwise => {
            elementwise::erase(declaration, signature, parameter)?
        }
        _ => general::erase(declaration, signature, parameter, &options.place)?,
    };

    let claims = dtypes(&options).into_iter().map(|dtype| {
        let mut claim =
            claim(&options.tier, erased.layout, dtype.map(|it| it.name), &options.place);
        claim.set_span(dtype.map_or(signature.ident.span(), |dtype| dtype.span));
        claim
    });
    let (claims, path, element) = (claims.collect(), target.path(), parameter.map(|it| &it.ident));
    let mut items = items(erased, &options, signature, parameter, &origin(&signature.ident));
    items.extend(derivative::register(declaration, target, options, signature, element)?);
    let registration = quote!(::opwright::kernel::erased::Registration::Kernels(&#path, __KERNELS));
    Ok(Registered { items, registration, claims })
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
        Some(TypeParam { ident, .. }) if options.elementwise => {
            quote!(<#ident: ::opwright::Element>)
        }
        Some(parameter) => quote!(<#parameter>),
        None => quote!(),
    };
    let bounds = signature.generics.where_clause.as_ref().filter(|_| !options.elementwise);

    let kernels = dtypes(options).into_iter();
    let kernels = kernels.map(|dtype| instance(dtype, parameter.is_some(), options.elementwise));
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
fn instance(dtype: Option<&DType>, is_generic: bool, is_elementwise: bool) -> TokenStream {
    let body = quote!(::opwright::kernel::erased::Body);
    let element = dtype.map(DType::element);
    let key = optional(element.as_ref().map(|it| quote!(<#it as ::opwright::Element>::DTYPE)));
    let Some(dtype) = dtype.filter(|_| is_generic) else {
        return quote!(__kernel(#key, #body::General(__run)));
    };
    if is_elementwise {
        let compute = quote_spanned!(dtype.span=> <#element as ::opwright::Element>::Compute);
        let run =
            quote_spanned!(dtype.span=> ::opwright::kernel::erased::run_strip::<__Loop, #compute>);
        quote!(__kernel::<#element>(#key, #body::Elementwise(#run, __trace)))
    } else {
        quote!(__kernel::<#element>(#key, #body::General(__run::<#element>)))
    }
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

/// A function to paste: in both forms, if the op could be element-wise.
pub(crate) fn stub(declaration: &Declaration, name: &Ident) -> String {
    let general = general::stub(declaration, name);
    let Some(elementwise) = elementwise::stub(declaration, name) else { return general };
    format!("{general}\n\nor, if it works element by element:\n\n{elementwise}")
}
