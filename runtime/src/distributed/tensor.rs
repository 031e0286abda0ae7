//! Making distributed tensors, and getting dense ones back.

use super::reshard::{Position, reshard};
use super::spmd::SpmdDispatch;
use super::{Group, Mesh, Placement};
use crate::ensure;
use crate::error::{Result, in_op};
use crate::intercept::{self, Role};
use crate::memory::computing_results;
use crate::ranks::Distribution;
use crate::shape::Axis;
use crate::tensor::Tensor;

impl Mesh {
    /// A mesh of all ranks, on one axis.
    pub fn all() -> Self {
        let all = Group::all();
        Self::new(&[all.size()], 0..all.size()).expect("there is a rank")
    }

    /// The group of this rank and those whose position differs from it only on `axis`.
    pub fn group(&self, axis: impl Axis) -> Result<Group> {
        in_op("group", || {
            Ok(self.line(self.all.own_position()?, axis.resolve(self.dims().len())?).0)
        })
    }

    pub(super) fn replicated(&self) -> Vec<Placement> {
        vec![Placement::Replicate; self.dims().len()]
    }
}

/// Methods for distributed tensors. Every rank that holds a part of the tensor must call them, in the same order.
impl Tensor {
    /// Copies this dense tensor into a distributed one, divided over `mesh` as `placements` say. Every rank must pass
    /// the same values, since each just keeps its own part and sends nothing.
    pub fn distribute(&self, mesh: &Mesh, placements: &[Placement]) -> Result<Self> {
        in_op("distribute", || {
            let spread = self.spread_over(mesh, placements)?;
            spread.with_local(spread.value_part().clone().apart_from(self)?)
        })
    }

    /// As [`Tensor::distribute`], but the local part may share memory with `self` if this rank keeps the whole tensor.
    pub(super) fn spread_over(&self, mesh: &Mesh, placements: &[Placement]) -> Result<Self> {
        self.readable()?;
        Self::of_local(mesh.all.enter(self)?, self.dims(), mesh, &mesh.replicated())?
            .resharded(placements)
    }

    /// Returns this tensor, or a copy if it shares memory with `source`, so that writing one leaves the other alone.
    pub(super) fn apart_from(self, source: &Self) -> Result<Self> {
        if self.is_shared_with(source) { self.copy() } else { Ok(self) }
    }

    /// Makes a distributed tensor of shape `dims`, with `local` as this rank's part. The two share their memory.
    ///
    /// If several ranks hold the same part, the gradient of each rank's `local` is only one term of the true gradient.
    /// A backward pass fails if such a term would reach a dense parameter. For that case use [`Tensor::distribute`],
    /// whose backward pass sums the terms over the ranks.
    pub fn from_local(
        local: &Self,
        dims: &[usize],
        mesh: &Mesh,
        placements: &[Placement],
    ) -> Result<Self> {
        in_op("from_local", || {
            local.readable().map_err(|error| error.in_argument("local"))?;
            Self::of_local(local.clone(), dims, mesh, placements)
        })
    }

    /// Divides this tensor among its ranks as `placements` say. If they are unchanged, the result shares its memory.
    pub fn reshard(&self, placements: &[Placement]) -> Result<Self> {
        in_op("reshard", || self.resharded(placements))
    }

    /// The whole value, as a new dense tensor on every rank. A tensor that is not distributed stays as it is.
    pub fn gathered(&self) -> Result<Self> {
        let Some(mesh) = self.mesh() else { return Ok(self.clone()) };
        in_op("gathered", || {
            let whole = mesh.all.leave(self.resharded(&mesh.replicated())?.value_part())?;
            whole.apart_from(self.value_part())
        })
    }

    pub(super) fn of_local(
        local: Self,
        dims: &[usize],
        mesh: &Mesh,
        placements: &[Placement],
    ) -> Result<Self> {
        check_placements(mesh, placements, dims.len())?;
        let (expected, found) = (Position::own(mesh)?.local_dims(dims, placements), local.dims());
        let fits = *expected == *found;
        ensure!(fits, "local", "this rank holds shape {expected:?} of {dims:?}, found {found:?}");
        let distribution = Distribution { mesh: mesh.clone(), placements: placements.to_vec() };
        Self::distributed_from(local, dims, distribution, &SpmdDispatch)
    }

    pub(super) fn resharded(&self, placements: &[Placement]) -> Result<Self> {
        let Distribution { mesh, placements: own } = self.as_distributed()?;
        check_placements(mesh, placements, self.rank())?;
        self.report_replicas()?;
        let (position, local) = (Position::own(mesh)?, self.value_part());
        let local = computing_results(|| reshard(position, local, self.dims(), own, placements))?;
        Self::of_local(local, self.dims(), mesh, placements)
    }

    /// Tells this thread's tapes which ranks hold a copy of this rank's part. Each copy gets one term of the gradient,
    /// and a backward pass checks that those are summed exactly once. Every op gets here, as it reshards its inputs.
    fn report_replicas(&self) -> Result<()> {
        if !intercept::is_active(Role::Tape) {
            return Ok(());
        }
        let Distribution { mesh, placements } = self.as_distributed()?;
        for (axis, &placement) in placements.iter().enumerate() {
            if placement == Placement::Replicate && mesh.dims()[axis] > 1 {
                let group = mesh.group(axis)?;
                intercept::notify(|it| it.on_replica(self.value_part(), &group));
            }
        }
        Ok(())
    }

    /// Builds this distributed tensor's gradient from `gradient`, that of the local part. Ranks that hold copies
    /// (`Replicate`) each have a term of it, and those are summed. Ranks that hold terms (`Partial`) each have it all.
    pub(crate) fn gradient_from_local(&self, gradient: Self) -> Result<Self> {
        let Distribution { mesh, placements } = self.as_distributed()?;
        let dual = |&placement| match placement {
            Placement::Replicate => Placement::Partial,
            Placement::Partial => Placement::Replicate,
            shard @ Placement::Shard(_) => shard,
        };
        let duals: Vec<_> = placements.iter().map(dual).collect();
        Self::of_local(gradient, self.dims(), mesh, &duals)?.resharded(placements)
    }
}

fn check_placements(mesh: &Mesh, placements: &[Placement], rank: usize) -> Result<()> {
    let (axes, found) = (mesh.dims().len(), placements.len());
    let fit = found == axes;
    ensure!(fit, "placements", "expected one for each of the mesh's {axes} axes, found {found}");
    let fit = placements.iter().all(|it| !matches!(*it, Placement::Shard(dim) if dim >= rank));
    ensure!(fit, "placements", "{placements:?} names a dim that a tensor of rank {rank} lacks");
    Ok(())
}
