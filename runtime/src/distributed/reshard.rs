//! Changes placements, one axis of the mesh at a time.
//!
//! A reshard is made of views, copies and collectives, so a graph can capture it and a tape differentiate it. A rank
//! whose shard is empty makes the same calls as the others.

use std::iter::zip;

use super::collectives::kept_by;
use super::{Group, Mesh, Placement, shard};
use crate::error::Result;
use crate::shape::Dims;
use crate::tensor::Tensor;

/// A mesh, and one rank's row-major position in it.
#[derive(Clone, Copy)]
pub(super) struct Position<'a>(&'a Mesh, usize);

impl<'a> Position<'a> {
    pub(super) fn own(mesh: &'a Mesh) -> Result<Self> {
        mesh.all.own_position().map(|position| Self(mesh, position))
    }

    /// The dims of this rank's part of a tensor of `dims`, after the mesh's first axes have split them as `placements`
    /// say.
    pub(super) fn local_dims(self, dims: &[usize], placements: &[Placement]) -> Dims {
        let mut dims = Dims::from_slice(dims);
        for (axis, placement) in placements.iter().enumerate() {
            if let Placement::Shard(dim) = *placement {
                let (group, index) = self.0.line(self.1, axis);
                dims[dim] = shard(dims[dim], group.size(), index).len();
            }
        }
        dims
    }
}

/// Turns this rank's part of a tensor of `dims` under the placements `from` into its part under `to`.
pub(super) fn reshard(
    position: Position<'_>,
    local: &Tensor,
    dims: &[usize],
    from: &[Placement],
    to: &[Placement],
) -> Result<Tensor> {
    // A later axis splits the shards of an earlier one, so it must be gathered before the earlier one changes.
    let is_in_the_way = |&axis: &usize| {
        matches!(from[axis], Placement::Shard(_))
            && zip(&from[..axis], to)
                .any(|(old, new)| old != new && [old, new].contains(&&from[axis]))
    };
    let gathers =
        (0..from.len()).rev().filter(is_in_the_way).map(|axis| (axis, Placement::Replicate));
    let (mut local, mut current) = (local.clone(), from.to_vec());
    for (axis, next) in gathers.chain(to.iter().copied().enumerate()) {
        let (group, index) = position.0.line(position.1, axis);
        let line = AxisGroup { group, index, dims: position.local_dims(dims, &current[..axis]) };
        local = line.change(local, current[axis], next)?;
        current[axis] = next;
    }
    Ok(local)
}

/// The ranks whose positions differ only on one axis of the mesh.
struct AxisGroup {
    group: Group,
    index: usize,
    /// The dims of what these ranks hold together. Only the dims that this axis splits are used.
    dims: Dims,
}

impl AxisGroup {
    fn change(&self, x: Tensor, from: Placement, to: Placement) -> Result<Tensor> {
        use Placement::{Partial, Replicate, Shard};
        let group = &self.group;
        match (from, to) {
            (Replicate, Replicate) | (Partial, Partial) => Ok(x),
            (Shard(old), Shard(new)) if old == new => Ok(x),
            (Replicate, Shard(dim)) => self.own_slice(&x, dim)?.copy(),
            (Replicate, Partial) => kept_by(group.ranks()[0], &x),
            (Shard(dim), Replicate) => {
                self.joined(&group.all_gather(&self.padded(&x, dim, 1)?)?, dim)
            }
            (Shard(old), Shard(new)) => {
                let received = group.all_to_all(&self.pieces(&self.padded(&x, old, 1)?, new)?)?;
                self.trimmed(&self.joined(&received, old)?, new)
            }
            (Shard(dim), Partial) => {
                let whole = Tensor::zeros_in(x.place()?, &x.meta().with_dim(dim, self.dims[dim])?)?;
                self.own_slice(&whole, dim)?.copy_from(&x).map(|()| whole)
            }
            (Partial, Replicate) => group.all_reduce(&x),
            (Partial, Shard(dim)) => {
                self.trimmed(&group.reduce_scatter(&self.pieces(&x, dim)?)?, dim)
            }
        }
    }

    /// The size of the largest shard of `dim`.
    fn longest(&self, dim: usize) -> usize {
        self.dims[dim].div_ceil(self.group.size())
    }

    fn own_slice(&self, whole: &Tensor, dim: usize) -> Result<Tensor> {
        whole.slice_axis(dim, shard(self.dims[dim], self.group.size(), self.index), 1)
    }

    /// Pads `x` with zeros along `dim`, to the length of `shards` of the largest shard.
    fn padded(&self, x: &Tensor, dim: usize, shards: usize) -> Result<Tensor> {
        let (len, wanted) = (x.dims()[dim], shards * self.longest(dim));
        if len == wanted {
            return Ok(x.clone());
        }
        let padded = Tensor::zeros_in(x.place()?, &x.meta().with_dim(dim, wanted)?)?;
        padded.narrow(dim, 0, len)?.copy_from(x).map(|()| padded)
    }

    fn trimmed(&self, padded: &Tensor, dim: usize) -> Result<Tensor> {
        padded.narrow(dim, 0, shard(self.dims[dim], self.group.size(), self.index).len())
    }

    /// Splits `x` along `dim` into padded shards, and stacks them on a new dim 0.
    fn pieces(&self, x: &Tensor, dim: usize) -> Result<Tensor> {
        let (count, dims) = (self.group.size(), x.dims());
        let split = [&dims[..dim], &[count, self.longest(dim)], &dims[dim + 1..]].concat();
        let order: Dims =
            [dim].into_iter().chain((0..split.len()).filter(|&axis| axis != dim)).collect();
        self.padded(x, dim, count)?.reshape(&split)?.permute(&order)
    }

    /// Joins padded shards, which are stacked on dim 0, along `dim`, and drops the padding.
    fn joined(&self, pieces: &Tensor, dim: usize) -> Result<Tensor> {
        let mut order: Dims = (1..pieces.rank()).collect();
        order.insert(dim, 0);
        pieces.permute(&order)?.flatten(dim, dim + 1)?.narrow(dim, 0, self.dims[dim])
    }
}
