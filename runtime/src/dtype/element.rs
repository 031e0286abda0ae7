//! The Rust type behind each dtype, and the casts between them.
//!
//! Every cast is `to_scalar` followed by `from_scalar`. Both inline, so the `Scalar` between them
//! costs nothing, and the rules of all 144 pairs stand in one place.

use std::fmt;

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};
use num_complex::Complex;

use super::{DType, Scalar, halves};
use crate::math::{self, Analytic, Float, Int, Number, Real};

/// An element of `complex64`.
#[expect(non_camel_case_types, reason = "reads as the primitive types do")]
pub type c64 = Complex<f32>;

/// An element of `complex128`.
#[expect(non_camel_case_types, reason = "reads as the primitive types do")]
pub type c128 = Complex<f64>;

/// How a tensor stores a `bool`. Any byte is valid, and all but zero are true.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct Bool(u8);

impl Bool {
    /// The truth value.
    #[inline(always)]
    pub fn get(self) -> bool {
        self.0 != 0
    }
}

impl From<bool> for Bool {
    #[inline(always)]
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

impl PartialEq for Bool {
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

impl fmt::Debug for Bool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

/// A type that tensors store: one for each [`DType`]. General kernels are generic over it.
pub trait Element: Pod + Send + Sync + Default + PartialEq + fmt::Debug + sealed::Sealed {
    /// The dtype of tensors of this type.
    const DTYPE: DType;

    /// The type to do arithmetic in: `f32` for the 16-bit floats, a wrapping [`Int`] for integers
    /// and bool, [`math::Complex`] for complex numbers, and otherwise the type itself.
    type Compute: Number<Mask = bool> + PartialEq + Default + Pod + Send + Sync;

    /// Converts the element to a [`Scalar`], without loss.
    fn to_scalar(self) -> Scalar;

    /// Converts a number of any dtype to this type, by the rules of [`Element::cast`].
    fn from_scalar(value: Scalar) -> Self;

    /// Converts the element to the type that its arithmetic is done in, such as `f32` for `f16`.
    fn widen(self) -> Self::Compute;

    /// Rounds a result back from the type that arithmetic is done in, such as from `f32` to `f16`.
    fn narrow(value: Self::Compute) -> Self;

    /// Converts to another element type.
    ///
    /// A float is rounded once, to nearest with ties to even. Float to integer truncates and
    /// saturates, and NaN gives 0. Integer to integer wraps. Complex to real drops the imaginary
    /// part. To bool, all but zero are true.
    #[inline(always)]
    fn cast<T: Element>(self) -> T {
        T::from_scalar(self.to_scalar())
    }
}

/// An ordered element: any but the complex ones.
pub trait RealElement: Element<Compute: Real + PartialOrd> {}
impl<T: Element<Compute: Real + PartialOrd>> RealElement for T {}

/// A float or complex element.
pub trait AnalyticElement: Element<Compute: Analytic> {}
impl<T: Element<Compute: Analytic>> AnalyticElement for T {}

/// `f16`, `bf16`, `f32` or `f64`. The type that its arithmetic is done in, `T::Compute`, can be stored in tensors too,
/// so a kernel can take an input as `In<T::Compute>`.
pub trait FloatElement: Element<Compute: Float + Element + PartialOrd> {}
impl<T: Element<Compute: Float + Element + PartialOrd>> FloatElement for T {}

/// A type that goes into and comes out of tensors: every [`Element`], and Rust's `bool`.
pub trait Value: Copy + 'static {
    /// The type that a tensor stores this value as.
    type Element: Element;

    /// Converts the value to the type that a tensor stores.
    fn to_element(self) -> Self::Element;

    /// Converts an element, as a tensor stores it, to this type.
    fn from_element(element: Self::Element) -> Self;
}

impl<T: Element> Value for T {
    type Element = T;

    #[inline(always)]
    fn to_element(self) -> T {
        self
    }

    #[inline(always)]
    fn from_element(element: T) -> T {
        element
    }
}

impl Value for bool {
    type Element = Bool;

    #[inline(always)]
    fn to_element(self) -> Bool {
        self.into()
    }

    #[inline(always)]
    fn from_element(element: Bool) -> bool {
        element.get()
    }
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! element {
    ($type:ty: $dtype:ident in $compute:ty, $to_scalar:expr, $from_scalar:expr, $widen:expr, $narrow:expr) => {
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
            type Compute = $compute;

            #[inline(always)]
            fn to_scalar(self) -> Scalar {
                $to_scalar(self)
            }

            #[inline(always)]
            fn from_scalar(value: Scalar) -> Self {
                $from_scalar(value)
            }

            #[inline(always)]
            fn widen(self) -> $compute {
                $widen(self)
            }

            #[inline(always)]
            fn narrow(value: $compute) -> Self {
                $narrow(value)
            }
        }
    };
}

/// Makes `from_scalar` for a primitive type, by Rust's `as`, which has exactly the rules of [`Element::cast`].
macro_rules! primitive_from_scalar {
    ($type:ty) => {
        |value| match value {
            Scalar::Bool(value) => u8::from(value) as $type,
            Scalar::Int(value) => value as $type,
            Scalar::Float(value) => value as $type,
            Scalar::Complex(value) => value.re as $type,
        }
    };
}

macro_rules! integers {
    ($($type:ty: $dtype:ident),*) => {$(
        element!($type: $dtype in Int<$type>,
            |x| Scalar::Int(i64::from(x)), primitive_from_scalar!($type), Int, |x: Int<$type>| x.0);
    )*};
}

macro_rules! floats {
    ($($type:ty: $dtype:ident, $complex_dtype:ident);*) => {$(
        element!($type: $dtype in $type,
            |x| Scalar::Float(f64::from(x)), primitive_from_scalar!($type), |x| x, |x| x);
        element!(Complex<$type>: $complex_dtype in math::Complex<$type>,
            |x: Self| Scalar::Complex(c128::new(x.re.into(), x.im.into())),
            |value| match value {
                Scalar::Complex(value) => Self::new(value.re as $type, value.im as $type),
                real => Self::new(<$type>::from_scalar(real), 0.0),
            },
            math::Complex, |x: math::Complex<$type>| x.0);
    )*};
}

macro_rules! halves {
    ($($type:ty: $dtype:ident, $widen:ident, $narrow:ident);*) => {$(
        element!($type: $dtype in f32,
            |x: Self| Scalar::Float(halves::$widen(x).into()),
            |value| halves::$narrow(round_to_odd(value)),
            halves::$widen, halves::$narrow);
    )*};
}

integers!(u8: U8, i8: I8, i16: I16, i32: I32, i64: I64);
floats!(f32: F32, C64; f64: F64, C128);
halves!(f16: F16, widen_f16, narrow_f16; bf16: BF16, widen_bf16, narrow_bf16);
element!(Bool: Bool in Int<u8>,
    |x: Bool| Scalar::Bool(x.get()),
    |value| Bool::from(is_nonzero(value)),
    |x: Bool| Int(x.get().into()),
    |x: Int<u8>| Bool::from(x.0 != 0));

#[inline(always)]
fn is_nonzero(value: Scalar) -> bool {
    match value {
        Scalar::Bool(value) => value,
        Scalar::Int(value) => value != 0,
        Scalar::Float(value) => value != 0.0,
        Scalar::Complex(value) => value.re != 0.0 || value.im != 0.0,
    }
}

/// The first step of a cast to a 16-bit float: rounds to `f32`, and picks the neighbour with an odd last bit if the
/// value is not exact. That neighbour is never halfway between two 16-bit floats, so rounding it again to 16 bits gives
/// the same result as rounding the original value once.
#[inline(always)]
fn round_to_odd(value: Scalar) -> f32 {
    let nearest = f32::from_scalar(value);
    let (too_large, too_small) = if let Scalar::Int(exact) = value {
        let (rounded, exact) = (nearest.abs() as u64, exact.unsigned_abs());
        (rounded > exact, rounded < exact)
    } else {
        let (rounded, exact) = (f64::from(nearest).abs(), f64::from_scalar(value).abs());
        (rounded > exact, rounded < exact)
    };
    let truncated = nearest.to_bits() - u32::from(too_large);
    f32::from_bits(truncated | u32::from(too_large | too_small))
}

/// Evaluates `$body` with `$T` naming the element type of `$dtype`.
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::dtype::with_element!(@arms $dtype, $T => $body;
            Bool $crate::dtype::Bool, U8 u8, I8 i8, I16 i16, I32 i32, I64 i64,
            F16 half::f16, BF16 half::bf16, F32 f32, F64 f64,
            C64 $crate::dtype::c64, C128 $crate::dtype::c128)
    };
    (@arms $dtype:expr, $T:ident => $body:expr; $($variant:ident $type:ty),*) => {
        match $dtype {
            $($crate::dtype::DType::$variant => {
                type $T = $type;
                $body
            })*
        }
    };
}
pub(crate) use with_element;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dtypes_describe_their_element_types() {
        for dtype in DType::ALL {
            with_element!(dtype, T => {
                assert_eq!((T::DTYPE, size_of::<T>()), (dtype, dtype.size()));
                assert_eq!(size_of::<<T as Element>::Compute>(), dtype.compute().size());
            });
        }
    }

    /// Casts values just below, at and just above the midpoint of each two adjacent 16-bit floats.
    #[test]
    fn sixteen_bit_floats_round_once() {
        fn check<T: Element>(infinity: u16, from_bits: fn(u16) -> T) {
            for bits in 0..infinity - 1 {
                let (low, high) = (from_bits(bits), from_bits(bits + 1));
                let middle = f64::midpoint(low.cast(), high.cast());
                assert_eq!(middle.next_down().cast::<T>(), low);
                assert_eq!(middle.cast::<T>(), if bits % 2 == 0 { low } else { high });
                assert_eq!(middle.next_up().cast::<T>(), high);
            }
            assert_eq!(1e300.cast::<T>(), from_bits(infinity));
        }
        check(f16::INFINITY.to_bits(), f16::from_bits);
        check(bf16::INFINITY.to_bits(), bf16::from_bits);
    }

    #[test]
    fn large_integers_round_once() {
        let just_above_a_tie = (1i64 << 60) + (1 << 52) + 1;
        assert_eq!(just_above_a_tie.cast::<bf16>().cast::<i64>(), (1 << 60) + (1 << 53));
        assert_eq!((-just_above_a_tie).cast::<bf16>().cast::<i64>(), -(1 << 60) - (1 << 53));
    }
}
