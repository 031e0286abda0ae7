//! Making sparse tensors, and taking them apart.
//!
//! A sparse tensor has its own read-only copy of its indices, so they stay valid once they have been checked. It shares
//! its values with the tensor that gave them.

use std::slice;
use std::sync::Arc;

use super::sparse_check::check;
use super::{Compound, Kind, Parts, Sparse, Tensor};
use crate::ensure;
use crate::error::{Error, Result, in_op};
use crate::meta::Meta;
use crate::shape::Layout;

impl Tensor {
    /// A sparse tensor of `height` rows that is zero except at the row numbers `rows`, which hold the rows of `values`.
    /// The numbers may be in any order, and the rows of a repeated one are summed.
    pub fn selected_rows(height: usize, rows: &[i64], values: &Self) -> Result<Self> {
        in_op("selected_rows", || {
            ensure!(
                values.rank() > 0,
                "values",
                "expected a row for each of `rows`, found a scalar"
            );
            let place = values.readable().map_err(|error| error.in_argument("values"))?.place();
            let rows = Self::from_slice(rows, &[rows.len()])?.to(place)?;
            let dims = values.meta.with_dim(0, height)?;
            Self::assemble(Kind::SelectedRows, dims.dims(), &[("rows", &rows)], values, false)
        })
    }

    /// A COO tensor of shape `dims` that stores `nnz` entries. `indices` is `[s, nnz]`: for each entry, a column of
    /// coordinates on the first `s` axes. `values` is `[nnz]` followed by the other dims. Repeated entries are summed.
    ///
    /// ```
    /// # use opwright_runtime::Tensor;
    /// let indices = Tensor::from_vec(vec![2i64, 0, 1, 2], &[2, 2])?;
    /// let x = Tensor::sparse_coo(&[3, 3], &indices, &Tensor::from_vec(vec![5, 7], &[2])?)?;
    /// assert_eq!((x.dims(), x.nnz()?), (&[3, 3][..], 2));
    /// # Ok::<(), opwright_runtime::Error>(())
    /// ```
    pub fn sparse_coo(dims: &[usize], indices: &Self, values: &Self) -> Result<Self> {
        in_op("sparse_coo", || {
            Self::assemble(Kind::SparseCoo, dims, &[("indices", indices)], values, false)
        })
    }

    /// As [`Tensor::sparse_coo`], for entries in row-major order with no repeats, which is checked.
    pub fn coalesced_coo(dims: &[usize], indices: &Self, values: &Self) -> Result<Self> {
        in_op("coalesced_coo", || {
            Self::assemble(Kind::SparseCoo, dims, &[("indices", indices)], values, true)
        })
    }

    /// A CSR matrix, or with three `dims` a batch of them. For each matrix, `crows` has the offset of each row's
    /// entries and then their count, starting again at 0. `cols` has the entries' columns, rising within each row.
    pub fn sparse_csr(dims: &[usize], crows: &Self, cols: &Self, values: &Self) -> Result<Self> {
        in_op("sparse_csr", || {
            Self::assemble(Kind::SparseCsr, dims, &[("crows", crows), ("cols", cols)], values, true)
        })
    }

    /// How the tensor is stored: dense, in one of the sparse formats, or distributed.
    #[inline]
    pub fn kind(&self) -> Kind {
        match self.compound.as_deref() {
            None => Kind::Dense,
            Some(Compound::Sparse(sparse)) => sparse.kind,
            Some(Compound::Distributed(_)) => Kind::Distributed,
        }
    }

    /// Whether the stored entries are known to be sorted by index, with no repeats, as in any dense or CSR tensor.
    pub fn is_coalesced(&self) -> bool {
        self.sparse().is_none_or(|sparse| sparse.is_coalesced)
    }

    /// The number of entries that a sparse tensor stores.
    pub fn nnz(&self) -> Result<usize> {
        in_op("nnz", || Ok(self.as_sparse()?.values().dims()[0]))
    }

    /// The stored values of a sparse tensor, with its entries on dim 0. Writing to them changes the sparse tensor.
    pub fn values(&self) -> Result<Self> {
        in_op("values", || Ok(self.as_sparse()?.values().clone()))
    }

    /// The numbers of the rows that a `SelectedRows` tensor stores. Like all sparse indices, they are read-only.
    pub fn rows(&self) -> Result<Self> {
        in_op("rows", || self.index_part(Kind::SelectedRows, 0))
    }

    /// The coordinates of a COO tensor.
    pub fn indices(&self) -> Result<Self> {
        in_op("indices", || self.index_part(Kind::SparseCoo, 0))
    }

    /// The row offsets of a CSR tensor.
    pub fn crows(&self) -> Result<Self> {
        in_op("crows", || self.index_part(Kind::SparseCsr, 0))
    }

    /// The columns of a CSR tensor.
    pub fn cols(&self) -> Result<Self> {
        in_op("cols", || self.index_part(Kind::SparseCsr, 1))
    }

    /// A sparse tensor with the same indices and other `values`, of the same shape and any dtype.
    pub fn with_values(&self, values: &Self) -> Result<Self> {
        in_op("with_values", || {
            let sparse = self.as_sparse()?;
            let (expected, found) = (sparse.values().dims(), values.dims());
            ensure!(found == expected, "values", "expected shape {expected:?}, found {found:?}");
            let place = values.readable().map_err(|error| error.in_argument("values"))?.place();
            let own = self.place()?;
            ensure!(place == own, "values", "it is on {place}, but the indices are on {own}");
            let parts = sparse.indices().iter().chain([values]).cloned().collect();
            Ok(Self::of_parts(self.meta.with_dtype(values.dtype())?, sparse.with_parts(parts)))
        })
    }

    /// The values of a sparse tensor, the local part of a distributed one, or else the tensor itself.
    #[inline]
    pub(crate) fn value_part(&self) -> &Self {
        self.dense_parts().last().unwrap_or(self)
    }

    #[inline]
    pub(crate) fn parts(&self) -> Parts<&Self> {
        let Some(sparse) = self.sparse() else { return Parts::Dense(self) };
        Parts::Sparse(Box::new((
            self.meta.clone(),
            sparse.with_parts(sparse.parts.iter().collect()),
        )))
    }

    /// The dense tensors that this one is made of. A dense tensor is its own only part.
    #[inline]
    pub(crate) fn dense_parts(&self) -> &[Self] {
        match self.compound.as_deref() {
            None => slice::from_ref(self),
            Some(Compound::Sparse(sparse)) => &sparse.parts,
            Some(Compound::Distributed(distributed)) => slice::from_ref(&distributed.local),
        }
    }

    /// Applies `change` to each dense tensor that this one is made of, such as its indices and values, and rebuilds it
    /// from the results. `change` may move a part to another place, but must keep its elements.
    pub(crate) fn map_parts(&self, mut change: impl FnMut(&Self) -> Result<Self>) -> Result<Self> {
        match self.compound.as_deref() {
            None => change(self),
            Some(Compound::Sparse(sparse)) => {
                let parts = sparse.parts.iter().map(change).collect::<Result<_>>()?;
                Ok(Self::of_parts(self.meta.clone(), sparse.with_parts(parts)))
            }
            Some(Compound::Distributed(distributed)) => {
                self.with_local(change(&distributed.local)?)
            }
        }
    }

    /// Builds a sparse tensor from `parts`, its indices and then its values, without copying the indices, which nothing
    /// else may share. It checks the parts, and finds out whether the entries are sorted with no repeats.
    pub(crate) fn checked_sparse(kind: Kind, meta: Meta, parts: Vec<Self>) -> Result<Self> {
        let mut sparse = Sparse { kind, is_coalesced: false, parts };
        sparse.is_coalesced = check(&meta, &sparse)?.is_none();
        Ok(Self::of_parts(meta, sparse))
    }

    /// Whether the two sparse tensors are of one kind and store entries at the same indices, in the same order.
    pub(crate) fn has_indices_of(&self, other: &Self) -> Result<bool> {
        let read = |tensor: &Self| -> Result<Vec<Vec<i64>>> {
            let indices = tensor.as_sparse()?.indices().iter();
            indices.map(|part| part.read(|view| view.cast_to_vec())).collect()
        };
        Ok((self.kind(), self.value_part().dims()) == (other.kind(), other.value_part().dims())
            && read(self)? == read(other)?)
    }

    pub(crate) fn check_dense(&self) -> Result<()> {
        match self.kind() {
            Kind::Dense => Ok(()),
            Kind::Distributed => Err(Error::invalid(
                "expected a dense tensor, found a distributed one; call `gathered`, or take its `local` part",
            )),
            kind => Err(Error::invalid(format!(
                "expected a dense tensor, found {kind}; convert it with `to_dense`, or take its `values`"
            ))),
        }
    }

    fn assemble(
        kind: Kind,
        dims: &[usize],
        indices: &[(&'static str, &Self)],
        values: &Self,
        is_coalesced: bool,
    ) -> Result<Self> {
        let place = values.readable().map_err(|error| error.in_argument("values"))?.place();
        let mut parts = Vec::new();
        for &(name, part) in indices {
            let found = part.readable().map_err(|error| error.in_argument(name))?.place();
            ensure!(found == place, name, "it is on {found}, but `values` is on {place}");
            parts.push(part.copied(place, part.dtype(), Layout::RowMajor.strides(part.dims()))?);
        }
        parts.push(values.clone());
        let meta = Meta::new(dims, values.dtype()).map_err(|error| error.in_argument("dims"))?;
        let sparse = Sparse { kind, is_coalesced, parts };
        if let Some(entry) = check(&meta, &sparse)?.filter(|_| is_coalesced) {
            let cause = format!("entry {entry} does not come after the one before it");
            return Err(Error::invalid_argument("indices", cause));
        }
        Ok(Self::of_parts(meta, sparse))
    }

    fn of_parts(meta: Meta, sparse: Sparse<Self>) -> Self {
        sparse.indices().iter().filter_map(Self::holder).for_each(|it| it.make_read_only());
        Self::made_of(meta, Compound::Sparse(sparse))
    }

    pub(super) fn made_of(meta: Meta, compound: Compound) -> Self {
        let mut tensor = Self::without_data(meta);
        tensor.compound = Some(Arc::new(compound));
        tensor
    }

    fn sparse(&self) -> Option<&Sparse<Self>> {
        if let Some(Compound::Sparse(sparse)) = self.compound.as_deref() {
            Some(sparse)
        } else {
            None
        }
    }

    fn as_sparse(&self) -> Result<&Sparse<Self>> {
        let other =
            || Error::invalid(format!("expected a sparse tensor, found a {} one", self.kind()));
        self.sparse().ok_or_else(other)
    }

    fn index_part(&self, kind: Kind, position: usize) -> Result<Self> {
        match self.sparse() {
            Some(sparse) if sparse.kind == kind => Ok(sparse.parts[position].clone()),
            _ => Err(Error::invalid(format!("expected {kind}, found {}", self.kind()))),
        }
    }
}
