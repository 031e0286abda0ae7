//! Plans a strided copy of any rank as copies of matrices, and shares them among threads.

use std::cell::Cell;
use std::cmp::Reverse;

use super::matrix::Target;
use super::{View, ViewMut};
use crate::cpu::{STREAMING_BYTES, parallel};
use crate::dtype::DType;
use crate::shape::{Dims, Offsets, Strides, merge_axes};

thread_local! {
    static KEEPS_IN_CACHE: Cell<Option<()>> = const { Cell::new(None) };
}

/// Runs `body`, whose copies are about to be read again, so that not even a large one bypasses the cache.
pub(crate) fn keeping_in_cache<R>(body: impl FnOnce() -> R) -> R {
    crate::scope::with(&KEEPS_IN_CACHE, (), body)
}

/// One task of a parallel copy: a block of shape `dims`, which starts at element `source_origin` of the source's memory
/// and is copied to the start of `target`.
struct Piece<'a> {
    dims: Dims,
    source_origin: usize,
    target: &'a mut [u8],
}

/// What all threads of one strided copy share. Its axes are those of the tensors, merged where possible, reversed where
/// the target's stride was negative, and sorted so that the target's strides fall.
struct Plan<'a> {
    source: &'a View<'a>,
    source_strides: Strides,
    target_strides: Strides,
    target_dtype: DType,
    /// The copy is done as a series of 2-D copies, whose rows are this axis and whose columns are the last axis.
    row_axis: usize,
    bypasses_cache: bool,
}

/// Copies and casts `source` into `target`. `source_strides` are the source's, broadcast to the target's dims.
pub(super) fn copy(source: &View<'_>, source_strides: Strides, target: &mut ViewMut<'_>) {
    if target.meta.numel() == 0 {
        return;
    }
    let mut strides = [source_strides, Strides::from_slice(&target.strides)];
    let mut origins = [source.origin, target.origin];
    for (axis, &dim) in target.meta.dims().iter().enumerate() {
        if strides[1][axis] < 0 {
            for (origin, strides) in origins.iter_mut().zip(&mut strides) {
                *origin = origin.wrapping_add_signed(strides[axis] * (dim as isize - 1));
                strides[axis] = -strides[axis];
            }
        }
    }
    let order = crate::shape::memory_order(&strides[1]);
    let dims = merge_axes(target.meta.dims(), &order, &mut strides);

    let [source_strides, target_strides] = strides;
    let (target_dtype, last) = (target.meta.dtype(), dims.len() - 1);
    let plan = Plan {
        row_axis: row_axis(&dims, &source_strides),
        bypasses_cache: target.meta.byte_size() >= STREAMING_BYTES
            && target_strides[last] == 1
            && dims[last] >= 16
            && KEEPS_IN_CACHE.get().is_none(),
        source,
        source_strides,
        target_strides,
        target_dtype,
    };
    let whole = Piece {
        dims,
        source_origin: origins[0],
        target: &mut target.bytes[origins[1] * target_dtype.size()..],
    };

    let per_task = parallel::items_per_task(target.meta.numel(), 1);
    if parallel::threads() == 1 || per_task >= target.meta.numel() {
        return plan.copy(whole);
    }
    let mut pieces = Vec::new();
    plan.split(whole, 0, per_task, &mut pieces);
    parallel::for_each(pieces.into_iter(), |piece| plan.copy(piece));
}

/// A copy is done as 2-D copies, whose columns are the last axis. This picks the axis of their rows. If the source has
/// a smaller nonzero stride than the last axis's, it is the axis with the smallest, so that a tile reads nearby memory
/// and transposes it. Otherwise it is the last axis but one.
fn row_axis(dims: &[usize], source_strides: &[isize]) -> usize {
    let last = dims.len() - 1;
    let step = |axis: usize| source_strides[axis].unsigned_abs();
    let denser = (0..last).filter(|&axis| dims[axis] > 1 && (1..step(last)).contains(&step(axis)));
    denser.max_by_key(|&axis| Reverse(step(axis))).unwrap_or(last - 1)
}

impl Plan<'_> {
    /// Cuts `piece` along `axis` into parts of about `size` elements, and appends them to `pieces` for threads to copy.
    /// If one index of `axis` has more elements than that, it is cut along the next axis. The cuts start at the
    /// outermost axis, so that the parts do not interleave in memory, and each can borrow its own slice of the target.
    fn split<'t>(&self, piece: Piece<'t>, axis: usize, size: usize, pieces: &mut Vec<Piece<'t>>) {
        /// Cuts fall on multiples of this along the last axis, and along `row_axis` if the source is contiguous there,
        /// as in a transposing copy. So the SIMD loops get whole vectors.
        const TILE_MULTIPLE: usize = 64;

        let dim = piece.dims[axis];
        let inner: usize = piece.dims[axis + 1..].iter().product();
        let transposes = axis == self.row_axis && self.source_strides[axis].unsigned_abs() == 1;
        let multiple = if transposes || axis + 1 == piece.dims.len() { TILE_MULTIPLE } else { 1 };
        let step = (size / inner).max(1).next_multiple_of(multiple);

        let mut rest = piece.target;
        for start in (0..dim).step_by(step) {
            let len = step.min(dim - start);
            let step_bytes = len * self.target_strides[axis] as usize * self.target_dtype.size();
            let (target, after) =
                rest.split_at_mut(if start + len < dim { step_bytes } else { rest.len() });
            rest = after;
            let mut dims = piece.dims.clone();
            dims[axis] = len;
            let source_origin =
                piece.source_origin.wrapping_add_signed(start as isize * self.source_strides[axis]);
            let part = Piece { dims, source_origin, target };
            if len == 1 && inner > size {
                self.split(part, axis + 1, size, pieces)
            } else {
                pieces.push(part)
            }
        }
    }

    fn copy(&self, mut piece: Piece<'_>) {
        let axes = [self.row_axis, piece.dims.len() - 1];
        let dims = axes.map(|axis| std::mem::replace(&mut piece.dims[axis], 1));
        let source_origins = Offsets::new(&piece.dims, &self.source_strides, piece.source_origin);
        for (origin, target_origin) in
            source_origins.zip(Offsets::new(&piece.dims, &self.target_strides, 0))
        {
            let strides = axes.map(|axis| self.source_strides[axis]);
            let matrix = self.source.matrix(origin, dims, strides);
            matrix.copy_into(Target {
                bytes: &mut piece.target[target_origin * self.target_dtype.size()..],
                dtype: self.target_dtype,
                strides: axes.map(|axis| self.target_strides[axis] as usize),
                bypasses_cache: self.bypasses_cache,
            });
        }
    }
}
