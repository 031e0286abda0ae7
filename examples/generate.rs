//! Continues a prompt with SmolLM2-135M-Instruct, or with a Llama model in a GGUF file.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use opwright::memory::Allocator;
use opwright::{Place, gguf};
use opwright_models::decoder::tokenizer::{self, Spellings};
use opwright_models::decoder::{Config, Decoder, Engine, Sampling};
use opwright_models::hub;
use tokenizers::Tokenizer;

const REPOSITORY: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// Prints the continuation of a prompt on standard output, and its speed on standard error.
#[derive(Parser)]
#[command(name = "generate", allow_negative_numbers = true)]
struct Arguments {
    /// The text to continue, as it is: no chat template is applied.
    prompt: String,
    /// How many tokens to add, unless the model ends the text sooner.
    #[arg(long, value_name = "N", default_value_t = 64)]
    tokens: usize,
    /// Read model.safetensors or its shards, config.json and tokenizer.json from this folder, and download nothing.
    #[arg(long, value_name = "FOLDER")]
    weights: Option<PathBuf>,
    /// Take the model, its configuration and its tokenizer from this file, which has the Llama architecture.
    #[arg(long, value_name = "FILE", conflicts_with = "weights")]
    gguf: Option<PathBuf>,
    /// Divide the logits by this, and draw each token. 0 takes the likeliest. [default: 0, or 1 with --top-k or --top-p]
    #[arg(long, value_name = "T")]
    temperature: Option<f64>,
    /// Draw only from so many of the likeliest tokens.
    #[arg(long, value_name = "K")]
    top_k: Option<u32>,
    /// Draw only from the likeliest tokens that together have this probability.
    #[arg(long, value_name = "P")]
    top_p: Option<f64>,
    /// Draw the same tokens in every run.
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Where to run it, such as `cuda:0`.
    #[arg(long, value_name = "PLACE", default_value = "cpu")]
    device: Place,
    /// Run op by op, and compile no graph.
    #[arg(long)]
    eager: bool,
}

/// A model with the prompt's tokens, and the way back from tokens to text.
struct Loaded {
    decoder: Decoder,
    prompt: Vec<u32>,
    /// The tokens that end a text.
    ends: Vec<u32>,
    text_of: Box<TextOf>,
}

type TextOf = dyn Fn(&[u32]) -> Result<String>;

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let Loaded { decoder, prompt, ends, text_of } = match &arguments.gguf {
        Some(path) => load_gguf(path, &arguments)?,
        None => load_safetensors(&arguments)?,
    };
    // Building a tokenizer leaves megabytes of small free blocks, which would stay in memory beside the weights.
    Allocator::host().empty_cache();
    let Arguments { tokens, temperature, top_k, top_p, seed, eager, .. } = arguments;
    let (len, most) = (prompt.len(), decoder.config().max_position_embeddings);
    let total = len.saturating_add(tokens);
    ensure!(len > 0, "the prompt is empty");
    ensure!(total <= most, "the prompt's {len} tokens and {tokens} more exceed the model's {most}");
    let sampling = Sampling {
        temperature: temperature.unwrap_or(if top_k.is_some() || top_p.is_some() {
            1.0
        } else {
            0.0
        }),
        top_k: top_k.unwrap_or(0).into(),
        top_p: top_p.unwrap_or(1.0),
    };
    let engine = Engine::new(&decoder, 1, total, sampling)?.eager(eager);
    let mut sequence = engine.sequence(seed.unwrap_or_else(|| RandomState::new().hash_one(0)));

    let start = Instant::now();
    let (mut continuation, mut printed) = (Vec::new(), 0);
    while continuation.len() < tokens && continuation.last().is_none_or(|last| !ends.contains(last))
    {
        let next = match continuation.last() {
            Some(&last) => engine.step(&mut [&mut sequence], &[last])?,
            None => engine.read(&mut sequence, &prompt)?,
        };
        continuation.extend(next.tokens);

        // A token may end in the middle of a character, which the next one completes.
        let (text, is_last) = (text_of(&continuation)?, continuation.len() == tokens);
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

fn load_gguf(path: &Path, arguments: &Arguments) -> Result<Loaded> {
    let file = gguf::Reader::open(path)?;
    let mut ends = vec![Config::of_gguf(&file)?.eos_token_id];
    ends.extend(file.get::<u32>("tokenizer.ggml.eot_token_id")?);
    let (prompt, spellings) = (tokenizer::encode(&file, &arguments.prompt)?, Spellings::of(&file)?);
    let decoder = Decoder::of_gguf(&file, arguments.device)?;
    Ok(Loaded {
        decoder,
        prompt,
        ends,
        text_of: Box::new(move |tokens| Ok(spellings.text(tokens))),
    })
}

fn load_safetensors(arguments: &Arguments) -> Result<Loaded> {
    let file = |name| hub::find(arguments.weights.as_deref(), REPOSITORY, name);
    let config = read(&file("config.json")?, |bytes| Ok(serde_json::from_slice::<Config>(bytes)?))?;
    let tokenizer = read(&file("tokenizer.json")?, |bytes| {
        Tokenizer::from_bytes(bytes).map_err(|error| anyhow!(error))
    })?;
    let prompt = tokenizer.encode(&*arguments.prompt, true).map_err(|error| anyhow!(error))?;
    Ok(Loaded {
        decoder: Decoder::load(&file("model.safetensors")?, arguments.device, config)?,
        prompt: prompt.get_ids().to_vec(),
        ends: vec![config.eos_token_id],
        text_of: Box::new(move |tokens| {
            tokenizer.decode(tokens, true).map_err(|error| anyhow!(error))
        }),
    })
}

fn read<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let parsed = fs::read(path).map_err(Into::into).and_then(|bytes| parse(&bytes));
    parsed.with_context(|| format!("cannot read {}", path.display()))
}
