//! Events, and the reuse of memory across streams.

use std::collections::HashSet;

use opwright::distributed::all_reduce;
use opwright::graph::{self, Memory, Named, Replicas, Step, check_races};
use opwright::ops;
use opwright::prelude::*;

use super::{on, pair};
use support::assert_holds;

/// The steps of `function`, which gets the two gradients' inputs. `neg` is then `g1` and `abs` is `g2`.
fn steps<const N: usize>(place: Place, function: fn(&Tensor) -> Result<[Tensor; N]>) -> Vec<Step> {
    graph::compile(function).plan(&pair(place, [1.0, 2.0])).unwrap().steps()
}

/// `Rn` records event `n`, and `Wn` waits for it.
fn outline(steps: &[Step]) -> String {
    let words = steps.iter().flat_map(|step| {
        let name = (!step.is_mark && step.name != "address copy")
            .then(|| step.name.replace("all_reduce", "A"));
        let waits = step.waits.iter().map(|event| format!("W{event}"));
        waits.chain(name).chain(step.record.map(|event| format!("R{event}")))
    });
    words.collect::<Vec<_>>().join(" ")
}

fn two_updates(x: &Tensor) -> Result<[Tensor; 2]> {
    let (first, second) = (all_reduce(&ops::neg(x)?)?, all_reduce(&ops::abs(x)?)?);
    Ok([ops::exp(&first)?, ops::sin(&second)?])
}

/// Gives the number of waits.
pub fn assert_every_wait_is_needed(steps: &[Step]) -> usize {
    check_races(steps).unwrap();
    let waits_of = |step: usize| (0..steps[step].waits.len()).map(move |wait| (step, wait));
    let waits: Vec<_> = (0..steps.len()).flat_map(waits_of).collect();
    for &(step, wait) in &waits {
        let mut broken = steps.to_vec();
        broken[step].waits.remove(wait);
        let is_a_race =
            check_races(&broken).is_err_and(|error| error.to_string().contains("a race"));
        assert!(is_a_race, "wait {wait} of step {step} in {steps:#?}");
    }
    waits.len()
}

on_devices! {
    fn each_all_reduce_waits_for_its_producer_and_its_reader_for_it([place, _]) {
        let mut steps = steps(place, two_updates);
        assert_eq!(outline(&steps), "neg R0 W0 A R1 abs R2 W2 A R3 W1 exp W3 sin");
        assert_eq!(assert_every_wait_is_needed(&steps), 4);
        steps[2].waits.clear();
        let report = check_races(&steps).unwrap_err().to_string();
        assert!(report.contains(&format!("value {} on", steps[2].reads[0].value)) && report.contains("`neg`, before step 2, `all_reduce`"), "{report}");
    }

    fn one_wait_covers_two_results([place, _]) {
        let steps = steps(place, |x| Ok([(all_reduce(&ops::neg(x)?)? + all_reduce(&ops::abs(x)?)?)?]));
        assert_eq!(outline(&steps), "neg R0 W0 A abs R1 W1 A R2 W2 add");
    }

    fn an_event_that_others_imply_is_left_out([place, _]) {
        let in_order = steps(place, |x| {
            let (first, second) = (ops::neg(x)?, ops::abs(x)?);
            Ok([all_reduce(&first)?, all_reduce(&second)?])
        });
        assert_eq!(outline(&in_order), "neg R0 abs R1 W0 A W1 A R2 W2");
        let reversed = steps(place, |x| {
            let (second, first) = (ops::abs(x)?, ops::neg(x)?);
            Ok([all_reduce(&first)?, all_reduce(&second)?])
        });
        assert_eq!(outline(&reversed), "abs neg R0 W0 A A R1 W1");
    }

    fn a_block_is_reused_only_after_every_stream_is_done_with_it([place, _]) {
        let mut steps = steps(place, |x| two_updates(x).and_then(|[first, second]| Ok([ops::concat(&[first, second])?])));
        let block = |name: &str| steps.iter().find(|step| step.name == name).unwrap().writes[0].bytes.clone();
        let writers = steps.iter().filter(|step| step.writes.iter().any(|access| access.memory == Memory::Arena && access.bytes == block("neg")));
        assert_eq!(writers.map(|step| step.name).collect::<Vec<_>>(), ["neg", "all_reduce"]);

        let (taken, value) = (block("neg"), steps[3].writes[0].value);
        let accesses = steps.iter_mut().flat_map(|step| step.reads.iter_mut().chain(&mut step.writes));
        accesses.filter(|access| access.value == value).for_each(|access| access.bytes = taken.clone());
        assert!(check_races(&steps).unwrap_err().to_string().contains("`all_reduce`, before step 3, `abs`"));
    }

    fn large_independent_branches_take_streams_of_their_own([place, _]) {
        let function = |x: &Tensor| ops::concat(&[ops::softmax(x)?, ops::log_softmax(x)?, ops::layer_norm(x, None, None)?]);
        let streams = |x: &Tensor| Ok::<_, Error>(graph::compile(function).plan(x)?.steps().iter().map(|step| step.stream).collect::<HashSet<_>>().len());
        let x = on(place, &[0f32; 8192], &[4096, 2]);
        assert_eq!([streams(&x)?, streams(&x.narrow(0, 0, 4)?)?], [3, 1]);
        assert_holds(&ops::sum(&ops::sign(&graph::compile(function).run(&x)?)?.narrow(0, 0, 8000)?)?, &[2.0 * (4096.0 - 3904.0)]);
    }

    fn an_all_reduce_overtakes_nothing_and_nothing_overtakes_it(places) {
        let replicas = Replicas::new(&places, |_, x: &Tensor| Ok(Named::new().with("y", (all_reduce(&(2 * x)?)? + 1)?)))?;
        let inputs = [on(places[0], &[1f32], &[1]), on(places[1], &[2f32], &[1])];
        let pending = (0..50).map(|_| Ok(replicas.run(&inputs)?.fetch(&["y"])?.remove(0))).collect::<Result<Vec<_>>>()?;
        pending.into_iter().try_for_each(|y| y.wait().map(|y| assert_holds(&y.tensors()[0], &[7.0; 2])))?;
    }
}
