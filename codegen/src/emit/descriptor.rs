//! An op's static descriptor. A key that has its default value is left out.

use proc_macro2::TokenStream;
use quote::quote;

use super::declarations::is_random;
use super::names::{ident, setter};
use super::types::{self, index, tagged};
use super::{gradient, shapes};
use crate::model::{
    DTypeSelector, Expr, ExprKind, InputId, KernelCall, KernelEntry, Namespace, Op, PlaceSelector,
    Rule, Traits, Value,
};

pub(super) fn emit(namespace: &Namespace, op: &Op, call: &KernelCall) -> TokenStream {
    let name = &op.name;
    let inputs = op.inputs.iter().map(|input| ident(&input.name));
    let outputs = op.outputs.iter().map(|output| ident(&output.name));

    let rule = match call.rule {
        Rule::Shapes => None,
        Rule::Unchanged => Some(quote!(Rule::Unchanged)),
        Rule::Broadcast => Some(quote!(Rule::Broadcast)),
        Rule::Custom(id) => {
            let rule = ident(&namespace[id].name);
            Some(quote!(Rule::Custom(&super::__rules::#rule)))
        }
    };
    let reads_attrs = matches!(call.rule, Rule::Custom(_));
    let rule_params =
        params(op, &call.rule_args, reads_attrs).map(|params| quote!(.infer_meta_param(#params)));
    let rule = rule.map(|rule| quote!(.infer_meta(#rule) #rule_params));
    let shapes = op.shapes.as_ref().map(|it| shapes::emit(op, it));
    let kernels = kernels(namespace, op, &call.entries);
    let data_type = list(&quote!(data_type), call.data_type.iter().map(dtype_selector));
    let backend = list(&quote!(backend), call.backend.iter().map(place_selector));
    let inplace = list(&quote!(inplace), pairs(op.outputs.iter().map(|it| it.inplace_of)));
    let view = list(&quote!(view), pairs(op.outputs.iter().map(|it| it.view_of)));

    let Traits { collective, fixed_address, side_effect, .. } = op.traits;
    let traits = [
        (collective, quote!(.collective())),
        (fixed_address, quote!(.fixed_address())),
        (side_effect, quote!(.side_effect())),
    ];
    let traits = traits.into_iter().filter_map(|(has, call)| has.then_some(call));
    let blanks = op.attrs.iter().map(|attr| {
        let (name, ty) = (setter(&attr.name), types::attr(attr.ty));
        if attr.default.is_some() { quote!(#name) } else { quote!(#name: #ty) }
    });
    let attrs = (!op.attrs.is_empty()).then(|| quote!(.attrs(blanks![#(#blanks),*])));
    let spmd_rule =
        op.spmd_rule.as_ref().and_then(|rule| rule.strip_prefix("crate::")).map(|path| {
            let path = path.split("::").map(ident);
            quote!(.spmd_rule(crate #(::#path)*))
        });
    let backward = gradient::emit(namespace, op).map(|backward| quote!(.backward(#backward)));

    quote! {
        /// What the spec says, as the runtime reads it.
        pub static OP: Op = op![#name: #(#inputs),* => #(#outputs),*]
            #shapes #rule #kernels #data_type #backend #inplace #view #(#traits)* #attrs #spmd_rule #backward;
    }
}

/// `entries` is not empty.
fn kernels(namespace: &Namespace, op: &Op, entries: &[KernelEntry]) -> TokenStream {
    let (mut dense, mut sparse) = (None, Vec::new());
    for kernel in entries.iter().map(|entry| &namespace[entry.kernel]) {
        let name = ident(&kernel.name);
        match &kernel.kinds {
            None => dense = Some(quote!(.kernel(&super::__kernels::#name))),
            Some(kinds) => {
                let kinds = kinds.inputs.iter().map(|kind| types::variant("Kind", kind));
                sparse.push(quote!(Entry(&super::__kernels::#name, &[#(#kinds),*])));
            }
        }
    }
    let sparse = list(&quote!(sparse_kernels), sparse);
    let params = params(op, &entries[0].args, true).map(|params| quote!(.kernel_param(#params)));
    let random = entries.iter().any(|entry| is_random(namespace, &namespace[entry.kernel]));
    let random = random.then(|| quote!(.random()));
    quote!(#dense #sparse #params #random)
}

fn list(key: &TokenStream, items: impl IntoIterator<Item = TokenStream>) -> Option<TokenStream> {
    let items = Vec::from_iter(items);
    (!items.is_empty()).then(|| quote!(.#key(&[#(#items),*])))
}

/// `(input, output)` for each output that has an input among `sources`.
pub(super) fn pairs(sources: impl Iterator<Item = Option<InputId>>) -> Vec<TokenStream> {
    let pairs = sources.enumerate().filter_map(|(at, source)| Some([source?.0, at].map(index)));
    pairs.map(|[input, output]| quote!((#input, #output))).collect()
}

/// `None` if they are all of the op's arguments, in order.
fn params(op: &Op, args: &[Expr], reads_attrs: bool) -> Option<TokenStream> {
    let kinds: Vec<_> = args
        .iter()
        .map(|arg| if let ExprKind::Present(inner) = &arg.kind { &inner.kind } else { &arg.kind })
        .collect();
    let positions = kinds.iter().map(|kind| match kind {
        ExprKind::Input(id) => Some(id.index()),
        ExprKind::Attr(id) => Some(op.inputs.len() + id.index()),
        _ => None,
    });
    if positions.eq((0..op.inputs.len() + if reads_attrs { op.attrs.len() } else { 0 }).map(Some)) {
        return None;
    }
    let params = kinds.iter().zip(args).map(|(kind, arg)| match kind {
        ExprKind::Input(id) => tagged(&quote!(Input), id.index()),
        ExprKind::Attr(id) => tagged(&quote!(Attr), id.index()),
        ExprKind::Const(value) => literal(value, arg),
        _ => unreachable!("`param` holds arguments and literals"),
    });
    Some(quote!(params![#(#params),*]))
}

/// Built from variants alone, so that it can stand in a static.
fn literal(value: &Value, arg: &Expr) -> TokenStream {
    let constant = types::constant(value, false);
    let attr = match value {
        Value::Bool(_) => quote!(Attr::Bool(#constant)),
        Value::I32(_) => quote!(Attr::I32(#constant)),
        Value::I64(_) => quote!(Attr::I64(#constant)),
        Value::F32(_) => quote!(Attr::F32(#constant)),
        Value::F64(_) => quote!(Attr::F64(#constant)),
        Value::Scalar(_) => quote!(Attr::Scalar(#constant)),
        Value::Str(_) => quote!(Attr::Str(Cow::Borrowed(#constant))),
        _ => unreachable!("a literal under `param` is a bool, a number or text, not {}", arg.ty),
    };
    quote!(Literal(&#attr))
}

fn dtype_selector(selector: &DTypeSelector) -> TokenStream {
    match selector {
        DTypeSelector::Input(id) => tagged(&quote!(DTypeSelector::Input), id.index()),
        DTypeSelector::Attr(id) => tagged(&quote!(DTypeSelector::Attr), id.index()),
        DTypeSelector::Complex(id) => tagged(&quote!(DTypeSelector::Complex), id.index()),
        DTypeSelector::Float(ids) => {
            let positions = ids.iter().map(|id| index(id.index()));
            quote!(DTypeSelector::Float(&[#(#positions),*]))
        }
        DTypeSelector::Fixed(dtype) => {
            let dtype = types::variant("DType", dtype);
            quote!(DTypeSelector::Fixed(#dtype))
        }
    }
}

fn place_selector(selector: &PlaceSelector) -> TokenStream {
    match selector {
        PlaceSelector::Input(id) => tagged(&quote!(PlaceSelector::Input), id.index()),
        PlaceSelector::Attr(id) => tagged(&quote!(PlaceSelector::Attr), id.index()),
    }
}
