//! The device against the conformance suite, and under a whole network.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use opwright::device::place_of;
use opwright::prelude::*;
use opwright::{ops, profile, random, safetensors};
use opwright_models::resnet::ResNet;
use plugin_device::Npu;
use support::models::{reference, weights_of};
use support::*;

const NPU: Place = place_of::<Npu>(0);

#[test]
fn it_passes_the_conformance_suite() -> Result<(), opwright::testing::Failure> {
    opwright::conformance(NPU)
}

#[test]
fn a_missing_index_and_a_full_device_are_errors() {
    assert_refused(counting(&[2]).to("npu:1"), &["npu:1: there is only npu:0"]);
    let full = ops::full::with().place(NPU);
    let too_large = Tensor::ones(&[1], DType::U8).unwrap().expand(&[3 << 30]).unwrap().to(NPU);
    assert_refused(too_large, &["out of memory on npu:0"]);
    assert_holds(&full.call(&[2], 7).unwrap(), &[7.0, 7.0]);
}

#[test]
fn large_views_are_saved_from_a_device_without_a_strided_copy() -> Result<()> {
    const COLUMNS: usize = 400_001;
    let folder = tempfile::tempdir().unwrap();
    let (path, matrix) = (folder.path().join("x.safetensors"), counting(&[3, COLUMNS]).to(NPU)?);
    safetensors::save(&path, [("x", &matrix.flip(0)?.t()?)])?;
    let at = |index: usize| ((2 - index % 3) * COLUMNS + index / 3) as f64;
    assert_holds(&safetensors::load(&path)?["x"], &(0..3 * COLUMNS).map(at).collect::<Vec<_>>());
    Ok(())
}

/// The logits of `images`, with a check that exactly the three kernels ran on the device.
fn logits_on_the_device(weights: &Path, images: &Tensor) -> Result<Tensor> {
    let network = ResNet::load(weights, NPU)?;
    let (logits, profile) = profile::record(|| network.forward(images));
    let fell_back: BTreeSet<_> = profile.fallbacks().iter().map(|fallback| fallback.op).collect();
    assert_eq!(fell_back, ["adaptive_avg_pool2d", "batch_norm", "linear", "max_pool2d"].into());
    let on_the_device = profile.ops().into_iter().filter(|it| !it.device.is_zero());
    let ran: BTreeMap<_, _> = on_the_device.map(|it| (it.op, it.calls)).collect();
    assert_eq!(ran, [("add", 8), ("conv2d", 20), ("relu", 17)].into());
    logits.inspect(|logits| assert_eq!(logits.place().unwrap(), NPU))
}

/// The layers of ResNet-18 at a sixteenth of their width.
fn random_weights() -> Result<BTreeMap<String, Tensor>> {
    let mut weights = BTreeMap::new();
    let mut layer = |conv: String, norm: String, shape: [i64; 4]| {
        weights.insert(conv + ".weight", ops::normal::with().std(0.2).call(&shape)?);
        for name in ["weight", "bias", "running_mean", "running_var"] {
            weights
                .insert(format!("{norm}.{name}"), ops::uniform::with().low(0.5).call(&shape[..1])?);
        }
        Ok::<_, Error>(())
    };
    layer("conv1".into(), "bn1".into(), [4, 3, 7, 7])?;
    for (stage, block) in (1..=4).flat_map(|stage| [(stage, 0), (stage, 1)]) {
        let (name, width) = (format!("layer{stage}.{block}"), 2 << stage);
        let before = if stage > 1 && block == 0 { width / 2 } else { width };
        layer(format!("{name}.conv1"), format!("{name}.bn1"), [width, before, 3, 3])?;
        layer(format!("{name}.conv2"), format!("{name}.bn2"), [width, width, 3, 3])?;
        if before != width {
            let shortcut = format!("{name}.downsample");
            layer(format!("{shortcut}.0"), format!("{shortcut}.1"), [width, before, 1, 1])?;
        }
    }
    weights.insert("fc.weight".into(), ops::normal(&[10, 32])?);
    weights.insert("fc.bias".into(), ops::normal(&[10])?);
    Ok(weights)
}

#[test]
fn a_narrow_resnet_gives_the_cpus_logits() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    safetensors::save(&path, &random::with_seed(1, random_weights)?)?;
    let images = random::with_seed(2, || ops::normal(&[2, 3, 64, 64]))?;

    let expected = numbers(&ResNet::load(&path, Place::Cpu)?.forward(&images)?);
    let largest = expected.iter().fold(0.0f64, |most, value| most.max(value.abs()));
    assert!(largest.is_normal());
    assert_close(&logits_on_the_device(&path, &images)?, &expected, 1e-4 * largest);
    Ok(())
}

#[test]
fn the_examples_take_a_sharded_model_as_they_take_a_whole_one() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (path, weights) =
        (folder.path().join("model.safetensors"), random::with_seed(1, random_weights)?);
    let mut weight_map = Vec::new();
    for (name, tensor) in &weights {
        safetensors::save(folder.path().join(name), [(name, tensor)])?;
        weight_map.push(format!("{name:?}: {name:?}"));
    }
    let index = format!(r#"{{"weight_map": {{{}}}}}"#, weight_map.join(", "));
    std::fs::write(folder.path().join("model.safetensors.index.json"), index).unwrap();

    let images = random::with_seed(2, || ops::normal(&[1, 3, 32, 32]))?;
    let sharded = ResNet::load(&path, Place::Cpu)?.forward(&images)?;
    safetensors::save(&path, &weights)?;
    assert_holds(&sharded, &numbers(&ResNet::load(&path, Place::Cpu)?.forward(&images)?));
    Ok(())
}

#[test]
#[ignore = "needs OPWRIGHT_MODELS and OPWRIGHT_REFERENCES"]
fn resnet_18_gives_pytorchs_logits() -> Result<()> {
    let expected = safetensors::load(reference("resnet.safetensors"))?;
    let weights = weights_of("timm/resnet18.a1_in1k");
    let logits = logits_on_the_device(&weights, &expected["input"])?;
    assert_close(&logits, &numbers(&expected["resnet18.logits"]), 1e-3);
    Ok(())
}
