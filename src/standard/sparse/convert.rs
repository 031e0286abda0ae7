//! From each kind to each other.

use opwright::prelude::*;

use super::Entries;
use crate::standard::reduce::Summand;

#[infer_meta]
fn to_sparse_coo_meta(x: &Meta, sparse_rank: i32) -> Result<Meta> {
    let rank = to_selected_rows_meta(x)?.rank();
    ensure!(
        (0..=rank as i32).contains(&sparse_rank),
        "sparse_rank",
        "expected at most the rank, {rank}, and at least 0; found {sparse_rank}"
    );
    Ok(x.clone())
}

#[infer_meta]
fn to_sparse_csr_meta(x: &Meta) -> Result<Meta> {
    ensure!(matches!(x.rank(), 2 | 3), "x", "expected rank 2 or 3, found shape {:?}", x.dims());
    Ok(x.clone())
}

#[infer_meta]
fn to_selected_rows_meta(x: &Meta) -> Result<Meta> {
    ensure!(x.rank() > 0, "x", "expected at least one axis, found a scalar");
    Ok(x.clone())
}

#[kernel]
fn dense_to_dense(x: View, mut out: ViewMut) -> Result<()> {
    out.copy_from(&x)
}

#[kernel(dtypes = [all])]
fn dense_to_coo<T: Summand>(x: In<T>, sparse_rank: i32, out: OutCoo<T>) -> Result<()> {
    Entries::of_dense(x, given_or(sparse_rank, x.dims().len()))?.write_coo(out)
}

#[kernel(dtypes = [all])]
fn dense_to_csr<T: Summand>(x: In<T>, out: OutCsr<T>) -> Result<()> {
    Entries::of_dense(x, x.dims().len())?.write_csr(out)
}

#[kernel(dtypes = [all])]
fn dense_to_rows<T: Summand>(x: In<T>, out: OutSelectedRows<T>) -> Result<()> {
    Entries::of_dense(x, 1)?.write_selected_rows(out)
}

macro_rules! conversions {
    ($kind:ident: $to_dense:ident, $to_coo:ident, $to_csr:ident, $to_rows:ident) => {
        #[kernel(dtypes = [all])]
        fn $to_dense<T: Summand>(x: $kind<T>, mut out: Out<T>) -> Result<()> {
            Entries::try_from(x).map(|entries| entries.write_dense(&mut out))
        }

        #[kernel(dtypes = [all])]
        fn $to_coo<T: Summand>(x: $kind<T>, sparse_rank: i32, out: OutCoo<T>) -> Result<()> {
            let entries = Entries::try_from(x)?;
            let sparse_rank = given_or(sparse_rank, entries.sparse_rank());
            entries.regrouped(sparse_rank)?.write_coo(out)
        }

        #[kernel(dtypes = [all])]
        fn $to_csr<T: Summand>(x: $kind<T>, out: OutCsr<T>) -> Result<()> {
            Entries::try_from(x)?.write_csr(out)
        }

        #[kernel(dtypes = [all])]
        fn $to_rows<T: Summand>(x: $kind<T>, out: OutSelectedRows<T>) -> Result<()> {
            Entries::try_from(x)?.write_selected_rows(out)
        }
    };
}

conversions!(Coo: coo_to_dense, coo_to_coo, coo_to_csr, coo_to_rows);
conversions!(Csr: csr_to_dense, csr_to_coo, csr_to_csr, csr_to_rows);
conversions!(SelectedRows: rows_to_dense, rows_to_coo, rows_to_csr, rows_to_rows);

#[kernel(dtypes = [all])]
fn coalesce_coo<T: Summand>(x: Coo<T>, out: OutCoo<T>) -> Result<()> {
    Entries::try_from(x)?.write_coo(out)
}

fn given_or(sparse_rank: i32, default: usize) -> usize {
    if sparse_rank > 0 { sparse_rank as usize } else { default }
}
