//! The generated tests catch planted faults, and say what is wrong on a small input.

use std::iter::zip;

use opwright::prelude::*;
use opwright::testing::OpUnderTest;

use crate::op_tests;

#[track_caller]
fn assert_caught(tested: OpUnderTest, parts: &[&str]) {
    let report = tested.test().expect_err("the fault went unnoticed").to_string();
    assert!(
        parts.iter().all(|part| report.contains(part)),
        "this lacks one of {parts:?}:\n{report}"
    );
}

#[infer_meta]
fn one_number(x: &Meta) -> Result<Meta> {
    x.with_dims(&[])
}

#[kernel(dtypes = [f32])]
fn ignores_step(x: Strided<f32>, mut out: Out<f32>) {
    zip(&x.memory()[x.origin()..], out.iter_mut()).for_each(|(x, out)| *out = *x);
}

#[test]
fn a_view_read_as_if_contiguous() {
    assert_caught(
        op_tests::ignores_step::under_test(),
        &["when `x` is a slice with a step of 2", "float32 [2]"],
    );
}

#[kernel(dtypes = [f32])]
fn misreads_stride_zero(x: Strided<f32>, mut out: Out<f32>) {
    if (0..=1).contains(&x.strides()[0]) {
        out.fill(0.0);
        zip(x.memory(), out.iter_mut()).for_each(|(x, out)| *out = *x);
    } else {
        zip(x.iter(), out.iter_mut()).for_each(|(x, out)| *out = x);
    }
}

#[test]
fn a_fast_path_that_misreads_a_broadcast() {
    assert_caught(
        op_tests::misreads_stride_zero::under_test(),
        &["when `x` is broadcast", "float32 [2]"],
    );
}

#[kernel(dtypes = [f32])]
fn guesses_layout(x: Strided<f32>, mut out: Out<f32>) {
    if x.memory().len() == out.len() && x.strides()[1] == 1 {
        out.copy_from_slice(x.memory());
    } else {
        zip(x.iter(), out.iter_mut()).for_each(|(x, out)| *out = x);
    }
}

#[test]
fn a_layout_guessed_from_one_stride() {
    assert_caught(op_tests::guesses_layout::under_test(), &["when `x` is stored channels-last"]);
}

#[kernel(dtypes = [f32])]
fn swallows_nan(x: In<f32>, mut out: Out<f32>) {
    out[0] = x.iter().copied().fold(f32::NEG_INFINITY, Real::max);
}

#[kernel(implements = swallows_nan, tier = tuned, dtypes = [f32])]
fn swallows_nan_quickly(x: In<f32>, mut out: Out<f32>) {
    out[0] = x.iter().copied().fold(f32::NEG_INFINITY, f32::max);
}

#[test]
fn a_maximum_that_swallows_nan() {
    assert_caught(
        op_tests::swallows_nan::under_test(),
        &["disagrees with the reference kernel", "swallows_nan_quickly", "[NaN] float32 [1]"],
    );
}

fn sum<T: Element>(x: In<T>, term: impl Fn(T::Compute) -> T::Compute) -> T::Compute {
    x.iter().fold(Number::constant(0), |sum, x| sum + term(x.widen()))
}

#[kernel(dtypes = [f32, f64])]
fn overflows<T: FloatElement>(x: In<T>, mut out: Out<T>) {
    out[0] = T::narrow(sum(x, Analytic::exp).ln());
}

#[test]
fn exponentials_that_are_not_shifted() {
    assert_caught(
        op_tests::overflows::under_test(),
        &["double precision", "found inf", "float32 [1]"],
    );
}

#[kernel(dtypes = [f32, f64])]
fn cancels<T: FloatElement>(x: In<T>, mut out: Out<T>) {
    let count = T::Compute::constant(x.len() as i64);
    out[0] = T::narrow(sum(x, |x| x * x) / count - (sum(x, |x| x) / count).powi(2));
}

#[test]
fn a_variance_from_raw_moments() {
    assert_caught(
        op_tests::cancels::under_test(),
        &["double precision", "the float32 kernel", "float32 [2]"],
    );
}

#[kernel(dtypes = [f16, f64])]
fn stalls<T: FloatElement>(x: In<T>, mut out: Out<T>) {
    out[0] = x.iter().fold(T::default(), |sum, x| T::narrow(sum.widen() + x.widen()));
}

#[test]
fn a_sum_kept_in_sixteen_bits() {
    assert_caught(
        op_tests::stalls::under_test(),
        &["double precision", "the float16 kernel", "found 2048.0"],
    );
}

#[kernel(dtypes = [f32])]
fn adds_to_stale_output(x: In<f32>, mut out: Out<f32>) {
    x.iter().for_each(|x| out[0] += x);
}

#[test]
fn an_output_that_is_taken_to_be_zero() {
    assert_caught(op_tests::adds_to_stale_output::under_test(), &["not written, or is read first"]);
}

#[kernel(dtypes = [f32])]
fn panics_on_empty(x: In<f32>, mut out: Out<f32>) {
    out[0] = x[0];
}

#[test]
fn an_empty_input_that_the_rule_lets_through() {
    assert_caught(op_tests::panics_on_empty::under_test(), &["it panicked", "[] float32 [0]"]);
}

#[kernel(dtypes = [f32])]
fn skips_the_tail(x: In<f32>, mut out: Out<f32>) {
    zip(x.chunks_exact(8), out.chunks_exact_mut(8)).for_each(|(x, out)| out.copy_from_slice(x));
}

#[test]
fn a_vector_loop_without_a_remainder() {
    assert_caught(op_tests::skips_the_tail::under_test(), &["not written", "float32 [1]"]);
}

#[kernel(dtypes = [f32])]
fn outgrows_its_rule(x: In<f32>, mut out: Out<f32>) {
    out.copy_from_slice(&x.repeat(2));
}

#[test]
fn a_shape_rule_that_disagrees_with_the_kernel() {
    assert_caught(
        op_tests::outgrows_its_rule::under_test(),
        &["it panicked", "give the shape that it writes"],
    );
}

#[kernel(dtypes = [f32])]
fn hides_a_bad_index(x: In<f32>, index: In<i64>, mut out: Out<f32>) -> Result<()> {
    out[0] = *x
        .get(index[0] as usize)
        .ok_or_else(|| Error::invalid_argument("index", "out of range"))?;
    Ok(())
}

#[kernel(implements = hides_a_bad_index, tier = tuned, dtypes = [f32])]
fn gives_zero_for_a_bad_index(x: In<f32>, index: In<i64>, mut out: Out<f32>) {
    out[0] = x.get(index[0] as usize).copied().unwrap_or(0.0);
}

#[test]
fn a_bad_index_that_gives_zero() {
    assert_caught(
        op_tests::hides_a_bad_index::under_test(),
        &["found a result, expected the error", "out of range"],
    );
}

#[kernel(elementwise, dtypes = [f32, f64])]
fn is_plainly_wrong<T: Float>(x: T) -> T {
    x + x
}

#[test]
fn a_reference_kernel_that_misses_the_expected_values() {
    assert_caught(
        op_tests::is_plainly_wrong::under_test(),
        &["not what the sample expects", "found 6.0, expected 9.0"],
    );
}

#[function]
fn zero_after_copying(x: &Tensor) -> Result<Tensor> {
    let copy = x.copy()?;
    x.fill(0).map(|()| copy)
}

#[test]
fn an_input_used_as_scratch() {
    assert_caught(op_tests::changes_its_input::under_test(), &["input `x` was changed"]);
}

#[kernel(dtypes = [f32])]
fn writes_before_checking(mut out: InOut<f32>) -> Result<()> {
    for value in out.iter_mut() {
        let old = std::mem::replace(value, 1.0);
        ensure!(!old.is_nan(), "x", "expected numbers");
    }
    Ok(())
}

#[test]
fn a_refused_in_place_call_that_has_written() {
    assert_caught(
        op_tests::writes_before_checking::under_test(),
        &["in-place form", "though the call was refused"],
    );
}

#[test]
fn an_op_without_samples_does_not_pass() {
    assert_caught(op_tests::has_no_samples::under_test(), &["no `samples`"]);
}

#[kernel(dtypes = [f32])]
fn forgets_its_first_row(x: In<f32>, mut out: Out<f32>) {
    out.copy_from_slice(&x);
}

#[kernel(implements = forgets_its_first_row, tier = tuned, dtypes = [f32])]
fn forgets_its_first_row_on_threads(x: In<f32>, mut out: Out<f32>) {
    opwright::cpu::parallel::for_each_rows(&mut out, 1, 1, |_, out| {
        out.copy_from_slice(&x[..out.len()])
    });
}

#[test]
fn a_fault_that_shows_only_when_the_work_is_cut() {
    assert_caught(
        op_tests::forgets_its_first_row::under_test(),
        &["disagrees with the reference kernel"],
    );
}

#[kernel(elementwise, dtypes = [f32])]
fn loses_small_values<T: Float>(x: T) -> T {
    x * 0.0
}

#[test]
fn tiny_expected_values_are_not_lost_in_the_tolerance() {
    assert_caught(op_tests::loses_small_values::under_test(), &["not what the sample expects"]);
}

#[infer_meta]
fn unknown_length(x: &Meta) -> Result<Meta> {
    x.with_unknown_dim(0)
}

#[kernel(dtypes = [f32])]
fn never_allocates(x: In<f32>, out: Unsized<f32>) -> Result<()> {
    if !x.is_empty() {
        out.allocate(1)?[0] = x[0];
    }
    Ok(())
}

#[test]
fn an_empty_result_that_is_never_allocated() {
    assert_caught(op_tests::never_allocates::under_test(), &["did not allocate"]);
}

/// The element of `x` under `tap`, unless that is over the padding.
fn under(x: &[f32], index: usize, tap: usize) -> Option<f32> {
    x.get((index + tap).checked_sub(1)?).copied()
}

#[kernel(dtypes = [f32])]
fn correlate(x: In<f32>, weight: In<f32>, _fault: &str, mut out: Out<f32>) {
    for (index, out) in out.iter_mut().enumerate() {
        let term = |tap| under(&x, index, tap).unwrap_or(0.0) * weight[tap];
        *out = (0..weight.len()).map(term).sum();
    }
}

#[kernel(implements = correlate, tier = tuned, dtypes = [f32])]
fn skips_padding(x: In<f32>, weight: In<f32>, fault: &str, mut out: Out<f32>) {
    for (index, out) in out.iter_mut().enumerate() {
        let terms = (0..weight.len()).filter_map(|tap| Some(under(&x, index, tap)? * weight[tap]));
        *out = terms.filter(|term| fault != "drops" || !term.is_nan()).sum();
    }
    if fault == "spreads" && x.iter().any(|it| it.is_nan()) {
        out.fill(f32::NAN);
    }
}

fn correlate_on_sample(index: usize) -> OpUnderTest {
    let tested = op_tests::correlate::under_test();
    OpUnderTest { samples: vec![tested.samples[index].clone()], ..tested }
}

#[test]
fn a_kernel_may_skip_the_padding_that_a_nan_or_an_infinity_meets() {
    correlate_on_sample(0).test().unwrap();
}

#[test]
fn a_nan_that_is_dropped_or_spread_elsewhere() {
    assert_caught(correlate_on_sample(1), &["reference kernel", "expected NaN"]);
    assert_caught(correlate_on_sample(2), &["reference kernel", "found NaN"]);
}
