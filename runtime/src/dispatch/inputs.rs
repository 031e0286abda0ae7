//! Plans how each input of a call reaches the kernel: borrowed where it is, or as a converted copy.

use std::iter::zip;

use super::call::{Call, Position};
use super::choice::Choice;
use super::conversion::InputConversion;
use super::executable::{Operand, Storage};
use crate::dtype::DType;
use crate::error::Result;
use crate::kernel::erased::{Form, Group, Requirement};
use crate::memory::{Access, Holder};
use crate::place::Place;
use crate::profile::Conversion;
use crate::tensor::{Geometry, Parts, Tensor};

/// How the inputs of a call reach its kernel.
pub(super) struct Inputs {
    /// The plan of each dense tensor, in the order of the kernel's parameters.
    pub(super) plans: Vec<InputPlan>,
    /// For each kernel parameter, the indices in `plans` of its tensors. A sparse tensor has one for each part.
    by_parameter: Vec<Group<Parts<usize>>>,
    /// A description of each copy that the plans make, for the profiler.
    pub(super) conversions: Vec<Conversion>,
}

/// How one dense tensor of the call, or one part of a sparse one, reaches the kernel.
#[derive(Clone)]
pub(super) struct InputPlan {
    pub(super) position: Position,
    part: usize,
    pub(super) preparation: Preparation,
    /// The meta and strides that the kernel sees, which after a conversion are those of the copy.
    pub(super) geometry: Geometry,
}

#[derive(Clone, Copy)]
pub(super) enum Preparation {
    /// The kernel takes only the input's meta, and reads none of its elements.
    MetaOnly,
    /// The kernel reads the caller's tensor without a copy, in ordinary CPU memory.
    BorrowCpu,
    /// The kernel reads the caller's tensor without a copy, in this place, which is pinned memory or a device.
    Borrow(Place),
    /// The input is one number on the CPU, which a device's formula gets as a constant of this dtype.
    ByValue(DType),
    /// The kernel reads a copy of the input, in the place, dtype and layout that it needs.
    Convert(InputConversion),
    /// The input is also the target of an in-place call, so the element-wise kernel reads it from the output's memory.
    Overwritten,
}

impl Inputs {
    /// Plans how each input of `call` reaches the kernel of `choice`.
    pub(super) fn plan(call: &Call<'_>, choice: &Choice) -> Result<Self> {
        let mut inputs =
            Self { plans: Vec::new(), by_parameter: Vec::new(), conversions: Vec::new() };
        for (input, &requirement) in zip(call.op.kernel_inputs(), choice.kernel.inputs) {
            let items = call.inputs[input].tensors.indices();
            let group = items
                .try_map(|item| inputs.add(call, choice, Position { input, item }, requirement));
            inputs.by_parameter.push(group.map_err(call.blame(input))?);
        }
        Ok(inputs)
    }

    /// Plans the call's tensor at `position`, or each dense part of a sparse one, and returns the indices in `plans`.
    fn add(
        &mut self,
        call: &Call<'_>,
        choice: &Choice,
        position: Position,
        requirement: Requirement,
    ) -> Result<Parts<usize>> {
        let (tensor, first) = (call.at(position), self.plans.len());
        if requirement.form == Form::NoData {
            let (preparation, geometry) =
                (Preparation::MetaOnly, Geometry::of_meta(tensor.meta().clone()));
            self.plans.push(InputPlan { position, part: 0, preparation, geometry });
            return Ok(Parts::Dense(first));
        }
        let flag = call.inputs[position.input].flag;
        let needed = InputConversion::of_parts(tensor, requirement, flag, choice)?;
        for (part, &(tensor, conversion)) in needed.all().iter().enumerate() {
            let holder = tensor.readable()?;
            let (preparation, geometry) = match conversion {
                None if holder.is_on_cpu() => (Preparation::BorrowCpu, Geometry::of(tensor)),
                None => (Preparation::Borrow(holder.place()), Geometry::of(tensor)),
                Some(conversion)
                    if tensor.rank() == 0
                        && holder.is_on_cpu()
                        && choice.kernel.is_elementwise()
                        && choice.runs_as_formula() =>
                {
                    (Preparation::ByValue(conversion.dtype), Geometry::of(tensor))
                }
                Some(conversion) => {
                    let argument = call.op.input_name(position.input);
                    self.conversions.push(conversion.describe(
                        call.op.name,
                        argument,
                        tensor,
                        choice,
                    ));
                    let meta = tensor.meta().with_dtype(conversion.dtype)?;
                    let geometry = Geometry::packed(meta, conversion.strides(tensor));
                    (Preparation::Convert(conversion), geometry)
                }
            };
            self.plans.push(InputPlan { position, part, preparation, geometry });
        }
        let mut next = first;
        Ok(needed.map(|_| {
            next += 1;
            next - 1
        }))
    }

    /// The plans of the inputs that are locked for reading: all but the meta-only ones and those overwritten in place.
    pub(super) fn reads(&self) -> impl Iterator<Item = &InputPlan> + Clone {
        let plans = self.plans.iter();
        plans.filter(|it| {
            !matches!(it.preparation, Preparation::MetaOnly | Preparation::Overwritten)
        })
    }

    /// The geometry and storage in which the kernel gets each input, grouped by its parameters.
    pub(super) fn operands(&self) -> Vec<Group<Parts<Operand>>> {
        let operands = |parts: &Parts<usize>| parts.map(|&index| self.plans[index].operand());
        self.by_parameter.iter().map(|group| group.as_ref().map(operands)).collect()
    }
}

impl InputPlan {
    /// The dense tensor of `call` that the plan is for.
    #[inline(always)]
    pub(super) fn tensor<'a>(&self, call: &Call<'a>) -> &'a Tensor {
        &call.at(self.position).dense_parts()[self.part]
    }

    /// Checks that the input's elements lie within its holder, and returns that holder to be locked for reading.
    #[inline]
    pub(super) fn claim<'a>(&self, call: &Call<'a>) -> Result<(&'a Holder, Access)> {
        let tensor = self.tensor(call);
        let holder = match (self.preparation, self.geometry.window_of(tensor)) {
            (Preparation::BorrowCpu, Some((holder, _))) => holder,
            _ => tensor.readable().map_err(call.blame(self.position.input))?,
        };
        Ok((holder, Access::Read))
    }

    /// Whether the kernel reads this input without a copy, and it is the very view that the call overwrites, `target`.
    /// An element-wise kernel may then still write `target` directly, since it reads each element before writing it.
    pub(super) fn is_alias_of(&self, target: &Tensor, call: &Call<'_>) -> bool {
        matches!(self.preparation, Preparation::BorrowCpu | Preparation::Borrow(_))
            && self.tensor(call).has_elements_of(target)
    }

    fn operand(&self) -> Operand {
        let storage = match self.preparation {
            Preparation::MetaOnly => Storage::None,
            Preparation::BorrowCpu => Storage::Host,
            Preparation::ByValue(dtype) => Storage::Constant(dtype),
            Preparation::Borrow(place) => Storage::in_place(place),
            Preparation::Convert(conversion) => Storage::in_place(conversion.place),
            Preparation::Overwritten => Storage::Output,
        };
        Operand { geometry: self.geometry.clone(), storage }
    }
}
