//! `attention`: two products on cuBLAS, and between them a softmax that masks.

use opwright::cuda::{Axes, Cuda};
use opwright::prelude::*;
use opwright::shape::{Dims, broadcast_strides};

use super::Shape;
use crate::standard::shared::cuda::{Arguments, per_row, source};

source!(ATTENTION = "attention.cu");

/// The scores that are held at a time, unless one row of each group is already more.
const MOST_SCORES: usize = 32 << 20;

#[kernel(place = cuda, tier = vendor, dtypes = [floats])]
fn attention<T: FloatElement>(
    launch: Launch<Cuda>,
    q: OnDevice<In<T>>,
    k: OnDevice<Strided<T>>,
    v: OnDevice<Strided<T>>,
    mask: Option<OnDevice<View>>,
    causal: bool,
    scale: f64,
    out: OnDevice<Out<T>>,
    logsumexp: OnDevice<Out<T::Compute>>,
) -> Result<()> {
    let shape = Shape::new(q.dims(), k.dims(), v.dims())?;
    let Shape { group_rows, queries, keys, depth, width, .. } = shape;
    // The queries of all the heads of a group are the rows of one matrix.
    let axis = k.dims().len() - 2;
    let by_group = |rows: usize, len: usize| [&k.dims()[..axis], &[rows, len]].concat();
    let (q, out) =
        (q.reshape(&by_group(group_rows, depth))?, out.reshape(&by_group(group_rows, width))?);
    let k_transposed = k.permute(&(0..axis).chain([axis + 1, axis]).collect::<Dims>())?;

    let (mask_dims, mask_strides) =
        mask.as_ref().map_or((&[][..], &[][..]), |it| (it.dims(), it.strides()));
    let mask_strides = broadcast_strides(mask_dims, mask_strides, &shape.score_dims)?;
    let (mask_rows, mask_step) =
        (Axes::new(&shape.score_dims[..=axis], &mask_strides[..=axis]), mask_strides[axis + 1]);

    // The small weights of a long row would vanish in float16, so they are stored larger.
    let boost: f64 = if T::DTYPE == DType::F16 { 32768.0 } else { 1.0 };
    let groups: usize = k.dims()[..axis].iter().product();
    let most_rows = (MOST_SCORES / (groups * keys.max(1))).clamp(1, group_rows);
    let room = |dtype| launch.scratch(Meta::new(&[groups * most_rows * keys], dtype)?);
    let (all_scores, all_weights) = (room(T::Compute::DTYPE)?, room(T::DTYPE)?);
    for first in (0..group_rows).step_by(most_rows) {
        let rows = most_rows.min(group_rows - first);
        let [scores, weights] = [&all_scores, &all_weights]
            .map(|room| room.narrow(0, 0, groups * rows * keys)?.reshape(&by_group(rows, keys)));
        let (scores, weights, sizes) =
            (scores?, weights?, [rows, first, group_rows, queries, keys]);
        launch.multiply(&q.narrow(axis, first, rows)?, &k_transposed, 1.0, &scores, false)?;
        let (scores, scale) = (scores.read_only(), shape.scale(scale));
        let arguments: Arguments = &[
            &scores, &mask, &mask_rows, &mask_step, &sizes, &causal, &scale, &boost, &weights,
            &logsumexp,
        ];
        launch.run(&ATTENTION, "weigh", per_row(groups * rows, keys), arguments)?;
        launch.multiply(&weights, &v, boost.recip(), &out.narrow(axis, first, rows)?, false)?;
    }
    Ok(())
}
