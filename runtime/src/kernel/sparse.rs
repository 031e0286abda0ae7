//! The types of sparse inputs and outputs.
//!
//! A kernel may trust the indices of an input to be in range. Those of an output are checked when the kernel has run.

use std::marker::PhantomData;
use std::ops::Range;

use super::inputs::{Argument, InputParam, MEETS_REQUIREMENT, view_of};
use super::outputs::{OutputParam, Slot};
use super::requirement::{Form, Requirement};
use super::unallocated::Unallocated;
use crate::dtype::Element;
use crate::error::Result;
use crate::meta::Meta;
use crate::place::Place;
use crate::shape::Layout;
use crate::tensor::{Kind, NewTensor, Parts, Source, Sparse};

/// Indices in either of the dtypes that a sparse tensor may hold them in.
#[derive(Clone, Copy, Debug)]
pub enum Indices<'a> {
    /// The indices are stored as int32.
    I32(&'a [i32]),
    /// The indices are stored as int64.
    I64(&'a [i64]),
}

impl<'a> Indices<'a> {
    fn of(part: &'a Source<'a>) -> Self {
        let view = view_of(part);
        view.memory().map(Self::I32).or(view.memory().map(Self::I64)).expect(MEETS_REQUIREMENT)
    }

    /// The index at `position`.
    ///
    /// # Panics
    /// If there are not that many.
    #[inline(always)]
    pub fn at(self, position: usize) -> usize {
        match self {
            Self::I32(indices) => indices[position] as usize,
            Self::I64(indices) => indices[position] as usize,
        }
    }

    fn part(self, range: Range<usize>) -> Self {
        match self {
            Self::I32(indices) => Self::I32(&indices[range]),
            Self::I64(indices) => Self::I64(&indices[range]),
        }
    }
}

macro_rules! sparse_types {
    ($kind:ident; $(#[$input_doc:meta])* $input:ident; $(#[$output_doc:meta])* $output:ident) => {
        $(#[$input_doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $input<'a, T> {
            meta: &'a Meta,
            sparse: &'a Sparse<Source<'a>>,
            values: &'a [T],
        }

        impl<'a, T> $input<'a, T> {
            /// The meta of the dense tensor that this input stands for.
            pub fn meta(&self) -> &'a Meta {
                self.meta
            }

            /// The dims of the dense tensor that this input stands for.
            pub fn dims(&self) -> &'a [usize] {
                self.meta.dims()
            }

            /// The number of stored entries: rows of selected rows, coordinates of COO, or elements of CSR.
            pub fn nnz(&self) -> usize {
                view_of(self.sparse.values()).dims()[0]
            }

            /// The values of each entry in turn, in row-major order.
            pub fn values(&self) -> &'a [T] {
                self.values
            }

            /// Whether the entries are known to be sorted by index, with no index twice. Entries of one index add up.
            pub fn is_coalesced(&self) -> bool {
                self.sparse.is_coalesced
            }
        }

        impl<'a, T: Element> InputParam<'a> for $input<'a, T> {
            const REQUIREMENT: Requirement =
                Requirement { kind: Kind::$kind, ..Requirement::of(T::DTYPE, Form::Packed(Layout::RowMajor)) };

            fn from_argument(argument: &'a Argument<'a>, _: Option<Place>) -> Self {
                let Parts::Sparse(whole) = argument else { unreachable!("{MEETS_REQUIREMENT}") };
                let (meta, sparse) = &**whole;
                Self { meta, sparse, values: bytemuck::cast_slice(view_of(sparse.values()).bytes) }
            }
        }

        $(#[$output_doc])*
        ///
        /// The shape rule gives the meta of the dense tensor. The kernel must call `allocate`, and
        /// write all that it returns.
        #[derive(Debug)]
        pub struct $output<'a, T> {
            output: &'a mut Unallocated,
            element: PhantomData<T>,
        }

        impl<T> $output<'_, T> {
            /// The dims that the shape rule gave.
            pub fn dims(&self) -> &[usize] {
                self.output.meta.dims()
            }
        }

        impl<'a, T: Element> OutputParam<'a> for $output<'a, T> {
            const REQUIREMENT: Requirement = Requirement { kind: Kind::$kind, ..Requirement::of(T::DTYPE, Form::Unsized) };

            fn from_slot(slot: Slot<'a>) -> Self {
                let Slot::Unsized(output) = slot else { unreachable!("{MEETS_REQUIREMENT}") };
                Self { output, element: PhantomData }
            }
        }
    };
}

sparse_types! {
    SelectedRows;
    /// A sparse input that stores only some rows of a dense tensor, each with its row number: the kind `selected_rows`.
    SelectedRows;
    /// An output of kind `selected_rows`.
    OutSelectedRows
}

sparse_types! {
    SparseCoo;
    /// A sparse input of kind `sparse_coo`. Each entry has coordinates on the leading axes, and is dense on the others.
    Coo;
    /// An output of kind `sparse_coo`.
    OutCoo
}

sparse_types! {
    SparseCsr;
    /// A sparse input of kind `sparse_csr` (compressed sparse rows). Each stored entry is one element.
    Csr;
    /// An output of kind `sparse_csr`.
    OutCsr
}

impl<'a, T> SelectedRows<'a, T> {
    /// The row number of each entry.
    pub fn rows(&self) -> Indices<'a> {
        Indices::of(&self.sparse.parts[0])
    }
}

impl<'a, T> Coo<'a, T> {
    /// How many leading axes the coordinates are on.
    pub fn sparse_rank(&self) -> usize {
        view_of(&self.sparse.parts[0]).dims()[0]
    }

    /// The coordinate of each entry on `axis`.
    ///
    /// # Panics
    /// If there are entries, and `axis` is not below the sparse rank.
    pub fn indices(&self, axis: usize) -> Indices<'a> {
        Indices::of(&self.sparse.parts[0]).part(axis * self.nnz()..(axis + 1) * self.nnz())
    }
}

impl<'a, T> Csr<'a, T> {
    /// For each row, of each matrix of a batch in turn, the range of its entries in `cols` and `values`.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = Range<usize>> + use<'a, T> {
        let (offsets, dims) = (Indices::of(&self.sparse.parts[0]), self.dims());
        let (height, count) = (dims[dims.len() - 2], dims[..dims.len() - 1].iter().product());
        let (mut end, mut position, mut rows_left) = (0, 0, height);
        (0..count).map(move |_| {
            // Each matrix of a batch has one more row offset than rows. Skip its last offset to reach the next matrix.
            if rows_left == 0 {
                (position, rows_left) = (position + 1, height);
            }
            let start = end;
            end += offsets.at(position + 1) - offsets.at(position);
            (position, rows_left) = (position + 1, rows_left - 1);
            start..end
        })
    }

    /// The column of each entry.
    pub fn cols(&self) -> Indices<'a> {
        Indices::of(&self.sparse.parts[1])
    }
}

impl<'a, T: Element> OutSelectedRows<'a, T> {
    /// Allocates the output with `nnz` rows, and returns their row numbers and their values for the kernel to fill.
    pub fn allocate(self, nnz: usize) -> Result<(&'a mut [i64], &'a mut [T])> {
        let [rows, values] = self.output.allocate(nnz, 1)? else {
            unreachable!("{MEETS_REQUIREMENT}")
        };
        Ok((elements(rows), elements(values)))
    }
}

impl<'a, T: Element> OutCoo<'a, T> {
    /// Allocates `nnz` entries, and returns their coordinates, as a `[sparse_rank, nnz]` matrix, and their values, for
    /// the kernel to fill. The runtime finds out by itself whether the entries are sorted and without repeats.
    pub fn allocate(self, sparse_rank: usize, nnz: usize) -> Result<(&'a mut [i64], &'a mut [T])> {
        let [indices, values] = self.output.allocate(nnz, sparse_rank)? else {
            unreachable!("{MEETS_REQUIREMENT}")
        };
        Ok((elements(indices), elements(values)))
    }
}

impl<'a, T: Element> OutCsr<'a, T> {
    /// Allocates `nnz` entries, and returns the row offsets, columns and values, as [`Tensor::sparse_csr`] takes them.
    ///
    /// [`Tensor::sparse_csr`]: crate::Tensor::sparse_csr
    pub fn allocate(self, nnz: usize) -> Result<(&'a mut [i64], &'a mut [i64], &'a mut [T])> {
        let [crows, cols, values] = self.output.allocate(nnz, 2)? else {
            unreachable!("{MEETS_REQUIREMENT}")
        };
        Ok((elements(crows), elements(cols), elements(values)))
    }
}

fn elements<T: Element>(part: &mut NewTensor) -> &mut [T] {
    let NewTensor::Cpu(buffer) = part else { unreachable!("{MEETS_REQUIREMENT}") };
    bytemuck::cast_slice_mut(buffer.bytes_mut())
}
