//! Runs ResNet-18 on `npu:0`, and shows what ran there and what fell back.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;
use opwright::{ops, profile};
use opwright_models::resnet::ResNet;
use opwright_models::{hub, photo};
use plugin_device as _;

/// Prints the likeliest ImageNet class of a photo, and a profile of the network.
#[derive(Parser)]
#[command(name = "classify")]
struct Arguments {
    /// A JPEG, PNG or WebP file.
    photo: PathBuf,
    /// Read model.safetensors or its shards from this folder, in place of a download.
    #[arg(long, value_name = "FOLDER")]
    weights: Option<PathBuf>,
    /// Also save the profile here, for Perfetto.
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

fn main() -> Result<()> {
    let Arguments { photo, weights, trace } = Arguments::parse();
    let image = photo::load(&photo)
        .with_context(|| format!("cannot read the photo {}", photo.display()))?;
    let weights = hub::find(weights.as_deref(), "timm/resnet18.a1_in1k", "model.safetensors")?;
    let network = ResNet::load(&weights, "npu:0".parse()?)?;

    let (logits, profile) = profile::record(|| network.forward(&image));
    let class = ops::argmax(&logits?)?.to_scalar::<i64>()?;
    writeln!(io::stdout(), "class {class}\n\n{profile}")?;
    Ok(trace.map_or(Ok(()), |path| profile.save_chrome_trace(path))?)
}
