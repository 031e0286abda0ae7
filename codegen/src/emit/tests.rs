//! What `test_ops!` includes: for each op, the `OpUnderTest` that the harness takes.

use proc_macro2::TokenStream;
use quote::quote;

use super::erased::typed_call;
use super::names::ident;
use super::op::forms;
use super::types::{self, index};
use super::{descriptor, gradient};
use crate::model::{InputFlag, Namespace, Op, Sample, SampleData, SampleTensor, Value};

pub(super) fn items(namespace: &Namespace) -> impl Iterator<Item = TokenStream> {
    let module = namespace.module.as_deref().map(ident);
    let ops =
        module.map_or_else(|| quote!(super::ops), |module| quote!(super::super::ops::#module));
    // A backward op is tested as its forward op's gradient.
    let tested =
        || namespace.ops.iter().filter(|op| op.forward.is_none() || !op.samples.is_empty());
    let names = tested().map(|op| ident(&op.name));
    let all = quote! {
        pub const __UNDER_TEST: &[fn() -> ::opwright::testing::OpUnderTest] = &[#(#names::under_test),*];
    };
    [quote!(use #ops as __ops;), all].into_iter().chain(tested().map(|op| test(namespace, op)))
}

fn test(namespace: &Namespace, op: &Op) -> TokenStream {
    let (name, function) = (&op.name, ident(&op.name));
    if op.samples.is_empty() {
        return quote! {
            __test! { #[ignore = "the op has no `samples` in the spec"] #function }

            pub mod #function {
                pub fn under_test() -> ::opwright::testing::OpUnderTest {
                    ::opwright::testing::OpUnderTest::without_samples(#name)
                }
            }
        };
    }
    let has_kernel = op.has_kernel();
    let outputs: Vec<_> =
        op.outputs.iter().filter(|output| has_kernel || !output.intermediate).collect();

    let input_names = op.inputs.iter().map(|input| &input.name);
    let attr_names = op.attrs.iter().map(|attr| &attr.name);
    let output_names = outputs.iter().map(|output| &output.name);
    let descriptor = types::option(has_kernel.then(|| quote!(&__ops::#function::OP)));
    let fusion = types::option(op.fuses.as_ref().map(|_| quote!(&__ops::#function::FUSION)));
    let [call, call_in_place] = [false, true].map(|in_place| {
        let form = forms(op).into_iter().find(|form| form.in_place == in_place);
        types::option(form.map(|form| typed_call(op, &form, &quote!(__ops), |_| true)))
    });
    let inplace = descriptor::pairs(outputs.iter().map(|output| output.inplace_of));
    let viewed = op.outputs.iter().filter_map(|output| Some(index(output.view_of?.index())));
    let skipped = (0..op.inputs.len())
        .filter(|&position| op.inputs[position].flag == InputFlag::SkipTransform)
        .map(index);
    let (has_backward, [constant_inputs, constant_outputs]) =
        (op.backward.is_some(), gradient::constants(namespace, op));
    let samples = op.samples.iter().map(|entry| sample(op, entry));

    quote! {
        __test! { #function }

        pub mod #function {
            use super::__ops;
            use ::opwright::generated::*;
            use ::opwright::testing::{Data, Sample, SampleTensor, OpUnderTest};

            pub fn under_test() -> OpUnderTest {
                OpUnderTest {
                    name: #name,
                    inputs: &[#(#input_names),*],
                    attrs: &[#(#attr_names),*],
                    outputs: &[#(#output_names),*],
                    op: #descriptor,
                    fusion: #fusion,
                    has_backward: #has_backward,
                    constant_inputs: &[#(#constant_inputs),*],
                    constant_outputs: &[#(#constant_outputs),*],
                    call: #call,
                    call_in_place: #call_in_place,
                    inplace: &[#(#inplace),*],
                    viewed: &[#(#viewed),*],
                    skipped: &[#(#skipped),*],
                    samples: Vec::from([#(#samples),*]),
                }
            }
        }
    }
}

fn sample(op: &Op, sample: &Sample) -> TokenStream {
    let inputs = op.inputs.iter().zip(&sample.inputs);
    let inputs = inputs.map(|(input, tensors)| group(input.ty.list, tensors.as_deref()));
    let attrs = op.attrs.iter().zip(&sample.attrs).map(|(attr, value)| {
        let ty = types::attr_with_lifetime(attr.ty, &quote!('static));
        let value = types::constant(value, attr.ty.is_unsettable());
        quote!(<Attr as From<#ty>>::from(#value))
    });
    let outputs = op.outputs.iter().zip(&sample.outputs);
    let outputs = outputs.filter(|(output, _)| op.has_kernel() || !output.intermediate);
    let outputs = outputs.map(|(output, tensors)| group(output.ty.list, tensors.as_deref()));
    quote!(Sample { inputs: Vec::from([#(#inputs),*]), attrs: Vec::from([#(#attrs),*]), outputs: Vec::from([#(#outputs),*]) })
}

fn group(is_list: bool, tensors: Option<&[SampleTensor]>) -> TokenStream {
    let Some(tensors) = tensors else { return quote!(Group::Absent) };
    let tensors = tensors.iter().map(tensor);
    if is_list {
        quote!(Group::List(Vec::from([#(#tensors),*])))
    } else {
        quote!(Group::One(#(#tensors)*))
    }
}

fn tensor(tensor: &SampleTensor) -> TokenStream {
    let dims = tensor.shape.iter().copied().map(index);
    let dtype = types::constant(&tensor.dtype.map_or(Value::Unset, Value::DType), true);
    let data = match &tensor.data {
        SampleData::Any => quote!(Data::Any),
        SampleData::Range { low, high } => quote!(Data::Range(#low, #high)),
        SampleData::Values(values) => {
            let values = values.iter().map(|&value| types::constant(&Value::Scalar(value), false));
            quote!(Data::Values(&[#(#values),*]))
        }
    };
    let kind = types::variant("Kind", tensor.kind);
    let lod = tensor.lod.iter().map(|level| {
        let offsets = level.iter().copied().map(index);
        quote!(&[#(#offsets),*])
    });
    quote!(SampleTensor { dims: &[#(#dims),*], dtype: #dtype, data: #data, kind: #kind, lod: &[#(#lod),*] })
}
