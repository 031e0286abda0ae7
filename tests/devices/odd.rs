//! The kernels of `odd.yaml`, several of which misbehave on purpose.

use std::cell::OnceCell;

use opwright::device::{Device, Job, Stream};
use opwright::prelude::*;
use opwright::sim::Sim;
use plugin_device::Npu;

opwright::include_ops!("odd");

#[infer_meta(implements = crate::odd::ops::which_meta)]
fn which_meta(_x: &Meta) -> Result<Meta> {
    Meta::new(&[], DType::I32)
}

#[kernel(implements = crate::odd::ops::which)]
fn which(_x: View, mut out: Out<i32>) {
    out[0] = 0;
}

macro_rules! numbered {
    ($($number:literal: $name:ident($launch:ty, $x:ty) $($option:ident = $value:tt),*;)*) => {$(
        #[kernel(implements = crate::odd::ops::which, $($option = $value),*)]
        fn $name(launch: $launch, _x: OnDevice<$x>, out: OnDevice<Out<i32>>) -> Result<()> {
            launch.fill($number, &out)
        }
    )*};
}

numbered! {
    1: for_sim(Launch<Sim>, In<f32>) place = sim, dtypes = [f32];
    2: for_sim_too(Launch<Sim>, In<f64>) place = sim, dtypes = [f64];
    3: of_a_vendor(Launch<Sim>, ChannelsLast<f64>) place = sim, tier = vendor, dtypes = [f64];
    4: for_any_plug_in(Launch, View) place = plugin, dtypes = [i32, f32];
    5: for_npu(Launch<Npu>, View) place = npu, dtypes = [f32];
}

#[kernel(implements = crate::odd::ops::misbehave, dtypes = [f32])]
fn misbehave(x: In<f32>, how: &str, mut out: Out<f32>) {
    assert_ne!(how, "panic", "as asked");
    out.copy_from_slice(&x);
}

#[kernel(implements = crate::odd::ops::misbehave, place = sim, dtypes = [f64])]
fn misbehave_on_sim(
    launch: Launch<Sim>,
    x: OnDevice<In<f64>>,
    how: &str,
    out: OnDevice<Out<f64>>,
) -> Result<()> {
    match how {
        "write the input" => launch.copy(&out, &x),
        "fail later" | "panic later" => {
            let panics = how == "panic later";
            let (reads, writes) = (vec![launch.span(&x)], vec![launch.span(&out)]);
            let job = Job::new(launch.reporter(), reads, writes, move |_, _| {
                assert!(!panics, "as asked");
                Err(Error::invalid_argument("x", "as asked"))
            });
            launch.device().launch(launch.stream(), job)
        }
        _ => launch.copy(&x, &out),
    }
}

#[kernel(implements = crate::odd::ops::bad_rows, dtypes = [f32])]
fn bad_rows(_x: &Meta, row: i64, out: OutSelectedRows<f32>) -> Result<()> {
    if row != -2 {
        out.allocate(1)?.0[0] = row;
    }
    Ok(())
}

#[kernel(implements = crate::odd::ops::square_coo, dtypes = [f32])]
fn square_coo(x: Coo<f32>, out: OutCoo<f32>) -> Result<()> {
    let (indices, values) = out.allocate(1, x.nnz())?;
    for entry in 0..x.nnz() {
        (indices[entry], values[entry]) =
            (x.indices(0).at(entry) as i64, x.values()[entry].powi(2));
    }
    Ok(())
}

#[kernel(implements = crate::odd::ops::stray)]
fn stray(x: View, mut out: ViewMut) -> Result<()> {
    out.copy_from(&x)
}

thread_local! {
    pub static DEFAULT_STREAM: OnceCell<Stream> = const { OnceCell::new() };
}

#[kernel(implements = crate::odd::ops::stray, place = sim, dtypes = [f32])]
fn stray_on_sim(launch: Launch<Sim>, x: OnDevice<In<f32>>, out: OnDevice<Out<f32>>) -> Result<()> {
    let stream = DEFAULT_STREAM.with(|stream| stream.get().cloned()).expect("the test sets it");
    if x.meta().numel() == 0 {
        return Ok(());
    }
    launch.device().copy(stream.native::<Sim>().unwrap(), launch.span(&x), launch.span(&out))
}
