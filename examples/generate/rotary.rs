//! The example's own op, declared in the `ops.yaml` beside this file.

use std::iter::zip;

use opwright::prelude::*;

#[infer_meta]
fn rotary_meta(x: &Meta) -> Result<Meta> {
    let fits = matches!(x.dims(), [_, _, width] if width % 2 == 0);
    ensure!(fits, "x", "expected shape [heads, tokens, D] with an even D, found {:?}", x.dims());
    Ok(x.clone())
}

#[kernel(dtypes = [floats])]
fn rotary<T: FloatElement>(x: In<T>, position: i64, theta: f64, mut out: Out<T>) {
    let (tokens, width) = (x.dims()[1], x.dims()[2]);
    let half = width / 2;
    let turn = |index: usize| {
        let (token, pair) = (index / half, index % half);
        let (sin, cos) =
            ((position as f64 + token as f64) * theta.powf(-(pair as f64) / half as f64)).sin_cos();
        (T::Compute::constant(sin), T::Compute::constant(cos))
    };
    let turns: Vec<_> = (0..tokens * half).map(turn).collect();

    for ((x, out), turns) in
        zip(x.chunks(width), out.chunks_mut(width)).zip(turns.chunks(half).cycle())
    {
        for (pair, &(sin, cos)) in turns.iter().enumerate() {
            let (first, second) = (x[pair].widen(), x[pair + half].widen());
            out[pair] = T::narrow(first * cos - second * sin);
            out[pair + half] = T::narrow(second * cos + first * sin);
        }
    }
}
