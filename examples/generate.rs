//! Continues a prompt with SmolLM2-135M-Instruct, always taking the likeliest token.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use opwright::Place;
use opwright_models::decoder::{self, Config, Decoder};
use opwright_models::{hub, runner};
use tokenizers::Tokenizer;

const REPOSITORY: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
/// A long prompt is read in parts, which bounds the memory for its activations.
const PROMPT_PART: usize = 256;

/// Prints the continuation of a prompt on standard output, and its speed on standard error.
#[derive(Parser)]
#[command(name = "generate")]
struct Arguments {
    /// The text to continue, as it is: no chat template is applied.
    prompt: String,
    /// How many tokens to add, unless the model ends the text sooner.
    #[arg(long, value_name = "N", default_value_t = 64)]
    tokens: usize,
    /// Read model.safetensors or its shards, config.json and tokenizer.json from this folder, and download nothing.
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
    let Arguments { prompt, tokens, weights, device, eager } = Arguments::parse();
    let file = |name| hub::find(weights.as_deref(), REPOSITORY, name);
    let config = read(&file("config.json")?, |bytes| Ok(serde_json::from_slice::<Config>(bytes)?))?;
    let tokenizer = read(&file("tokenizer.json")?, |bytes| {
        Tokenizer::from_bytes(bytes).map_err(|error| anyhow!(error))
    })?;

    let prompt = tokenizer.encode(prompt, true).map_err(|error| anyhow!(error))?.get_ids().to_vec();
    let (len, most) = (prompt.len(), config.max_position_embeddings);
    let total = len.saturating_add(tokens);
    ensure!(len > 0, "the prompt is empty");
    ensure!(total <= most, "the prompt's {len} tokens and {tokens} more exceed the model's {most}");
    let decoder = Decoder::load(&file("model.safetensors")?, device, config, total)?;
    let (step, mut seen) = (runner(eager, |tokens| decoder.step(tokens)), 0);
    let mut next_token = |tokens: &[u32]| {
        let tokens_at = decoder::tokens_at(seen, tokens)?;
        seen += tokens.len();
        step(&tokens_at)?.to_scalar::<i64>()
    };

    let start = Instant::now();
    let (mut continuation, mut printed) = (Vec::new(), 0);
    while continuation.len() < tokens && continuation.last() != Some(&config.eos_token_id) {
        let unread = continuation.last().map_or(&prompt[..], std::slice::from_ref);
        let token = unread.chunks(PROMPT_PART).try_fold(0, |_, part| next_token(part))? as u32;
        continuation.push(token);

        // A token may end in the middle of a character, which the next one completes.
        let text = tokenizer.decode(&continuation, true).map_err(|error| anyhow!(error))?;
        let is_last = continuation.len() == tokens;
        let settled =
            if is_last { &text } else { text.trim_end_matches(char::REPLACEMENT_CHARACTER) };
        io::stdout().write_all(settled.as_bytes().get(printed..).unwrap_or_default())?;
        io::stdout().flush()?;
        printed = printed.max(settled.len());
    }
    let (count, seconds) = (continuation.len(), start.elapsed().as_secs_f64());
    let speed = count as f64 / seconds;
    eprintln!("\n{count} tokens in {seconds:.2} s, prompt included: {speed:.1} tokens/s");
    Ok(())
}

fn read<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let parsed = fs::read(path).map_err(Into::into).and_then(|bytes| parse(&bytes));
    parsed.with_context(|| format!("cannot read {}", path.display()))
}
