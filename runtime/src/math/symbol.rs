//! Symbolic numbers. Calling a kernel on them traces its [`Formula`].

use std::cell::RefCell;
use std::ops::{
    Add, AddAssign, BitAnd, BitOr, BitXor, Div, DivAssign, Mul, MulAssign, Neg, Not, Rem, Shl, Shr,
    Sub, SubAssign,
};

use super::formula::{Builder, Formula, Function, Operation, Role, Step};
use super::{Analytic, Bits, Equality, Float, Integral, Number, Order, Real, Select, row};
use crate::dtype::{DType, Element, Scalar, with_element};
use crate::error::{Error, Result};

thread_local! {
    static TRACE: RefCell<(Builder, DType)> = RefCell::new((Builder::default(), DType::F32));
}

/// Runs `body`, and adds to `builder` the arithmetic that it does on `Symbol`s, whose dtype is `dtype`.
pub(crate) fn trace(
    builder: Builder,
    dtype: DType,
    body: impl FnOnce() -> Result<()>,
) -> Result<Formula> {
    let outer = TRACE.replace((builder, dtype));
    let outcome = body();
    let (builder, _) = TRACE.replace(outer);
    let formula = outcome.map(|()| builder.finish())?;
    let is_gather =
        |step: &Step| matches!(step.operation, Operation::Position(it) if formula.steps[it].varies);
    if formula.steps.iter().any(is_gather) {
        return Err(Error::faulty(
            "the kernel gives `row::at` a position that varies along the row; it takes one for the whole row",
        ));
    }
    Ok(formula)
}

/// Calls `body` on the formula that is being traced.
pub(super) fn with_builder<R>(body: impl FnOnce(&mut Builder) -> R) -> R {
    TRACE.with_borrow_mut(|(builder, _)| body(builder))
}

fn apply(function: Function, arguments: &[usize]) -> usize {
    with_builder(|builder| builder.apply(function, arguments))
}

fn input(index: usize, role: Role, dtype: DType) -> usize {
    with_builder(|builder| builder.push(Operation::Input(index), dtype, role != Role::Row))
}

/// A stand-in for a number while a kernel is traced: the index of the formula's step that computes it. Its dtype is
/// int64 if `IS_INTEGER`, and else the one that the kernel computes in.
#[derive(Clone, Copy, Debug)]
pub struct Symbol<const IS_INTEGER: bool = false>(usize);

/// A stand-in for a truth value while a kernel is traced into a formula.
#[derive(Clone, Copy, Debug)]
pub enum Condition {
    /// The condition depends on attributes alone, so only the branch that it picks is traced.
    Known(bool),
    /// The condition depends on the tensors' elements, and the formula's step with this index computes it.
    Step(usize),
}

impl<const IS_INTEGER: bool> Symbol<IS_INTEGER> {
    pub(super) fn at(step: usize) -> Self {
        Self(step)
    }

    fn dtype() -> DType {
        if IS_INTEGER { DType::I64 } else { TRACE.with_borrow(|&(_, dtype)| dtype) }
    }

    fn cast<const TO_INTEGER: bool>(self) -> Symbol<TO_INTEGER> {
        let dtype = Symbol::<TO_INTEGER>::dtype();
        Symbol(with_builder(|builder| builder.cast(self.0, dtype, dtype)))
    }
}

/// A value that a kernel takes or gives while it is traced into a formula: a [`Symbol`] or a [`Condition`].
pub trait Traced: Sized {
    /// Stands for an element of the formula's input with this index.
    fn input(index: usize, role: Role) -> Self;

    /// Returns the index of the step that computes this value, in the formula being traced.
    fn step(self) -> usize;

    /// Makes this value the formula's next output.
    fn output(self) {
        let step = self.step();
        with_builder(|builder| builder.output(step));
    }
}

impl<const IS_INTEGER: bool> Traced for Symbol<IS_INTEGER> {
    fn input(index: usize, role: Role) -> Self {
        Self(input(index, role, Self::dtype()))
    }

    fn step(self) -> usize {
        self.0
    }
}

impl Traced for Condition {
    fn input(index: usize, role: Role) -> Self {
        Self::Step(input(index, role, DType::Bool))
    }

    fn step(self) -> usize {
        match self {
            Self::Known(holds) => with_builder(|builder| builder.literal(holds, DType::Bool)),
            Self::Step(step) => step,
        }
    }
}

impl From<bool> for Condition {
    fn from(holds: bool) -> Self {
        Self::Known(holds)
    }
}

impl Condition {
    fn choose<V: Traced>(
        self,
        wrap: fn(usize) -> V,
        then: impl FnOnce() -> V,
        otherwise: impl FnOnce() -> V,
    ) -> V {
        match self {
            Self::Known(holds) => holds.select(then, otherwise),
            Self::Step(step) => {
                wrap(apply(Function::Select, &[step, then().step(), otherwise().step()]))
            }
        }
    }
}

impl<const I: bool> Select<Symbol<I>> for Condition {
    fn select(
        self,
        then: impl FnOnce() -> Symbol<I>,
        otherwise: impl FnOnce() -> Symbol<I>,
    ) -> Symbol<I> {
        self.choose(Symbol, then, otherwise)
    }
}

impl Select<Self> for Condition {
    fn select(self, then: impl FnOnce() -> Self, otherwise: impl FnOnce() -> Self) -> Self {
        self.choose(Self::Step, then, otherwise)
    }
}

/// Implements methods that each append one step to the formula being traced.
macro_rules! steps {
    ($wrap:expr => $output:ty: $($name:ident($($argument:ident),*) $function:ident)*) => {$(
        fn $name(self $(, $argument: Self)*) -> $output {
            $wrap(apply(Function::$function, &[self.step() $(, $argument.step())*]))
        }
    )*};
}

macro_rules! symbolic_operators {
    ($($trait:ident::$name:ident($($argument:ident)?)),*) => {$(
        impl<const I: bool> $trait for Symbol<I> {
            type Output = Self;

            steps!(Self => Self: $name($($argument)?) $trait);
        }
    )*};
}

symbolic_operators!(
    Add::add(other),
    Sub::sub(other),
    Mul::mul(other),
    Div::div(other),
    Rem::rem(other),
    Neg::neg(),
    Not::not(),
    BitAnd::bitand(other),
    BitOr::bitor(other),
    BitXor::bitxor(other),
    Shl::shl(other),
    Shr::shr(other)
);

macro_rules! symbolic_assignments {
    ($($trait:ident::$name:ident $symbol:tt),*) => {$(
        impl<const I: bool> $trait for Symbol<I> {
            fn $name(&mut self, other: Self) {
                *self = *self $symbol other;
            }
        }
    )*};
}

symbolic_assignments!(AddAssign::add_assign +, SubAssign::sub_assign -, MulAssign::mul_assign *, DivAssign::div_assign /);

impl Not for Condition {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::Known(holds) => Self::Known(!holds),
            Self::Step(step) => Self::Step(apply(Function::Not, &[step])),
        }
    }
}

operators! { impl[] Condition:
    BitAnd::bitand: |a, b| match (a, b) {
        (Self::Known(holds), other) | (other, Self::Known(holds)) => if holds { other } else { Self::Known(false) },
        (Self::Step(a), Self::Step(b)) => Self::Step(apply(Function::BitAnd, &[a, b])),
    };
    BitOr::bitor: |a, b| match (a, b) {
        (Self::Known(holds), other) | (other, Self::Known(holds)) => if holds { Self::Known(true) } else { other },
        (Self::Step(a), Self::Step(b)) => Self::Step(apply(Function::BitOr, &[a, b])),
    };
    BitXor::bitxor: |a, b| Self::Step(apply(Function::BitXor, &[a.step(), b.step()]));
}

impl<const I: bool> Equality for Symbol<I> {
    type Mask = Condition;
    type Integer = Symbol<true>;

    steps!(Condition::Step => Condition: equals(other) Equals);
}

impl<const I: bool> Order for Symbol<I> {
    steps!(Condition::Step => Condition: less(other) Less less_equal(other) LessEqual);
}

impl<const I: bool> Number for Symbol<I> {
    const SYMBOLIC: Option<row::Conversions<Self>> = Some((Self::step, Self));

    fn constant(value: impl Into<Scalar>) -> Self {
        let (value, dtype) = (value.into(), Self::dtype());
        Self(with_builder(|builder| builder.number(value, dtype)))
    }

    fn checked(value: Scalar) -> Option<Self> {
        let dtype = Self::dtype();
        let fits = with_element!(dtype, T => <T as Element>::Compute::checked(value).is_some());
        fits.then(|| Self(with_builder(|builder| builder.constant(value, dtype))))
    }

    fn from_integer(value: Symbol<true>) -> Self {
        value.cast()
    }

    fn to_integer(self) -> Symbol<true> {
        self.cast()
    }

    steps!(Self => Self: pow(exponent) Pow detach() Detach);
}

impl<const I: bool> Real for Symbol<I> {
    steps!(Self => Self: abs() Abs max(other) Max min(other) Min clamp(low, high) Clamp);
}

impl<const I: bool> Bits for Symbol<I> {}

integral!(Symbol<true>);

impl Analytic for Symbol {
    steps!(Self => Self: exp() Exp ln() Ln sqrt() Sqrt sin() Sin cos() Cos tan() Tan sinh() Sinh cosh() Cosh tanh() Tanh);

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
    steps!(Self => Self: exp2() Exp2 exp_m1() ExpM1 ln_1p() Ln1p log2() Log2 log10() Log10 cbrt() Cbrt erf() Erf
        asin() Asin acos() Acos atan() Atan atan2(other) Atan2 asinh() Asinh acosh() Acosh atanh() Atanh
        floor() Floor ceil() Ceil round() Round round_ties_even() RoundTiesEven trunc() Trunc
        hypot(other) Hypot copysign(sign) Copysign mul_add(factor, addend) MulAdd);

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
