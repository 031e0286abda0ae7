//! The harness behind `opwright::test_ops!()`, which tests an op on the `samples` of its spec. Use it through the
//! `opwright` crate, as `opwright::testing`.
//!
//! A *candidate* is one kernel in one dtype on one place, and a *case* is a sample turned into tensors. For each
//! candidate and case, the module `check` lists what to compare and `runner` compares it. `inputs` makes the
//! tensors, and `storage` lays them out in unusual ways. A case is dense and on the CPU, and `staging` gives its
//! tensors their kind and place for one call. `shrink` cuts a failing case down before it is reported.
//!
//! `gradients` compares an op's gradients with finite differences. [`check_device`] tests a back end itself,
//! and [`check_device_and_ops`] its kernels too.

mod check;
mod compare;
mod device_checks;
mod fallbacks;
mod gradients;
mod graphs;
mod inputs;
mod kernel_override;
mod op_under_test;
mod padding;
mod plain;
mod runner;
mod shrink;
mod sparse;
mod staging;
mod storage;
mod suite;

use std::fmt::{self, Write};
use std::iter::zip;

pub use compare::tolerance;
pub use device_checks::check_device;
pub use inputs::{Data, Sample, SampleTensor};
pub use op_under_test::{OpUnderTest, TypedCall};
pub use suite::check_device_and_ops;

use opwright_runtime::kernel::erased::Group;
use opwright_runtime::{DType, Kind, Place, device};

use check::Check;
use inputs::Case;
use op_under_test::Candidate;
use runner::Fault;

/// What the tests found: each failure, with the smallest input that shows it.
pub struct Failure(String);

impl Failure {
    /// Joins `failures` into one report, or returns `Ok` if there are none.
    fn unless_none(mut failures: Vec<Self>) -> Result<(), Self> {
        let count = failures.len();
        if count <= 1 {
            return failures.pop().map_or(Ok(()), Err);
        }
        let numbered = (1..).zip(failures).map(|(number, Self(text))| {
            format!("--- failure {number} of {count} ---\n{}\n", text.trim_end())
        });
        Err(Self(format!("{count} failures\n\n{}", numbered.collect::<Vec<_>>().join("\n"))))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A test that returns a `Failure` prints it with `Debug`, so `Debug` writes the report as `Display` does.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Failure {}

/// How a candidate has fared on the samples so far.
#[derive(Clone, PartialEq, Eq)]
enum Progress {
    /// No sample has fitted the candidate yet. The text says why the last one did not.
    Unreached(String),
    Passed,
    Failed,
}

/// Where generated tests run: on the CPU, on each device that is [present](device::present), and on any that
/// `OPWRIGHT_GPU` names.
pub fn places() -> Result<Vec<Place>, Failure> {
    let mut places = [vec![Place::Cpu], device::present()].concat();
    if let Ok(name) = std::env::var("OPWRIGHT_GPU") {
        let named = name.parse().and_then(|place| device::synchronize(place).map(|()| place));
        let named: Place = named.map_err(|error| Failure(format!("OPWRIGHT_GPU: {error}")))?;
        places.extend((!places.contains(&named)).then_some(named));
    }
    Ok(places)
}

impl OpUnderTest {
    /// Runs every check on every sample, kernel and dtype, up to the first failure: in each of the [`places`].
    pub fn test(&self) -> Result<(), Failure> {
        places()?.into_iter().try_for_each(|place| self.test_on(place))
    }

    /// Runs the checks at `place` alone. A device is compared with the CPU's reference kernel, whether it has a
    /// kernel of its own or falls back.
    pub fn test_on(&self, place: Place) -> Result<(), Failure> {
        self.check_on(place, &mut Err)
    }

    /// Passes the first failure of each candidate to `report`, and stops if `report` returns an error. A failure
    /// that is no candidate's, such as a lack of samples, is returned directly.
    fn check_on(
        &self,
        place: Place,
        report: &mut dyn FnMut(Failure) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        if self.samples.is_empty() {
            return Err(self.failure("it has no `samples` in the spec"));
        }
        let candidates = self.candidates(place).map_err(|error| self.failure(error))?;

        let mut progress = vec![Progress::Unreached(String::new()); candidates.len()];
        for (number, sample) in (1..).zip(&self.samples) {
            let mut refusals = Vec::new();
            for (&candidate, progress) in zip(&candidates, &mut progress) {
                if *progress == Progress::Failed {
                    continue;
                }
                match self.test_sample(number, sample, candidate) {
                    Ok(None) => *progress = Progress::Passed,
                    Ok(Some(refusal)) => {
                        if let Progress::Unreached(reason) = progress {
                            reason.clone_from(&refusal);
                        }
                        refusals.push((candidate.dtype, refusal));
                    }
                    Err(failure) => {
                        *progress = Progress::Failed;
                        report(failure)?;
                    }
                }
            }
            if place == Place::Cpu && refusals.len() == candidates.len() {
                // Other dtypes are often refused for the dtype alone, so float32's reason says most about the
                // sample.
                let telling =
                    refusals.iter().find(|(dtype, _)| *dtype == DType::F32).or(refusals.last());
                let reason = telling.map_or("there is none", |refusal| &refusal.1);
                return Err(self.failure(format!("no kernel takes sample {number}: {reason}\nhelp: under `samples`, give each tensor a `range` or `values` that the op accepts")));
            }
        }

        // A kernel that takes every dtype is several candidates, and it is enough that a sample fits one of them.
        let outcomes = || zip(&candidates, &progress);
        let is_reached = |candidate| {
            outcomes().any(|(other, progress)| {
                !matches!(progress, Progress::Unreached(_)) && other.has_kernel_of(candidate)
            })
        };
        if let Some((candidate, Progress::Unreached(reason))) =
            outcomes().find(|(candidate, _)| candidate.is_own_kernel() && !is_reached(candidate))
        {
            report(self.failure(format!("no sample reaches {candidate}: {reason}")))?;
        }
        gradients::check(self, &candidates).map_err(|Fault(fault)| self.failure(fault))
    }

    fn failure(&self, reason: impl fmt::Display) -> Failure {
        Failure(format!("op `{}`: {reason}", self.name))
    }

    /// Runs all checks of one sample. If the sample does not fit the candidate, returns the reason instead.
    fn test_sample(
        &self,
        number: usize,
        sample: &Sample,
        candidate: Candidate,
    ) -> Result<Option<String>, Failure> {
        let plain = match Case::of(self, sample, candidate) {
            Ok(case) => case,
            Err(refusal) => return Ok(Some(refusal.to_string())),
        };
        let report = |case: &Case, check: Check, fault: Fault| {
            let (case, fault) = shrink::smallest(case.clone(), fault, |case| {
                check.run(self, candidate, case).err()
            });
            Failure(self.describe(number, candidate, &case, check, &fault))
        };
        if let Some(refusal) = check::refusal(self, candidate, &plain) {
            return Ok(Some(refusal));
        }
        let (checks, checks_of_values) = match candidate.is_own_kernel() {
            true => (Check::all(&plain), &Check::OF_VALUES[..]),
            false => (Check::OF_TRANSFERS.into(), &[Check::Reference][..]),
        };
        for check in checks {
            check.run(self, candidate, &plain).map_err(|fault| report(&plain, check, fault))?;
        }
        for case in plain.variations() {
            for &check in checks_of_values {
                check.run(self, candidate, &case).map_err(|fault| report(&case, check, fault))?;
            }
        }
        Ok(None)
    }

    fn describe(
        &self,
        number: usize,
        candidate: Candidate,
        case: &Case,
        check: Check,
        fault: &Fault,
    ) -> String {
        let mut text =
            format!("op `{}`: {}\n{}\n\n", self.name, check.describe(self, case), fault.0);
        let _ = writeln!(text, "in {candidate}, on this input, cut down from sample {number}:");
        for (number, (name, group)) in self.inputs.iter().zip(&case.inputs).enumerate() {
            for (index, input) in group.items().iter().enumerate() {
                let is_list = matches!(group, Group::List(_));
                let position = if is_list { format!("[{index}]") } else { String::new() };
                let is_split = check.splits_entries(case, number);
                let stored = match input.sample.kind {
                    Kind::Dense => None,
                    kind => sparse::to_sparse(&input.tensor, kind, is_split).ok(),
                };
                let shown = stored.as_ref().unwrap_or(&input.tensor).to_string();
                let _ =
                    writeln!(text, "  {name}{position} =\n    {}", shown.replace('\n', "\n    "));
            }
        }
        for (name, value) in self.attrs.iter().zip(&case.attrs) {
            let _ = writeln!(text, "  {name} = {value}");
        }
        text
    }
}
