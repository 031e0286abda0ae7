//! A transformer that predicts the next byte.

use opwright::ops;
use opwright::prelude::*;

/// The most bytes that the model looks back on.
pub const CONTEXT: usize = 64;
const BYTES: usize = 256;
const WIDTH: usize = 128;
const HEADS: usize = 4;
const LAYERS: usize = 2;

#[kernel(elementwise, dtypes = [floats])]
fn squared_relu<T: Float>(x: T) -> T {
    if x > 0.0 { x * x } else { 0.0 }
}

/// Random weights with their names, in the order of their use.
pub fn initial_weights() -> Result<Vec<(String, Tensor)>> {
    let random = |rows: usize, columns: usize| {
        ops::normal::with().std(0.02).call(&[rows as i64, columns as i64])
    };
    let gain = || Tensor::ones(&[WIDTH], DType::F32);
    let mut weights = vec![
        ("bytes".to_owned(), random(BYTES, WIDTH)?),
        ("positions".to_owned(), random(CONTEXT, WIDTH)?),
    ];
    for layer in 0..LAYERS {
        let own = [
            ("attention_norm", gain()?),
            ("qkv", random(3 * WIDTH, WIDTH)?),
            ("mix", random(WIDTH, WIDTH)?),
            ("mlp_norm", gain()?),
            ("up", random(4 * WIDTH, WIDTH)?),
            ("down", random(WIDTH, 4 * WIDTH)?),
        ];
        weights.extend(own.map(|(name, weight)| (format!("layer{layer}.{name}"), weight)));
    }
    weights.extend([("norm".to_owned(), gain()?), ("head".to_owned(), random(BYTES, WIDTH)?)]);
    Ok(weights)
}

/// The sum of the losses of all predictions. Each row of `windows` has `CONTEXT + 1` bytes.
pub fn total_loss(weights: &[Tensor], windows: &Tensor) -> Result<Tensor> {
    let [bytes, positions, layers @ .., norm, head] = weights else {
        return Err(Error::invalid("the model lacks weights"));
    };
    let start = (ops::embedding(&windows.narrow(1, 0, CONTEXT)?, bytes)? + positions)?;
    let end = layers.as_chunks().0.iter().try_fold(start, layer)?;
    let logits = ops::linear(&ops::rms_norm(&end, Some(norm))?, head, None)?;
    ops::cross_entropy::with().reduction("sum").call(&logits, &windows.narrow(1, 1, CONTEXT)?)
}

fn layer(x: Tensor, weights: &[Tensor; 6]) -> Result<Tensor> {
    let [attention_norm, qkv, mix, mlp_norm, up, down] = weights;
    let projected = ops::linear(&ops::rms_norm(&x, Some(attention_norm))?, qkv, None)?;
    let by_head = [x.dim(0)?, CONTEXT, 3, HEADS, WIDTH / HEADS];
    let heads = projected.reshape(&by_head)?.permute(&[2, 0, 3, 1, 4])?;
    let (q, k, v) = (heads.select(0, 0)?, heads.select(0, 1)?, heads.select(0, 2)?);
    let attended = ops::attention::with().causal(true).call(&q, &k, &v, None)?;
    let x = (&x + ops::linear(&attended.transpose(1, 2)?.flatten(2, 3)?, mix, None)?)?;

    let hidden =
        crate::ops::squared_relu(&ops::linear(&ops::rms_norm(&x, Some(mlp_norm))?, up, None)?)?;
    &x + ops::linear(&hidden, down, None)?
}
