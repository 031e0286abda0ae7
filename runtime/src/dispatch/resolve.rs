//! Resolving: makes every decision about a call that does not depend on its tensors' addresses or values.

use std::sync::Arc;

use super::call::Call;
use super::choice::Choice;
use super::choose::{choose, dtype};
use super::destination::{OutputAlias, destinations};
use super::executable::{Code, Executable};
use super::infer::infer;
use super::inputs::{InputPlan, Inputs, Preparation};
use super::outputs::{OutputPlan, plan_outputs};
use super::policy::Policy;
use crate::device::Context;
use crate::error::Result;
use crate::kernel::erased::{Group, Groups};
use crate::place::Place;
use crate::profile::{self, Conversion, Fallback};
use crate::tensor::InlineGeometry;

pub(super) const MOST_PLAIN_INPUTS: usize = 4;

/// All that is decided before a call runs: its kernel, each input's conversion, and each output's meta, strides and
/// memory. It holds no tensor, and serves every call with the same [signature](super::signature).
pub(crate) struct Resolved {
    pub(crate) executable: Arc<Executable>,
    /// The dense tensors whose elements the kernel reads, in the kernel's order.
    pub(super) reads: Vec<InputPlan>,
    /// The plan of every output tensor, in order, with list outputs flattened.
    pub(crate) outputs: Vec<OutputPlan>,
    /// The geometry of the only output, if the fast path `bind_plain` applies. That needs a few CPU inputs which are not
    /// converted, and one new CPU output of low rank.
    pub(super) plain_output: Option<InlineGeometry>,
    /// Whether binding must first convert an input, wait for a pinned one, or give an `InOut` output its first values.
    pub(super) stages_operands: bool,
    /// Whether some output has to be checked or copied after the kernel has written it.
    pub(super) delivers_outputs: bool,
    conversions: Vec<Conversion>,
    fallback: Option<Fallback>,
    /// The call's device, and whether it accepted the op's plain CPU kernel. If that changes, this entry is stale.
    runs_reference: Option<(&'static Context, bool)>,
}

impl Resolved {
    /// Resolves `call`. Any error that its shapes, dtypes, places and attributes can cause is reported here.
    pub(super) fn new(call: &Call<'_>, policy: Policy) -> Result<Self> {
        let choice = choose(call, policy)?;
        let destinations = destinations(call, &choice, infer(call, choice.kernel)?)?;
        let mut inputs = Inputs::plan(call, &choice)?;
        let outputs = plan_outputs(call, &choice, destinations, &mut inputs);

        let flat_outputs: Vec<_> = outputs.iter().flat_map(Group::items).cloned().collect();
        let code = has_work(&choice, &flat_outputs).then_some(Code::Kernel(call.op));
        let output_operands =
            outputs.iter().map(|group| group.as_ref().map(|it| it.operand(choice.workplace())));
        let executable = Executable::new(
            call.op.name,
            choice,
            code,
            call.attrs,
            inputs.operands(),
            output_operands.collect(),
        )?;

        let is_staged = |input: &InputPlan| {
            matches!(
                input.preparation,
                Preparation::Convert(_) | Preparation::Borrow(Place::Pinned)
            )
        };
        let is_delivered = |output: &OutputPlan| {
            matches!(output.alias, OutputAlias::CopiedInto(_)) || output.sized_by_kernel.is_some()
        };
        let reads: Vec<_> = inputs.reads().cloned().collect();
        let borrows_all = choice.home == Place::Cpu
            && reads.len() <= MOST_PLAIN_INPUTS
            && reads.iter().all(|input| matches!(input.preparation, Preparation::BorrowCpu));
        let plain_output = match &outputs[..] {
            [Group::One(output)] if borrows_all && output.is_new() => {
                InlineGeometry::new(&output.geometry)
            }
            _ => None,
        };
        let fallback = || Fallback { op: call.op.name, place: choice.home, dtype: dtype(call) };
        let device = (!choice.home.is_host()).then(|| Context::of(choice.home)).transpose()?;
        Ok(Self {
            executable: Arc::new(executable),
            plain_output,
            stages_operands: reads.iter().any(is_staged)
                || flat_outputs.iter().any(|it| it.start.is_some()),
            delivers_outputs: choice.home != choice.workplace()
                || flat_outputs.iter().any(is_delivered),
            outputs: flat_outputs,
            reads,
            conversions: inputs.conversions,
            fallback: choice.falls_back().then(fallback),
            runs_reference: device.map(|it| (it, it.driver.runs_reference(choice.name.as_str()))),
        })
    }

    #[inline]
    pub(crate) fn choice(&self) -> &Choice {
        &self.executable.choice
    }

    /// Whether this cache entry is still valid. A device may start or stop accepting the op's reference (plain CPU)
    /// kernel while the program runs. Another kernel might then be chosen, so the call must be resolved again.
    #[inline]
    pub(super) fn is_current(&self) -> bool {
        self.runs_reference.is_none_or(|(device, answer)| {
            device.driver.runs_reference(self.choice().name.as_str()) == answer
        })
    }

    /// Checks what a signature leaves open: that each tensor fits its holder, and that each target may be written.
    pub(crate) fn check_tensors(&self, call: &Call<'_>) -> Result<()> {
        self.outputs.iter().try_for_each(|output| output.claim(call).map(drop))?;
        self.reads.iter().try_for_each(|input| input.claim(call).map(drop))
    }

    /// Tells the profiler and the log which inputs the call converts, and whether it falls back to the CPU.
    pub(crate) fn report(&self) {
        for conversion in &self.conversions {
            profile::note(|| conversion.clone());
        }
        if let Some(fallback) = self.fallback {
            profile::note_fallback(fallback);
        }
    }

    /// Regroups a flat list, one item for each of [`Resolved::outputs`], into the op's single, list or absent outputs.
    pub(crate) fn grouped<T>(&self, items: impl IntoIterator<Item = T>) -> Groups<T> {
        let mut items = items.into_iter();
        let mut next = |_| items.next().expect("there is an item for each output");
        self.executable.outputs.iter().map(|group| group.as_ref().map(&mut next)).collect()
    }
}

/// Whether the kernel must run. One that decides an output's size always does. Any other is skipped if all outputs
/// are empty, unless it is a general kernel that asks to run even then.
fn has_work(choice: &Choice, outputs: &[OutputPlan]) -> bool {
    let runs_when_empty = choice.kernel.runs_when_empty && !choice.kernel.is_generated();
    let has_elements = outputs.iter().any(|output| output.geometry.meta.numel() > 0);
    outputs.iter().any(|output| output.sized_by_kernel.is_some()) || runs_when_empty || has_elements
}
