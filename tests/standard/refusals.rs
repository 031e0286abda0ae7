//! Bad arguments get an error that names the op and the argument, and never a panic.

use opwright::ops;
use opwright::prelude::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use support::*;

#[test]
fn errors_name_the_op_the_argument_and_the_cause() {
    let (matrix, image) = (counting(&[2, 3]), counting(&[1, 2, 4, 4]));
    let none: [Tensor; 0] = [];
    for (result, message) in [
        (
            ops::add(&matrix, &counting(&[2])),
            "add: argument `y`: shape [2] does not broadcast with [2, 3]",
        ),
        (
            ops::layer_norm(&matrix, Some(&counting(&[5])), None),
            "layer_norm: argument `weight`: expected shape [width], found [5]; `width` is 3 in `x`",
        ),
        (
            ops::softmax::with().axis(2).call(&matrix),
            "softmax: argument `axis`: axis 2 is out of range for rank 2",
        ),
        (
            ops::sum::with().axes(&[1, -1]).call(&matrix),
            "sum: argument `axes`: [1, -1] names axis 1 twice",
        ),
        (ops::concat(&none), "concat: argument `xs`: expected at least one tensor"),
        (
            ops::gelu(&vector(&[1])),
            "gelu: no kernel for int32 on cpu; there are kernels for float16, bfloat16, float32, float64 on cpu",
        ),
        (
            ops::full::with().dtype(DType::U8).call(&[1], 256),
            "full: argument `value`: 256 does not fit uint8",
        ),
        (ops::arange(3, 1), "arange: argument `step`: a step of 1 never leads from 3 to 1"),
        (
            ops::max_pool2d(&image, &[5]),
            "max_pool2d: argument `kernel_size`: the window spans [5, 5], but the padded image is [4, 4]",
        ),
        (
            ops::full::with().place("tpu:0".parse::<Place>().unwrap()).call(&[1], 0),
            "full: there is no back end for `tpu`, only for cpu, cuda, sim; \
             link a crate that has one with `use that_crate as _`",
        ),
        (matrix.narrow(1, 2, 2), "narrow: 2 indices from 2 do not fit axis 1 of size 3"),
    ] {
        assert_eq!(result.unwrap_err().to_string(), message);
    }
}

fn tensors() -> impl Strategy<Value = Tensor> {
    let dtypes = vec![DType::F32, DType::F32, DType::F32, DType::BF16, DType::I64, DType::Bool];
    let dims = prop_oneof![vec(0..4usize, 0..5), vec(1..3usize, 4)];
    (dims, select(dtypes)).prop_map(|(dims, dtype)| Tensor::ones(&dims, dtype).unwrap())
}

proptest! {
    #![proptest_config(seeded(3000, 1))]

    #[test]
    fn any_arguments_give_a_result_or_a_named_error(
        [x, y, z] in [tensors(), tensors(), tensors()],
        axis in prop_oneof![8 => -3..4, 1 => Just(i32::MIN), 1 => Just(i32::MAX)],
        a in vec(prop_oneof![9 => -1..4, 1 => Just(i32::MAX)], 0..3),
        b in vec(0..3i32, 1..3),
        flag: bool,
    ) {
        let sizes: Vec<_> = b.iter().map(|&size| i64::from(size)).collect();
        let optional = flag.then_some(&z);
        let results = [
            ops::r#where(&x, &y, &z),
            ops::add_(&x, &y),
            ops::matmul(&x, &y),
            ops::linear(&x, &y, optional),
            ops::attention::with().causal(flag).call(&x, &y, &y, optional),
            ops::attention(&x, &y, &z, None),
            ops::conv2d::with().strides(&a).padding(&b).groups(axis).call(&x, &y, optional),
            ops::conv2d::with().dilations(&a).call(&x, &y, None),
            ops::max_pool2d::with().strides(&b).call(&x, &a),
            ops::avg_pool2d::with().strides(&a).padding(&b).call(&x, &[2]),
            ops::adaptive_avg_pool2d(&x, &b),
            ops::batch_norm(&x, &y, &y, optional, None),
            ops::layer_norm(&x, optional, None),
            ops::rms_norm(&x, optional),
            ops::log_softmax::with().axis(axis).call(&x),
            ops::mean::with().axes(&a).keepdim(flag).call(&x),
            ops::min::with().axes(&a).call(&x),
            ops::cumsum::with().axis(axis).call(&x),
            ops::argmax::with().axis(axis).keepdim(flag).call(&x),
            ops::topk::with().axis(axis).call(&x, sizes[0]).map(|outputs| outputs.0),
            ops::sort::with().axis(axis).call(&x).map(|outputs| outputs.0),
            ops::concat::with().axis(axis).call(&[&x, &y]),
            ops::stack::with().axis(axis).call(&[&x, &y]),
            ops::split::with().axis(axis).call(&x, &sizes).map(|parts| parts[0].clone()),
            ops::pad::with().mode(if flag { "reflect" } else { "circular" }).call(&x, &a),
            ops::index_select::with().axis(axis).call(&x, &y),
            ops::index_copy_::with().axis(axis).call(&x, &y, &z),
            ops::embedding(&x, &y),
            ops::gather::with().axis(axis).call(&x, &y),
            ops::masked_select(&x, &y),
            ops::nonzero(&x),
            ops::unique(&x).map(|outputs| outputs.0),
            ops::copy_(&x, &y),
        ];
        for error in results.into_iter().filter_map(Result::err) {
            let is_about_dtype = matches!(error.cause(), opwright::Cause::Unsupported(_));
            prop_assert!(error.op().is_some() && (error.argument().is_some() || is_about_dtype), "{error}");
        }
    }
}
