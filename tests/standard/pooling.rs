//! Pooling, and its first two derivatives, against a plain loop over the windows.

use std::ops::Range;

use opwright::autograd::gradients;
use opwright::prelude::*;
use opwright::{Policy, kernel::Tier, ops};
use proptest::prelude::*;
use support::*;

use crate::places::*;

/// What each window covers, on H and on W.
type Windows = [Vec<Range<usize>>; 2];

/// The elements that a window's result depends on, each with its weight.
type Terms = Vec<(usize, f64)>;

/// Checks `pool`, its gradient, and the gradient of that for the seed. `terms` gets the numbers of a window's elements.
fn assert_pools(
    (dims, dtype): ([usize; 4], DType),
    x: &[f64],
    [rows, columns]: Windows,
    terms: impl Fn(Vec<usize>) -> Terms,
    pool: impl Fn(&Tensor) -> Result<Tensor>,
) {
    let pooled = [dims[0], dims[1], rows.len(), columns.len()];
    let (seed, probe) = (small(9, &pooled), small(7, &dims));
    let (mut out, mut x_grad, mut second) = (Vec::new(), vec![0.0; x.len()], Vec::new());
    for (at, seed) in seed.iter().enumerate() {
        let [image, channel, row, column] = indices_of(at, &pooled)[..] else { unreachable!() };
        let of_row = |row| {
            columns[column].clone().map(move |it| number_of(&[image, channel, row, it], &dims))
        };
        let terms = terms(rows[row].clone().flat_map(of_row).collect());
        let weighted =
            |values: &[f64]| terms.iter().map(|&(at, weight)| values[at] * weight).sum::<f64>();
        out.push(weighted(x));
        second.push(weighted(&probe));
        terms.iter().for_each(|&(at, weight)| x_grad[at] += seed * weight);
    }

    let inputs = [cast(x, &dims, dtype), cast(&seed, &pooled, dtype), cast(&probe, &dims, dtype)];
    for (layout, tier) in
        [(Layout::RowMajor, Tier::Reference), (Layout::ChannelsLast, Tier::Vendor)]
    {
        let all = |[x, seed, probe]: [&Tensor; 3]| {
            let x = x.to_layout(layout)?;
            let first = || gradients(&x, || ops::sum(&(pool(&x)? * seed)?)).map(|it| it.1);
            Policy::current().highest_tier(tier).scope(|| {
                let second = gradients(seed, || ops::sum(&(first()? * probe)?))?.1;
                // Adding zero drops the sign of a zero, which is not promised.
                Ok([(pool(&x)? + 0.0)?, (first()? + 0.0)?, (second + 0.0)?])
            })
        };
        let expected =
            [&out, &x_grad, &second].map(|it| it.iter().map(|it| it + 0.0).collect::<Vec<_>>());
        let case = (dims, pooled, dtype, layout);
        assert_everywhere(case, inputs.each_ref(), all, expected.each_ref().map(Vec::as_slice));
    }
}

fn sliding(size: usize, [taps, stride, padding]: [usize; 3]) -> Vec<Range<usize>> {
    let clip = |index: usize| index.saturating_sub(padding).min(size);
    (0..=size + 2 * padding - taps)
        .step_by(stride)
        .map(|start| clip(start)..clip(start + taps))
        .collect()
}

fn equal_shares(elements: Vec<usize>, count: usize) -> Terms {
    elements.into_iter().map(|at| (at, 1.0 / count as f64)).collect()
}

/// The windows have powers of two of elements, so that every mean is exact.
#[test]
fn adaptive_windows_may_be_large_and_overlap() {
    for (dims, size) in [
        ([2, 43, 16, 32], [1, 1]),
        ([1, 3, 64, 64], [2, 1]),
        ([1, 9, 3, 31], [2, 2]),
        ([1, 2, 2, 1], [4, 3]),
    ] {
        let windows = [0, 1].map(|axis| {
            let (input, output): (usize, usize) = (dims[2 + axis], size[axis]);
            (0..output).map(|at| at * input / output..((at + 1) * input).div_ceil(output)).collect()
        });
        let shares = |elements: Vec<usize>| equal_shares(elements.clone(), elements.len());
        let pool = |x: &Tensor| ops::adaptive_avg_pool2d(x, &size.map(|it| it as i32));
        assert_pools((dims, DType::F32), &small(50, &dims), windows, shares, pool);
    }
}

proptest! {
    #![proptest_config(seeded(12, 16))]

    #[test]
    fn sliding_windows_may_overlap_or_leave_gaps(
        dims in (1..3usize, proptest::sample::select(&[1usize, 8, 43]), 4..10usize, 4..10usize),
        (taps, strides, is_padded) in ([1..5usize, 1..5], [1..4usize, 1..4], any::<bool>()),
        dtype in proptest::sample::select(&FLOATS[..2]),
    ) {
        let (dims, as_attribute) = (<[usize; 4]>::from(dims), |pair: [usize; 2]| pair.map(|it| it as i32));
        let geometry = |taps: [usize; 2]| {
            let padding = taps.map(|taps| usize::from(is_padded) * (taps / 2));
            let windows = [0, 1].map(|axis| sliding(dims[2 + axis], [taps[axis], strides[axis], padding[axis]]));
            (windows, [taps, strides, padding].map(as_attribute))
        };

        // So few values make most windows tie.
        let (x, (windows, [size, strides, padding])) = (small(2, &dims), geometry(taps));
        let first_largest = |elements: Vec<usize>| {
            vec![(elements.into_iter().reduce(|best, at| if x[at] > x[best] { at } else { best }).unwrap(), 1.0)]
        };
        let pool = |x: &Tensor| ops::max_pool2d::with().strides(&strides).padding(&padding).call(x, &size);
        assert_pools((dims, dtype), &x, windows, first_largest, pool);

        let taps = taps.map(usize::next_power_of_two);
        let (windows, [size, strides, padding]) = geometry(taps);
        let pool = |x: &Tensor| ops::avg_pool2d::with().strides(&strides).padding(&padding).call(x, &size);
        assert_pools((dims, dtype), &x, windows, |elements| equal_shares(elements, taps[0] * taps[1]), pool);
    }
}
