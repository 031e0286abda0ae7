//! The row form: a function of one element that may reduce along its row. It is only ever called on symbols.

use quote::quote;
use syn::ext::IdentExt;
use syn::{Ident, Signature, TypeParam};

use super::Erased;
use super::flow::Flow;
use super::scalar::{self, Parameter, Scalar, Tensor};
use crate::declaration::{Declaration, Port};

fn ports(declaration: &Declaration) -> Result<&[Port], String> {
    let ports = declaration.ports.as_deref()?;
    scalar::check_possible(declaration, ports).map(|()| ports)
}

/// `None` if the op cannot have a row kernel.
pub(super) fn stub(declaration: &Declaration, name: &Ident) -> Option<String> {
    Some(scalar::stub(declaration, ports(declaration).ok()?, name, "rows"))
}

/// `flows` has what the body's results depend on.
pub(super) fn erase(
    declaration: &Declaration,
    signature: &Signature,
    parameter: &TypeParam,
    flows: &[Flow],
) -> syn::Result<Erased> {
    let ports = ports(declaration).map_err(|reason| {
        let help = "help: in `shapes`, each of its tensors is `[..., width]`, `[width]` or `[...]`";
        declaration
            .error(&signature.ident, &format!("this cannot be a row kernel: {reason}\n{help}"))
    })?;
    let scalar = Scalar::new(declaration, ports, signature, &parameter.ident)?;
    if flows.len() == scalar.outputs.len() {
        let mut outputs = scalar.outputs.iter().zip(flows);
        outputs.try_for_each(|(output, flow)| check_output(declaration, &scalar, output, flow))?;
    }

    let requirement = |tensor: &Tensor<'_>| {
        let (dtype, port) = (tensor.lane.dtype(scalar.element), tensor.port.to_runtime());
        quote!(::opwright::kernel::erased::Requirement::of(#dtype, ::opwright::kernel::erased::Form::Rows(#port)))
    };
    let (trace, bounds) = (scalar.trace(), &signature.generics.where_clause);
    Ok(Erased {
        // A symbol can do everything, so the trace alone would accept a dtype that the bounds do not allow.
        run: quote!(#trace const fn __meets_bounds<#parameter>() #bounds {}),
        inputs: scalar.inputs().map(requirement).collect(),
        outputs: scalar.outputs.iter().map(requirement).collect(),
        layout: None,
    })
}

/// Refuses a value that varies along the row, for an output with one value for each row.
fn check_output(
    declaration: &Declaration,
    scalar: &Scalar<'_>,
    output: &Tensor<'_>,
    flow: &Flow,
) -> syn::Result<()> {
    let taken: Vec<_> =
        scalar.parameters.iter().filter(|it| !matches!(it, Parameter::Axes)).collect();
    let varying = flow.sources().find_map(|source| match taken.get(source) {
        Some(Parameter::Tensor(input)) if input.port != Port::Row => {
            Some(input.slot.name.unraw().to_string())
        }
        None if source == Flow::INDEX => Some("row::index()".to_owned()),
        _ => None,
    });
    match varying.filter(|_| output.port == Port::Row) {
        None => Ok(()),
        Some(source) => Err(declaration.error(output.ty, &format!(
            "output `{}` has one value for each row, but this one varies along the row with `{source}`\n\
             help: reduce it, as with `row::sum`, or give the output the shape `[..., width]`",
            output.slot.name.unraw()
        ))),
    }
}
