//! Symbolic numbers. Calling an element-wise kernel on them traces its [`Formula`], for a device to compile.

use std::any::Any;
use std::cell::RefCell;
use std::ops::{
    Add, AddAssign, BitAnd, BitOr, BitXor, Div, DivAssign, Mul, MulAssign, Neg, Not, Rem, Sub,
    SubAssign,
};
use std::sync::OnceLock;

use smallvec::{SmallVec, smallvec};

use super::{Analytic, Equality, Float, Number, Order, Real, Select};
use crate::dtype::{DType, Element, Scalar, with_element};
use crate::error::{Error, Result};

/// What an element-wise kernel computes for one element, in one call.
///
/// Literals and float attributes become [constants](Formula::constants), so calls that differ only in their values have
/// the same steps, and can share their compiled code.
#[derive(Clone, Debug, Default)]
pub struct Formula {
    /// The steps in order. Each computes a number or a truth value from the results of earlier steps.
    pub steps: SmallVec<[Step; 8]>,
    /// The step that gives each output.
    pub outputs: SmallVec<[usize; 2]>,
    /// The values that [`Step::Constant`] names, each with the dtype to cast it to.
    pub constants: SmallVec<[(Scalar, DType); 4]>,
    compiled: Compiled,
}

/// The cache of a back end's compiled code for a formula. Cloning gives an empty cache, since the cloned formula may be
/// changed or run on another device.
#[derive(Debug, Default)]
struct Compiled(OnceLock<Box<dyn Any + Send + Sync>>);

impl Clone for Compiled {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// One step of a [`Formula`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Step {
    /// The current element of the input with this index, in the type that arithmetic is done in (`f32` for `f16`).
    Input(usize),
    /// The constant with this index in [`Formula::constants`].
    Constant(usize),
    /// The result of the step with this index, rounded to this dtype. Fused kernels use it to round as if unfused.
    Stored(DType, usize),
    /// A function, by name, applied to the results of the steps with these indices. The name is that of a method of
    /// [`Float`] or of one of its supertraits, or one of four others. `select` takes a condition and the results for
    /// true and for false, `is_true` turns a bool input into a condition, and `always` and `never` are constant ones.
    Apply(&'static str, SmallVec<[u32; 4]>),
}

impl Formula {
    /// Calls `compile` on first use, and caches its result in the formula. A back end keeps its compiled function and
    /// its launch dimensions here, as [`Device::launch_formula`](crate::device::Device::launch_formula) allows.
    ///
    /// An error is not cached. Threads that race may each call `compile`, and all get the same result.
    pub fn compiled<T: Any + Send + Sync>(
        &self,
        compile: impl FnOnce() -> Result<T>,
    ) -> Result<&T> {
        let kept = match self.compiled.0.get() {
            Some(kept) => kept,
            None => {
                let new = Box::new(compile()?);
                self.compiled.0.get_or_init(|| new)
            }
        };
        kept.downcast_ref().ok_or_else(|| Error::faulty("two back ends launch one formula"))
    }

    /// Makes a formula without inputs that gives `value`, cast to `dtype`, for every element. It fills a tensor.
    pub(crate) fn constant(value: Scalar, dtype: DType) -> Self {
        Self {
            steps: smallvec![Step::Constant(0)],
            outputs: smallvec![0],
            constants: smallvec![(value, dtype)],
            ..Self::default()
        }
    }

    /// Runs `body`, and returns the formula of the arithmetic that it does on `Symbol`s, whose dtype is `dtype`.
    pub(crate) fn trace(dtype: DType, body: impl FnOnce() -> Result<()>) -> Result<Self> {
        let outer = TRACE.replace((Self::default(), dtype));
        let outcome = body();
        let (formula, _) = TRACE.replace(outer);
        outcome.map(|()| formula)
    }
}

thread_local! {
    static TRACE: RefCell<(Formula, DType)> = RefCell::new((Formula::default(), DType::F32));
}

fn push(step: Step) -> u32 {
    TRACE.with_borrow_mut(|(formula, _)| {
        formula.steps.push(step);
        formula.steps.len() as u32 - 1
    })
}

fn apply(function: &'static str, arguments: &[u32]) -> u32 {
    push(Step::Apply(function, arguments.into()))
}

/// A stand-in for a number while a kernel is traced: the index of the formula's step that computes it.
#[derive(Clone, Copy, Debug)]
pub struct Symbol(u32);

/// A stand-in for a truth value while a kernel is traced into a formula.
#[derive(Clone, Copy, Debug)]
pub enum Condition {
    /// The condition depends on attributes alone, so only the branch that it picks is traced.
    Known(bool),
    /// The condition depends on the tensors' elements, and the formula's step with this index computes it.
    Step(u32),
}

impl Symbol {
    pub(crate) fn input(index: usize) -> Self {
        Self(push(Step::Input(index)))
    }

    pub(crate) fn is_true(self) -> Condition {
        Condition::Step(apply("is_true", &[self.0]))
    }
}

/// A value that a kernel computes while it is traced into a formula: a [`Symbol`] or a [`Condition`].
pub trait Traced: Sized {
    /// Returns the index of the step that computes this value, in the formula being traced.
    fn step(self) -> u32;

    /// Makes this value the formula's next output.
    fn output(self) {
        let step = self.step() as usize;
        TRACE.with_borrow_mut(|(formula, _)| formula.outputs.push(step));
    }
}

impl Traced for Symbol {
    fn step(self) -> u32 {
        self.0
    }
}

impl Traced for Condition {
    fn step(self) -> u32 {
        match self {
            Self::Known(holds) => apply(if holds { "always" } else { "never" }, &[]),
            Self::Step(step) => step,
        }
    }
}

impl From<bool> for Condition {
    fn from(holds: bool) -> Self {
        Self::Known(holds)
    }
}

macro_rules! selects {
    ($($type:ty: $wrap:expr),*) => {$(
        impl Select<$type> for Condition {
            fn select(self, then: impl FnOnce() -> $type, otherwise: impl FnOnce() -> $type) -> $type {
                match self {
                    Self::Known(holds) => holds.select(then, otherwise),
                    Self::Step(step) => $wrap(apply("select", &[step, then().step(), otherwise().step()])),
                }
            }
        }
    )*};
}

selects!(Symbol: Symbol, Condition: Condition::Step);

/// Implements methods that each append one step, named after the method, to the formula being traced.
macro_rules! steps {
    ($wrap:expr => $output:ty: $($name:ident($($argument:ident),*))*) => {$(
        fn $name(self $(, $argument: Self)*) -> $output {
            $wrap(apply(stringify!($name), &[self.step() $(, $argument.step())*]))
        }
    )*};
}

macro_rules! operators {
    ($type:ty, $wrap:expr; $($trait:ident::$name:ident($($argument:ident)?) $($assign:ident::$assign_name:ident)?),*) => {$(
        impl $trait for $type {
            type Output = Self;

            steps!($wrap => Self: $name($($argument)?));
        }

        $(impl $assign for $type {
            fn $assign_name(&mut self, other: Self) {
                *self = $trait::$name(*self, other);
            }
        })?
    )*};
}

operators!(Symbol, Symbol; Add::add(other) AddAssign::add_assign, Sub::sub(other) SubAssign::sub_assign,
    Mul::mul(other) MulAssign::mul_assign, Div::div(other) DivAssign::div_assign, Rem::rem(other), Neg::neg());
operators!(Condition, Condition::Step; BitXor::bitxor(other));

impl Not for Condition {
    type Output = Self;

    fn not(self) -> Self {
        self.select(|| Self::Known(false), || Self::Known(true))
    }
}

impl BitAnd for Condition {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        self.select(|| other, || Self::Known(false))
    }
}

impl BitOr for Condition {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.select(|| Self::Known(true), || other)
    }
}

impl Equality for Symbol {
    type Mask = Condition;

    steps!(Condition::Step => Condition: equals(other));
}

impl Order for Symbol {
    steps!(Condition::Step => Condition: less(other) less_equal(other));
}

impl Number for Symbol {
    fn constant(value: impl Into<Scalar>) -> Self {
        let value = value.into();
        let index = TRACE.with_borrow_mut(|(formula, dtype)| {
            formula.constants.push((value, *dtype));
            formula.constants.len() - 1
        });
        Self(push(Step::Constant(index)))
    }

    fn checked(value: Scalar) -> Option<Self> {
        let dtype = TRACE.with_borrow(|&(_, dtype)| dtype);
        let fits = with_element!(dtype, T => <T as Element>::Compute::checked(value).is_some());
        fits.then(|| Self::constant(value))
    }

    steps!(Self => Self: pow(exponent));
}

impl Real for Symbol {
    steps!(Self => Self: abs() max(other) min(other));
}

impl Analytic for Symbol {
    steps!(Self => Self: exp() ln() sqrt() sin() cos() tan() sinh() cosh() tanh());

    fn powi(self, exponent: i32) -> Self {
        let bits = exponent.unsigned_abs();
        let power =
            (0..u32::BITS - bits.leading_zeros()).rev().fold(Self::constant(1.0), |power, bit| {
                if bits >> bit & 1 == 1 { power * power * self } else { power * power }
            });
        if exponent < 0 { power.recip() } else { power }
    }
}

impl Float for Symbol {
    steps!(Self => Self: exp2() exp_m1() ln_1p() log2() log10() cbrt() hypot(other) erf()
        asin() acos() atan() atan2(other) asinh() acosh() atanh()
        floor() ceil() round() round_ties_even() trunc() copysign(sign) mul_add(factor, addend));

    fn powf(self, exponent: Self) -> Self {
        self.pow(exponent)
    }

    fn fract(self) -> Self {
        self - self.trunc()
    }

    fn log(self, base: Self) -> Self {
        self.ln() / base.ln()
    }

    fn to_degrees(self) -> Self {
        self * Self::constant(1f64.to_degrees())
    }

    fn to_radians(self) -> Self {
        self * Self::constant(1f64.to_radians())
    }

    fn div_euclid(self, divisor: Self) -> Self {
        let quotient = (self / divisor).trunc();
        (self % divisor)
            .less(Self::constant(0.0))
            .select(|| quotient - divisor.signum(), || quotient)
    }

    fn rem_euclid(self, divisor: Self) -> Self {
        let remainder = self % divisor;
        remainder.less(Self::constant(0.0)).select(|| remainder + divisor.abs(), || remainder)
    }

    fn signum(self) -> Self {
        self.is_nan().select(|| self, || Self::constant(1.0).copysign(self))
    }

    fn is_sign_negative(self) -> Condition {
        Self::constant(1.0).copysign(self).less(Self::constant(0.0))
    }

    fn is_sign_positive(self) -> Condition {
        !self.is_sign_negative()
    }

    fn is_finite(self) -> Condition {
        self.abs().less(Self::constant(f64::INFINITY))
    }

    fn is_infinite(self) -> Condition {
        self.abs().equals(Self::constant(f64::INFINITY))
    }
}
