//! Faults that other runtimes have shipped, on the GPU's own kernels.

use opwright::prelude::*;
use opwright::{Policy, ops};

use super::{gpu, tensor, vector, without_fallback};
use support::{assert_close, assert_holds, assert_refused};

const FLOATS: [DType; 4] = [DType::F16, DType::BF16, DType::F32, DType::F64];
const NAN: f64 = f64::NAN;
const INFINITY: f64 = f64::INFINITY;

fn counting(dims: &[usize]) -> Tensor {
    support::counting(dims).to(gpu()).unwrap()
}

fn ones(dims: &[usize], dtype: DType) -> Result<Tensor> {
    Tensor::ones(dims, dtype)?.to(gpu())
}

fn bit(exponent: i32) -> f64 {
    2f64.powi(exponent)
}

/// Defines tests that need a GPU, and may not fall back.
macro_rules! on_gpu {
    ($(fn $name:ident() $body:block)*) => {$(
        #[test]
        #[ignore = "needs OPWRIGHT_GPU"]
        fn $name() -> Result<()> {
            without_fallback(|| {
                $body
                Ok(())
            })
        }
    )*};
}

on_gpu! {
    fn a_number_that_goes_along_in_the_launch_is_that_calls_own() {
        for dtype in FLOATS.into_iter().chain([DType::U8, DType::I32, DType::I64]) {
            let x = counting(&[3]).to_dtype(dtype)?;
            for number in [2, 7, 2] {
                let n = number as f64;
                assert_holds(&(&x * number)?, &[0.0, n, 2.0 * n]);
                assert_holds(&((number + 2) - &x)?, &[n + 2.0, n + 1.0, n]);
            }
        }
        let (x, narrow) = (counting(&[2]), ones(&[2], DType::BF16)?);
        for (condition, expected) in [(true, [0.0, 1.0]), (false, [-1.0; 2])] {
            let chosen = ops::r#where(&Tensor::scalar(condition)?, &x, &Tensor::scalar(-1i32)?)?;
            assert_holds(&chosen, &expected);
        }
        // An integer is rounded to bf16 first, as any input of another dtype is.
        assert_holds(&ops::subtract(&Tensor::scalar(257i32)?, &narrow)?, &[255.0; 2]);
        let on_cpu = Tensor::scalar(1f32)?;
        assert_refused(Policy::STRICT.scope(|| ops::add(&x, &on_cpu)), &["change of place"]);
        assert_holds(&Policy::STRICT.scope(|| &x + 1.0)?, &[1.0, 2.0]);
    }

    fn views_are_read_by_their_strides_and_offsets() {
        let index = vector(&[0i64, 1, 2, 1]).slice_axis(0, .., 2)?;
        assert_holds(&ops::index_select(&vector(&[5f32, 6.0, 7.0]), &index)?, &[5.0, 7.0]);

        let (x, weight) = (tensor(&[1f32, 10.0], &[1, 2, 1, 1]), counting(&[2, 4, 1, 1]));
        assert_holds(&ops::conv2d(&x, &weight.narrow(1, 1, 2)?, None)?, &[21.0, 65.0]);

        let repeated = tensor(&[1f32, 2.0, 3.0, 4.0], &[2, 2]).expand(&[2, 2, 2])?;
        let product = ops::matmul(&repeated, &counting(&[2, 2, 2]))?;
        assert_holds(&product, &[4.0, 7.0, 8.0, 15.0, 16.0, 19.0, 36.0, 43.0]);
    }

    fn in_place_acts_as_if_the_inputs_were_copied_first() {
        let a = tensor(&[1f32, 2.0, 5.0, 7.0], &[2, 2]);
        ops::add_(&a, &a.t()?)?;
        assert_holds(&a, &[2.0, 7.0, 7.0, 14.0]);
        let repeated = vector(&[1f32]).expand(&[3])?;
        assert_refused(ops::add_(&repeated, &counting(&[3])), &["add", "`x`", "overlaps itself"]);
    }

    fn in_place_with_mixed_dtypes_lands_in_the_base() {
        let (b, one) = (vector(&[1f32, 2.0, 3.0, 4.0]), vector(&[1f32]));
        assert!(ops::add_(&b.slice(0, 2)?, &vector(&[0.5f64, 0.25]))?.is_shared_with(&b));
        assert_eq!(b.to_vec::<f32>()?, [1.5, 2.25, 3.0, 4.0]);
        assert_holds(&ops::add_(&one, &vector(&[bit(-24) + bit(-50)]))?, &[1.0 + bit(-23)]);
        assert_refused(ops::add_(&vector(&[1i32]), &vector(&[0.5f32])), &["int32", "float32"]);
    }

    fn mixed_dtypes_meet_in_their_promotion() {
        let (real, complex) = (tensor(&[1f64, 2.0], &[1, 2]), tensor(&[c64::I, c64::ONE], &[2, 1]));
        assert_eq!(ops::matmul(&real, &complex)?.to_vec::<c128>()?, [c128::new(2.0, 1.0)]);
        assert_eq!(ops::add(&vector(&[200u8]), &vector(&[-1i8]))?.to_vec::<i16>()?, [199]);
        let halves = ops::add(&vector(&[f16::ONE]), &vector(&[bf16::from_f64(bit(-12))]))?;
        assert_eq!(halves.to_vec::<f32>()?, [1.0 + 2f32.powi(-12)]);
        assert_eq!(ops::add(&vector(&[200u8]), &tensor(&[100], &[]))?.to_vec::<i32>()?, [300]);
    }

    fn casts_saturate_and_round_once() {
        let wild = vector(&[f32::NAN, f32::INFINITY, -3e9, -1.9]);
        assert_eq!(ops::cast(&wild, DType::I32)?.to_vec::<i32>()?, [0, i32::MAX, i32::MIN, -1]);
        assert_holds(&ops::cast(&vector(&[-1f32, 300.0]), DType::U8)?, &[0.0, 255.0]);

        let ties = vector(&[1.0 + bit(-8) as f32, 1.0 + 3.0 * bit(-8) as f32]);
        assert_holds(&ops::cast(&ties, DType::BF16)?, &[1.0, 1.015625]);
        let above_a_tie = vector(&[1.0 + bit(-11) + bit(-30); 2]);
        assert_holds(&ops::cast(&above_a_tie, DType::F16)?, &[1.0009765625; 2]);
        let complex = vector(&[c64::I, c64::ZERO, c64::new(0.5, 0.0)]);
        assert_eq!(ops::cast(&complex, DType::Bool)?.to_vec::<bool>()?, [true, false, true]);
    }

    fn no_comparison_swallows_nan() {
        for dtype in FLOATS {
            let x = vector(&[1.0, NAN, 3.0, NAN]).to_dtype(dtype)?;
            assert_holds(&ops::max(&x)?, &[NAN]);
            assert_holds(&ops::argmax(&x)?, &[1.0]);
            assert_holds(&ops::relu(&x)?, &[1.0, NAN, 3.0, NAN]);
            let image = tensor(&[1.0, NAN, 3.0, 2.0], &[1, 1, 2, 2]).to_dtype(dtype)?;
            assert_holds(&ops::max_pool2d(&image, &[2])?, &[NAN]);
        }
    }

    fn softmax_handles_infinities_row_by_row() {
        let rows = [[-INFINITY, 0.0, 0.0], [-INFINITY; 3], [1000.0, 1000.0, -INFINITY]];
        for dtype in FLOATS {
            let x = tensor(rows.as_flattened(), &[3, 3]).to_dtype(dtype)?;
            assert_holds(&ops::softmax(&x)?, &[0.0, 0.5, 0.5, NAN, NAN, NAN, 0.5, 0.5, 0.0]);
        }
    }

    fn layer_norm_is_accurate_far_from_zero() {
        for repeats in [1, 2500] {
            let x = vector(&[10000f32, 10001.0, 10002.0, 10003.0].repeat(repeats));
            let expected = [-1.34164, -0.44721, 0.44721, 1.34164].repeat(repeats);
            assert_close(&ops::layer_norm(&x, None, None)?, &expected, 1e-4);
        }
    }

    fn long_sums_neither_stall_nor_overflow() {
        assert_holds(&ops::sum(&ones(&[4096], DType::F16)?)?, &[4096.0]);
        assert_holds(&ops::mean(&vector(&[f16::from_f32(60000.0); 2]))?, &[60000.0]);
        let tall = ones(&[20_000_000, 2], DType::F32)?;
        assert_holds(&ops::sum::with().axes(&[0]).call(&tall)?, &[2e7, 2e7]);
    }

    fn empty_and_rank_zero_tensors() {
        drop(ones(&[2, 3], DType::F32)?);
        assert_holds(&ops::matmul(&counting(&[2, 0]), &counting(&[0, 3]))?, &[0.0; 6]);
        let empty = counting(&[0, 3]);
        assert_holds(&ops::sum::with().axes(&[0]).call(&empty)?, &[0.0; 3]);
        assert_eq!(ops::max::with().axes(&[1]).call(&empty)?.dims(), [0]);
        assert_refused(ops::max::with().axes(&[0]).call(&empty), &["max", "axis 0"]);
        let index = ops::argmax(&counting(&[]))?;
        assert_eq!((index.rank(), index.to_scalar::<i64>()?), (0, 0));
    }

    fn a_size_that_overflows_is_an_error() {
        let full = |dims| ops::full::with().place(gpu()).call(dims, 0.0);
        assert_refused(full(&[1 << 32, 1 << 32]), &["[4294967296, 4294967296]", "too large"]);
        assert_refused(full(&[1 << 50]), &["out of memory on cuda"]);
    }

    fn an_axis_of_size_one_does_not_confuse_the_layout() {
        let both = |x: Tensor| Ok::<_, Error>([x.permute(&[0, 2, 3, 1])?.copy()?.permute(&[0, 3, 1, 2])?, x]);
        for x in both(tensor(&[1f32, 2.0, 3.0, 4.0], &[1, 1, 2, 2]))? {
            for weight in both(counting(&[2, 1, 2, 2]))? {
                assert_holds(&ops::conv2d(&x, &weight, None)?, &[20.0, 60.0]);
            }
        }
    }

    fn a_bad_index_is_an_error_and_the_next_op_works() {
        let x = vector(&[5f32, 6.0, 7.0]);
        for bad in [3i64, -1, -4] {
            let index = vector(&[0, bad]);
            for (op, queued) in [
                ("index_select", ops::index_select(&x, &index)?),
                ("embedding", ops::embedding(&index, &x.unsqueeze(1)?)?),
                ("gather", ops::gather(&x, &index)?),
                ("index_copy_", ops::index_copy_(&x.copy()?, &index, &counting(&[2]))?),
            ] {
                let parts = [op, &format!("index {bad} "), "size 3"];
                assert_refused(ops::neg(&queued)?.to_vec::<f32>(), &parts);
            }
        }
        assert_holds(&ops::index_select(&x, &vector(&[2i64, 0]))?, &[7.0, 5.0]);
    }

    fn tf32_is_off_unless_the_policy_allows_it() {
        // TF32 has no room for this last bit. Large operands make sure that tensor cores would serve.
        let x = (&ones(&[64, 64, 4, 4], DType::F32)? * (1.0 + bit(-16)))?;
        let (weight, rows) = (ones(&[64, 64, 1, 1], DType::F32)?, x.reshape(&[1024, 64])?);
        let products = || Ok::<_, Error>([ops::linear(&rows, &weight.flatten(1, 3)?, None)?, ops::conv2d(&x, &weight, None)?]);
        products()?.iter().for_each(|exact| assert_holds(exact, &vec![64.0 + bit(-10); 65536]));
        let allowed = Policy::current().allow_tf32(true).scope(products)?;
        // A GPU is only allowed to round, where the stand-ins always do.
        let room = if std::env::var_os("OPWRIGHT_STAND_INS").is_some() { 0.0 } else { bit(-10) };
        allowed.iter().for_each(|rounded| assert_close(rounded, &vec![64.0; 65536], room));
    }

    fn attention_keeps_the_small_weights_of_a_long_row() {
        let half = |values: Vec<f32>| tensor(&values, &[values.len(), 1]).to_dtype(DType::F16);
        let column = |first: f32, others: f32| half([vec![first], vec![others; 4095]].concat());
        let attended = ops::attention(&half(vec![1.0])?, &column(17.5, 0.0)?, &column(0.0, 1.0)?, None)?;
        assert_close(&attended, &[4095.0 / (4095.0 + 17.5f64.exp())], 2e-7);
    }
}
