//! The functions that have vector code in `f32` only. Like those of `polynomial.rs`, they have no branches.

use super::polynomial::BranchFree;

/// Adding this rounds an `f64` of under 2^51 to a whole number, which the low bits of the sum then hold.
const ROUNDER: f64 = (3u64 << 51) as f64;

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

/// The sine of `x`, or with `COSINE` its cosine. It needs an instruction for fused multiply-add.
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
    let (wide, [high, low], phase) =
        (f64::from(x), inverse_of_pi(x), if COSINE { 0.5 } else { 0.0 });
    let shifted =
        if COSINE { wide.mul_add(high, phase) + ROUNDER } else { wide.mul_add(high, ROUNDER) };
    // The inner step is exact, since all but the low bits of its product cancel.
    let rest = wide.mul_add(low, wide.mul_add(high, ROUNDER - shifted + phase));
    // For the largest angles of a range, the low part carries the rest past a half.
    let carried = rest + ROUNDER;
    let rest = rest - (carried - ROUNDER);
    let sine = rest * (rest * rest).polynomial::<true, _>(TERMS);
    let sign = (shifted.to_bits() ^ carried.to_bits()) << 63;
    let signed = f64::from_bits(sine.to_bits() ^ sign) as f32;
    // A tiny angle is its own sine, which also keeps the sign of zero.
    if x.abs() < 1e-4 { if COSINE { 1.0 } else { x } } else { signed }
}

/// Two numbers whose sum, times `x`, is `x / π` less some even number, and under 2^51.
///
/// The leading bits of `1 / π` give a large `x` only even numbers, so for each range of `x` more of them are left out.
#[inline(always)]
fn inverse_of_pi(x: f32) -> [f64; 2] {
    /// `1 / π`, and its remainders by 2^-28, 2^-55 and 2^-82.
    const BY_RANGE: [[f64; 2]; 4] = [
        [std::f64::consts::FRAC_1_PI, -1.967_867_667_518_248_6e-17],
        [1.665_405_738_066_088e-9, -6.491_405_224_893_059e-26],
        [8.076_898_940_446_426e-18, 4.686_003_272_204_884e-34],
        [1.418_811_008_893_263_3e-25, -3.529_380_501_904_391e-42],
    ];
    let reaches = |power: u32| x.abs() >= (1u128 << power) as f32;
    let part = |index: usize| {
        let low = if reaches(52) { BY_RANGE[1][index] } else { BY_RANGE[0][index] };
        let high = if reaches(106) { BY_RANGE[3][index] } else { BY_RANGE[2][index] };
        if reaches(79) { high } else { low }
    };
    [part(0), part(1)]
}

/// The binary logarithm of `x`, which is not negative, to 34 bits.
#[inline(always)]
fn log2(x: f32) -> f64 {
    /// The series of `2 atanh(s) / (s ln 2)`, in `s²`.
    const TERMS: [f64; 6] = {
        let first = 2.0 * std::f64::consts::LOG2_E;
        [first, first / 3.0, first / 5.0, first / 7.0, first / 9.0, first / 11.0]
    };
    let (mantissa, exponent) = x.mantissa_and_exponent();
    let exponent = if x == 0.0 { f32::NEG_INFINITY } else { exponent };
    let exponent = if x < f32::INFINITY { exponent } else { x };
    let s = (f64::from(mantissa) - 1.0) / (f64::from(mantissa) + 1.0);
    s.mul_add((s * s).polynomial::<true, _>(TERMS), exponent.into())
}

/// Two to the power of `x`, to 32 bits.
#[inline(always)]
fn exp2(x: f64) -> f32 {
    /// Taylor's series.
    const TERMS: [f64; 9] = {
        let (mut terms, mut degree) = ([1.0; 9], 1);
        while degree < terms.len() {
            terms[degree] = terms[degree - 1] * std::f64::consts::LN_2 / degree as f64;
            degree += 1;
        }
        terms
    };
    const BIASED: f64 = ROUNDER + (f64::MAX_EXP - 1) as f64;
    let x = x.clamp(-200.0, 200.0);
    let shifted = x + BIASED;
    let scale = f64::from_bits(shifted.to_bits() << (f64::MANTISSA_DIGITS - 1));
    ((x - (shifted - BIASED)).polynomial::<true, _>(TERMS) * scale) as f32
}

/// `base` to the power of `exponent`, with the special cases of C's `pow`. It goes by way of `f64`, since the error of
/// the logarithm grows with the exponent.
#[inline(always)]
pub(super) fn pow(base: f32, exponent: f32) -> f32 {
    let magnitude = exp2(log2(base.abs()) * f64::from(exponent));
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
        // A base near one, with a large exponent, magnifies the logarithm's error the most.
        for base in (7_000..14_200).map(|it| it as f32 * 1e-4).filter(|&it| it != 1.0) {
            let exponent = 125.0 / base.log2();
            let (found, exact) = (pow(base, exponent), f64::from(base).powf(exponent.into()));
            assert!(is_within(1, found, exact), "{base:e} ^ {exponent:e}: {found:e} for {exact:e}");
        }
        assert_eq!([pow(2.0, 10.0), pow(-3.0, 3.0), pow(9.0, 0.5)], [1024.0, -27.0, 3.0]);
    }
}
