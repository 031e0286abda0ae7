//! The kernels of the decoder's own op, the rotary position embedding.

use std::iter::zip;

use opwright::cuda::{Cuda, Grid, Source};
use opwright::prelude::*;

#[infer_meta]
fn rotary_meta(x: &Meta, positions: &Meta) -> Result<Meta> {
    let fits = matches!(x.dims(), [_, _, width] if width % 2 == 0);
    ensure!(fits, "x", "expected shape [heads, tokens, D] with an even D, found {:?}", x.dims());
    let (tokens, found) = (x.dims()[1], positions.dims());
    ensure!(found == [tokens], "positions", "expected shape [{tokens}], found {found:?}");
    Ok(x.clone())
}

#[kernel(dtypes = [floats])]
fn rotary<T: FloatElement>(x: In<T>, positions: In<i64>, theta: f64, mut out: Out<T>) {
    let (tokens, width) = (x.dims()[1], x.dims()[2]);
    let half = width / 2;
    let turn = |index: usize| {
        let (token, pair) = (index / half, index % half);
        let (sin, cos) =
            (positions[token] as f64 * theta.powf(-(pair as f64) / half as f64)).sin_cos();
        (T::Compute::constant(sin), T::Compute::constant(cos))
    };
    let turns: Vec<_> = (0..tokens * half).map(turn).collect();

    let rows = zip(x.chunks(width), out.chunks_mut(width));
    for ((x, out), turns) in rows.zip(turns.chunks(half).cycle()) {
        for (pair, &(sin, cos)) in turns.iter().enumerate() {
            let (first, second) = (x[pair].widen(), x[pair + half].widen());
            out[pair] = T::narrow(first * cos - second * sin);
            out[pair + half] = T::narrow(second * cos + first * sin);
        }
    }
}

#[expect(unsafe_code, reason = "nothing checks CUDA C")]
// SAFETY: a thread past the last element returns, and the shape rule has checked the sizes that the others index by.
static ROTARY: Source = unsafe { Source::new("rotary.cu", include_str!("rotary.cu")) };

#[kernel(implements = rotary, place = cuda, dtypes = [floats])]
fn rotary_on_gpu<T: Element>(
    launch: Launch<Cuda>,
    x: OnDevice<In<T>>,
    positions: OnDevice<In<i64>>,
    theta: f64,
    out: OnDevice<Out<T>>,
) -> Result<()> {
    let (pairs, tokens, half) = (x.meta().numel() / 2, x.dims()[1], x.dims()[2] / 2);
    let grid = Grid::per_element(pairs);
    launch.run(&ROTARY, "rotary", grid, &[&x, &positions, &theta, &pairs, &tokens, &half, &out])
}
