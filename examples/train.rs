//! Trains a small transformer on the bytes of a text: in one process, or under `mpirun` in many.

use std::fs;
use std::io::{self, Write};
use std::num::{NonZeroU16, NonZeroU64};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Parser;
use opwright::{Place, device, distributed};
use opwright_models::runner;
use opwright_models::train::{Batches, State};

/// Prints the loss as it goes, and as its last line `loss VALUE`. The speed goes to standard error.
#[derive(Parser)]
#[command(name = "train")]
struct Arguments {
    /// The file to learn from. By default, opwright's README.
    text: Option<PathBuf>,
    /// The step to stop after, counting those of the checkpoint.
    #[arg(long, value_name = "N", default_value_t = 200)]
    steps: u64,
    /// It decides the first weights and the batches.
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// The windows of text in a step. The ranks share them.
    #[arg(long, value_name = "N", default_value = "16")]
    batch: NonZeroU16,
    /// Resume from this safetensors file if it exists, and save to it.
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Save after every so many steps, and after the last.
    #[arg(long, value_name = "N", default_value = "50")]
    save_every: NonZeroU64,
    /// Print the loss of every so many steps.
    #[arg(long, value_name = "N", default_value = "10")]
    print_every: NonZeroU64,
    /// Where to run it, such as `cuda:0`. The further ranks of a machine take the devices that follow, unless each
    /// sees only one.
    #[arg(long, value_name = "PLACE", default_value = "cpu")]
    device: Place,
    /// Run op by op, and compile no graph.
    #[arg(long)]
    eager: bool,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    distributed::run(|| train(&arguments))
}

fn train(arguments: &Arguments) -> Result<()> {
    let Arguments { steps, seed, save_every, print_every, eager, .. } = *arguments;
    let text = match &arguments.text {
        Some(path) => fs::read(path).with_context(|| format!("cannot read {}", path.display()))?,
        None => include_bytes!("../README.md").into(),
    };
    let (batches, batch) = (Batches::new(text, seed)?, usize::from(arguments.batch.get()));
    let place = own_device(arguments.device);
    let rows = distributed::shard(batch, distributed::ranks(), distributed::rank());
    let windows = |step| batches.windows(step, rows.clone())?.to(place);
    let (mut out, mut notes): (Box<dyn Write>, Box<dyn Write>) = match distributed::rank() {
        0 => (Box::new(io::stdout()), Box::new(io::LineWriter::new(io::stderr()))),
        _ => (Box::new(io::sink()), Box::new(io::sink())),
    };

    let state = State::new(seed, place)?;
    let save = || arguments.checkpoint.iter().try_for_each(|path| state.save(path));
    arguments.checkpoint.iter().try_for_each(|path| state.resume(path))?;
    // A file that cannot be written shows now, and not after hours.
    save()?;

    let (take_step, done) = (runner(eager, |windows| state.step(windows, batch)), state.steps()?);
    let mut warm = None;
    for step in done + 1..=steps {
        let loss = take_step(&windows(step)?)?;
        if step % print_every == 0 {
            writeln!(out, "step {step} loss {:.6}", loss.to_scalar::<f32>()?)?;
        }
        if step % save_every == 0 || step == steps {
            save()?;
        }
        warm.get_or_insert_with(Instant::now);
    }

    let loss = match state.steps()? {
        0 => distributed::all_reduce(&state.loss_term(&windows(1)?, batch)?)?.to_scalar()?,
        _ => state.last_loss()?,
    };
    if let Some(warm) = warm.filter(|_| steps > done + 1) {
        let speed = (steps - done - 1) as f64 * batch as f64 / warm.elapsed().as_secs_f64();
        writeln!(notes, "{speed:.1} windows/s after the first step")?;
    }
    Ok(writeln!(out, "loss {loss:.6}")?)
}

/// A launcher may show each rank only its own GPU, as `srun --gpus-per-task=1` does. That is then number 0 for all.
fn own_device(first: Place) -> Place {
    let visible = || device::present().iter().filter(|it| it.kind() == first.kind()).count();
    match first {
        Place::Device(kind, index) if visible() > 1 => {
            let local_rank = u16::try_from(distributed::local_rank()).unwrap_or(u16::MAX);
            Place::Device(kind, index.saturating_add(local_rank))
        }
        only => only,
    }
}
