//! Gradients, in reverse mode.
//!
//! A [`Tape`] records the calls of one thread that depend on some parameters. It follows memory, and not `Tensor`
//! values, so clones and views need no record, and an in-place write affects the gradients of all views of its
//! elements. [`gradients`] is the usual way in.
//!
//! ```
//! # use opwright_runtime::{Tensor, autograd};
//! let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0], &[3])?;
//! let (_, gradient) = autograd::gradients(&x, || x.flip(0)?.select(0, 0))?;
//! assert_eq!(gradient.to_vec::<f32>()?, [0.0, 0.0, 1.0]);
//! # Ok::<(), opwright_runtime::Error>(())
//! ```

mod adjoints;
mod buckets;
mod entry;
mod finished;
mod open_tape;
mod other_threads;
mod replicas;
mod tape;
mod weak_view;

pub use adjoints::dense;
pub use finished::FinishedCall;
pub use open_tape::is_followed;
pub use tape::Tape;

pub use crate::dispatch::if_wanted;
use crate::distributed;
use crate::dtype::Family;
use crate::ensure;
use crate::error::{Result, in_op};
use crate::graph::{Tensors, rebuilt};
use crate::intercept;
use crate::tensor::Tensor;
use buckets::Buckets;
use replicas::Reduction;

/// Calls `loss`, which must give one float. Returns that, and its gradient with respect to each of `parameters`.
///
/// A gradient is a new tensor with the shape, dtype and place of its parameter, and zeros if the loss does not
/// depend on that. Inside another such call, it can be differentiated in turn.
pub fn gradients<P: Tensors>(
    parameters: &P,
    loss: impl FnOnce() -> Result<Tensor>,
) -> Result<(Tensor, P)> {
    let (loss, one, tape) = record_loss(parameters, loss)?;
    let gradients = tape.backward(&[(&loss, &one)])?;
    Ok((loss, rebuilt(parameters, gradients)))
}

/// As [`gradients`], but each is summed over all [ranks](crate::distributed), which have the same parameters.
/// The loss is this rank's. Distributed tensors sum their gradients themselves, so with those use [`gradients`].
///
/// Gradients are grouped in buckets, from the last parameter to the first, and each bucket's all-reduce starts
/// once the backward pass is done with it. So list the parameters in the order that the model uses them in.
pub fn summed_gradients<P: Tensors>(
    parameters: &P,
    loss: impl FnOnce() -> Result<Tensor>,
) -> Result<(Tensor, P)> {
    if distributed::ranks() == 1 {
        return gradients(parameters, loss);
    }
    let mut buckets = in_op("summed_gradients", || Buckets::new(&parameters.tensors()))?;
    let (loss, one, tape) = record_loss(parameters, loss)?;
    tape.sweep(&[(&loss, &one)], Reduction::Sum, |index, it| buckets.insert(index, it))?;
    Ok((loss, rebuilt(parameters, buckets.finish()?)))
}

/// Runs `loss` on a tape. Returns the loss, the gradient that starts the backward pass (a tensor of 1), and the tape.
fn record_loss(
    parameters: &impl Tensors,
    loss: impl FnOnce() -> Result<Tensor>,
) -> Result<(Tensor, Tensor, Tape)> {
    let (loss, tape) = Tape::record(parameters, || loss()?.gathered())?;
    let one = in_op("gradients", || {
        let is_one_float = (loss.numel(), loss.dtype().family()) == (1, Family::Float);
        ensure!(is_one_float, "loss", "expected one float, found {:?}", loss.meta());
        Tensor::uniform(loss.place()?, loss.meta(), 1)
    })?;
    Ok((loss, one, tape))
}

/// Runs `body` so that no tape, of any thread, records it. No gradient passes through the tensors that it makes.
///
/// The threads that `body` starts with [`on_threads`](distributed::on_threads) are unrecorded too. Any other thread
/// that it starts must call `untracked` itself.
pub fn untracked<R>(body: impl FnOnce() -> R) -> R {
    intercept::untracked(body)
}

impl Tensor {
    /// A copy through which no gradient passes.
    pub fn detach(&self) -> Result<Self> {
        in_op("detach", || untracked(|| self.copy()))
    }
}
