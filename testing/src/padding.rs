//! Finds the output elements in which a NaN or an infinity meets only padding, or some other zero of the op's own.
//!
//! A kernel that multiplies by that zero gives NaN there, and one that skips the product, as cuDNN's depthwise
//! convolutions do, gives a number. Both are right, so such an element is not compared. The harness knows no op, and
//! finds them by trial: the input element turns them to NaN, though none of its finite values has any effect on them.

use std::iter::zip;

use opwright_runtime::kernel::erased::Group;
use opwright_runtime::{Family, Result, Tensor, c128};

use crate::compare::numbers;
use crate::inputs::Case;
use crate::runner::{Fault, Runner};

/// The values that are tried in place of a NaN or an infinity. They reach both ends of an op that saturates, and
/// fit in float16.
const FINITE_VALUES: [f64; 4] = [1.0, 0.0, -1000.0, 3000.0];

/// An element of a case: the position of its tensor among all inputs, and its own in row-major order.
type Element = (usize, usize);

/// For each element of the outputs in turn, whether a kernel may give anything there.
pub(super) struct Unspecified(Vec<bool>);

impl Unspecified {
    /// Finds the unspecified elements of the outputs for `case`, by trial runs of the reference kernel.
    pub(super) fn find(reference: Runner<'_>, case: &Case) -> Result<Self, Fault> {
        let specials = non_finite_elements(case)?;
        let mut unspecified = Vec::new();
        for &(element, special) in &specials {
            // The other special elements are made finite, so that a NaN can only come from this one.
            let outputs_for = |value: f64| {
                let others = specials.iter().map(|it| (it.0, FINITE_VALUES[0]));
                let case =
                    with_values(case, &others.chain([(element, value)]).collect::<Vec<_>>())?;
                Ok::<_, Fault>(all_numbers(&reference.plain(&case)?.unwrap_or_default())?)
            };
            let spoiled = outputs_for(special)?;
            let sound =
                FINITE_VALUES.into_iter().map(outputs_for).collect::<Result<Vec<_>, _>>()?;
            unspecified.resize(unspecified.len().max(spoiled.len()), false);
            for (index, value) in spoiled.iter().enumerate() {
                let has_no_effect = sound.iter().all(|outputs| {
                    outputs.len() == spoiled.len() && outputs[index] == sound[0][index]
                });
                unspecified[index] |= value.is_nan() && has_no_effect;
            }
        }
        Ok(Self(unspecified))
    }

    /// Returns `expected` with its unspecified elements taken from `found`, so that a comparison passes over them.
    pub(super) fn excuse(
        &self,
        found: &[Group<Tensor>],
        expected: &[Group<Tensor>],
    ) -> Result<Vec<Group<Tensor>>> {
        let found = all_numbers(found)?;
        let mut replacements = zip(&self.0, found).map(|(&is_free, it)| is_free.then_some(it));
        let mut excused = |expected: &Tensor| {
            let replace = |own| replacements.next().flatten().unwrap_or(own);
            let values = numbers(expected)?.into_iter().map(replace).collect();
            match expected.dtype().family() {
                Family::Bool | Family::Integer => Ok(expected.clone()),
                _ => Tensor::from_vec::<c128>(values, expected.dims())?.to_dtype(expected.dtype()),
            }
        };
        expected.iter().map(|group| group.as_ref().try_map(&mut excused)).collect()
    }
}

fn non_finite_elements(case: &Case) -> Result<Vec<(Element, f64)>> {
    let mut found = Vec::new();
    for (position, input) in case.all_inputs().enumerate() {
        let values = numbers(&input.tensor)?.into_iter().map(|value| value.re).enumerate();
        let specials = values.filter(|(_, value)| !value.is_finite());
        found.extend(specials.map(|(index, value)| ((position, index), value)));
    }
    Ok(found)
}

/// Returns a copy of `case` with the given elements set. If an element is listed twice, the later value wins.
fn with_values(case: &Case, values: &[(Element, f64)]) -> Result<Case> {
    let case = case.map(|_, input| input.tensor.contiguous()?.copy())?;
    let inputs: Vec<_> = case.all_inputs().map(|input| &input.tensor).collect();
    for &((position, index), value) in values {
        inputs[position].reshape(&[inputs[position].numel()])?.select(0, index)?.fill(value)?;
    }
    Ok(case)
}

fn all_numbers(outputs: &[Group<Tensor>]) -> Result<Vec<c128>> {
    let outputs = outputs.iter().flat_map(Group::items).map(numbers);
    Ok(outputs.collect::<Result<Vec<_>>>()?.concat())
}
