//! Builds a decoder from the hub's files or from GGUF, which name the same weights differently.

use std::iter::zip;
use std::path::Path;

use opwright::gguf;
use opwright::prelude::*;
use opwright::quantized::Weight;

use super::config::magnitude;
use super::{Config, Decoder, Layer, Linear, Precision};
use crate::weights::Weights;

/// A model's tensors, under the names of one kind of file.
trait Source {
    /// Whether the rows of the queries and the keys are reordered, so that a rotary pair is two neighbours.
    const IS_INTERLEAVED: bool;

    /// Picks the source's own of the hub's name and GGUF's.
    fn name(names: [&str; 2]) -> &str;
    fn error(&self, message: String) -> Error;
    fn has(&self, name: &str) -> bool;
    fn take(&self, name: &str) -> Result<Weight>;
}

impl Source for Weights {
    const IS_INTERLEAVED: bool = false;

    fn name([hub, _]: [&str; 2]) -> &str {
        hub
    }

    fn error(&self, message: String) -> Error {
        Error::invalid(message)
    }

    fn has(&self, name: &str) -> bool {
        self.has(name)
    }

    fn take(&self, name: &str) -> Result<Weight> {
        self.take(name).map(Weight::from)
    }
}

impl Source for (&gguf::Reader, Place) {
    const IS_INTERLEAVED: bool = true;

    fn name([_, gguf]: [&str; 2]) -> &str {
        gguf
    }

    fn error(&self, message: String) -> Error {
        self.0.error(message)
    }

    fn has(&self, name: &str) -> bool {
        self.0.contains(name)
    }

    fn take(&self, name: &str) -> Result<Weight> {
        self.0.weight(name)?.to(self.1)
    }
}

impl Decoder {
    /// Reads a `model.safetensors`. The activations and the cache are float32, and the weights stay as they are stored.
    pub fn load(path: &Path, place: Place, config: Config) -> Result<Self> {
        Self::new(&Weights::load(path, place)?, config, DType::F32)
    }

    pub(crate) fn new(weights: &Weights, config: Config, dtype: DType) -> Result<Self> {
        let layers = (0..)
            .take_while(|it| weights.has(&format!("model.layers.{it}.mlp.up_proj.weight")))
            .count();
        let precision = Precision { activations: dtype, cache: dtype, rounds_prompts: false };
        Self::of(weights, config, layers, precision, || {
            Ok(frequencies(config, config.head_width(), 1.0))
        })
    }

    /// Takes the weights of a GGUF file, which on the CPU stay in the file. As in llama.cpp, the cache has 16 bits, and
    /// a prompt is rounded to the precision of the weights.
    pub fn of_gguf(file: &gguf::Reader, place: Place) -> Result<Self> {
        let config = Config::of_gguf(file)?;
        let (source, layers) = ((file, place), file.require("llama.block_count")?);
        if layers == 0 || file.contains(&format!("blk.{layers}.attn_q.weight")) {
            return Err(file.error(format!(
                "`llama.block_count` is {layers}, but the tensors are for another number of layers"
            )));
        }
        // A GPU's library multiplies only operands of one dtype.
        let activations = match file.weight("blk.0.attn_q.weight")? {
            _ if place.is_host() => DType::F32,
            weight if weight.format().is_some() => DType::BF16,
            weight => weight.stored().dtype(),
        };
        let cache = if activations == DType::BF16 { activations } else { DType::F16 };
        let precision = Precision { activations, cache, rounds_prompts: true };
        Self::of(&source, config, layers, precision, || frequencies_in(file, config))
    }

    fn of<S: Source>(
        source: &S,
        config: Config,
        layers: usize,
        precision: Precision,
        frequencies: impl FnOnce() -> Result<Vec<f32>>,
    ) -> Result<Self> {
        let (width, head) = (config.hidden_size, config.head_width());
        let [queries, keys] = [config.num_attention_heads.get(), config.num_key_value_heads]
            .map(|it| it.saturating_mul(head));
        let root = Prefixed { source, prefix: String::new() };
        let embeddings = root.linear(["model.embed_tokens", "token_embd"], [None, Some(width)])?;
        let layer = |index| {
            let own = Prefixed {
                source,
                prefix: format!("{}.{index}.", S::name(["model.layers", "blk"])),
            };
            let gate = own.linear(["mlp.gate_proj", "ffn_gate"], [None, Some(width)])?;
            let hidden = gate.weight.dims()[0];
            Ok(Layer {
                attention_norm: own.norm(["input_layernorm", "attn_norm"], width)?,
                query: own.linear(["self_attn.q_proj", "attn_q"], [queries, width].map(Some))?,
                key: own.linear(["self_attn.k_proj", "attn_k"], [keys, width].map(Some))?,
                value: own.linear(["self_attn.v_proj", "attn_v"], [keys, width].map(Some))?,
                mix: own.linear(["self_attn.o_proj", "attn_output"], [width, queries].map(Some))?,
                mlp_norm: own.norm(["post_attention_layernorm", "ffn_norm"], width)?,
                up: own.linear(["mlp.up_proj", "ffn_up"], [hidden, width].map(Some))?,
                down: own.linear(["mlp.down_proj", "ffn_down"], [width, hidden].map(Some))?,
                gate,
            })
        };
        let (place, output) = (embeddings.weight.stored().place()?, ["lm_head", "output"]);
        let is_tied = !source.has(&format!("{}.weight", S::name(output)));
        // The layers' weights show that a head's width is real, before any memory is taken for that.
        let (layers, frequencies) =
            ((0..layers).map(layer).collect::<Result<_>>()?, frequencies()?);
        Ok(Self {
            config,
            precision,
            layers,
            norm: root.norm(["model.norm", "output_norm"], width)?,
            output: match is_tied {
                true => embeddings.clone(),
                false => root.linear(output, [embeddings.weight.dims()[0], width].map(Some))?,
            },
            embeddings: embeddings.weight,
            frequencies: Tensor::from_slice(&frequencies, &[frequencies.len()])?.to(place)?,
            is_interleaved: S::IS_INTERLEAVED,
        })
    }
}

/// The [`frequencies`] with the scaling that `file` asks for.
fn frequencies_in(file: &gguf::Reader, config: Config) -> Result<Vec<f32>> {
    let stretch = match file.get("llama.rope.scaling.type")?.unwrap_or("linear") {
        "none" => 1.0,
        "linear" => {
            let older = magnitude(file, "llama.rope.scale_linear", Some(1.0))?;
            magnitude(file, "llama.rope.scaling.factor", Some(older))?
        }
        other => return Err(file.error(format!("the rotary scaling {other:?} is not supported"))),
    };
    let (key, width) = ("llama.rope.dimension_count", config.head_width());
    let turned = file.get(key)?.unwrap_or(width);
    if turned > width || turned % 2 == 1 {
        return Err(
            file.error(format!("`{key}`: expected an even number up to {width}, found {turned}"))
        );
    }
    let (mut frequencies, name) = (frequencies(config, turned, stretch), "rope_freqs.weight");
    if file.contains(name) {
        let root = Prefixed { source: &(file, Place::Cpu), prefix: String::new() };
        let divisors =
            root.vector(name, frequencies.len())?.to_dtype(DType::F32)?.to_vec::<f32>()?;
        zip(&mut frequencies, divisors).for_each(|(frequency, divisor)| *frequency /= divisor);
    }
    Ok(frequencies)
}

/// The angle by which each pair of the first `turned` elements of a head turns from one position to the next.
fn frequencies(config: Config, turned: usize, stretch: f64) -> Vec<f32> {
    let frequency =
        |pair: usize| config.rope_theta.powf(-2.0 * pair as f64 / turned as f64) / stretch;
    (0..turned / 2).map(|pair| frequency(pair) as f32).collect()
}

struct Prefixed<'a, S> {
    source: &'a S,
    prefix: String,
}

impl<S: Source> Prefixed<'_, S> {
    fn name(&self, names: [&str; 2], part: &str) -> String {
        format!("{}{}.{part}", self.prefix, S::name(names))
    }

    /// A weight with these `dims`, of which `None` stands for any size.
    fn take(&self, name: &str, dims: &[Option<usize>]) -> Result<Weight> {
        let weight = self.source.take(name)?;
        let found = weight.dims();
        if found.len() == dims.len()
            && zip(found, dims).all(|(found, dim)| dim.is_none_or(|it| it == *found))
        {
            return Ok(weight);
        }
        let dims: Vec<_> =
            dims.iter().map(|dim| dim.map_or("any".to_owned(), |it| it.to_string())).collect();
        let cause = format!(
            "tensor `{name}`: the model's sizes ask for shape [{}], found {found:?}",
            dims.join(", ")
        );
        Err(self.source.error(cause))
    }

    fn vector(&self, name: &str, len: usize) -> Result<Tensor> {
        let weight = self.take(name, &[Some(len)])?;
        weight.dequantize(weight.format().map_or(weight.stored().dtype(), |_| DType::F32))
    }

    fn norm(&self, names: [&str; 2], width: usize) -> Result<Tensor> {
        self.vector(&self.name(names, "weight"), width)
    }

    fn linear(&self, names: [&str; 2], dims: [Option<usize>; 2]) -> Result<Linear> {
        let (weight, bias) =
            (self.take(&self.name(names, "weight"), &dims)?, self.name(names, "bias"));
        let bias =
            self.source.has(&bias).then(|| self.vector(&bias, weight.dims()[0])).transpose()?;
        Ok(Linear { weight, bias })
    }
}
