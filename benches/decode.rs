//! The tokens a second of a Llama model in a GGUF file, through the engine that `generate` uses.

use std::iter::zip;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use clap::Parser;
use opwright::{DType, Place, Tensor, gguf, ops};
use opwright_models::decoder::{Decoder, Engine, Sampling, Sequence, Tokens, Wanted, tokenizer};

const PROMPT: usize = 256;

/// Prints each rate as the median of three runs.
#[derive(Parser)]
#[command(name = "decode")]
struct Arguments {
    /// The model. Without one, as in a plain `cargo bench`, nothing is timed.
    file: Option<PathBuf>,
    /// Also time decoding after this many tokens.
    #[arg(default_value_t = 0)]
    depth: usize,
    /// Decode so many sequences together. The rates then count steps.
    #[arg(long, default_value_t = 1)]
    batch: usize,
    /// Give the sequences lengths from 1 up to the depth, in place of that length for all.
    #[arg(long)]
    uneven: bool,
    /// Where to run it, such as `cuda:0`.
    #[arg(long, default_value = "cpu")]
    device: Place,
    /// Time nothing, and print the perplexity of the first 2,000 tokens of this text.
    #[arg(long, value_name = "TEXT")]
    perplexity: Option<PathBuf>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let Arguments { file: Some(file), depth, batch, uneven, device, perplexity, .. } =
        Arguments::parse()
    else {
        eprintln!("decode: give a GGUF file, as in `cargo bench --bench decode -- FILE DEPTH`");
        return Ok(());
    };
    let file = gguf::Reader::open(file)?;
    let decoder = Decoder::of_gguf(&file, device)?;
    if let Some(text) = perplexity {
        let tokens = tokenizer::encode(&file, &std::fs::read_to_string(text)?)?;
        println!("perplexity {:.4}", perplexity_of(&decoder, &tokens[..tokens.len().min(2000)])?);
        return Ok(());
    }
    let engine = Engine::new(&decoder, batch, PROMPT.max(depth + 16), Sampling::GREEDY)?;
    let mut sequences: Vec<_> = (0..batch as u64).map(|seed| engine.sequence(seed)).collect();
    let text = |len: usize| {
        (0..len).map(|at| ((100 + at) % decoder.vocabulary()) as u32).collect::<Vec<_>>()
    };
    let decode = |sequences: &mut [Sequence], steps: usize| {
        let starts: Vec<_> = sequences.iter().map(Sequence::tokens).collect();
        rate(steps, || {
            let mut batch: Vec<_> = sequences.iter_mut().collect();
            zip(&mut batch, &starts).for_each(|(sequence, &start)| sequence.truncate(start));
            let tokens = text(batch.len());
            (0..steps).try_for_each(|_| engine.step(&mut batch, &tokens).map(drop))
        })
    };

    println!("decode {:.1}", decode(&mut sequences, 32)?);
    let prompt = rate(PROMPT, || {
        sequences[0].truncate(0);
        engine.read(&mut sequences[0], &text(PROMPT)).map(drop)
    })?;
    println!("prompt {prompt:.1}");
    if depth > 0 {
        for (index, sequence) in sequences.iter_mut().enumerate() {
            let shorter = if uneven { index * (depth - 1) / (batch - 1).max(1) } else { 0 };
            sequence.truncate(0);
            engine.read(sequence, &text(depth - shorter))?;
        }
        println!("decode at {depth} {:.1}", decode(&mut sequences, 16)?);
    }
    Ok(())
}

/// The exponential of the mean surprise at each token but the first.
fn perplexity_of(decoder: &Decoder, tokens: &[u32]) -> Result<f64> {
    let (len, place) = (tokens.len().saturating_sub(1), decoder.place()?);
    let all =
        Tensor::from_vec(tokens.iter().map(|&id| i64::from(id)).collect(), &[1, tokens.len()])?
            .to(place)?;
    let positions = ops::arange::with().place(place).call(0, len as i64)?.unsqueeze(0)?;
    let read = Tokens { ids: &all.narrow(1, 0, len)?, positions: &positions, pages: None };
    let logits =
        decoder.forward(&decoder.cache(1, len)?, read, Wanted::All)?.to_dtype(DType::F32)?;
    Ok(f64::from(ops::cross_entropy(&logits, &all.narrow(1, 1, len)?)?.to_scalar::<f32>()?).exp())
}

/// How many of `count` things `run` does in a second.
fn rate(count: usize, mut run: impl FnMut() -> opwright::Result<()>) -> Result<f64> {
    let mut seconds = [0.0; 3];
    for seconds in &mut seconds {
        let start = Instant::now();
        run()?;
        *seconds = start.elapsed().as_secs_f64();
    }
    seconds.sort_by(f64::total_cmp);
    Ok(count as f64 / seconds[1])
}
