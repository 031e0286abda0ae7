//! Just enough maths to show that each entry's arguments arrive as its spec says.

use std::iter::zip;

use opwright::prelude::*;

#[infer_meta(implements = specs::ops::UnchangedInferMeta)]
fn unchanged(x: &Meta) -> Result<Meta> {
    Ok(x.clone())
}

#[kernel(elementwise, implements = specs::ops::scale, dtypes = [f32])]
fn scale<T: Float>(x: T, scale: T, bias: T, bias_after_scale: bool) -> T {
    if bias_after_scale { x * scale + bias } else { (x + bias) * scale }
}

#[kernel(elementwise, implements = specs::ops::clip, dtypes = [f32])]
fn clip<T: Float>(x: T, min: T, max: T) -> T {
    x.clamp(min, max)
}

#[infer_meta(implements = specs::ops::CreateInferMeta)]
fn create(shape: &[i64], dtype: DType) -> Result<Meta> {
    Meta::new(&shape.iter().map(|&dim| dim as usize).collect::<Vec<_>>(), dtype)
}

#[kernel(implements = specs::ops::full, dtypes = [i32, f32])]
fn full<T: Element>(_shape: &[i64], value: f64, _dtype: DType, mut out: Out<T>) {
    out.fill(value.cast());
}

#[infer_meta(implements = specs::ops::UnbindInferMeta)]
fn unbind_meta(input: &Meta, axis: i32) -> Result<Vec<Meta>> {
    let mut dims = input.dims().to_vec();
    let count = dims.remove(axis.resolve(input.rank())?);
    Ok(vec![input.with_dims(&dims)?; count])
}

#[kernel(implements = specs::ops::unbind)]
fn unbind(input: View, axis: i32, out: Vec<Out<f32>>) -> Result<()> {
    let axis = axis.resolve(input.dims().len())?;
    zip(0.., out)
        .try_for_each(|(index, mut part)| input.narrow(axis, index, 1)?.copy_to_slice(&mut part))
}

#[infer_meta(implements = specs::ops::LayerNormInferMeta)]
fn layer_norm_meta(
    x: &Meta,
    _scale: Option<&Meta>,
    _bias: Option<&Meta>,
    _epsilon: f32,
    axis: i32,
) -> Result<(Meta, Meta, Meta)> {
    let rows = x.with_dims(&[x.dims()[..axis as usize].iter().product()])?;
    Ok((x.clone(), rows.clone(), rows))
}

#[kernel(implements = specs::ops::layer_norm, dtypes = [f32])]
fn layer_norm(
    x: In<f32>,
    scale: Option<In<f32>>,
    bias: Option<In<f32>>,
    epsilon: f32,
    _axis: i32,
    mut out: Out<f32>,
    mut mean: Out<f32>,
    mut variance: Out<f32>,
) {
    let width = x.len() / mean.len();
    for (row, (x, out)) in zip(x.chunks(width), out.chunks_mut(width)).enumerate() {
        mean[row] = x.iter().sum::<f32>() / width as f32;
        variance[row] = x.iter().map(|x| (x - mean[row]).powi(2)).sum::<f32>() / width as f32;
        for (column, (x, out)) in zip(x, out).enumerate() {
            let normal = (x - mean[row]) / (variance[row] + epsilon).sqrt();
            *out = normal * scale.map_or(1.0, |scale| scale[column])
                + bias.map_or(0.0, |bias| bias[column]);
        }
    }
}

#[infer_meta(implements = specs::ops::IndexSelectInferMeta)]
fn index_select_meta(x: &Meta, index: &Meta, _axis: i32) -> Result<Meta> {
    x.with_dims(index.dims())
}

#[kernel(implements = specs::ops::index_select, dtypes = [f32])]
fn index_select(x: In<f32>, index: In<i64>, _axis: i32, mut out: Out<f32>) {
    zip(index.iter(), out.iter_mut()).for_each(|(&index, out)| *out = x[index as usize]);
}

#[infer_meta(implements = specs::ops::SgdInferMeta)]
fn sgd_meta(
    param: &Meta,
    _rate: &Meta,
    _grad: &Meta,
    master: Option<&Meta>,
    _multi: bool,
) -> Result<(Meta, Option<Meta>)> {
    Ok((param.clone(), master.cloned()))
}

#[kernel(implements = specs::ops::sgd, dtypes = [f32])]
fn sgd(
    _param: &Meta,
    rate: In<f32>,
    grad: In<f32>,
    _master: Option<&Meta>,
    _multi: bool,
    mut param_out: InOut<f32>,
    _master_out: Option<InOut<f32>>,
) {
    zip(param_out.iter_mut(), grad.iter()).for_each(|(param, grad)| *param -= rate[0] * grad);
}

#[infer_meta(implements = specs::ops::ReshapeInferMeta)]
fn reshape_meta(x: &Meta, shape: &[i64]) -> Result<Meta> {
    create(shape, x.dtype())
}

#[kernel(implements = specs::ops::reshape)]
fn reshape(_x: &Meta, _shape: &[i64], _out: Alias) {}

#[function(implements = specs::ops::add_n_impl)]
fn add_n(inputs: Vec<&Tensor>) -> Result<Tensor> {
    let rows = inputs.iter().map(|input| input.to_vec::<f32>()).collect::<Result<Vec<_>>>()?;
    let sum = |index: usize| rows.iter().map(|row| row[index]).sum::<f32>();
    Tensor::from_vec((0..inputs[0].numel()).map(sum).collect(), inputs[0].dims())
}
