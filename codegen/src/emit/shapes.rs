//! The keys `shapes` and `rows`, as the runtime reads them and as the macros do.

use proc_macro2::{Literal, TokenStream};
use quote::quote;

use super::types::{self, index, tagged};
use crate::model::{Body, Dim, ExprKind, Namespace, Op, Role, Shape, Shapes, Signature};

/// The calls that add them to the op's descriptor.
pub(super) fn emit(op: &Op, shapes: &Shapes) -> TokenStream {
    let pattern = |Shape { has_leading, dims }: &Shape| {
        let dims = dims.iter().map(|it| dim(op, it));
        quote!(Pattern { has_leading: #has_leading, dims: &[#(#dims),*] })
    };
    let inputs = shapes.inputs.iter().map(|shape| types::option(shape.as_ref().map(pattern)));
    let (names, outputs) = (&shapes.names, shapes.outputs.iter().map(pattern));
    let rows = shapes.rows.map(|rows| {
        let (axes, name) = (index(rows.axes.0), &op.attrs[rows.axes.0].name);
        let keepdim = types::option(rows.keepdim.map(|id| index(id.0)).map(|it| quote!(#it)));
        quote!(.rows(Along { axes: (#axes, #name), keepdim: #keepdim }))
    });
    quote!(.shapes(&Shapes { names: &[#(#names),*], inputs: &[#(#inputs),*], outputs: &[#(#outputs),*] }) #rows)
}

fn dim(op: &Op, it: &Dim) -> TokenStream {
    match it {
        Dim::Name(name) => tagged(&quote!(Dim::Name), *name),
        Dim::Number(size) => {
            let size = Literal::i64_unsuffixed(*size);
            quote!(Dim::Number(#size))
        }
        Dim::Attr(id) => {
            let (position, name) = (index(id.0), &op.attrs[id.0].name);
            quote!(Dim::Attr(#position, #name))
        }
        Dim::Arithmetic(operator, operands) => {
            let ([a, b], symbol) =
                (operands.each_ref().map(|it| dim(op, it)), operator.symbol().chars().next());
            quote!(Dim::Arithmetic(&#a, #symbol, &#b))
        }
    }
}

/// What a row kernel of this signature makes of each parameter and output, or why there can be no such kernel.
pub(super) fn roles(namespace: &Namespace, kernel: &Signature) -> Result<Vec<String>, String> {
    let mut all = kernel.ops.iter().map(|&op| roles_in(namespace, &namespace[op], kernel));
    let first = all.next().expect("a kernel has an op")?;
    for other in all {
        if other? != first {
            return Err("the ops that share it have different `shapes`".into());
        }
    }
    Ok(first)
}

fn roles_in(namespace: &Namespace, op: &Op, kernel: &Signature) -> Result<Vec<String>, String> {
    let (Body::Kernel(call), Some(shapes)) = (&op.body, &op.shapes) else {
        return Err(format!("op `{}` has no `shapes`", op.name));
    };
    let names = op.inputs.iter().map(|it| &*it.name).chain(op.outputs.iter().map(|it| &*it.name));
    let roles = shapes.roles(names)?;
    let spell = |role: Role| match role {
        Role::Element(parts) => format!("element {parts}"),
        Role::Column(parts) => format!("column {parts}"),
        Role::Row => "row 1".to_owned(),
    };
    let entry = call.entries.iter().find(|entry| namespace[entry.kernel].name == kernel.name);
    let params = entry.expect("the op uses the kernel").args.iter().map(|arg| {
        let kind = if let ExprKind::Present(inner) = &arg.kind { &inner.kind } else { &arg.kind };
        match *kind {
            ExprKind::Input(id) => roles[id.0]
                .map(spell)
                .ok_or_else(|| format!("`shapes` lacks input `{}`", op.inputs[id.0].name)),
            ExprKind::Attr(id)
                if shapes.rows.is_some_and(|it| it.axes == id || it.keepdim == Some(id)) =>
            {
                Ok("axes 1".to_owned())
            }
            _ => Ok("plain 1".to_owned()),
        }
    });
    params.chain(roles[op.inputs.len()..].iter().flatten().map(|&role| Ok(spell(role)))).collect()
}
