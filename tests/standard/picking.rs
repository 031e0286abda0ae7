//! The ops that pick, scatter, filter and pad elements against plain references, at sizes that span tasks and blocks.

use std::fmt::Debug;

use opwright::prelude::*;
use opwright::{ops, random};
use proptest::prelude::*;
use support::*;

use crate::places::*;

fn pick<T: Copy + Debug + 'static>(items: &[T]) -> impl Strategy<Value = T> + use<T> {
    proptest::sample::select(items.to_vec())
}

/// Checks the op that reads by `index` and the one that adds by it. `picked` are the dims of what is read, or added.
fn assert_lookups(dims: [usize; 3], picked: [usize; 3], by_element: bool, dtype: DType) {
    let (x, source) = (small(50, &dims), small(3, &picked));
    let index_dims = if by_element { &picked[..] } else { &picked[1..2] };
    let index = below(dims[1], index_dims.iter().product());
    let (mut read, mut added, mut copied) = (Vec::new(), x.clone(), x.clone());
    for (at, term) in source.iter().enumerate() {
        let mut indices = indices_of(at, &picked);
        indices[1] = index[if by_element { at } else { indices[1] }] as usize;
        let target = number_of(&indices, &dims);
        read.push(x[target]);
        added[target] += term;
        copied[target] = *term;
    }

    let inputs =
        [cast(&x, &dims, dtype), tensor(&index, index_dims), cast(&source, &picked, dtype)];
    let case = (dims, picked, by_element, dtype);
    if by_element {
        let ops = |[x, index, source]: [&Tensor; 3]| {
            let transposed = x.transpose(1, 2)?.contiguous()?.transpose(1, 2)?;
            let gather = |x| ops::gather::with().axis(1).call(x, index);
            Ok([
                gather(x)?,
                gather(&transposed)?,
                ops::scatter_add::with().axis(1).call(x, index, source)?,
            ])
        };
        return assert_everywhere(case, inputs.each_ref(), ops, [&read, &read, &added]);
    }
    let ops = |[x, index, source]: [&Tensor; 3]| {
        Ok([
            ops::index_select::with().axis(1).call(x, index)?,
            ops::index_add::with().axis(1).call(x, index, source)?,
            ops::index_copy_::with().axis(1).call(&x.copy()?, index, source)?,
        ])
    };
    assert_everywhere(case, inputs.each_ref(), ops, [&read, &added, &copied]);
}

#[test]
fn many_indices_find_their_elements() {
    for (size, count, inner) in [(300, 2100, 17), (3, 700, 1), (256, 300, 2), (70_000, 300, 1)] {
        for by_element in [false, true].into_iter().filter(|&by_element| !by_element || inner < 3) {
            assert_lookups([2, size, inner], [2, count, inner], by_element, DType::BF16);
        }
    }
}

#[test]
fn terms_are_added_in_the_order_of_their_indices() {
    // In any other order some of the ones would be lost, or fewer of them.
    let terms: Vec<_> = (0..2400).map(|at| [1.0, 1e10, 1.0, -1e10, 1.0, 1.0][at / 2 % 6]).collect();
    let index: Vec<_> = (0..2400i64).map(|at| at % 2).collect();
    let inputs = [&vector(&[0f32; 2]), &vector(&index), &cast(&terms, &[2400], DType::F32)];
    let ops = |[x, index, terms]: [&Tensor; 3]| {
        Ok([ops::index_add(x, index, terms)?, ops::scatter_add(x, index, terms)?])
    };
    assert_everywhere("sums", inputs, ops, [&[2.0; 2]; 2]);
}

#[test]
fn dropout_keeps_the_elements_whose_uniform_number_is_large_enough() {
    let (len, p) = (5003, 0.75);
    let generator = random::with_seed(3, random::draw);
    let x = small(50, &[len]);
    let kept = |at: usize| if generator.uniform(at) >= p { 4.0 * x[at] } else { 0.0 };
    let expected: Vec<_> = (0..len).map(kept).collect();
    for dtype in FLOATS {
        let dropout =
            |[x]: [&Tensor; 1]| Ok([random::with_seed(3, || ops::dropout::with().p(p).call(x))?]);
        assert_everywhere(dtype, [&cast(&x, &[len], dtype)], dropout, [&expected]);
    }
}

proptest! {
    #![proptest_config(seeded(24, 16))]

    #[test]
    fn indices_find_their_elements(
        (outer, size, inner) in (1..5usize, 1..40usize, pick(&[1usize, 1, 3, 16, 41])),
        (count, by_element, fewer) in (1..50usize, any::<bool>(), [0..2usize, 0..3]),
        dtype in pick(&[DType::F32, DType::BF16]),
    ) {
        // Indices for elements may be fewer than those on the other axes too.
        let less = |dim: usize, by: usize| if by_element { dim.saturating_sub(by).max(1) } else { dim };
        assert_lookups([outer, size, inner], [less(outer, fewer[0]), count, less(inner, fewer[1])], by_element, dtype);
    }

    #[test]
    fn set_flags_keep_their_elements(
        dims in [1..4usize, 1..9, 1..700],
        (rarity, repeated) in (pick(&[1usize, 2, 90]), 0..4usize),
    ) {
        // The mask is broadcast along the axis `repeated`, if there is one.
        let mask_dims: Vec<_> = (0..3).map(|axis| if axis == repeated { 1 } else { dims[axis] }).collect();
        let flags: Vec<_> = below(rarity, mask_dims.iter().product()).iter().map(|&it| it == 0).collect();
        let (x, mut rows, mut selected) = (small(1000, &dims), Vec::new(), Vec::new());
        for at in 0..x.len() {
            let indices = indices_of(at, &dims);
            let in_mask: Vec<_> = (0..3).map(|axis| indices[axis] % mask_dims[axis]).collect();
            if flags[number_of(&in_mask, &mask_dims)] {
                rows.extend(indices.iter().map(|&index| index as f64));
                selected.push(x[number_of(&[indices[0], indices[1], dims[2] - 1 - indices[2]], &dims)]);
            }
        }
        let ops = |[x, mask]: [&Tensor; 2]| {
            let floats = mask.expand(&dims)?.to_dtype(DType::F32)?;
            Ok([ops::nonzero(&floats)?, ops::masked_select(&x.flip(2)?, mask)?])
        };
        assert_everywhere((dims, repeated), [&cast(&x, &dims, DType::F32), &tensor(&flags, &mask_dims)], ops, [&rows, &selected]);
    }

    #[test]
    fn each_padded_element_comes_from_its_source(
        dims in [1..3usize, 5..8, 5..8, 5..90],
        sides in [pick(&[[0, 0], [0, 0], [2, 3], [-1, 2], [4, 0], [1, -2]]), pick(&[[0, 0], [3, 1], [-2, -1]]), pick(&[[0, 0], [1, 2]])],
        mode in pick(&["constant", "reflect", "replicate", "circular"]),
    ) {
        // For each axis, the index in `x` of each padded one.
        let sources = [[0, 0], sides[2], sides[1], sides[0]].into_iter().zip(dims).map(|([before, after], size)| {
            let (size, kept) = (size as i32, -before.min(0)..size as i32 + after.min(0));
            let source = move |index: i32| match mode {
                _ if (0..size).contains(&index) => Some(index),
                "constant" => None,
                "reflect" => Some(size - 1 - (size - 1 - index.abs()).abs()),
                "replicate" => Some(index.clamp(0, size - 1)),
                _ => Some(kept.start + (index - kept.start).rem_euclid(kept.len() as i32)),
            };
            (-before..size + after).map(source).collect::<Vec<_>>()
        });
        let (sources, x): (Vec<_>, _) = (sources.collect(), small(100, &dims));
        let padded: Vec<_> = sources.iter().map(Vec::len).collect();
        let element = |at: usize| {
            let indices = sources.iter().zip(indices_of(at, &padded)).map(|(axis, index)| Some(axis[index]? as usize));
            indices.collect::<Option<Vec<_>>>().map_or(0.5, |indices| x[number_of(&indices, &dims)])
        };
        let expected: Vec<_> = (0..padded.iter().product()).map(element).collect();
        let pad = |[x]: [&Tensor; 1]| Ok([ops::pad::with().mode(mode).value(0.5).call(x, sides.as_flattened())?]);
        assert_everywhere((dims, sides, mode), [&cast(&x, &dims, DType::BF16)], pad, [&expected]);
    }
}
