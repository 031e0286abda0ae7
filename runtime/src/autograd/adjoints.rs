//! The gradients (*adjoints*) of a backward pass: one for each holder, with an element for each of the holder's.
//!
//! Most tensors cover all of their holder, and their gradient is stored with the tensor's own dims. Once a gradient
//! arrives for a slice, the holder's gradient becomes a flat vector, which each view indexes by its strides and offset.

use std::collections::HashMap;

use super::weak_view::WeakView;
use crate::dispatch::{accumulate, sum_along};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::shape::broadcast_strides;
use crate::tensor::{Kind, Tensor};

/// A 16-bit gradient that is a sum of more terms than this is added up in float32, or else small terms would be rounded
/// away. A residual connection or a split has fewer terms, and is spared the casts.
const MOST_NARROW_TERMS: usize = 4;

/// The most slices of one holder that are remembered, to tell whether the next one meets any of them.
const MOST_SLICES: usize = 16;

#[derive(Default)]
pub(super) struct Adjoints(HashMap<u64, Adjoint>);

pub(super) struct Adjoint {
    /// A view of the whole holder, which says how `value` is indexed: `value[i]` is the gradient of `view[i]`.
    view: WeakView,
    /// The holder's gradient so far, in the holder's dtype, or in float32 if it sums many 16-bit terms.
    value: Tensor,
    terms: usize,
    /// Whether `value` is a contiguous vector that shares its memory with nothing, and so may be written in place.
    is_own: bool,
    /// The slices outside which `value` is zero, if that is known.
    slices: Option<Vec<WeakView>>,
}

impl Adjoints {
    /// Adds `gradient` to that of the elements of `view`. It may have any dtype and place, and dims that `view`'s
    /// broadcast to, in which case it is summed over the broadcast axes.
    pub(super) fn add(&mut self, view: &WeakView, gradient: &Tensor) -> Result<()> {
        check_broadcasts(view, gradient)?;
        if gradient.numel() == 0 {
            return Ok(());
        }
        let view = view.distinct()?;
        let gradient = fitted(gradient, &view)?;
        if !view.is_whole {
            return self.own(&view, 1)?.add_to_slice(view, &dense(&gradient)?);
        }
        let earlier = self.0.remove(&view.holder);
        let terms = 1 + earlier.as_ref().map_or(0, |adjoint| adjoint.terms);
        let value = match earlier {
            None => gradient,
            Some(total) if (total.value.kind(), gradient.kind()) == (Kind::Dense, Kind::Dense) => {
                let dtype = dtype_of_sum(&view, terms);
                accumulate(&total.unrounded(&view)?.to_dtype(dtype)?, &gradient.to_dtype(dtype)?)?
            }
            Some(total) => (total.read(&view)? + gradient)?,
        };
        self.0.insert(view.holder, Adjoint { view, value, terms, is_own: false, slices: None });
        Ok(())
    }

    /// Returns the gradient of the elements of `view`, which a forward call wrote, and resets the stored one to zero.
    /// The write replaced the older values of those elements, so none of this gradient belongs to them.
    pub(super) fn take(&mut self, view: &WeakView) -> Result<Option<Tensor>> {
        if view.meta.numel() == 0 || !self.contains(view.holder) {
            return Ok(None);
        }
        if view.is_whole {
            return self.remove(view.holder).map(|adjoint| dense(&adjoint.read(view)?)).transpose();
        }
        let part = view.within(&self.own(view, 0)?.value)?;
        let taken = part.copied(view.place, view.meta.dtype(), part.strides_without_gaps())?;
        part.fill(0).map(|()| Some(taken))
    }

    pub(super) fn contains(&self, holder: u64) -> bool {
        self.0.contains_key(&holder)
    }

    pub(super) fn remove(&mut self, holder: u64) -> Option<Adjoint> {
        self.0.remove(&holder)
    }

    /// Returns the gradient of `view`'s whole holder, as a flat vector that may be written in place. `more` is how many
    /// terms the caller will add to it, since a long sum of 16-bit floats is kept in float32.
    fn own(&mut self, view: &WeakView, more: usize) -> Result<&mut Adjoint> {
        let (flat, mut earlier) = (view.flat()?, self.0.remove(&view.holder));
        let slices = earlier.as_mut().map_or(Some(Vec::new()), |adjoint| adjoint.slices.take());
        let terms = more + earlier.as_ref().map_or(0, |adjoint| adjoint.terms);
        let value = match earlier {
            Some(adjoint) if adjoint.is_own => adjoint.check_dtype(view).map(|()| adjoint.value)?,
            Some(adjoint) => dense(&adjoint.unrounded(&flat)?)?.row_major_copy()?,
            None => Tensor::zeros_in(view.place, &flat.meta)?,
        };
        let value = value.to_dtype(dtype_of_sum(view, terms))?;
        let adjoint = Adjoint { view: flat, value, terms, is_own: true, slices };
        Ok(self.0.entry(view.holder).or_insert(adjoint))
    }
}

fn dtype_of_sum(view: &WeakView, terms: usize) -> DType {
    let dtype = view.meta.dtype();
    if terms > MOST_NARROW_TERMS { dtype.compute() } else { dtype }
}

impl Adjoint {
    /// Adds `gradient` to the elements of `view` in a flat gradient. If they are still zero, that is only a copy, as it
    /// is for the queries, keys and values that are split off one projection.
    fn add_to_slice(&mut self, view: WeakView, gradient: &Tensor) -> Result<()> {
        let part = view.within(&self.value)?;
        self.slices.take_if(|slices| slices.len() == MOST_SLICES);
        let is_zero =
            self.slices.as_ref().is_some_and(|all| all.iter().all(|it| it.is_apart_from(&view)));
        if let Some(slices) = &mut self.slices {
            slices.push(view);
        }
        if is_zero {
            return part.copy_from(gradient);
        }
        part.copy_from(&accumulate(&part, &gradient.to_dtype(part.dtype())?)?)
    }

    /// Returns the part of this holder's gradient that `view` selects. It may share memory with the stored gradient. A
    /// sparse gradient stays sparse only if `view` is the same whole view that it was stored for.
    pub(super) fn read(&self, view: &WeakView) -> Result<Tensor> {
        self.unrounded(view)?.to_dtype(view.meta.dtype())
    }

    /// As [`Adjoint::read`], but keeps the dtype that the gradient is summed in, which may be wider than the view's.
    fn unrounded(&self, view: &WeakView) -> Result<Tensor> {
        self.check_dtype(view)?;
        match view.is_whole {
            true if self.view.lies_like(view) => Ok(self.value.clone()),
            true => self.view.reindexed(&dense(&self.value)?, view),
            false => view.within(&dense(&self.unrounded(&view.flat()?)?)?.contiguous()?),
        }
    }

    fn check_dtype(&self, view: &WeakView) -> Result<()> {
        let (own, other) = (self.view.meta.dtype(), view.meta.dtype());
        if own == other {
            return Ok(());
        }
        Err(Error::unsupported(format!(
            "no gradient passes through memory that is read both as {own} and as {other}"
        )))
    }
}

/// A gradient as a dense tensor. That of a lookup may be sparse, with only the rows that were read.
pub fn dense(gradient: &Tensor) -> Result<Tensor> {
    match gradient.kind() {
        Kind::Dense => Ok(gradient.clone()),
        _ => Tensor::uniform(gradient.place()?, gradient.meta(), 0)? + gradient,
    }
}

/// Checks that the dims of `view` broadcast to those of its `gradient`.
pub(super) fn check_broadcasts(view: &WeakView, gradient: &Tensor) -> Result<()> {
    let (dims, found) = (view.dims(), gradient.dims());
    let misfit =
        |_| Error::faulty(format!("it has shape {dims:?}, but its gradient has {found:?}"));
    broadcast_strides(dims, &vec![0; dims.len()], found).map(drop).map_err(misfit)
}

/// Sums, casts and moves `gradient` to the dims, dtype and place of `view`, undoing the forward call's conversions.
pub(super) fn fitted(gradient: &Tensor, view: &WeakView) -> Result<Tensor> {
    let (dims, dtype) = (view.dims(), view.meta.dtype());
    gradient.value_part().readable()?;
    if (gradient.dims(), gradient.dtype()) == (dims, dtype) {
        return gradient.moved(view.place);
    }
    let (total, added) = (dense(gradient)?, gradient.rank() - dims.len());
    let is_broadcast =
        |&axis: &usize| gradient.dims()[axis] != axis.checked_sub(added).map_or(1, |own| dims[own]);
    let axes: Vec<_> = (0..gradient.rank()).filter(is_broadcast).map(|axis| axis as i64).collect();
    // A sum is rounded once, to the wider of the two dtypes.
    let total = match &axes[..] {
        [] => total,
        axes => sum_along(&total.to_dtype(total.dtype().promote(dtype))?, axes)?,
    };
    total.reshape(dims)?.to_dtype(dtype)?.moved(view.place)
}
