//! What only `sim` and the plug-in can show.

use opwright::device::{self, Stream};
use opwright::graph::{self, Named, Run};
use opwright::memory::Allocator;
use opwright::ops;
use opwright::prelude::*;
use opwright::sim::{Sim, Step};
use plugin_device as _;
use support::*;

fn branches(x: &Tensor) -> Result<Tensor> {
    ops::sum(&ops::concat(&[ops::softmax(x)?, ops::cumsum(x)?, ops::relu(x)?])?)
}

#[test]
fn a_run_and_a_fetch_only_queue_and_allocate_only_outputs() -> Result<()> {
    let sim = Sim::fresh()?;
    let (model, x) =
        (graph::compile(branches), Tensor::ones(&[4096, 2], DType::F32)?.to(sim.place())?);
    model.run(&x)?;
    let requests = || {
        Allocator::of(sim.place())
            .map(|it| it.statistics().cache_hits + it.statistics().system_allocations)
    };
    let (before, stall) = (requests()?, sim.stall(&Stream::current(sim.place())?)?);
    let runs = (0..5).map(|_| Ok(Named::new().with("y", model.run(&x)?))).collect::<Result<_>>()?;
    let pending = Run::new(runs).fetch(&["y"])?.remove(0);
    assert_eq!(requests()? - before, 5);
    drop(stall);
    assert_holds(&pending.wait()?.tensors()[0], &[4096.0 * 6.0; 5]);
    Ok(())
}

#[test]
fn each_replica_is_copied_straight_into_its_rows() -> Result<()> {
    let sims = [Sim::fresh()?, Sim::fresh()?];
    let named = |rank: usize| {
        Ok::<_, Error>(Named::new().with("v", counting(&[2 - rank, 2]).to(sims[rank].place())?))
    };
    Run::new(vec![named(0)?, named(1)?]).fetch(&["v"])?.remove(0).wait()?;
    let traffic = sims.map(|sim| (sim.traffic().downloaded_bytes, sim.traffic().local_copies));
    assert_eq!(traffic, [(16, 0), (8, 0)]);
    Ok(())
}

#[test]
fn a_failure_at_any_step_leaves_no_race_and_the_next_run_right() -> Result<()> {
    let sim = Sim::fresh()?;
    sim.set_lacking(&["cumsum"]);
    let (model, x) =
        (graph::compile(branches), Tensor::ones(&[4096, 2], DType::F32)?.to(sim.place())?);
    for step in [Step::Launch, Step::Copy] {
        for skipped in 0.. {
            sim.fail(step, skipped);
            let result = model.run(&x);
            if sim.cancel_failures() {
                assert!(skipped > 1 && result.is_ok());
                break;
            }
            assert_refused(result, &["injected"]);
            assert_holds(&model.run(&x)?, &[4096.0 * 6.0]);
        }
    }
    assert_eq!(sim.races(), []);
    Ok(())
}

#[test]
fn the_device_sees_the_race_when_a_planned_wait_is_left_out() -> Result<()> {
    let sim = Sim::fresh()?;
    let (model, x) =
        (graph::compile(branches), Tensor::ones(&[4096, 2], DType::F32)?.to(sim.place())?);
    model.run(&x)?;
    device::synchronize(sim.place())?;
    let _stall = sim.stall(&Stream::current(sim.place())?)?;
    // The first two start the branches.
    sim.fail(Step::Wait, 2);
    assert_refused(model.run(&x), &["a race", "concat"]);
    Ok(())
}

#[test]
fn idle_plans_give_their_memory_up() -> Result<()> {
    let sim = Sim::fresh()?;
    sim.set_memory_size(16 << 20);
    let model = graph::compile(|x| ops::sum(&ops::softmax(x)?));
    for rows in 1000..1024 {
        let x = ops::full::with().place(sim.place()).call(&[rows, 1024], 1.0)?;
        assert_holds(&model.run(&x)?, &[rows as f64]);
    }
    ops::full::with().place(sim.place()).call(&[15, 1 << 18], 1.0)?;
    assert_eq!(sim.races(), []);
    Ok(())
}

#[test]
fn a_run_does_not_wait_for_a_failure_and_its_results_then_report_it() -> Result<()> {
    let sim = Sim::fresh()?;
    let [table, total] = [vector(&[5f32]).to(sim.place())?, vector(&[0f32]).to(sim.place())?];
    let step = graph::compile(|index| ops::add_(&total, &ops::index_select(&table, index)?));
    let [bad, good] = [vector(&[1i64]).to(sim.place())?, vector(&[0i64]).to(sim.place())?];
    step.plan(&good)?;

    let stall = sim.stall(&Stream::current(sim.place())?)?;
    step.run(&bad)?;
    let later = step.run(&good)?;
    drop(stall);
    assert_refused(later.to_vec::<f32>(), &["index_select", "index 1 "]);
    assert_holds(&later, &[5.0]);
    assert_holds(&step.run(&good)?, &[10.0]);
    Ok(())
}

#[test]
fn a_plug_in_replays_with_no_code_for_it() -> Result<()> {
    let weight = counting(&[2, 2, 1, 1]);
    let function = |x: &Tensor| {
        ops::softmax(&ops::relu_(&(ops::conv2d(x, &weight, None)? + x.flip(3)?)?)?.to("sim:0")?)
    };
    let x = (counting(&[1, 2, 2, 3]) / 9)?;
    assert_close(&graph::compile(function).run(&x.to("npu:0")?)?, &numbers(&function(&x)?), 1e-6);
    Ok(())
}
