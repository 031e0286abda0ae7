//! How the cost of a run grows with its graph.

use std::time::{Duration, Instant};

use opwright::prelude::*;
use opwright::sim::Sim;
use opwright::{graph, ops};
use support::*;

const RUNS: u32 = 5;

/// The least of some runs, since other tests only ever add to the time.
fn time_to_write(inputs: Vec<Tensor>) -> Result<Duration> {
    let double = |inputs: &Vec<Tensor>| {
        inputs.iter().try_for_each(|input| ops::add_(input, input).map(drop)).map(|()| [])
    };
    let (plan, inputs) = (graph::compile(double).plan(&inputs)?, inputs.iter().collect::<Vec<_>>());
    let run = |_| {
        let start = Instant::now();
        plan.run(&inputs).and_then(|_| inputs[0].wait()).map(|()| start.elapsed())
    };
    let times = (0..RUNS).map(run).collect::<Result<Vec<_>>>()?;
    assert_holds(inputs[inputs.len() - 1], &[f64::from(1 << RUNS)]);
    Ok(times.into_iter().min().unwrap())
}

/// This is no bound on speed: 64 times the inputs would take 4,096 times as long if it were quadratic.
#[test]
fn a_run_is_linear_in_the_inputs_that_it_writes() -> Result<()> {
    let device = Sim::fresh()?.place();
    type Inputs<'a> = &'a dyn Fn(usize) -> Result<Vec<Tensor>>;
    let forms: [Inputs<'_>; 3] = [
        &|count| (0..count).map(|_| Tensor::ones(&[1], DType::F32)).collect(),
        &|count| (0..count).map(|_| Tensor::ones(&[1], DType::F32)?.to(device)).collect(),
        &|count| {
            let all = Tensor::ones(&[count], DType::F32)?;
            (0..count).map(|index| all.narrow(0, index, 1)).collect()
        },
    ];
    for (form, inputs) in forms.into_iter().enumerate() {
        let (few, many) = (time_to_write(inputs(125)?)?, time_to_write(inputs(8000)?)?);
        assert!(many < 8 * 64 * few, "form {form}: {few:?} for 125 inputs, and {many:?} for 8,000");
    }
    Ok(())
}
