//! The examples' models, with small random weights. Each of their ops must have a CUDA kernel.

use std::path::Path;

use opwright::prelude::*;
use opwright::{ops, random, safetensors};
use serde_json::json;

use super::{assert_near, gpu, without_fallback};
use opwright_models::decoder::{Decoder, Engine, Sampling};
use opwright_models::minilm::Encoder;
use opwright_models::resnet::ResNet;
use opwright_models::{Shapes, runner};
use support::tensor;

/// What `run` gives on the GPU, eager and compiled, and eager on the CPU.
fn on_both<R>(
    shapes: &Shapes,
    dtype: DType,
    run: impl Fn(&Path, Place, bool) -> Result<R>,
) -> Result<([R; 2], R)> {
    let draw = |(name, dims): &(String, Vec<i64>)| {
        let low = if name.ends_with("running_var") { 0.5 } else { -1.0 };
        ops::uniform::with().low(low).dtype(dtype).call(dims)
    };
    let tensors = random::with_seed(5, || shapes.0.iter().map(draw).collect::<Result<Vec<_>>>())?;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    safetensors::save(&path, shapes.0.iter().map(|(name, _)| name.as_str()).zip(&tensors))?;
    let on_gpu = |is_eager| without_fallback(|| run(&path, gpu(), is_eager));
    Ok(([on_gpu(true)?, on_gpu(false)?], run(&path, Place::Cpu, true)?))
}

#[test]
#[ignore = "needs OPWRIGHT_GPU"]
fn resnet_runs_on_cuda_kernels_alone() -> Result<()> {
    let mut shapes = Shapes::default();
    shapes.conv_norm("conv1", "bn1", &[4, 3, 7, 7]);
    shapes.affine("fc", &[10, 4]);
    for block in (1..=4).map(|stage| format!("layer{stage}.0")) {
        for (conv, norm, taps) in
            [("conv1", "bn1", 3), ("conv2", "bn2", 3), ("downsample.0", "downsample.1", 1)]
        {
            let [conv, norm] = [conv, norm].map(|layer| format!("{block}.{layer}"));
            shapes.conv_norm(&conv, &norm, &[4, 4, taps, taps]);
        }
    }
    let images = random::with_seed(1, || ops::normal(&[2, 3, 40, 40]))?;
    let (found, expected) = on_both(&shapes, DType::F32, |path, place, is_eager| {
        let model = ResNet::load(path, place)?;
        runner(is_eager, |images| model.forward(images))(&images)
    })?;
    found.iter().for_each(|found| assert_near(found, &expected, 1e-4));
    Ok(())
}

#[test]
#[ignore = "needs OPWRIGHT_GPU"]
fn embed_runs_on_cuda_kernels_alone() -> Result<()> {
    let mut shapes = Shapes::default();
    for table in ["word", "position", "token_type"] {
        shapes.add(&format!("embeddings.{table}_embeddings"), &["weight"], &[9, 24]);
    }
    shapes.affine("embeddings.LayerNorm", &[24]);
    let projections = ["attention.self.query", "attention.self.key", "attention.self.value"];
    let dense = ["attention.output.dense", "intermediate.dense", "output.dense"];
    for part in [projections, dense].concat() {
        shapes.affine(&format!("encoder.layer.0.{part}"), &[24, 24]);
    }
    for part in ["attention.output", "output"] {
        shapes.affine(&format!("encoder.layer.0.{part}.LayerNorm"), &[24]);
    }
    let inputs = [[1i64, 8, 3, 4, 5, 0], [1, 1, 1, 1, 1, 0]].map(|it| tensor(&it, &[2, 3]));
    let (found, expected) = on_both(&shapes, DType::F32, |path, place, is_eager| {
        let model = Encoder::load(path, place)?;
        runner(is_eager, |[ids, mask]: &[Tensor; 2]| model.embed(ids, mask))(&inputs)
    })?;
    found.iter().for_each(|found| assert_near(found, &expected, 1e-4));
    Ok(())
}

#[test]
#[ignore = "needs OPWRIGHT_GPU"]
fn generate_runs_on_cuda_kernels_alone() -> Result<()> {
    let mut shapes = Shapes::default();
    shapes.add("model", &["embed_tokens.weight"], &[50, 16]);
    shapes.add("model", &["norm.weight"], &[16]);
    let norms = ["input_layernorm.weight", "post_attention_layernorm.weight"];
    shapes.add("model.layers.0", &norms, &[16]);
    shapes.add("model.layers.0.self_attn", &["q_proj.weight", "o_proj.weight"], &[16, 16]);
    shapes.add("model.layers.0.self_attn", &["k_proj.weight", "v_proj.weight"], &[8, 16]);
    let projections = ["gate_proj.weight", "up_proj.weight", "down_proj.weight"];
    shapes.add("model.layers.0.mlp", &projections, &[16, 16]);
    let config = json!({
        "hidden_size": 16, "num_attention_heads": 4, "num_key_value_heads": 2, "rms_norm_eps": 1e-5,
        "rope_theta": 100.0, "max_position_embeddings": 20, "eos_token_id": 0,
    });
    let config = serde_json::from_value(config).unwrap();
    let (found, expected) = on_both(&shapes, DType::BF16, |path, place, is_eager| {
        let decoder = Decoder::load(path, place, config)?;
        let engine = Engine::new(&decoder, 1, 20, Sampling::GREEDY)?.eager(is_eager);
        let mut sequence = engine.sequence(0);
        (0..8)
            .map(|at| Ok(engine.read(&mut sequence, &[7 * at, at + 1])?.tokens[0]))
            .collect::<Result<Vec<_>>>()
    })?;
    assert!(expected.iter().any(|&token| token != expected[0]), "{expected:?} shows too little");
    assert_eq!(found, [expected.clone(), expected]);
    Ok(())
}

#[test]
#[ignore = "needs OPWRIGHT_GPU"]
fn a_gguf_model_gives_the_logits_of_the_cpu_and_the_same_in_a_batch() -> Result<()> {
    for stored in [support::gguf::BF16, support::gguf::Q8_0] {
        let logits = |place, count: usize| {
            let decoder =
                support::llama::decoder_of(&support::llama::small_llama(2, stored), place)?;
            let engine = Engine::new(&decoder, count, 40, Sampling::GREEDY)?;
            let mut sequences: Vec<_> = (0..count).map(|_| engine.sequence(0)).collect();
            for (sequence, len) in sequences.iter_mut().zip([20, 1, 3]) {
                engine.read(sequence, &Vec::from_iter(0..len))?;
            }
            engine
                .step(&mut Vec::from_iter(&mut sequences), &vec![5; count])?
                .logits
                .select(0, 0)?
                .to_dtype(DType::F32)
        };
        let [alone, batched] = [1, 3].map(|count| without_fallback(|| logits(gpu(), count)));
        let alone = alone?;
        assert_near(&alone, &logits(Place::Cpu, 1)?, 5e-2);
        support::assert_identical(&batched?, &alone, "in a batch");
    }
    Ok(())
}
