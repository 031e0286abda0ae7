//! A Llama decoder, as SmolLM2 is, with quantised weights or without. An [`Engine`] serves several texts with it.

mod config;
mod engine;
mod load;
pub mod tokenizer;

use opwright::ops;
use opwright::prelude::*;
use opwright::quantized::Weight;

pub use config::Config;
pub use engine::{Engine, Next, Sampling, Sequence};

/// The model's weights.
pub struct Decoder {
    config: Config,
    precision: Precision,
    embeddings: Weight,
    layers: Vec<Layer>,
    norm: Tensor,
    output: Linear,
    /// Those of the rotary embedding, one for each pair of a head's elements.
    frequencies: Tensor,
    is_interleaved: bool,
}

#[derive(Clone, Copy)]
struct Precision {
    activations: DType,
    cache: DType,
    /// Whether a prompt is rounded to bfloat16 for the weights in that dtype, which a CPU may then multiply twice as fast.
    rounds_prompts: bool,
}

struct Layer {
    attention_norm: Tensor,
    query: Linear,
    key: Linear,
    value: Linear,
    mix: Linear,
    mlp_norm: Tensor,
    gate: Linear,
    up: Linear,
    down: Linear,
}

#[derive(Clone)]
struct Linear {
    weight: Weight,
    bias: Option<Tensor>,
}

/// The keys and values of the tokens that have been read: for each layer, `[2, pages, groups, tokens, D]`.
pub struct Cache(Vec<Tensor>);

/// Some new tokens of each sequence of a batch. No shape depends on their positions, so one plan serves every step.
#[derive(Clone, Copy)]
pub struct Tokens<'a> {
    /// Both are `[batch, L]`. Padding comes first, and has the position -1.
    pub ids: &'a Tensor,
    /// Where each token is in its sequence.
    pub positions: &'a Tensor,
    /// The pages of each sequence. Without this table, each has the page with its own number.
    pub pages: Option<&'a Tensor>,
}

/// Which tokens' logits are wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    /// Those after each sequence's last token, as `[batch, 1, vocabulary]`.
    Last,
    /// Those after every token, as `[batch, L, vocabulary]`.
    All,
}

/// What every layer needs to know about the tokens that are being read.
struct Step<'a> {
    tokens: Tokens<'a>,
    lengths: Tensor,
    cos: Tensor,
    sin: Tensor,
}

impl Decoder {
    /// The model's sizes.
    pub fn config(&self) -> Config {
        self.config
    }

    /// How many tokens the model knows.
    pub fn vocabulary(&self) -> usize {
        self.embeddings.dims()[0]
    }

    /// Where the weights are.
    pub fn place(&self) -> Result<Place> {
        self.norm.place()
    }

    /// An empty cache of so many `pages`, each of `tokens`.
    pub fn cache(&self, pages: usize, tokens: usize) -> Result<Cache> {
        let dims = [2, pages, self.config.num_key_value_heads, tokens, self.config.head_width()];
        let zeros = ops::full::with().dtype(self.precision.cache).place(self.place()?);
        let layer = |_| zeros.call(&dims.map(|dim| dim as i64), 0);
        self.layers.iter().map(layer).collect::<Result<_>>().map(Cache)
    }

    /// Reads `tokens` into `cache`, and gives the logits of what follows them.
    pub fn forward(&self, cache: &Cache, tokens: Tokens<'_>, wanted: Wanted) -> Result<Tensor> {
        let last = tokens.ids.dim(1)?.saturating_sub(1);
        let angles = (tokens.positions.to_dtype(DType::F32)?.unsqueeze(-1)? * &self.frequencies)?;
        let lengths = (tokens.positions.select(1, last)? + 1)?;
        let step = Step { tokens, lengths, cos: ops::cos(&angles)?, sin: ops::sin(&angles)? };

        let mut x = self.embeddings.embedding(tokens.ids, self.precision.activations)?;
        for (index, (layer, cache)) in self.layers.iter().zip(&cache.0).enumerate() {
            let mut queries =
                self.remember(layer, &self.normalize(&x, &layer.attention_norm)?, cache, &step)?;
            // The other tokens have now left all that later ones need.
            if wanted == Wanted::Last && index + 1 == self.layers.len() {
                (x, queries) = (x.narrow(1, last, 1)?, queries.narrow(2, last, 1)?);
            }
            let (keys, values) = (cache.select(0, 0)?, cache.select(0, 1)?);
            let attended =
                ops::cached_attention(&queries, &keys, &values, &step.lengths, tokens.pages)?;
            let attended = attended.to_dtype(x.dtype())?.transpose(1, 2)?.flatten(2, 3)?;
            x = (self.apply(&layer.mix, &attended)? + x)?;

            let normal = self.normalize(&x, &layer.mlp_norm)?;
            let hidden =
                ops::swiglu(&self.apply(&layer.gate, &normal)?, &self.apply(&layer.up, &normal)?)?;
            x = (self.apply(&layer.down, &hidden)? + x)?;
        }
        self.apply(&self.output, &self.normalize(&x, &self.norm)?)
    }

    fn apply(&self, Linear { weight, bias }: &Linear, x: &Tensor) -> Result<Tensor> {
        /// The product of so few tokens waits for its weight, whatever their dtype.
        const FEW: usize = 8;
        let rounds = self.precision.rounds_prompts && weight.stored().dtype() == DType::BF16;
        let dtype = if rounds && x.dim(1)? > FEW { DType::BF16 } else { x.dtype() };
        weight.linear(&x.to_dtype(dtype)?, bias.as_ref())?.to_dtype(x.dtype())
    }

    fn normalize(&self, x: &Tensor, weight: &Tensor) -> Result<Tensor> {
        ops::rms_norm::with().epsilon(self.config.rms_norm_eps).call(x, Some(weight))
    }

    /// Puts the keys and the values for `x` in `cache`, and gives its queries.
    fn remember(
        &self,
        layer: &Layer,
        x: &Tensor,
        cache: &Tensor,
        step: &Step<'_>,
    ) -> Result<Tensor> {
        let heads = |linear: &Linear, count: usize| {
            self.apply(linear, x)?
                .reshape(&[x.dim(0)?, x.dim(1)?, count, self.config.head_width()])?
                .transpose(1, 2)
        };
        let (queries, groups) = (
            heads(&layer.query, self.config.num_attention_heads.get())?,
            self.config.num_key_value_heads,
        );
        let (keys, values) = (heads(&layer.key, groups)?, heads(&layer.value, groups)?);
        let (append, Tokens { positions, pages, .. }) =
            (ops::rotary_append_::with().interleaved(self.is_interleaved), step.tokens);
        Ok(append.call(cache, &queries, &keys, &values, &step.cos, &step.sin, positions, pages)?.1)
    }
}
