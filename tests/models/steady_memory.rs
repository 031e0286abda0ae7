//! A model in a loop needs no new memory. The test is alone in its process, which it measures.

use opwright::memory::Allocator;
use opwright::{Error, Place, Result, graph, ops};
use opwright_models::resnet::ResNet;
use support::models::weights_of;
use support::process::{in_children, peak_megabytes};

#[test]
#[ignore = "needs OPWRIGHT_MODELS"]
fn a_thousand_runs_of_resnet18_ask_the_system_for_nothing() -> Result<()> {
    // A thread takes scratch memory when it first gets a task that needs it. With several threads that may be in any run.
    let child = in_children(&["one thread"], |_, child| {
        child.env("OPWRIGHT_THREADS", "1");
    });
    child.map_or(Ok(()), |_| run_resnet18())
}

fn run_resnet18() -> Result<()> {
    let model = ResNet::load(&weights_of("timm/resnet18.a1_in1k"), Place::Cpu)?;
    let image = ops::normal(&[1, 3, 224, 224])?;
    let system_allocations_after = |runs| {
        (0..runs).try_for_each(|_| model.forward(&image).map(drop))?;
        Ok::<_, Error>(Allocator::host().statistics().system_allocations)
    };
    assert_eq!(system_allocations_after(2)?, system_allocations_after(998)?);

    let peak = || peak_megabytes("self").expect("Linux reports the peak");
    println!("peak: {:.0} MB", peak());
    assert!(peak() < 250.0);

    let compiled = graph::compile(|image| model.forward(image));
    let blocks_after = |runs| {
        (0..runs).try_for_each(|_| compiled.run(&image).map(drop))?;
        let statistics = Allocator::host().statistics();
        Ok::<_, Error>(statistics.cache_hits + statistics.system_allocations)
    };
    let before = blocks_after(2)?;
    assert_eq!(blocks_after(100)? - before, 100, "each replay takes one block, for its output");

    println!("peak with the graph: {:.0} MB", peak());
    Ok(())
}
