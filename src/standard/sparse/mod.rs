//! Ops on selected rows, COO and CSR. All but the product go through one form, `Entries`.

mod arithmetic;
mod convert;
mod entries;
mod matmul;

pub(super) use entries::Entries;
