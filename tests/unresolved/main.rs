//! What no single build can see is an error at the call: a name that nothing supplies, or that two
//! crates do. The rival kernel spoils its op for the whole program, so no other test can share this one.

use opwright::prelude::*;
use support::*;

opwright::include_ops!("unresolved");

#[kernel(elementwise, dtypes = [f32])]
fn blend<T: Float>(x: T, y: T, weight: T) -> T {
    x + (y - x) * weight
}

#[kernel(elementwise, implements = custom_ops::ops::extra::affine, dtypes = [f32])]
fn rival<T: Number>(x: T) -> T {
    x
}

#[test]
fn an_interface_says_what_is_missing() {
    let x = counting(&[2]);
    let parts = ["blend: nothing supplies shape rule `blend_meta`", "#[infer_meta]"];
    assert_refused(ops::blend(&x, &x), &parts);
    assert_refused(ops::load("x"), &["load: nothing supplies function `load_file`", "#[function]"]);
}

#[test]
fn two_kernels_for_one_key_are_both_named() {
    let result = custom_ops::ops::extra::affine(&counting(&[2]));
    assert_refused(
        result,
        &[
            "twice for float32 on cpu",
            "custom_ops::negate",
            "unresolved::rival",
            "unresolved/main.rs:",
        ],
    );
}
