//! `rotary_append_`: its shape rule, and its kernel for the CPU.

use std::iter::zip;

use opwright::Family;
use opwright::cpu::simd::vectorize;
use opwright::kernel::cast_slice;
use opwright::memory::{Scratch, try_resize};
use opwright::prelude::*;

use super::{Pages, Paging, four_dims};
use crate::standard::index::check_integers;
use crate::standard::rotary::rotary;
use crate::standard::shared::check_dims;
use crate::standard::shared::gemm::{Factor, GemmElement, Held};

#[infer_meta]
fn rotary_append_meta(
    cache: &Meta,
    q: &Meta,
    k: &Meta,
    v: &Meta,
    cos: &Meta,
    sin: &Meta,
    positions: &Meta,
    pages: Option<&Meta>,
) -> Result<(Meta, Meta)> {
    let &[2, _, groups, _, depth] = cache.dims() else {
        let cause =
            format!("expected shape [2, pages, groups, tokens, D], found {:?}", cache.dims());
        return Err(Error::invalid_argument("cache", cause));
    };
    let [batch, heads, tokens, _] = four_dims("q", q.dims(), "[batch, heads, L, D]")?;
    check_dims("q", Some(q), &[batch, heads, tokens, depth])?;
    check_dims("k", Some(k), &[batch, groups, tokens, depth])?;
    check_dims("v", Some(v), k.dims())?;
    let pairs = cos.dims().last().map_or(0, |&pairs| pairs.min(depth / 2));
    check_dims("cos", Some(cos), &[batch, tokens, pairs])?;
    check_dims("sin", Some(sin), cos.dims())?;
    let widest = cache.dtype().compute();
    for (argument, tensor) in [("q", q), ("k", k), ("v", v), ("cos", cos), ("sin", sin)] {
        let dtype = tensor.dtype();
        let fits = dtype.family() == Family::Float && dtype.promote(widest) == widest;
        ensure!(fits, argument, "expected floats no wider than {widest}, found {dtype}");
    }
    check_integers("positions", positions)?;
    check_dims("positions", Some(positions), &[batch, tokens])?;
    let (found, argument) =
        (Paging::new(cache.dims(), pages)?.sequences(), pages.map_or("cache", |_| "pages"));
    ensure!(found == batch, argument, "expected the {batch} sequences of q, found {found}");
    Ok((cache.clone(), q.clone()))
}

#[kernel(dtypes = [floats], runs_when_empty)]
fn rotary_append<T: GemmElement>(
    q: View,
    k: View,
    v: View,
    cos: View,
    sin: View,
    positions: View,
    pages: Option<View>,
    interleaved: bool,
    mut cache_out: StridedInOut<T>,
    mut q_out: ViewMut,
) -> Result<()> {
    let paging = Paging::new(cache_out.dims(), pages.as_ref().map(View::meta))?;
    let dims = four_dims("k", k.dims(), "[batch, groups, L, D]")?;
    let (pairs, [cos, sin]) = (cos.dims()[2], [Held::packed(&cos)?, Held::packed(&sin)?]);
    let angles = Angles::<T::Compute> { cos: &cos, sin: &sin, pairs, interleaved };
    q_out.copy_from_slice(&angles.turned(&q)?)?;

    let slots = slots(&Pages::new(paging, pages.as_ref())?, &positions)?;
    let (keys, values) = (angles.turned(&k)?, Held::<T::Compute>::packed(&v)?);
    let mut rounded = Scratch::new(keys.len())?;
    for (half, entries) in [&*keys, &*values].into_iter().enumerate() {
        cast_slice(entries, &mut rounded);
        store(&rounded, dims, &slots, half, &mut cache_out);
    }
    Ok(())
}

/// The page of each token and its place there, unless it is padding.
fn slots(pages: &Pages, positions: &View<'_>) -> Result<Vec<Option<[usize; 2]>>> {
    let (mut slots, tokens) = (Vec::new(), positions.dims()[1]);
    try_resize(&mut slots, positions.meta().numel())?;
    for (token, (slot, &position)) in zip(&mut slots, &*Held::<i64>::packed(positions)?).enumerate()
    {
        *slot = match usize::try_from(position) {
            Ok(position) if position < pages.paging.capacity() => {
                Some(pages.locate(token / tokens, position)?)
            }
            _ if position == -1 => None,
            _ => return Err(pages.paging.bad_position(position)),
        };
    }
    Ok(slots)
}

/// Writes `entries`, which have these dims, to their `slots` in one `half` of `cache`.
fn store<T: Element>(
    entries: &[T],
    [_, groups, tokens, depth]: [usize; 4],
    slots: &[Option<[usize; 2]>],
    half: usize,
    cache: &mut StridedInOut<'_, T>,
) {
    let strides: [isize; 5] = cache.strides().try_into().expect("the rule has checked the rank");
    let (origin, memory) = (cache.origin(), cache.memory());
    for (matrix, rows) in entries.chunks((tokens * depth).max(1)).enumerate() {
        let (slots, group) = (&slots[matrix / groups * tokens..], matrix % groups);
        for (entry, slot) in zip(rows.chunks(depth), slots) {
            let &Some([page, place]) = slot else { continue };
            let reach = zip([half, page, group, place], strides).map(|(at, by)| at as isize * by);
            let first = origin.wrapping_add_signed(reach.sum());
            match strides[4] {
                1 => memory[first..][..depth].copy_from_slice(entry),
                step => zip(0.., entry)
                    .for_each(|(at, &it)| memory[first.wrapping_add_signed(at * step)] = it),
            }
        }
    }
}

/// The cosines and the sines of each token's `pairs`.
struct Angles<'a, C> {
    cos: &'a [C],
    sin: &'a [C],
    pairs: usize,
    interleaved: bool,
}

impl<C: Factor> Angles<'_, C> {
    /// The elements of `heads`, which is `[batch, heads, L, D]`, with the first pairs of each turned.
    fn turned(&self, heads: &View<'_>) -> Result<Scratch<C>> {
        let ([_, count, tokens, depth], pairs) =
            (four_dims("q", heads.dims(), "[batch, heads, L, D]")?, self.pairs);
        let mut values = Scratch::new(heads.meta().numel())?;
        heads.copy_to_slice(&mut values)?;
        vectorize(
            #[inline(always)]
            || {
                for (matrix, rows) in values.chunks_mut((tokens * depth).max(1)).enumerate() {
                    for (token, head) in zip(matrix / count * tokens.., rows.chunks_mut(depth)) {
                        self.turn(
                            head,
                            &self.cos[token * pairs..][..pairs],
                            &self.sin[token * pairs..][..pairs],
                        );
                    }
                }
            },
        );
        Ok(values)
    }

    #[inline(always)]
    fn turn(&self, head: &mut [C], cos: &[C], sin: &[C]) {
        if self.interleaved {
            for (pair, (&cos, &sin)) in zip(head.as_chunks_mut().0, zip(cos, sin)) {
                *pair = rotary(*pair, cos, sin);
            }
        } else {
            let (firsts, seconds) = head.split_at_mut(cos.len());
            for ((first, second), (&cos, &sin)) in zip(zip(firsts, seconds), zip(cos, sin)) {
                [*first, *second] = rotary([*first, *second], cos, sin);
            }
        }
    }
}
