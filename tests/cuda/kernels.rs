//! Kernels as a user writes them.
#![expect(unsafe_code, reason = "nothing checks CUDA C")]

use std::cell::Cell;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use opwright::cuda::{Cuda, Grid, Source};
use opwright::prelude::*;

#[kernel(elementwise, dtypes = [f16, bf16, f32, f64])]
fn leaky_gate<T: Float>(x: T, gate: T, slope: T) -> T {
    let y = x * gate;
    if y > 0.0 { y } else { y * slope }
}

/// How often the body of `counted_negation` has been called, on numbers or on symbols.
pub static NEGATIONS: AtomicUsize = AtomicUsize::new(0);

fn counted<T>(x: T) -> T {
    NEGATIONS.fetch_add(1, Relaxed);
    x
}

#[kernel(elementwise, dtypes = [f32])]
fn counted_negation<T: Float>(x: T) -> T {
    -counted(x)
}

#[kernel(elementwise, dtypes = [f32, f64])]
fn float_functions<T: Float>(x: T, y: T, group: i32) -> (T, T, T, T, T, T) {
    if group == 0 {
        (x.exp2(), x.cbrt(), x.hypot(y), x.atan2(y), x.asinh(), (x.abs() + 1.5).acosh())
    } else if group == 1 {
        ((x / 3.0).atanh(), x.round(), x.fract(), x.abs().log(3.0), x.to_degrees(), x.to_radians())
    } else if group == 2 {
        (x % y, x.div_euclid(y), x.rem_euclid(y), x.signum(), x.copysign(y), x.mul_add(y, x))
    } else {
        let sign = if x.is_sign_negative() ^ y.is_sign_positive() { x } else { y };
        let tame = if !x.is_infinite() && (x != y || y.is_nan()) { x } else { y };
        (x.powi(5), x.powi(-2), x.powi(0), x.abs().powf(y), sign, tame)
    }
}

#[infer_meta]
fn row_spread_meta(x: &Meta) -> Result<Meta> {
    ensure!(x.rank() == 2 && x.dims()[1] > 0, "x", "expected rows, found shape {:?}", x.dims());
    x.with_dims(&x.dims()[..1])
}

#[kernel(dtypes = [floats])]
fn row_spread<T: FloatElement>(x: In<T>, mut out: Out<T>) {
    for (row, out) in x.chunks(x.dims()[1]).zip(out.iter_mut()) {
        let values = row.iter().map(|value| value.cast::<f64>());
        let largest = values.clone().fold(f64::NEG_INFINITY, Real::max);
        *out = (largest - values.sum::<f64>() / row.len() as f64).cast();
    }
}

// SAFETY: each block reads its own row and writes its own element, with a shared number for each thread.
static SPREAD: Source = unsafe {
    Source::new(
        "spread.cu",
        "template <class T> void spread(const T* x, i64 len, T* out) {
        f64* const sums = dynamic_shared<f64>();
        f64 sum = 0, largest = lowest<f64>();
        for (i64 at = threadIdx.x; at < len; at += blockDim.x) {
            sum += widen(x[blockIdx.x * len + at]);
            largest = larger<f64>(largest, widen(x[blockIdx.x * len + at]));
        }
        sums[threadIdx.x] = sum;
        largest = block_max(largest);
        if (threadIdx.x > 0) return;
        for (u32 other = 1; other < blockDim.x; ++other) sum += sums[other];
        out[blockIdx.x] = cast<T>(largest - sum / f64(len));
    }",
    )
};

#[kernel(implements = row_spread, place = cuda, dtypes = [floats])]
fn row_spread_on_gpu<T: Element>(
    launch: Launch<Cuda>,
    x: OnDevice<In<T>>,
    out: OnDevice<Out<T>>,
) -> Result<()> {
    let grid = Grid { shared_bytes: 50 * size_of::<f64>(), ..Grid::new(x.dims()[0], 50) };
    launch.run(&SPREAD, "spread", grid, &[&x, &x.dims()[1], &out])
}

#[kernel(dtypes = [f32])]
fn misbehave(x: In<f32>, _function: &str, _threads: i32, mut out: Out<f32>) {
    out.copy_from_slice(&x);
}

// SAFETY: the functions that break the rules run only on the stand-ins, whose guard pages stop them.
static MISBEHAVE: Source = unsafe {
    Source::new(
    "misbehave.cu",
    "void copy(const f32* x, f32* out) { *out = *x; }
    void takes_doubles(const f64* x, f64* out) { *out = *x; }
    void writes_its_input(f32* x, f32* out) { *x = *out; }
    void overruns(const f32* x, f32* out) { out[1 << 10] = *x; }
    void misaligns(const f32* x, f32* out) { *out = *reinterpret_cast<const f32*>(reinterpret_cast<const u8*>(x) + 1); }
    void deserts(const f32*, f32*) { if (threadIdx.x > 0) __syncthreads(); }",
)
};

type Interlude = Box<dyn FnOnce() -> Result<()>>;

thread_local! {
    /// What the thread's next call of `misbehave` does first. In a graph, that is in the midst of its capture.
    pub static INTERLUDE: Cell<Option<Interlude>> = const { Cell::new(None) };
}

#[kernel(implements = misbehave, place = cuda, dtypes = [f32])]
fn misbehave_on_gpu(
    launch: Launch<Cuda>,
    x: OnDevice<In<f32>>,
    function: &str,
    threads: i32,
    out: OnDevice<Out<f32>>,
) -> Result<()> {
    INTERLUDE.take().map_or(Ok(()), |interlude| interlude())?;
    launch.run(&MISBEHAVE, function.to_owned().leak(), Grid::new(1, threads as usize), &[&x, &out])
}

#[kernel(dtypes = [f32])]
fn first_by_address(x: In<f32>, mut out: Out<f32>) {
    out[0] = x[0];
}

// SAFETY: the address is that of the input's first element.
static BY_ADDRESS: Source = unsafe {
    Source::new("first.cu", "void first(i64 at, f32* out) { *out = *reinterpret_cast<f32*>(at); }")
};

#[kernel(implements = first_by_address, place = cuda, dtypes = [f32])]
fn first_on_gpu(launch: Launch<Cuda>, x: OnDevice<In<f32>>, out: OnDevice<Out<f32>>) -> Result<()> {
    let span = launch.span(&x);
    let address = span.memory.address() as usize + span.range.start;
    launch.run(&BY_ADDRESS, "first", Grid::new(1, 1), &[&address, &out])
}
