//! Faults with views and in-place ops that other runtimes have shipped. `op_tests` and
//! `strided_copy` try their kinds on every op and dtype.

use opwright::ops;
use opwright::prelude::*;
use support::*;

#[test]
fn an_input_that_skips_transforms_is_still_read_by_its_strides() -> Result<()> {
    let index = vector(&[0i64, 1, 2, 1]).slice_axis(0, .., 2)?;
    assert_holds(&ops::index_select(&vector(&[5f32, 6.0, 7.0]), &index)?, &[5.0, 7.0]);
    Ok(())
}

#[test]
fn a_prepared_copy_is_not_read_at_the_offset_of_the_view() -> Result<()> {
    let weight = counting(&[2, 4, 1, 1]).narrow(1, 1, 2)?;
    let convolved = ops::conv2d(&tensor(&[1f32, 10.0], &[1, 2, 1, 1]), &weight, None)?;
    assert_holds(&convolved, &[21.0, 65.0]);
    Ok(())
}

#[test]
fn matmul_reads_a_stride_of_zero() -> Result<()> {
    let repeated = tensor(&[1f32, 2.0, 3.0, 4.0], &[2, 2]).expand(&[2, 2, 2])?;
    let product = ops::matmul(&repeated, &counting(&[2, 2, 2]))?;
    assert_holds(&product, &[4.0, 7.0, 8.0, 15.0, 16.0, 19.0, 36.0, 43.0]);
    Ok(())
}

#[test]
fn overlapping_inputs_act_as_if_copied_first() -> Result<()> {
    let a = tensor(&[1f32, 2.0, 5.0, 7.0], &[2, 2]);
    ops::add_(&a, &a.t()?)?;
    assert_holds(&a, &[2.0, 7.0, 7.0, 14.0]);

    let b = counting(&[4]);
    ops::copy_(&b.slice(1, 4)?, &b.slice(0, 3)?)?;
    assert_holds(&b, &[0.0, 0.0, 1.0, 2.0]);
    ops::index_copy_(&b, &vector(&[3i64, 2, 1, 0]), &b)?;
    assert_holds(&b, &[2.0, 1.0, 0.0, 0.0]);
    Ok(())
}

#[test]
fn nothing_is_written_into_a_tensor_that_overlaps_itself() -> Result<()> {
    let (one, three) = (vector(&[1f32]), counting(&[3]));
    let repeated = one.expand(&[3])?;
    assert_refused(ops::add_(&repeated, &three), &["add", "`x`", "overlaps itself"]);
    assert_refused(ops::relu_(&repeated), &["relu", "`x`", "overlaps itself"]);
    assert_refused(ops::copy_(&repeated, &three), &["copy_", "`x`", "overlaps itself"]);
    let copied = ops::index_copy_(&repeated, &vector(&[0i64]), &one);
    assert_refused(copied, &["index_copy_", "`x`", "overlaps itself"]);
    assert_holds(&one, &[1.0]);
    Ok(())
}

#[test]
fn in_place_with_mixed_dtypes_lands_in_the_base() -> Result<()> {
    let b = vector(&[1f32, 2.0, 3.0, 4.0]);
    let result = ops::add_(&b.slice(0, 2)?, &vector(&[0.5f64, 0.25]))?;
    assert_eq!(b.to_vec::<f32>()?, [1.5, 2.25, 3.0, 4.0]);
    assert!(result.is_shared_with(&b) && result.dtype() == DType::F32);

    let one = vector(&[1f32]);
    ops::add_(&one, &vector(&[2f64.powi(-24) + 2f64.powi(-50)]))?;
    assert_eq!(one.to_scalar::<f32>()?, 1.0 + 2f32.powi(-23));
    Ok(())
}

#[test]
fn in_place_keeps_every_dtype_or_refuses_a_higher_family() -> Result<()> {
    for target in DType::ALL {
        for other in DType::ALL {
            let x = Tensor::zeros(&[2], target)?;
            let result = ops::add_(&x, &Tensor::ones(&[2], other)?);
            if other.family() > target.family() {
                let promoted = target.promote(other);
                assert_refused(result, &["add", "`x`", target.name(), promoted.name()]);
                assert_holds(&x, &[0.0, 0.0]);
            } else {
                assert_eq!(result?.dtype(), target);
                assert_holds(&x, &[1.0, 1.0]);
            }
        }
    }
    let quotient = ops::divide_(&vector(&[4i32]), &vector(&[2i32]));
    assert_refused(quotient, &["divide", "int32", "float32"]);
    assert_refused(ops::add_(&counting(&[3]), &counting(&[1, 3])), &["add", "[1, 3]", "[3]"]);
    Ok(())
}
