//! The generated tests catch planted faults, and say what is wrong on a small input.

use std::iter::zip;

use opwright::prelude::*;
use opwright::testing::OpUnderTest;

use crate::op_tests;

/// Each faulty op, with the words that its report must have.
const REPORTS: &[(&str, &[&str])] = &[
    ("ignores_step", &["when `x` is a slice with a step of 2", "float32 [2]"]),
    ("misreads_stride_zero", &["when `x` is broadcast", "float32 [2]"]),
    ("guesses_layout", &["when `x` is stored channels-last"]),
    (
        "swallows_nan",
        &["disagrees with the reference kernel", "swallows_nan_quickly", "[NaN] float32 [1]"],
    ),
    ("overflows", &["double precision", "found inf", "float32 [1]"]),
    ("cancels", &["double precision", "the float32 kernel", "float32 [2]"]),
    ("stalls", &["double precision", "the float16 kernel", "found 2048.0"]),
    ("adds_to_stale_output", &["not written, or is read first"]),
    ("panics_on_empty", &["it panicked", "[] float32 [0]"]),
    ("skips_the_tail", &["not written", "float32 [1]"]),
    ("outgrows_its_rule", &["it panicked", "give the shape that it writes"]),
    ("hides_a_bad_index", &["found a result, expected the error", "out of range"]),
    ("is_plainly_wrong", &["not what the sample expects", "found 6.0, expected 9.0"]),
    ("changes_its_input", &["input `x` was changed"]),
    ("writes_before_checking", &["in-place form", "though the call was refused"]),
    ("has_no_samples", &["no `samples`"]),
    ("forgets_its_first_row", &["disagrees with the reference kernel"]),
    ("loses_small_values", &["not what the sample expects"]),
    ("never_allocates", &["did not allocate"]),
];

#[track_caller]
fn assert_caught(tested: OpUnderTest, parts: &[&str]) {
    let Err(report) = tested.test() else {
        panic!("the fault of `{}` went unnoticed", tested.name)
    };
    support::assert_mentions(report, parts);
}

#[test]
fn each_fault_is_caught_and_described() {
    for (name, parts) in REPORTS {
        let mut all = op_tests::__UNDER_TEST.iter().map(|tested| tested());
        assert_caught(all.find(|tested| tested.name == *name).unwrap(), parts);
    }
}

#[infer_meta]
fn one_number(x: &Meta) -> Result<Meta> {
    x.with_dims(&[])
}

/// A view read as if contiguous.
#[kernel(dtypes = [f32])]
fn ignores_step(x: Strided<f32>, mut out: Out<f32>) {
    zip(&x.memory()[x.origin()..], out.iter_mut()).for_each(|(x, out)| *out = *x);
}

/// A fast path that misreads a broadcast.
#[kernel(dtypes = [f32])]
fn misreads_stride_zero(x: Strided<f32>, mut out: Out<f32>) {
    if (0..=1).contains(&x.strides()[0]) {
        out.fill(0.0);
        zip(x.memory(), out.iter_mut()).for_each(|(x, out)| *out = *x);
    } else {
        zip(x.iter(), out.iter_mut()).for_each(|(x, out)| *out = x);
    }
}

/// A layout guessed from one stride.
#[kernel(dtypes = [f32])]
fn guesses_layout(x: Strided<f32>, mut out: Out<f32>) {
    if x.memory().len() == out.len() && x.strides()[1] == 1 {
        out.copy_from_slice(x.memory());
    } else {
        zip(x.iter(), out.iter_mut()).for_each(|(x, out)| *out = x);
    }
}

#[kernel(dtypes = [f32])]
fn swallows_nan(x: In<f32>, mut out: Out<f32>) {
    out[0] = x.iter().copied().fold(f32::NEG_INFINITY, Real::max);
}

/// A maximum that swallows NaN.
#[kernel(implements = swallows_nan, tier = tuned, dtypes = [f32])]
fn swallows_nan_quickly(x: In<f32>, mut out: Out<f32>) {
    out[0] = x.iter().copied().fold(f32::NEG_INFINITY, f32::max);
}

fn sum<T: Element>(x: In<T>, term: impl Fn(T::Compute) -> T::Compute) -> T::Compute {
    x.iter().fold(Number::constant(0), |sum, x| sum + term(x.widen()))
}

/// Exponentials that are not shifted.
#[kernel(dtypes = [f32, f64])]
fn overflows<T: FloatElement>(x: In<T>, mut out: Out<T>) {
    out[0] = T::narrow(sum(x, Analytic::exp).ln());
}

/// A variance from raw moments.
#[kernel(dtypes = [f32, f64])]
fn cancels<T: FloatElement>(x: In<T>, mut out: Out<T>) {
    let count = T::Compute::constant(x.len() as i64);
    out[0] = T::narrow(sum(x, |x| x * x) / count - (sum(x, |x| x) / count).powi(2));
}

/// A sum kept in sixteen bits.
#[kernel(dtypes = [f16, f64])]
fn stalls<T: FloatElement>(x: In<T>, mut out: Out<T>) {
    out[0] = x.iter().fold(T::default(), |sum, x| T::narrow(sum.widen() + x.widen()));
}

/// An output that is taken to be zero.
#[kernel(dtypes = [f32])]
fn adds_to_stale_output(x: In<f32>, mut out: Out<f32>) {
    x.iter().for_each(|x| out[0] += x);
}

/// An empty input that the rule lets through.
#[kernel(dtypes = [f32])]
fn panics_on_empty(x: In<f32>, mut out: Out<f32>) {
    out[0] = x[0];
}

/// A vector loop without a remainder.
#[kernel(dtypes = [f32])]
fn skips_the_tail(x: In<f32>, mut out: Out<f32>) {
    zip(x.chunks_exact(8), out.chunks_exact_mut(8)).for_each(|(x, out)| out.copy_from_slice(x));
}

/// A shape rule that disagrees with the kernel.
#[kernel(dtypes = [f32])]
fn outgrows_its_rule(x: In<f32>, mut out: Out<f32>) {
    out.copy_from_slice(&x.repeat(2));
}

#[kernel(dtypes = [f32])]
fn hides_a_bad_index(x: In<f32>, index: In<i64>, mut out: Out<f32>) -> Result<()> {
    let found = x.get(index[0] as usize);
    out[0] = *found.ok_or_else(|| Error::invalid_argument("index", "out of range"))?;
    Ok(())
}

/// A bad index that gives zero.
#[kernel(implements = hides_a_bad_index, tier = tuned, dtypes = [f32])]
fn gives_zero_for_a_bad_index(x: In<f32>, index: In<i64>, mut out: Out<f32>) {
    out[0] = x.get(index[0] as usize).copied().unwrap_or(0.0);
}

/// A reference kernel that misses the expected values.
#[kernel(elementwise, dtypes = [f32, f64])]
fn is_plainly_wrong<T: Float>(x: T) -> T {
    x + x
}

/// An input used as scratch.
#[function]
fn zero_after_copying(x: &Tensor) -> Result<Tensor> {
    let copy = x.copy()?;
    x.fill(0).map(|()| copy)
}

/// A refused in-place call that has written.
#[kernel(dtypes = [f32])]
fn writes_before_checking(mut out: InOut<f32>) -> Result<()> {
    for value in out.iter_mut() {
        let old = std::mem::replace(value, 1.0);
        ensure!(!old.is_nan(), "x", "expected numbers");
    }
    Ok(())
}

#[kernel(dtypes = [f32])]
fn forgets_its_first_row(x: In<f32>, mut out: Out<f32>) {
    out.copy_from_slice(&x);
}

/// A fault that shows only when the work is cut.
#[kernel(implements = forgets_its_first_row, tier = tuned, dtypes = [f32])]
fn forgets_its_first_row_on_threads(x: In<f32>, mut out: Out<f32>) {
    opwright::cpu::parallel::for_each_rows(&mut out, 1, 1, |_, out| {
        out.copy_from_slice(&x[..out.len()])
    });
}

/// Tiny expected values, which must not be lost in the tolerance.
#[kernel(elementwise, dtypes = [f32])]
fn loses_small_values<T: Float>(x: T) -> T {
    x * 0.0
}

#[infer_meta]
fn unknown_length(x: &Meta) -> Result<Meta> {
    x.with_unknown_dim(0)
}

/// An empty result that is never allocated.
#[kernel(dtypes = [f32])]
fn never_allocates(x: In<f32>, out: Unsized<f32>) -> Result<()> {
    if !x.is_empty() {
        out.allocate(1)?[0] = x[0];
    }
    Ok(())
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
