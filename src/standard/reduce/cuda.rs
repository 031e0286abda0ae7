//! Running sums and ranking on CUDA.

use opwright::cuda::Cuda;
use opwright::prelude::*;

use super::Summand;
use crate::standard::shared::cuda::{Order, Sorted, scan, sort};
use crate::standard::shared::lanes::Lanes;

#[kernel(place = cuda, dtypes = [all])]
fn cumsum<T: Summand>(
    launch: Launch<Cuda>,
    x: OnDevice<In<T>>,
    axis: i32,
    out: OnDevice<Out<T::Sum>>,
) -> Result<()> {
    scan(&launch, &x, Lanes::along(x.dims(), axis)?, &out)
}

#[kernel(place = cuda, dtypes = [bool, integers, floats])]
fn topk<T: Element>(
    launch: Launch<Cuda>,
    x: OnDevice<Strided<T>>,
    axis: i32,
    largest: bool,
    values: OnDevice<Out<T>>,
    indices: OnDevice<Out<i64>>,
) -> Result<()> {
    let x = if x.dims().is_empty() { x.reshape(&[1])? } else { (*x).clone() };
    let (lanes, order) =
        (Lanes::along(values.dims(), axis)?, if largest { Order::Falling } else { Order::Rising });
    let out = Sorted { values: (*values).clone(), positions: (*indices).clone(), lanes };
    sort(&launch, ("x", &x), axis.resolve(x.dims().len())?, order, &out)
}
