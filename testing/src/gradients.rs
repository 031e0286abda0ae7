//! Checks an op's gradients. In the op's widest dtype they are compared with finite differences. The gradients in
//! other dtypes, layouts, places and forms of call are then compared with those of the widest dtype.

use std::iter::zip;

use opwright_runtime::autograd::Tape;
use opwright_runtime::graph::compile;
use opwright_runtime::kernel::erased::{Arguments, Attr, Group};
use opwright_runtime::{
    Cause, DType, Error, Family, Kind, Place, Result, Tensor, catching_panics, random,
};

use crate::compare::{Rule, difference, tolerance};
use crate::inputs::{Case, map_groups};
use crate::op_under_test::{Candidate, OpUnderTest, TypedCall};
use crate::runner::{Fault, bail};
use crate::staging::{dense_on_cpu, stage};
use crate::storage::Storage;

/// Finite differences probe about this many elements of a large input, evenly spread.
const MOST_PROBES: usize = 128;

/// Checks the gradients of the op on each sample. All of `candidates` are at one place.
pub(super) fn check(tested: &OpUnderTest, candidates: &[Candidate]) -> Result<(), Fault> {
    let mut floats: Vec<_> =
        candidates.iter().filter(|it| it.dtype.family() == Family::Float).collect();
    floats.sort_by_key(|it| (std::cmp::Reverse(it.dtype.size()), it.dtype));
    // On a device only float32 is checked, since its kernels have been tested in each dtype and may compile
    // slowly.
    if let Some(&single) = floats.iter().find(|it| it.place != Place::Cpu && it.dtype == DType::F32)
    {
        floats = vec![single];
    }
    if floats.is_empty() || tested.op.is_some() && !tested.has_backward {
        return Ok(());
    }
    let mut is_confirmed = false;
    for (number, sample) in (1..).zip(&tested.samples) {
        let cases = floats.iter().filter_map(|&&it| Some((it, Case::of(tested, sample, it).ok()?)));
        let mut cases: Vec<_> = cases
            .filter(|(_, case)| case.all_inputs().all(|it| it.sample.kind == Kind::Dense))
            .collect();
        cases.dedup_by_key(|it| it.0.dtype);
        let mut widest = None;
        for (candidate, case) in &cases {
            let Candidate { dtype, place, .. } = candidate;
            let blame = |Fault(fault)| {
                let case = format!("in {dtype} on {place}, for sample {number}");
                Fault(format!("its gradient goes wrong {case}\n{fault}"))
            };
            let function = Function::of(tested, case)?;
            let point = function.point();
            if !point.is_empty() && function.run(&point).is_ok() {
                is_confirmed |=
                    check_case(&function, *candidate, widest.as_ref()).map_err(blame)?;
                widest.get_or_insert(function);
            }
        }
    }
    let needs_a_point = floats[0].place == Place::Cpu && floats[0].dtype.size() >= 4;
    if needs_a_point && tested.has_backward && !is_confirmed {
        bail!(
            "no sample has a point at which its gradient can be checked; add one where it is smooth"
        );
    }
    Ok(())
}

/// Checks one sample in one dtype, and returns whether finite differences confirmed any element of a gradient.
/// `widest` is the sample in the op's widest dtype, or `None` if `function` itself has that dtype.
fn check_case(
    function: &Function<'_>,
    Candidate { dtype, place, .. }: Candidate,
    widest: Option<&Function<'_>>,
) -> Result<bool, Fault> {
    let point = function.point();
    let gradients = match function.gradients(&point) {
        Err(error) if !function.tested.has_backward && is_unsupported(&error) => return Ok(false),
        gradients => gradients?,
    };
    let agree = |how: &str, found: Result<Vec<Tensor>>, expected: &[Tensor]| {
        function.compare(how, &found?, expected, dtype)
    };
    if place != Place::Cpu {
        let there = Function { place, ..function.clone() };
        let found = there.gradients(&each(&point, |it| it.to(place))?);
        return agree("on the device", found, &gradients).map(|()| false);
    }
    if let Some(widest) = widest {
        let widened = function.in_dtypes_of(widest)?;
        let wide = widened.gradients(&widened.point())?;
        // Rounding to 16 bits can make values tie, which changes the gradient of an op such as `max`. So in those
        // dtypes it is enough that the backward op runs.
        if dtype == dtype.compute() {
            agree("than in the widest dtype", Ok(gradients), &wide)?;
        }
        return Ok(false);
    }
    if dtype != dtype.compute() {
        return Ok(false);
    }

    let is_confirmed =
        function.check_slopes("", &point, &gradients, |point| function.run(point))?;
    for storage in Storage::WRITABLE {
        let how = format!("when each input is {}", storage.name());
        match function.gradients(&each(&point, |it| storage.store(it))?) {
            Err(_) if !function.tested.skipped.is_empty() => {}
            found => agree(&how, found, &gradients)?,
        }
    }
    function.check_broadcasts(&point)?;
    if let Some(call) = function.tested.call.and(function.tested.call_in_place) {
        let in_place = Function { call, writes: true, ..function.clone() };
        let keeps_forms = |outputs: Vec<Tensor>| {
            let own = function.run(&point);
            own.is_ok_and(|own| zip(&own, &outputs).all(|(a, b)| a.meta() == b.meta()))
        };
        if in_place.run(&point).is_ok_and(keeps_forms) {
            agree("in place", in_place.gradients(&point), &gradients)?;
        }
    }
    let captured = |point: &Vec<Tensor>| function.gradients(point);
    match random::with_seed(0, || compile(captured).run(&point)) {
        Err(error) if error.to_string().contains("captur") => {}
        found => agree("in a graph", found, &gradients)?,
    }

    let first = |point: &[Tensor]| function.gradients(point);
    // A gradient that sums a NaN with finite terms has no finite differences, so it gets no weight.
    match function.differentiate(&point, first, f64::is_finite) {
        Err(error) if is_unsupported(&error) => {}
        seconds => _ = function.check_slopes("second ", &point, &seconds?, first)?,
    }
    Ok(is_confirmed)
}

/// Computes the gradients of `case` at `place`, if the op has any.
pub(super) fn backward_pass(tested: &OpUnderTest, case: &Case, place: Place) -> Result<(), Fault> {
    let function = Function { place, ..Function::of(tested, case)? };
    let point = each(&function.point(), |it| it.to(place))?;
    if point.is_empty() {
        return Ok(());
    }
    match function.gradients(&point) {
        Err(error) if !tested.has_backward && is_unsupported(&error) => Ok(()),
        gradients => Ok(gradients.map(drop)?),
    }
}

fn is_unsupported(error: &Error) -> bool {
    matches!(error.cause(), Cause::Unsupported(_))
}

fn each(tensors: &[Tensor], change: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Vec<Tensor>> {
    tensors.iter().map(change).collect()
}

fn is_float(tensor: &Tensor) -> bool {
    tensor.dtype().family() == Family::Float
}

fn values(tensor: &Tensor) -> Result<Vec<f64>> {
    dense_on_cpu(tensor)?.to_dtype(DType::F64)?.to_vec()
}

/// The op as a function of only those inputs that have gradients. A list of values for them is a *point*.
#[derive(Clone)]
struct Function<'a> {
    tested: &'a OpUnderTest,
    case: &'a Case,
    inputs: Vec<Group<Tensor>>,
    call: TypedCall,
    writes: bool,
    place: Place,
}

impl<'a> Function<'a> {
    fn of(tested: &'a OpUnderTest, case: &'a Case) -> Result<Self> {
        let inputs = map_groups(&case.inputs, |_, input| stage(input, Place::Cpu))?;
        let call = tested.call.or(tested.call_in_place).expect("an op has a form to call");
        let writes = tested.call.is_none() || !tested.viewed.is_empty();
        Ok(Self { tested, case, inputs, call, writes, place: Place::Cpu })
    }

    /// Returns this function with each input, with a gradient or not, cast to the dtype that it has in `model`.
    fn in_dtypes_of(&self, model: &Self) -> Result<Self> {
        let mut cast = self.clone();
        let inputs = cast.inputs.iter_mut().flat_map(Group::items_mut);
        for (input, model) in zip(inputs, model.inputs.iter().flat_map(Group::items)) {
            *input = input.to_dtype(model.dtype())?;
        }
        Ok(cast)
    }

    fn varies(&self, index: usize, tensor: &Tensor) -> bool {
        is_float(tensor) && !self.tested.constant_inputs.contains(&index)
    }

    /// Yields each tensor that has a gradient, with the number of its input.
    fn variables(&self) -> impl Iterator<Item = (usize, &Tensor)> {
        let groups = self.inputs.iter().enumerate();
        let all = groups.flat_map(|(index, group)| group.items().iter().map(move |it| (index, it)));
        all.filter(|&(index, tensor)| self.varies(index, tensor))
    }

    fn point(&self) -> Vec<Tensor> {
        self.variables().map(|it| it.1.clone()).collect()
    }

    fn names(&self) -> impl Iterator<Item = &'static str> {
        self.variables().map(|it| self.tested.inputs[it.0])
    }

    /// Calls the op at `point`, and returns the outputs that have gradients.
    fn run(&self, point: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut point = point.iter();
        let inputs = map_groups(&self.inputs, |index, own| {
            let mut tensor = if self.varies(index, own) {
                point.next().expect("it is of this case").clone()
            } else {
                own.to(self.place)?
            };
            tensor.set_lod(own.lod().clone())?;
            if self.writes { tensor.copy() } else { Ok(tensor) }
        })?;
        let attrs: Vec<&Attr<'_>> = self.case.attrs.iter().collect();
        let outputs = random::with_seed(0, || {
            catching_panics("it", || (self.call)(Arguments::new(&inputs, &attrs)))
        })?;
        let outputs =
            (0..).zip(outputs).filter(|(index, _)| !self.tested.constant_outputs.contains(index));
        let outputs = outputs.flat_map(|(_, group)| group.into_items());
        Ok(outputs.filter(|it| is_float(it) && it.kind() == Kind::Dense).collect())
    }

    fn gradients(&self, point: &[Tensor]) -> Result<Vec<Tensor>> {
        self.differentiate(point, |point| self.run(point), |_| true)
    }

    /// Returns the gradients at `point` of a weighted sum of the outputs of `function`. [`weight`] gives the
    /// weights of the elements whose values `counts` accepts.
    fn differentiate(
        &self,
        point: &[Tensor],
        function: impl Fn(&[Tensor]) -> Result<Vec<Tensor>>,
        counts: fn(f64) -> bool,
    ) -> Result<Vec<Tensor>> {
        let (outputs, tape) = Tape::record(&point.to_vec(), || function(point))?;
        let outputs: Vec<_> = outputs.into_iter().filter(|it| it.kind() == Kind::Dense).collect();
        let seed = |(number, output): (usize, &Tensor)| {
            let weight = |(index, value)| if counts(value) { weight(number, index) } else { 0.0 };
            let weights = values(output)?.into_iter().enumerate().map(weight);
            Tensor::from_vec(weights.collect(), output.dims())
        };
        let seeds = outputs.iter().enumerate().map(seed).collect::<Result<Vec<_>>>()?;
        catching_panics("its backward op", || {
            tape.backward(&zip(&outputs, &seeds).collect::<Vec<_>>())
        })
    }

    fn compare(
        &self,
        how: &str,
        found: &[Tensor],
        expected: &[Tensor],
        dtype: DType,
    ) -> Result<(), Fault> {
        // A gradient passes through several kernels, and its terms often cancel.
        let slack = 100.0 * tolerance(dtype).min(1e-3);
        let rule = Rule { relative: slack, absolute: slack, is_wider: true };
        for (name, (found, expected)) in zip(self.names(), zip(found, expected)) {
            let (found, expected) = (dense_on_cpu(found)?, dense_on_cpu(expected)?);
            if let Some(difference) = difference(&found, &expected, rule)? {
                bail!("that of `{name}` is another {how}: {difference}");
            }
        }
        Ok(())
    }

    /// Checks the gradients when each input is a broadcast of its first slice, so that the backward pass must sum.
    fn check_broadcasts(&self, point: &[Tensor]) -> Result<(), Fault> {
        let is_given = self.case.all_inputs().any(|it| it.sample.has_values());
        if is_given || point.iter().any(|it| it.rank() == 0 || it.numel() == 0) {
            return Ok(());
        }
        let slices = each(point, |it| it.narrow(0, 0, 1)?.copy())?;
        let expanded = |slices: &[Tensor]| {
            let expanded = zip(slices, point).map(|(it, whole)| it.expand(whole.dims()));
            self.run(&expanded.collect::<Result<Vec<_>>>()?)
        };
        if expanded(&slices).is_ok() {
            let gradients = self.differentiate(&slices, expanded, |_| true)?;
            self.check_slopes("broadcast ", &slices, &gradients, expanded)?;
        }
        Ok(())
    }

    /// Compares `gradients` with finite differences, and returns whether any element could be compared. Each
    /// element is moved up and down, and is compared only if the two slopes agree, which shows that the op is
    /// smooth there.
    fn check_slopes(
        &self,
        kind: &str,
        point: &[Tensor],
        gradients: &[Tensor],
        function: impl Fn(&[Tensor]) -> Result<Vec<Tensor>>,
    ) -> Result<bool, Fault> {
        let evaluate = |point: &[Tensor]| {
            let dense = function(point)?.into_iter().filter(|it| it.kind() == Kind::Dense);
            dense.map(|it| values(&it)).collect::<Result<Vec<_>>>()
        };
        let (middle, mut is_confirmed) = (evaluate(point)?, false);
        let is_finite = middle.iter().flatten().all(|value| value.is_finite());
        let size = point.iter().chain(&function(point)?).map(|it| it.dtype().size()).min();
        let (step, slack) = match size {
            Some(8) => (1e-6, 1e-4),
            Some(4) => (4e-3, 3e-2),
            _ => return Ok(false),
        };
        for (position, (name, (input, gradient))) in
            zip(self.names(), zip(point, gradients)).enumerate()
        {
            let (elements, found) = (values(input)?, values(gradient)?);
            let slope = |index: usize, step: f64| {
                let (mut moved, mut elements) = (point.to_vec(), elements.clone());
                elements[index] += step;
                moved[position] =
                    Tensor::from_vec(elements, input.dims())?.to_dtype(input.dtype())?;
                evaluate(&moved).map(|outputs| weighted_change(&middle, &outputs) / step)
            };
            for index in (0..elements.len()).step_by((elements.len() / MOST_PROBES) | 1) {
                let (Ok(up), Ok(down)) = (slope(index, step), slope(index, -step)) else {
                    continue;
                };
                let (expected, margin) = ((up + down) / 2.0, slack * up.abs().max(1.0));
                let is_smooth = (up - down).abs() <= margin
                    && margin.is_finite()
                    && elements[index].is_finite();
                // An element that affects only infinite or NaN outputs has no slope to compare.
                if !is_smooth || !is_finite && (expected == 0.0 || found[index].is_nan()) {
                    continue;
                }
                if (found[index] - expected).abs() > margin || found[index].is_nan() {
                    // Across a jump, the slope depends on the step.
                    if slope(index, 2.0 * step).is_ok_and(|wider| (wider - up).abs() > 2.0 * margin)
                    {
                        continue;
                    }
                    let (value, found) = (elements[index], found[index]);
                    bail!(
                        "the {kind}gradient of `{name}` at its element {index}, {value}, is {found}; finite differences give {expected}"
                    );
                }
                is_confirmed = true;
            }
        }
        Ok(is_confirmed)
    }
}

/// The weight of an output element, from -1 to 1. The weights are irregular, so that a wrong index changes the sum.
fn weight(output: usize, index: usize) -> f64 {
    (1.0 + 0.7 * output as f64 + 0.37 * (index * index % 1009 + index) as f64).sin()
}

/// The change in the weighted sum of the outputs. An element that is finite neither before nor after counts as
/// unchanged.
fn weighted_change(before: &[Vec<f64>], after: &[Vec<f64>]) -> f64 {
    let of_output = |(output, (before, after)): (usize, (&Vec<f64>, &Vec<f64>))| {
        let changes =
            zip(before, after).enumerate().filter(|(_, (a, b))| a.is_finite() || b.is_finite());
        let change: f64 = changes.map(|(index, (a, b))| weight(output, index) * (b - a)).sum();
        if before.len() == after.len() { change } else { f64::NAN }
    };
    zip(before, after).enumerate().map(of_output).sum()
}
