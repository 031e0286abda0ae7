//! Whatever watches or takes over what a thread does with tensors is an [`Interceptor`].
//!
//! Each thread has one stack of them. An op, a copy or a collective goes to the innermost interceptor first, which may
//! look at it, change it, pass it on, or answer it itself. What the last one passes on is run. A tape, a capture, the
//! profiler and the test harness are all interceptors, and [`scope`] adds one of your own. Yours come before any tape,
//! capture or profiler. Yours do not see the ops of a compiled function that runs under them, even while a tape makes it
//! run op by op. They are only told of a whole replay, through [`Interceptor::on_replay`].
//!
//! Two interceptors are on no thread's stack. A distributed tensor carries one, which comes first and splits a call
//! over the ranks. The other comes after yours, and tells each open tape what other threads compute from its tensors.
//!
//! ```
//! # use std::{cell::RefCell, rc::Rc};
//! # use opwright_runtime as opwright;
//! use opwright::intercept::{self, Call, Groups, Interceptor, Next, NextCall};
//! use opwright::{DType, Result, Tensor};
//!
//! #[derive(Default)]
//! struct Log(RefCell<Vec<&'static str>>);
//!
//! impl Interceptor for Log {
//!     fn call(&self, call: &Call<'_>, next: NextCall<'_>) -> Result<Groups<Tensor>> {
//!         self.0.borrow_mut().push(call.op().name());
//!         next(call)
//!     }
//!
//!     fn write(&self, _: &[(&Tensor, &Tensor)], next: Next<'_, ()>) -> Result<()> {
//!         self.0.borrow_mut().push("write");
//!         next()
//!     }
//! }
//!
//! let log = Rc::new(Log::default());
//! intercept::scope(log.clone(), || Tensor::zeros(&[3], DType::F32)?.fill(7))?;
//! assert_eq!(log.0.take(), ["write"]);
//! # Ok::<(), opwright::Error>(())
//! ```

mod events;
mod stack;

use std::any::Any;

pub(crate) use events::Exchange;
pub use events::{Composite, Function};
pub(crate) use stack::{
    Role, SharedScope, call, each, innermost, is_active, is_any_active, is_untracked, isolated,
    notify, scope_as, through, untracked, without_custom,
};
pub use stack::{scope, suspending};

pub use crate::dispatch::Call;
use crate::dtype::DType;
use crate::error::{Error, Result};
pub use crate::kernel::erased::{Attr, Groups};
use crate::memory::Holder;
use crate::meta::Meta;
use crate::place::Place;
use crate::ranks::{Collective, Group};
use crate::tensor::Tensor;

/// Passes an event (an op, a copy, ...) on to the next interceptor, or after the last one carries it out.
pub type Next<'a, R> = &'a dyn Fn() -> Result<R>;

/// As [`Next`], for a call, which an interceptor may change on the way.
pub type NextCall<'a> = &'a dyn Fn(&Call<'_>) -> Result<Groups<Tensor>>;

/// Watches or takes over one thread's *events*: its ops, copies and collectives. By default each method calls `next`.
///
/// Ops and copies that a method makes are intercepted too, even by `self`, unless they run inside [`suspending`]. The
/// interceptors that see an event are fixed when it starts, so opening a scope around `next` does not change them.
#[expect(unused_variables, reason = "the names document the methods")]
pub trait Interceptor: Any {
    /// Intercepts a call of an op that has a kernel. The result has every output, even those marked `intermediate`.
    fn call(&self, call: &Call<'_>, next: NextCall<'_>) -> Result<Groups<Tensor>> {
        next(call)
    }

    /// Intercepts a call of a hand-written `#[function]`. Each op that its body calls is then intercepted too.
    fn function(
        &self,
        function: &Function<'_>,
        next: Next<'_, Groups<Tensor>>,
    ) -> Result<Groups<Tensor>> {
        next()
    }

    /// Intercepts a step that has a gradient of its own but no kernel. Each op or copy in it is then intercepted too.
    fn composite(
        &self,
        step: &Composite<'_>,
        next: Next<'_, Groups<Tensor>>,
    ) -> Result<Groups<Tensor>> {
        next()
    }

    /// Intercepts a collective, such as all-reduce, over the ranks of `group`, to which this rank gives `x`.
    fn collective(
        &self,
        collective: Collective,
        group: &Group,
        x: &Tensor,
        next: Next<'_, Tensor>,
    ) -> Result<Tensor> {
        next()
    }

    /// Intercepts the allocation of a contiguous tensor, whose every element the runtime is about to write.
    fn allocate(&self, place: Place, meta: &Meta, next: Next<'_, Tensor>) -> Result<Tensor> {
        next()
    }

    /// Intercepts a copy of `source` into a new tensor that has this place, dtype and strides.
    fn copy(
        &self,
        source: &Tensor,
        (place, dtype, strides): (Place, DType, &[isize]),
        next: Next<'_, Tensor>,
    ) -> Result<Tensor> {
        next()
    }

    /// Intercepts a fill, or copies into existing tensors, as (source, target) pairs. All reads precede all writes.
    fn write(&self, pairs: &[(&Tensor, &Tensor)], next: Next<'_, ()>) -> Result<()> {
        next()
    }

    /// Tells the interceptor that `tensor` has just been made from values on the host, and not by an op.
    fn on_literal(&self, tensor: &Tensor) {}

    /// Tells the interceptor that `local`, a distributed tensor's part, is about to be used, and that each rank of
    /// `group` holds a copy of it. A tape learns from this that the gradient of `local` must be summed over them.
    fn on_replica(&self, local: &Tensor, group: &Group) {}

    /// Tells the interceptor that a graph's replay has computed `writes` from `reads`. Its nodes are not intercepted.
    fn on_replay(&self, reads: &[&Holder], writes: &[&Holder]) {}
}

/// Fails if this thread is capturing a graph, whose tensors have no values. Call it before reading a tensor's values.
pub(crate) fn check_not_capturing() -> Result<()> {
    if !is_active(Role::Capture) {
        return Ok(());
    }
    Err(Error::invalid(
        "no value can be read while a graph is captured; return the tensor, or branch on it with `graph::cond`",
    ))
}
