//! Faults of promotion, casts and rounding that other runtimes have shipped.

use opwright::kernel::Tier;
use opwright::prelude::*;
use opwright::{Policy, ops};
use support::*;

const FLOATS: [DType; 4] = [DType::F16, DType::BF16, DType::F32, DType::F64];
const NAN: f64 = f64::NAN;
const INFINITY: f64 = f64::INFINITY;

/// Runs `test` with each float dtype, on the reference kernels and on the tuned ones.
fn for_each_float_kernel(test: impl Fn(DType) -> Result<()>) -> Result<()> {
    [Tier::Reference, Tier::Vendor].into_iter().try_for_each(|tier| {
        Policy::PERMISSIVE.highest_tier(tier).scope(|| FLOATS.into_iter().try_for_each(&test))
    })
}

#[test]
fn mixed_dtypes_meet_in_their_promotion() -> Result<()> {
    let product =
        ops::matmul(&tensor(&[1f64, 2.0], &[1, 2]), &tensor(&[c64::I, c64::ONE], &[2, 1]))?;
    assert_eq!(product.to_vec::<c128>()?, [c128::new(2.0, 1.0)]);
    assert_eq!(ops::add(&vector(&[200u8]), &vector(&[-1i8]))?.to_vec::<i16>()?, [199]);
    let halves = ops::add(&vector(&[f16::ONE]), &vector(&[bf16::from_f32(2f32.powi(-12))]))?;
    assert_eq!(halves.to_vec::<f32>()?, [1.0 + 2f32.powi(-12)]);
    assert_eq!(ops::add(&vector(&[200u8]), &Tensor::scalar(100i32)?)?.to_vec::<i32>()?, [300]);
    Ok(())
}

#[test]
fn promotion_has_no_holes() -> Result<()> {
    type Op = fn(&Tensor, &Tensor) -> Result<Tensor>;
    let products: [(Op, f64); 6] = [
        (ops::multiply, 1.0),
        (ops::matmul, 1.0),
        (|x, y| ops::linear(x, y, None), 1.0),
        (|x, y| ops::conv2d(&x.expand(&[1; 4])?, &y.expand(&[1; 4])?, None), 1.0),
        (|x, y| ops::concat(&[x, y])?.select(0, 1), 1.0),
        (|x, y| ops::r#where(&Tensor::scalar(false)?, x, y), 1.0),
    ];
    for a in DType::ALL {
        for b in DType::ALL.into_iter().filter(|&b| a.promote(b) != DType::Bool) {
            let (x, y) = (Tensor::ones(&[1, 1], a)?, Tensor::ones(&[1, 1], b)?);
            for (op, expected) in products {
                let result = op(&x, &y)?;
                assert_eq!(result.dtype(), a.promote(b), "{a} with {b}");
                assert_eq!(numbers(&result), [expected], "{a} with {b}");
            }
        }
    }
    assert_eq!(ops::divide(&vector(&[1i64]), &vector(&[2u8]))?.to_vec::<f32>()?, [0.5]);
    assert_eq!(ops::sqrt(&vector(&[9i8]))?.to_vec::<f32>()?, [3.0]);
    Ok(())
}

#[test]
fn float_to_integer_truncates_and_saturates() -> Result<()> {
    let limits = [
        (DType::U8, 0, 255),
        (DType::I8, -128, 127),
        (DType::I16, -32768, 32767),
        (DType::I32, -(1 << 31), (1 << 31) - 1),
        (DType::I64, i64::MIN, i64::MAX),
    ];
    for from in FLOATS {
        // Long enough for whole vectors and a remainder.
        let x = vector(&[NAN, INFINITY, -3e19, -1.9, 2.9].repeat(21)).to_dtype(from)?;
        for (to, low, high) in limits {
            let found = ops::cast(&x, to)?.to_dtype(DType::I64)?.to_vec::<i64>()?;
            assert_eq!(found, [0, high, low, low.max(-1), 2].repeat(21), "{from} to {to}");
        }
    }
    assert_eq!(ops::cast(&vector(&[-1f32, 300.0]), DType::U8)?.to_vec::<u8>()?, [0, 255]);
    assert_eq!(ops::cast(&vector(&[-1i32, 300]), DType::U8)?.to_vec::<u8>()?, [255, 44]);
    Ok(())
}

#[test]
fn narrowing_rounds_once_to_nearest_even() -> Result<()> {
    let bit = |exponent| 2f64.powi(exponent);
    let ties = vector(&[1.0 + bit(-8), 1.0 + 3.0 * bit(-8)]).to_dtype(DType::F32)?;
    assert_holds(&ops::cast(&ties, DType::BF16)?, &[1.0, 1.015625]);
    assert_holds(&ops::cast(&vector(&[1.0 + bit(-11) + bit(-30)]), DType::F16)?, &[1.0009765625]);
    let complex = vector(&[c64::I, c64::ZERO, c64::new(0.5, 0.0)]);
    assert_eq!(ops::cast(&complex, DType::Bool)?.to_vec::<bool>()?, [true, false, true]);
    Ok(())
}

/// Every tie between two 16-bit floats and the `f32` on either side, against the `half` crate.
#[test]
fn vector_casts_of_f32_agree_with_scalar_ones() -> Result<()> {
    let bits = (0..1u32 << 20)
        .flat_map(|high| [(high << 12).wrapping_sub(1), high << 12, (high << 12) + 1]);
    let values: Vec<_> = bits.map(f32::from_bits).collect();
    let expected =
        |round: fn(f32) -> f64| values.iter().map(|&value| round(value)).collect::<Vec<_>>();
    let round_trip = |dtype| vector(&values).to_dtype(dtype)?.to_dtype(DType::F32);
    let halves = expected(|value| f16::from_f32_const(value).to_f64_const());
    assert_holds(&round_trip(DType::F16)?, &halves);
    let bfloats = expected(|value| bf16::from_f32_const(value).to_f64_const());
    assert_holds(&round_trip(DType::BF16)?, &bfloats);
    Ok(())
}

#[test]
fn no_comparison_swallows_nan_wherever_it_stands() -> Result<()> {
    for_each_float_kernel(|dtype| {
        for position in [0, 1, 31, 32, 69] {
            let mut values = vec![1.0; 70];
            values[position] = NAN;
            let x = vector(&values).to_dtype(dtype)?;
            let two = Tensor::ones(&[], dtype)?;
            for kept in [
                ops::relu(&x),
                ops::maximum(&x, &two),
                ops::maximum(&two, &x),
                ops::minimum(&two, &x),
                ops::clip(&x, 0.0, 1.0),
            ] {
                assert_holds(&kept?, &values);
            }
            for reduced in
                [ops::max(&x), ops::min(&x), ops::max_pool2d(&x.reshape(&[1, 1, 7, 10])?, &[7, 10])]
            {
                assert_holds(&reduced?, &[NAN]);
            }
            assert_holds(&ops::argmax(&x)?, &[position as f64]);
            assert_holds(&ops::topk(&x, 1)?.1, &[position as f64]);
        }
        Ok(())
    })
}

#[test]
fn softmax_handles_infinities_row_by_row_on_any_axis() -> Result<()> {
    for_each_float_kernel(|dtype| {
        let rows = [[-INFINITY, 0.0, 0.0], [-INFINITY; 3], [1000.0, 1000.0, -INFINITY]];
        let x = tensor(rows.as_flattened(), &[3, 3]).to_dtype(dtype)?;
        let expected = [0.0, 0.5, 0.5, NAN, NAN, NAN, 0.5, 0.5, 0.0];
        assert_holds(&ops::softmax(&x)?, &expected);
        assert_holds(&ops::softmax::with().axis(0).call(&x.t()?)?.t()?, &expected);
        Ok(())
    })
}

#[test]
fn layer_norm_is_accurate_far_from_zero() -> Result<()> {
    for (mean, repeats) in [(1e4, 1), (1e4, 257), (1e6, 2500)] {
        let x = vector(&[mean, mean + 1.0, mean + 2.0, mean + 3.0].repeat(repeats))
            .to_dtype(DType::F32)?;
        let expected = [-1.34164, -0.44721, 0.44721, 1.34164].repeat(repeats);
        assert_close(&ops::layer_norm(&x, None, None)?, &expected, 1e-4);
    }
    Ok(())
}

#[test]
fn long_sums_neither_stall_nor_overflow() -> Result<()> {
    for_each_float_kernel(|dtype| {
        let ones = Tensor::ones(&[4096], dtype)?;
        let image = ones.reshape(&[1, 1, 64, 64])?;
        for total in [
            ops::sum(&ones),
            ops::matmul(&ones, &ones),
            ops::cumsum(&ones)?.select(0, 4095),
            ops::conv2d(&image, &image, None),
        ] {
            assert_holds(&total?, &[4096.0]);
        }
        let large = ops::full::with().dtype(dtype).call(&[1, 1, 1, 2], 59904)?;
        for mean in [ops::mean(&large), ops::avg_pool2d(&large, &[1, 2])] {
            assert_holds(&mean?, &[59904.0]);
        }
        Ok(())
    })?;
    assert_holds(&ops::mean(&vector(&[f16::from_f32(60000.0); 2]))?, &[60000.0]);
    let columns = ops::sum::with().axes(&[0]).call(&Tensor::ones(&[20_000_000, 2], DType::F32)?)?;
    assert_holds(&columns, &[2e7, 2e7]);
    assert_eq!(ops::sum(&vector(&[255u8; 300]))?.to_scalar::<i64>()?, 76500);
    Ok(())
}

#[test]
fn integers_wrap() -> Result<()> {
    assert_eq!(ops::add(&vector(&[i32::MAX]), &vector(&[1]))?.to_vec::<i32>()?, [i32::MIN]);
    assert_eq!(ops::abs(&vector(&[i8::MIN]))?.to_vec::<i8>()?, [i8::MIN]);
    let powers = ops::pow(&vector(&[2u8, 3]), &vector(&[8u8, 6]))?.to_vec::<u8>()?;
    assert_eq!(powers, [0, (729 % 256) as u8]);
    assert_eq!(ops::pow(&vector(&[-1i64, 2, 0]), &vector(&[-3i64]))?.to_vec::<i64>()?, [-1, 0, 0]);
    Ok(())
}

#[test]
fn complex_quotients_survive_large_and_small_parts() -> Result<()> {
    let quotient = |a: c64, b: c64| ops::divide(&vector(&[a]), &vector(&[b]))?.to_scalar::<c64>();
    for size in [2f32.powi(70), 2f32.powi(-80)] {
        assert_eq!(quotient(c64::new(size, 0.0), c64::new(size, size))?, c64::new(0.5, -0.5));
        assert_eq!(quotient(c64::new(size, 0.0), c64::new(0.0, size))?, -c64::I);
        let reciprocal = ops::reciprocal(&vector(&[c64::new(size, size)]))?.to_scalar::<c64>()?;
        assert_eq!(reciprocal, c64::new(0.5, -0.5) / size);
    }
    assert_eq!(ops::sigmoid(&vector(&[c64::new(-100.0, 0.0)]))?.to_scalar::<c64>()?, c64::ZERO);
    Ok(())
}

#[test]
fn an_integer_operand_is_rounded_to_the_promoted_dtype_by_every_kernel() -> Result<()> {
    let (x, one) = (tensor(&[2049], &[1, 1]), tensor(&[f16::ONE], &[1, 1]));
    for tier in [Tier::Reference, Tier::Tuned] {
        let linear = || ops::linear(&x, &one, Some(&vector(&[-2048])));
        assert_holds(&Policy::PERMISSIVE.highest_tier(tier).scope(linear)?, &[0.0]);
    }
    Ok(())
}
