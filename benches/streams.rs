//! How much of the time of its all-reduces a stream plan hides, on two `sim` devices whose link takes as
//! long over a layer's gradient as the layer takes to compute.

use std::time::{Duration, Instant};

use opwright::distributed::all_reduce;
use opwright::graph::{Named, Replicas};
use opwright::prelude::*;
use opwright::sim::Sim;
use opwright::{device, ops};

const LAYERS: usize = 24;
const KERNELS_PER_LAYER: usize = 60;
const KERNEL_TIME: Duration = Duration::from_micros(200);

fn main() -> Result<()> {
    let sims = [Sim::fresh()?, Sim::fresh()?];
    let (places, x) = (sims.map(Sim::place), Tensor::ones(&[64], DType::F32)?);
    sims.iter().for_each(|sim| sim.set_delay(KERNEL_TIME));
    let inputs = [x.to(places[0])?, x.to(places[1])?];
    let seconds = |computes: bool, reduces: bool| {
        let replicas = Replicas::new(&places, |_, x: &Tensor| backward(x, computes, reduces))?;
        let once = |_| {
            let start = Instant::now();
            replicas.run(&inputs)?;
            places.iter().try_for_each(|&place| device::synchronize(place))?;
            Ok(start.elapsed().as_secs_f64())
        };
        let mut times = (0..6).map(once).collect::<Result<Vec<_>>>()?.split_off(1);
        times.sort_by(f64::total_cmp);
        Ok::<_, Error>(times[2])
    };

    let compute = seconds(true, false)?;
    // An all-reduce crosses the link twice: to the host, and back.
    let bytes = (2 * LAYERS * x.meta().byte_size()) as f64;
    sims.iter().for_each(|sim| sim.set_link_speed((bytes / compute) as u64));
    let (reduce, both) = (seconds(false, true)?, seconds(true, true)?);
    let [compute, reduce, both] = [compute, reduce, both].map(|seconds| 1e3 * seconds);
    println!("compute {compute:.0} ms, all-reduce {reduce:.0} ms, both {both:.0} ms");
    println!("hidden: {:.0}% of the all-reduce time", 100.0 * (compute + reduce - both) / reduce);
    Ok(())
}

/// A chain of layers, each of which leaves a gradient.
fn backward(x: &Tensor, computes: bool, reduces: bool) -> Result<Named> {
    let (mut x, mut gradients) = (x.clone(), Vec::new());
    for _ in 0..LAYERS {
        x = (0..if computes { KERNELS_PER_LAYER } else { 0 })
            .try_fold(x, |x, _| ops::softmax(&x))?;
        gradients.push(if reduces { all_reduce(&x)? } else { x.clone() });
    }
    Ok(Named::new().with("gradients", gradients))
}
