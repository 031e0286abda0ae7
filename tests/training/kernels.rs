use std::iter::zip;

use opwright::distributed::{Arguments, Sharding};
use opwright::prelude::*;

pub const FUNCTIONS: i32 = 42;

macro_rules! numbered {
    ($which:ident, $x:ident, $y:ident; $($number:literal => $value:expr,)*) => {
        #[kernel(elementwise, dtypes = [f64])]
        fn every_function<T: Float>($x: T, $y: T, $which: i32) -> T {
            $(if $which == $number { $value } else)* { $x }
        }
    };
}

numbered! { which, x, y;
    0 => x.exp(), 1 => x.ln(), 2 => x.sqrt(), 3 => x.sin(), 4 => x.cos(), 5 => x.tan(), 6 => x.sinh(),
    7 => x.cosh(), 8 => x.tanh(), 9 => x.powi(-3), 10 => x.recip(), 11 => x.exp2(), 12 => x.exp_m1(),
    13 => x.ln_1p(), 14 => x.log2(), 15 => x.log10(), 16 => x.cbrt(), 17 => x.powf(y), 18 => x.hypot(y),
    19 => x.asin(), 20 => x.acos(), 21 => x.atan(), 22 => x.atan2(y), 23 => x.asinh(), 24 => y.acosh(),
    25 => x.atanh(), 26 => y.floor() + y.round() + y.signum(), 27 => y.fract(), 28 => x.log(y),
    29 => x.to_degrees() + y.to_radians(), 30 => y.div_euclid(x), 31 => (-y).rem_euclid(x),
    32 => x.copysign(-y), 33 => x.mul_add(y, x), 34 => x.erf(), 35 => y % x, 36 => (-x).abs(),
    37 => x.max(y) + x.min(y) * x, 38 => y.clamp(-x, x), 39 => x / y - x * y, 40 => (-y).powf(2.0),
    41 => if x > y { (-x).sqrt() } else { y },
}

#[kernel(elementwise, dtypes = [f32, f64])]
fn polar<T: Float>(flips: Mask<T>, radius: T, again: T, angle: T, turn: T) -> (T, T) {
    let angle = if flips { -angle } else { angle } + turn;
    (radius * angle.cos(), again * angle.sin())
}

#[kernel(elementwise, dtypes = [f32, f64])]
fn cube<T: Float>(x: T, scale: T) -> (T, T) {
    (scale * x * x * x, x * x)
}

#[kernel(elementwise, dtypes = [f32, f64])]
fn cube_grad<T: Float>(squared: T, result_grad: T, factor: T, slope: T) -> T {
    slope * factor * squared * result_grad
}

#[function]
fn cube_double_grad(
    squared: &Tensor,
    grad: &Tensor,
    out_grad: &Tensor,
    factor: Scalar,
    slope: f64,
) -> Result<(Tensor, Tensor)> {
    let scaled = (out_grad * (slope * factor.to::<f64>()))?;
    Ok(((&scaled * grad)?, (&scaled * squared)?))
}

#[kernel(elementwise, dtypes = [f32])]
fn weigh<T: Float>(x: T, weight: T) -> (T, T) {
    (x * weight, x + weight)
}

#[function]
fn product(weight: &Tensor, out_grad: &Tensor) -> Result<Tensor> {
    weight * out_grad
}

#[kernel(elementwise, dtypes = [f32, f64])]
fn masked<T: Float>(a: T, mask: T) -> T {
    a * mask
}

#[infer_meta]
fn gain_meta(x: &Meta, factor: &Meta) -> Result<Meta> {
    ensure!(x.dims() == factor.dims(), "factor", "expected shape {:?}", x.dims());
    Ok(x.clone())
}

#[kernel(dtypes = [f32, f64])]
fn gain<T: FloatElement>(x: In<T>, factor: In<f32>, mut out: Out<T>) {
    for (out, (x, factor)) in zip(out.iter_mut(), zip(x.iter(), factor.iter())) {
        *out = T::narrow(x.widen() * factor.cast::<T>().widen());
    }
}

#[function]
fn gain_grad(x: &Tensor, factor: &Tensor, out_grad: &Tensor) -> Result<(Tensor, Tensor)> {
    Ok(((factor * out_grad)?, (x * out_grad)?))
}

#[function]
fn identity(x: &Tensor) -> Result<Tensor> {
    Ok(x.clone())
}

#[function]
fn negated(x: &Tensor, out_grad: &Tensor) -> Result<Tensor> {
    assert!(!x.is_initialized(), "it is under `no_need_buffer`");
    out_grad * -1.0
}

#[kernel(elementwise, dtypes = [f64])]
fn opaque<T: Float>(x: T) -> T {
    x
}

#[infer_meta]
fn row_dot_meta(x: &Meta, y: &Meta) -> Result<Meta> {
    ensure!(x.rank() == 2 && x.dims()[1..] == *y.dims(), "y", "expected a row of {:?}", x.dims());
    x.with_dims(&x.dims()[..1])
}

pub fn row_dot_sharding(_: Arguments<'_, Meta>) -> Result<Sharding> {
    Ok(Sharding::new([0]).input([0, 1]).input([1]))
}

#[kernel(dtypes = [f32])]
fn row_dot(x: In<f32>, y: In<f32>, mut out: Out<f32>) {
    for (row, out) in out.iter_mut().enumerate() {
        *out = zip(&x[row * y.len()..], y.iter()).map(|(x, y)| x * y).sum();
    }
}
