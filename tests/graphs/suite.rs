//! Graphs, on the CPU and on `sim`. The tests of CUDA run those of `anywhere` too.

/// Defines tests, each of which gets two devices with random delays.
macro_rules! on_devices {
    ($(fn $name:ident($places:pat) $body:block)*) => {$(
        #[test]
        fn $name() -> Result<()> {
            let sims = crate::two_sims();
            let $places = sims.map(opwright::sim::Sim::place);
            $body
            assert_eq!(sims.map(opwright::sim::Sim::races), [[], []]);
            Ok(())
        }
    )*};
}

mod anywhere;
mod cache;
mod capture;
mod growth;
mod kernels;
mod packed;
mod passes;
mod sim;
#[path = "../support/tensors.rs"]
mod support;

use std::time::Duration;

use opwright::sim::Sim;

opwright::include_ops!();
opwright::test_ops!();

const RANDOM_GRAPHS: u64 = 1000;

fn two_sims() -> [&'static Sim; 2] {
    [1, 2].map(|seed| {
        Sim::fresh().inspect(|sim| sim.set_random_delay(Duration::from_micros(40), seed)).unwrap()
    })
}
