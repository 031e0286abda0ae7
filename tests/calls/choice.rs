//! Kernels that another crate adds, and which of them a call gets.

use opwright::Policy;
use opwright::kernel::Tier;
use opwright::prelude::*;
use support::*;

#[kernel(implements = custom_ops::ops::which, tier = tuned, dtypes = [f32, f64])]
fn row_major<T: Element>(_x: In<T>, _like: &Meta, mut out: Out<i32>) {
    out[0] = 1;
}

#[kernel(implements = custom_ops::ops::which, tier = tuned, dtypes = [f32])]
fn channels_last<T: Element>(_x: ChannelsLast<T>, _like: &Meta, mut out: Out<i32>) {
    out[0] = 2;
}

#[kernel(implements = custom_ops::ops::which, tier = vendor, dtypes = [f64])]
fn vendor(_x: ChannelsLast<f64>, _like: &Meta, mut out: Out<i32>) {
    out[0] = 3;
}

#[kernel(implements = custom_ops::ops::which, tier = vendor, place = npu, dtypes = [f32])]
fn elsewhere(
    launch: Launch,
    _x: OnDevice<In<f32>>,
    _like: &Meta,
    out: OnDevice<Out<i32>>,
) -> Result<()> {
    launch.fill(4, &out)
}

#[kernel(elementwise, implements = custom_ops::ops::extra::affine, dtypes = [f64])]
fn for_another_dtype<T: Number>(x: T) -> T {
    -x
}

fn which(dtype: DType, layout: Layout) -> i32 {
    // `like` is under `skip_transform`, so its dtype has no say.
    let like = Tensor::zeros(&[], DType::C128).unwrap();
    let x = counting(&[2, 3, 4, 5]).convert(dtype, layout).unwrap();
    custom_ops::ops::which(&x, &like).unwrap().to_scalar().unwrap()
}

#[test]
fn the_highest_tier_wins_and_then_the_least_copying() {
    assert_eq!(which(DType::I32, Layout::RowMajor), 0, "only the reference kernel takes it");
    assert_eq!(which(DType::F32, Layout::RowMajor), 1);
    assert_eq!(which(DType::F32, Layout::ChannelsLast), 2);
    assert_eq!(which(DType::F64, Layout::RowMajor), 3, "a higher tier is worth a copy");
}

#[test]
fn the_policy_rules_kernels_out() {
    let under = |policy: Policy, dtype, layout| policy.scope(|| which(dtype, layout));
    let up_to = |tier| Policy::current().highest_tier(tier);
    assert_eq!(under(Policy::current().change_layout(false), DType::F64, Layout::RowMajor), 1);
    assert_eq!(under(up_to(Tier::Tuned), DType::F64, Layout::ChannelsLast), 1);
    assert_eq!(under(up_to(Tier::Reference), DType::F32, Layout::RowMajor), 0);
}

#[test]
fn another_crate_can_add_a_dtype() -> Result<()> {
    let affine = custom_ops::ops::extra::affine;
    assert_holds(&affine(&vector(&[2f64]))?, &[-2.0]);
    let message = "no kernel for uint8 on cpu; there are kernels for float32, float64 on cpu";
    assert_refused(affine(&vector(&[2u8])), &[message]);
    Ok(())
}
