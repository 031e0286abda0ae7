//! What a compiled training step of GPT-2 small launches in bfloat16, on 8 windows of 512 tokens.
//!
//! The steps are recorded and launched, but not computed, which would take the stand-ins hours.

use opwright::graph;
use opwright::prelude::*;
use opwright_models::train::Transformer;
use opwright_models::workloads::{GPT2_SMALL, Workload, training_step};
use support::gpu;

use super::in_children;
use super::launches::calls_of;

const BATCH: usize = 8;

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS"]
fn a_layer_takes_at_most_40_launches_and_no_activation_is_stored_in_float32() {
    if in_children(&["graphs-do-nothing"], |fault, child| _ = child.env("STAND_IN_FAULTS", fault))
        .is_none()
    {
        return;
    }
    // No layer depends on the vocabulary.
    let launches = [1, 2, 3].map(|layers| {
        let model = Transformer { layers, vocabulary: 512, ..GPT2_SMALL };
        let Workload { inputs, call, .. } = training_step(model, BATCH, gpu()).unwrap();
        let compiled = graph::compile(call);
        let calls = calls_of(|| compiled.run(&inputs).map(drop)).unwrap();
        let plan = compiled.plan(&inputs).unwrap();
        assert_eq!((plan.launches().graphs, plan.launches().steps), (1, 0), "{plan}");

        // The largest values in float32 are attention's, with one number for each head of each token.
        let most = BATCH * GPT2_SMALL.context * GPT2_SMALL.heads;
        let mut written = plan.steps().into_iter().flat_map(|step| step.writes);
        assert!(
            written.all(|it| it.meta.dtype() != DType::F32 || it.meta.numel() <= most),
            "{plan}"
        );
        calls.captured
    });
    let [second, third] = [launches[1] - launches[0], launches[2] - launches[1]];
    println!("a layer takes {third} launches");
    assert!(second == third && third <= 40, "{launches:?}");
}
