//! What element-wise and row kernels share: a function of one element, matched to its declaration and called on symbols.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::{Expr, ExprLit, Ident, Lit, ReturnType, Signature, Type};

use crate::declaration::{Declaration, Port, Slot, SlotKind};
use crate::parameters::{list, one_or_tuple, pair, wrong_type};
use crate::types::{Arity, argument_of, head, spelling, tuple_items, ungrouped};

/// What stands for an element of a tensor.
#[derive(Clone, Copy)]
pub(super) enum Lane {
    Number,
    Integer,
    Mask,
}

/// A tensor parameter or an output of the function.
pub(super) struct Tensor<'a> {
    pub(super) slot: &'a Slot,
    pub(super) ty: &'a Type,
    pub(super) lane: Lane,
    pub(super) port: Port,
    pub(super) is_optional: bool,
}

pub(super) enum Parameter<'a> {
    Tensor(Tensor<'a>),
    /// An attribute that arrives as a `T`, with its name.
    Number(String),
    Attr(&'a Type),
    /// An attribute that the function does not take.
    Axes,
}

/// A function whose signature agrees with its declaration.
pub(super) struct Scalar<'a> {
    pub(super) function: &'a Ident,
    pub(super) element: &'a Ident,
    /// One for each parameter of the declaration.
    pub(super) parameters: Vec<Parameter<'a>>,
    pub(super) outputs: Vec<Tensor<'a>>,
}

impl Port {
    fn parts(self) -> usize {
        if let Self::Element(parts) | Self::Column(parts) = self { parts } else { 1 }
    }

    pub(super) fn role(self) -> TokenStream {
        match self {
            Self::Column(_) => quote!(::opwright::math::Role::Column),
            Self::Row => quote!(::opwright::math::Role::Row),
            _ => quote!(::opwright::math::Role::Element),
        }
    }

    pub(super) fn to_runtime(self) -> TokenStream {
        let (role, parts) = (self.role(), self.parts());
        quote!(::opwright::kernel::erased::Port { role: #role, parts: #parts })
    }
}

impl Lane {
    /// The dtype of such a tensor, in a kernel for the stored type `element`.
    pub(super) fn dtype(self, element: &Ident) -> TokenStream {
        match self {
            Self::Number => quote!(<#element as ::opwright::Element>::DTYPE),
            Self::Integer => quote!(::opwright::DType::I64),
            Self::Mask => quote!(::opwright::DType::Bool),
        }
    }
}

/// The declaration's parameters and outputs that the function has, each with its port.
fn ported<'a>(declaration: &'a Declaration, ports: &[Port]) -> [Vec<(&'a Slot, Port)>; 2] {
    let mut all: Vec<_> = declaration.slots(true).into_iter().zip(ports.iter().copied()).collect();
    let outputs = all.split_off(declaration.params.len());
    all.retain(|&(_, port)| port != Port::Axes);
    [all, outputs]
}

fn arrives_as_element(attr_type: &str) -> bool {
    matches!(attr_type, "f32" | "f64" | "Scalar")
}

/// How the function spells a parameter or an output, if an element of a tensor is an `element`.
fn expected(slot: &Slot, port: Port, element: &str) -> String {
    let parts = match port.parts() {
        1 => element.to_owned(),
        parts => format!("[{element}; {parts}]"),
    };
    match &slot.kind {
        SlotKind::Attr(ty) if !arrives_as_element(ty) => ty.clone(),
        SlotKind::Input(arity) => arity.wrap(&parts),
        _ => parts,
    }
}

/// Says why the op's kernel cannot be a function of one element, if it cannot.
pub(super) fn check_possible(declaration: &Declaration, ports: &[Port]) -> Result<(), String> {
    for (Slot { name, kind, sparse }, _) in ported(declaration, ports).into_iter().flatten() {
        let fault = match kind {
            _ if let Some(sparse) = sparse => sparse,
            SlotKind::Input(arity) | SlotKind::Output(arity, _) if arity.list => "a list",
            SlotKind::Output(arity, _) if *arity != Arity::default() => "optional",
            SlotKind::Attr(ty)
                if !arrives_as_element(ty) && !matches!(&**ty, "bool" | "i32" | "i64") =>
            {
                "not a number or a bool"
            }
            _ => continue,
        };
        return Err(format!("`{name}` is {fault}"));
    }
    // The runtime notes which tensors a call leaves out in one word.
    let tensors = declaration.params.iter().filter_map(|slot| match slot.kind {
        SlotKind::Input(arity) => Some((&slot.name, arity)),
        _ => None,
    });
    match tensors.skip(u64::BITS as usize).find(|(_, arity)| arity.optional) {
        Some((name, _)) => Err(format!("`{name}` is optional, and not among the first 64 tensors")),
        None => Ok(()),
    }
}

/// A function to paste, which `option` marks.
pub(super) fn stub(
    declaration: &Declaration,
    ports: &[Port],
    name: &Ident,
    option: &str,
) -> String {
    let [params, outputs] = ported(declaration, ports);
    let slots: Vec<_> = params.iter().map(|&(slot, _)| slot).collect();
    let parameters = list(&slots, |slot| expected(slot, port_of(&params, slot), "T"));
    let result = one_or_tuple(outputs.iter().map(|&(slot, port)| expected(slot, port, "T")));
    format!(
        "#[kernel({option}, dtypes = [floats])]\nfn {name}<T: Float>({parameters}) -> {result} {{\n    todo!()\n}}"
    )
}

fn port_of(params: &[(&Slot, Port)], slot: &Slot) -> Port {
    params.iter().find(|it| it.0.name == slot.name).map_or(Port::Plain, |it| it.1)
}

impl<'a> Scalar<'a> {
    /// Matches `signature` to the declaration, whose parameters and outputs have `ports`.
    pub(super) fn new(
        declaration: &'a Declaration,
        ports: &[Port],
        signature: &'a Signature,
        element: &'a Ident,
    ) -> syn::Result<Self> {
        let [params, outputs] = ported(declaration, ports);
        let outputs = outputs.into_iter().zip(result_types(declaration, signature)?);
        let outputs =
            outputs.map(|((slot, port), ty)| tensor(declaration, slot, port, ty, element));
        let outputs = outputs.collect::<syn::Result<_>>()?;

        let spelled = |slot: &Slot| expected(slot, port_of(&params, slot), &element.to_string());
        let slots = params.iter().map(|&(slot, _)| slot).collect();
        let mut pairs = pair(declaration, slots, signature, spelled)?.into_iter();
        let parameter = |&port: &Port| {
            let Some((slot, ty)) = (port != Port::Axes).then(|| pairs.next()).flatten() else {
                return Ok(Parameter::Axes);
            };
            match &slot.kind {
                SlotKind::Attr(_) if spelling(ty) != spelled(slot) => {
                    Err(wrong_type(declaration, slot, ty, &format!("`{}`", spelled(slot))))
                }
                SlotKind::Attr(declared) if arrives_as_element(declared) => {
                    Ok(Parameter::Number(slot.name.unraw().to_string()))
                }
                SlotKind::Attr(_) => Ok(Parameter::Attr(ty)),
                _ => tensor(declaration, slot, port, ty, element).map(Parameter::Tensor),
            }
        };
        let parameters = ports[..declaration.params.len()].iter().map(parameter);
        let parameters = parameters.collect::<syn::Result<_>>()?;
        Ok(Self { function: &signature.ident, element, parameters, outputs })
    }

    pub(super) fn inputs(&self) -> impl Iterator<Item = &Tensor<'a>> {
        self.parameters
            .iter()
            .filter_map(|it| if let Parameter::Tensor(it) = it { Some(it) } else { None })
    }

    /// Defines `__trace`, which calls the function on symbols.
    pub(super) fn trace(&self) -> TokenStream {
        let (mut statements, mut arguments, mut tensors) = (Vec::new(), Vec::new(), 0usize..);
        for (index, parameter) in self.parameters.iter().enumerate() {
            let value = match parameter {
                Parameter::Axes => {
                    statements.push(quote!(__tracer.skip();));
                    continue;
                }
                Parameter::Number(name) => quote!(__tracer.number(#name)?),
                Parameter::Attr(_) => quote!(__tracer.attr()?),
                Parameter::Tensor(Tensor { port, is_optional, .. }) => {
                    let (role, position) = (port.role(), tensors.next());
                    let parts = vec![quote!(__tracer.input(#role)); port.parts()];
                    let value =
                        if port.parts() == 1 { quote!(#(#parts)*) } else { quote!([#(#parts),*]) };
                    if *is_optional {
                        quote!(__tracer.has(#position).then(|| #value))
                    } else {
                        value
                    }
                }
            };
            let name = format_ident!("__argument_{index}");
            statements.push(quote!(let #name = #value;));
            arguments.push(name);
        }
        let output = quote!(::opwright::kernel::erased::Traced::output);
        let results: Vec<_> =
            (0..self.outputs.len()).map(|at| format_ident!("__result_{at}")).collect();
        let stores = self.outputs.iter().zip(&results).map(|(it, result)| match it.port.parts() {
            1 => quote!(#output(#result);),
            _ => quote!(#result.map(#output);),
        });
        let (function, span) = (self.function, self.element.span());
        let symbol = quote_spanned!(span=> ::opwright::kernel::erased::Symbol);
        quote! {
            #[allow(unused_parens, unused_mut, unused_must_use, clippy::all)]
            fn __trace(mut __tracer: ::opwright::kernel::erased::Tracer<'_>) -> ::opwright::Result<()> {
                #(#statements)*
                let (#(#results),*) = #function::<#symbol>(#(#arguments),*);
                #(#stores)*
                ::core::result::Result::Ok(())
            }
        }
    }
}

/// Checks the type that the function gives a tensor.
fn tensor<'a>(
    declaration: &Declaration,
    slot: &'a Slot,
    port: Port,
    ty: &'a Type,
    element: &Ident,
) -> syn::Result<Tensor<'a>> {
    let is_optional = matches!(slot.kind, SlotKind::Input(arity) if arity.optional);
    let present = if is_optional { argument_of("Option", ty) } else { Some(ty) };
    let part = present.and_then(|ty| match (ungrouped(ty), port.parts()) {
        (Type::Array(array), parts @ 2..) => {
            let Expr::Lit(ExprLit { lit: Lit::Int(len), .. }) = &array.len else { return None };
            (len.base10_parse().ok() == Some(parts)).then_some(&*array.elem)
        }
        (_, parts) => (parts == 1).then_some(ty),
    });
    let lane = part.and_then(|part| match head(part).as_str() {
        _ if *element == spelling(part) => Some(Lane::Number),
        "Integer" => Some(Lane::Integer),
        "Mask" => Some(Lane::Mask),
        _ => None,
    });
    lane.map(|lane| Tensor { slot, ty, lane, port, is_optional }).ok_or_else(|| {
        let [number, mask, integer] =
            [format!("{element}"), format!("Mask<{element}>"), format!("Integer<{element}>")]
                .map(|lane| expected(slot, port, &lane));
        let expected = match port.parts() {
            1 => format!("`{number}`, or `{mask}` for bool, or `{integer}` for integers"),
            parts => format!(
                "`{number}`, since `shapes` gives its last axis {parts} parts of the row's length"
            ),
        };
        wrong_type(declaration, slot, ty, &expected)
    })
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
