//! Each form of the spec gives the function that it promises.

use custom_ops::ops;
use opwright::prelude::*;
use support::*;

#[test]
fn defaults_apply_until_with_sets_them() -> Result<()> {
    let x = vector(&[1f32, 70.0]);
    assert_holds(&ops::affine(&x)?, &[2.5, 100.0]);
    let negated = ops::affine::with().scale(3).shift(0.0).limit(0).negate(true).call(&x)?;
    assert_holds(&negated, &[-3.0, -210.0]);
    assert_holds(&ops::extra::affine(&x)?, &[-1.0, -70.0]);
    ops::affine::with().scale(0.5).call_(&x)?;
    assert_holds(&x, &[1.0, 35.5]);
    Ok(())
}

#[test]
fn keywords_and_quoted_text_arrive_unharmed() -> Result<()> {
    let text = |x: Tensor| String::from_utf8(x.to_vec().unwrap()).unwrap();
    let meta_only = Tensor::without_data(Meta::new(&[2], DType::F32)?);
    let defaults = text(ops::r#type(&meta_only, None)?);
    assert_eq!(defaults, r#""}{\ 3 4 ["a"] channels-last cuda:1 [inf]"#);
    let with = ops::r#type::with().r#type("t").r#gen(5).call__(6).Some_(&[]);
    let with = with.layout(Layout::RowMajor).place(Place::Cpu).item(&[]);
    assert_eq!(text(with.call(&meta_only, Some(&meta_only))?), "t 5 6 [] row-major cpu []");
    Ok(())
}

#[test]
fn an_elementwise_kernel_can_have_several_outputs() -> Result<()> {
    let (x, y) = (vector(&[1f32, 5.0]), vector(&[3f32, 2.0]));
    let (low, _, swapped) = ops::order_(&x, &y)?;
    assert_eq!(numbers(&x), [1.0, 2.0]);
    assert_eq!(numbers(&y), [3.0, 5.0]);
    assert_eq!(swapped.to_vec::<bool>()?, [false, true]);
    assert!(low.is_shared_with(&x));

    // `y` cannot hold its result, so `x` must not be written either.
    assert_refused(ops::order_(&x, &vector(&[0f32])), &["order", "`y`"]);
    assert_holds(&x, &[1.0, 2.0]);
    Ok(())
}

#[test]
fn lists_options_literals_and_intermediates() -> Result<()> {
    let xs = [vector(&[1f32]), vector(&[2f64, 3.0])];
    let (ys, count) = ops::spread(&xs, None)?;
    assert_eq!(ys[0].to_vec::<f64>()?, [10.0]);
    assert_eq!(ys[1].to_vec::<f64>()?, [20.0, 30.0]);
    assert!(count.is_none());

    let offset = Tensor::scalar(1u8)?;
    let (_, count) = ops::spread_(&xs, Some(&[&offset, &offset]))?;
    assert_eq!(xs[0].to_vec::<f32>()?, [11.0]);
    assert_eq!(xs[1].to_vec::<f64>()?, [21.0, 31.0]);
    assert_eq!(count.unwrap().to_scalar::<i64>()?, 2);

    let too_few = ops::spread::with().dropped(1).call(&xs, None);
    assert_refused(too_few, &["spread", "`ys` 1 tensors", "shape rule 2"]);
    assert_refused(ops::spread::with().dropped(3).call(&xs, None), &["spread", "`ys`", "-1"]);
    Ok(())
}

#[test]
fn a_view_output_shares_its_input() -> Result<()> {
    let x = counting(&[2, 3]);
    x.holder().unwrap().make_read_only();
    for flat in [ops::flat(&x)?, ops::flat_(&x)?] {
        assert!(flat.is_shared_with(&x));
        assert_eq!((flat.dims(), x.dims()), (&[6][..], &[2, 3][..]));
    }
    assert_holds(&ops::flat(&x.t()?)?, &[0.0, 3.0, 1.0, 4.0, 2.0, 5.0]);
    Ok(())
}

#[test]
fn writing_a_view_output_writes_the_input() -> Result<()> {
    let (x, counters) = (counting(&[2]), vector(&[0i64, 10, 20]));
    ops::tally(&x, &counters)?;
    let (_, strided) = ops::tally(&x, &counters.slice_axis(0, .., 2)?)?;
    assert!(strided.is_shared_with(&counters));
    assert_holds(&counters, &[2.0, 11.0, 22.0]);
    Ok(())
}

#[test]
fn an_in_place_form_that_changes_the_dtype_gives_a_new_handle() -> Result<()> {
    let x = vector(&[1.5f32]);
    assert_eq!(ops::to_bytes_(&x)?.to_vec::<u8>()?, [1]);
    assert_eq!(x.to_vec::<f32>()?, [1.5]);
    Ok(())
}

#[test]
fn invoke_calls_an_op_or_a_function() -> Result<()> {
    let x = tensor(&[1f32, 2.0, 3.0], &[1, 3]);
    assert!(ops::scale_by_rank::with().axis(1).call_(&x)?.is_shared_with(&x));
    assert_holds(&x, &[6.0, 12.0, 18.0]);
    let no_such_axis = ops::scale_by_rank::with().axis(2).call(&x);
    assert_refused(no_such_axis, &["scale_by_rank: argument `x`: index 2 is out of range"]);
    let of_bools = ops::scale_by_rank(&vector(&[true]));
    assert_refused(of_bools, &["scale_by_rank: affine: no kernel for bool"]);

    let (picked, first) = ops::pick(&[&x, &counting(&[2])], &[1, 0])?;
    assert!(picked[1].is_shared_with(&x) && first.dims() == [2]);
    assert_refused(ops::pick(&[&x], &[4]), &["pick: bad positions"]);
    Ok(())
}

#[test]
fn an_attribute_must_fit_an_integer_kernel() -> Result<()> {
    let x = vector(&[3i32]);
    assert_holds(&ops::affine::with().shift(-1.0).call(&x)?, &[5.0]);
    assert_refused(ops::affine(&x), &["affine: argument `shift`", "whole number", "0.5"]);
    assert_refused(ops::affine::with().shift(0.0).scale(1i64 << 40).call_(&x), &["`scale`"]);
    assert_holds(&x, &[3.0]);
    Ok(())
}
