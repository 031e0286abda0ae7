//! Casts of contiguous slices of elements from one dtype to another.

use std::iter::zip;

use bytemuck::{Pod, cast_slice as reinterpret, cast_slice_mut as reinterpret_mut};

use crate::cpu::simd::{float16, vectorize};
use crate::dtype::{DType, Element, halves, with_element};
use crate::error::Result;
use crate::memory::{Staging, try_resize};

/// Casts each element of `from` into `to`, which has as many.
pub(crate) fn convert(from: &[u8], from_dtype: DType, to: &mut [u8], to_dtype: DType) {
    match (from_dtype, to_dtype) {
        _ if from_dtype == to_dtype => to.copy_from_slice(from),
        (DType::F32, DType::F16) => float16::narrow(reinterpret(from), reinterpret_mut(to)),
        (DType::F16, DType::F32) => float16::widen(reinterpret(from), reinterpret_mut(to)),
        (DType::F32, DType::BF16) => map(from, to, halves::narrow_bf16),
        (DType::BF16, DType::F32) => map(from, to, halves::widen_bf16),
        _ if let Some(between) = intermediate(from_dtype, to_dtype) => {
            convert_in_two_steps(from, [from_dtype, between, to_dtype], to);
        }
        _ => with_element!(from_dtype, From => with_element!(to_dtype, To => {
            // Equal dtypes and two-step casts never get here. The `const` test avoids compiling loops for them.
            if const { From::DTYPE as u8 != To::DTYPE as u8 && intermediate(From::DTYPE, To::DTYPE).is_none() } {
                map(from, to, From::cast::<To>);
            }
        })),
    }
}

/// A dtype through which a cast can go in two steps with the same result as in one. Such a pair of dtypes needs no loop
/// of its own, which shortens every user's build, and a 16-bit float gets the fast casts to and from `f32`.
const fn intermediate(from: DType, to: DType) -> Option<DType> {
    use DType::*;
    match (from, to) {
        (F32, _) | (_, F32) | (F64, C128) | (C128, F64) => None,
        // In the next two arms the cast to the intermediate dtype is exact, so only the second step can round.
        (F16 | BF16, _) | (Bool | U8 | I8 | I16, F16 | BF16) => Some(F32),
        (I32, F16 | BF16) => Some(F64),
        // These casts need the imaginary part, which a real intermediate dtype would drop.
        (C64 | C128, Bool | C64 | C128) => None,
        (C64, _) | (_, C64) => Some(F32),
        (C128, _) | (_, C128) => Some(F64),
        _ => None,
    }
}

/// Casts `from` into `to` through the middle one of three dtypes, in pieces that stay in the L1 cache.
fn convert_in_two_steps(from: &[u8], [from_dtype, between, to_dtype]: [DType; 3], to: &mut [u8]) {
    const PIECE: usize = 512;
    let mut staging = Staging::new(PIECE * between.size());
    for (from, to) in
        zip(from.chunks(PIECE * from_dtype.size()), to.chunks_mut(PIECE * to_dtype.size()))
    {
        let middle = &mut staging.bytes_mut()[..from.len() / from_dtype.size() * between.size()];
        convert(from, from_dtype, middle, between);
        convert(middle, between, to, to_dtype);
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

/// Lets the closure `fill` compute all of `out` in the type that arithmetic is done in, such as `f32` for `f16`. If `T`
/// is that type, `fill` writes `out` directly. Otherwise it writes `buffer`, which is then rounded into `out`.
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dtype::{Scalar, c128};

    /// Checks `cast_slice` against `Element::cast` for each pair of dtypes, whether cast directly or in two steps.
    #[test]
    fn every_cast_of_a_slice_agrees_with_the_scalar_one() {
        // These numbers are at and just off the ties of floats with 8, 11 and 24 significant bits, where rounding
        // twice would differ from rounding once.
        let integers = (0..63).flat_map(|power| {
            let ties = [1, 8, 11, 24].map(|bits| (1i64 << power) + (1i64 << power >> bits));
            ties.into_iter().flat_map(|tie| [tie - 1, tie, tie + 1, -tie - 1])
        });
        let mut values: Vec<_> = integers.clone().map(Scalar::Int).collect();
        let fractions = integers.map(|value| value as f64 / f64::from(1 << 30));
        values.extend(
            fractions.chain([-0.0, 1e-300, 1e300, f64::NEG_INFINITY, f64::NAN]).map(Scalar::Float),
        );
        values.extend([c128::I, c128::new(-2.5, 3.0), c128::new(0.0, 1e-300)].map(Scalar::Complex));

        for (from_dtype, to_dtype) in
            DType::ALL.into_iter().flat_map(|from| DType::ALL.map(|to| (from, to)))
        {
            with_element!(from_dtype, From => with_element!(to_dtype, To => check::<From, To>(&values)));
        }
    }

    fn check<From: Element, To: Element>(values: &[Scalar]) {
        let from: Vec<From> = values.iter().map(|value| value.to()).collect();
        let mut to = vec![To::default(); from.len()];
        cast_slice(&from, &mut to);
        for (from, to) in zip(from, to) {
            // Compare the values as text, so that NaN equals NaN and -0.0 differs from 0.0.
            let (found, expected) = (format!("{to:?}"), format!("{:?}", from.cast::<To>()));
            assert_eq!(found, expected, "{} {from:?} to {}", From::DTYPE, To::DTYPE);
        }
    }
}
