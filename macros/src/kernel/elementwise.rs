//! The element-wise form: a scalar function, the loop that it is inlined into, and its call on symbols.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::{Ident, ReturnType, Signature, Type, TypeParam};

use super::Erased;
use crate::declaration::{Declaration, Slot, SlotKind};
use crate::parameters::{list, one_or_tuple, pair, wrong_type};
use crate::types::{Arity, head, spelling, tuple_items};

/// What stands for an element of a tensor.
#[derive(Clone, Copy)]
enum Lane {
    Number,
    Mask,
}

impl Lane {
    fn of(ty: &Type, element: &Ident) -> Option<Self> {
        let is_number = *element == spelling(ty);
        is_number.then_some(Self::Number).or((head(ty) == "Mask").then_some(Self::Mask))
    }

    fn need(self, element: &Ident) -> TokenStream {
        let dtype = match self {
            Self::Number => quote!(<#element as ::opwright::Element>::DTYPE),
            Self::Mask => quote!(::opwright::DType::Bool),
        };
        quote!(::opwright::kernel::erased::Requirement::of(#dtype, ::opwright::kernel::erased::Form::Strided))
    }

    /// The type in a strip.
    fn stored(self, element: &Ident) -> TokenStream {
        match self {
            Self::Number => quote!(#element),
            Self::Mask => quote!(u8),
        }
    }
}

/// `None` if the op cannot be element-wise.
pub(super) fn stub(declaration: &Declaration, name: &Ident) -> Option<String> {
    check_possible(declaration).ok()?;
    let parameters = list(&declaration.slots(false), |slot| expected(slot, "T"));
    let result = one_or_tuple(declaration.outputs.iter().map(|_| "T".to_owned()));
    Some(format!(
        "#[kernel(elementwise, dtypes = [floats])]\nfn {name}<T: Float>({parameters}) -> {result} {{\n    todo!()\n}}"
    ))
}

pub(super) fn erase(
    declaration: &Declaration,
    signature: &Signature,
    parameter: &TypeParam,
) -> syn::Result<Erased> {
    let (function, element) = (&signature.ident, &parameter.ident);
    check_possible(declaration).map_err(|reason| {
        let why = format!("this cannot be an element-wise kernel: {reason}; write a general one");
        declaration.error(function, &why)
    })?;
    let expected = |slot: &Slot| expected(slot, &element.to_string());
    let lanes = format!("`{element}`, or `Mask<{element}>` for bool");
    let lane =
        |slot, ty| Lane::of(ty, element).ok_or_else(|| wrong_type(declaration, slot, ty, &lanes));

    // Outputs come first: their length bounds the inputs, which frees the loop of checks.
    let (mut bindings, mut outputs) = (Vec::new(), Vec::new());
    let (mut targets, mut values, mut results) = (Vec::new(), Vec::new(), Vec::new());
    let types = result_types(declaration, signature)?;
    for (index, (slot, ty)) in declaration.outputs.iter().zip(types).enumerate() {
        let (lane, output, result) =
            (lane(slot, ty)?, format_ident!("__output_{index}"), format_ident!("__result_{index}"));
        let stored = lane.stored(element);
        bindings.push(match index {
            0 => quote!(let #output = __strip.output::<#stored>()?; let __len = #output.len();),
            _ => quote!(let #output = __strip.output::<#stored>()?;),
        });
        targets.push(output);
        values.push(quote!(<#stored as ::core::convert::From<_>>::from(#result)));
        results.push(result);
        outputs.push(lane.need(element));
    }

    let (mut inputs, mut slices, mut arguments, mut symbols) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let pairs = pair(declaration, declaration.slots(false), signature, expected)?;
    for (index, (slot, ty)) in pairs.into_iter().enumerate() {
        let name = format_ident!("__argument_{index}");
        if let SlotKind::Attr(declared) = &slot.kind {
            if spelling(ty) != expected(slot) {
                return Err(wrong_type(declaration, slot, ty, &format!("`{}`", expected(slot))));
            }
            if arrives_as_element(declared) {
                let declared_name = slot.name.unraw().to_string();
                bindings.push(quote!(let #name = __strip.number::<#element>(#declared_name)?;));
                symbols.push(quote!(__tracer.number(#declared_name)?));
            } else {
                bindings.push(quote!(let #name: #ty = __strip.attr()?;));
                symbols.push(quote!(__tracer.attr()?));
            }
            arguments.push(quote!(#name));
            continue;
        }
        let lane = lane(slot, ty)?;
        let stored = lane.stored(element);
        bindings.push(quote!(let #name = __strip.input::<#stored>()?;));
        arguments.push(match lane {
            Lane::Number => quote!(#name[__index]),
            Lane::Mask => quote!(#name[__index] != 0),
        });
        symbols.push(match lane {
            Lane::Number => quote!(__tracer.input()),
            Lane::Mask => quote!(__tracer.mask()),
        });
        inputs.push(lane.need(element));
        slices.push(name);
    }

    let call = quote_spanned!(function.span()=> #function::<#element>(#(#arguments),*));
    let symbol = quote_spanned!(element.span()=> ::opwright::kernel::erased::Symbol);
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
                #(#bindings)*
                let mut __start = 0;
                while __start < __len {
                    let __count = __strip.block_len(__len - __start);
                    #(let #slices = __strip.block(#slices, __start, __count);)*
                    #(let #targets = &mut #targets[__start..][..__count];)*
                    for __index in 0..__count {
                        let (#(#results),*) = #call;
                        #(#targets[__index] = #values;)*
                    }
                    __start += __count;
                }
                ::core::result::Result::Ok(())
            }
        }

        #[allow(unused_parens, unused_mut, clippy::all)]
        fn __trace(mut __tracer: ::opwright::kernel::erased::Tracer<'_>) -> ::opwright::Result<()> {
            let (#(#results),*) = #function::<#symbol>(#(#symbols),*);
            #(::opwright::kernel::erased::Traced::output(#results);)*
            ::core::result::Result::Ok(())
        }
    };
    Ok(Erased { run, inputs, outputs, layout: None })
}

fn arrives_as_element(attr_type: &str) -> bool {
    matches!(attr_type, "f32" | "f64" | "Scalar")
}

fn expected(slot: &Slot, element: &str) -> String {
    match &slot.kind {
        SlotKind::Attr(ty) if !arrives_as_element(ty) => ty.clone(),
        _ => element.to_owned(),
    }
}

fn check_possible(declaration: &Declaration) -> Result<(), String> {
    for Slot { name, kind, sparse } in declaration.slots(true) {
        if let Some(sparse) = sparse {
            return Err(format!("`{name}` is {sparse}"));
        }
        match kind {
            SlotKind::Input(arity) | SlotKind::Output(arity, _) if *arity != Arity::default() => {
                let form = if arity.list { "a list" } else { "optional" };
                return Err(format!("`{name}` is {form}"));
            }
            SlotKind::Attr(ty)
                if !arrives_as_element(ty) && !matches!(&**ty, "bool" | "i32" | "i64") =>
            {
                return Err(format!("`{name}` is not a number or a bool"));
            }
            _ => {}
        }
    }
    Ok(())
}

fn result_types<'a>(
    declaration: &Declaration,
    signature: &'a Signature,
) -> syn::Result<Vec<&'a Type>> {
    let count = declaration.outputs.len();
    let message = match count {
        1 => "expected a return type: the op's one output".to_owned(),
        _ => format!("expected a tuple of the op's {count} outputs as the return type"),
    };
    match &signature.output {
        ReturnType::Type(_, returned) if tuple_items(returned).len() == count => {
            Ok(tuple_items(returned))
        }
        ReturnType::Type(_, returned) => Err(declaration.error(returned, &message)),
        ReturnType::Default => Err(declaration.error(&signature.ident, &message)),
    }
}
