//! What holds on every device.

mod addresses;
mod failures;
mod fetch;
mod random_graphs;
mod replay;
mod streams;

use opwright::Value;
use opwright::prelude::*;

use super::RANDOM_GRAPHS;

#[kernel(elementwise, dtypes = [i32, f32])]
fn library_double<T: Number>(x: T) -> T {
    x + x
}

fn on<T: Value>(place: Place, values: &[T], dims: &[usize]) -> Tensor {
    crate::support::tensor(values, dims).to(place).unwrap()
}

fn pair(place: Place, values: [f32; 2]) -> Tensor {
    on(place, &values, &[2])
}
