//! A model in a loop needs no new memory. It is alone in its process, which it measures.

#[path = "../examples/support/hub.rs"]
mod hub;
#[path = "support/memory.rs"]
mod memory;
#[path = "../examples/resnet/model.rs"]
mod resnet;
#[path = "../examples/support/weights.rs"]
mod weights;

use opwright::memory::Allocator;
use opwright::{graph, ops};

#[test]
#[ignore = "needs OPWRIGHT_MODELS"]
fn a_thousand_runs_of_resnet18_ask_the_system_for_nothing() -> anyhow::Result<()> {
    assert!(std::env::var_os("OPWRIGHT_MODELS").is_some(), "OPWRIGHT_MODELS must name a folder");
    let model = resnet::ResNet::load(
        &hub::find(None, "timm/resnet18.a1_in1k", "model.safetensors")?,
        opwright::Place::Cpu,
    )?;
    let image = ops::normal(&[1, 3, 224, 224])?;
    let system_allocations_after = |runs| {
        (0..runs).try_for_each(|_| model.forward(&image).map(drop))?;
        anyhow::Ok(Allocator::host().statistics().system_allocations)
    };
    assert_eq!(system_allocations_after(2)?, system_allocations_after(998)?);

    let peak = || memory::peak_megabytes("self").expect("Linux reports the peak");
    println!("peak: {:.0} MB", peak());
    assert!(peak() < 250.0);

    let compiled = graph::compile(|image| model.forward(image));
    let blocks_after = |runs| {
        (0..runs).try_for_each(|_| compiled.run(&image).map(drop))?;
        let statistics = Allocator::host().statistics();
        anyhow::Ok(statistics.cache_hits + statistics.system_allocations)
    };
    let before = blocks_after(2)?;
    assert_eq!(blocks_after(100)? - before, 100, "each replay takes one block, for its output");

    println!("peak with the graph: {:.0} MB", peak());
    Ok(())
}
