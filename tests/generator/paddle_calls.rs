//! Calls some of Paddle's own entries, with kernels that this program supplies.

use opwright::prelude::*;
use specs::{older, ops};
use support::*;

#[test]
fn defaults_and_an_in_place_form() -> Result<()> {
    let x = vector(&[1f32, 5.0]);
    let scaled = ops::scale::with().scale(2).bias(1).bias_after_scale(false).call(&x)?;
    assert_holds(&scaled, &[4.0, 12.0]);
    ops::clip_(&x, 2.0, 3.0)?;
    assert_holds(&x, &[2.0, 3.0]);
    Ok(())
}

#[test]
fn ops_that_share_a_kernel_or_invoke_another() -> Result<()> {
    let x = ops::full(&[2], 7.0)?;
    assert_holds(&x, &[7.0, 7.0]);
    ops::full_(&x, &[2], 8.0)?;
    assert_holds(&x, &[8.0, 8.0]);
    assert_eq!(ops::ones::with().dtype(DType::I32).call(&[1])?.to_vec::<i32>()?, [1]);
    assert_holds(&ops::scale_grad::with().scale(0.5).call(&x)?, &[4.0, 4.0]);
    assert_holds(&ops::add_n(&[&x, &x, &x])?, &[24.0, 24.0]);
    Ok(())
}

#[test]
fn a_list_output_and_a_view() -> Result<()> {
    let x = counting(&[2, 3]);
    let columns = ops::unbind::with().axis(-1).call(&x)?;
    let columns = columns.iter().map(numbers).collect::<Vec<_>>();
    assert_eq!(columns, [[0.0, 3.0], [1.0, 4.0], [2.0, 5.0]]);
    let flat = ops::reshape(&x, &[6])?;
    assert!(flat.is_shared_with(&x) && flat.dims() == [6]);
    Ok(())
}

#[test]
fn optional_inputs_and_intermediate_outputs() -> Result<()> {
    let (x, layer_norm) = (tensor(&[1f32, 3.0], &[1, 2]), ops::layer_norm::with().epsilon(0.0));
    assert_holds(&layer_norm.call(&x, None, None)?, &[-1.0, 1.0]);
    assert_holds(&layer_norm.call(&x, None, Some(&vector(&[10f32, 20.0])))?, &[9.0, 21.0]);
    Ok(())
}

#[test]
fn skip_transform_keeps_the_dtype_but_not_the_strides() -> Result<()> {
    let x = vector(&[5f32, 6.0, 7.0]);
    let selected = ops::index_select(&x, &vector(&[0i64, 1, 2, 1]).slice_axis(0, .., 2)?)?;
    assert_holds(&selected, &[5.0, 7.0]);
    let narrow = ops::index_select(&x, &vector(&[0i32]));
    assert_refused(narrow, &["`index`", "int64", "int32", "skip_transform"]);
    Ok(())
}

#[test]
fn support_trans_dtype_casts_just_its_input() -> Result<()> {
    let (param, grad, rate) = (vector(&[1f32, 2.0]), vector(&[2f32, 2.0]), vector(&[0.25f64]));
    let (updated, master) = ops::sgd_(&param, &rate, &grad, None)?;
    assert!(updated.is_shared_with(&param) && master.is_none());
    assert_holds(&param, &[0.5, 1.5]);
    let wide = ops::sgd_(&param, &rate, &grad.to_dtype(DType::F64)?, None);
    assert_refused(wide, &["sgd_", "`grad`", "float64"]);
    Ok(())
}

#[test]
fn an_op_that_nothing_supplies_says_so() {
    let x = counting(&[2]);
    assert_refused(ops::tanh(&x), &["tanh: nothing supplies kernel `tanh`"]);
    assert_refused(older::ops::scale(&x), &["scale: nothing supplies kernel `scale`"]);
    assert_refused(ops::sparse::abs(&x), &["abs", "dense"]);
}
