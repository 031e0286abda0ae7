//! The sizes and settings of a Llama decoder, from either kind of file.

use std::num::NonZeroUsize;

use opwright::{Result, gguf};
use serde::Deserialize;

/// What the model needs of `config.json`, or of a GGUF file's metadata.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Config {
    pub(crate) hidden_size: usize,
    pub(crate) num_attention_heads: NonZeroUsize,
    pub(crate) num_key_value_heads: usize,
    pub(crate) head_dim: Option<usize>,
    pub(crate) rms_norm_eps: f64,
    pub(crate) rope_theta: f64,
    /// The most tokens that a text may have.
    pub max_position_embeddings: usize,
    /// The token that ends a text.
    pub eos_token_id: u32,
}

impl Config {
    /// It is an error if the file has another architecture than Llama's.
    pub fn of_gguf(file: &gguf::Reader) -> Result<Self> {
        let architecture: &str = file.require("general.architecture")?;
        if architecture != "llama" {
            return Err(
                file.error(format!("expected the architecture `llama`, found {architecture:?}"))
            );
        }
        if file.get::<usize>("llama.expert_count")?.is_some_and(|count| count > 1) {
            return Err(file.error("a mixture of experts is not supported"));
        }
        let heads: usize = file.require("llama.attention.head_count")?;
        Ok(Self {
            hidden_size: file.require("llama.embedding_length")?,
            num_attention_heads: heads
                .try_into()
                .map_err(|_| file.error("the model has no heads"))?,
            num_key_value_heads: file.get("llama.attention.head_count_kv")?.unwrap_or(heads),
            head_dim: file.get("llama.attention.key_length")?,
            rms_norm_eps: magnitude(file, "llama.attention.layer_norm_rms_epsilon", None)?,
            rope_theta: magnitude(file, "llama.rope.freq_base", Some(10_000.0))?,
            max_position_embeddings: file.require("llama.context_length")?,
            eos_token_id: file.require("tokenizer.ggml.eos_token_id")?,
        })
    }

    pub(crate) fn head_width(&self) -> usize {
        self.head_dim.unwrap_or(self.hidden_size / self.num_attention_heads)
    }
}

/// The positive, finite number under `key`. Where there is a `default`, files write 0 for that, or leave the key out.
pub(super) fn magnitude(file: &gguf::Reader, key: &str, default: Option<f64>) -> Result<f64> {
    let value = match default {
        Some(default) => file.get(key)?.filter(|&it: &f64| it != 0.0).unwrap_or(default),
        None => file.require(key)?,
    };
    if value > 0.0 && value.is_finite() {
        return Ok(value);
    }
    Err(file.error(format!("`{key}`: expected a positive number, found {value}")))
}
