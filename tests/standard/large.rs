//! Tuned kernels against the reference ones, at sizes that span several blocks, tiles and threads,
//! and with mixed dtypes. The samples in the spec are too small for those.

use opwright::kernel::Tier;
use opwright::prelude::*;
use opwright::testing::tolerance;
use opwright::{Policy, ops, profile, random};
use support::*;

fn noise(dims: &[i64], dtype: DType) -> Tensor {
    let seed = dims.iter().sum::<i64>() as u64;
    random::with_seed(seed, || ops::normal::with().dtype(dtype).call(dims)).unwrap()
}

#[track_caller]
fn assert_tuned_agrees(call: impl Fn() -> Result<Tensor>) {
    let reference = Policy::PERMISSIVE.highest_tier(Tier::Reference).scope(&call).unwrap();
    let (tuned, expected) = (call().unwrap(), numbers(&reference));
    assert_eq!(tuned.meta(), reference.meta());
    let largest = expected.iter().fold(0.0, |largest: f64, value| largest.max(value.abs()));
    assert_close(&tuned, &expected, tolerance(tuned.dtype()) * largest);
}

#[test]
fn products() {
    for (left, right) in [
        (DType::F32, DType::F32),
        (DType::F64, DType::F64),
        (DType::F32, DType::BF16),
        (DType::F16, DType::F16),
        (DType::BF16, DType::F64),
    ] {
        for [rows, depth, columns] in
            [[1, 1600, 131], [3, 77, 200], [7, 1600, 70], [203, 33, 65], [50, 20, 1]]
        {
            let x = noise(&[rows, depth], left);
            let (weight, bias) = (noise(&[columns, depth], right), noise(&[columns], right));
            assert_tuned_agrees(|| ops::linear(&x, &weight, Some(&bias)));
            assert_tuned_agrees(|| ops::matmul(&x, &weight.t()?.contiguous()?));
        }
    }
    assert_tuned_agrees(|| {
        ops::matmul(&noise(&[5, 3, 30, 40], DType::F32), &noise(&[3, 40, 50], DType::F32))
    });
}

#[test]
fn a_narrow_weight_is_read_as_it_is() -> Result<()> {
    let (x, weight) = (noise(&[1, 64], DType::F32), noise(&[32, 64], DType::BF16));
    let (result, profile) = profile::record(|| ops::linear(&x, &weight, None));
    assert_eq!((result?.dtype(), profile.conversions()), (DType::F32, &[][..]));
    Ok(())
}

#[test]
fn convolutions() {
    for dtype in [DType::F32, DType::F16] {
        for (x, weight, stride, padding, groups) in [
            ([1, 3, 41, 37], [20, 3, 7, 7], 2, 3, 1),
            ([2, 100, 5, 4], [70, 100, 3, 3], 1, 1, 1),
            ([1, 40, 15, 15], [33, 40, 1, 1], 2, 0, 1),
            ([1, 12, 9, 9], [144, 4, 3, 3], 1, 1, 3),
            ([2, 37, 20, 20], [37, 1, 3, 3], 1, 1, 37),
        ] {
            let (x, bias, weight) =
                (noise(&x, dtype), noise(&weight[..1], dtype), noise(&weight, dtype));
            assert_tuned_agrees(|| {
                let conv = ops::conv2d::with().groups(groups);
                conv.strides(&[stride]).padding(&[padding]).call(&x, &weight, Some(&bias))
            });
        }
    }
}

#[test]
fn attention() {
    let q = noise(&[2, 4, 90, 8], DType::F32);
    let (k, v) = (noise(&[2, 2, 800, 8], DType::BF16), noise(&[2, 2, 800, 5], DType::F32));
    let hidden_rows =
        ops::greater_than(&noise(&[90, 1], DType::F32), &Tensor::scalar(0f32).unwrap()).unwrap();
    for (causal, mask) in
        [(false, None), (true, Some(&hidden_rows)), (false, Some(&noise(&[4, 1, 800], DType::F32)))]
    {
        assert_tuned_agrees(|| ops::attention::with().causal(causal).call(&q, &k, &v, mask));
    }
}

#[test]
fn reductions_and_norms() -> Result<()> {
    for x in [
        noise(&[3, 70, 33, 29], DType::F32),
        noise(&[3, 70, 33, 29], DType::BF16).to_layout(Layout::ChannelsLast)?,
    ] {
        for axes in [&[][..], &[0], &[1], &[2, 3], &[0, 3]] {
            assert_tuned_agrees(|| ops::sum::with().axes(axes).call(&x));
            assert_tuned_agrees(|| ops::max::with().axes(axes).call(&x));
        }
        let (statistic, rows) = (ops::exp(&noise(&[70], DType::F32))?, x.reshape(&[30, 6699])?);
        assert_tuned_agrees(|| ops::batch_norm(&x, &statistic, &statistic, Some(&statistic), None));
        assert_tuned_agrees(|| ops::max_pool2d::with().padding(&[1]).call(&x, &[3]));
        assert_tuned_agrees(|| ops::softmax::with().axis(1).call(&x));
        assert_tuned_agrees(|| ops::log_softmax(&rows));
        assert_tuned_agrees(|| ops::layer_norm(&rows, None, Some(&noise(&[6699], DType::F32))));
        assert_tuned_agrees(|| ops::rms_norm(&rows, Some(&noise(&[6699], DType::BF16))));
    }
    Ok(())
}

#[test]
fn topk_of_a_long_lane() -> Result<()> {
    // 7919 is prime, so this is 0 to 19,999 in another order.
    let shuffled: Vec<i32> = (0..20_000).map(|index| index * 7919 % 20_000).collect();
    for k in [3, 5000] {
        let (values, indices) = ops::topk(&vector(&shuffled), k.into())?;
        assert!(values.to_vec::<i32>()?.into_iter().eq((20_000 - k..20_000).rev()));
        assert_eq!(numbers(&ops::index_select(&vector(&shuffled), &indices)?), numbers(&values));
    }
    Ok(())
}

/// A call on millions of elements runs as a native loop where it can, and one on a part of them as compiled code.
#[test]
fn a_large_elementwise_call_has_the_bits_of_its_parts() -> Result<()> {
    type Call = fn(&Tensor, &Tensor) -> Result<Tensor>;
    let calls: [Call; 7] = [
        |x, y| ops::swiglu(x, y),
        |x, _| ops::exp(x),
        |x, y| ops::maximum(x, y),
        |x, y| ops::divide(x, &y.narrow(1, 0, 1)?),
        |x, y| ops::less_than(x, y),
        |x, y| ops::r#where(&ops::less_than(x, y)?, x, y),
        |x, y| {
            let sum = x.detach()?;
            ops::add_(&sum, y)?;
            Ok(sum)
        },
    ];
    let (rows, part) = (3200, 1600);
    let special = [0.0, -0.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, 1e-40, -100.0, 100.0];
    let special = Tensor::from_vec(special.repeat(rows), &[rows, special.len()])?;
    for (dtype, width) in
        [(DType::F32, 1000), (DType::F32, 1003), (DType::BF16, 1003), (DType::F16, 992)]
    {
        let usual = noise(&[rows as i64, width - 8], DType::F32);
        let x = ops::concat::with().axis(1).call(&[usual, special.clone()])?.to_dtype(dtype)?;
        let y = noise(&[rows as i64, width], dtype);
        for (index, call) in calls.iter().enumerate() {
            let whole = call(&x, &y)?;
            for first in (0..rows).step_by(part) {
                let rows_of = |it: &Tensor| it.narrow(0, first, part);
                let expected = call(&rows_of(&x)?, &rows_of(&y)?)?;
                assert_identical(&rows_of(&whole)?, &expected, &format!("call {index} in {dtype}"));
            }
        }
    }
    Ok(())
}

/// A short call computes its results, and a long one looks them up.
#[test]
fn a_function_of_a_16_bit_float_has_the_same_bits_at_any_length() -> Result<()> {
    type Function = fn(&Tensor) -> Result<Tensor>;
    let functions: [[Function; 2]; 3] =
        [[ops::gelu, ops::gelu_], [ops::sin, ops::sin_], [ops::log, ops::log_]];
    let halves: Vec<_> = (0..=u16::MAX).rev().map(f16::from_bits).collect();
    let brains: Vec<_> = (0..=u16::MAX).rev().map(bf16::from_bits).collect();
    for all in [tensor(&halves, &[16, 4096]), tensor(&brains, &[16, 4096])] {
        for [function, in_place] in functions {
            let rows =
                (0..16).map(|row| function(&all.select(0, row)?)).collect::<Result<Vec<_>>>()?;
            let expected = ops::stack(&rows.iter().collect::<Vec<_>>())?;
            assert_identical(&function(&all)?, &expected, "into a new tensor");
            assert_identical(&function(&all.t()?)?, &expected.t()?, "transposed");
            assert_identical(&function(&all.flip(0)?)?, &expected.flip(0)?, "reversed");
            assert_identical(&in_place(&all.copy()?)?, &expected, "in place");
            let odd = |it: &Tensor| it.flatten(0, 1)?.narrow(0, 2, 40_003)?.unsqueeze(0);
            assert_identical(&function(&odd(&all)?)?, &odd(&expected)?, "of an odd length");
        }
    }
    Ok(())
}
