//! Resolves which memory the kernel writes each output in.
//!
//! A kernel never sees an output that overlaps an input. In place, it writes the caller's memory
//! directly only where nothing else in the call touches that holder. Otherwise it writes new
//! memory that is then copied back, so the result is always as if the inputs were copied first.

use std::iter::zip;

use super::call::{Call, Position};
use super::choice::Choice;
use super::destination::{Destination, OutputAlias};
use super::executable::{Operand, Storage};
use super::inputs::{Inputs, Preparation};
use crate::error::Result;
use crate::kernel::erased::{Form, Group, Port, Requirement};
use crate::memory::{Access, Holder};
use crate::place::Place;
use crate::shape::{Layout, Strides, is_expanded, is_packed, memory_order, strides_without_gaps};
use crate::tensor::{Geometry, Kind, Tensor};

/// Where the kernel writes one output tensor, and where the result goes from there.
#[derive(Clone)]
pub(crate) struct OutputPlan {
    /// The index, in the spec, of the output that this tensor belongs to. The tensors of a list output share one.
    pub(crate) index: usize,
    /// The meta and strides of the memory that the kernel writes.
    pub(crate) geometry: Geometry,
    pub(crate) alias: OutputAlias,
    /// The input whose values are copied into the output before the kernel runs, if it takes the output as `InOut`.
    pub(crate) start: Option<Position>,
    /// The output's storage kind (dense or sparse), if the kernel decides its size and so allocates it.
    pub(crate) sized_by_kernel: Option<Kind>,
}

/// Plans each output's memory and strides, and marks in `inputs` those that an in-place kernel reads from its output.
pub(super) fn plan_outputs(
    call: &Call<'_>,
    choice: &Choice,
    destinations: Vec<Group<Destination>>,
    inputs: &mut Inputs,
) -> Vec<Group<OutputPlan>> {
    let mut all = Vec::new();
    for (&requirement, group) in zip(choice.kernel.outputs, &destinations) {
        all.extend(group.items().iter().map(|destination| (requirement, destination)));
    }
    let sharing = Sharing::of(call, inputs, all.iter().map(|it| it.1));
    let could_be_direct: Vec<_> = (all.iter())
        .map(|&(requirement, it)| {
            can_write_directly(call, choice, requirement, it, inputs, &sharing)
        })
        .collect();

    // A failed call must leave every target unchanged. If one output were written directly, and copying another to or
    // on a device then failed, the first write could not be undone. So the kernel writes targets directly only if the
    // call and its targets are on the CPU, or if no output has to be copied afterwards.
    let mut targets = all.iter().filter_map(|(_, it)| it.alias.target());
    let is_all_on_cpu = choice.home == Place::Cpu
        && targets.all(|position| call.at(position).location() == Some(Place::Cpu));
    let needs_no_delivery = choice.home == choice.workplace()
        && zip(&all, &could_be_direct).all(|((requirement, it), &is_direct)| {
            if it.alias.target().is_some() { is_direct } else { requirement.form != Form::Unsized }
        });

    let mut could_be_direct = could_be_direct.into_iter();
    let mut plan = |index: usize, Destination { meta, alias, start }| {
        let requirement = choice.kernel.outputs[index];
        let is_direct =
            could_be_direct.next() == Some(true) && (is_all_on_cpu || needs_no_delivery);
        let sized_by_kernel = (requirement.form == Form::Unsized).then_some(requirement.kind);
        let (geometry, alias, start) = match alias {
            OutputAlias::CopiedInto(position) if is_direct => {
                let target = call.at(position);
                mark_overwritten(call, inputs, target);
                let mut geometry = Geometry::of(target);
                geometry.meta = meta;
                (geometry, OutputAlias::Direct(position), None)
            }
            OutputAlias::View(_) => (Geometry::of_meta(meta), alias, None),
            _ => {
                let strides = strides_for(requirement, inputs, meta.dims());
                (Geometry::packed(meta, strides), alias, start)
            }
        };
        OutputPlan { index, geometry, alias, start, sized_by_kernel }
    };
    let groups = destinations.into_iter().enumerate();
    groups.map(|(index, group)| group.map(|destination| plan(index, destination))).collect()
}

/// Counts the arguments of a call that use each holder, to tell whether others share the memory of an in-place target.
/// It is a sorted list of holder ids, in which an id is repeated for each use.
struct Sharing(Vec<usize>);

impl Sharing {
    fn of<'d>(
        call: &Call<'_>,
        inputs: &Inputs,
        destinations: impl Iterator<Item = &'d Destination>,
    ) -> Self {
        // An output uses the input that it overwrites, or that gives it its initial values. Doing both is one use.
        let reused = destinations.filter_map(|it| it.alias.target().or(it.start));
        let tensors = inputs.reads().map(|it| it.tensor(call));
        let tensors = tensors.chain(reused.map(|position| call.at(position).value_part()));
        let mut ids: Vec<_> = tensors.map(|tensor| tensor.known_holder().id()).collect();
        ids.sort_unstable();
        Self(ids)
    }

    fn uses(&self, id: usize) -> usize {
        self.0.partition_point(|&it| it <= id) - self.0.partition_point(|&it| it < id)
    }
}

/// Whether the kernel may write an in-place output straight into the caller's tensor. A general kernel could fail
/// halfway and leave that tensor partly written, so it must opt in, by taking the output as `InOut`.
fn can_write_directly(
    call: &Call<'_>,
    choice: &Choice,
    requirement: Requirement,
    destination: &Destination,
    inputs: &Inputs,
    sharing: &Sharing,
) -> bool {
    let Some(target) = destination.alias.target().map(|it| call.at(it)) else { return false };
    let Some(holder) = target.holder() else { return false };
    if holder.place() != choice.workplace() || target.dtype() != destination.meta.dtype() {
        return false;
    }
    let other_uses = sharing.uses(holder.id()) - 1;
    if !choice.kernel.is_elementwise() {
        let fits = requirement.form == Form::UpdatedStrided || target.is_contiguous();
        return requirement.form.is_updated() && other_uses == 0 && fits;
    }
    choice.kernel.outputs.len() == 1
        && inputs.reads().filter(|input| input.is_alias_of(target, call)).count() == other_uses
        && is_packed(target.dims(), target.strides(), memory_order(target.strides()))
}

fn mark_overwritten(call: &Call<'_>, inputs: &mut Inputs, target: &Tensor) {
    for input in inputs.plans.iter_mut().filter(|input| input.is_alias_of(target, call)) {
        input.preparation = Preparation::Overwritten;
    }
}

/// The strides of a new output. They follow the layout that the kernel requires, or else the strides of an input, so
/// that a channels-last input gives a channels-last output.
fn strides_for(requirement: Requirement, inputs: &Inputs, dims: &[usize]) -> Strides {
    if let Some(layout) = requirement.layout() {
        return layout.strides(dims);
    }
    // A value for each row or for each column has no input to follow, and an updated output only its own.
    if requirement.port() != Port::ELEMENT || requirement.form.is_updated() {
        return Layout::RowMajor.strides(dims);
    }
    let mut peers = inputs.reads().map(|it| &it.geometry).filter(|it| it.meta.rank() == dims.len());
    let is_model = |peer: &&Geometry| peer.meta.dims() == dims && !is_expanded(dims, &peer.strides);
    match peers.clone().find(is_model) {
        Some(model) => strides_without_gaps(dims, &model.strides),
        None => (peers.next())
            .map_or(Layout::RowMajor, |peer| Layout::of(peer.meta.dims(), &peer.strides))
            .strides(dims),
    }
}

impl OutputPlan {
    /// Whether the output only needs allocating: its size is known, and it shares no input's memory or initial values.
    pub(super) fn is_new(&self) -> bool {
        matches!((self.alias, self.start, self.sized_by_kernel), (OutputAlias::None, None, None))
    }

    /// Checks the caller's tensor that this output overwrites, or takes its initial values from. Returns its holder and
    /// whether to lock that for writing or for reading, or `None` if the output uses no such tensor.
    pub(super) fn claim<'a>(&self, call: &Call<'a>) -> Result<Option<(&'a Holder, Access)>> {
        let claim = match (self.alias.target(), self.start) {
            (Some(at), _) => (at, call.at(at).value_part().writable(), Access::Write),
            (None, Some(at)) => (at, call.at(at).readable(), Access::Read),
            (None, None) => return Ok(None),
        };
        let (position, holder, access) = claim;
        Ok(Some((holder.map_err(call.blame(position.input))?, access)))
    }

    /// For a view or an in-place output, the tensor to return: the input at `position`, reshaped to the output's dims.
    pub(crate) fn seen_in(&self, call: &Call<'_>, position: Position) -> Result<Tensor> {
        let (tensor, dims) = (call.at(position), self.geometry.meta.dims());
        match self.alias {
            OutputAlias::Direct(_) | OutputAlias::CopiedInto(_) if tensor.dims() == dims => {
                Ok(tensor.clone())
            }
            _ => tensor.reshape_to(dims).map_err(call.blame(position.input)),
        }
    }

    pub(super) fn operand(&self, workplace: Place) -> Operand {
        let storage = match self.alias {
            OutputAlias::View(_) => Storage::None,
            _ if self.sized_by_kernel.is_some() => Storage::Unallocated,
            _ => Storage::in_place(workplace),
        };
        Operand { geometry: self.geometry.clone(), storage }
    }
}
