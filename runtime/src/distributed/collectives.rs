//! The collectives, such as all-reduce. They pass through the interceptors, so captures and tapes see them.

use super::{Collective, Group, Pending, rank, start};
use crate::dispatch::{Backward, Saved, SavedArgument};
use crate::error::{Result, in_op};
use crate::intercept::{self, Composite, Exchange, Role};
use crate::kernel::erased::{self, Attr, Groups};
use crate::tensor::Tensor;

/// [`Group::all_reduce`] over all ranks.
pub fn all_reduce(x: &Tensor) -> Result<Tensor> {
    Group::all().all_reduce(x)
}

/// The collectives. Every rank passes an `x` of the same shape and dtype, and gets a new tensor on the device of `x`.
impl Group {
    /// Returns the sum of all ranks' `x`, bit for bit the same on each rank.
    pub fn all_reduce(&self, x: &Tensor) -> Result<Tensor> {
        self.run(Collective::AllReduce, x)
    }

    /// The `x` of every rank, stacked on a new dim 0.
    pub fn all_gather(&self, x: &Tensor) -> Result<Tensor> {
        self.run(Collective::AllGather, x)
    }

    /// Gives the group's `i`th rank the sum of all ranks' `x[i]`. Dim 0 of `x` must be the group's size.
    pub fn reduce_scatter(&self, x: &Tensor) -> Result<Tensor> {
        self.run(Collective::ReduceScatter, x)
    }

    /// Gives the group's `i`th rank all ranks' `x[i]`, stacked on dim 0. Dim 0 of `x` must be the group's size.
    pub fn all_to_all(&self, x: &Tensor) -> Result<Tensor> {
        self.run(Collective::AllToAll, x)
    }

    /// Gives every rank of the group a copy of the `x` that rank `root` passed.
    pub fn broadcast(&self, x: &Tensor, root: usize) -> Result<Tensor> {
        let position = self.position_of("root", root).map_err(|error| error.in_op("broadcast"))?;
        self.run(Collective::Broadcast(position), x)
    }

    fn run(&self, collective: Collective, x: &Tensor) -> Result<Tensor> {
        let root = if let Collective::Broadcast(position) = collective { position } else { 0 };
        let exchange = Exchange::Collective(Some(self.clone()));
        self.call(collective.name(), &exchange, adjoint(collective), root, x, &|| {
            x.readable().map_err(|error| error.in_argument("x"))?;
            self.own_position()?;
            let run = || start(collective, self, x.row_major_copy()?)?.wait();
            intercept::through([], &|it, next| it.collective(collective, self, x, next), &run)
        })
    }

    /// Starts to sum `x` over the ranks. `x` is contiguous, and nothing else uses it.
    pub(crate) fn start_all_reduce(&self, x: Tensor) -> Result<Pending> {
        if intercept::is_active(Role::Tape) || intercept::is_active(Role::Capture) {
            return self.all_reduce(&x).map(Pending::ready);
        }
        in_op("all_reduce", || start(Collective::AllReduce, self, x))
    }

    /// Returns `x`, and tells the tape that this dense tensor, the same on all ranks, becomes a distributed one. Each
    /// rank then computes only one term of its gradient, so the backward pass adds those up with an all-reduce.
    pub(super) fn enter(&self, x: &Tensor) -> Result<Tensor> {
        static BACKWARD: Backward =
            backward_of!(|group, _, gradient| group.leave(&group.all_reduce(gradient)?));
        self.call("distribute", &Exchange::Enter(self.clone()), &BACKWARD, 0, x, &|| Ok(x.clone()))
    }

    /// Returns `x`, and tells the tape that a distributed tensor becomes this dense one. Each rank gets the dense
    /// tensor's full gradient, but the ranks' gradients of a distributed one are added up. So the backward pass keeps
    /// the gradient on the first rank, and zeroes it on the others.
    pub(super) fn leave(&self, x: &Tensor) -> Result<Tensor> {
        static BACKWARD: Backward =
            backward_of!(|group, _, gradient| kept_by(group.ranks()[0], &group.enter(gradient)?));
        self.call("gathered", &Exchange::Leave(self.clone()), &BACKWARD, 0, x, &|| Ok(x.clone()))
    }

    fn call(
        &self,
        name: &'static str,
        exchange: &Exchange,
        backward: &'static Backward,
        root: usize,
        x: &Tensor,
        body: &dyn Fn() -> Result<Tensor>,
    ) -> Result<Tensor> {
        let ranks = self.ranks().iter().map(|&rank| rank as i64).collect();
        let step = Composite {
            name,
            input_names: &["x"],
            inputs: &[erased::Group::One(x)],
            attrs: &[Attr::I64s(ranks), Attr::I64(root as i64)],
            written: &[],
            backward: Some(backward),
            exchange: Some(exchange),
        };
        in_op(name, || erased::FromGroup::from_group(step.run(&|| body().map(one))?.swap_remove(0)))
    }
}

/// Returns a copy of `x` on rank `keeper`, and zeros on all other ranks. Those ranks zero a copy of `x` so that their
/// tapes too see the result depend on `x`. Otherwise they would skip collectives of the backward pass.
pub(super) fn kept_by(keeper: usize, x: &Tensor) -> Result<Tensor> {
    let copy = x.copy()?;
    if rank() == keeper { Ok(copy) } else { copy.fill(0).map(|()| copy) }
}

/// Returns the backward op of `collective`, which is a collective too. The total loss is taken to be the sum of all
/// ranks' losses, so a rank's `x` gets the gradients from every rank whose result depends on it.
fn adjoint(collective: Collective) -> &'static Backward {
    match collective {
        Collective::AllReduce => &backward_of!(|group, _, gradient| group.all_reduce(gradient)),
        Collective::AllGather => &backward_of!(|group, _, gradient| group.reduce_scatter(gradient)),
        Collective::ReduceScatter => &backward_of!(|group, _, gradient| group.all_gather(gradient)),
        Collective::AllToAll => &backward_of!(|group, _, gradient| group.all_to_all(gradient)),
        Collective::Broadcast(_) => &backward_of!(|group, root, gradient| kept_by(
            group.ranks()[root],
            &group.all_reduce(gradient)?
        )),
    }
}

macro_rules! backward_of {
    ($gradient:expr) => {
        Backward::Op {
            takes: &[SavedArgument::Gradient(0)],
            gives: &[0],
            call: |saved| unpack(saved, $gradient),
        }
    };
}
use backward_of;

fn unpack(
    saved: &Saved,
    gradient: fn(&Group, usize, &Tensor) -> Result<Tensor>,
) -> Result<Groups<Tensor>> {
    let group = Group::of_distinct(saved.attr::<&[i64]>(0)?.iter().map(|&rank| rank as usize));
    gradient(&group, saved.attr::<i64>(1)? as usize, saved.tensor(SavedArgument::Gradient(0))?)
        .map(one)
}

fn one(tensor: Tensor) -> Groups<Tensor> {
    Groups::from_iter([erased::Group::One(tensor)])
}
