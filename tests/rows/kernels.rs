//! The kernels of `ops.yaml`.

use opwright::prelude::*;

use crate::body::Body;

/// The body is ordinary Rust, which runs while the kernel is traced.
#[kernel(rows, dtypes = [floats])]
fn random_body<T: Float>(x: T, y: T, column: T, scalar: T, seed: i64) -> (T, T) {
    Body::drawn(seed).trace([x, y, column, scalar])
}

pub const FUNCTIONS: i32 = 12;

#[kernel(elementwise, dtypes = [floats])]
fn every_function<T: Float>(x: T, y: T, which: i32) -> T {
    let some = if which == 0 {
        x + y
    } else if which == 1 {
        x - y
    } else if which == 2 {
        x * y
    } else {
        x / y
    };
    let more = if which == 4 {
        x.max(y)
    } else if which == 5 {
        x.min(y)
    } else if which == 6 {
        x.exp()
    } else {
        x.sqrt()
    };
    let others = if which == 8 {
        x.copysign(-y).abs() - x.copysign(y)
    } else {
        x.mul_add(y, x).clamp(-2.0, y)
    };
    let chosen = if which == 10 {
        if x < y || x == 0.5 { x } else { y }
    } else if (x <= y) ^ !(x == y) {
        1.5
    } else {
        y
    };
    if which < 4 {
        some
    } else if which < 8 {
        more
    } else if which < 10 {
        others
    } else {
        chosen
    }
}

#[kernel(helper)]
fn centred<T: Float>(nibble: Integer<T>) -> T {
    nibble as T - 8.0
}

#[kernel(elementwise, dtypes = [floats])]
fn unpack<T: Float>(
    codes: Integer<T>,
    scale: T,
    mask: Option<Mask<T>>,
    high: bool,
) -> (T, Integer<T>) {
    let nibble = if high { codes >> 4 } else { codes } & 15;
    let value = centred::<T>(nibble) * scale;
    match mask {
        Some(mask) => (if mask { value } else { 0.0 }, nibble),
        None => (value, nibble),
    }
}

#[kernel(elementwise, dtypes = [integers])]
fn gray_code<T: Bits>(x: T) -> T {
    x ^ (x >> 1.0)
}

#[kernel(rows, dtypes = [floats])]
fn masked_mean<T: Float>(x: T, mask: Option<Mask<T>>, length: Integer<T>) -> (T, Integer<T>) {
    let counts = row::index() < length && mask.unwrap_or(true.into());
    let count = row::sum(if counts { 1.0 } else { 0.0 });
    (row::sum(if counts { x } else { 0.0 }) / count, count as Integer<T>)
}

#[kernel(dtypes = [f32])]
fn halve(_x: In<f32>, _table: In<f32>, _extra: i32, mut out: Out<f32>) {
    out.fill(0.0);
}

#[kernel(helper)]
fn doubled<T: Float>(x: T) -> T {
    2.0 * x
}

#[kernel(rows, dtypes = [f32])]
fn hidden_mistake<T: Float>(x: T) -> T {
    doubled(x)
}

#[kernel(rows, dtypes = [f32])]
fn reversed<T: Float>(x: T) -> T {
    row::at(x, row::len() - 1 - row::index())
}

#[kernel(rows, dtypes = [f32])]
fn share_of_first<T: Float>(x: T) -> T {
    x / row::at(x, 0)
}

#[kernel(rows, dtypes = [f32])]
fn scaled_element<T: Float>(x: T, position: Integer<T>, scale: T) -> T {
    let element = row::at(x, position);
    if scale == 0.0 { 0.0 } else { scale * element }
}

#[kernel(rows, dtypes = [bf16])]
fn dot_with_cube<T: Float>(x: T, y: T) -> T {
    row::sum(x * y * y * y)
}
