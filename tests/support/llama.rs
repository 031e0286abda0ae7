//! A small Llama decoder with random weights, as a GGUF file.

use opwright::{bf16, ops, random};

use crate::gguf::{BF16, F32, Gguf, Q8_0, q8_0};

/// The tokens that the model knows.
pub const VOCABULARY: usize = 96;
const WIDTH: usize = 192;

/// A model with so many `layers`, and 6 heads in 2 groups. `stored` is the type of its matrices: [`Q8_0`], [`BF16`] or [`F32`].
pub fn small_llama(layers: u32, stored: u32) -> Gguf {
    let mut file = Gguf::default();
    file.set("general.architecture", "llama").set("llama.block_count", layers);
    file.set("llama.context_length", 4096u32).set("llama.embedding_length", WIDTH as u32);
    file.set("llama.attention.head_count", 6u32).set("llama.attention.head_count_kv", 2u32);
    file.set("llama.attention.layer_norm_rms_epsilon", 1e-5f32)
        .set("tokenizer.ggml.eos_token_id", 0u32);

    let mut shapes = vec![
        ("token_embd".to_owned(), vec![VOCABULARY, WIDTH]),
        ("output".to_owned(), vec![VOCABULARY, WIDTH]),
    ];
    shapes.push(("output_norm".to_owned(), vec![WIDTH]));
    for layer in 0..layers {
        let rows = [
            ("attn_q", WIDTH),
            ("attn_k", 64),
            ("attn_v", 64),
            ("attn_output", WIDTH),
            ("ffn_gate", 224),
            ("ffn_up", 224),
        ];
        let matrices = rows.map(|(name, rows)| (name, vec![rows, WIDTH])).into_iter();
        let others =
            [("ffn_down", vec![WIDTH, 224]), ("attn_norm", vec![WIDTH]), ("ffn_norm", vec![WIDTH])];
        shapes.extend(
            matrices.chain(others).map(|(name, dims)| (format!("blk.{layer}.{name}"), dims)),
        );
    }
    for (seed, (name, dims)) in (0..).zip(shapes) {
        let (mean, len) =
            (if dims.len() == 1 { 1.0 } else { 0.0 }, dims.iter().product::<usize>() as i64);
        let values =
            random::with_seed(seed, || ops::normal::with().mean(mean).std(0.1).call(&[len]));
        let values = values.unwrap().to_vec::<f32>().unwrap();
        let (stored, bytes) = match stored {
            _ if dims.len() == 1 || stored == F32 => {
                (F32, values.iter().flat_map(|it| it.to_le_bytes()).collect())
            }
            Q8_0 => (Q8_0, q8_0(&values)),
            _ => (BF16, values.iter().flat_map(|&it| bf16::from_f32(it).to_le_bytes()).collect()),
        };
        file.tensor(&format!("{name}.weight"), &dims, stored, &bytes);
    }
    file
}

/// The decoder of `file` in `place`. The file is deleted, but its mapping stays.
pub fn decoder_of(
    file: &Gguf,
    place: opwright::Place,
) -> opwright::Result<opwright_models::decoder::Decoder> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.gguf");
    file.save(&path);
    opwright_models::decoder::Decoder::of_gguf(&opwright::gguf::Reader::open(path)?, place)
}
