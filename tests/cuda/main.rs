//! The CUDA back end. `stand-ins/run` sets the variables that these tests need, and `pack` takes
//! those of `gpu` to real hardware.

mod gpu;
mod kernels;
mod nvrtc;
mod stand_ins;

opwright::include_ops!("cuda");
opwright::test_ops!("cuda");

/// The generated tests of the models' own ops, so that `pack` carries them to a GPU too.
mod model_ops {
    use opwright_models::ops;

    opwright::test_ops!("models");
}
