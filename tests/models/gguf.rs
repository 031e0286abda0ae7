//! The tokenizer of a GGUF file, and SmolLM2 as such a file.

use std::path::Path;

use opwright::prelude::*;
use opwright::{gguf, safetensors};
use opwright_models::decoder::tokenizer::{self, Spellings};
use opwright_models::hub;
use serde_json::Value;
use support::gguf::{BF16, F32, Gguf, Q8_0, q8_0};
use support::models::weights_of;

pub const REPOSITORY: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

fn json(file: &str) -> Value {
    serde_json::from_slice(&std::fs::read(hub::find(None, REPOSITORY, file).unwrap()).unwrap())
        .unwrap()
}

/// The metadata that llama.cpp's converter writes for the model.
fn described() -> Gguf {
    let (config, tokenizer, mut file) =
        (json("config.json"), json("tokenizer.json"), Gguf::default());
    for (key, name) in [
        ("block_count", "num_hidden_layers"),
        ("context_length", "max_position_embeddings"),
        ("embedding_length", "hidden_size"),
        ("attention.head_count", "num_attention_heads"),
        ("attention.head_count_kv", "num_key_value_heads"),
    ] {
        file.set(&format!("llama.{key}"), config[name].as_u64().unwrap() as u32);
    }
    for (key, name) in
        [("rope.freq_base", "rope_theta"), ("attention.layer_norm_rms_epsilon", "rms_norm_eps")]
    {
        file.set(&format!("llama.{key}"), config[name].as_f64().unwrap() as f32);
    }
    let mut tokens: Vec<_> = tokenizer["model"]["vocab"].as_object().unwrap().iter().collect();
    tokens.sort_by_key(|it| it.1.as_u64());
    let special = tokenizer["added_tokens"].as_array().unwrap();
    let kinds = tokens
        .iter()
        .map(|token| if special.iter().any(|it| it["id"] == *token.1) { 3 } else { 1 });
    let merges =
        tokenizer["model"]["merges"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    file.set("general.architecture", "llama")
        .set("tokenizer.ggml.model", "gpt2")
        .set("tokenizer.ggml.pre", "smollm");
    file.set("tokenizer.ggml.token_type", kinds.collect::<Vec<i32>>())
        .set("tokenizer.ggml.merges", merges.collect::<Vec<_>>());
    file.set("tokenizer.ggml.tokens", Vec::from_iter(tokens.iter().map(|it| it.0.as_str())));
    file.set("tokenizer.ggml.eos_token_id", config["eos_token_id"].as_u64().unwrap() as u32);
    file
}

/// Writes the model with its matrices in [`BF16`] or in [`Q8_0`].
pub fn write_smol(path: &Path, stored: u32) -> Result<()> {
    const NAMES: [(&str, &str); 12] = [
        ("model.layers", "blk"),
        ("model.embed_tokens", "token_embd"),
        ("model.norm", "output_norm"),
        ("input_layernorm", "attn_norm"),
        ("post_attention_layernorm", "ffn_norm"),
        ("self_attn.q_proj", "attn_q"),
        ("self_attn.k_proj", "attn_k"),
        ("self_attn.v_proj", "attn_v"),
        ("self_attn.o_proj", "attn_output"),
        ("mlp.gate_proj", "ffn_gate"),
        ("mlp.up_proj", "ffn_up"),
        ("mlp.down_proj", "ffn_down"),
    ];
    let (weights, mut file) =
        (safetensors::Reader::map(weights_of(REPOSITORY))?.tensors()?, described());
    for (name, mut weight) in weights {
        let (name, dims) = (
            NAMES.iter().fold(name, |name, (old, new)| name.replace(old, new)),
            weight.dims().to_vec(),
        );
        if name.contains("attn_q") || name.contains("attn_k") {
            weight = weight.reshape(&[dims[0] / 64, 2, 32, dims[1]])?.transpose(1, 2)?;
        }
        let values = weight.to_dtype(DType::F32)?.to_vec::<f32>()?;
        let (stored, bytes) = match stored {
            _ if dims.len() == 1 => (F32, values.iter().flat_map(|it| it.to_le_bytes()).collect()),
            Q8_0 => (Q8_0, q8_0(&values)),
            _ => (BF16, weight.to_vec::<bf16>()?.iter().flat_map(|it| it.to_le_bytes()).collect()),
        };
        file.tensor(&name, &dims, stored, &bytes);
    }
    file.save(path);
    Ok(())
}

fn opened(file: &Gguf) -> gguf::Reader {
    let folder = tempfile::tempdir().unwrap();
    file.save(&folder.path().join("tokens.gguf"));
    gguf::Reader::open(folder.path().join("tokens.gguf")).unwrap()
}

#[test]
#[ignore = "needs OPWRIGHT_MODELS"]
fn the_files_tokenizer_agrees_with_the_hubs() {
    support::variable("OPWRIGHT_MODELS");
    let text =
        "<|im_start|>user\nIt's 2,048 °C in\t 東京 — café 😀!\r\n\n  fn main() {}   <|im_end|>";
    let hubs =
        tokenizers::Tokenizer::from_file(hub::find(None, REPOSITORY, "tokenizer.json").unwrap())
            .unwrap();
    let (file, expected) = (opened(&described()), hubs.encode(text, true).unwrap());
    assert_eq!(tokenizer::encode(&file, text).unwrap(), expected.get_ids());
    assert_eq!(
        Spellings::of(&file).unwrap().text(expected.get_ids()),
        hubs.decode(expected.get_ids(), true).unwrap()
    );
}

#[test]
fn sentencepiece_joins_by_score_and_falls_back_to_bytes() {
    let tokens = vec!["<unk>", "<s>", "<0xC3>", "<0xA9>", "▁", "a", "b", "ab", "▁a", "▁ab", "bb"];
    let mut file = Gguf::default();
    file.set("tokenizer.ggml.model", "llama")
        .set("tokenizer.ggml.tokens", tokens)
        .set("tokenizer.ggml.bos_token_id", 1u32);
    file.set("tokenizer.ggml.token_type", vec![2, 3, 6, 6, 1, 1, 1, 1, 1, 1, 1]);
    file.set(
        "tokenizer.ggml.scores",
        vec![0f32, 0.0, 0.0, 0.0, -9.0, -9.0, -9.0, -2.0, -3.0, -4.0, -1.0],
    );
    let file = opened(&file);
    // `bb` has the best score, so the first word has no `ab`.
    let ids = tokenizer::encode(&file, "abb abé").unwrap();
    assert_eq!(ids, [1, 8, 10, 9, 2, 3]);
    assert_eq!(Spellings::of(&file).unwrap().text(&ids), " abb abé");
}
