//! The types of sparse inputs and outputs.
//!
//! The indices of an input are valid. Those of an output are checked when the kernel has run.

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
    /// int32.
    I32(&'a [i32]),
    /// int64.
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

            /// The number of entries.
            pub fn nnz(&self) -> usize {
                view_of(self.sparse.values()).dims()[0]
            }

            /// The values of each entry in turn, in row-major order.
            pub fn values(&self) -> &'a [T] {
                self.values
            }

            /// Whether the entries are known to be in order, with no repeats. Repeats add up.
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
    /// An input of kind `selected_rows`. Each entry is a row.
    SelectedRows;
    /// An output of kind `selected_rows`.
    OutSelectedRows
}

sparse_types! {
    SparseCoo;
    /// An input of kind `sparse_coo`. Each entry is a block that spans the axes after the sparse ones.
    Coo;
    /// An output of kind `sparse_coo`.
    OutCoo
}

sparse_types! {
    SparseCsr;
    /// An input of kind `sparse_csr`. Each entry is an element.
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
    /// The entries of each row, through all the matrices of a batch.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = Range<usize>> + use<'a, T> {
        let (offsets, dims) = (Indices::of(&self.sparse.parts[0]), self.dims());
        let (height, count) = (dims[dims.len() - 2], dims[..dims.len() - 1].iter().product());
        let (mut end, mut position, mut rows_left) = (0, 0, height);
        (0..count).map(move |_| {
            // Each matrix has one offset more than it has rows, which is skipped here.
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
    /// The row numbers and the values of `nnz` rows.
    pub fn allocate(self, nnz: usize) -> Result<(&'a mut [i64], &'a mut [T])> {
        let [rows, values] = self.output.allocate(nnz, 1)? else {
            unreachable!("{MEETS_REQUIREMENT}")
        };
        Ok((elements(rows), elements(values)))
    }
}

impl<'a, T: Element> OutCoo<'a, T> {
    /// The indices of `nnz` entries, for one of the first `sparse_rank` axes after another, and
    /// their values. The result counts as coalesced if it is.
    pub fn allocate(self, sparse_rank: usize, nnz: usize) -> Result<(&'a mut [i64], &'a mut [T])> {
        let [indices, values] = self.output.allocate(nnz, sparse_rank)? else {
            unreachable!("{MEETS_REQUIREMENT}")
        };
        Ok((elements(indices), elements(values)))
    }
}

impl<'a, T: Element> OutCsr<'a, T> {
    /// `crows`, `cols` and the values of `nnz` entries, as [`Tensor::sparse_csr`] takes them.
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
