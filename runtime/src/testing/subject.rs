//! An op under test, and the running of one of its kernels.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use super::inputs::Sample;
use crate::cpu::parallel;
use crate::dispatch::{Op, Trial};
use crate::dtype::{DType, Family};
use crate::error::{Cause, Result};
use crate::kernel::Tier;
use crate::kernel::erased::{Arguments, Attr, Group, Groups, Kernel};
use crate::random;
use crate::tensor::Tensor;

/// Calls an op's typed function with all of its arguments, and gives the visible outputs.
pub type TypedCall = fn(Arguments<'_, Tensor>) -> Result<Groups<Tensor>>;

/// An op, as generated tests see it.
#[derive(Debug, Default)]
pub struct Subject {
    /// The op's name.
    pub name: &'static str,
    /// The names of its inputs.
    pub inputs: &'static [&'static str],
    /// The names of its attributes.
    pub attrs: &'static [&'static str],
    /// The names of its outputs: for an op without a kernel, only the visible ones.
    pub outputs: &'static [&'static str],
    /// Its descriptor, if it has a kernel.
    pub op: Option<&'static Op>,
    /// The plain call, unless the op works only in place.
    pub call: Option<TypedCall>,
    /// The in-place call, if there is one.
    pub call_in_place: Option<TypedCall>,
    /// `inplace`, as pairs of an input and an output.
    pub inplace: &'static [(usize, usize)],
    /// The inputs that a `view` output shares, and so may write.
    pub viewed: &'static [usize],
    /// The inputs under `skip_transform`.
    pub skipped: &'static [usize],
    /// The samples of the spec.
    pub samples: Vec<Sample>,
}

/// A kernel, if the op has any, and the dtype that it is tried in.
#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    pub(super) kernel: Option<&'static Kernel>,
    pub(super) dtype: DType,
}

impl Candidate {
    pub(super) fn has_kernel_of(&self, other: &Self) -> bool {
        self.kernel.map(ptr::from_ref) == other.kernel.map(ptr::from_ref)
    }

    pub(super) fn is_reference(&self) -> bool {
        self.kernel.is_none_or(|kernel| kernel.tier == Tier::Reference)
    }
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kernel {
            Some(kernel) => write!(f, "the {} kernel {}", self.dtype, kernel.origin),
            None => write!(f, "{}", self.dtype),
        }
    }
}

/// Why a run gave no outputs.
pub(super) enum Stop {
    Refused(String),
    Faulty(String),
    Panicked(String),
}

/// One run, apart from its arguments.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub(super) candidate: Candidate,
    pub(super) call: TypedCall,
    pub(super) poison: u8,
}

impl Subject {
    /// An op whose test can only say that it lacks samples.
    pub fn without_samples(name: &'static str) -> Self {
        Self { name, ..Self::default() }
    }

    /// The reference kernels first, the widest dtype first, so that a fault is blamed on its source.
    pub(super) fn candidates(&self) -> Result<Vec<Candidate>> {
        let kernels: Vec<_> = match self.op.and_then(Op::kernel_name) {
            Some(name) => name
                .kernels(None)?
                .iter()
                .copied()
                .filter(|kernel| kernel.place == "cpu")
                .map(Some)
                .collect(),
            None => vec![None],
        };
        let mut candidates = Vec::new();
        for kernel in kernels {
            let dtypes = DType::ALL.into_iter().filter(|&dtype| {
                kernel.and_then(|kernel| kernel.dtype).is_none_or(|key| key == dtype)
            });
            candidates.extend(dtypes.map(|dtype| Candidate { kernel, dtype }));
        }
        candidates.retain(|candidate| self.op.is_none_or(|op| op.can_choose(candidate.dtype)));
        candidates.sort_by_key(|candidate| {
            (
                !candidate.is_reference(),
                candidate.dtype.family() != Family::Float,
                std::cmp::Reverse(candidate.dtype),
            )
        });
        Ok(candidates)
    }

    /// The reference kernel for `dtype`, if there is one.
    pub(super) fn reference(&self, dtype: DType) -> Option<Candidate> {
        self.candidates()
            .ok()?
            .into_iter()
            .find(|candidate| candidate.dtype == dtype && candidate.is_reference())
    }

    /// The dtype that `candidate` takes input `index` in.
    pub(super) fn dtype_of_input(&self, candidate: Candidate, index: usize) -> DType {
        let needed =
            self.op.zip(candidate.kernel).and_then(|(op, kernel)| op.needed_dtype(kernel, index));
        needed.unwrap_or(candidate.dtype)
    }

    /// Every run draws the same random numbers.
    pub(super) fn run(
        &self,
        run: Run,
        inputs: &[Group<Tensor>],
        attrs: &[Attr<'static>],
    ) -> Result<Groups<Tensor>, Stop> {
        // Where an attribute chooses the kernel's dtype, it must choose the candidate's.
        let dtype = Attr::DType(Some(run.candidate.dtype));
        let selector = self
            .op
            .and_then(Op::dtype_attr)
            .filter(|_| run.candidate.kernel.is_some_and(|kernel| kernel.dtype.is_some()));
        let attrs: Vec<_> = attrs
            .iter()
            .enumerate()
            .map(|(index, attr)| if Some(index) == selector { &dtype } else { attr })
            .collect();

        let call = || {
            random::with_seed(0, || {
                parallel::with_tiny_tasks(|| (run.call)(Arguments::new(inputs, &attrs)))
            })
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| match self.op.zip(run.candidate.kernel) {
            Some((op, kernel)) => {
                let (visible, all) = Trial { op, kernel, poison: run.poison }.run(call);
                visible.map(|visible| all.unwrap_or(visible))
            }
            None => call(),
        }));
        match outcome {
            Ok(result) => result.map_err(|error| match error.cause() {
                Cause::Faulty(_) => Stop::Faulty(error.to_string()),
                _ => Stop::Refused(error.to_string()),
            }),
            Err(payload) => {
                let message = payload
                    .downcast_ref::<String>()
                    .map(String::as_str)
                    .or(payload.downcast_ref::<&str>().copied());
                Err(Stop::Panicked(message.unwrap_or("no message").to_owned()))
            }
        }
    }
}
