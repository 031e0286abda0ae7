//! The kernel that `backward: derive` makes of a generated one: it gives all the wanted gradients in one pass.

use std::iter::repeat_n;

use super::attr::Attr;
use super::group::Absent;
use super::registry::{Body, Kernel};
use super::requirement::Requirement;
use crate::dtype::{DType, Family};
use crate::error::Result;
use crate::math::formula::{Seed, Wanted};
use crate::math::{Formula, Operation, Step};

/// The body of a derived kernel. It takes the inputs of the kernel that it is derived from, then the gradients of that
/// one's float outputs, and the same attributes.
#[derive(Debug)]
pub struct Gradient {
    pub(crate) of: &'static Kernel,
    /// The tensor parameters of `of` whose gradients are the outputs.
    pub(crate) wanted: Vec<usize>,
}

impl Kernel {
    /// The indices of the outputs that have gradients.
    pub(crate) fn float_outputs(&self) -> impl Iterator<Item = usize> {
        // Only a derived kernel leaves its outputs' dtypes open, and those are floats.
        let is_float = |dtype: DType| dtype.family() == Family::Float;
        (0..self.outputs.len()).filter(move |&index| self.outputs[index].dtype.is_none_or(is_float))
    }

    /// Derives the kernel that gives the gradients of the parameters `wanted`. It is never freed.
    pub(crate) fn gradient(&'static self, wanted: Vec<usize>) -> &'static Self {
        let gradients = self.float_outputs().map(|index| {
            let output = self.outputs[index];
            Requirement { dtype: output.dtype.or(self.dtype), ..output }
        });
        let inputs: Vec<_> = self.inputs.iter().copied().chain(gradients).collect();
        // The shape rule gives each gradient its dtype, which is wider for one that is still to be summed.
        let output = |&index: &usize| Requirement { dtype: None, ..self.inputs[index] };
        let outputs: Vec<_> = wanted.iter().map(output).collect();
        let body = Body::Gradient(Box::leak(Box::new(Gradient { of: self, wanted })));
        Box::leak(Box::new(Self { inputs: inputs.leak(), outputs: outputs.leak(), body, ..*self }))
    }
}

impl Gradient {
    /// The tensor parameters of the kernel `of` whose elements this gradient reads.
    pub(crate) fn reads(&self, attrs: &[&Attr<'_>], absent: Absent) -> Result<Vec<usize>> {
        let present = (0..self.of.inputs.len()).filter(|&index| !absent.contains(index));
        let parts = present.flat_map(|index| repeat_n(index, self.of.inputs[index].port().parts));
        let (parameters, formula) = (Vec::from_iter(parts), self.formula(attrs, absent)?);
        let read = |step: &Step| match step.operation {
            Operation::Input(input) => parameters.get(input).copied(),
            _ => None,
        };
        Ok(formula.steps.iter().filter_map(read).collect())
    }

    pub(super) fn formula(&self, attrs: &[&Attr<'_>], absent: Absent) -> Result<Formula> {
        let Kernel { inputs, outputs, .. } = self.of;
        let present = |end: usize| (0..end).filter(|&index| !absent.contains(index));
        let first_input = |end| present(end).map(|index| inputs[index].port().parts).sum::<usize>();
        let first_output =
            |end: usize| outputs[..end].iter().map(|it| it.port().parts).sum::<usize>();

        let (mut seeds, mut wanted) = (Vec::new(), Vec::new());
        for index in self.of.float_outputs() {
            let port = outputs[index].port();
            for output in (first_output(index)..).take(port.parts) {
                let input = first_input(inputs.len()) + seeds.len();
                seeds.push(Seed { output, input, role: port.role });
            }
        }
        for &index in &self.wanted {
            let port = inputs[index].port();
            let parts = (first_input(index)..).take(port.parts);
            wanted.extend(parts.map(|input| Wanted { input, role: port.role }));
        }
        self.of.formula(attrs, absent)?.reverse(
            self.of.compute_dtype(),
            self.of.has_rows(),
            &seeds,
            &wanted,
        )
    }
}
