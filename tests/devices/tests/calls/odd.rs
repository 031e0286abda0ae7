//! The kernels of `specs/odd.yaml`.

use opwright::device::{Device, Job};
use opwright::prelude::*;
use opwright::sim::Sim;
use plugin_device::Npu;

opwright::include_ops!("odd");

#[infer_meta]
fn which_meta(_x: &Meta) -> Result<Meta> {
    Meta::new(&[], DType::I32)
}

#[kernel]
fn which(_x: View, mut out: Out<i32>) {
    out[0] = 0;
}

macro_rules! numbered {
    ($($number:literal: $name:ident($launch:ty, $x:ty) $($option:ident = $value:tt),*;)*) => {$(
        #[kernel(implements = which, $($option = $value),*)]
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

#[kernel(dtypes = [f32])]
fn misbehave(x: In<f32>, how: &str, mut out: Out<f32>) {
    assert_ne!(how, "panic", "as asked");
    out.copy_from_slice(&x);
}

#[kernel(implements = misbehave, place = sim, dtypes = [f64])]
fn misbehave_on_sim(
    launch: Launch<Sim>,
    x: OnDevice<In<f64>>,
    how: &str,
    out: OnDevice<Out<f64>>,
) -> Result<()> {
    match how {
        "write the input" => launch.copy(&out, &x),
        "fail later" => {
            let reporter = launch.reporter();
            let code = Box::new(move |_: &[&[u8]], _: &mut [&mut [u8]]| {
                reporter.fail(Error::invalid_argument("x", "as asked"));
            });
            let job = Job {
                op: "misbehave",
                reads: vec![launch.span(&x)],
                writes: vec![launch.span(&out)],
                code,
            };
            launch.device().launch(launch.stream(), job)
        }
        _ => launch.copy(&x, &out),
    }
}

#[kernel(dtypes = [f32])]
fn bad_rows(_x: &Meta, row: i64, out: OutSelectedRows<f32>) -> Result<()> {
    if row != -2 {
        out.allocate(1)?.0[0] = row;
    }
    Ok(())
}
