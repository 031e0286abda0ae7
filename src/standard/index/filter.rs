//! Ops whose output is as long as the data makes it.

use std::iter::zip;

use opwright::memory::Scratch;
use opwright::prelude::*;
use opwright::shape::{Offsets, broadcast, broadcast_strides};

use crate::standard::reduce::Ranked;

fn vector_of_unknown_len(dtype: DType) -> Result<Meta> {
    Meta::new(&[0], dtype)?.with_unknown_dim(0)
}

#[infer_meta]
fn nonzero_meta(x: &Meta) -> Result<Meta> {
    Meta::new(&[0, x.rank()], DType::I64)?.with_unknown_dim(0)
}

#[kernel(dtypes = [all])]
fn nonzero<T: Element>(x: In<T>, out: Unsized<i64>) -> Result<()> {
    let positions = (0..x.len()).filter(|&position| x[position] != T::default());
    let mut out = out.allocate(positions.clone().count())?;
    for (mut position, index) in zip(positions, out.chunks_mut(x.dims().len().max(1))) {
        for (index, dim) in zip(index, x.dims()).rev() {
            (*index, position) = ((position % dim) as i64, position / dim);
        }
    }
    Ok(())
}

#[infer_meta]
fn masked_select_meta(x: &Meta, mask: &Meta) -> Result<Meta> {
    x.with_dims(&broadcast(x.dims(), mask.dims()).map_err(|error| error.in_argument("mask"))?)?;
    vector_of_unknown_len(x.dtype())
}

#[kernel(dtypes = [all])]
fn masked_select<T: Element>(x: Strided<T>, mask: Strided<Bool>, out: Unsized<T>) -> Result<()> {
    let dims = broadcast(x.dims(), mask.dims())?;
    let x_strides = broadcast_strides(x.dims(), x.strides(), &dims)?;
    let mask_strides = broadcast_strides(mask.dims(), mask.strides(), &dims)?;
    let in_x = Offsets::new(&dims, &x_strides, x.origin());
    let offsets = zip(in_x, Offsets::new(&dims, &mask_strides, mask.origin()));
    let selected = offsets.filter(|&(_, in_mask)| mask.memory()[in_mask].get());

    let mut out = out.allocate(selected.clone().count())?;
    zip(out.iter_mut(), selected).for_each(|(out, (in_x, _))| *out = x.memory()[in_x]);
    Ok(())
}

#[infer_meta]
fn unique_meta(x: &Meta) -> Result<(Meta, Meta, Meta)> {
    let values = vector_of_unknown_len(x.dtype())?;
    Ok((values, x.with_dtype(DType::I64)?, vector_of_unknown_len(DType::I64)?))
}

#[kernel(dtypes = [bool, integers, floats])]
fn unique<T: Ranked>(
    x: In<T>,
    values: Unsized<T>,
    mut inverse: Out<i64>,
    counts: Unsized<i64>,
) -> Result<()> {
    let mut order = Scratch::<usize>::new(x.len())?;
    zip(order.iter_mut(), 0..).for_each(|(slot, position)| *slot = position);
    order.sort_unstable_by(|&a, &b| x[a].rank(x[b]).then(a.cmp(&b)));

    let groups = order.chunk_by(|&a, &b| x[a] == x[b]);
    let len = groups.clone().count();
    let (mut values, mut counts) = (values.allocate(len)?, counts.allocate(len)?);
    for (index, positions) in groups.enumerate() {
        (values[index], counts[index]) = (x[positions[0]], positions.len() as i64);
        positions.iter().for_each(|&position| inverse[position] = index as i64);
    }
    Ok(())
}
