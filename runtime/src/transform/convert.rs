//! Casts of contiguous slices of elements from one dtype to another.

use bytemuck::{Pod, cast_slice as reinterpret, cast_slice_mut as reinterpret_mut};

use super::float16;
use crate::cpu::simd::vectorize;
use crate::dtype::{DType, Element, with_element};
use crate::error::Result;
use crate::memory::try_resize;

/// Casts each element of `from` into `to`, which has as many.
pub(crate) fn convert(from: &[u8], from_dtype: DType, to: &mut [u8], to_dtype: DType) {
    match (from_dtype, to_dtype) {
        _ if from_dtype == to_dtype => to.copy_from_slice(from),
        (DType::F32, DType::F16) => float16::narrow(reinterpret(from), reinterpret_mut(to)),
        (DType::F16, DType::F32) => float16::widen(reinterpret(from), reinterpret_mut(to)),
        (DType::F32, DType::BF16) => map(from, to, f32_to_bf16_bits),
        (DType::BF16, DType::F32) => map(from, to, |x: u16| u32::from(x) << 16),
        _ => with_element!(from_dtype, From => with_element!(to_dtype, To => {
            // Equal dtypes never get here. The constant condition keeps their loops from being compiled.
            if const { From::DTYPE as u8 != To::DTYPE as u8 } {
                map(from, to, From::cast::<To>);
            }
        })),
    }
}

/// Casts each element of `from` into `to`, with the rules of [`Element::cast`] and vector code.
///
/// # Panics
/// If the lengths differ.
pub fn cast_slice<From: Element, To: Element>(from: &[From], to: &mut [To]) {
    assert_eq!(from.len(), to.len());
    convert(reinterpret(from), From::DTYPE, reinterpret_mut(to), To::DTYPE);
}

/// Returns `values` unchanged, if `From` and `To` are one type. This lets generic code skip a cast.
#[inline]
pub fn same_type<From: Element, To: Element>(values: &[From]) -> Option<&[To]> {
    (From::DTYPE == To::DTYPE).then(|| reinterpret(values))
}

/// As [`same_type`], for a mutable slice.
#[inline]
pub fn same_type_mut<From: Element, To: Element>(values: &mut [From]) -> Option<&mut [To]> {
    (From::DTYPE == To::DTYPE).then(|| reinterpret_mut(values))
}

/// Returns `values` in the type that their arithmetic is done in, such as `f32` for `f16`: the slice itself if it
/// already has that type, or else a copy in `buffer`.
#[inline]
pub fn widen<'a, T: Element>(
    values: &'a [T],
    buffer: &'a mut Vec<T::Compute>,
) -> Result<&'a [T::Compute]> {
    if T::DTYPE == T::DTYPE.compute() {
        return Ok(reinterpret(values));
    }
    try_resize(buffer, values.len())?;
    convert(reinterpret(values), T::DTYPE, reinterpret_mut(buffer), T::DTYPE.compute());
    Ok(buffer)
}

/// Has `fill` compute all of `out` in the type that arithmetic is done in, such as `f32` for `f16`. `fill` writes `out`
/// itself if that has the type, and otherwise `buffer`, which is then rounded into `out`.
#[inline(always)]
pub fn narrow_with<T: Element>(
    out: &mut [T],
    buffer: &mut Vec<T::Compute>,
    fill: impl FnOnce(&mut [T::Compute]),
) -> Result<()> {
    if T::DTYPE == T::DTYPE.compute() {
        fill(reinterpret_mut(out));
        return Ok(());
    }
    try_resize(buffer, out.len())?;
    fill(buffer);
    convert(reinterpret(buffer), T::DTYPE.compute(), reinterpret_mut(out), T::DTYPE);
    Ok(())
}

#[inline(never)]
fn map<From: Pod, To: Pod>(from: &[u8], to: &mut [u8], cast: impl Fn(From) -> To) {
    let (from, to): (&[From], &mut [To]) = (reinterpret(from), reinterpret_mut(to));
    vectorize(
        #[inline(always)]
        || {
            // Indexing is as fast here as `zip`, and builds faster: `zip` would be instantiated for each pair of types.
            for at in 0..from.len().min(to.len()) {
                to[at] = cast(from[at]);
            }
        },
    );
}

/// `bf16::from_f32` without its branches.
#[inline(always)]
fn f32_to_bf16_bits(value: f32) -> u16 {
    const QUIET: u32 = 1 << 22;
    let bits = value.to_bits();
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    (if value.is_nan() { bits | QUIET } else { rounded } >> 16) as u16
}
