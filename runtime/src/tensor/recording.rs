//! The hook through which whatever captures a graph sees the primitives. While it is set, no tensor's
//! bytes are touched on this thread.

use std::cell::Cell;

use super::Tensor;
use crate::error::{Error, Result};
use crate::meta::Meta;
use crate::place::Place;
use crate::ranks::{Collective, Group};
use crate::shape::Strides;

pub(crate) struct Recorder {
    /// A tensor without memory, whose axes lie as the strides say, without gaps.
    pub(crate) placeholder: fn(Place, Meta, Strides) -> Tensor,
    /// Each source into its target, as if all sources were copied first.
    pub(crate) copy: fn(&[(&Tensor, &Tensor)]) -> Result<()>,
    /// The tensor has just been made from values, so each run starts with those.
    pub(crate) literal: fn(&Tensor),
    pub(crate) collective: fn(Collective, &Group, &Tensor) -> Result<Tensor>,
}

thread_local! {
    static CURRENT: Cell<Option<&'static Recorder>> = const { Cell::new(None) };
}

impl Recorder {
    #[inline(always)]
    pub(crate) fn current() -> Option<&'static Self> {
        CURRENT.get()
    }

    pub(crate) fn scope<R>(&'static self, body: impl FnOnce() -> R) -> R {
        crate::scope::with(&CURRENT, self, body)
    }
}

/// Refuses what needs the values themselves.
pub(crate) fn check_not_recording() -> Result<()> {
    if Recorder::current().is_none() {
        return Ok(());
    }
    Err(Error::invalid(
        "no value can be read while a graph is captured; return the tensor, or branch on it with `graph::cond`",
    ))
}

#[cold]
pub(crate) fn escaped() -> Error {
    Error::invalid(
        "the tensor was made while a graph was captured, and has no data outside that capture",
    )
}
