//! An op under test, and the running of one of its kernels.

use std::cmp::Reverse;
use std::fmt;
use std::iter::zip;
use std::ptr;

use opwright_runtime::cpu::parallel;
use opwright_runtime::dispatch::{Op, PlaceSelector};
use opwright_runtime::graph::Fusion;
use opwright_runtime::kernel::Tier;
use opwright_runtime::kernel::erased::{
    Arguments, Attr, Group, Groups, Kernel, KernelName, Requirement, Site,
};
use opwright_runtime::{
    Cause, DType, Family, Place, Result, Tensor, catching_panics, device, random,
};

use crate::graphs;
use crate::inputs::{Case, Sample, map_groups};
use crate::kernel_override::KernelOverride;
use crate::runner::{Fault, Outcome, bail};
use crate::staging::{dense_on_cpu, stage, write_back};

/// Calls an op's typed function with all of its arguments, and gives the visible outputs.
pub type TypedCall = fn(Arguments<'_, Tensor>) -> Result<Groups<Tensor>>;

/// An op, as generated tests see it.
#[derive(Debug, Default)]
pub struct OpUnderTest {
    /// The op's name.
    pub name: &'static str,
    /// The names of the op's inputs.
    pub inputs: &'static [&'static str],
    /// The names of the op's attributes.
    pub attrs: &'static [&'static str],
    /// The names of the op's outputs. An op without a kernel lists only the visible ones.
    pub outputs: &'static [&'static str],
    /// The op's descriptor, if the op has a kernel.
    pub op: Option<&'static Op>,
    /// The pattern under the key `fuses`, if there is one.
    pub fusion: Option<&'static Fusion>,
    /// Whether the op has the key `backward`.
    pub has_backward: bool,
    /// The inputs that the backward op gives no gradient for.
    pub constant_inputs: &'static [usize],
    /// The visible outputs whose gradients the backward op does not take.
    pub constant_outputs: &'static [usize],
    /// The plain call, unless the op works only in place.
    pub call: Option<TypedCall>,
    /// The in-place call, if there is one.
    pub call_in_place: Option<TypedCall>,
    /// The key `inplace`, as pairs of an input and an output.
    pub inplace: &'static [(usize, usize)],
    /// The inputs that a `view` output shares, and so may write.
    pub viewed: &'static [usize],
    /// The inputs under `skip_transform`.
    pub skipped: &'static [usize],
    /// The samples of the spec.
    pub samples: Vec<Sample>,
}

/// A kernel, if the op has any, and the dtype and place that it is tried in.
#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    /// The entry of `kernel.func` that the kernel implements.
    pub(super) name: Option<&'static KernelName>,
    pub(super) kernel: Option<&'static Kernel>,
    pub(super) dtype: DType,
    pub(super) place: Place,
}

impl Candidate {
    /// Whether the candidate's place has code of its own for the kernel, and does not run the CPU's.
    pub(super) fn is_own_kernel(&self) -> bool {
        self.kernel.map_or(self.place == Place::Cpu, |kernel| {
            kernel.is_written_for(self.place)
                || kernel.is_elementwise() && device::runs_formulas(self.place)
                || kernel.has_rows() && device::runs_rows(self.place)
        })
    }

    pub(super) fn has_kernel_of(&self, other: &Self) -> bool {
        self.kernel.map(ptr::from_ref) == other.kernel.map(ptr::from_ref)
    }

    pub(super) fn is_reference(&self) -> bool {
        self.place == Place::Cpu && self.kernel.is_none_or(|kernel| kernel.tier == Tier::Reference)
    }
}

fn is_cpu_reference(kernel: &Kernel) -> bool {
    kernel.place == "cpu" && kernel.tier == Tier::Reference
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kernel {
            Some(kernel) => write!(f, "the {} kernel {}", self.dtype, kernel.origin)?,
            None => write!(f, "{}", self.dtype)?,
        }
        if self.place == Place::Cpu { Ok(()) } else { write!(f, " on {}", self.place) }
    }
}

/// All that decides one run of the op, apart from the arguments.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub(super) candidate: Candidate,
    pub(super) call: TypedCall,
    pub(super) poison: u8,
    pub(super) form: Form,
}

/// How the op is run.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Form {
    /// If set, the op runs in a graph that has at most this many inputs, and the other tensors as constants.
    pub(super) compiled: Option<usize>,
    /// Whether the calls under `fuses` run in place of the op.
    pub(super) is_unfused: bool,
}

impl OpUnderTest {
    /// An op whose test can only say that it lacks samples.
    pub fn without_samples(name: &'static str) -> Self {
        Self { name, ..Self::default() }
    }

    /// Lists the candidates at `place`. Reference kernels and wide dtypes come first, since the others are compared
    /// with them, so a fault is reported where it lies.
    pub(super) fn candidates(&self, place: Place) -> Result<Vec<Candidate>> {
        let mut kernels = if self.op.is_some() { Vec::new() } else { vec![(None, None)] };
        for name in self.op.into_iter().flat_map(Op::kernel_names) {
            let serves = |it: &&&Kernel| it.is_written_for(place) || is_cpu_reference(it);
            let serving = name.kernels(None)?.iter().filter(serves);
            kernels.extend(serving.map(|&it| (Some(name), Some(it))));
        }
        let mut candidates = Vec::new();
        for (name, kernel) in kernels {
            let dtypes = DType::ALL.into_iter().filter(|&dtype| {
                kernel.and_then(|kernel| kernel.dtype).is_none_or(|key| key == dtype)
            });
            candidates.extend(dtypes.map(|dtype| Candidate { name, kernel, dtype, place }));
        }
        candidates.retain(|candidate| self.op.is_none_or(|op| op.can_choose(candidate.dtype)));
        candidates.sort_by_key(|it| {
            (!it.is_reference(), it.dtype.family() != Family::Float, Reverse(it.dtype))
        });
        Ok(candidates)
    }

    /// The reference kernel of the same entry as `candidate` for `dtype`, if there is one.
    pub(super) fn reference(&self, candidate: Candidate, dtype: DType) -> Option<Candidate> {
        let is_reference = |kernel: &&Kernel| is_cpu_reference(kernel);
        let kernel = match candidate.name {
            Some(name) => Some(name.kernels(Some(dtype)).ok()?.iter().copied().find(is_reference)?),
            None => None,
        };
        let reference = Candidate { kernel, dtype, place: Place::Cpu, ..candidate };
        self.op.is_none_or(|op| op.can_choose(dtype)).then_some(reference)
    }

    /// What the candidate's kernel requires of input `index`, or `None` if the kernel does not take that input.
    pub(super) fn requirement(&self, candidate: Candidate, index: usize) -> Option<Requirement> {
        self.op?.requirement(candidate.kernel?, index)
    }

    /// The dtype that `candidate` takes input `index` in.
    pub(super) fn dtype_of_input(&self, candidate: Candidate, index: usize) -> DType {
        self.requirement(candidate, index).and_then(|it| it.dtype).unwrap_or(candidate.dtype)
    }

    /// Runs the op once, and returns its outputs as dense tensors on the CPU. What the op writes to an input is
    /// copied back into `case`.
    pub(super) fn run(&self, run: Run, case: &Case) -> Result<Outcome, Fault> {
        match catching_panics("it", || Ok(self.run_staged(run, case))) {
            Ok(Err(error)) if matches!(error.cause(), Cause::Faulty(_) | Cause::Device { .. }) => {
                Err(error.into())
            }
            Ok(outcome) => Ok(outcome.map_err(|error| error.to_string())),
            Err(panic) => bail!(
                "{panic}\nthe shape rule should refuse what the kernel cannot take, and give the shape that it writes"
            ),
        }
    }

    fn run_staged(&self, run: Run, case: &Case) -> Result<Groups<Tensor>> {
        let place = if self.can_choose_place(case) { run.candidate.place } else { Place::Cpu };
        let staged = map_groups(&case.inputs, |index, input| {
            let site = self.requirement(run.candidate, index).map(|it| it.site);
            stage(input, if site == Some(Site::Host) { Place::Cpu } else { place })
        })?;

        let call = |inputs: &[Group<Tensor>]| match self.fusion.filter(|_| run.form.is_unfused) {
            Some(fusion) => fusion.evaluate(inputs, &case.attrs),
            None => self.call(run, inputs, &case.attrs),
        };
        let in_its_form = || {
            run.form
                .compiled
                .map_or_else(|| call(&staged), |given| graphs::compiled(&staged, given, call))
        };
        // Every run draws the same random numbers.
        let queued = random::with_seed(0, || parallel::with_tiny_tasks(in_its_form));
        let was_accepted = queued.is_ok();
        let outputs = queued.and_then(|outputs| {
            let mut places = outputs.iter().flat_map(Group::items).filter_map(|it| it.place().ok());
            if let Some(found) =
                places.find(|&found| self.op.is_some() && !place.is_host() && found != place)
            {
                let fault = format!("an output is on {found}, not on {place}");
                return Err(Cause::Faulty(fault).into());
            }
            outputs.into_iter().map(|group| group.try_map(|output| dense_on_cpu(&output))).collect()
        });
        // A queued kernel that fails on one bad index may already have written its target at the good ones. Such a
        // target is not copied back, or the checks would report a changed input.
        let has_failed_late = was_accepted && outputs.is_err();
        let is_target = |it: &Tensor| {
            it.values().as_ref().unwrap_or(it).holder().is_some_and(|it| it.version() > 0)
        };
        zip(staged.iter().flat_map(Group::items), case.all_inputs())
            .filter(|(staged, _)| !(has_failed_late && is_target(staged)))
            .try_for_each(|(staged, input)| write_back(staged, &input.tensor))?;
        outputs
    }

    /// Whether some argument of the case has a say in the place of the call.
    fn can_choose_place(&self, case: &Case) -> bool {
        let mut present =
            (0..case.inputs.len()).filter(|&index| !case.inputs[index].items().is_empty());
        self.op.is_some_and(|op| !op.place_selectors().is_empty())
            || present.any(|index| !self.skipped.contains(&index))
    }

    fn call(
        &self,
        run: Run,
        inputs: &[Group<Tensor>],
        attrs: &[Attr<'static>],
    ) -> Result<Groups<Tensor>> {
        // Where an attribute chooses the kernel's dtype or place, it must choose the candidate's.
        let Candidate { kernel, dtype, place, .. } = run.candidate;
        let (dtype, place_attr) = (Attr::from(dtype), Attr::from(place));
        let mut attrs: Vec<_> = attrs.iter().collect();
        if let Some(index) = self.op.and_then(Op::dtype_attr)
            && kernel.is_none_or(|kernel| kernel.dtype.is_some())
        {
            attrs[index] = &dtype;
        }
        for selector in self.op.map_or(&[][..], Op::place_selectors) {
            if let PlaceSelector::Attr(index) = *selector {
                attrs[index] = &place_attr;
            }
        }

        let call = || (run.call)(Arguments::new(inputs, &attrs));
        let Some((op, kernel)) = self.op.zip(kernel) else { return call() };
        let (visible, all) = KernelOverride::run(op, kernel, run.poison, call);
        visible.map(|visible| all.unwrap_or(visible))
    }
}
