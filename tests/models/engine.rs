//! The decoder's engine, on a small model with random weights.

use opwright::prelude::*;
use opwright_models::decoder::{Engine, Sampling, Tokens, Wanted};
use support::gguf::{BF16, F32, Gguf, Q8_0};
use support::llama::{VOCABULARY, decoder_of, small_llama};
use support::*;

const SAMPLING: Sampling = Sampling { temperature: 1.5, top_k: 20, top_p: 0.95 };

fn text(len: usize) -> Vec<u32> {
    (0..len).map(|at| ((at * at + len) % VOCABULARY) as u32).collect()
}

#[test]
fn batches_of_any_lengths_take_eight_plans_and_each_sequence_gets_its_own_tokens() -> Result<()> {
    const STEPS: usize = 9;
    let lengths = [2048 - STEPS, 1, 255, 20, 100, 513, 8, 70];
    for stored in [Q8_0, BF16] {
        let decoder = decoder_of(&small_llama(2, stored), Place::Cpu)?;
        let engine = Engine::new(&decoder, 3, 2048, SAMPLING)?;
        // A step takes the sequences that `members` names. The result has each sequence's logits and tokens.
        let serve = |lengths: &[usize], members: &dyn Fn(usize) -> usize| {
            let (mut sequences, mut results) = (Vec::new(), Vec::new());
            for &len in lengths {
                let next =
                    engine.read(sequences.push_mut(engine.sequence(len as u64)), &text(len))?;
                results.push(vec![(numbers(&next.logits), next.tokens[0])]);
            }
            for step in 0..STEPS {
                let count = members(step);
                let tokens: Vec<_> = results[..count].iter().map(|it| it[it.len() - 1].1).collect();
                let next = engine.step(&mut Vec::from_iter(&mut sequences[..count]), &tokens)?;
                for (row, result) in results[..count].iter_mut().enumerate() {
                    result.push((numbers(&next.logits.select(0, row)?), next.tokens[row]));
                }
            }
            Ok::<_, Error>(results)
        };
        let together = serve(&lengths, &|step| 8 - step % 8)?;
        assert!(
            together[0].iter().any(|it| it.1 != together[0][0].1),
            "the tokens show too little"
        );
        for (found, len) in together.iter().zip(lengths) {
            assert!(
                found[..] == serve(&[len], &|_| 1)?[0][..found.len()],
                "the sequence of {len} differs"
            );
        }
        assert_eq!(engine.compilations(), 8);
    }
    Ok(())
}

#[test]
fn padding_pages_and_plans_give_what_one_plain_pass_gives() -> Result<()> {
    let decoder = decoder_of(&small_llama(2, F32), Place::Cpu)?;
    let tokens = text(300);
    let [ids, positions] =
        [tokens.iter().map(|&it| i64::from(it)).collect(), Vec::from_iter(0..300)]
            .map(|it| tensor(&it, &[1, 300]));
    let all = decoder.forward(
        &decoder.cache(1, 300)?,
        Tokens { ids: &ids, positions: &positions, pages: None },
        Wanted::All,
    )?;
    for is_eager in [true, false] {
        let engine = Engine::new(&decoder, 1, 300, Sampling::GREEDY)?.eager(is_eager);
        let mut sequence = engine.sequence(0);
        for end in [3, 4, 30, 255, 256, 257, 300] {
            let next = match &tokens[sequence.tokens()..end] {
                one @ [_] => engine.step(&mut [&mut sequence], one)?,
                several => engine.read(&mut sequence, several)?,
            };
            assert_close(&next.logits, &numbers(&all.select(1, end - 1)?), 5e-3);
        }
    }
    Ok(())
}

#[test]
fn a_refused_call_leaves_its_sequence_and_a_dropped_one_frees_its_pages() -> Result<()> {
    let decoder = decoder_of(&small_llama(1, Q8_0), Place::Cpu)?;
    let engine = Engine::new(&decoder, 1, 10, Sampling::GREEDY)?;
    let (mut first, mut second) = (engine.sequence(0), engine.sequence(1));
    engine.read(&mut first, &text(9))?;
    assert_refused(engine.read(&mut first, &text(2)).map(drop), &["9 and 2 more", "10"]);
    assert_refused(engine.step(&mut [&mut first], &[500]).map(drop), &["`ids`", "500"]);
    assert_refused(engine.read(&mut second, &[1]).map(drop), &["the cache is full"]);
    assert_eq!(first.tokens(), 9);
    first.truncate(0);
    assert_refused(engine.read(&mut first, &[500]).map(drop), &["`ids`", "500"]);
    engine.read(&mut second, &[1])?;
    drop(second);
    engine.read(&mut first, &[1]).map(drop)
}

#[test]
fn another_model_is_refused_by_name() {
    let refused =
        |file: &Gguf, parts: &[&str]| assert_refused(decoder_of(file, Place::Cpu).map(drop), parts);
    refused(
        Gguf::default().set("general.architecture", "gemma"),
        &["model.gguf", "`llama`", "gemma"],
    );
    refused(small_llama(1, Q8_0).set("llama.rope.scaling.type", "yarn"), &["yarn"]);
    refused(
        small_llama(1, Q8_0).set("llama.attention.key_length", 16u32),
        &["model.gguf", "`blk.0.attn_q.weight`", "[96, 192]", "[192, 192]"],
    );
    for (key, value) in [
        ("block_count", 0u32),
        ("block_count", 1),
        ("rope.dimension_count", 31),
        ("rope.dimension_count", 34),
    ] {
        refused(small_llama(2, Q8_0).set(&format!("llama.{key}"), value), &["model.gguf", key]);
    }
    for (key, value) in [
        ("rope.freq_base", -2f32),
        ("rope.scaling.factor", f32::NAN),
        ("attention.layer_norm_rms_epsilon", -1.0),
    ] {
        refused(small_llama(1, Q8_0).set(&format!("llama.{key}"), value), &["model.gguf", key]);
    }
    refused(
        small_llama(1, Q8_0).tensor("rope_freqs.weight", &[1], F32, &[1; 4]),
        &["rope_freqs", "[16]"],
    );
}

#[test]
fn a_rotary_scaling_of_zero_stands_for_none() -> Result<()> {
    let logits = |file: &Gguf| {
        let decoder = decoder_of(file, Place::Cpu)?;
        let engine = Engine::new(&decoder, 1, 5, Sampling::GREEDY)?;
        engine.read(&mut engine.sequence(0), &text(5)).map(|next| numbers(&next.logits))
    };
    let mut file = small_llama(1, Q8_0);
    assert_eq!(logits(&file)?, logits(file.set("llama.rope.scaling.factor", 0f32))?);
    Ok(())
}
