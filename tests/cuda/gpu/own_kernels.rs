//! A user's kernels: element-wise, and in CUDA C.

use opwright::prelude::*;

use super::{gpu, tensor, vector, without_fallback};
use crate::ops;
use support::{assert_holds, assert_refused};

#[test]
#[ignore = "needs OPWRIGHT_GPU"]
fn an_elementwise_op_needs_no_line_of_cuda() -> Result<()> {
    without_fallback(|| {
        let (x, gate) = (tensor(&[1.0f32, -2.0, 3.0, -4.0], &[2, 2]), vector(&[2.0f64, 1.0]));
        let y = ops::leaky_gate(&x.transpose(0, 1)?, &gate)?;
        assert_eq!((y.place()?, y.to_vec::<f64>()?), (gpu(), vec![2.0, 3.0, -1.0, -1.0]));
        assert_holds(&ops::leaky_gate::with().slope(0.5).call(&x, &gate)?, &[2.0, -1.0, 6.0, -2.0]);
        Ok(())
    })
}

#[test]
#[ignore = "needs OPWRIGHT_GPU"]
fn a_function_that_disagrees_with_its_arguments_is_an_error_and_the_next_call_works() -> Result<()>
{
    let x = vector(&[7f32]);
    for function in ["takes_doubles", "writes_its_input", "absent"] {
        assert_refused(ops::misbehave(&x, function), &["misbehave", "does not compile", function]);
    }
    for threads in [0, 1025] {
        let launched = ops::misbehave::with().threads(threads).call(&x, "copy");
        assert_refused(launched, &["misbehave", "cannot launch"]);
    }
    assert_holds(&ops::misbehave(&x, "copy")?, &[7.0]);
    Ok(())
}

#[test]
#[ignore = "needs OPWRIGHT_GPU"]
fn a_graph_keeps_no_address_of_an_input_that_shares_its_allocation() -> Result<()> {
    support::process::alone(|| {
        // The inputs are cut from this one, so none of those that are used starts its allocation.
        drop(vector(&[0f32; 4096]));
        let inputs: Vec<_> = (0..8u8).map(|value| vector(&[f32::from(value); 4])).collect();
        let graph = opwright::graph::compile(|x: &Tensor| ops::first_by_address(x)? * 2.0);
        for (value, input) in (0..).zip(&inputs).skip(1) {
            assert_holds(&graph.run(input)?, &[f64::from(2 * value)]);
        }
        Ok(())
    })
}
