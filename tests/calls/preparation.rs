//! What each flag allows, and that all of it happens in one pass.

use custom_ops::ops;
use opwright::Policy;
use opwright::prelude::*;
use opwright::profile::{self, Conversion};
use support::*;

/// 0 to 3 weighted by 1 to 4, as they lie, and transposed.
const PLAIN: f64 = 20.0;
const TRANSPOSED: f64 = 19.0;

#[track_caller]
fn conversions(expected: f64, call: impl FnOnce() -> Result<Tensor>) -> Vec<Conversion> {
    let (result, profile) = profile::record(call);
    assert_holds(&result.unwrap(), &[expected]);
    profile.conversions().to_vec()
}

fn square(dtype: DType) -> Tensor {
    counting(&[2, 2]).to_dtype(dtype).unwrap()
}

#[test]
fn an_input_that_fits_is_borrowed() -> Result<()> {
    assert_eq!(conversions(PLAIN, || ops::total(&square(DType::F32))), []);
    let (result, profile) = profile::record(|| ops::spread(&[vector(&[1f32]).expand(&[2])?], None));
    assert_eq!((numbers(&result?.0[0]), profile.conversions()), (vec![10.0, 10.0], &[][..]));
    Ok(())
}

#[test]
fn a_cast_needs_its_flag_and_shares_a_pass_with_the_rest() -> Result<()> {
    let x = square(DType::F16).t()?;
    let parts = ["total: argument `x`", "float32", "float16", "support_trans_dtype"];
    assert_refused(ops::total(&x), &parts);

    let [conversion] = &conversions(TRANSPOSED, || ops::total_casting(&x))[..] else {
        panic!("expected one pass")
    };
    assert_eq!((conversion.op, conversion.argument, conversion.bytes), ("total_casting", "x", 16));
    assert_eq!(conversion.dtype, Some((DType::F16, DType::F32)));
    assert_eq!((conversion.layout, conversion.made_contiguous), (None, true));
    assert!(x.dtype() == DType::F16 && !x.is_contiguous());
    Ok(())
}

#[test]
fn nothing_is_cast_to_a_lower_family_unasked() {
    let x = square(DType::F32);
    let narrowed = ops::total_casting::with().dtype(DType::I32).call(&x);
    assert_refused(narrowed, &["int32", "float32", "`cast`"]);
}

#[test]
fn a_complex_kernel_casts_without_the_flag_but_not_under_skip_transform() -> Result<()> {
    let x = square(DType::F32);
    assert_eq!(ops::total_as(&x)?.to_scalar::<c64>()?, c64::new(PLAIN as f32, 0.0));
    assert_eq!(ops::total_as::with().dtype(DType::F32).call(&x)?.dtype(), DType::F32);
    let skipping = ops::total_skipping::with().dtype(DType::C64).call(&x);
    assert_refused(skipping, &["`x`", "complex64", "skip_transform"]);
    Ok(())
}

#[test]
fn contiguity_is_provided_under_every_flag_and_policy() -> Result<()> {
    let x = square(DType::F32).t()?;
    Policy::current().change_layout(false).scope(|| {
        assert!(conversions(TRANSPOSED, || ops::total_skipping(&x))[0].made_contiguous);
    });
    Ok(())
}

#[test]
fn a_layout_changes_unless_the_flag_or_the_policy_forbids_it() -> Result<()> {
    let image = counting(&[1, 2, 1, 2]).to_layout(Layout::ChannelsLast)?;
    let reordered = Some((Layout::ChannelsLast, Layout::RowMajor));
    assert_eq!(conversions(PLAIN, || ops::total(&image))[0].layout, reordered);
    let parts = ["`x`", "row-major", "channels-last", "skip_transform"];
    assert_refused(ops::total_skipping(&image), &parts);

    Policy::current().change_layout(false).scope(|| {
        assert_refused(ops::total(&image), &["`x`", "row-major", "channels-last", "policy"]);
        elsewhere(|| ops::total(&image)).expect("the scope is one thread's");
    });
    ops::total(&image).map(drop)
}

#[test]
fn a_list_is_prepared_item_by_item() -> Result<()> {
    let (result, profile) = profile::record(|| {
        ops::spread(&[square(DType::F64), vector(&[1u8]), square(DType::F64)], None)
    });
    result?;
    let [conversion] = profile.conversions() else { panic!("expected one conversion") };
    assert_eq!((conversion.argument, conversion.dtype), ("xs", Some((DType::U8, DType::F64))));
    Ok(())
}
