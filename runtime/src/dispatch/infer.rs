//! Runs a call's shape rule, and checks the resulting metas against what the spec and the kernel declare.

use std::iter::zip;

use super::call::Call;
use super::op::Rule;
use super::rows::{element_dims, ports};
use super::shapes::{Given, Pattern, Shapes};
use crate::dtype::DType;
use crate::ensure;
use crate::error::{Error, Result};
use crate::kernel::erased::{Arguments, Body, Form, Group, Groups, Kernel, Requirement, RuleName};
use crate::meta::Meta;
use crate::shape::{Dims, broadcast};
use crate::tensor::{Kind, Tensor};

/// The most tensors in a list output. A longer list comes from a wrong attribute, and would only exhaust memory.
const MAX_LIST_LEN: usize = 1 << 20;

/// The meta of each output, when `kernel` runs the call.
pub(super) fn infer(call: &Call<'_>, kernel: &Kernel) -> Result<Groups<Meta>> {
    let indices = call.op.rule_params.inputs(call.inputs.len());
    let prepared = indices.iter().map(|&index| prepared(call, kernel, index));
    let inputs = prepared.collect::<Result<Groups<_>>>()?;
    let custom = |name: &RuleName| {
        name.body()?(Arguments::new(&inputs, &call.op.rule_params.attrs(call.attrs)))
    };

    let outputs = match (call.op.shapes, call.op.rule) {
        (Some(shapes), rule) => {
            let outputs = from_shapes(call, kernel, shapes)?;
            if let Rule::Custom(name) = rule {
                custom(name)?;
            }
            outputs
        }
        (_, Rule::Unchanged) => built_in(call, kernel, inputs.first().unwrap_or(&Group::Absent))?,
        (_, Rule::Broadcast) => built_in(call, kernel, &broadcast_all(call, &indices, &inputs)?)?,
        (_, Rule::Gradient) => gradients(call, kernel, &inputs)?,
        (_, Rule::Custom(name)) => custom(name)?,
    };
    check_outputs(call, kernel, &outputs)?;
    if kernel.is_elementwise() {
        check_elementwise(call, &outputs)?;
    }
    Ok(outputs)
}

/// The metas of an input, in the dtype that the kernel takes it in.
fn prepared(call: &Call<'_>, kernel: &Kernel, index: usize) -> Result<Group<Meta>> {
    let meta = |tensor: &&Tensor| {
        with_dtype(tensor.meta(), Some(call.op.needed_dtype(kernel, index, tensor.dtype())))
    };
    call.inputs[index].tensors.as_ref().try_map(meta).map_err(call.blame(index))
}

/// The output metas of an op with `shapes`. Each has the dtype that the kernel writes, and the LoD of the first input.
fn from_shapes(call: &Call<'_>, kernel: &Kernel, shapes: &'static Shapes) -> Result<Groups<Meta>> {
    let patterned = shapes.inputs.iter().enumerate().filter_map(|(at, it)| Some((at, (*it)?)));
    let tensors: Vec<_> = patterned
        .flat_map(|(at, pattern)| call.tensors(at).iter().map(move |it| (at, pattern, it.meta())))
        .collect();
    let is_elements = |pattern: &Pattern| pattern.has_leading && !pattern.dims.is_empty();
    let first = tensors.iter().find(|it| is_elements(&it.1)).or(tensors.first()).map(|it| it.2);

    // Under `rows`, a pattern describes a tensor whose row has been moved to a last axis of its own.
    let along = call.op.along.and(first);
    let along =
        along.map(|it| Ok::<_, Error>((call.op.row_axes(call.attrs, it.rank())?, it.dims())));
    let along = along.transpose()?;
    let flattened = along.map(|(axes, dims)| {
        axes.reduced(dims).into_iter().chain([axes.width(dims)]).collect::<Dims>()
    });
    let mut given = Vec::new();
    for &(at, pattern, meta) in &tensors {
        let (argument, mut dims) = (call.op.input_name(at), meta.dims());
        if let Some(((_, all), flattened)) =
            along.zip(flattened.as_ref()).filter(|_| is_elements(&pattern))
        {
            ensure!(dims == all, argument, "expected shape {all:?}, found {dims:?}");
            dims = flattened;
        }
        given.push(Given { argument, pattern, dims });
    }
    let sizes = shapes.solve(&given, call.attrs)?;

    let call_dtype = super::choose::dtype(call).unwrap_or(DType::F32);
    let reference = call.op.generated_kernel(call_dtype).unwrap_or(kernel);
    let output = |(index, &pattern): (usize, &Pattern)| {
        let dims = match along {
            Some((_, dims)) if is_elements(&pattern) => dims.into(),
            _ => sizes.of(pattern, call.op.output_name(index))?,
        };
        let dtype = kernel.outputs[index].dtype.or(reference.outputs[index].dtype);
        let meta = Meta::new(&dims, dtype.unwrap_or(call_dtype))?;
        let keeps_axis_0 = |input: &&Meta| match along {
            _ if input.dims() == &dims[..] => true,
            Some((axes, _)) => input.rank() > 0 && !axes.contains(0, input.rank()),
            None => pattern.has_leading && dims.len() > pattern.dims.len(),
        };
        let source = first.filter(keeps_axis_0);
        Ok(Group::One(source.into_iter().fold(meta, Meta::with_rows_of)))
    };
    shapes.outputs.iter().enumerate().map(output).collect()
}

/// The output metas of a derived op, whose kernel takes `inputs`.
fn gradients(call: &Call<'_>, kernel: &Kernel, inputs: &[Group<Meta>]) -> Result<Groups<Meta>> {
    let Body::Gradient(gradient) = kernel.body else { unreachable!("the op is derived") };
    let dims: Vec<_> = inputs.iter().map(|group| group.as_ref().map(Meta::dims)).collect();
    let row_axes = call.op.kernel_row_axes(kernel, call.attrs, &dims)?;
    let all = element_dims(ports(kernel, &dims), row_axes)?;
    let output = |(&input, output): (&usize, &Requirement)| {
        let dims = output.port().dims(&all, row_axes);
        inputs[input].as_ref().try_map(|it| {
            let meta = Meta::new(&dims, it.dtype())?;
            // The gradient of a broadcast input is still to be summed, so it is not rounded yet.
            let is_broadcast = it.numel() != meta.numel();
            with_dtype(&meta, is_broadcast.then(|| it.dtype().compute()))
        })
    };
    zip(&gradient.wanted, kernel.outputs).map(output).collect()
}

fn with_dtype(meta: &Meta, dtype: Option<DType>) -> Result<Meta> {
    match dtype {
        Some(dtype) if dtype != meta.dtype() => meta.with_dtype(dtype),
        _ => Ok(meta.clone()),
    }
}

fn broadcast_all(
    call: &Call<'_>,
    indices: &[usize],
    inputs: &[Group<Meta>],
) -> Result<Group<Meta>> {
    let mut items = zip(indices, inputs)
        .flat_map(|(&index, group)| group.items().iter().map(move |meta| (index, meta)));
    let Some((_, first)) = items.next() else {
        return Err(Error::invalid("there is no tensor to take the shape from"));
    };
    let mut result = first.clone();
    for (index, meta) in items {
        let dims = broadcast(result.dims(), meta.dims()).map_err(call.blame(index))?;
        let mut merged = Meta::new(&dims, result.dtype().promote(meta.dtype()))?;
        // The result inherits the LoD of the first input that has one, and whose rank and dim 0 survive broadcasting.
        if let Some(source) = [&result, meta].into_iter().find(|meta| {
            meta.lod().rows().is_some() && meta.rank() == dims.len() && meta.dims()[0] == dims[0]
        }) {
            merged = merged.with_rows_of(source);
        }
        result = merged;
    }
    for &index in indices {
        for tensor in call.tensors(index).iter().filter(|tensor| tensor.kind() != Kind::Dense) {
            let (argument, dims) = (call.op.input_name(index), tensor.dims());
            ensure!(
                dims == result.dims(),
                argument,
                "a sparse tensor does not broadcast from {dims:?} to {:?}",
                result.dims()
            );
        }
    }
    Ok(Group::One(result))
}

/// The output metas under a built-in shape rule. Each is `model`, the meta of the first input or of all inputs
/// broadcast together, but with the dtype that the kernel writes.
fn built_in(call: &Call<'_>, kernel: &Kernel, model: &Group<Meta>) -> Result<Groups<Meta>> {
    let output = |index: usize, dtype: Option<DType>| {
        let group = model.as_ref().try_map(|meta| with_dtype(meta, dtype))?;
        Ok(match (group, declared_len(call, index)?) {
            (Group::One(meta), Some(len)) => Group::List(vec![meta; len]),
            (group, _) => group,
        })
    };
    kernel
        .outputs
        .iter()
        .enumerate()
        .map(|(index, requirement)| output(index, requirement.dtype))
        .collect()
}

fn declared_len(call: &Call<'_>, output: usize) -> Result<Option<usize>> {
    let Some(&(_, len)) = call.lengths.iter().find(|&&(index, _)| index == output) else {
        return Ok(None);
    };
    let name = call.op.output_name(output);
    let allowed = usize::try_from(len).ok().filter(|&len| len <= MAX_LIST_LEN);
    allowed.map(Some).ok_or_else(|| {
        Error::invalid(format!(
            "output `{name}` cannot have {len} tensors: expected 0 to {MAX_LIST_LEN}"
        ))
    })
}

fn check_outputs(call: &Call<'_>, kernel: &Kernel, outputs: &[Group<Meta>]) -> Result<()> {
    for (index, (group, requirement)) in zip(outputs, kernel.outputs).enumerate() {
        let name = call.op.output_name(index);
        if let (Group::List(metas), Some(declared)) = (group, declared_len(call, index)?)
            && metas.len() != declared
        {
            let found = metas.len();
            return Err(Error::faulty(format!(
                "the spec gives output `{name}` {declared} tensors, but the shape rule {found}"
            )));
        }
        let is_unsized = requirement.form == Form::Unsized && requirement.kind == Kind::Dense;
        if group.items().iter().any(|meta| meta.unknown_axis().is_some() != is_unsized) {
            return Err(Error::faulty(format!(
                "output `{name}`: a kernel takes it as `Unsized` exactly if the shape rule leaves a dim unknown"
            )));
        }
        if let Some(written) = requirement.dtype
            && let Some(inferred) =
                group.items().iter().map(Meta::dtype).find(|&dtype| dtype != written)
        {
            return Err(Error::faulty(format!(
                "the shape rule makes output `{name}` {inferred}, but the kernel {} writes {written}",
                kernel.origin
            )));
        }
    }
    Ok(())
}

fn check_elementwise(call: &Call<'_>, outputs: &[Group<Meta>]) -> Result<()> {
    let dims = outputs.first().and_then(|group| group.items().first()).map(Meta::dims);
    let same_shape =
        |group: &Group<Meta>| matches!(group, Group::One(meta) if Some(meta.dims()) == dims);
    let Some(dims) = dims.filter(|_| outputs.iter().all(same_shape)) else {
        return Err(Error::faulty(
            "the shape rule must give the outputs of an element-wise kernel one shape",
        ));
    };
    for index in call.op.kernel_params.inputs(call.inputs.len()) {
        for tensor in call.tensors(index) {
            crate::shape::broadcast_strides(tensor.dims(), tensor.strides(), dims)
                .map_err(call.blame(index))?;
        }
    }
    Ok(())
}
