//! Training steps, and collectives on NCCL.

use std::sync::Arc;

use opwright::cuda::Nccl;
use opwright::distributed::{current, on_threads, with_communicator};
use opwright::prelude::*;

use super::{gpu, two_gpus, without_fallback};
use opwright_models::train::State;

#[test]
#[ignore = "needs OPWRIGHT_GPU"]
fn a_training_step_has_only_cuda_kernels_and_the_cpus_losses() -> Result<()> {
    let windows =
        Tensor::from_vec((0..65).map(|index: u8| index.wrapping_mul(37) % 11).collect(), &[1, 65])?;
    let losses = |place: Place| {
        let (state, windows) = (State::new(0, place)?, windows.to(place)?);
        let step = opwright::graph::compile(|windows| state.step(windows, 1));
        without_fallback(|| {
            (0..2).map(|_| step.run(&windows)?.to_scalar()).collect::<Result<Vec<f32>>>()
        })
    };
    let (found, expected) = (losses(gpu())?, losses(Place::Cpu)?);
    let is_near = found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-3);
    assert!(is_near, "{found:?} is not {expected:?}");
    Ok(())
}

/// NCCL refuses two ranks on one GPU, so with only one there is only one rank.
#[test]
#[ignore = "needs OPWRIGHT_GPU"]
fn every_scenario_holds_on_nccl() -> Result<()> {
    let mut places = two_gpus().to_vec();
    places.dedup();
    let run = |rank: usize| {
        with_communicator(Arc::new(Nccl::beside(current().unwrap())), || {
            support::scenarios::run_all(places[rank])
        })
    };
    on_threads(places.len(), run).map(drop)
}
