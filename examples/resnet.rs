//! Says what a photo shows, with a ResNet made of the standard ops.

use std::fs;
use std::io::{self, Write};
use std::iter::zip;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;
use opwright::{Place, ops};
use opwright_models::resnet::ResNet;
use opwright_models::{hub, photo, runner};
use serde_json::Value;

/// Prints the five likeliest ImageNet classes of a photo: index, probability and name.
#[derive(Parser)]
#[command(name = "resnet")]
struct Arguments {
    /// A JPEG, PNG or WebP file.
    photo: PathBuf,
    /// Download ResNet-50 in place of ResNet-18.
    #[arg(long)]
    resnet50: bool,
    /// Read model.safetensors or its shards, of a ResNet of any depth, from this folder.
    #[arg(long, value_name = "FOLDER", conflicts_with = "resnet50")]
    weights: Option<PathBuf>,
    /// Where to run it, such as `cuda:0`.
    #[arg(long, value_name = "PLACE", default_value = "cpu")]
    device: Place,
    /// Run op by op, and compile no graph.
    #[arg(long)]
    eager: bool,
}

fn main() -> Result<()> {
    let Arguments { photo, resnet50, weights, device, eager } = Arguments::parse();
    let image = photo::load(&photo)
        .with_context(|| format!("cannot read the photo {}", photo.display()))?;
    let repository = if resnet50 { "timm/resnet50.a1_in1k" } else { "timm/resnet18.a1_in1k" };
    let weights = hub::find(weights.as_deref(), repository, "model.safetensors")?;

    let model = ResNet::load(&weights, device)?;
    let logits = runner(eager, |image| model.forward(image))(&image)?;
    let (probabilities, classes) = ops::topk(&ops::softmax(&logits)?, 5)?;

    // Weights from a folder should be enough, also with no network.
    let names = class_names().unwrap_or_else(|error| {
        eprintln!("warning: the classes have no names: {error:#}");
        Value::Null
    });
    for (class, probability) in zip(classes.to_vec::<i64>()?, probabilities.to_vec::<f32>()?) {
        let name = names[class.to_string()].as_str().unwrap_or("?");
        writeln!(io::stdout(), "{class} {probability:.4} {name}")?;
    }
    Ok(())
}

/// timm's files have no names, but this model's classes are the same.
fn class_names() -> Result<Value> {
    let config: Value =
        serde_json::from_slice(&fs::read(hub::find(None, "microsoft/resnet-50", "config.json")?)?)?;
    Ok(config["id2label"].clone())
}
