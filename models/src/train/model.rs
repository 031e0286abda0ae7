//! A transformer that predicts the next token.

use opwright::ops;
use opwright::prelude::*;

/// The most bytes that the example's model looks back on.
pub const CONTEXT: usize = 64;

/// The example's model, whose tokens are bytes.
pub const OF_BYTES: Transformer = Transformer {
    vocabulary: 256,
    context: CONTEXT,
    width: 128,
    heads: 4,
    layers: 2,
    activation: |x| crate::ops::squared_relu(x),
};

/// The sizes of a transformer with RMS norms and no biases.
#[derive(Clone, Copy, Debug)]
pub struct Transformer {
    /// The number of different tokens.
    pub vocabulary: usize,
    /// The most tokens that it looks back on.
    pub context: usize,
    /// The size of each token's vector.
    pub width: usize,
    /// The heads of attention, which divide `width`.
    pub heads: usize,
    /// The number of layers, each with attention and then a perceptron.
    pub layers: usize,
    /// The function between a perceptron's two products.
    pub activation: fn(&Tensor) -> Result<Tensor>,
}

#[kernel(elementwise, dtypes = [floats])]
fn squared_relu<T: Float>(x: T) -> T {
    if x > 0.0 { x * x } else { 0.0 }
}

impl Transformer {
    /// Random weights with their names, in the order of their use.
    pub fn initial_weights(&self) -> Result<Vec<(String, Tensor)>> {
        let Self { vocabulary, context, width, layers, .. } = *self;
        let random = |rows: usize, columns: usize| {
            ops::normal::with().std(0.02).call(&[rows as i64, columns as i64])
        };
        let gain = || Tensor::ones(&[width], DType::F32);
        let mut weights = vec![
            ("bytes".to_owned(), random(vocabulary, width)?),
            ("positions".to_owned(), random(context, width)?),
        ];
        for layer in 0..layers {
            let own = [
                ("attention_norm", gain()?),
                ("qkv", random(3 * width, width)?),
                ("mix", random(width, width)?),
                ("mlp_norm", gain()?),
                ("up", random(4 * width, width)?),
                ("down", random(width, 4 * width)?),
            ];
            weights.extend(own.map(|(name, weight)| (format!("layer{layer}.{name}"), weight)));
        }
        weights.extend([
            ("norm".to_owned(), gain()?),
            ("head".to_owned(), random(vocabulary, width)?),
        ]);
        Ok(weights)
    }

    /// The sum of the losses of all predictions. Each row of `windows` has `context + 1` tokens.
    pub fn total_loss(&self, weights: &[Tensor], windows: &Tensor) -> Result<Tensor> {
        let [tokens, positions, layers @ .., norm, head] = weights else {
            return Err(Error::invalid("the model lacks weights"));
        };
        let start = (ops::embedding(&windows.narrow(1, 0, self.context)?, tokens)? + positions)?;
        let end =
            layers.as_chunks().0.iter().try_fold(start, |x, weights| self.layer(x, weights))?;
        let logits = ops::linear(&ops::rms_norm(&end, Some(norm))?, head, None)?;
        ops::cross_entropy::with()
            .reduction("sum")
            .call(&logits, &windows.narrow(1, 1, self.context)?)
    }

    fn layer(&self, x: Tensor, weights: &[Tensor; 6]) -> Result<Tensor> {
        let [attention_norm, qkv, mix, mlp_norm, up, down] = weights;
        let projected = ops::linear(&ops::rms_norm(&x, Some(attention_norm))?, qkv, None)?;
        let by_head = [x.dim(0)?, self.context, 3, self.heads, self.width / self.heads];
        let heads = projected.reshape(&by_head)?.permute(&[2, 0, 3, 1, 4])?;
        let (q, k, v) = (heads.select(0, 0)?, heads.select(0, 1)?, heads.select(0, 2)?);
        let attended = ops::attention::with().causal(true).call(&q, &k, &v, None)?;
        let x = (&x + ops::linear(&attended.transpose(1, 2)?.flatten(2, 3)?, mix, None)?)?;

        let hidden =
            (self.activation)(&ops::linear(&ops::rms_norm(&x, Some(mlp_norm))?, up, None)?)?;
        &x + ops::linear(&hidden, down, None)?
    }
}
