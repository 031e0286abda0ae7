//! The examples' models against PyTorch's and transformers' results, in `f32`.

mod programs;
mod steady_memory;

use opwright::prelude::*;
use opwright::{graph, safetensors};
use opwright_models::{decoder, hub, minilm, resnet, runner};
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
    let repository = "HuggingFaceTB/SmolLM2-135M-Instruct";
    let path = weights_of(repository);
    let config = std::fs::read(hub::find(None, repository, "config.json").unwrap()).unwrap();
    let load =
        || decoder::Decoder::load(&path, Place::Cpu, serde_json::from_slice(&config).unwrap(), 69);
    let continuation = |model: &decoder::Decoder, step: &dyn Fn(&[Tensor; 2]) -> Result<Tensor>| {
        // "The capital of France is"
        let first = model.step(&decoder::tokens_at(0, &[504, 3575, 282, 4649, 314])?)?;
        let mut tokens = vec![first.to_scalar::<i64>()? as u32];
        for position in 5..69 {
            let next = step(&decoder::tokens_at(position, &tokens[position - 5..])?)?;
            tokens.push(next.to_scalar::<i64>()? as u32);
        }
        Ok::<_, Error>(tokens)
    };
    let (eager, model) = (load()?, load()?);
    let compiled = graph::compile(|tokens| model.step(tokens));
    let expected = continuation(&eager, &|tokens| eager.step(tokens))?;
    assert_eq!(continuation(&model, &|tokens| compiled.run(tokens))?, expected);
    assert_eq!(compiled.compilations(), 1);
    Ok(())
}
