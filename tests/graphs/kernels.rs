//! The kernels of `ops.yaml`.

use std::cell::Cell;
use std::iter::zip;

use opwright::prelude::*;

thread_local! {
    pub static TALLY: Cell<usize> = const { Cell::new(0) };
}

#[kernel(dtypes = [f32])]
fn row_softmax_of_product(x: In<f32>, y: In<f32>, mut out: Out<f32>) -> Result<()> {
    ensure!(x.dims() == y.dims() && x.dims().len() == 2, "y", "expected two matrices of one shape");
    zip(out.iter_mut(), zip(&*x, &*y)).for_each(|(out, (x, y))| *out = (x * y).exp());
    for row in out.chunks_mut(x.dims()[1]) {
        let total: f32 = row.iter().sum();
        row.iter_mut().for_each(|value| *value /= total);
    }
    Ok(())
}

#[kernel(elementwise, dtypes = [f32, f64])]
fn clipped_square<T: Float>(x: T, low: T, high: T) -> T {
    (x * x).clamp(low, high)
}

#[kernel(rows, dtypes = [f64])]
fn residual_norm<T: Float>(x: T, residual: T, weight: T, epsilon: T) -> (T, T) {
    let sum = x + residual;
    (sum, sum * weight / (row::mean(sum * sum) + epsilon).sqrt())
}

#[kernel(dtypes = [f32])]
fn tally(x: In<f32>, mut out: Out<f32>) {
    TALLY.set(TALLY.get() + 1);
    out.copy_from_slice(&x);
}
