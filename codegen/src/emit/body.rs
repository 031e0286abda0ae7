//! The statements of a typed function.

use proc_macro2::TokenStream;
use quote::quote;

use super::names::ident;
use super::op::{forms, result_type};
use super::types::{self, index, one_or_tuple};
use super::{erased, expr, gradient};
use crate::model::{Body, Expr, ExprKind, FunctionId, Input, InputFlag, Namespace, Op, OpId, Type};

/// One of an op's typed functions.
#[derive(Clone, Copy)]
pub(super) struct Function<'a> {
    pub(super) namespace: &'a Namespace,
    pub(super) op: &'a Op,
    pub(super) in_place: bool,
    /// Whether it is a method of `With`, in the op's own module.
    pub(super) is_method: bool,
}

impl Function<'_> {
    pub(super) fn body(self) -> TokenStream {
        let required = self.op.attrs.iter().filter(|attr| attr.default.is_none());
        let conversions = required.filter(|attr| types::converts(attr.ty)).map(|attr| {
            let name = ident(&attr.name);
            quote!(let #name = #name.into();)
        });
        let rest = match &self.op.body {
            Body::Kernel(_) => self.run_kernel(),
            Body::Invoke { op, args } => self.with_backward(self.invoke(*op, args)),
            Body::Function { function, args } => self.with_backward(self.call(*function, args)),
        };
        quote!(#(#conversions)* #rest)
    }

    /// Without a `backward`, a tape follows the calls in `body`.
    fn with_backward(self, body: TokenStream) -> TokenStream {
        let op = self.op;
        if gradient::emit(self.namespace, op).is_none() {
            return body;
        }
        let (name, module, ty) = (&op.name, ident(&op.name), result_type(op));
        let backward = if self.is_method { quote!(BACKWARD) } else { quote!(#module::BACKWARD) };
        let inputs: Vec<_> = op.inputs.iter().map(|input| ident(&input.name)).collect();
        let (attrs, results) = (op.attrs.iter().map(expr::attr), erased::results(op));
        let written = op.outputs.iter().filter_map(|output| output.inplace_of);
        let written = written.filter(|_| self.in_place).map(|id| index(id.0));
        let call = quote!(
            around!(#backward, #name, [#(#inputs),*], [#(#attrs),*], [#(#written),*], #(#results),* = __body())?
        );
        let outputs = take(&call, 0..results.len());
        quote!(let __body = || -> #ty { #body }; #outputs)
    }

    /// The path of the namespace, from inside the function.
    fn ops(self) -> TokenStream {
        if self.is_method { quote!(super) } else { quote!(self) }
    }

    fn run_kernel(self) -> TokenStream {
        let op = self.op;
        let lengths: Vec<_> = (op.outputs.iter().enumerate())
            .filter_map(|(position, output)| {
                let (position, length) = (index(position), expr::emit(op, output.length.as_ref()?));
                Some(quote!((#position, #length)))
            })
            .collect();
        let (declare_lengths, pass_lengths) = (!lengths.is_empty())
            .then(|| (quote!(let __lengths = [#(#lengths),*];), quote!(.lengths(&__lengths))))
            .unzip();

        let preparations = op.inputs.iter().map(preparation);
        let inputs = op.inputs.iter().map(|input| ident(&input.name));
        let (name, attrs) = (ident(&op.name), op.attrs.iter().map(expr::attr));
        let descriptor = if self.is_method { quote!(OP) } else { quote!(#name::OP) };
        let in_place = self.in_place.then(|| quote!(.in_place()));
        let call = quote!(#descriptor.call(inputs![#(#inputs),*], attrs![#(#attrs),*]) #pass_lengths #in_place);

        let run = match &op.outputs[..] {
            [output] if !output.ty.list && !output.ty.optional => quote!(#call.run_single()),
            _ => take(&quote!(#call.run()?), op.visible_outputs().map(|(id, _)| id.index())),
        };
        quote!(#declare_lengths #(#preparations)* #run)
    }

    fn invoke(self, target: OpId, args: &[Expr]) -> TokenStream {
        let (op, name, target) = (self.op, &self.op.name, &self.namespace[target]);
        let mut args = args.iter().map(|arg| expr::emit(op, arg));
        let inputs = args.by_ref().take(target.inputs.len()).collect();
        let call =
            forms(target)[0].call(target, &self.ops(), inputs, target.attrs.iter().zip(args));
        let outputs = op.visible_outputs().zip(target.visible_outputs());
        let made_optional: Vec<_> =
            outputs.map(|(ours, theirs)| ours.1.ty != theirs.1.ty).collect();
        self.finish(&quote!(#call.map_err(|error| error.in_op(#name))), &made_optional)
    }

    fn call(self, function: FunctionId, args: &[Expr]) -> TokenStream {
        let (op, ops, function) = (self.op, self.ops(), ident(&self.namespace[function].name));
        let (tensors, attrs): (Vec<_>, Vec<_>) =
            args.iter().partition(|arg| matches!(arg.ty, Type::Tensor(_)));
        let tensors = tensors.into_iter().map(|tensor| match tensor.kind {
            ExprKind::Const(_) => quote!(Group::Absent),
            _ => {
                let tensor = expr::emit(op, tensor);
                quote!(#tensor.into_tensors())
            }
        });
        let attrs = attrs.into_iter().map(|attr| match (&attr.kind, attr.ty) {
            // `None` and `&[]` do not show their types.
            (ExprKind::Const(_), Type::Attr(ty)) => {
                let (value, ty) = (expr::emit(op, attr), types::attr(ty));
                quote!(#value as #ty)
            }
            _ => expr::emit(op, attr),
        });

        let (name, count) = (&op.name, op.visible_outputs().count());
        let call = quote!(#ops::__functions::#function.call(#name, &[#(#tensors),*], attrs![#(#attrs),*])?);
        let results = take(&call, 0..count);
        if !self.in_place {
            return results;
        }
        let ty = result_type(op);
        let finish = self.finish(&quote!(__results), &vec![false; count]);
        quote!(let __results: #ty = { #results }; #finish)
    }

    /// Returns what `results` gives: with `Some` where `made_optional`, and written back in place.
    fn finish(self, results: &TokenStream, made_optional: &[bool]) -> TokenStream {
        if !self.in_place && !made_optional.contains(&true) {
            return results.clone();
        }
        let (op, name, names) = (self.op, &self.op.name, erased::results(self.op));
        let write_backs = op.visible_outputs().zip(&names).filter_map(|((_, output), result)| {
            let input = &op[output.inplace_of?].name;
            let tensors = ident(input);
            Some(quote!(.add(#input, #tensors, &mut #result)?))
        });
        let write_back =
            self.in_place.then(|| quote!(WriteBack::new(#name) #(#write_backs)* .finish()?;));

        let pattern = one_or_tuple(&names.iter().map(|name| quote!(mut #name)).collect::<Vec<_>>());
        let values = names
            .iter()
            .zip(made_optional)
            .map(|(name, &optional)| if optional { quote!(Some(#name)) } else { quote!(#name) });
        let values = one_or_tuple(&values.collect::<Vec<_>>());
        quote!(let #pattern = #results?; #write_back Ok(#values))
    }
}

fn preparation(input: &Input) -> TokenStream {
    let (name, flag) = (ident(&input.name), flag(input));
    quote!(let #name = Input::prepare(#name, #flag);)
}

pub(super) fn flag(input: &Input) -> TokenStream {
    match input.flag {
        InputFlag::None => quote!(Flag::Default),
        InputFlag::SkipTransform => quote!(Flag::SkipTransform),
        InputFlag::SupportTransDtype => quote!(Flag::SupportTransDtype),
    }
}

/// Returns the outputs at `positions` of `outputs`, which is of type `Outputs`.
fn take(outputs: &TokenStream, positions: impl Iterator<Item = usize>) -> TokenStream {
    match &positions.map(index).collect::<Vec<_>>()[..] {
        [one] => quote!(#outputs.take(#one)),
        several => quote!(let mut outputs = #outputs; Ok((#(outputs.take(#several)?),*))),
    }
}
