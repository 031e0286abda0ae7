//! Runs an op on distributed tensors: it reshards them as the op's rule asks, and calls it on the local parts.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::iter::zip;

use super::{Mesh, Placement, Sharding};
use crate::dispatch::rows::{element_dims, ports};
use crate::dispatch::{Call, check_fits};
use crate::error::{Error, Result};
use crate::intercept::{self, Function, Interceptor, Next, NextCall, Role};
use crate::kernel::erased::Kernel;
use crate::kernel::erased::{Arguments, Group, Groups};
use crate::math::Role as RowRole;
use crate::meta::Meta;
use crate::shape::{Dims, broadcast};
use crate::tensor::{Kind, Tensor};

/// The interceptor that every distributed tensor carries. It never calls `next`. It makes new calls on this rank's
/// local parts instead, and the thread's interceptors see those calls.
pub(super) struct SpmdDispatch;

impl Interceptor for SpmdDispatch {
    fn call(&self, call: &Call<'_>, _: NextCall<'_>) -> Result<Groups<Tensor>> {
        run_call(call)
    }

    /// Runs a `#[function]` op on every rank with the whole of each input, since it has no sharding rule. It gets
    /// copies, so that if it writes an input, the caller's tensor does not change.
    fn function(&self, call: &Function<'_>, _: Next<'_, Groups<Tensor>>) -> Result<Groups<Tensor>> {
        let mesh = common_mesh(call.inputs.iter().flat_map(Group::items))?;
        let whole = |tensor: &Tensor| {
            local_part(tensor, mesh, &mesh.replicated())?.apart_from(tensor.value_part())
        };
        let inputs = call.inputs.iter().map(|group| group.as_ref().try_map(whole));
        let results = Function { inputs: &inputs.collect::<Result<Vec<_>>>()?, ..*call }.run()?;
        results.into_iter().map(|group| group.try_map(|it| replicated(it, mesh, true))).collect()
    }
}

fn run_call(call: &Call<'_>) -> Result<Groups<Tensor>> {
    let given = call.inputs();
    let tensors: Vec<_> = given.iter().flat_map(Group::items).copied().collect();
    let mesh = common_mesh(tensors.iter().copied())?;
    // The call is checked with the global shapes, so that all ranks refuse it or none does.
    let (metas, kernel) = call.infer()?;
    let outputs: Vec<_> = metas.iter().flat_map(Group::items).collect();
    let can_split = !call.op.is_random && tensors.iter().all(|tensor| can_spread(tensor));
    let sharding = match call.op.spmd_rule {
        _ if !can_split => None,
        Some(rule) => {
            let inputs: Vec<_> =
                given.iter().map(|group| group.as_ref().map(|it| it.meta().clone())).collect();
            Some(rule(Arguments::new(&inputs, &call.attrs.iter().collect::<Vec<_>>()))?)
        }
        None if kernel.is_elementwise() => elementwise(&tensors, outputs[0]),
        None => rows(call, kernel)?,
    };
    let split = Split::choose(mesh, sharding, &tensors, &outputs)?;

    let mut position = 0..;
    let locals = given.iter().enumerate().map(|(index, group)| {
        let local = |tensor: &&Tensor| {
            let local = local_part(tensor, mesh, &split.of_input(position.next().unwrap_or(0)))?;
            // A tape may save this input for the backward pass, so pass a copy if the call's result will overwrite it.
            let mut targets = call.overwrites().iter().flat_map(|pair| given[pair.0].items());
            let is_lost = intercept::is_active(Role::Tape)
                && targets.any(|it| it.value_part().is_shared_with(&local));
            if is_lost { local.copy() } else { Ok(local) }
        };
        group.as_ref().try_map(local).map_err(call.blame(index))
    });
    let locals = locals.collect::<Result<Vec<_>>>()?;
    let results = call.out_of_place().with_inputs(&locals, |local| local.run())?.into_groups();

    let (share, mut metas) = (split.share_of_mean(&tensors, &locals), outputs.iter());
    let is_split = split.labels.iter().any(Option::is_some);
    let mut spread = |local: Tensor| {
        let Some(meta) = metas.next().filter(|_| is_split) else {
            return replicated(local, mesh, call.op.is_random);
        };
        Tensor::of_local(weighted(local, share)?, meta.dims(), mesh, &split.of_outputs())
    };
    let results = results.into_iter().map(|group| group.try_map(&mut spread));
    write_back(call, &given, results.collect::<Result<_>>()?)
}

fn common_mesh<'a>(tensors: impl Iterator<Item = &'a Tensor>) -> Result<&'a Mesh> {
    let mut meshes = tensors.filter_map(Tensor::mesh);
    let mesh = meshes.next().expect("some tensor is distributed");
    let Some(other) = meshes.find(|&other| other != mesh) else { return Ok(mesh) };
    Err(Error::invalid(format!("its inputs are on two meshes: {mesh:?} and {other:?}")))
}

fn can_spread(tensor: &Tensor) -> bool {
    tensor.is_initialized() && matches!(tensor.kind(), Kind::Dense | Kind::Distributed)
}

/// Reshards `tensor` to `placements`, and returns this rank's part. A dense tensor counts as the same on all ranks.
fn local_part(tensor: &Tensor, mesh: &Mesh, placements: &[Placement]) -> Result<Tensor> {
    match tensor.kind() {
        Kind::Distributed => tensor.resharded(placements)?.local(),
        _ if can_spread(tensor) => tensor.spread_over(mesh, placements)?.local(),
        _ => Ok(tensor.clone()),
    }
}

/// Wraps `local` as a distributed tensor that every rank holds whole. If the ranks' values `may_differ`, as random ones
/// do, all take the first rank's.
fn replicated(local: Tensor, mesh: &Mesh, may_differ: bool) -> Result<Tensor> {
    if !can_spread(&local) {
        return Ok(local);
    }
    let agreed =
        if may_differ { mesh.all.broadcast(&local, mesh.ranks()[0])? } else { local.clone() };
    Tensor::of_local(agreed, local.dims(), mesh, &mesh.replicated())
}

/// Builds the sharding rule of an element-wise op, in which dims that broadcast together share a label. Returns `None`
/// if `output` does not have the shape that the inputs broadcast to.
fn elementwise(inputs: &[&Tensor], output: &Meta) -> Option<Sharding> {
    let dims = inputs.iter().try_fold(Dims::new(), |dims, it| broadcast(&dims, it.dims()).ok())?;
    let rank = dims.len();
    let add = |sharding: Sharding, it: &&Tensor| sharding.input(rank - it.rank()..rank);
    (*dims == *output.dims()).then(|| inputs.iter().fold(Sharding::new(0..rank), add))
}

/// Builds the sharding rule of an op with a row kernel: the ranks may divide the rows among them, but no row.
fn rows(call: &Call<'_>, chosen: &Kernel) -> Result<Option<Sharding>> {
    let given = call.inputs();
    let kernel = chosen.dtype.and_then(|dtype| call.op.generated_kernel(dtype));
    let takes_all = call.op.kernel_inputs().into_iter().eq(0..given.len());
    let Some(kernel) = kernel.filter(|_| takes_all) else { return Ok(None) };
    let dims: Vec<_> = given.iter().map(|group| group.as_ref().map(|it| it.dims())).collect();
    let Some(axes) = call.op.kernel_row_axes(kernel, call.attrs, &dims)? else { return Ok(None) };
    let rank = element_dims(ports(kernel, &dims), Some(axes))?.len();
    let labels = |role: RowRole| -> Vec<_> {
        let all = (0..rank).map(|axis| (!axes.contains(axis, rank)).then_some(axis));
        match role {
            RowRole::Element => all.collect(),
            RowRole::Column => vec![None],
            RowRole::Row => all.filter(|label| label.is_some() || axes.are_kept()).collect(),
        }
    };
    // All outputs share one list of labels, of which a shorter output has the first.
    let outputs: Vec<_> = kernel.outputs.iter().map(|it| labels(it.port().role)).collect();
    let longest = outputs.iter().max_by_key(|labels| labels.len());
    let longest = longest.filter(|longest| outputs.iter().all(|it| longest.starts_with(it)));
    Ok(longest.map(|output| {
        ports(kernel, &dims).fold(Sharding::new(output.clone()), |sharding, (port, dims)| {
            let labels = labels(port.role);
            sharding.input(labels[labels.len().saturating_sub(dims.len())..].to_vec())
        })
    }))
}

/// How one call is divided among ranks. `sharding` labels the tensors' dims as `einsum` does, and `labels` has, for
/// each axis of the mesh of ranks, the label of the dims that are split along it, if any.
struct Split {
    sharding: Sharding,
    labels: Vec<Option<usize>>,
}

impl Split {
    /// Chooses which label to split along each mesh axis. It follows the largest input that is already sharded along
    /// that axis, so that this input need not be sent between ranks.
    fn choose(
        mesh: &Mesh,
        sharding: Option<Sharding>,
        inputs: &[&Tensor],
        outputs: &[&Meta],
    ) -> Result<Self> {
        let sharding = sharding.map(|it| without_broadcasts(it, inputs, outputs));
        let sharding = sharding.transpose()?.unwrap_or_default();
        let label = |axis: usize| {
            let candidates = zip(inputs, &sharding.inputs).filter_map(|(input, (labels, _))| {
                let Placement::Shard(dim) = input.placements()?[axis] else { return None };
                Some((labels[dim].filter(|_| input.dims()[dim] > 0)?, input.numel()))
            });
            candidates.min_by_key(|it| Reverse(it.1)).map(|it| it.0)
        };
        Ok(Self { labels: (0..mesh.dims().len()).map(label).collect(), sharding })
    }

    fn of_input(&self, position: usize) -> Vec<Placement> {
        let placement = |label: &Option<usize>| match self.sharding.inputs.get(position) {
            Some((labels, _)) if let Some(dim) = dim_of(labels, *label) => Placement::Shard(dim),
            Some((_, true)) if self.is_summed(*label) => Placement::Partial,
            _ => Placement::Replicate,
        };
        self.labels.iter().map(placement).collect()
    }

    fn of_outputs(&self) -> Vec<Placement> {
        let placement = |&label: &Option<usize>| match dim_of(&self.sharding.output, label) {
            Some(dim) => Placement::Shard(dim),
            None if self.is_summed(label) => Placement::Partial,
            None => Placement::Replicate,
        };
        self.labels.iter().map(placement).collect()
    }

    fn is_summed(&self, label: Option<usize>) -> bool {
        label.is_some() && !self.sharding.output.contains(&label)
    }

    /// For an op that takes a mean, the fraction of the averaged elements that this rank holds. It is 1 for any other
    /// op.
    fn share_of_mean(&self, inputs: &[&Tensor], locals: &[Group<Tensor>]) -> f64 {
        let (mut shares, locals) = (BTreeMap::new(), locals.iter().flat_map(Group::items));
        for ((labels, _), (input, local)) in zip(&self.sharding.inputs, zip(inputs, locals)) {
            for (dim, label) in labels.iter().enumerate() {
                if self.sharding.is_mean && self.is_summed(*label) && self.labels.contains(label) {
                    shares.insert(label, local.dims()[dim] as f64 / input.dims()[dim] as f64);
                }
            }
        }
        shares.into_values().product()
    }
}

fn dim_of(labels: &[Option<usize>], label: Option<usize>) -> Option<usize> {
    label.and_then(|_| labels.iter().position(|&own| own == label))
}

/// Checks that a sharding rule has an `einsum`-style label, or `None`, for every dim of every tensor. It then removes
/// the label of each input dim that is broadcast from size 1, so that this dim is not split over the ranks.
fn without_broadcasts(
    mut sharding: Sharding,
    inputs: &[&Tensor],
    outputs: &[&Meta],
) -> Result<Sharding> {
    let fits = inputs.len() == sharding.inputs.len()
        && zip(inputs, &sharding.inputs).all(|(input, (labels, _))| input.rank() == labels.len())
        && outputs.iter().all(|output| {
            sharding
                .output
                .get(output.rank()..)
                .is_some_and(|rest| rest.iter().all(Option::is_none))
        });
    if !fits {
        let cause = format!("its `spmd_rule` does not label each dim of each tensor: {sharding:?}");
        return Err(Error::faulty(cause));
    }
    for (input, (labels, _)) in zip(inputs, &mut sharding.inputs) {
        for (&size, label) in zip(input.dims(), labels) {
            let is_larger = |dim: usize| outputs.iter().any(|output| output.dims()[dim] != 1);
            label.take_if(|label| {
                size == 1 && dim_of(&sharding.output, Some(*label)).is_some_and(is_larger)
            });
        }
    }
    Ok(sharding)
}

/// Scales this rank's mean by its share of the elements, so that the ranks' results add up to the whole mean. A rank
/// with no elements has a mean of NaN, which scaling would keep, so its mean is overwritten with 0.
fn weighted(mean: Tensor, share: f64) -> Result<Tensor> {
    match share {
        1.0 => Ok(mean),
        0.0 => mean.fill(0).map(|()| mean),
        _ => mean * share,
    }
}

/// For an in-place call, copies each result into its target, resharded to the placements that the target has.
fn write_back(
    call: &Call<'_>,
    inputs: &[Group<&Tensor>],
    mut results: Groups<Tensor>,
) -> Result<Groups<Tensor>> {
    let mut writes = Vec::new();
    for &(input, output) in call.overwrites() {
        for (&target, result) in zip(inputs[input].items(), results[output].items_mut()) {
            let local = target.value_part();
            check_fits(target, result.meta())
                .and_then(|()| local.writable())
                .map_err(call.blame(input))?;
            let source = match target.placements() {
                Some(placements) => result.resharded(placements)?.local()?,
                None => result.gathered()?,
            };
            writes.push((source, local));
            *result = target.clone();
        }
    }
    Tensor::copy_all(&writes.iter().map(|(source, target)| (source, *target)).collect::<Vec<_>>())?;
    Ok(results)
}
