//! The checks. Each runs a candidate on one case, and compares the result with another.

use std::iter::zip;

use super::compare::{Rule, are_identical, difference, tolerance};
use super::inputs::{Case, Data};
use super::storage::Storage;
use super::subject::{Candidate, Run, Stop, Subject};
use crate::dtype::DType;
use crate::error::Error;
use crate::kernel::erased::{Group, Groups};
use crate::tensor::Tensor;

/// As floats, the first is NaN and the second is finite. As anything, they differ.
const POISONS: [u8; 2] = [0xff, 0x00];

#[derive(Clone, Copy, Debug)]
pub(super) enum Check {
    /// No panic, all of each output written, and no input changed.
    Runs,
    Reference,
    Float64,
    Expected,
    /// One input, or all of them, stored in another way.
    Stored(Option<usize>, Storage),
    InPlace(Storage),
}

/// What a check found, in words.
pub(super) struct Fault(pub(super) String);

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self(error.to_string())
    }
}

/// The outputs of a run, or the error that it refused the case with.
type Outcome = Result<Groups<Tensor>, String>;

/// Why the op does not take the case in the candidate's dtype, if it does not.
pub(super) fn refusal(subject: &Subject, candidate: Candidate, case: &Case) -> Option<String> {
    let refusal_of = |candidate| Runner { subject, candidate }.plain(case).ok()?.err();
    let reference = subject.reference(candidate.dtype).filter(|_| !candidate.is_reference());
    // What only another kernel refuses is that kernel's fault.
    refusal_of(reference.unwrap_or(candidate))
}

impl Check {
    /// The checks that other values and sizes can fail.
    pub(super) const OF_VALUES: [Self; 4] =
        [Self::Runs, Self::Reference, Self::Float64, Self::InPlace(Storage::Contiguous)];

    pub(super) fn all(case: &Case) -> Vec<Self> {
        let present: Vec<_> = (0..case.inputs.len())
            .filter(|&index| !case.inputs[index].items().is_empty())
            .collect();
        let choices = present.iter().copied().map(Some).chain((present.len() > 1).then_some(None));
        let storages = || Storage::WRITABLE.into_iter().skip(1).chain(Storage::BROADCAST);
        let stored =
            choices.flat_map(|input| storages().map(move |storage| Self::Stored(input, storage)));
        let in_place = Storage::WRITABLE.map(Self::InPlace);
        [Self::Runs, Self::Expected, Self::Reference, Self::Float64]
            .into_iter()
            .chain(stored)
            .chain(in_place)
            .collect()
    }

    /// What it means that the check failed.
    pub(super) fn describe(self, subject: &Subject) -> String {
        match self {
            Self::Runs => "a plain call goes wrong".to_owned(),
            Self::Reference => "a kernel disagrees with the reference kernel".to_owned(),
            Self::Float64 => {
                "a dtype disagrees with the reference kernel in double precision".to_owned()
            }
            Self::Expected => "the result is not what the sample expects".to_owned(),
            Self::Stored(Some(input), storage) => {
                format!("the result changes when `{}` is {}", subject.inputs[input], storage.name())
            }
            Self::Stored(None, storage) => {
                format!("the result changes when each input is {}", storage.name())
            }
            Self::InPlace(storage) => {
                format!("the in-place form goes wrong on a tensor that is {}", storage.name())
            }
        }
    }

    pub(super) fn run(
        self,
        subject: &Subject,
        candidate: Candidate,
        case: &Case,
    ) -> Result<(), Fault> {
        let runner = Runner { subject, candidate };
        match self {
            Self::Runs => runner.runs(case),
            Self::Reference => runner.agrees_with_reference(case),
            Self::Float64 => runner.agrees_with_float64(case),
            Self::Expected => runner.gives_expected(case),
            Self::Stored(input, storage) => runner.reads_storage(case, input, storage),
            Self::InPlace(_) if subject.call_in_place.is_none() => Ok(()),
            Self::InPlace(storage) => runner.works_in_place(case, storage),
        }
    }
}

#[derive(Clone, Copy)]
struct Runner<'a> {
    subject: &'a Subject,
    candidate: Candidate,
}

impl Runner<'_> {
    /// Runs on fresh tensors, which `storage` chooses for each input, and also gives those.
    fn run(
        self,
        case: &Case,
        in_place: bool,
        poison: u8,
        storage: impl Fn(usize) -> Storage,
    ) -> Result<(Outcome, Vec<Group<Tensor>>), Fault> {
        let stored = case.map(|index, input| storage(index).store(&input.tensor))?;
        let inputs: Vec<_> =
            stored.inputs.into_iter().map(|group| group.map(|input| input.tensor)).collect();
        let Subject { call, call_in_place, .. } = *self.subject;
        let call = if in_place { call_in_place } else { call.or(call_in_place) }
            .expect("an op has a form to call");
        match self.subject.run(
            Run { candidate: self.candidate, call, poison },
            &inputs,
            &case.attrs,
        ) {
            Ok(outputs) => Ok((Ok(outputs), inputs)),
            Err(Stop::Refused(error)) => Ok((Err(error), inputs)),
            Err(Stop::Panicked(message)) => Err(Fault(format!(
                "it panicked: {message}\nthe shape rule should refuse what the kernel cannot take, and give the shape that it writes"
            ))),
        }
    }

    fn plain(self, case: &Case) -> Result<Outcome, Fault> {
        Ok(self.run(case, false, POISONS[0], |_| Storage::Contiguous)?.0)
    }

    fn runs(self, case: &Case) -> Result<(), Fault> {
        let [first, second] =
            POISONS.map(|poison| self.run(case, false, poison, |_| Storage::Contiguous));
        let ((first, inputs), (second, _)) = (first?, second?);
        self.compare(&first, &second, |_| Rule::Within(0.0)).map_err(|Fault(difference)| {
            Fault(format!("two equal calls differ, so some of the output is not written, or is read first: {difference}"))
        })?;
        self.check_unchanged(case, &inputs, self.subject.call.is_none(), first.is_ok())
    }

    /// Only a call that succeeds may change an input, and only one that it writes in place or views.
    fn check_unchanged(
        self,
        case: &Case,
        inputs: &[Group<Tensor>],
        in_place: bool,
        succeeded: bool,
    ) -> Result<(), Fault> {
        let Subject { inplace, viewed, .. } = *self.subject;
        for (index, (before, after)) in zip(&case.inputs, inputs).enumerate() {
            let may_change = succeeded
                && (viewed.contains(&index)
                    || in_place && inplace.iter().any(|pair| pair.0 == index));
            for (before, after) in zip(before.items(), after.items()).filter(|_| !may_change) {
                if !are_identical(&before.tensor, after)? {
                    let when = if succeeded { "" } else { ", though the call was refused" };
                    return Err(Fault(format!(
                        "input `{}` was changed{when}",
                        self.subject.inputs[index]
                    )));
                }
            }
        }
        Ok(())
    }

    fn agrees_with_reference(self, case: &Case) -> Result<(), Fault> {
        let Some(reference) =
            self.subject.reference(self.candidate.dtype).filter(|_| !self.candidate.is_reference())
        else {
            return Ok(());
        };
        self.compare(
            &self.plain(case)?,
            &Self { candidate: reference, ..self }.plain(case)?,
            within_tolerance,
        )
    }

    /// `complex64` is held to `complex128`, and that, on real values, to `float64`.
    fn agrees_with_float64(self, case: &Case) -> Result<(), Fault> {
        let (subject, dtype) = (self.subject, self.candidate.dtype);
        let wide_dtype = if dtype == DType::C64 { DType::C128 } else { DType::F64 };
        let Some(wide) = subject.reference(wide_dtype).filter(|_| dtype != wide_dtype) else {
            return Ok(());
        };
        let widened = case.map(|index, input| {
            input.tensor.to_dtype(input.sample.dtype.unwrap_or(subject.dtype_of_input(wide, index)))
        })?;
        let narrowed = widened.map(|index, input| {
            input.tensor.to_dtype(
                input.sample.dtype.unwrap_or(subject.dtype_of_input(self.candidate, index)),
            )
        })?;
        let narrowed = if dtype == DType::C128 { &narrowed } else { case };

        // An op may refuse in one dtype what it takes in another.
        let (found @ Ok(_), expected @ Ok(_)) =
            (self.plain(narrowed)?, Self { candidate: wide, ..self }.plain(&widened)?)
        else {
            return Ok(());
        };
        let note =
            if dtype == DType::C128 { ", with the inputs' imaginary parts dropped" } else { "" };
        self.compare(&found, &expected, |found| {
            Rule::Rounded(tolerance(found).max(tolerance(dtype)))
        })
        .map_err(|Fault(difference)| Fault(difference + note))
    }

    fn gives_expected(self, case: &Case) -> Result<(), Fault> {
        let Ok(outputs) = self.plain(case)? else { return Ok(()) };
        for ((name, found), expected) in zip(zip(self.subject.outputs, &outputs), &case.expected) {
            if matches!(expected, Group::Absent) {
                continue;
            }
            for (found, expected) in zip(found.items(), expected.items()) {
                if let Some(dtype) = expected.dtype.filter(|&dtype| dtype != found.dtype()) {
                    return Err(Fault(format!(
                        "output `{name}`: found {}, expected {dtype}",
                        found.dtype()
                    )));
                }
            }
            // Expected values are typed with a few digits.
            let rule = |found| Rule::Rounded(tolerance(found).max(tolerance(DType::F32)));
            let given = expected.as_ref().try_map(|expected| expected.given())?;
            compare_output(name, found, &given, rule)?;
        }
        Ok(())
    }

    fn reads_storage(
        self,
        case: &Case,
        chosen: Option<usize>,
        storage: Storage,
    ) -> Result<(), Fault> {
        let is_broadcast = matches!(storage, Storage::Broadcast { .. });
        let Subject { inplace, viewed, call, .. } = *self.subject;
        let applies = |index: usize| {
            // Given values may have to differ, and nothing can be written into a broadcast.
            let is_fixed = case.inputs[index]
                .items()
                .iter()
                .any(|input| matches!(input.sample.data, Data::Values(_)));
            let is_written = viewed.contains(&index)
                || call.is_none() && inplace.iter().any(|pair| pair.0 == index);
            let keeps_layout = self.is_refused_by_flag(case, index, storage);
            chosen.is_none_or(|chosen| chosen == index)
                && !(is_broadcast && (is_fixed || is_written))
                && !keeps_layout
        };
        let storages: Vec<_> = (0..case.inputs.len())
            .map(|index| if applies(index) { storage } else { Storage::Contiguous })
            .collect();
        let same_values =
            case.map(|index, input| storages[index].store(&input.tensor)?.contiguous())?;
        let (found, _) = self.run(case, false, POISONS[0], |index| storages[index])?;
        self.compare(&found, &self.plain(&same_values)?, within_tolerance)
    }

    /// Under `skip_transform`, an input in another layout is rightly refused.
    fn is_refused_by_flag(self, case: &Case, index: usize, storage: Storage) -> bool {
        self.subject.skipped.contains(&index)
            && case.inputs[index].items().iter().any(|input| {
                storage
                    .store(&input.tensor)
                    .is_ok_and(|stored| stored.layout() != input.tensor.layout())
            })
    }

    fn works_in_place(self, case: &Case, storage: Storage) -> Result<(), Fault> {
        let pairs = self.subject.inplace;
        let is_target = |index: usize| {
            pairs.iter().any(|pair| pair.0 == index)
                && !self.is_refused_by_flag(case, index, storage)
        };
        let expected = self.plain(case)?;
        let (found, inputs) = self.run(case, true, POISONS[0], |index| {
            if is_target(index) { storage } else { Storage::Contiguous }
        })?;
        self.check_unchanged(case, &inputs, true, found.is_ok())?;
        let Ok(outputs) = &expected else {
            return self.compare(&found, &expected, within_tolerance);
        };

        // A result of another shape or dtype may be refused, or come in a new tensor.
        let fits = |&(input, output): &(usize, usize)| {
            zip(inputs[input].items(), outputs[output].items())
                .all(|(a, b)| (a.dims(), a.dtype()) == (b.dims(), b.dtype()))
        };
        if !pairs.iter().all(fits) {
            return Ok(());
        }
        self.compare(&found, &expected, within_tolerance)?;
        for &(input, output) in pairs.iter().filter(|pair| {
            !inputs[pair.0].items().is_empty() && !outputs[pair.1].items().is_empty()
        }) {
            compare_output(
                self.subject.outputs[output],
                &inputs[input],
                &outputs[output],
                within_tolerance,
            )
            .map_err(|Fault(difference)| {
                Fault(format!(
                    "input `{}` does not hold the result: {difference}",
                    self.subject.inputs[input]
                ))
            })?;
        }
        Ok(())
    }

    fn compare(
        self,
        found: &Outcome,
        expected: &Outcome,
        rule: impl Fn(DType) -> Rule,
    ) -> Result<(), Fault> {
        match (found, expected) {
            (Ok(found), Ok(expected)) => zip(self.subject.outputs, zip(found, expected))
                .try_for_each(|(name, (found, expected))| {
                    compare_output(name, found, expected, &rule)
                }),
            (Err(_), Err(_)) => Ok(()),
            (Err(error), Ok(_)) => {
                Err(Fault(format!("found the error \"{error}\", expected a result")))
            }
            (Ok(_), Err(error)) => {
                Err(Fault(format!("found a result, expected the error \"{error}\"")))
            }
        }
    }
}

fn within_tolerance(dtype: DType) -> Rule {
    Rule::Within(tolerance(dtype))
}

fn compare_output(
    name: &str,
    found: &Group<Tensor>,
    expected: &Group<Tensor>,
    rule: impl Fn(DType) -> Rule,
) -> Result<(), Fault> {
    let (found, expected) = (found.items(), expected.items());
    if found.len() != expected.len() {
        return Err(Fault(format!(
            "output `{name}`: found {} tensors, expected {}",
            found.len(),
            expected.len()
        )));
    }
    for (found, expected) in zip(found, expected) {
        if let Some(difference) = difference(found, expected, rule(found.dtype()))? {
            return Err(Fault(format!("output `{name}`: {difference}")));
        }
    }
    Ok(())
}
