//! The shape rules and the reference kernels of the fused products of few rows.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod rewrites;

use std::iter::zip;

use opwright::Family;
use opwright::memory::try_collect;
use opwright::prelude::*;
use opwright::quantized::Format;

use crate::standard::quantized::{FEW_ROWS, decoded_dims, format_named, product_meta};
use crate::standard::shared::check_dims;

/// The most weights of one call, as the queries, the keys and the values are.
const MOST_WEIGHTS: usize = 3;

/// An empty name stands for a weight that is not quantised.
fn format_of(name: &str) -> Result<Option<&'static Format>> {
    (!name.is_empty()).then(|| format_named(name)).transpose()
}

#[infer_meta(implements = crate::ops::fused::project_meta)]
fn project_meta(
    x: &Meta,
    gain: Option<&Meta>,
    weights: Vec<&Meta>,
    biases: Option<Vec<&Meta>>,
    residual: Option<&Meta>,
    formats: Vec<&str>,
) -> Result<Vec<Meta>> {
    let count = weights.len();
    ensure!(
        (1..=MOST_WEIGHTS).contains(&count),
        "weights",
        "expected 1 to {MOST_WEIGHTS}, found {count}"
    );
    for (argument, found) in
        [("formats", formats.len()), ("biases", biases.as_ref().map_or(count, Vec::len))]
    {
        ensure!(
            found == count,
            argument,
            "expected one for each of the {count} weights, found {found}"
        );
    }
    let (leading, depth) = x.dims().split_at(x.rank().saturating_sub(1));
    let rows: usize = leading.iter().product();
    ensure!(rows <= FEW_ROWS, "x", "expected at most {FEW_ROWS} rows, found {rows}");
    check_dims("gain", gain, depth)?;
    gain.into_iter().try_for_each(|gain| check_float("gain", gain))?;
    let out = |(number, (weight, format)): (usize, (&Meta, &str))| {
        let dims = match format_of(format)? {
            Some(format) => decoded_dims(weight, format)?,
            None => check_float("weights", weight).map(|()| weight.dims().to_vec())?,
        };
        let out = product_meta(x, &dims, biases.as_ref().map(|it| it[number]))?;
        check_dims("residual", residual, out.dims()).map(|()| out)
    };
    zip(weights, formats).enumerate().map(out).collect()
}

fn check_float(argument: &'static str, tensor: &Meta) -> Result<()> {
    let dtype = tensor.dtype();
    ensure!(dtype.family() == Family::Float, argument, "expected floats, found {dtype}");
    Ok(())
}

#[infer_meta(implements = crate::ops::fused::project_gated_meta)]
fn project_gated_meta(
    x: &Meta,
    gain: Option<&Meta>,
    weights: Vec<&Meta>,
    biases: Option<Vec<&Meta>>,
    formats: Vec<&str>,
) -> Result<Meta> {
    match &project_meta(x, gain, weights, biases, None, formats)?[..] {
        [gate, up] if gate == up => Ok(gate.clone()),
        _ => Err(Error::invalid_argument("weights", "expected two with the same number of rows")),
    }
}

#[kernel(implements = crate::ops::fused::project, dtypes = [floats])]
fn project<T: FloatElement>(
    x: In<T>,
    gain: Option<View>,
    weights: Vec<View>,
    biases: Option<Vec<In<T>>>,
    residual: Option<In<T>>,
    formats: Vec<&str>,
    normalizes: bool,
    epsilon: f64,
    _exact: bool,
    out: Vec<Out<T>>,
) -> Result<()> {
    let products = products(x, gain, &weights, biases, &formats, normalizes.then_some(epsilon))?;
    for (mut out, sums) in zip(out, products) {
        for (at, (out, sum)) in zip(out.iter_mut(), sums).enumerate() {
            *out = (sum + residual.map_or(0.0, |residual| residual[at].cast())).cast();
        }
    }
    Ok(())
}

#[kernel(implements = crate::ops::fused::project_gated, dtypes = [floats])]
fn project_gated<T: FloatElement>(
    x: In<T>,
    gain: Option<View>,
    weights: Vec<View>,
    biases: Option<Vec<In<T>>>,
    formats: Vec<&str>,
    normalizes: bool,
    epsilon: f64,
    _exact: bool,
    mut out: Out<T>,
) -> Result<()> {
    let products = products(x, gain, &weights, biases, &formats, normalizes.then_some(epsilon))?;
    for (out, (gate, up)) in zip(out.iter_mut(), zip(&products[0], &products[1])) {
        *out = (gate / (1.0 + (-gate).exp()) * up).cast();
    }
    Ok(())
}

/// The result for each weight, with its bias.
fn products<T: FloatElement>(
    x: In<T>,
    gain: Option<View>,
    weights: &[View],
    biases: Option<Vec<In<T>>>,
    formats: &[&str],
    epsilon: Option<f64>,
) -> Result<Vec<Vec<f64>>> {
    let (&depth, leading) = x.dims().split_last().expect("the rule has checked the rank");
    let gain = gain.map(|gain| gain.cast_to_vec::<f64>()).transpose()?;
    let mut normal = try_collect(x.iter().map(|x| x.cast::<f64>()))?;
    for row in normal.chunks_mut(depth.max(1)) {
        let mean_square = row.iter().map(|x| x * x).sum::<f64>() / depth as f64;
        let scale = epsilon.map_or(1.0, |epsilon| (mean_square + epsilon).sqrt().recip());
        row.iter_mut()
            .enumerate()
            .for_each(|(at, x)| *x *= scale * gain.as_ref().map_or(1.0, |it| it[at]));
    }
    let product = |(number, (weight, format)): (usize, (&View, &&str))| {
        let elements = match format_of(format)? {
            Some(format) => {
                try_collect(format.decode_plainly(&weight.cast_to_vec()?).map(f64::from))?
            }
            None => weight.cast_to_vec()?,
        };
        let (outputs, bias) = (weight.dims()[0], biases.as_ref().map(|it| it[number]));
        try_collect((0..leading.iter().product::<usize>() * outputs).map(|at| {
            let terms =
                zip(&normal[at / outputs * depth..][..depth], &elements[at % outputs * depth..]);
            terms.fold(bias.map_or(0.0, |it| it[at % outputs].cast()), |sum, (x, weight)| {
                sum + x * weight
            })
        }))
    };
    zip(weights, formats).enumerate().map(product).collect()
}
