//! What no single build can see is an error at the call: a name that nothing supplies, or that two
//! crates do.

#[path = "../../support/tensors.rs"]
mod support;

use opwright::prelude::*;
use support::*;

opwright::include_ops!("interface");

#[kernel(elementwise, dtypes = [f32])]
fn blend<T: Float>(x: T, y: T, weight: T) -> T {
    x + (y - x) * weight
}

#[kernel(elementwise, implements = opwright_custom_op_tests::ops::extra::affine, dtypes = [f32])]
fn rival<T: Number>(x: T) -> T {
    x
}

#[test]
fn an_interface_says_what_is_missing() {
    let x = counting(&[2]);
    assert_refused(
        ops::blend(&x, &x),
        &["blend: nothing supplies shape rule `blend_meta`", "#[infer_meta]"],
    );
    assert_refused(ops::load("x"), &["load: nothing supplies function `load_file`", "#[function]"]);
}

#[test]
fn two_kernels_for_one_key_are_both_named() {
    let result = opwright_custom_op_tests::ops::extra::affine(&counting(&[2]));
    assert_refused(
        result,
        &[
            "twice for float32 on cpu",
            "opwright_custom_op_tests::negate",
            "unresolved::rival",
            "unresolved.rs:",
        ],
    );
}
