//! Fails each allocation, copy and launch of a call in turn. The test has a process of its own, since the
//! counts of pinned and host memory are the whole process's.

use opwright::memory::Allocator;
use opwright::ops;
use opwright::prelude::*;
use opwright::sim::{Sim, Step};

use crate::ops::{head, twice_};
use crate::support::process::alone;
use crate::support::*;

type Scenario = (&'static str, fn(&[Tensor]) -> Result<Tensor>);

/// What the scenarios work on. Each has 4 rows of 6.
fn operands(a: Place, b: Place) -> Result<Vec<Tensor>> {
    let x = || counting(&[4, 6]);
    Ok(vec![
        x().to(a)?,
        counting(&[4, 12]).to(a)?.slice_axis(1, .., 2)?,
        counting(&[6, 4]).to_dtype(DType::F16)?.t()?,
        x().to_dtype(DType::F64)?.to(Place::Pinned)?,
        x().to(b)?,
        ops::to_sparse_csr(&x())?,
        Tensor::selected_rows(4, &[3, 1, 3], &counting(&[3, 6]))?.to(b)?,
        ops::to_sparse_coo(&(x() - 3.0)?)?.to(a)?,
    ])
}

const SCENARIOS: [Scenario; 16] = [
    ("a move", |t| t[1].to("cpu")?.to(t[4].place()?)),
    ("a cast and a move", |t| ops::add(&t[1], &t[2])),
    ("a list from everywhere", |t| ops::concat(&t[..5])),
    ("in place", |t| ops::add_(&t[0], &t[2])),
    ("in place with gaps", |t| ops::add_(&t[1], &t[3])),
    ("in place on the host", |t| ops::add_(&t[2], &t[4])),
    ("in place in pinned memory", |t| ops::add_(&t[3], &t[1])),
    ("a fallback in place", |t| ops::multiply_(&t[1], &t[4])),
    ("a fallback with many targets", |t| Ok(twice_(&t[0], Some(&t[1]), &t[2..5])?.0)),
    ("many targets", |t| Ok(twice_(&t[4], Some(&t[1]), &[&t[0], &t[3], &t[2]])?.0)),
    ("a fallback with two results", |t| Ok(ops::topk(&t[1], 2)?.1)),
    ("an update", |t| ops::sgd_(&t[1], &t[6], 0.5)),
    ("a sparse input", |t| ops::matmul(&t[5], &t[0].t()?)),
    ("a sparse result in place", |t| ops::relu_(&t[7])),
    ("a device's own kernel", |t| head(&t[1].select(0, 1)?, &vector(&[3i64]).to(t[4].place()?)?)),
    ("a write by a method", |t| t[1].copy_from(&t[2]).map(|()| t[1].clone())),
];

fn contents(tensors: &[Tensor]) -> Vec<Vec<f64>> {
    let dense = |tensor: &Tensor| ops::to_dense(&tensor.to("cpu")?);
    tensors.iter().map(|tensor| numbers(&dense(tensor).unwrap())).collect()
}

#[test]
fn each_failure_is_an_error_that_leaks_nothing_and_changes_no_input() -> Result<()> {
    alone(|| {
        let sims = [Sim::fresh()?, Sim::fresh()?];
        sims[0].set_lacking(&["multiply", "twice", "topk"]);
        let [a, b] = sims.map(Sim::place);
        let allocators =
            [Allocator::of(a)?, Allocator::of(b)?, Allocator::of("pinned")?, Allocator::of("cpu")?];
        let live_bytes =
            || allocators.each_ref().map(|allocator| allocator.statistics().live_bytes);

        for (name, call) in SCENARIOS {
            let expected = contents(&[call(&operands(a, b)?)?]);
            let mut failures = 0;
            let steps = [Step::Allocation, Step::Copy, Step::Launch];
            for (sim, step) in sims.iter().flat_map(|sim| steps.map(|step| (sim, step))) {
                for skipped in 0.. {
                    let inputs = operands(a, b)?;
                    let before = contents(&inputs);
                    allocators.iter().for_each(Allocator::empty_cache);
                    let live = live_bytes();

                    sim.fail(step, skipped);
                    let result = call(&inputs);
                    let context =
                        format!("{name}, with {step:?} {skipped} of {} failing", sim.place());
                    if sim.cancel_failures() {
                        assert_eq!(contents(&[result?]), expected, "{context}");
                        break;
                    }
                    failures += 1;
                    let message = result.expect_err(&context).to_string();
                    assert!(message.contains("injected"), "{context}");
                    assert_eq!(live_bytes(), live, "{context}");
                    assert_eq!(contents(&inputs), before, "{context}");
                    assert_eq!(contents(&[call(&inputs)?]), expected, "{context}, and then none");
                }
            }
            assert!(failures >= 3, "{name} has only {failures} steps to fail");
        }
        allocators.iter().for_each(Allocator::empty_cache);
        assert_eq!((live_bytes(), sims.map(Sim::memory_used)), ([0; 4], [0; 2]));
        assert_eq!(sims.map(Sim::races), [[], []]);
        Ok(())
    })
}
