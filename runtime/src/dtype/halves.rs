//! The casts between `f32` and the 16-bit floats. They have no branches, so a loop around one vectorises.

use half::{bf16, f16};

/// The difference between the exponent biases of `f32` and `f16`, at the place of an `f32`'s exponent.
const REBIAS: u32 = (127 - 15) << 23;

/// The bits of the mantissa that an `f32` has beyond an `f16`'s.
const EXTRA: u32 = 13;

#[inline(always)]
pub(crate) fn widen_bf16(value: bf16) -> f32 {
    f32::from_bits(u32::from(value.to_bits()) << 16)
}

#[inline(always)]
pub(crate) fn narrow_bf16(value: f32) -> bf16 {
    const QUIET: u32 = 1 << 22;
    let bits = value.to_bits();
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    bf16::from_bits((if value.is_nan() { bits | QUIET } else { rounded } >> 16) as u16)
}

#[inline(always)]
pub(crate) fn widen_f16(value: f16) -> f32 {
    let bits = u32::from(value.to_bits());
    let (sign, magnitude) = ((bits & 0x8000) << 16, bits & 0x7fff);
    // An infinity or NaN has the largest exponent in both types, which is twice as far off.
    let normal =
        (magnitude << EXTRA).wrapping_add(if magnitude >= 0x7c00 { 2 * REBIAS } else { REBIAS });
    let subnormal = (magnitude as i32 as f32 / (1 << 24) as f32).to_bits();
    f32::from_bits(sign | if magnitude < 0x400 { subnormal } else { normal })
}

#[inline(always)]
pub(crate) fn narrow_f16(value: f32) -> f16 {
    let (sign, bits) = (value.to_bits() >> 16 & 0x8000, value.abs().to_bits());
    let rounded = bits.wrapping_sub(REBIAS).wrapping_add(0xfff + (bits >> EXTRA & 1)) >> EXTRA;
    // Beside one half, the last place of an `f32` is that of a subnormal `f16`, so the addition does the rounding.
    let subnormal = (value.abs() + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let finite = if value.abs() < 1.0 / (1 << 14) as f32 { subnormal } else { rounded.min(0x7c00) };
    f16::from_bits(
        (sign | if value.is_nan() { 0x7e00 | bits >> EXTRA & 0x3ff } else { finite }) as u16,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_casts_agree_with_the_crate_half() {
        let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
        for bits in 0..=u16::MAX {
            let (half, brain) = (f16::from_bits(bits), bf16::from_bits(bits));
            assert!(
                same(widen_f16(half), half.to_f32()) && same(widen_bf16(brain), brain.to_f32())
            );
        }
        // Every tie between two neighbours of either type is a multiple of 2^12 in an `f32`'s bits.
        let ties = (0..=u32::MAX).step_by(1 << 12);
        for value in ties.flat_map(|it| [it.wrapping_sub(1), it, it + 1]).map(f32::from_bits) {
            assert_eq!(narrow_f16(value).to_bits(), f16::from_f32(value).to_bits(), "{value:e}");
            assert_eq!(narrow_bf16(value).to_bits(), bf16::from_f32(value).to_bits(), "{value:e}");
        }
    }
}
