//! What holds on every device.

/// Defines each test twice: in `sim` for two simulated devices with random delays, and in `gpu` for two GPUs.
macro_rules! on_devices {
    ($(fn $name:ident($places:pat) $body:block)*) => {
        $(fn $name($places: [Place; 2]) -> Result<()> {
            $body
            Ok(())
        })*

        mod sim {$(
            #[test]
            fn $name() -> opwright::Result<()> {
                crate::anywhere::on_two_sims(super::$name)
            }
        )*}

        mod gpu {$(
            #[test]
            #[ignore = "needs OPWRIGHT_GPU"]
            fn $name() -> opwright::Result<()> {
                super::$name(support::two_gpus())
            }
        )*}
    };
}

mod addresses;
mod failures;
mod fetch;
mod random_graphs;
mod replay;
mod streams;

use std::time::Duration;

use opwright::Value;
use opwright::prelude::*;
use opwright::sim::Sim;

fn on_two_sims(test: fn([Place; 2]) -> Result<()>) -> Result<()> {
    let sims = [Sim::fresh()?, Sim::fresh()?];
    for (seed, sim) in (1..).zip(sims) {
        sim.set_random_delay(Duration::from_micros(40), seed);
    }
    test(sims.map(Sim::place))?;
    assert_eq!(sims.map(Sim::races), [[], []]);
    Ok(())
}

#[kernel(elementwise, dtypes = [i32, f32])]
fn library_double<T: Number>(x: T) -> T {
    x + x
}

fn on<T: Value>(place: Place, values: &[T], dims: &[usize]) -> Tensor {
    support::tensor(values, dims).to(place).unwrap()
}

fn pair(place: Place, values: [f32; 2]) -> Tensor {
    on(place, &values, &[2])
}
