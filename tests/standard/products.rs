//! Products, convolutions and attention at sizes that reach each way in which the CPU computes them.
//!
//! The operands are small whole numbers, so every sum is exact in any order, and is rounded only to the result's dtype.

use opwright::autograd::Tape;
use opwright::ops::{self, packed};
use opwright::prelude::*;
use proptest::prelude::*;
use proptest::sample::select;
use support::*;

const FLOATS: [DType; 4] = [DType::F16, DType::BF16, DType::F32, DType::F64];

/// Whole numbers from -2 to 2, which differ with `salt`.
fn whole(dims: &[usize], dtype: DType, salt: usize) -> Tensor {
    let value = |at: usize| ((at + salt).wrapping_mul(0x9e37_79b9) >> 13) % 5;
    let values: Vec<_> = (0..dims.iter().product()).map(|at| value(at) as f64 - 2.0).collect();
    tensor(&values, dims).to_dtype(dtype).unwrap()
}

/// The same values with their last two axes swapped in memory, with gaps, or reversed.
fn laid_out(x: &Tensor, way: usize) -> Result<Tensor> {
    match way {
        0 => Ok(x.clone()),
        1 => x.t()?.contiguous()?.t(),
        2 => ops::pad(x, &[1, 2])?.narrow(-1, 1, x.dim(-1)?),
        _ => x.flip(-2)?.contiguous()?.flip(-2),
    }
}

#[track_caller]
fn assert_rounds(found: &Tensor, exact: &[f64]) {
    assert_holds(found, &numbers(&vector(exact).to_dtype(found.dtype()).unwrap()));
}

fn plain_product(x: &Tensor, y: &Tensor, [rows, depth, columns]: [usize; 3]) -> Vec<f64> {
    let (x, y) = (numbers(x), numbers(y));
    let element = |at: usize| {
        let (row, y) =
            (&x[at / columns * depth..][..depth], &y[at / (rows * columns) * depth * columns..]);
        row.iter().enumerate().map(|(step, value)| value * y[step * columns + at % columns]).sum()
    };
    (0..x.len() / depth * columns).map(element).collect()
}

fn sizes() -> impl Strategy<Value = [usize; 3]> {
    let rows = prop_oneof![3 => 1..14usize, 2 => 14..60usize, 1 => 190..260usize];
    let depth = prop_oneof![2 => 1..70usize, 2 => 90..400usize, 1 => 760..1700usize];
    let columns = prop_oneof![2 => 1..20usize, 3 => 20..140usize, 1 => 256..340usize];
    (rows, depth, columns)
        .prop_map(<[usize; 3]>::from)
        .prop_filter("too large", |it| it.iter().product::<usize>() < 3 << 20)
}

fn dtype_pairs() -> impl Strategy<Value = [DType; 2]> {
    let any = || select(&FLOATS[..]);
    prop_oneof![any().prop_map(|it| [it; 2]), [any(), any()]]
}

proptest! {
    #![proptest_config(seeded(160, 1))]

    #[test]
    fn a_product_is_exact_in_any_dtypes_and_layouts(
        sizes @ [rows, depth, columns] in sizes(), dtypes in dtype_pairs(), ways in [0..4usize, 0..4usize], batch in 1..3usize,
    ) {
        let (x, y) = (whole(&[batch, rows, depth], dtypes[0], 1), whole(&[batch, depth, columns], dtypes[1], 2));
        let mut exact = plain_product(&x, &y, sizes);
        let (x, y) = (laid_out(&x, ways[0])?, laid_out(&y, ways[1])?);
        assert_rounds(&ops::matmul(&x, &y)?, &exact);
        let first_column: Vec<_> = exact.iter().copied().step_by(columns).take(rows).collect();
        let (x, weight, bias) = (x.select(0, 0)?, y.select(0, 0)?.t()?, whole(&[columns], dtypes[1], 3));
        assert_rounds(&ops::matmul(&x, &weight.select(0, 0)?)?, &first_column);

        exact.truncate(rows * columns);
        exact.iter_mut().zip(numbers(&bias).iter().cycle()).for_each(|(sum, bias)| *sum += bias);
        assert_rounds(&ops::linear(&x, &weight, Some(&bias))?, &exact);
        if !dtypes.contains(&DType::F64) {
            let panels = laid_out(&packed::panels(&weight)?, ways[0] / 3)?;
            assert_rounds(&packed::linear(&x, &panels, Some(&bias), columns as i64)?, &exact);
        }
    }

    #[test]
    fn a_convolution_and_its_gradients_are_exact(
        (groups, group_channels, group_filters) in prop_oneof![
            (1..2usize, 1..40usize, 1..80usize), (2..5usize, 1..9usize, 1..24usize), (2..100usize, 1..2usize, 1..2usize),
        ],
        image in [1..3usize, 5..20usize, 5..20usize], taps in [1..4usize, 1..4usize],
        strides in [1..4i32, 1..4i32], padding in [0..3i32, 0..4i32], dilations in [1..3i32, 1..3i32],
        dtype in select(&FLOATS[..]),
    ) {
        let ([images, height, width], channels, filters) = (image, groups * group_channels, groups * group_filters);
        let x = whole(&[images, channels, height, width], dtype, 1);
        let weight = whole(&[filters, group_channels, taps[0], taps[1]], dtype, 2);
        let conv2d = ops::conv2d::with().strides(&strides).padding(&padding).dilations(&dilations).groups(groups as i32);
        let (out, tape) = Tape::record(&[x.clone(), weight.clone()], || conv2d.call(&x, &weight, None))?;
        let seed = whole(out.dims(), dtype, 3);
        let gradients = tape.backward(&[(&out, &seed)])?;

        let [x, weight, seed] = [&x, &weight, &seed].map(numbers);
        let mut exact = [seed.len(), x.len(), weight.len()].map(|len| vec![0.0; len]);
        let (across, pixels) = (out.dim(3)?, out.dim(2)? * out.dim(3)?);
        let source = |axis: usize, position: usize, tap: usize| {
            let padded = position * strides[axis] as usize + tap * dilations[axis] as usize;
            padded.checked_sub(padding[axis] as usize).filter(|&it| it < image[1 + axis])
        };
        for (at, seed) in seed.iter().enumerate() {
            let (filter, first_channel) = (at / pixels % filters, at / pixels / group_filters * group_channels);
            for tap in 0..taps[0] * taps[1] {
                let Some(row) = source(0, at % pixels / across, tap / taps[1]) else { continue };
                let Some(column) = source(1, at % across, tap % taps[1]) else { continue };
                for channel in 0..group_channels {
                    let in_x = ((first_channel + channel) * height + row) * width + column;
                    let in_weight = (filter * group_channels + channel) * taps[0] * taps[1] + tap;
                    exact[0][at] += x[in_x] * weight[in_weight];
                    exact[1][in_x] += seed * weight[in_weight];
                    exact[2][in_weight] += seed * x[in_x];
                }
            }
        }
        [&out, &gradients[0], &gradients[1]].into_iter().zip(exact).for_each(|(found, exact)| assert_rounds(found, &exact));
    }
}

/// `x` with zeros for all but about one element in `one_in`.
fn thinned(x: &Tensor, one_in: usize) -> Tensor {
    let is_kept = |at: usize| (at.wrapping_mul(0x85eb_ca6b) >> 11).is_multiple_of(one_in);
    let values = numbers(x).into_iter().enumerate();
    let values: Vec<_> = values.map(|(at, value)| if is_kept(at) { value } else { 0.0 }).collect();
    tensor(&values, x.dims()).to_dtype(x.dtype()).unwrap()
}

/// The product of `x` and `y` by `matmul`, by `linear` and, where it has the dtype, by `packed::linear`.
fn each_product(x: &Tensor, y: &Tensor) -> Result<Vec<Tensor>> {
    let weight = y.t()?.contiguous()?;
    let mut products = vec![ops::matmul(x, y)?, ops::linear(x, &weight, None)?];
    if x.dtype().promote(y.dtype()) != DType::F64 {
        products.push(packed::linear(x, &packed::panels(&weight)?, None, y.dim(1)? as i64)?);
    }
    Ok(products)
}

proptest! {
    #![proptest_config(seeded(16, 2))]

    #[test]
    fn a_product_with_many_zeros_is_exact(
        rows in prop_oneof![70..100usize, 230..260usize], columns in 128..330usize, extra_depth in 0..200usize,
        dtypes in dtype_pairs(), one_in in 8..40usize,
    ) {
        let depth = (5 << 20) / (rows * columns) + extra_depth;
        let (x, y) = (thinned(&whole(&[rows, depth], dtypes[0], 1), one_in), whole(&[depth, columns], dtypes[1], 2));
        let exact = plain_product(&x, &y, [rows, depth, columns]);
        each_product(&x, &y)?.iter().for_each(|found| assert_rounds(found, &exact));
    }
}

/// The first rows stand once among others with many zeros, and once among others with none.
#[test]
fn skipping_zeros_changes_no_bit() -> Result<()> {
    for dtype in [DType::F32, DType::F64] {
        let (full, y) =
            (noise(&[130, 1700]).to_dtype(dtype)?, noise(&[1700, 270]).to_dtype(dtype)?);
        let thin = thinned(&full, 6);
        full.narrow(0, 0, 5)?.copy_from(&thin.narrow(0, 0, 5)?)?;
        for (thin, full) in each_product(&thin, &y)?.iter().zip(each_product(&full, &y)?) {
            assert_holds(&thin.narrow(0, 0, 5)?, &numbers(&full.narrow(0, 0, 5)?));
        }
    }
    Ok(())
}

#[test]
fn a_sum_that_underflows_before_many_zeros_is_a_positive_zero() -> Result<()> {
    let (x, y) = (Tensor::zeros(&[400, 256], DType::F32)?, Tensor::ones(&[256, 256], DType::F32)?);
    x.select(1, 0)?.fill(1e-30)?;
    y.select(0, 0)?.fill(-1e-30)?;
    for found in each_product(&x, &y)? {
        assert!(found.to_vec::<f32>()?.iter().all(|it| it.to_bits() == 0));
    }
    Ok(())
}

#[test]
fn a_zero_times_what_is_not_finite_is_nan_among_many_zeros() -> Result<()> {
    let sizes @ [rows, depth, columns] = [90, 900, 260];
    let x = thinned(&whole(&[rows, depth], DType::F32, 1), 8);
    for ([row, column], value) in
        [([0, 0], f32::NAN), ([899, 255], f32::INFINITY), ([70, 130], f32::NEG_INFINITY)]
    {
        let y = whole(&[depth, columns], DType::F32, 2);
        y.select(0, row)?.select(0, column)?.fill(value)?;
        let exact = plain_product(&x, &y, sizes);
        each_product(&x, &y)?.iter().for_each(|found| assert_holds(found, &exact));
    }
    Ok(())
}

/// The reference is the definition, composed of other ops in float64.
#[test]
fn attention_and_its_gradients_are_right_across_blocks() -> Result<()> {
    for ([heads, groups, queries, keys, depth], causal, mask_rows, dtype, tolerance) in [
        ([1, 1, 700, 600, 8], true, 0, DType::F32, 1e-4),
        ([4, 2, 150, 530, 6], false, 150, DType::F32, 1e-4),
        ([6, 3, 97, 257, 34], true, 1, DType::F64, 1e-11),
        ([2, 1, 130, 300, 32], false, 0, DType::BF16, 0.05),
    ] {
        let inputs = [[heads, queries, depth], [groups, keys, depth], [groups, keys, depth + 2]];
        let inputs = inputs.map(|dims| noise(&dims).to_dtype(dtype).unwrap());
        let seed = ops::sin(&noise(&[heads, queries, depth + 2]))?.to_dtype(dtype)?;
        let (row, key) =
            (ops::arange(0, queries as i64)?.unsqueeze(1)?, ops::arange(0, keys as i64)?);
        // Every query sees the first key.
        let mask = || {
            ops::logical_or(
                &ops::greater_than(&noise(&[mask_rows, keys]), &vector(&[-0.5f32]))?,
                &ops::logical_not(&key)?,
            )
        };
        let mask = (mask_rows > 0).then(mask).transpose()?;
        let run = |inputs: &[Tensor; 3], function: &dyn Fn(&[Tensor; 3]) -> Result<Tensor>| {
            let (out, tape) = Tape::record(inputs, || function(inputs))?;
            let gradients = tape.backward(&[(&out, &seed.to_dtype(out.dtype())?)])?;
            Ok::<_, Error>([out].into_iter().chain(gradients))
        };

        let found = run(&inputs, &|[q, k, v]| {
            ops::attention::with().causal(causal).call(q, k, v, mask.as_ref())
        })?;
        let expected = run(&inputs.map(|it| it.to_dtype(DType::F64).unwrap()), &|[q, k, v]| {
            let q = q.reshape(&[groups, heads / groups, queries, depth])?;
            let mut scores = (ops::matmul(&q, &k.unsqueeze(1)?.t()?)? / (depth as f64).sqrt())?;
            for seen in mask
                .clone()
                .into_iter()
                .chain(causal.then(|| ops::less_equal(&key, &row)).transpose()?)
            {
                scores = ops::r#where(&seen, &scores, &vector(&[f64::NEG_INFINITY]))?;
            }
            ops::matmul(&ops::softmax(&scores)?, &v.unsqueeze(1)?)?.flatten(0, 1)
        })?;
        found
            .zip(expected)
            .for_each(|(found, expected)| assert_close(&found, &numbers(&expected), tolerance));
    }
    Ok(())
}

/// Under so large a mask all scores are the same, so each key gets an equal share of each query's gradient.
#[test]
fn attention_gives_a_query_that_a_finite_mask_hides_weights_that_add_up_to_one() -> Result<()> {
    let [heads, queries, keys] = [2, 130, 300];
    let inputs = [[heads, queries, 8], [1, keys, 8], [1, keys, 4]].map(|dims| noise(&dims));
    for lowest in [-1e9, f32::MIN] {
        let hidden = |query: usize| !query.is_multiple_of(110);
        let mask = (0..queries).map(|query| if hidden(query) { lowest } else { f32::NEG_INFINITY });
        let mask = Tensor::from_vec(mask.collect(), &[queries, 1])?;
        let [q, k, v] = &inputs;
        let (out, tape) = Tape::record(&inputs, || ops::attention(q, k, v, Some(&mask)))?;
        let gradients = tape.backward(&[(&out, &Tensor::ones(out.dims(), out.dtype())?)])?;
        let each = (heads * (0..queries).filter(|&it| hidden(it)).count()) as f64 / keys as f64;
        assert_close(&gradients[2], &vec![each; keys * 4], 1e-4);
    }
    Ok(())
}

/// A sum of no terms is zero, so with no depth the weights are equal.
#[test]
fn attention_and_its_gradients_take_empty_last_axes() -> Result<()> {
    for (dtype, [depth, width]) in FLOATS.into_iter().flat_map(|it| [(it, [0, 3]), (it, [40, 0])]) {
        let inputs = [[2, 64, depth], [2, 32, depth], [2, 32, width]];
        let inputs = inputs.map(|dims| Tensor::ones(&dims, dtype).unwrap());
        let [q, k, v] = &inputs;
        let (out, tape) =
            Tape::record(&inputs, || ops::attention::with().scale(1.0).call(q, k, v, None))?;
        assert_close(&out, &vec![1.0; 2 * 64 * width], 1e-2);
        let gradients = tape.backward(&[(&out, &Tensor::ones(out.dims(), out.dtype())?)])?;
        for (gradient, (input, each)) in gradients.iter().zip([(q, 0.0), (k, 0.0), (v, 2.0)]) {
            assert_close(gradient, &vec![each; input.numel()], 1e-2);
        }
    }
    Ok(())
}

#[test]
fn cuts_that_would_leave_out_rows_are_refused() {
    for (period, height, width) in [(0, 2, 2), (4, 2, 2), (6, 0, 2), (6, 2, 0)] {
        let mut values = [0.0f32; 12];
        let cuts = opwright::cpu::parallel::Cuts { period, height, width };
        let filled =
            opwright::kernel::Tiles::<f32>::over(&mut values, 2).fill(cuts, 1, &|_| Ok(()));
        assert!(filled.unwrap_err().to_string().contains("do not cover 6 rows"));
    }
}
