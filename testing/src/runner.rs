//! The work of each check: it runs a candidate on one case, and compares the result with another.

use std::iter::zip;

use opwright_runtime::device::Stream;
use opwright_runtime::kernel::erased::{Group, Groups, Kernel};
use opwright_runtime::{DType, Error, Family, Place, Result, Tensor};

use crate::compare::{Rule, are_identical, difference, nearer, numbers, tolerance};
use crate::device_checks::keep_busy;
use crate::inputs::{Case, Input};
use crate::op_under_test::{Candidate, Form, OpUnderTest, Run};
use crate::padding::Unspecified;
use crate::plain::plainly;
use crate::storage::Storage;

/// The bytes that outputs are filled with before a kernel runs, so that an unwritten element differs between two
/// runs. In a float, the first byte makes NaN.
const POISONS: [u8; 2] = [0xff, 0x00];

/// The description of what a check found to be wrong.
pub(super) struct Fault(pub(super) String);

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self(error.to_string())
    }
}

/// Returns a [`Fault`] with a formatted description from the enclosing function.
macro_rules! bail {
    ($($description:tt)+) => { return Err($crate::runner::Fault(format!($($description)+))) };
}
pub(super) use bail;

/// The outputs of a run, or the error that it refused the case with.
pub(super) type Outcome = Result<Groups<Tensor>, String>;

#[derive(Clone, Copy)]
pub(super) struct Runner<'a> {
    pub(super) tested: &'a OpUnderTest,
    pub(super) candidate: Candidate,
    pub(super) form: Form,
}

impl Runner<'_> {
    /// Runs the op on copies of the inputs, each laid out as `storage` says for its number. Also returns the
    /// copies, which show what the op wrote to them.
    fn run(
        self,
        case: &Case,
        in_place: bool,
        poison: u8,
        storage: impl Fn(usize) -> Storage,
    ) -> Result<(Outcome, Vec<Group<Tensor>>), Fault> {
        let stored = case.map(|index, input| storage(index).store(&input.tensor))?;

        let OpUnderTest { call, call_in_place, .. } = *self.tested;
        let call = if in_place { call_in_place } else { call.or(call_in_place) }
            .expect("an op has a form to call");
        let run = Run { candidate: self.candidate, call, poison, form: self.form };
        let outcome = self.tested.run(run, &stored)?;
        let inputs = stored.inputs.into_iter().map(|group| group.map(|input| input.tensor));
        Ok((outcome, inputs.collect()))
    }

    pub(super) fn plain(self, case: &Case) -> Result<Outcome, Fault> {
        Ok(self.run(case, false, POISONS[0], |_| Storage::Contiguous)?.0)
    }

    pub(super) fn runs(self, case: &Case) -> Result<(), Fault> {
        let [first, second] =
            POISONS.map(|poison| self.run(case, false, poison, |_| Storage::Contiguous));
        let ((first, inputs), (second, _)) = (first?, second?);
        self.compare(&first, &second, |_| Rule::EXACT).map_err(|Fault(difference)| {
            Fault(format!("two equal calls differ, so some of the output is not written, or is read first: {difference}"))
        })?;
        self.check_unchanged(case, &inputs, self.tested.call.is_none(), first.is_ok())
    }

    /// Only a call that succeeds may change an input, and only one that it writes in place or views.
    fn check_unchanged(
        self,
        case: &Case,
        inputs: &[Group<Tensor>],
        in_place: bool,
        succeeded: bool,
    ) -> Result<(), Fault> {
        let OpUnderTest { inplace, viewed, .. } = *self.tested;
        for (index, (before, after)) in zip(&case.inputs, inputs).enumerate() {
            let may_change = succeeded
                && (viewed.contains(&index)
                    || in_place && inplace.iter().any(|pair| pair.0 == index));
            for (before, after) in zip(before.items(), after.items()).filter(|_| !may_change) {
                if !are_identical(&before.tensor, after)? {
                    let when = if succeeded { "" } else { ", though the call was refused" };
                    bail!("input `{}` was changed{when}", self.tested.inputs[index]);
                }
            }
        }
        Ok(())
    }

    pub(super) fn agrees_with_reference(self, case: &Case) -> Result<(), Fault> {
        let Some(reference) = self.reference() else { return Ok(()) };
        let expected = reference.plain(case)?;
        self.compare_kernels(case, &self.plain(case)?, &expected)
    }

    /// Holds a row kernel in `float64`, which is the reference of its other dtypes, to its body run plainly.
    pub(super) fn agrees_with_its_body(self, case: &Case) -> Result<(), Fault> {
        let Candidate { kernel, dtype, place, .. } = self.candidate;
        let applies =
            kernel.is_some_and(Kernel::has_rows) && (dtype, place) == (DType::F64, Place::Cpu);
        let Some(op) = self.tested.op.filter(|_| applies) else { return Ok(()) };
        match (self.plain(case)?, plainly(op, || self.plain(case))?) {
            (Ok(found), Ok(expected)) => self.compare_all(&found, &expected, Rule::within),
            _ => Ok(()),
        }
    }

    /// The runner of the reference kernel in the candidate's dtype, if there is one other than the candidate.
    pub(super) fn reference(self) -> Option<Self> {
        let candidate = self.tested.reference(self.candidate, self.candidate.dtype)?;
        (!self.candidate.is_reference()).then_some(Self { candidate, ..self })
    }

    /// Compares the results of what may be two kernels, which need not agree where the op leaves them a choice.
    fn compare_kernels(
        self,
        case: &Case,
        found: &Outcome,
        expected: &Outcome,
    ) -> Result<(), Fault> {
        let outcome = self.compare(found, expected, Rule::within);
        let (Err(_), Ok(found), Ok(expected)) = (&outcome, found, expected) else { return outcome };
        let reference = self.tested.reference(self.candidate, self.candidate.dtype);
        let reference = Self { candidate: reference.unwrap_or(self.candidate), ..self };
        let expected = Unspecified::find(reference, case)?.excuse(found, expected)?;
        self.compare_all(found, &expected, Rule::within)
    }

    /// Checks that the op in `form` gives the results of a plain call, and leaves its inputs as a plain call does.
    /// An op that reports that it cannot be captured passes.
    pub(super) fn agrees_in_form(
        self,
        case: &Case,
        form: Form,
        in_place: bool,
    ) -> Result<(), Fault> {
        let [expected, found] = [self, Self { form, ..self }]
            .map(|it| it.run(case, in_place, POISONS[0], |_| Storage::Contiguous));
        let ((expected, after), (found, found_after)) = (expected?, found?);
        // A fused op and its pattern need not take the same inputs, since a graph fuses only where both accept
        // them.
        if found.as_ref().is_err_and(|error| error.contains("captur"))
            || form.is_unfused && (found.is_err() || expected.is_err())
        {
            return Ok(());
        }
        self.compare_kernels(case, &found, &expected)?;
        let mut inputs =
            zip(self.tested.inputs, zip(&found_after, &after)).filter(|_| found.is_ok());
        inputs.try_for_each(|(name, (found, expected))| {
            compare_output(name, found, expected, Rule::within)
        })
    }

    /// Runs the op on a new stream while the default stream is busy. A kernel that wrongly queues its work on the
    /// default stream has then not run when its outputs are read.
    pub(super) fn keeps_to_its_stream(self, case: &Case) -> Result<(), Fault> {
        let place = self.candidate.place;
        if place.is_host() {
            return Ok(());
        }
        let (expected, stream) = (self.plain(case)?, Stream::new(place)?);
        keep_busy(place)?;
        self.compare(&stream.scope(|| self.plain(case))?, &expected, Rule::within)
    }

    /// Compares the candidate with the reference kernel in `float64`. `complex64` is compared with `complex128`
    /// instead, and `complex128` with `float64` on real inputs.
    pub(super) fn agrees_with_float64(self, case: &Case) -> Result<(), Fault> {
        let (tested, Candidate { kernel, dtype, .. }) = (self.tested, self.candidate);
        let wide_dtype = if dtype == DType::C64 { DType::C128 } else { DType::F64 };
        // A generated kernel wraps and truncates on integers, so it is right to differ from its result on
        // floats.
        let wraps = dtype.family() < Family::Float && kernel.is_some_and(Kernel::is_generated);
        let Some(wide) =
            tested.reference(self.candidate, wide_dtype).filter(|_| dtype != wide_dtype && !wraps)
        else {
            return Ok(());
        };
        let wide = Self { candidate: wide, ..self };
        let widened = wide.in_own_dtypes(case)?;
        let (case, note) = match dtype {
            DType::C128 => {
                (&self.in_own_dtypes(&widened)?, ", with the inputs' imaginary parts dropped")
            }
            _ => (case, ""),
        };

        // An op may refuse in one dtype what it takes in another.
        let (Ok(found), Ok(mut expected)) = (self.plain(case)?, wide.plain(&widened)?) else {
            return Ok(());
        };
        let compare = |expected: &[_]| {
            self.compare_all(&found, expected, |found| Rule::against_wider(found, dtype))
        };
        if compare(&expected).is_ok() {
            return Ok(());
        }
        // At a step or a pole, the result for a neighbouring input is as right as any.
        for nudged in widened.nudged(tolerance(dtype.compute()) / 64.0) {
            let others = wide.plain(&nudged)?.unwrap_or_default();
            for (found, (expected, other)) in zip(&found, zip(&mut expected, others)) {
                let pairs = zip(expected.items_mut(), other.items());
                for (found, (expected, other)) in zip(found.items(), pairs) {
                    *expected = nearer(found, expected, other)?;
                }
            }
        }
        let expected = Unspecified::find(wide, &widened)?.excuse(&found, &expected)?;
        compare(&expected).map_err(|Fault(difference)| Fault(difference + note))
    }

    /// Casts the inputs of `case` to the dtypes that the candidate takes.
    fn in_own_dtypes(self, case: &Case) -> Result<Case> {
        case.map(|index, input| {
            let own = self.tested.dtype_of_input(self.candidate, index);
            input.tensor.to_dtype(input.sample.dtype.unwrap_or(own))
        })
    }

    pub(super) fn gives_expected(self, case: &Case) -> Result<(), Fault> {
        let Ok(outputs) = self.plain(case)? else { return Ok(()) };
        for ((name, found), expected) in zip(zip(self.tested.outputs, &outputs), &case.expected) {
            if matches!(expected, Group::Absent) {
                continue;
            }
            for (found, expected) in zip(found.items(), expected.items()) {
                if let Some(dtype) = expected.dtype.filter(|&dtype| dtype != found.dtype()) {
                    bail!("output `{name}`: found {}, expected {dtype}", found.dtype());
                }
                if !expected.lod.is_empty() && found.lod().levels() != expected.lod {
                    let (found, expected) = (found.lod().levels(), expected.lod);
                    bail!("output `{name}`: found LoD {found:?}, expected {expected:?}");
                }
            }
            let given = expected.as_ref().try_map(|expected| expected.given())?;
            // If all expected values are below 1, the absolute tolerance shrinks with them. Otherwise an output of
            // zeros would pass for tiny values.
            let mut largest = 0.0f64;
            for tensor in given.items() {
                largest = numbers(tensor)?.iter().map(|value| value.norm()).fold(largest, f64::max);
            }
            let scale = if largest > 0.0 { largest.min(1.0) } else { 1.0 };
            compare_output(name, found, &given, |found| {
                let rule = Rule::against_wider(found, DType::F32);
                Rule { absolute: rule.absolute * scale, ..rule }
            })?;
        }
        Ok(())
    }

    pub(super) fn reads_storage(
        self,
        case: &Case,
        chosen: Option<usize>,
        storage: Storage,
    ) -> Result<(), Fault> {
        let is_broadcast = matches!(storage, Storage::Broadcast { .. });
        let OpUnderTest { inplace, viewed, call, .. } = *self.tested;
        let applies = |index: usize| {
            // A broadcast repeats values, so it suits neither an input whose values the sample gives nor one that
            // is written.
            let is_fixed = case.inputs[index].items().iter().any(|it| it.sample.has_values());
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
        self.compare(&found, &self.plain(&same_values)?, Rule::within)
    }

    /// Whether `storage` changes the layout of an input under `skip_transform`, which the op is right to refuse.
    fn is_refused_by_flag(self, case: &Case, index: usize, storage: Storage) -> bool {
        let changes_layout = |Input { tensor, .. }: &Input| {
            storage.store(tensor).is_ok_and(|stored| stored.layout() != tensor.layout())
        };
        self.tested.skipped.contains(&index)
            && case.inputs[index].items().iter().any(changes_layout)
    }

    pub(super) fn works_in_place(self, case: &Case, storage: Storage) -> Result<(), Fault> {
        let pairs = self.tested.inplace;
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
            return self.compare(&found, &expected, Rule::within);
        };

        // A result of another shape or dtype may be refused, or come in a new tensor.
        let fits = |&(input, output): &(usize, usize)| {
            zip(inputs[input].items(), outputs[output].items())
                .all(|(a, b)| (a.dims(), a.dtype()) == (b.dims(), b.dtype()))
        };
        // A sparse result whose indices differ from its input's may be refused too.
        let is_sparse = |&(input, _): &(usize, usize)| case.is_sparse(input);
        if !pairs.iter().all(fits) || found.is_err() && pairs.iter().any(is_sparse) {
            return Ok(());
        }
        self.compare(&found, &expected, Rule::within)?;
        for &(input, output) in pairs {
            let (target, result) = (&inputs[input], &outputs[output]);
            if !target.items().is_empty()
                && !result.items().is_empty()
                && let Err(Fault(difference)) =
                    compare_output(self.tested.outputs[output], target, result, Rule::within)
            {
                let name = self.tested.inputs[input];
                bail!("input `{name}` does not hold the result: {difference}");
            }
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
            (Ok(found), Ok(expected)) => self.compare_all(found, expected, rule),
            (Err(_), Err(_)) => Ok(()),
            (Err(error), Ok(_)) => bail!("found the error \"{error}\", expected a result"),
            (Ok(_), Err(error)) => bail!("found a result, expected the error \"{error}\""),
        }
    }

    fn compare_all(
        self,
        found: &[Group<Tensor>],
        expected: &[Group<Tensor>],
        rule: impl Fn(DType) -> Rule,
    ) -> Result<(), Fault> {
        zip(self.tested.outputs, zip(found, expected))
            .try_for_each(|(name, (found, expected))| compare_output(name, found, expected, &rule))
    }
}

fn compare_output(
    name: &str,
    found: &Group<Tensor>,
    expected: &Group<Tensor>,
    rule: impl Fn(DType) -> Rule,
) -> Result<(), Fault> {
    let is_list = matches!(found, Group::List(_));
    let (found, expected) = (found.items(), expected.items());
    if found.len() != expected.len() {
        bail!("output `{name}`: found {} tensors, expected {}", found.len(), expected.len());
    }
    for (index, (found, expected)) in zip(found, expected).enumerate() {
        if let Some(difference) = difference(found, expected, rule(found.dtype()))? {
            let item = if is_list { format!("[{index}]") } else { String::new() };
            bail!("output `{name}{item}`: {difference}");
        }
    }
    Ok(())
}
