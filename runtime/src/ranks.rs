//! Ranks, and how a tensor is spread over them, as plain data. `distributed` acts on these types.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::ensure;
use crate::error::{Result, in_op};
use crate::meta::Meta;
use crate::shape::Dims;

/// The ranks that take part in a collective, in the order in which it stacks or hands out their slices.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Group(Arc<[usize]>);

impl Group {
    /// Makes a group of one or more distinct `ranks`.
    pub fn new(ranks: impl IntoIterator<Item = usize>) -> Result<Self> {
        let ranks: Arc<[_]> = ranks.into_iter().collect();
        let mut sorted = ranks.to_vec();
        sorted.sort_unstable();
        sorted.dedup();
        in_op("group", || {
            let are_distinct = !ranks.is_empty() && sorted.len() == ranks.len();
            ensure!(are_distinct, "ranks", "expected one or more distinct ranks, found {ranks:?}");
            Ok(Self(ranks))
        })
    }

    pub(crate) fn of_distinct(ranks: impl Iterator<Item = usize>) -> Self {
        Self(ranks.collect())
    }

    /// The group's ranks, in order.
    pub fn ranks(&self) -> &[usize] {
        &self.0
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// Returns the position of `rank` in the group, if it is a member.
    pub fn position(&self, rank: usize) -> Option<usize> {
        self.0.iter().position(|&member| member == rank)
    }
}

/// What the ranks of a [`Group`] do with one tensor from each. The tensors all have the same shape and dtype.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Collective {
    /// Every rank gets the sum of all ranks' tensors, bit for bit the same on each.
    AllReduce,
    /// Every rank gets all the tensors, stacked on a new dim 0.
    AllGather,
    /// Each rank gives an `x` whose dim 0 has the group's size. The group's `i`th rank gets the sum of every rank's
    /// `x[i]`, which has one axis fewer.
    ReduceScatter,
    /// Each rank gives an `x` whose dim 0 has the group's size, and gets a `y` of the same shape. `y[j]` on the group's
    /// `i`th rank is `x[i]` of its `j`th rank.
    AllToAll,
    /// Every rank gets the tensor of the rank at this position in the group.
    Broadcast(usize),
}

impl Collective {
    /// The name of the method of [`Group`] that makes this collective.
    pub fn name(self) -> &'static str {
        match self {
            Self::AllReduce => "all_reduce",
            Self::AllGather => "all_gather",
            Self::ReduceScatter => "reduce_scatter",
            Self::AllToAll => "all_to_all",
            Self::Broadcast(_) => "broadcast",
        }
    }

    /// Whether the collective adds elements, and does not only move them.
    pub fn sums(self) -> bool {
        matches!(self, Self::AllReduce | Self::ReduceScatter)
    }

    /// Returns the meta of each rank's result, when each of `ranks` ranks gives a tensor like `x`.
    pub fn result(self, x: &Meta, ranks: usize) -> Result<Meta> {
        let dims = x.dims();
        if matches!(self, Self::ReduceScatter | Self::AllToAll) {
            ensure!(
                dims.first() == Some(&ranks),
                "x",
                "expected a slice on dim 0 for each of {ranks} ranks, found shape {dims:?}"
            );
        }
        match self {
            Self::AllGather => Meta::new(&[&[ranks], dims].concat(), x.dtype()),
            Self::ReduceScatter => Meta::new(&dims[1..], x.dtype()),
            Self::AllReduce | Self::AllToAll | Self::Broadcast(_) => Meta::new(dims, x.dtype()),
        }
    }
}

/// Distinct ranks arranged in a grid of any number of axes. Each axis can divide a distributed tensor in its own way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mesh {
    dims: Dims,
    pub(crate) all: Group,
}

impl Mesh {
    /// Makes a mesh of shape `dims` from `ranks`, which are in row-major order.
    pub fn new(dims: &[usize], ranks: impl IntoIterator<Item = usize>) -> Result<Self> {
        in_op("mesh", || {
            let all = Group::new(ranks)?;
            let count = dims.iter().try_fold(1usize, |count, &dim| count.checked_mul(dim));
            let found = all.size();
            ensure!(count == Some(found), "ranks", "{found} ranks do not fill shape {dims:?}");
            Ok(Self { dims: dims.into(), all })
        })
    }

    /// The size of each axis.
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// The ranks, in row-major order.
    pub fn ranks(&self) -> &[usize] {
        self.all.ranks()
    }

    /// Returns the ranks on the grid line along `axis` through the rank at row-major `position`, and its index on it.
    pub(crate) fn line(&self, position: usize, axis: usize) -> (Group, usize) {
        let step: usize = self.dims[axis + 1..].iter().product();
        let index = position / step % self.dims[axis];
        let rank = |other: usize| self.ranks()[position - index * step + other * step];
        (Group::of_distinct((0..self.dims[axis]).map(rank)), index)
    }
}

/// What the ranks along one axis of a [`Mesh`] hold of a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// Every rank has the whole tensor.
    Replicate,
    /// Every rank has one slice of the tensor along this dim. [`shard`] gives the slice's range.
    Shard(usize),
    /// Every rank has a tensor of the full shape, and the distributed tensor's value is the sum of those.
    Partial,
}

/// Splits `len` indices into `parts` ranges, and returns range `index`. The last ranges may be shorter, or empty.
pub fn shard(len: usize, parts: usize, index: usize) -> Range<usize> {
    let most = len.div_ceil(parts.max(1));
    let bound = |index: usize| index.saturating_mul(most).min(len);
    bound(index)..bound(index.saturating_add(1))
}

/// How a tensor is divided among ranks: their grid (`mesh`), and for each of its axes what the ranks along it hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Distribution {
    pub(crate) mesh: Mesh,
    pub(crate) placements: Vec<Placement>,
}

impl fmt::Display for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} on a mesh of {:?}", self.placements, self.mesh.dims)
    }
}
