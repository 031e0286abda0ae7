//! Whole models with random weights, which `benches/cuda.rs` times. `benches/cuda_torch.py` has the same in PyTorch.

use std::iter::zip;
use std::num::NonZeroUsize;

use opwright::prelude::*;
use opwright::{autograd, ops};

use crate::decoder::{self, Decoder, Tokens, Wanted};
use crate::minilm::Encoder;
use crate::resnet::ResNet;
use crate::train::Transformer;
use crate::weights::{Shapes, Weights};

type Call = dyn Fn(&Vec<Tensor>) -> Result<Tensor> + Send + Sync;

/// One call of a model, with its inputs.
pub struct Workload {
    /// The elements of all the weights, which show that a peer has built the same model.
    pub weights: usize,
    /// The tensors to call it on.
    pub inputs: Vec<Tensor>,
    /// The call.
    pub call: Box<Call>,
}

/// How large the workloads are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    /// The sizes of the published models.
    Full,
    /// Sizes at which a test can run the same code without a GPU.
    Small,
}

impl Scale {
    /// Chooses the value for this scale.
    pub fn pick<T>(self, full: T, small: T) -> T {
        if self == Self::Full { full } else { small }
    }
}

/// Makes a workload in a place.
pub type Builder = fn(Scale, Place) -> Result<Workload>;

/// Each workload, by its name.
pub const ALL: [(&str, Builder); 7] = [
    ("resnet50_1", |scale, place| resnet50(scale, place, 1)),
    ("resnet50_64", |scale, place| resnet50(scale, place, scale.pick(64, 2))),
    ("bert_1x128", |scale, place| bert(scale, place, 1)),
    ("bert_64x128", |scale, place| bert(scale, place, scale.pick(64, 2))),
    ("gpt2_step", |scale, place| {
        let small = Transformer {
            vocabulary: 32,
            context: 16,
            width: 16,
            heads: 2,
            layers: 2,
            ..GPT2_SMALL
        };
        training_step(scale.pick(GPT2_SMALL, small), scale.pick(8, 2), place)
    }),
    ("llama_token", |scale, place| llama(scale, place, 1)),
    ("llama_prompt", |scale, place| llama(scale, place, scale.pick(512, 16))),
];

/// The shapes of GPT-2 small, with its vocabulary padded to a multiple of 64, and half its context.
pub const GPT2_SMALL: Transformer = Transformer {
    vocabulary: 50_304,
    context: 512,
    width: 768,
    heads: 12,
    layers: 12,
    activation: |x| ops::gelu(x),
};

/// ResNet-50 in float32.
fn resnet50(scale: Scale, place: Place, images: i64) -> Result<Workload> {
    let (mut shapes, (stem, side, depths)) =
        (Shapes::default(), scale.pick((64, 224, [3, 4, 6, 3]), (1, 32, [2, 1, 1, 1])));
    shapes.conv_norm("conv1", "bn1", &[stem, 3, 7, 7]);
    let mut channels = stem;
    for (stage, depth) in zip(0.., depths) {
        let width = stem << stage;
        for position in 0..depth {
            let name = |layer: &str| format!("layer{}.{position}.{layer}", stage + 1);
            shapes.conv_norm(&name("conv1"), &name("bn1"), &[width, channels, 1, 1]);
            shapes.conv_norm(&name("conv2"), &name("bn2"), &[width, width, 3, 3]);
            shapes.conv_norm(&name("conv3"), &name("bn3"), &[4 * width, width, 1, 1]);
            if position == 0 {
                shapes.conv_norm(
                    &name("downsample.0"),
                    &name("downsample.1"),
                    &[4 * width, channels, 1, 1],
                );
            }
            channels = 4 * width;
        }
    }
    shapes.affine("fc", &[1000, channels]);
    let model = ResNet::new(&Weights::random(&shapes, DType::F32, place))?;
    let inputs = vec![ops::normal::with().place(place).call(&[images, 3, side, side])?];
    Ok(Workload { weights: shapes.numel(), inputs, call: Box::new(move |x| model.forward(&x[0])) })
}

/// BERT-base in bfloat16, with a mask for padding.
fn bert(scale: Scale, place: Place, sentences: usize) -> Result<Workload> {
    let (mut shapes, (words, tokens, width, layers)) =
        (Shapes::default(), scale.pick((30_522, 128, 768, 12), (32, 16, 96, 1)));
    for (table, rows) in [("word", words), ("position", 512), ("token_type", 2)] {
        shapes.add(&format!("embeddings.{table}_embeddings"), &["weight"], &[rows, width]);
    }
    shapes.affine("embeddings.LayerNorm", &[width]);
    for layer in 0..layers {
        let mut add = |part: &str, dims: &[i64]| {
            shapes.affine(&format!("encoder.layer.{layer}.{part}"), dims)
        };
        for part in ["self.query", "self.key", "self.value", "output.dense"] {
            add(&format!("attention.{part}"), &[width, width]);
        }
        add("attention.output.LayerNorm", &[width]);
        add("intermediate.dense", &[4 * width, width]);
        add("output.dense", &[width, 4 * width]);
        add("output.LayerNorm", &[width]);
    }
    let model = Encoder::new(&Weights::random(&shapes, DType::BF16, place))?;
    let dims = [sentences, tokens];
    let inputs = vec![
        random_ids(&dims, words as usize, place)?,
        Tensor::ones(&dims, DType::Bool)?.to(place)?,
    ];
    Ok(Workload {
        weights: shapes.numel(),
        inputs,
        call: Box::new(move |x| model.forward(&x[0], &x[1])),
    })
}

/// A step of SGD in bfloat16 on `batch` windows of the model's context. It gives the loss.
pub fn training_step(model: Transformer, batch: usize, place: Place) -> Result<Workload> {
    let weights =
        model.initial_weights()?.into_iter().map(|(_, it)| it.to_dtype(DType::BF16)?.to(place));
    let weights = weights.collect::<Result<Vec<_>>>()?;
    let inputs = vec![random_ids(&[batch, model.context + 1], model.vocabulary, place)?];
    let (count, rate) =
        (weights.iter().map(Tensor::numel).sum(), 0.01 / (batch * model.context) as f64);
    let step = move |windows: &Vec<Tensor>| {
        let (loss, gradients) =
            autograd::gradients(&weights, || model.total_loss(&weights, &windows[0]))?;
        zip(&weights, &gradients)
            .try_for_each(|(weight, gradient)| ops::sgd_(weight, gradient, rate).map(drop))?;
        Ok(loss)
    };
    Ok(Workload { weights: count, inputs, call: Box::new(step) })
}

/// The shapes of Llama-3.2-1B in bfloat16, reading the last `tokens` that its cache has room for.
fn llama(scale: Scale, place: Place, tokens: usize) -> Result<Workload> {
    let (words, width, hidden, layers) = scale.pick((128_256, 2048, 8192, 16), (32, 32, 64, 1));
    let (heads, groups, capacity) = scale.pick((32, 8, 1024), (4, 2, 32));
    let mut shapes = Shapes::default();
    shapes.add("model", &["embed_tokens.weight"], &[words, width]);
    shapes.add("model", &["norm.weight"], &[width]);
    for layer in (0..layers).map(|layer| format!("model.layers.{layer}")) {
        shapes.add(
            &layer,
            &["input_layernorm.weight", "post_attention_layernorm.weight"],
            &[width],
        );
        shapes.add(
            &layer,
            &["self_attn.q_proj.weight", "self_attn.o_proj.weight"],
            &[width, width],
        );
        shapes.add(
            &layer,
            &["self_attn.k_proj.weight", "self_attn.v_proj.weight"],
            &[width / heads * groups, width],
        );
        shapes.add(&layer, &["mlp.gate_proj.weight", "mlp.up_proj.weight"], &[hidden, width]);
        shapes.add(&layer, &["mlp.down_proj.weight"], &[width, hidden]);
    }
    let config = decoder::Config {
        hidden_size: width as usize,
        num_attention_heads: NonZeroUsize::new(heads as usize).expect("it has heads"),
        num_key_value_heads: groups as usize,
        head_dim: None,
        rms_norm_eps: 1e-5,
        rope_theta: 500_000.0,
        max_position_embeddings: capacity,
        eos_token_id: 0,
    };
    let model = Decoder::new(&Weights::random(&shapes, DType::BF16, place), config, DType::BF16)?;
    let cache = model.cache(1, capacity)?;
    let positions =
        ops::arange::with().place(place).call((capacity - tokens) as i64, capacity as i64)?;
    let inputs = vec![random_ids(&[1, tokens], words as usize, place)?, positions.unsqueeze(0)?];
    let call = move |x: &Vec<Tensor>| {
        let tokens = Tokens { ids: &x[0], positions: &x[1], pages: None };
        ops::argmax(&model.forward(&cache, tokens, Wanted::Last)?)
    };
    Ok(Workload { weights: shapes.numel(), inputs, call: Box::new(call) })
}

fn random_ids(dims: &[usize], words: usize, place: Place) -> Result<Tensor> {
    let dims: Vec<_> = dims.iter().map(|&dim| dim as i64).collect();
    ops::uniform::with()
        .high(words as f64)
        .dtype(DType::F64)
        .call(&dims)?
        .to_dtype(DType::I64)?
        .to(place)
}
