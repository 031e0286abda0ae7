//! The kinds of tensor, and the dense parts that each is made of.

use std::{fmt, slice};

use crate::error::Result;
use crate::meta::Meta;

/// How a tensor is stored: dense, in a sparse format, or distributed. It prints as in a spec, such as `sparse_coo`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Kind {
    /// Every element is stored.
    #[default]
    Dense,
    /// Only some rows of dim 0 are stored, with their row numbers. If a number is repeated, its rows are summed.
    SelectedRows,
    /// Only some elements or sub-tensors are stored, with their coordinates. Entries with equal coordinates are summed.
    SparseCoo,
    /// Some elements of a matrix or a batch of them are stored, by row and then by column.
    SparseCsr,
    /// The tensor is spread over a [`Mesh`](crate::distributed::Mesh) of ranks. No kernel takes this kind.
    Distributed,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Dense => "dense",
            Self::SelectedRows => "selected_rows",
            Self::SparseCoo => "sparse_coo",
            Self::SparseCsr => "sparse_csr",
            Self::Distributed => "distributed",
        })
    }
}

/// The dense index and value tensors of a sparse tensor. `P` represents each one: a `Tensor`, or a kernel's view of it.
#[derive(Clone, Debug)]
pub struct Sparse<P> {
    pub(crate) kind: Kind,
    /// Whether the stored entries are known to be sorted by index, with no index repeated.
    pub(crate) is_coalesced: bool,
    /// The index tensors, which for CSR are `crows` and `cols`, and last the tensor of values.
    pub(crate) parts: Vec<P>,
}

impl<P> Sparse<P> {
    pub(crate) fn values(&self) -> &P {
        &self.parts[self.parts.len() - 1]
    }

    pub(crate) fn indices(&self) -> &[P] {
        &self.parts[..self.parts.len() - 1]
    }

    pub(crate) fn with_parts<Q>(&self, parts: Vec<Q>) -> Sparse<Q> {
        Sparse { kind: self.kind, is_coalesced: self.is_coalesced, parts }
    }
}

/// A dense or sparse tensor, split into dense tensors. `P` represents each one: a `Tensor`, or a kernel's view of it.
#[derive(Clone, Debug)]
pub enum Parts<P> {
    /// A dense tensor is its own only part.
    Dense(P),
    /// The meta of the dense tensor that a sparse one stands for, and its parts.
    Sparse(Box<(Meta, Sparse<P>)>),
}

impl<P> Parts<P> {
    #[inline]
    pub(crate) fn all(&self) -> &[P] {
        match self {
            Self::Dense(part) => slice::from_ref(part),
            Self::Sparse(whole) => &whole.1.parts,
        }
    }

    #[inline]
    pub(crate) fn try_map<'a, Q>(
        &'a self,
        mut change: impl FnMut(&'a P) -> Result<Q>,
    ) -> Result<Parts<Q>> {
        Ok(match self {
            Self::Dense(part) => Parts::Dense(change(part)?),
            Self::Sparse(whole) => {
                let (meta, sparse) = &**whole;
                let parts = sparse.parts.iter().map(change).collect::<Result<_>>()?;
                Parts::Sparse(Box::new((meta.clone(), sparse.with_parts(parts))))
            }
        })
    }

    #[inline]
    pub(crate) fn map<'a, Q>(&'a self, mut change: impl FnMut(&'a P) -> Q) -> Parts<Q> {
        match self {
            Self::Dense(part) => Parts::Dense(change(part)),
            Self::Sparse(whole) => {
                let (meta, sparse) = &**whole;
                let parts = sparse.parts.iter().map(change).collect();
                Parts::Sparse(Box::new((meta.clone(), sparse.with_parts(parts))))
            }
        }
    }
}
