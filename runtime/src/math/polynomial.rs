//! Transcendental functions as polynomials and selects, which the compiler can vectorise.
//!
//! With `FUSED` the functions use fused multiply-adds, which changes at most the last bit or two.

use super::single;

/// Whether the compilation target guarantees a fused multiply-add instruction, so no check at run time is needed.
pub(super) const ALWAYS_FUSED: bool = cfg!(any(target_arch = "aarch64", target_feature = "fma"));

pub trait BranchFree: Copy + std::ops::Mul<Output = Self> {
    fn exp<const FUSED: bool>(self) -> Self;
    fn exp_m1<const FUSED: bool>(self) -> Self;
    fn ln<const FUSED: bool>(self) -> Self;
    fn tanh<const FUSED: bool>(self) -> Self;
    fn erf<const FUSED: bool>(self) -> Self;

    // In `f64`, or without `FUSED`, the next three call the maths library.
    fn sin<const FUSED: bool>(self) -> Self;
    fn cos<const FUSED: bool>(self) -> Self;
    fn pow<const FUSED: bool>(self, exponent: Self) -> Self;

    /// Returns `(m, a, b)` with `exp(self) = (1 + m) * a * b`, where `a` and `b` are powers of two. The scale is split
    /// in two since, for a subnormal or infinite result, `a * b` itself is outside the range of normal floats.
    fn exp_factors<const FUSED: bool>(self) -> (Self, Self, Self);

    /// Returns `(m, e)` with `self = m * 2^e` and `m` between √½ and √2, if `self` is positive and finite.
    fn mantissa_and_exponent(self) -> (Self, Self);

    /// `self * factor + addend`.
    fn times_plus<const FUSED: bool>(self, factor: Self, addend: Self) -> Self;

    /// Evaluates the polynomial with these coefficients, lowest degree first. Its even and its odd terms are summed
    /// side by side, which halves the latency.
    #[inline(always)]
    fn polynomial<const FUSED: bool, const N: usize>(self, terms: [Self; N]) -> Self {
        let square = self * self;
        let mut sums = [terms[(N - 1) / 2 * 2], terms[N / 2 * 2 - 1]];
        for degree in (0..N - 2).rev() {
            sums[degree % 2] = sums[degree % 2].times_plus::<FUSED>(square, terms[degree]);
        }
        sums[1].times_plus::<FUSED>(self, sums[0])
    }
}

macro_rules! branch_free {
    ($float:ident, exp: $exp:expr, ln_terms: $ln_terms:expr, erf: $erf:expr, sin: $sin:expr, cos: $cos:expr, pow: $pow:expr) => {
        impl BranchFree for $float {
            #[inline(always)]
            fn times_plus<const FUSED: bool>(self, factor: Self, addend: Self) -> Self {
                if FUSED { self.mul_add(factor, addend) } else { self * factor + addend }
            }

            #[inline(always)]
            fn exp_factors<const FUSED: bool>(self) -> (Self, Self, Self) {
                const FRACTION_BITS: u32 = $float::MANTISSA_DIGITS - 1;
                // Adding `ROUNDER` to `x / ln 2` rounds that to an integer `n`, since the sum is too large to have bits
                // for a fraction. The sum's low bits then hold `n` plus twice the exponent's bias. Split into two nearly
                // equal terms, that gives the biased exponents of two floats whose product is `2^n`.
                const ROUNDER: $float = $exp.rounder;

                let x = self.clamp(-$exp.limit, $exp.limit);
                let shifted = x.times_plus::<FUSED>(std::$float::consts::LOG2_E, ROUNDER);
                let whole = ROUNDER - shifted;
                let rest = whole.times_plus::<FUSED>($exp.ln_2[0], x);
                let rest = whole.times_plus::<FUSED>($exp.ln_2[1], rest);
                let m = (rest * rest)
                    .times_plus::<FUSED>(rest.polynomial::<FUSED, _>($exp.terms), rest);

                let (both, half) = (shifted.to_bits(), shifted.to_bits() >> 1);
                let power_of_two = |biased| Self::from_bits(biased << FRACTION_BITS);
                (m, power_of_two(half), power_of_two(both - half))
            }

            #[inline(always)]
            fn exp<const FUSED: bool>(self) -> Self {
                let (m, a, b) = self.exp_factors::<FUSED>();
                if FUSED { m.mul_add(a, a) * b } else { (1.0 + m) * a * b }
            }

            #[inline(always)]
            fn exp_m1<const FUSED: bool>(self) -> Self {
                let (m, a, b) = self.exp_factors::<FUSED>();
                let moderate = m.times_plus::<FUSED>(a * b, a * b - 1.0);
                // Above 40 the `- 1` is lost in rounding anyway, so this computes plain `exp`. That multiplies by `a`
                // and `b` in turn, since `a * b` may overflow where the result does not.
                (if self > 40.0 { (1.0 + m) * a * b } else { moderate }).copysign(self)
            }

            #[inline(always)]
            fn tanh<const FUSED: bool>(self) -> Self {
                let (m, a, b) = (2.0 * self.abs().clamp(0.0, 20.0)).exp_factors::<FUSED>();
                let exp_m1 = m.times_plus::<FUSED>(a * b, a * b - 1.0);
                (exp_m1 / (exp_m1 + 2.0)).copysign(self)
            }

            #[inline(always)]
            fn mantissa_and_exponent(self) -> (Self, Self) {
                const FRACTION_BITS: u32 = $float::MANTISSA_DIGITS - 1;
                const LOWEST_MANTISSA: $float = std::$float::consts::FRAC_1_SQRT_2;

                let subnormal = self < Self::MIN_POSITIVE;
                let x = if subnormal { self / Self::EPSILON } else { self };
                let bits = x.to_bits().cast_signed();
                let above_lowest = bits.wrapping_sub(LOWEST_MANTISSA.to_bits().cast_signed());
                let exponent = above_lowest >> FRACTION_BITS;
                let mantissa = bits.wrapping_sub(exponent << FRACTION_BITS).cast_unsigned();
                let scaled_by = if subnormal { FRACTION_BITS as Self } else { 0.0 };
                (Self::from_bits(mantissa), exponent as i32 as Self - scaled_by)
            }

            #[inline(always)]
            fn ln<const FUSED: bool>(self) -> Self {
                let (mantissa, whole) = self.mantissa_and_exponent();
                // With mantissa = 1 + f and s = f / (2 + f), ln(mantissa) = 2 atanh(s) = 2s + 2s³/3 + 2s⁵/5 + ...
                // The first term is computed as f - f s, which equals 2s and has less rounding error.
                let f = mantissa - 1.0;
                let s = f / (mantissa + 1.0);
                let ln_mantissa = f - s * (f - s * s * (s * s).polynomial::<FUSED, _>($ln_terms));
                let finite = whole * $exp.ln_2[0] + (ln_mantissa + whole * $exp.ln_2[1]);

                let at_most_zero = if self == 0.0 { Self::NEG_INFINITY } else { Self::NAN };
                let positive = if self == Self::INFINITY { self } else { finite };
                if self > 0.0 { positive } else { at_most_zero }
            }

            #[inline(always)]
            fn erf<const FUSED: bool>(self) -> Self {
                $erf(self)
            }

            #[inline(always)]
            fn sin<const FUSED: bool>(self) -> Self {
                if FUSED { $sin(self) } else { $float::sin(self) }
            }

            #[inline(always)]
            fn cos<const FUSED: bool>(self) -> Self {
                if FUSED { $cos(self) } else { $float::cos(self) }
            }

            #[inline(always)]
            fn pow<const FUSED: bool>(self, exponent: Self) -> Self {
                if FUSED { $pow(self, exponent) } else { self.powf(exponent) }
            }
        }
    };
}

/// `2/3, 2/5, 2/7, ...`: the coefficients of the series of `2 atanh(s)` after the first, from which `ln` is computed.
macro_rules! atanh_terms {
    ($($odd:literal)*) => { [$(2.0 / $odd),*] };
}

/// The numbers from which `exp` is computed.
pub(crate) struct Exp<F, const N: usize> {
    /// Beyond this, the result is zero or infinite.
    pub(crate) limit: F,
    pub(crate) rounder: F,
    /// ln(2) as a sum of two parts. The first has so few bits that its product with any float's exponent is exact.
    pub(crate) ln_2: [F; 2],
    /// The coefficients of a polynomial for (exp(r) - 1 - r) / r² on |r| <= ln(2) / 2.
    pub(crate) terms: [F; N],
}

/// Its terms are fitted at Chebyshev nodes.
pub(crate) const EXP: Exp<f32, 5> = Exp {
    limit: 104.0,
    rounder: ((3 << 22) + 2 * 127) as f32,
    ln_2: [355.0 / 512.0, -2.121_944_4e-4],
    terms: [0.5, 0.166_665_76, 4.166_655_6e-2, 8.363_195e-3, 1.392_620_4e-3],
};

/// Its terms come from Taylor's series.
const DOUBLE_EXP: Exp<f64, 12> = Exp {
    limit: 746.0,
    rounder: ((3u64 << 51) + 2 * 1023) as f64,
    ln_2: [2_977_044_471.0 / 4_294_967_296.0, 1.908_214_929_270_587_7e-10],
    terms: reciprocal_factorials_from_two(),
};

branch_free!(f32, exp: EXP,
    ln_terms: atanh_terms!(3.0 5.0 7.0 9.0), erf: single::erf::<FUSED>,
    sin: single::sine::<false>, cos: single::sine::<true>, pow: single::pow);
branch_free!(f64, exp: DOUBLE_EXP,
    ln_terms: atanh_terms!(3.0 5.0 7.0 9.0 11.0 13.0 15.0 17.0 19.0 21.0), erf: libm::erf,
    sin: f64::sin, cos: f64::cos, pow: f64::powf);

const fn reciprocal_factorials_from_two<const N: usize>() -> [f64; N] {
    let (mut terms, mut factorial, mut index) = ([0.0; N], 1.0, 0);
    while index < N {
        factorial *= (index + 2) as f64;
        terms[index] = 1.0 / factorial;
        index += 1;
    }
    terms
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPECIAL: [f64; 8] =
        [0.0, -0.0, 1.0, -1.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 88.7];

    macro_rules! assert_within_ulps {
        ($ulps:literal, $x:ident: $($name:ident = $exact:expr),*) => {$(
            for ours in [BranchFree::$name::<false>($x), BranchFree::$name::<true>($x)] {
                let (name, exact) = (stringify!($name), $exact);
                let is_close = ours.to_bits().abs_diff(exact.to_bits()) <= $ulps;
                assert!(is_close || ours.is_nan() && exact.is_nan(), "{name}({:e}): {ours:e} for {exact:e}", $x);
            }
        )*};
    }

    #[test]
    fn f32_is_within_three_ulps_over_its_whole_range() {
        let spread = (0..u32::MAX).step_by(4099).map(f32::from_bits);
        for x in spread.chain(SPECIAL.map(|x| x as f32)) {
            let exact = |function: fn(f64) -> f64| function(x.into()) as f32;
            assert_within_ulps!(3, x: exp = exact(f64::exp), exp_m1 = exact(f64::exp_m1), ln = exact(f64::ln));
            assert_within_ulps!(3, x: tanh = exact(f64::tanh), erf = exact(libm::erf));
        }
    }

    #[test]
    fn f64_is_within_four_ulps_of_the_standard_library() {
        let spread = (0..u64::MAX).step_by((1 << 44) + 12_345).map(f64::from_bits);
        let dense = (-75_000..75_000).map(|step| f64::from(step) * 0.009_99);
        for x in spread.chain(dense).chain(SPECIAL) {
            assert_within_ulps!(4, x: exp = x.exp(), exp_m1 = x.exp_m1(), ln = x.ln(), tanh = x.tanh());
        }
    }
}
