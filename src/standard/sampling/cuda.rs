//! `multinomial_from` on a GPU.

use opwright::cuda::{Cuda, Grid};
use opwright::prelude::*;

use super::{UNIT, bad_draw, no_distribution, sharpness};
use crate::standard::shared::cuda::{Arguments, source};

source!(SAMPLING = "sampling.cu");

/// Two words for each value of a digit of 11 bits.
const SHARED_BYTES: usize = 8 << 11;

#[kernel(place = cuda, dtypes = [floats])]
fn multinomial_from<T: FloatElement>(
    launch: Launch<Cuda>,
    logits: OnDevice<In<T>>,
    draws: OnDevice<In<f64>>,
    temperature: f64,
    top_k: i64,
    top_p: f64,
    out: OnDevice<Out<i64>>,
) -> Result<()> {
    let (rows, len) = (out.meta().numel(), logits.meta().numel());
    let arguments: Arguments = &[
        &logits,
        &(len / rows),
        &draws,
        &sharpness(temperature).unwrap_or(0.0),
        &UNIT,
        &top_k,
        &top_p,
        &launch.failure(no_distribution)?,
        &launch.failure(bad_draw)?,
        &out,
    ];
    let grid = Grid { shared_bytes: SHARED_BYTES, ..Grid::per_row(rows, len / rows) };
    launch.run(&SAMPLING, "multinomial", grid, arguments)
}
