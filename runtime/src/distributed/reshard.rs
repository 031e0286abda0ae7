//! Reshards a distributed tensor, one axis at a time of its mesh, the grid of ranks that hold it.
//!
//! A reshard is made of views, copies and collectives, so a graph can capture it and a tape differentiate it. A rank
//! whose shard is empty makes the same calls as the others.

use std::iter::zip;

use super::collectives::kept_by;
use super::{Group, Mesh, Placement, shard};
use crate::error::Result;
use crate::shape::Dims;
use crate::tensor::Tensor;

/// A mesh, which is a grid of ranks, and one rank's row-major position in it.
#[derive(Clone, Copy)]
pub(super) struct Position<'a>(&'a Mesh, usize);

impl<'a> Position<'a> {
    pub(super) fn own(mesh: &'a Mesh) -> Result<Self> {
        mesh.all.own_position().map(|position| Self(mesh, position))
    }

    /// The dims of this rank's part of a tensor whose whole shape is `dims`. `placements` says how each axis of the
    /// mesh divides the tensor. If it covers only the first axes, the remaining axes divide nothing.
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

/// Reshards `local`, this rank's part of a tensor whose whole shape is `dims`, from the placements `from` to `to`.
pub(super) fn reshard(
    position: Position<'_>,
    local: &Tensor,
    dims: &[usize],
    from: &[Placement],
    to: &[Placement],
) -> Result<Tensor> {
    // When two mesh axes shard the same dim, the later axis subdivides the shards of the earlier one. So before an axis
    // starts or stops sharding a dim, each later axis that shards that dim is gathered (made `Replicate`).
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

/// The ranks along one axis of the mesh, this one among them. They exchange data when that axis is resharded.
struct AxisGroup {
    group: Group,
    index: usize,
    /// The shape of what this group's ranks hold together, which gives the length of each rank's shard of a dim.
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

    /// The length of the largest slice when `dim` is divided among this group's ranks.
    fn longest(&self, dim: usize) -> usize {
        self.dims[dim].div_ceil(self.group.size())
    }

    fn own_slice(&self, whole: &Tensor, dim: usize) -> Result<Tensor> {
        whole.slice_axis(dim, shard(self.dims[dim], self.group.size(), self.index), 1)
    }

    /// Pads `dim` of `x` with zeros to `shards` times the longest shard's length, since a collective needs equal shapes
    /// on all ranks. `shards` is 1 if `x` is one rank's shard, and the group's size if `x` has all of `dim`.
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

    /// Splits `x` along `dim` into a shard for each rank, zero-padded to one length, and stacks them on a new dim 0.
    fn pieces(&self, x: &Tensor, dim: usize) -> Result<Tensor> {
        let (count, dims) = (self.group.size(), x.dims());
        let split = [&dims[..dim], &[count, self.longest(dim)], &dims[dim + 1..]].concat();
        let order: Dims =
            [dim].into_iter().chain((0..split.len()).filter(|&axis| axis != dim)).collect();
        self.padded(x, dim, count)?.reshape(&split)?.permute(&order)
    }

    /// Concatenates along `dim` the ranks' shards, which a collective stacked on dim 0, and drops their zero padding.
    fn joined(&self, pieces: &Tensor, dim: usize) -> Result<Tensor> {
        let mut order: Dims = (1..pieces.rank()).collect();
        order.insert(dim, 0);
        pieces.permute(&order)?.flatten(dim, dim + 1)?.narrow(dim, 0, self.dims[dim])
    }
}
