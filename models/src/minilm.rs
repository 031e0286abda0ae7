//! A BERT encoder, as all-MiniLM-L6-v2 is.

use std::path::Path;

use opwright::ops;
use opwright::prelude::*;

use crate::weights::Weights;

const HEADS: usize = 12;
const EPSILON: f64 = 1e-12;

/// The encoder, with its weights.
pub struct Encoder {
    words: Tensor,
    /// With the embedding of token type 0 added.
    positions: Tensor,
    norm: Affine,
    layers: Vec<Layer>,
}

struct Layer {
    query: Affine,
    key: Affine,
    value: Affine,
    mix: Affine,
    attention_norm: Affine,
    expand: Affine,
    contract: Affine,
    output_norm: Affine,
}

/// The weight and the bias of a linear layer or a layer norm.
struct Affine(Tensor, Tensor);

impl Encoder {
    /// Reads a `model.safetensors`. The model runs where its weights are, which is `place`.
    pub fn load(path: &Path, place: Place) -> Result<Self> {
        Self::new(&Weights::load(path, place)?)
    }

    pub(crate) fn new(weights: &Weights) -> Result<Self> {
        let token_type = weights.take("embeddings.token_type_embeddings.weight")?.select(0, 0)?;
        let mut layers = Vec::new();
        while weights.has(&format!("encoder.layer.{}.output.dense.weight", layers.len())) {
            layers.push(Layer::load(weights, layers.len())?);
        }
        let words = weights.take("embeddings.word_embeddings.weight")?;
        let positions = (weights.take("embeddings.position_embeddings.weight")? + token_type)?;
        Ok(Self { words, positions, norm: Affine::load(weights, "embeddings.LayerNorm")?, layers })
    }

    /// The last hidden state, `[sentences, tokens, width]`. `mask` is 0 for padding, and else 1.
    pub fn forward(&self, ids: &Tensor, mask: &Tensor) -> Result<Tensor> {
        let words = ops::embedding(ids, &self.words)?;
        let embedded = ops::add_(&words, &self.positions.narrow(0, 0, ids.dim(1)?)?)?;
        let visible =
            mask.to_dtype(DType::Bool)?.to(embedded.place()?)?.unsqueeze(1)?.unsqueeze(1)?;
        let start = self.norm.normalize(&embedded)?;
        self.layers.iter().try_fold(start, |x, layer| layer.forward(&x, &visible))
    }

    /// A vector of length 1 for each sentence: the direction of the mean of its tokens.
    pub fn embed(&self, ids: &Tensor, mask: &Tensor) -> Result<Tensor> {
        let tokens = ops::multiply_(&self.forward(ids, mask)?, &mask.unsqueeze(-1)?)?;
        let sums = ops::sum::with().axes(&[1]).call(&tokens)?;
        let squared_lengths =
            ops::sum::with().axes(&[1]).keepdim(true).call(&ops::square(&sums)?)?;
        ops::multiply(&sums, &ops::rsqrt(&squared_lengths)?)
    }
}

impl Layer {
    fn load(weights: &Weights, index: usize) -> Result<Self> {
        let part = |name: &str| Affine::load(weights, &format!("encoder.layer.{index}.{name}"));
        Ok(Self {
            query: part("attention.self.query")?,
            key: part("attention.self.key")?,
            value: part("attention.self.value")?,
            mix: part("attention.output.dense")?,
            attention_norm: part("attention.output.LayerNorm")?,
            expand: part("intermediate.dense")?,
            contract: part("output.dense")?,
            output_norm: part("output.LayerNorm")?,
        })
    }

    fn forward(&self, x: &Tensor, visible: &Tensor) -> Result<Tensor> {
        let by_head = [x.dim(0)?, x.dim(1)?, HEADS, x.dim(2)? / HEADS];
        let heads = |projection: &Affine| projection.apply(x)?.reshape(&by_head)?.transpose(1, 2);
        let attended = ops::attention(
            &heads(&self.query)?,
            &heads(&self.key)?,
            &heads(&self.value)?,
            Some(visible),
        )?;
        let mixed = self.mix.apply(&attended.transpose(1, 2)?.flatten(2, 3)?)?;
        let x = self.attention_norm.normalize(&ops::add_(&mixed, x)?)?;

        let hidden = ops::gelu_(&self.expand.apply(&x)?)?;
        self.output_norm.normalize(&ops::add_(&self.contract.apply(&hidden)?, &x)?)
    }
}

impl Affine {
    fn load(weights: &Weights, name: &str) -> Result<Self> {
        Ok(Self(weights.take(&format!("{name}.weight"))?, weights.take(&format!("{name}.bias"))?))
    }

    fn apply(&self, x: &Tensor) -> Result<Tensor> {
        ops::linear(x, &self.0, Some(&self.1))
    }

    fn normalize(&self, x: &Tensor) -> Result<Tensor> {
        ops::layer_norm::with().epsilon(EPSILON).call(x, Some(&self.0), Some(&self.1))
    }
}
