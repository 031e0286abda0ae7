//! The CUDA back end. `stand-ins/run` sets the variables that these tests need, and `pack` takes
//! those of `gpu` to real hardware.

#[path = "../../../examples/generate/model.rs"]
#[expect(dead_code, reason = "the end of a text does not matter here")]
mod decoder;
#[path = "../../../examples/embed/model.rs"]
mod encoder;
#[path = "../../../examples/train/model.rs"]
mod model;
#[path = "../../../examples/resnet/model.rs"]
mod resnet;
#[path = "../../../examples/generate/rotary.rs"]
mod rotary;
#[path = "../../../examples/support/runner.rs"]
mod runner;
#[path = "../../training/scenarios.rs"]
mod scenarios;
#[path = "../../../examples/train/state.rs"]
#[expect(dead_code, reason = "nothing is saved")]
mod state;
#[path = "../../support/tensors.rs"]
mod support;
#[path = "../../../examples/support/weights.rs"]
mod weights;

mod gpu;
mod kernels;
mod nvrtc;
mod stand_ins;

opwright::include_ops!();
opwright::test_ops!();

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} must be set"))
}
