//! The points, and the transforms of filters and of tiles to and from them.

use opwright::cpu::parallel;
use opwright::cpu::simd::{Simd, SimdFloat, f32x16};
use opwright::prelude::*;

use super::{SIDES, filters_and_channels};

/// With 0, their negatives and infinity, the points for 4 by 4 results, and without `-B` for 3 by 3. They round less than 1 and 2 do.
const A: f32 = 0.625;
const B: f32 = 1.5;

#[infer_meta(implements = crate::ops::packed::winograd_filters_meta)]
fn winograd_filters_meta(weight: &Meta, tile: i32) -> Result<Meta> {
    ensure!(SIDES.contains(&(tile as usize)), "tile", "expected 2, 3 or 4, found {tile}");
    let [filters, channels] = filters_and_channels(weight)?;
    weight.with_dims(&[(tile as usize + 2).pow(2), filters, channels])
}

#[kernel(implements = crate::ops::packed::winograd_filters, dtypes = [f32])]
fn winograd_filters(weight: In<f32>, tile: i32, mut out: Out<f32>) {
    let finite: &[f64] = match tile {
        2 => &[0.0, 1.0, -1.0],
        _ => &[0.0, A, -A, B, -B].map(f64::from)[..tile as usize + 1],
    };
    let weights_at = |&point: &f64| {
        let scale: f64 =
            finite.iter().filter(|&&other| other != point).map(|other| point - other).product();
        [1.0, point, point * point].map(|power| power / scale)
    };
    let points: Vec<_> = finite.iter().map(weights_at).chain([[0.0, 0.0, 1.0]]).collect();
    let filters = weight.as_chunks::<9>().0;
    parallel::for_each_rows(&mut out, filters.len(), 9 * filters.len(), |first, matrices| {
        for (point, matrix) in (first..).zip(matrices.chunks_mut(filters.len())) {
            let (down, across) = (points[point / points.len()], points[point % points.len()]);
            let factors: [f64; 9] = std::array::from_fn(|tap| down[tap / 3] * across[tap % 3]);
            for (out, taps) in matrix.iter_mut().zip(filters) {
                let terms = taps.iter().zip(factors).map(|(&tap, factor)| f64::from(tap) * factor);
                *out = terms.sum::<f64>() as f32;
            }
        }
    });
}

/// One line of a tile, at the points.
#[inline(always)]
pub(super) fn to_points<S: Simd, const SIDE: usize>(d: &mut [f32x16<S>; SIDE]) {
    match &mut d[..] {
        [d0, d1, d2, d3] => (*d0, *d1, *d2, *d3) = (*d2 - *d0, *d2 + *d1, *d2 - *d1, *d3 - *d1),
        [d0, d1, d2, d3, d4] => {
            let (even, odd) = (d1.mul_add(-B, *d2), d2.mul_add(-B, *d3));
            let at_b = d1.mul_add(-A * A, *d3);
            let at_infinity = even.mul_add(-A * A, d3.mul_add(-B, *d4));
            *d0 = d0.mul_add(-B, *d1).mul_add(-A * A, odd);
            (*d1, *d2, *d3, *d4) = (even.mul_add(A, odd), even.mul_add(-A, odd), at_b, at_infinity);
        }
        [d0, d1, d2, d3, d4, d5] => {
            let (even_a, odd_a) = (d2.mul_add(-B * B, *d4), d1.mul_add(-B * B, *d3));
            let (even_b, odd_b) = (d2.mul_add(-A * A, *d4), d1.mul_add(-A * A, *d3));
            *d0 = d0.mul_add(A * A * B * B, d2.mul_add(-A * A - B * B, *d4));
            *d5 = d1.mul_add(A * A * B * B, d3.mul_add(-A * A - B * B, *d5));
            (*d1, *d2) = (odd_a.mul_add(A, even_a), odd_a.mul_add(-A, even_a));
            (*d3, *d4) = (odd_b.mul_add(B, even_b), odd_b.mul_add(-B, even_b));
        }
        _ => unreachable!("a tile has 4 to 6 on a side"),
    }
}

/// From the points to the results of one line, which are all but the last two.
#[inline(always)]
pub(super) fn from_points<S: Simd, const SIDE: usize>(m: &mut [f32x16<S>; SIDE]) {
    match &mut m[..] {
        [m0, m1, m2, m3] => (*m0, *m1) = (*m0 + *m1 + *m2, *m1 - *m2 + *m3),
        [m0, m1, m2, m3, m4] => {
            let (even, odd) = (*m1 + *m2, *m1 - *m2);
            *m0 = *m0 + even + *m3;
            *m1 = odd.mul_add(A, *m3 * B);
            *m2 = even.mul_add(A * A, m3.mul_add(B * B, *m4));
        }
        [m0, m1, m2, m3, m4, m5] => {
            let (even_a, odd_a, even_b, odd_b) = (*m1 + *m2, *m1 - *m2, *m3 + *m4, *m3 - *m4);
            *m0 = *m0 + even_a + even_b;
            *m1 = odd_a.mul_add(A, odd_b * B);
            *m2 = even_a.mul_add(A * A, even_b * (B * B));
            *m3 = odd_a.mul_add(A * A * A, odd_b.mul_add(B * B * B, *m5));
        }
        _ => unreachable!("a tile has 4 to 6 on a side"),
    }
}
