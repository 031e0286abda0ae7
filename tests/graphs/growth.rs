//! How the cost of a run grows with its graph.

use std::iter::zip;
use std::time::{Duration, Instant};

use opwright::prelude::*;
use opwright::sim::Sim;
use opwright::{graph, ops};
use support::*;

const RUNS: u32 = 5;

/// The time to double each of `inputs` in place, by plans of `size` inputs each. It is the least of some runs, since
/// other tests only ever add to the time.
fn time_to_write(inputs: &[Tensor], size: usize) -> Result<Duration> {
    let double = |inputs: &Vec<Tensor>| {
        inputs.iter().try_for_each(|input| ops::add_(input, input).map(drop)).map(|()| [])
    };
    let plan = |inputs: &[Tensor]| graph::compile(double).plan(&inputs.to_vec());
    let plans = inputs.chunks(size).map(plan).collect::<Result<Vec<_>>>()?;
    let inputs: Vec<_> = inputs.iter().collect();
    let run = |_| {
        let start = Instant::now();
        zip(&plans, inputs.chunks(size)).try_for_each(|(plan, it)| plan.run(it).map(drop))?;
        inputs[inputs.len() - 1].wait().map(|()| start.elapsed())
    };
    let times = (0..RUNS).map(run).collect::<Result<Vec<_>>>()?;
    assert_holds(inputs[inputs.len() - 1], &[f64::from(1 << RUNS)]);
    Ok(times.into_iter().min().unwrap())
}

/// This is no bound on speed: if a run were quadratic, one plan would take 64 times as long as 64 small ones. Both
/// sides touch as much memory, so the processor's caches favour neither.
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
        let (apart, whole) =
            (time_to_write(&inputs(8000)?, 125)?, time_to_write(&inputs(8000)?, 8000)?);
        assert!(whole < 8 * apart, "form {form}: {apart:?} in 64 plans, and {whole:?} in one");
    }
    Ok(())
}
