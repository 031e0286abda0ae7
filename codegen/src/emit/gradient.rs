//! The wiring of `backward`: what of a forward call each argument of its backward op is.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use super::names::{ident, setter};
use super::types::index;
use crate::model::{Attr, AttrType, Backward, Element, Forward, Input, Namespace, Op};

/// An expression of type `&Backward`, for the op's own module. `None` if the op has no gradient.
pub(super) fn emit(namespace: &Namespace, op: &Op) -> Option<TokenStream> {
    let backward = match op.backward.as_ref()? {
        Backward::Op(id) => &namespace[*id],
        Backward::Derive => return Some(quote!(&Backward::Derive)),
        Backward::Undefined(_) => return None,
    };
    let wiring = Wiring { op, names: backward.forward.as_ref()? };
    let mut arguments =
        backward.inputs.iter().map(|input| wiring.tensor(input)).collect::<Option<Vec<_>>>()?;
    let mut setters = Vec::new();
    for attr in &backward.attrs {
        match (wiring.attr(attr), &attr.default, setter(&attr.name)) {
            (source, None, _) => arguments.push(source?),
            (source, Some(_), name) => setters.extend(source.map(|source| quote!(#name: #source))),
        }
    }
    let results = backward.visible_outputs().map(|(_, output)| {
        let input = position(&wiring.names.inputs, output.name.strip_suffix("_grad")?)?;
        let (name, input) = (ident(&output.name), index(input));
        Some(quote!(#name: #input))
    });
    let (name, results) = (ident(&backward.name), results.collect::<Option<Vec<_>>>()?);
    let setters = (!setters.is_empty()).then(|| quote!({ #(#setters),* }));
    Some(quote!(backward![#name #setters (#(#arguments),*) => #(#results),*]))
}

/// The inputs that the backward op gives no gradient for, and the visible outputs whose gradients it does not take.
pub(super) fn constants(namespace: &Namespace, op: &Op) -> [Vec<usize>; 2] {
    let Some(&Backward::Op(id)) = op.backward.as_ref() else { return Default::default() };
    let (backward, is_of) =
        (&namespace[id], |gradient: &str, name: &str| gradient.strip_suffix("_grad") == Some(name));
    let Some(names) = &backward.forward else { return Default::default() };
    let inputs = (0..op.inputs.len())
        .filter(|&index| !backward.outputs.iter().any(|it| is_of(&it.name, &names.inputs[index])));
    let outputs = op.visible_outputs().enumerate().filter(|(_, (id, _))| {
        !backward.inputs.iter().any(|it| is_of(&it.name, &names.outputs[id.index()]))
    });
    [inputs.collect(), outputs.map(|it| it.0).collect()]
}

struct Wiring<'a> {
    op: &'a Op,
    names: &'a Forward,
}

impl Wiring<'_> {
    fn tensor(&self, input: &Input) -> Option<TokenStream> {
        let (Forward { inputs, outputs, .. }, name) = (self.names, &input.name);
        let meta = if input.no_need_buffer { "Meta" } else { "" };
        let (source, number) = if let Some(number) = position(inputs, name) {
            (format_ident!("Input{meta}"), number)
        } else if let Some(number) = position(outputs, name) {
            (format_ident!("Output{meta}"), self.output(number))
        } else {
            (
                format_ident!("Gradient"),
                self.output(position(outputs, name.strip_suffix("_grad")?)?),
            )
        };
        let list = if input.ty.optional { quote!(as OptionalList) } else { quote!(as List) };
        let (number, form) = (index(number), input.ty.list.then_some(list));
        Some(quote!(#source(#number) #form))
    }

    /// Only a kernel gives the intermediate outputs. For any other op they are past the end, and so absent.
    fn output(&self, number: usize) -> usize {
        let visible = self.op.visible_outputs().position(|(id, _)| id.0 == number);
        if self.op.has_kernel() { number } else { visible.unwrap_or(self.op.outputs.len()) }
    }

    /// `None` for one that the forward op lacks.
    fn attr(&self, attr: &Attr) -> Option<TokenStream> {
        let number = position(&self.names.attrs, &attr.name)?;
        let differs = self.op.attrs[number].ty != attr.ty;
        let form = match attr.ty {
            AttrType::One(Element::Scalar) => quote!(as Scalar),
            AttrType::One(element) if differs && element != Element::Str => quote!(as Number),
            AttrType::List(Element::Str) => quote!(as List),
            AttrType::DType { unsettable: true } => quote!(as DType),
            AttrType::Layout { unsettable: true } => quote!(as Layout),
            AttrType::Place { unsettable: true } => quote!(as Place),
            _ => quote!(),
        };
        let number = index(number);
        Some(quote!(Attr(#number) #form))
    }
}

fn position(names: &[String], name: &str) -> Option<usize> {
    names.iter().position(|known| known == name)
}
