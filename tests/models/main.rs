//! The examples' models against PyTorch's and transformers' results, in `f32`.

mod engine;
mod gguf;
mod programs;
mod steady_memory;

use opwright::prelude::*;
use opwright::{graph, safetensors};
use opwright_models::decoder::{Decoder, Engine, Sampling};
use opwright_models::{hub, minilm, resnet, runner};
use support::models::{reference, weights_of};
use support::*;

#[test]
#[ignore = "needs OPWRIGHT_MODELS and OPWRIGHT_REFERENCES"]
fn resnets_give_pytorchs_logits() -> Result<()> {
    let expected = safetensors::load(reference("resnet.safetensors"))?;
    for name in ["resnet18", "resnet50"] {
        let model = resnet::ResNet::load(&weights_of(&format!("timm/{name}.a1_in1k")), Place::Cpu)?;
        for is_eager in [true, false] {
            let logits = runner(is_eager, |images| model.forward(images))(&expected["input"])?;
            assert_close(&logits, &numbers(&expected[&format!("{name}.logits")]), 1e-3);
        }
        assert_tight(&*graph::compile(|images| model.forward(images)).plan(&expected["input"])?);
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

    let (inputs, unpadded) =
        ([ids.clone(), mask.clone()], |hidden: &Tensor| hidden * mask.unsqueeze(-1)?);
    let forward = |[ids, mask]: &[Tensor; 2]| model.forward(ids, mask);
    for is_eager in [true, false] {
        let hidden = runner(is_eager, forward)(&inputs)?;
        let wanted = numbers(&unpadded(&expected["last_hidden_state"])?);
        assert_close(&unpadded(&hidden)?, &wanted, 1e-3);
        let embeddings =
            runner(is_eager, |[ids, mask]: &[Tensor; 2]| model.embed(ids, mask))(&inputs)?;
        assert_close(&embeddings, &numbers(&expected["embeddings"]), 1e-3);
    }
    assert_tight(&*graph::compile(forward).plan(&inputs)?);
    Ok(())
}

#[track_caller]
fn assert_tight(plan: &graph::Plan) {
    let [arena] = plan.arenas() else { panic!("{:?}", plan.arenas()) };
    assert!(arena.bytes as f64 <= 1.2 * arena.most_alive as f64, "{arena:?}");
}

#[test]
#[ignore = "needs OPWRIGHT_MODELS"]
fn the_decoding_step_compiles_once_and_gives_the_eager_tokens() -> Result<()> {
    let path = weights_of(gguf::REPOSITORY);
    let config = std::fs::read(hub::find(None, gguf::REPOSITORY, "config.json").unwrap()).unwrap();
    let model = Decoder::load(&path, Place::Cpu, serde_json::from_slice(&config).unwrap())?;
    let [eager, compiled] = [true, false].map(|is_eager| {
        let engine = Engine::new(&model, 1, 69, Sampling::GREEDY)?.eager(is_eager);
        let mut sequence = engine.sequence(0);
        // "The capital of France is"
        let mut tokens = engine.read(&mut sequence, &[504, 3575, 282, 4649, 314])?.tokens;
        for last in 0..64 {
            tokens.extend(engine.step(&mut [&mut sequence], &tokens[last..])?.tokens);
        }
        assert_eq!(engine.compilations(), if is_eager { 0 } else { 2 }, "the prompt and the step");
        Ok::<_, Error>(tokens)
    });
    assert_eq!(compiled?, eager?);
    Ok(())
}
