//! Collectives: calls that every rank of a group makes, in the same order.
//!
//! Inside [`Replicas`](crate::graph::Replicas) each replica is a rank. Elsewhere there is only one.

mod threads;

use std::cell::RefCell;
use std::sync::Arc;

pub(crate) use threads::on_threads;

use crate::error::{Result, in_op};
use crate::tensor::Tensor;
use crate::tensor::recording::Recorder;

/// One rank's part in a group.
pub(crate) trait Communicator {
    /// `term` is contiguous, and nothing else will write it.
    fn all_reduce(&self, term: Tensor) -> Result<Tensor>;
}

thread_local! {
    static CURRENT: RefCell<Option<Arc<dyn Communicator>>> = const { RefCell::new(None) };
}

/// The sum of `x` over all ranks, which give it the same shape and dtype. Each gets the same bits.
pub fn all_reduce(x: &Tensor) -> Result<Tensor> {
    in_op("all_reduce", || {
        let place = x.readable().map_err(|error| error.in_argument("x"))?.place();
        match Recorder::current() {
            Some(recorder) => (recorder.all_reduce)(x),
            None => all_reduce_own(x.copied(
                place,
                x.dtype(),
                crate::Layout::RowMajor.strides(x.dims()),
            )?),
        }
    })
}

/// As [`Communicator::all_reduce`].
pub(crate) fn all_reduce_own(term: Tensor) -> Result<Tensor> {
    match CURRENT.with_borrow(Clone::clone) {
        Some(communicator) => communicator.all_reduce(term),
        None => Ok(term),
    }
}
