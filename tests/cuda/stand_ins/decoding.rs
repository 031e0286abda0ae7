//! What a token of a Llama decoder launches.

use opwright::prelude::*;
use opwright_models::decoder::{Engine, Sampling};
use support::gguf::{BF16, Q8_0};
use support::gpu;
use support::llama::{decoder_of, small_llama};

use super::in_children;
use super::launches::calls_of;

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS"]
fn a_token_is_one_graph_with_seven_kernels_for_a_layer() -> Result<()> {
    if in_children(&["alone"], |_, _| {}).is_none() {
        return Ok(());
    }
    for stored in [BF16, Q8_0] {
        let captured = [1, 2, 3].map(|layers| {
            let decoder = decoder_of(&small_llama(layers, stored), gpu())?;
            let engine =
                Engine::new(&decoder, 1, 40, Sampling { temperature: 0.8, top_k: 5, top_p: 0.9 })?;
            let mut sequence = engine.sequence(0);
            let mut step = || engine.step(&mut [&mut sequence], &[3]).map(drop);
            let (first, warm) = (calls_of(&mut step)?, calls_of(&mut step)?);
            let plan = engine.plan_of_step(1)?;
            // Each of the four inputs has one element, which reaches the device as the argument of a fill.
            assert_eq!(
                (warm.graphs, warm.kernels, warm.captured, first.library),
                (1, 4, 0, 0),
                "{plan}"
            );
            Ok::<_, Error>(first.captured)
        });
        let [one, two, three] = captured;
        let (one, two, three) = (one?, two?, three?);
        assert_eq!([two - one, three - two], [7, 7]);
    }
    Ok(())
}
