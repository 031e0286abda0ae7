//! `sort`, `topk`, `unique` and `cumsum` against plain references, at lengths on both sides of each change of method.

use std::cmp::Ordering;

use opwright::ops;
use opwright::prelude::*;
use support::*;

use crate::places::*;

fn rank(a: f64, b: f64) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
}

/// Many of them tie. A float also gets fractions, both zeros, NaN of both signs, and the infinities.
fn keys(dims: &[usize], dtype: DType) -> Tensor {
    let mut values = small(if dtype.size() == 1 { 100 } else { 700 }, dims);
    if FLOATS.contains(&dtype) {
        values.iter_mut().for_each(|value| *value /= 3.0);
        let special = [0.0, -0.0, f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
        for (at, value) in below(values.len(), 12).into_iter().zip(special.into_iter().cycle()) {
            values[at as usize] = value;
        }
    } else if dtype == DType::I64 {
        values.iter_mut().for_each(|value| *value *= 123_456_789_012.0);
    }
    cast(&values, dims, dtype)
}

fn assert_topk(x: &Tensor, k: usize, largest: bool) {
    let (&[outer, len, inner], all) = (x.dims(), numbers(x)) else { panic!("it has three axes") };
    let [mut values, mut indices] = [(); 2].map(|()| vec![0.0; outer * k * inner]);
    for (block, column) in (0..outer * inner).map(|lane| (lane / inner, lane % inner)) {
        let value = |at: usize| all[(block * len + at) * inner + column];
        let mut order: Vec<_> = (0..len).collect();
        order.sort_by(
            |&a, &b| if largest { rank(value(b), value(a)) } else { rank(value(a), value(b)) },
        );
        for (place, &at) in order[..k].iter().enumerate() {
            let to = (block * k + place) * inner + column;
            (values[to], indices[to]) = (value(at), at as f64);
        }
    }
    let call = |[x]: [&Tensor; 1]| {
        let results = match k == len {
            true => ops::sort::with().axis(1).descending(largest).call(x),
            false => ops::topk::with().axis(1).largest(largest).call(x, k as i64),
        };
        results.map(Into::into)
    };
    assert_everywhere((x.meta(), k, largest), [x], call, [&values, &indices]);
}

#[test]
fn sort_is_stable_at_any_length() {
    for (number, (dims, dtype)) in [
        ([9, 100, 1], DType::F32),
        ([1, 256, 20], DType::F64),
        ([2, 257, 1], DType::BF16),
        ([1, 700, 2], DType::I8),
        ([1, 600, 1], DType::I64),
        ([1, 2048, 1], DType::F16),
        ([2, 2049, 1], DType::F32),
        ([1, 4500, 2], DType::I16),
        ([1, 2100, 1], DType::F64),
        ([1, 2100, 1], DType::Bool),
        ([1, 9000, 1], DType::U8),
    ]
    .into_iter()
    .enumerate()
    {
        assert_topk(&keys(&dims, dtype), dims[1], number % 2 == 1);
    }
}

#[test]
fn topk_keeps_the_earliest_of_equal_elements() {
    for (dims, k) in [([5, 128, 1], 8), ([2, 257, 2], 128), ([1, 900, 1], 129), ([2, 4097, 1], 1)] {
        assert_topk(&keys(&dims, DType::F32), k, true);
        assert_topk(&keys(&dims, DType::I64), k, false);
    }
    assert_topk(&keys(&[2, 30_000, 1], DType::BF16), 50, true);
    assert_topk(&keys(&[1, 3000, 1], DType::I16), 200, true);
    // In these every element, or none, displaces one of those before it.
    assert_topk(&counting(&[1, 9000, 1]), 100, true);
    assert_topk(&cast(&[f64::NAN; 5000], &[1, 5000, 1], DType::F32), 128, false);
}

#[test]
fn unique_groups_equal_elements() {
    for (len, dtype) in
        [(3000, DType::I16), (200, DType::I32), (500, DType::I64), (2500, DType::F32)]
    {
        assert_unique(&keys(&[len], dtype));
    }
    // The floats around zero are as dense as integers.
    assert_unique(&vector(&[-0.0f32, 1e-45, 0.0, -1e-45, 0.0, 1e-45]));
    assert_unique(&vector(&[f32::NAN; 3]));
    assert_unique(&vector(&[i64::MAX, i64::MIN, i64::MAX]));
}

fn assert_unique(x: &Tensor) {
    let all = numbers(x);
    let mut order: Vec<_> = (0..all.len()).collect();
    order.sort_by(|&a, &b| rank(all[a], all[b]));
    let (mut values, mut inverse, mut counts) = (Vec::new(), all.clone(), Vec::new());
    for group in order.chunk_by(|&a, &b| all[a] == all[b]) {
        group.iter().for_each(|&at| inverse[at] = values.len() as f64);
        values.push(all[group[0]]);
        counts.push(group.len() as f64);
    }
    assert_everywhere(
        x.meta(),
        [x],
        |[x]| ops::unique(x).map(Into::into),
        [&values, &inverse, &counts],
    );
}

#[test]
fn cumsum_rounds_each_exact_sum_once() {
    for dims in [[70, 5, 1], [3, 131, 1], [2, 5003, 1], [2, 77, 37], [1, 2500, 3]] {
        let (values, inner) = (small(100, &dims), dims[2]);
        let mut sums = values.clone();
        for at in (0..sums.len()).filter(|at| at / inner % dims[1] > 0) {
            sums[at] += sums[at - inner];
        }
        for dtype in [DType::BF16, DType::F32, DType::I8] {
            let cumsum = |[x]: [&Tensor; 1]| Ok([ops::cumsum::with().axis(1).call(x)?]);
            assert_everywhere((dims, dtype), [&cast(&values, &dims, dtype)], cumsum, [&sums]);
        }
    }
}
