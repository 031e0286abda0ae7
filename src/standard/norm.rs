//! Normalisation of each row, or of each group of channels.

use opwright::ops;
use opwright::prelude::*;

use crate::standard::reduce::moments;
use crate::standard::shared::check_dims;

#[kernel(rows, dtypes = [floats])]
fn rms_norm<T: Float>(x: T, weight: Option<T>, epsilon: T) -> T {
    x * (row::mean(x * x) + epsilon).sqrt().recip() * weight.unwrap_or(1.0)
}

#[kernel(rows, dtypes = [floats])]
fn layer_norm<T: Float>(x: T, weight: Option<T>, bias: Option<T>, epsilon: T) -> T {
    let (centred, variance) = moments(x);
    let scaled = centred * (variance + epsilon).sqrt().recip() * weight.unwrap_or(1.0);
    if let Some(bias) = bias { scaled + bias } else { scaled }
}

#[function]
fn normalize_groups(
    x: &Tensor,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
    groups: i64,
    epsilon: f64,
) -> Result<Tensor> {
    let [batch, channels, ref others @ ..] = *x.dims() else {
        return Err(Error::invalid(format!("expected shape [N, C, ...], found {:?}", x.dims()))
            .in_argument("x"));
    };
    let divides = groups > 0 && channels.is_multiple_of(groups as usize);
    ensure!(divides, "groups", "expected a divisor of the {channels} channels, found {groups}");
    check_dims("weight", weight.map(Tensor::meta), &[channels])?;
    check_dims("bias", bias.map(Tensor::meta), &[channels])?;

    let width = channels / groups as usize * others.iter().product::<usize>();
    // The result is rounded to a 16-bit dtype only once, at the end.
    let rows = x.reshape(&[batch, groups as usize, width])?.to_dtype(x.dtype().compute())?;
    let mut out =
        ops::layer_norm::with().epsilon(epsilon).call(&rows, None, None)?.reshape(x.dims())?;
    let per_channel =
        |vector: &Tensor| vector.reshape(&[&[channels][..], &vec![1; others.len()]].concat());
    if let Some(weight) = weight {
        out = (out * per_channel(weight)?)?;
    }
    if let Some(bias) = bias {
        out = (out + per_channel(bias)?)?;
    }
    out.to_dtype(x.dtype())
}
