//! Comparisons and choices: what `==`, `<` and `if` become in an element-wise kernel.

use std::ops::{BitAnd, BitOr, BitXor, Not};

use super::{Complex, Int, Integral};

/// The result of comparing two `T`, and the type of an element of a bool tensor.
pub type Mask<T> = <T as Equality>::Mask;

/// An int64 in a kernel that computes in `T`: an element of an integer tensor, or a position in a row.
pub type Integer<T> = <T as Equality>::Integer;

/// A condition that chooses between two values of type `V`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot choose between two values of type `{V}`",
    note = "the condition of an `if` is a comparison or a mask, and its branches are `T` or masks"
)]
pub trait Select<V> {
    /// `then()` where the condition holds, else `otherwise()`. Either or both may be called.
    fn select(self, then: impl FnOnce() -> V, otherwise: impl FnOnce() -> V) -> V;
}

impl<V> Select<V> for bool {
    #[inline(always)]
    fn select(self, then: impl FnOnce() -> V, otherwise: impl FnOnce() -> V) -> V {
        if self { then() } else { otherwise() }
    }
}

/// [`Select`] from the side of the values, which is what `if` becomes. Given only a mask, the compiler would settle on
/// the first type that it is known to choose between, before it has seen the branches.
#[doc(hidden)]
pub trait Chosen<M>: Sized {
    fn choose(mask: M, then: impl FnOnce() -> Self, otherwise: impl FnOnce() -> Self) -> Self;
}

impl<V, M: Select<V>> Chosen<M> for V {
    #[inline(always)]
    fn choose(mask: M, then: impl FnOnce() -> V, otherwise: impl FnOnce() -> V) -> V {
        mask.select(then, otherwise)
    }
}

/// `==` in an element-wise kernel. Its result need not be a `bool`, since the kernel is also traced on symbols.
pub trait Equality: Copy {
    /// The result of a comparison. On machine numbers it is `bool`.
    type Mask: Copy
        + From<bool>
        + Select<Self::Mask>
        + Select<Self::Integer>
        + Not<Output = Self::Mask>
        + BitAnd<Output = Self::Mask>
        + BitOr<Output = Self::Mask>
        + BitXor<Output = Self::Mask>;

    /// An int64 beside this type. On machine numbers it is `Int<i64>`.
    type Integer: Integral<Mask = Self::Mask, Integer = Self::Integer>;

    /// `self == other`.
    fn equals(self, other: Self) -> Self::Mask;

    /// `self != other`.
    #[inline(always)]
    fn differs(self, other: Self) -> Self::Mask {
        !self.equals(other)
    }
}

/// `a && b` in an element-wise kernel, on comparison results or `bool`s. `b` is skipped if `a` is known to be false.
#[inline(always)]
pub fn both<T: Equality, B: Into<Mask<T>>>(
    a: impl Into<Mask<T>>,
    b: impl FnOnce() -> B,
) -> Mask<T> {
    Select::<Mask<T>>::select(a.into(), || b().into(), || false.into())
}

/// `a || b` in an element-wise kernel, on comparison results or `bool`s. `b` is skipped if `a` is known to be true.
#[inline(always)]
pub fn either<T: Equality, B: Into<Mask<T>>>(
    a: impl Into<Mask<T>>,
    b: impl FnOnce() -> B,
) -> Mask<T> {
    Select::<Mask<T>>::select(a.into(), || true.into(), || b().into())
}

/// `<` and its relatives. All are false if either side is NaN.
#[diagnostic::on_unimplemented(
    note = "to compare with `<` or `>`, bound the kernel by `Real` or `Float`"
)]
pub trait Order: Equality {
    /// `self < other`.
    fn less(self, other: Self) -> Self::Mask;
    /// `self <= other`.
    fn less_equal(self, other: Self) -> Self::Mask;

    /// `self > other`.
    #[inline(always)]
    fn greater(self, other: Self) -> Self::Mask {
        other.less(self)
    }

    /// `self >= other`.
    #[inline(always)]
    fn greater_equal(self, other: Self) -> Self::Mask {
        other.less_equal(self)
    }
}

macro_rules! equality {
    ($($type:ty),*) => {$(
        impl Equality for $type {
            type Mask = bool;
            type Integer = Int<i64>;

            #[inline(always)]
            fn equals(self, other: Self) -> bool {
                self == other
            }
        }
    )*};
}

macro_rules! order {
    ($($type:ty),*) => {$(
        equality!($type);

        impl Order for $type {
            #[inline(always)]
            fn less(self, other: Self) -> bool {
                self < other
            }

            #[inline(always)]
            fn less_equal(self, other: Self) -> bool {
                self <= other
            }
        }
    )*};
}

// No kernel computes in plain `bool`, `i32` or `i64`, but they are listed so that a kernel can compare such attributes.
equality!(bool, Complex<f32>, Complex<f64>);
order!(i32, i64, f32, f64, Int<u8>, Int<i8>, Int<i16>, Int<i32>, Int<i64>);
