//! The functions that have vector code in `f32` only. Like those of `polynomial.rs`, they have no branches.

use super::polynomial::BranchFree;

/// Beyond this, erf rounds to one.
pub(crate) const ERF_LIMIT: f32 = 4.0;

/// The coefficients of ln(1 - erf(t)) / t, fitted for t from 0 to [`ERF_LIMIT`].
pub(crate) const ERF_TERMS: [f32; 8] = [
    -std::f32::consts::FRAC_2_SQRT_PI,
    -0.636_616_4,
    -0.102_814_9,
    1.932_305_3e-2,
    -2.075_261e-4,
    -1.250_483e-3,
    3.805_670_7e-4,
    -4.065_037e-5,
];

#[inline(always)]
pub(super) fn erf<const FUSED: bool>(x: f32) -> f32 {
    let t = x.abs().clamp(0.0, ERF_LIMIT);
    let (m, a, b) = (t * t.polynomial::<FUSED, _>(ERF_TERMS)).exp_factors::<FUSED>();
    m.times_plus::<FUSED>(a * b, a * b - 1.0).copysign(x)
}

/// The sine of `x`, or with `COSINE` its cosine. It needs instructions for fused multiply-add and for rounding.
#[inline(always)]
pub(super) fn sine<const COSINE: bool>(x: f32) -> f32 {
    /// The coefficients of sin(πr) / r as a polynomial in r², fitted for |r| <= 1/2.
    const TERMS: [f64; 5] = [
        3.141_592_636_886_551,
        -5.167_709_684_175_898,
        2.550_069_715_275_357_3,
        -0.598_242_056_544_704_3,
        0.077_560_243_652_815_14,
    ];
    let (half_turns, phase) = (2.0 * turns(x), if COSINE { 0.5 } else { 0.0 });
    let whole = (half_turns + phase).round_ties_even();
    let rest = half_turns - (whole - phase);
    let sine = (rest * (rest * rest).polynomial::<true, _>(TERMS)) as f32;
    let halved = whole as f32 * 0.5;
    let signed = if halved == halved.round_ties_even() { sine } else { -sine };
    // A tiny angle is its own sine, which also keeps the sign of zero.
    if x.abs() < 1e-4 { if COSINE { 1.0 } else { x } } else { signed }
}

/// `x / 2π`, less some whole number, to about 53 bits after the point for any `x`.
///
/// The bits of `1 / 2π` are cut into pieces of 29, so that the product of each with the 24 bits of `x` is exact, and so
/// is that product's fraction. The first two pieces give a huge `x` only whole numbers, so it takes later ones.
#[inline(always)]
fn turns(x: f32) -> f64 {
    const fn piece(bits: u32, number: u32) -> f64 {
        bits as f64 * f64::from_bits((1023 - 29 * number as u64) << 52)
    }
    const USUAL: [f64; 4] = [
        piece(0x517_cc1b, 1),
        piece(0xe4e_4415, 2),
        piece(0x53f_84ea, 3),
        6.317_065_088_957_875e-27,
    ];
    const HUGE: [f64; 4] =
        [USUAL[2], piece(0x1f47_d4d3, 4), piece(0xee0_6db1, 5), 6.551_007_954_373_285e-45];
    let x = f64::from(x);
    let is_huge = x.abs() >= (1u128 << 82) as f64;
    let factor = |index: usize| if is_huge { HUGE[index] } else { USUAL[index] };
    let fraction = |index: usize| x * factor(index) - (x * factor(index)).round_ties_even();
    x.mul_add(factor(3), fraction(0) + fraction(1) + fraction(2))
}

/// `base` to the power of `exponent`, with the special cases of C's `pow`. It goes by way of `f64`, since the error of
/// the logarithm grows with the exponent.
#[inline(always)]
pub(super) fn pow(base: f32, exponent: f32) -> f32 {
    let logarithm = BranchFree::ln::<true>(f64::from(base.abs()));
    let magnitude = BranchFree::exp::<true>(logarithm * f64::from(exponent)) as f32;
    let magnitude = if (base.abs() == 1.0) & exponent.is_infinite() { 1.0 } else { magnitude };
    let is_whole = |value: f32| value == value.round_ties_even();
    let is_odd = is_whole(exponent) & !is_whole(exponent * 0.5);
    let signed = if is_odd { magnitude.copysign(base) } else { magnitude };
    let has_no_root = (base < 0.0) & base.is_finite() & !is_whole(exponent);
    let power = if has_no_root { f32::NAN } else { signed };
    if (exponent == 0.0) | (base == 1.0) { 1.0 } else { power }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPECIAL: [f32; 13] = [
        0.0,
        -0.0,
        1.0,
        -1.0,
        0.5,
        -0.5,
        2.0,
        -2.0,
        3.0,
        -3.0,
        f32::INFINITY,
        f32::NEG_INFINITY,
        f32::NAN,
    ];

    fn is_within(ulps: u32, found: f32, exact: f64) -> bool {
        found.to_bits().abs_diff((exact as f32).to_bits()) <= ulps
            || found.is_nan() && exact.is_nan()
    }

    #[test]
    fn sine_and_cosine_are_within_three_ulps_for_any_angle() {
        // The last of these is the `f32` that lies nearest to a multiple of π/2.
        let near_zeros = (1..4000).map(|it| it as f32 * std::f32::consts::FRAC_PI_2);
        let near_zeros = near_zeros.chain([16_367_173.0 * (1u128 << 72) as f32]);
        for x in (0..u32::MAX).step_by(4099).map(f32::from_bits).chain(SPECIAL).chain(near_zeros) {
            let (sin, cos) = f64::from(x).sin_cos();
            assert!(
                is_within(3, sine::<false>(x), sin),
                "sin({x:e}): {:e} for {sin:e}",
                sine::<false>(x)
            );
            assert!(
                is_within(3, sine::<true>(x), cos),
                "cos({x:e}): {:e} for {cos:e}",
                sine::<true>(x)
            );
        }
    }

    #[test]
    fn pow_is_within_one_ulp_and_has_the_special_cases() {
        let values = || (0..u32::MAX).step_by(4_199_999).map(f32::from_bits).chain(SPECIAL);
        for (base, exponent) in values().flat_map(|base| values().map(move |it| (base, it))) {
            let (found, exact) = (pow(base, exponent), f64::from(base).powf(exponent.into()));
            assert!(is_within(1, found, exact), "{base:e} ^ {exponent:e}: {found:e} for {exact:e}");
        }
        assert_eq!([pow(2.0, 10.0), pow(-3.0, 3.0), pow(9.0, 0.5)], [1024.0, -27.0, 3.0]);
    }
}
