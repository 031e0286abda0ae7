//! A Llama decoder, as SmolLM2 is.
//!
//! A model from a file has activations of `f32`. On the CPU the weights stay in bf16, and `linear` widens each as it reads it.

mod rotary;

use std::path::Path;

use opwright::ops;
use opwright::prelude::*;
use serde::Deserialize;

use crate::weights::Weights;

/// What the model needs of `config.json`.
#[derive(Clone, Copy, Deserialize)]
pub struct Config {
    pub(crate) hidden_size: usize,
    pub(crate) num_attention_heads: std::num::NonZeroUsize,
    pub(crate) num_key_value_heads: usize,
    pub(crate) rms_norm_eps: f64,
    pub(crate) rope_theta: f64,
    /// The most tokens that a text may have.
    pub max_position_embeddings: usize,
    /// The token that ends a text.
    pub eos_token_id: u32,
}

/// The model, with the keys and values of the tokens that it has seen.
pub struct Decoder {
    config: Config,
    /// Also the weight of the last layer, which gives the logits.
    embeddings: Tensor,
    layers: Vec<Layer>,
    norm: Tensor,
    capacity: usize,
    activations: DType,
}

struct Layer {
    attention_norm: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mix: Tensor,
    mlp_norm: Tensor,
    gate: Tensor,
    up: Tensor,
    down: Tensor,
    /// Both `[groups, capacity, D]`.
    keys: Tensor,
    values: Tensor,
}

impl Decoder {
    /// Reads a `model.safetensors`, and makes room for `capacity` tokens.
    pub fn load(path: &Path, place: Place, config: Config, capacity: usize) -> Result<Self> {
        Self::new(&Weights::load(path, place)?, config, capacity, DType::F32)
    }

    pub(crate) fn new(
        weights: &Weights,
        config: Config,
        capacity: usize,
        activations: DType,
    ) -> Result<Self> {
        let cache_dims = [config.num_key_value_heads, capacity, config.head_width()];
        let mut layers = Vec::new();
        while weights.has(&format!("model.layers.{}.mlp.up_proj.weight", layers.len())) {
            let empty_cache = Tensor::zeros(&cache_dims, activations)?.to(weights.place())?;
            layers.push(Layer::load(weights, layers.len(), &empty_cache)?);
        }
        let [embeddings, norm] =
            ["model.embed_tokens", "model.norm"].map(|it| take(weights, it, activations));
        Ok(Self { config, embeddings: embeddings?, layers, norm: norm?, capacity, activations })
    }

    /// Reads some [tokens](tokens_at), and gives the likeliest next one. Their positions are a tensor, and
    /// no shape depends on them, so one compiled graph serves every step.
    pub fn step(&self, [ids, positions]: &[Tensor; 2]) -> Result<Tensor> {
        let x = ops::embedding(ids, &self.embeddings)?.to_dtype(self.activations)?;
        let step = Step::new(self.config, positions.to(x.place()?)?, self.capacity)?;
        for layer in &self.layers {
            ops::add_(&x, &layer.attend(&step.normalize(&x, &layer.attention_norm)?, &step)?)?;
            ops::add_(&x, &layer.transform(&step.normalize(&x, &layer.mlp_norm)?)?)?;
        }

        let last = step.normalize(&x.flip(0)?.select(0, 0)?, &self.norm)?;
        ops::argmax(&ops::linear(&last, &self.embeddings, None)?)
    }
}

/// The ids and the positions of `tokens`, of which the first is at `first`.
pub fn tokens_at(first: usize, tokens: &[u32]) -> Result<[Tensor; 2]> {
    let ids =
        Tensor::from_vec(tokens.iter().map(|&token| i64::from(token)).collect(), &[tokens.len()])?;
    Ok([ids, ops::arange(first as i64, (first + tokens.len()) as i64)?])
}

/// A device's `linear` would cast a narrow weight on every call.
fn take(weights: &Weights, layer: &str, activations: DType) -> Result<Tensor> {
    let weight = weights.take(&format!("{layer}.weight"))?;
    if weight.place()?.is_host() { Ok(weight) } else { weight.to_dtype(activations) }
}

impl Config {
    fn head_width(&self) -> usize {
        self.hidden_size / self.num_attention_heads
    }
}

/// What every layer needs to know about the tokens that are being read.
struct Step {
    config: Config,
    positions: Tensor,
    /// Which places of the cache each of them may look at: those up to itself.
    visible: Tensor,
}

impl Step {
    fn new(config: Config, positions: Tensor, capacity: usize) -> Result<Self> {
        let all = ops::arange::with().place(positions.place()?).call(0, capacity as i64)?;
        Ok(Self { config, visible: ops::less_equal(&all, &positions.unsqueeze(1)?)?, positions })
    }

    fn normalize(&self, x: &Tensor, weight: &Tensor) -> Result<Tensor> {
        ops::rms_norm::with().epsilon(self.config.rms_norm_eps).call(x, Some(weight))
    }

    /// `x` through a projection, as `[heads, tokens, D]`.
    fn heads(&self, x: &Tensor, weight: &Tensor) -> Result<Tensor> {
        let width = self.config.head_width().max(1);
        let projected = ops::linear(x, weight, None)?;
        projected.reshape(&[x.dim(0)?, weight.dim(0)? / width, width])?.transpose(0, 1)
    }

    fn turned_heads(&self, x: &Tensor, weight: &Tensor) -> Result<Tensor> {
        let heads = self.heads(x, weight)?;
        crate::ops::rotary::with().theta(self.config.rope_theta).call(&heads, &self.positions)
    }

    /// Writes the new tokens' entries into `cache`, and gives that.
    fn remember(&self, cache: &Tensor, entries: &Tensor) -> Result<Tensor> {
        ops::index_copy_::with().axis(1).call(cache, &self.positions, entries)
    }
}

impl Layer {
    fn load(weights: &Weights, index: usize, empty_cache: &Tensor) -> Result<Self> {
        let part = |name: &str| {
            take(weights, &format!("model.layers.{index}.{name}"), empty_cache.dtype())
        };
        Ok(Self {
            attention_norm: part("input_layernorm")?,
            query: part("self_attn.q_proj")?,
            key: part("self_attn.k_proj")?,
            value: part("self_attn.v_proj")?,
            mix: part("self_attn.o_proj")?,
            mlp_norm: part("post_attention_layernorm")?,
            gate: part("mlp.gate_proj")?,
            up: part("mlp.up_proj")?,
            down: part("mlp.down_proj")?,
            keys: empty_cache.copy()?,
            values: empty_cache.copy()?,
        })
    }

    fn attend(&self, x: &Tensor, step: &Step) -> Result<Tensor> {
        let keys = step.remember(&self.keys, &step.turned_heads(x, &self.key)?)?;
        let values = step.remember(&self.values, &step.heads(x, &self.value)?)?;
        let queries = step.turned_heads(x, &self.query)?;
        let attended = ops::attention(&queries, &keys, &values, Some(&step.visible))?;
        ops::linear(&attended.transpose(0, 1)?.flatten(1, 2)?, &self.mix, None)
    }

    fn transform(&self, x: &Tensor) -> Result<Tensor> {
        let hidden =
            ops::swiglu_(&ops::linear(x, &self.gate, None)?, &ops::linear(x, &self.up, None)?)?;
        ops::linear(&hidden, &self.down, None)
    }
}
