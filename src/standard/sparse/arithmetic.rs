//! `add` and `relu`. Repeated entries are added up before anything else is done to them.

use std::iter::zip;

use opwright::prelude::*;
use opwright::shape::{Offsets, broadcast_strides};

use super::Entries;
use crate::standard::reduce::Summand;

macro_rules! arithmetic {
    ($kind:ident, $out:ident, $write:ident: $relu:ident, $add:ident, $add_left:ident, $add_right:ident) => {
        #[kernel(dtypes = [integers, floats])]
        fn $relu<T: Summand + RealElement>(x: $kind<T>, out: $out<T>) -> Result<()> {
            Entries::try_from(x)?
                .map(|x| T::narrow(x.widen().max(Number::constant(0.0))))
                .$write(out)
        }

        #[kernel(dtypes = [all])]
        fn $add<T: Summand>(x: $kind<T>, y: $kind<T>, out: $out<T>) -> Result<()> {
            Entries::try_from(x)?.plus(y.try_into()?)?.$write(out)
        }

        #[kernel(dtypes = [all])]
        fn $add_left<T: Summand>(x: $kind<T>, y: Strided<T>, out: Out<T>) -> Result<()> {
            add_to_dense(y, &x.try_into()?, out)
        }

        #[kernel(dtypes = [all])]
        fn $add_right<T: Summand>(x: Strided<T>, y: $kind<T>, out: Out<T>) -> Result<()> {
            add_to_dense(x, &y.try_into()?, out)
        }
    };
}

arithmetic!(Coo, OutCoo, write_coo: relu_coo, add_coo, add_coo_dense, add_dense_coo);
arithmetic!(Csr, OutCsr, write_csr: relu_csr, add_csr, add_csr_dense, add_dense_csr);
arithmetic!(SelectedRows, OutSelectedRows, write_selected_rows: relu_rows, add_rows, add_rows_dense, add_dense_rows);

fn add_to_dense<T: Summand>(dense: Strided<T>, sparse: &Entries<T>, mut out: Out<T>) -> Result<()> {
    let strides = broadcast_strides(dense.dims(), dense.strides(), out.dims())?;
    let offsets = Offsets::new(out.dims(), &strides, dense.origin());
    zip(out.iter_mut(), offsets).for_each(|(out, offset)| *out = dense.memory()[offset]);
    for (start, block) in sparse.blocks() {
        zip(&mut out[start..], block)
            .for_each(|(sum, term)| *sum = T::narrow(sum.widen() + term.widen()));
    }
    Ok(())
}
