//! The kernels of `ops.yaml`, for the CPU and for devices.

use std::iter::zip;

use opwright::prelude::*;

#[infer_meta]
fn twice_meta(
    x: &Meta,
    maybe: Option<&Meta>,
    list: Vec<&Meta>,
) -> Result<(Meta, Option<Meta>, Vec<Meta>)> {
    Ok((x.clone(), maybe.cloned(), list.into_iter().cloned().collect()))
}

#[kernel(dtypes = [f32, f64])]
fn twice<T: FloatElement>(
    x: In<T>,
    maybe: Option<In<T>>,
    list: Vec<In<T>>,
    out: Out<T>,
    maybe_out: Option<Out<T>>,
    list_out: Vec<Out<T>>,
) {
    for (x, mut out) in
        [(x, out)].into_iter().chain(zip(maybe, maybe_out)).chain(zip(list, list_out))
    {
        zip(&mut *out, &*x).for_each(|(out, x)| *out = T::narrow(x.widen() + x.widen()));
    }
}

#[infer_meta]
fn join_meta(x: &Meta, y: &Meta) -> Result<Meta> {
    ensure!(x.rank() == 1 && y.rank() == 1, "x", "expected two vectors");
    x.with_dims(&[x.numel() + y.numel()])
}

#[kernel(dtypes = [i32, f32])]
fn join<T: Element>(x: In<T>, y: In<T>, mut out: Out<T>) {
    zip(&mut *out, x.iter().chain(&*y)).for_each(|(out, &value)| *out = value);
}

#[kernel(implements = join, place = plugin, dtypes = [i32, f32])]
fn join_by_copies<T: Element>(
    launch: Launch,
    x: OnDevice<Strided<T>>,
    y: Anywhere<In<T>>,
    out: OnDevice<Out<T>>,
) -> Result<()> {
    let len = x.dims()[0];
    let (first, second) = (out.narrow(0, 0, len)?, out.narrow(0, len, out.dims()[0] - len)?);
    launch.copy(&x, &first)?;
    match y {
        Anywhere::Host(y) => launch.upload(&y, &second),
        Anywhere::Device(y) => launch.copy(&y, &second),
        Anywhere::OtherDevice(y) => launch.copy(&y, &second),
    }
}

#[infer_meta]
fn head_meta(x: &Meta, count: &Meta) -> Result<Meta> {
    ensure!(x.rank() == 1 && count.numel() == 1, "x", "expected a vector and one count");
    x.with_unknown_dim(0)
}

fn checked(count: i64, len: usize) -> Result<usize> {
    ensure!((0..=len as i64).contains(&count), "count", "expected at most {len}, found {count}");
    Ok(count as usize)
}

#[kernel(dtypes = [f32])]
fn head(x: In<f32>, count: In<i64>, out: Unsized<f32>) -> Result<()> {
    let count = checked(count[0], x.len())?;
    out.allocate(count)?.copy_from_slice(&x[..count]);
    Ok(())
}

#[kernel(implements = head, place = sim, dtypes = [f32])]
fn head_through_scratch(
    launch: Launch,
    x: OnDevice<In<f32>>,
    count: OnHost<In<i64>>,
    out: ToAllocate<Unsized<f32>>,
) -> Result<()> {
    let count = checked(count[0], x.dims()[0])?;
    let scratch = launch.scratch(Meta::new(&[count], DType::F64)?)?;
    launch.copy(&x.narrow(0, 0, count)?, &scratch)?;
    launch.copy(&scratch, &launch.allocate(out, count)?[0])
}

#[kernel(dtypes = [f32])]
fn same_coo(x: Coo<f32>, out: OutCoo<f32>) -> Result<()> {
    let (indices, values) = out.allocate(x.sparse_rank(), x.nnz())?;
    for (position, index) in indices.iter_mut().enumerate() {
        *index = x.indices(position / x.nnz()).at(position % x.nnz()) as i64;
    }
    values.copy_from_slice(x.values());
    Ok(())
}

#[kernel(implements = same_coo, place = plugin, dtypes = [f32])]
fn same_coo_by_copies(
    launch: Launch,
    x: OnDevice<Coo<f32>>,
    out: ToAllocate<OutCoo<f32>>,
) -> Result<()> {
    let indices = &x.indices()[0];
    let sparse_rank = indices.dims()[0];
    assert_eq!(x.complete_meta().dims()[sparse_rank..], x.dims()[1..]);
    let parts = launch.allocate(out.sparse_rank(sparse_rank), x.dims()[0])?;
    launch.copy(indices, &parts[0])?;
    launch.copy(&x, &parts[1])
}
