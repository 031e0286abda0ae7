//! Writing by index into a target with gaps, on the CPU. The slices that the indices name are copied out, updated and
//! copied back, so the time does not depend on the size of the target.

use std::iter::zip;

use opwright::memory::{Scratch, try_collect};
use opwright::prelude::*;

use super::indices::Indices;

/// Starting on a slice takes as long as copying this many elements.
const SLICE_COST: usize = 256;

/// Calls `write` with contiguous elements that stand for `target`, with their dims, and with `indices` into those.
pub(super) fn update<T: Element>(
    target: &mut StridedInOut<'_, T>,
    indices: &Indices<'_>,
    write: impl FnOnce(&mut [T], &[usize], &Indices<'_>) -> Result<()>,
) -> Result<()> {
    let (mut dims, axis, len) = (target.dims().to_vec(), indices.axis, target.meta().numel());
    if len == 0 || Layout::RowMajor.packs(&dims, target.strides()) {
        return write(&mut target.memory()[..len], &dims, indices);
    }
    indices.check()?;
    let mut used = try_collect(indices.iter().map(|&index| index as usize))?;
    used.sort_unstable();
    used.dedup();
    if used.len().saturating_mul(SLICE_COST + len / dims[axis]) >= len {
        let mut all = Scratch::new(len)?;
        target.view().copy_to_slice(&mut all)?;
        write(&mut all, &dims, indices)?;
        return target.copy_from_slice(&all);
    }

    let mut slice = Scratch::<T>::new(len / dims[axis])?;
    let (mut compact, inner) = (Scratch::new(slice.len() * used.len())?, indices.lanes.inner);
    let step = used.len() * inner;
    for (position, &index) in used.iter().enumerate() {
        target.view().narrow(axis, index, 1)?.copy_to_slice(&mut slice)?;
        let runs = zip(compact[position * inner..].chunks_mut(step), slice.chunks(inner));
        runs.for_each(|(run, values)| run[..inner].copy_from_slice(values));
    }
    dims[axis] = used.len();
    write(&mut compact, &dims, &indices.among(&used)?)?;
    for (position, &index) in used.iter().enumerate() {
        let runs = zip(compact[position * inner..].chunks(step), slice.chunks_mut(inner));
        runs.for_each(|(run, values)| values.copy_from_slice(&run[..inner]));
        target.narrow(axis, index, 1)?.copy_from_slice(&slice)?;
    }
    Ok(())
}
