//! Checks that a backward pass counts each *replica*, a rank's copy of a distributed tensor's values, exactly once.
//!
//! Each rank that holds a replica gets a partial gradient, and the true one is their sum. But if the ranks hold equal
//! dense tensors, each gets the full gradient. `distribute` and `gathered` convert a gradient between these two forms.
//! `from_local` and `local` do not, since they are for code that works on one rank's part. A program that mixes the
//! pairs, such as `from_local` with `gathered`, would get a fraction or a multiple of its gradient. So this module
//! walks the tape backwards first, and refuses such a program. It reads no values, and all ranks reach the same answer.

use std::collections::{BTreeSet, HashMap};

use super::entry::{Called, Entry};
use super::weak_view::WeakView;
use crate::distributed::{self, Group};
use crate::ensure;
use crate::error::{Error, Result};
use crate::intercept::Exchange;
use crate::tensor::Tensor;

/// Whether a backward pass sums the parameters' gradients over the ranks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reduction {
    /// Each rank keeps its own gradients.
    None,
    /// The gradients are summed over all ranks.
    Sum,
}

impl Reduction {
    /// The name of the public function that runs such a backward pass, for error messages.
    pub(super) fn function(self) -> &'static str {
        match self {
            Self::None => "gradients",
            Self::Sum => "summed_gradients",
        }
    }
}

/// Whether one part of a holder's gradient still needs to be summed over ranks, or has been, and over which ranks.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Share {
    /// The gradient comes from this rank's own loss, not through `Tensor::gathered`, so it may be summed or kept.
    Own,
    /// Each of these ranks holds a partial gradient, and the sum over them has yet to be taken.
    Term(Group),
    /// The gradient has already been summed over these ranks, so each of them holds the total.
    Whole(Group),
}

type Shares = BTreeSet<Share>;

#[derive(Default)]
struct Walk {
    /// For each holder that a gradient reaches, by serial number: the sums over ranks that it has had or still needs.
    shares: HashMap<u64, Shares>,
    /// Whether a gradient has passed through a `Tensor::gathered` of several ranks. A part of the loss is then common
    /// to them, and summing the parameters' gradients over the ranks would count it once for each.
    has_left: bool,
}

/// Refuses a tape whose backward pass would sum a gradient over the ranks twice, or omit a sum that is needed. `seeds`
/// are the serial numbers of the holders that the pass starts from.
pub(super) fn check(
    entries: &[Entry],
    parameters: &[(Tensor, WeakView)],
    seeds: impl Iterator<Item = u64>,
    reduction: Reduction,
) -> Result<()> {
    if !entries.iter().any(Entry::involves_replicas) {
        return Ok(());
    }
    let mut walk = Walk::default();
    seeds.for_each(|holder| walk.add(holder, [Share::Own]));
    entries.iter().rev().try_for_each(|entry| walk.reverse(entry))?;
    parameters.iter().enumerate().try_for_each(|(index, (parameter, view))| {
        let mut shares = walk.shares.get(&view.holder).into_iter().flatten();
        shares.try_for_each(|share| walk.check_parameter(index, parameter, share, reduction))
    })
}

impl Walk {
    fn add(&mut self, holder: u64, shares: impl IntoIterator<Item = Share>) {
        self.shares.entry(holder).or_default().extend(shares);
    }

    fn reverse(&mut self, entry: &Entry) -> Result<()> {
        match entry {
            Entry::Copies(copies) => {
                for (source, target) in copies {
                    if let Some((source, shares)) =
                        source.as_ref().zip(self.shares.get(&target.holder))
                    {
                        self.add(source.holder, shares.clone());
                    }
                }
            }
            Entry::Call(call, wanted) => {
                if let Some(shares) = self.of_inputs(call).map_err(|it| it.in_op(call.name))? {
                    call.wanted_holders(wanted).for_each(|it| self.add(it, shares.clone()));
                }
            }
            Entry::Replica(holder, group) => {
                let term = Share::Term(group.clone());
                self.shares.entry(*holder).and_modify(|it| _ = it.insert(term));
            }
            Entry::Foreign(_) => {}
        }
        Ok(())
    }

    /// Returns which sums over ranks the gradients of `call`'s inputs have had or still need, given those of its
    /// outputs. It is `None` if no gradient reaches the call.
    fn of_inputs(&mut self, call: &Called) -> Result<Option<Shares>> {
        let reached = call.written_holders().filter_map(|holder| self.shares.get(&holder));
        let Some(mut shares) = reached.cloned().reduce(|all, more| &all | &more) else {
            return Ok(None);
        };
        match &call.exchange {
            None => {}
            Some(Exchange::Collective(group)) => {
                sum_over(&group.clone().unwrap_or_else(Group::all), &mut shares)?;
            }
            Some(Exchange::Enter(group)) => {
                sum_over(group, &mut shares)?;
                shares.insert(Share::Whole(group.clone()));
            }
            Some(Exchange::Leave(group)) => {
                if shares.iter().any(|it| matches!(it, Share::Term(over) if overlap(over, group))) {
                    return Err(Error::invalid(
                        "the result of `gathered` becomes a replica by `from_local`, and so gets only a term of its gradient; use `distribute`",
                    ));
                }
                shares.retain(|it| matches!(it, Share::Term(_)));
                self.has_left |= group.size() > 1;
            }
        }
        Ok(Some(shares))
    }

    fn check_parameter(
        &self,
        index: usize,
        parameter: &Tensor,
        share: &Share,
        reduction: Reduction,
    ) -> Result<()> {
        let mesh = parameter.mesh().map(|mesh| &mesh.all);
        match (share, reduction) {
            (Share::Own, Reduction::None) | (Share::Term(_), Reduction::Sum) => {}
            (Share::Own, Reduction::Sum) => {
                ensure!(
                    !self.has_left,
                    "parameters",
                    "a part of the loss comes from `gathered` and counts once, but the gradient of number {index} would count once for each rank; use `gradients`"
                );
            }
            (Share::Term(over), Reduction::None) => {
                ensure!(
                    mesh.is_some_and(|mesh| includes(mesh, over)),
                    "parameters",
                    "number {index} becomes a replica by `from_local`, so rank {} would get only a term of its gradient; use `distribute`, or make the distributed tensor the parameter",
                    distributed::rank()
                );
            }
            (Share::Whole(over), Reduction::Sum) => {
                ensure!(
                    over.size() == 1,
                    "parameters",
                    "number {index} meets distributed tensors, which already sum its gradient over ranks {:?}; use `gradients`",
                    over.ranks()
                );
            }
            (Share::Whole(over), Reduction::None) if mesh.is_some_and(|it| overlap(over, it)) => {
                return Err(summed_twice());
            }
            (Share::Whole(_), Reduction::None) => {}
        }
        Ok(())
    }
}

/// Notes a backward step that sums a gradient over `group`, by removing from `shares` the pending sums that this
/// covers. It is an error if the gradient was already summed over two or more of those ranks.
fn sum_over(group: &Group, shares: &mut Shares) -> Result<()> {
    if shares.iter().any(|it| matches!(it, Share::Whole(over) if overlap(over, group))) {
        return Err(summed_twice());
    }
    shares.retain(|it| !matches!(it, Share::Term(over) if includes(group, over)));
    Ok(())
}

fn summed_twice() -> Error {
    Error::invalid(
        "a tensor from `local` or from a collective is distributed, or is a dense input beside distributed ones, so its gradient would be summed over the ranks twice; make it a replica with `from_local`",
    )
}

/// Whether the groups share two ranks or more, so that a sum over each would add some rank's gradient in twice.
fn overlap(a: &Group, b: &Group) -> bool {
    a.ranks().iter().filter(|&&rank| b.position(rank).is_some()).count() > 1
}

fn includes(outer: &Group, inner: &Group) -> bool {
    inner.ranks().iter().all(|&rank| outer.position(rank).is_some())
}
