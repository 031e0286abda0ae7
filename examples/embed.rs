//! Ranks sentences by how close their meaning is to a query's, with all-MiniLM-L6-v2.

use std::io::{self, Write};
use std::iter;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use clap::Parser;
use opwright::{Place, Tensor, ops};
use opwright_models::minilm::Encoder;
use opwright_models::{hub, runner};
use tokenizers::{Encoding, PaddingParams, Tokenizer, TruncationParams};

const REPOSITORY: &str = "sentence-transformers/all-MiniLM-L6-v2";
/// The model was trained on no more.
const MOST_TOKENS: usize = 256;
const BATCH: usize = 32;

/// Prints the sentences, the closest to the query first, each after its cosine similarity.
#[derive(Parser)]
#[command(name = "embed")]
struct Arguments {
    query: String,
    #[arg(required = true)]
    sentences: Vec<String>,
    /// Read model.safetensors or its shards, and tokenizer.json from this folder, and download nothing.
    #[arg(long, value_name = "FOLDER")]
    weights: Option<PathBuf>,
    /// Where to run it, such as `cuda:0`.
    #[arg(long, value_name = "PLACE", default_value = "cpu")]
    device: Place,
    /// Run op by op, and compile no graph.
    #[arg(long)]
    eager: bool,
}

fn main() -> Result<()> {
    let Arguments { query, sentences, weights, device, eager } = Arguments::parse();
    let file = |name| hub::find(weights.as_deref(), REPOSITORY, name);
    let encoder = Encoder::load(&file("model.safetensors")?, device)?;
    let path = file("tokenizer.json")?;
    let tokenizer = Tokenizer::from_file(&path).map_err(|error| anyhow!(error));
    let mut tokenizer = tokenizer.with_context(|| path.display().to_string())?;
    let truncation = TruncationParams { max_length: MOST_TOKENS, ..TruncationParams::default() };
    tokenizer.with_padding(Some(PaddingParams::default()));
    tokenizer.with_truncation(Some(truncation)).map_err(|error| anyhow!(error))?;

    let texts: Vec<&str> = iter::once(&query).chain(&sentences).map(String::as_str).collect();
    let embed = runner(eager, |[ids, mask]: &[Tensor; 2]| encoder.embed(ids, mask));
    let batches = texts.chunks(BATCH).map(|texts| Ok(embed(&tokenize(&tokenizer, texts)?)?));
    let batches = batches.collect::<Result<Vec<_>>>()?;
    let vectors = ops::concat(&batches)?;
    let similarities =
        ops::matmul(&vectors.narrow(0, 1, sentences.len())?, &vectors.select(0, 0)?)?;

    let (similarities, order) = ops::sort::with().descending(true).call(&similarities)?;
    for (similarity, index) in iter::zip(similarities.to_vec::<f32>()?, order.to_vec::<i64>()?) {
        writeln!(io::stdout(), "{similarity:.4} {}", sentences[index as usize])?;
    }
    Ok(())
}

/// The ids and the mask.
fn tokenize(tokenizer: &Tokenizer, texts: &[&str]) -> Result<[Tensor; 2]> {
    let encodings = tokenizer.encode_batch(texts.to_vec(), true).map_err(|error| anyhow!(error))?;
    let matrix = |row: fn(&Encoding) -> &[u32]| {
        let values = encodings.iter().flat_map(row).map(|&value| i64::from(value)).collect();
        Tensor::from_vec(values, &[texts.len(), encodings[0].len()])
    };
    Ok([matrix(Encoding::get_ids)?, matrix(Encoding::get_attention_mask)?])
}
