//! The examples' models against PyTorch's and transformers' results, in `f32`.

#[path = "../../examples/support/hub.rs"]
mod hub;
#[path = "../../examples/embed/model.rs"]
mod minilm;
mod programs;
#[path = "../../examples/resnet/model.rs"]
mod resnet;
#[path = "../support/tensors.rs"]
mod support;
#[path = "../../examples/support/weights.rs"]
mod weights;

use std::env;
use std::path::PathBuf;

use opwright::prelude::*;
use opwright::{ops, safetensors};

use support::*;

fn reference(file: &str) -> PathBuf {
    PathBuf::from(
        env::var_os("OPWRIGHT_REFERENCES").expect("OPWRIGHT_REFERENCES must name a folder"),
    )
    .join(file)
}

fn require_model_cache() {
    assert!(env::var_os("OPWRIGHT_MODELS").is_some(), "OPWRIGHT_MODELS must name a folder");
}

fn weights_of(repository: &str) -> PathBuf {
    require_model_cache();
    hub::find(None, repository, "model.safetensors").unwrap()
}

#[test]
#[ignore = "needs OPWRIGHT_MODELS and OPWRIGHT_REFERENCES"]
fn resnets_give_pytorchs_logits() -> Result<()> {
    let expected = safetensors::load(reference("resnet.safetensors"))?;
    for name in ["resnet18", "resnet50"] {
        let model = resnet::ResNet::load(&weights_of(&format!("timm/{name}.a1_in1k")), Place::Cpu)?;
        assert_close(
            &model.forward(&expected["input"])?,
            &numbers(&expected[&format!("{name}.logits")]),
            1e-3,
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs OPWRIGHT_MODELS and OPWRIGHT_REFERENCES"]
fn minilm_gives_pytorchs_hidden_states_and_embeddings() -> Result<()> {
    let expected = safetensors::load(reference("minilm.safetensors"))?;
    let (ids, mask) = (&expected["input_ids"], &expected["attention_mask"]);
    let model =
        minilm::Encoder::load(&weights_of("sentence-transformers/all-MiniLM-L6-v2"), Place::Cpu)?;

    let unpadded = |hidden: &Tensor| ops::multiply(hidden, &mask.unsqueeze(-1)?);
    assert_close(
        &unpadded(&model.forward(ids, mask)?)?,
        &numbers(&unpadded(&expected["last_hidden_state"])?),
        1e-3,
    );
    assert_close(&model.embed(ids, mask)?, &numbers(&expected["embeddings"]), 1e-3);
    Ok(())
}
