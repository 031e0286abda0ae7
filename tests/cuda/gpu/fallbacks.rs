//! No dense standard op leaves the GPU. The spec lists the ops, so a new one is held to that too.

use opwright::ops;

use super::gpu;

opwright::__private::ops_under_test!("standard");

/// These take dense tensors, but give sparse ones or work on sequences.
const ON_THE_CPU: [&str; 4] =
    ["sequence_pool", "to_selected_rows", "to_sparse_coo", "to_sparse_csr"];

#[test]
#[ignore = "needs OPWRIGHT_GPU"]
fn no_dense_op_or_gradient_falls_back_in_any_float_dtype() {
    let mut wrong = Vec::new();
    for tested in op_tests::__UNDER_TEST.iter().map(|tested| tested()) {
        let fallbacks = tested.fallbacks(gpu()).unwrap();
        if fallbacks.is_empty() == ON_THE_CPU.contains(&tested.name) {
            wrong.push(format!("{}: {fallbacks:?}", tested.name));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
