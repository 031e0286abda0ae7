//! Faults with empty, huge and ambiguous shapes, and with bad indices.

use opwright::ops;
use opwright::prelude::*;
use support::*;

#[test]
fn a_product_over_nothing_is_zero_even_in_a_reused_block() -> Result<()> {
    for dtype in DType::ALL.into_iter().skip(1) {
        for (rows, columns) in [(2, 3), (20, 70)] {
            drop(Tensor::ones(&[rows, columns], dtype)?);
            let empty = Tensor::ones(&[rows, 0], dtype)?;
            let product = ops::matmul(&empty, &Tensor::ones(&[0, columns], dtype)?)?;
            assert_eq!(product.dims(), [rows, columns]);
            assert_eq!(numbers(&product), vec![0.0; rows * columns]);
        }
    }
    Ok(())
}

#[test]
fn the_pixels_that_a_grouped_convolution_strides_over_have_no_gradient() -> Result<()> {
    for dtype in [DType::F32, DType::F64, DType::BF16] {
        for (groups, channels) in [(2, 14), (4, 16), (3, 63), (5, 130)] {
            let x = Tensor::ones(&[1, channels, 2, 2], dtype)?;
            let weight = Tensor::ones(&[2 * groups, channels / groups, 1, 1], dtype)?;
            let out_grad = Tensor::ones(&[1, 2 * groups, 1, 1], dtype)?;
            let x_grad =
                ops::conv2d_x_grad(&x, &weight, &out_grad, &[2], &[0], &[1], groups as i32)?;
            assert_eq!(numbers(&x_grad), [2.0, 0.0, 0.0, 0.0].repeat(channels));
        }
    }
    Ok(())
}

#[test]
fn reductions_of_empty_and_rank_zero_tensors() -> Result<()> {
    for dtype in DType::ALL.into_iter().take(10) {
        let empty = Tensor::ones(&[0, 3], dtype)?;
        assert_holds(&ops::sum::with().axes(&[0]).call(&empty)?, &[0.0; 3]);
        assert_eq!(ops::max::with().axes(&[1]).call(&empty)?.dims(), [0]);
        assert_refused(ops::max::with().axes(&[0]).call(&empty), &["max", "axis 0"]);
        assert_refused(ops::min(&empty), &["min", "axis 0"]);
        assert_refused(ops::argmax::with().axis(0).call(&empty), &["argmax", "axis 0"]);

        let index = ops::argmax(&Tensor::ones(&[], dtype)?)?;
        assert_eq!((index.rank(), index.to_scalar::<i64>()?), (0, 0));
    }
    assert_holds(&ops::mean(&counting(&[0]))?, &[f64::NAN]);
    let sums = ops::sum::with().axes(&[1]).call(&counting(&[2, 0, 1025]).flip(0)?)?;
    assert_holds(&sums, &[0.0; 2050]);
    assert_eq!(ops::softmax(&Tensor::zeros(&[1 << 50, 0], DType::F32)?)?.dims(), [1 << 50, 0]);
    Ok(())
}

#[test]
fn a_size_that_overflows_is_an_error_that_names_the_shape() -> Result<()> {
    let one = counting(&[1, 1]);
    let (tall, wide) = (one.expand(&[1 << 32, 1])?, one.expand(&[1, 1 << 32])?);
    for huge in [
        Tensor::zeros(&[1 << 32, 1 << 32], DType::U8),
        ops::full(&[1 << 32, 1 << 32], 0),
        one.expand(&[1 << 32, 1 << 32]),
        one.reshape(&[1 << 32, 1 << 32]),
        ops::add(&tall, &wide),
        ops::matmul(&tall, &wide),
    ] {
        assert_refused(huge, &["[4294967296, 4294967296]", "too large"]);
    }
    let keys = one.expand(&[1 << 50, 1])?;
    assert_refused(ops::attention(&one, &keys, &keys, None), &["attention", "out of memory"]);
    assert_refused(Tensor::zeros(&[1 << 62], DType::F32), &["[4611686018427387904]"]);
    let widened = ops::cast(&vector(&[0u8]).expand(&[1 << 62])?, DType::F32);
    assert_refused(widened, &["cast", "[4611686018427387904]"]);
    assert_refused(ops::relu(&one.expand(&[1 << 30, 1 << 30])?), &["relu", "out of memory"]);
    assert_refused(one.expand(&[1 << 30, 1 << 30])?.to_vec::<f32>(), &["out of memory"]);
    Ok(())
}

#[test]
fn an_index_past_i32_is_kept_whole() -> Result<()> {
    let x = Tensor::zeros(&[(1 << 31) + 1], DType::U8)?;
    x.narrow(0, 1 << 31, 1)?.fill(1)?;
    assert_eq!(ops::argmax(&x)?.to_scalar::<i64>()?, 1 << 31);
    Ok(())
}

#[test]
fn an_axis_of_size_one_does_not_confuse_the_layout() -> Result<()> {
    let both = |x: Tensor| {
        let channels_last = x.permute(&[0, 2, 3, 1]).unwrap().copy().unwrap();
        [x, channels_last.permute(&[0, 3, 1, 2]).unwrap()]
    };
    for x in both(tensor(&[1f32, 2.0, 3.0, 4.0], &[1, 1, 2, 2])) {
        for weight in both(counting(&[2, 1, 2, 2])) {
            assert_holds(&ops::conv2d(&x, &weight, None)?, &[20.0, 60.0]);
        }
    }
    Ok(())
}

#[test]
fn a_bad_index_is_an_error_and_the_next_op_works() -> Result<()> {
    let x = vector(&[5f32, 6.0, 7.0]);
    for dtype in [DType::I8, DType::I32, DType::I64] {
        for bad in [3i64, -1, -4] {
            let index = vector(&[0, bad]).to_dtype(dtype)?;
            for (op, result) in [
                ("index_select", ops::index_select(&x, &index)),
                ("embedding", ops::embedding(&index, &x.unsqueeze(1)?)),
                ("gather", ops::gather(&x, &index)),
                ("index_copy_", ops::index_copy_(&x, &index, &counting(&[2]))),
            ] {
                assert_refused(result, &[op, &format!("index {bad} "), "size 3"]);
            }
        }
    }
    assert_refused(ops::embedding(&vector(&[3]), &counting(&[3, 0])), &["index 3 ", "size 3"]);
    assert_refused(ops::index_select(&x, &vector(&[true])), &["`index`", "integers"]);
    assert_holds(&ops::index_select(&x, &vector(&[2u8, 0]))?, &[7.0, 5.0]);
    Ok(())
}
