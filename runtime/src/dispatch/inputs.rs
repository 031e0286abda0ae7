//! Resolves how each input reaches the kernel.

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

/// A plan for each dense part of each tensor parameter of the kernel.
pub(super) type Inputs = Vec<Group<Parts<InputPlan>>>;

/// How one dense tensor of the call, or one part of a sparse one, reaches the kernel.
#[derive(Clone)]
pub(super) struct InputPlan {
    pub(super) position: Position,
    part: usize,
    pub(super) preparation: Preparation,
    /// How the elements lie when the kernel gets them.
    pub(super) geometry: Geometry,
}

#[derive(Clone, Copy)]
pub(super) enum Preparation {
    /// The kernel takes only the meta.
    MetaOnly,
    /// The kernel reads the caller's memory on the CPU.
    BorrowCpu,
    /// The kernel reads the caller's memory in another place.
    Borrow(Place),
    /// The input is one number on the CPU, which a device's formula gets as a constant of this dtype.
    ByValue(DType),
    /// The kernel reads a copy.
    Convert(InputConversion),
    /// The input is the very elements of the output, which an element-wise kernel overwrites as it goes.
    Overwritten,
}

/// Plans the inputs, and adds each conversion that this takes to `conversions`.
pub(super) fn plan_inputs(
    call: &Call<'_>,
    choice: &Choice,
    conversions: &mut Vec<Conversion>,
) -> Result<Inputs> {
    let mut plan = |position: Position, requirement: Requirement| {
        let (tensor, flag) = (call.at(position), call.inputs[position.input].flag);
        if requirement.form == Form::NoData {
            let (preparation, geometry) =
                (Preparation::MetaOnly, Geometry::of_meta(tensor.meta().clone()));
            return Ok(Parts::Dense(InputPlan { position, part: 0, preparation, geometry }));
        }
        let mut parts = 0..;
        let needed = InputConversion::of_parts(tensor, requirement, flag, choice)?;
        needed.try_map(|&(tensor, conversion)| {
            let holder = tensor.readable()?;
            let (preparation, geometry) = match conversion {
                None if holder.is_on_cpu() => (Preparation::BorrowCpu, Geometry::of(tensor)),
                None => (Preparation::Borrow(holder.place()), Geometry::of(tensor)),
                Some(conversion)
                    if tensor.rank() == 0 && holder.is_on_cpu() && choice.runs_as_formula() =>
                {
                    (Preparation::ByValue(conversion.dtype), Geometry::of(tensor))
                }
                Some(conversion) => {
                    let argument = call.op.input_name(position.input);
                    conversions.push(conversion.describe(call.op.name, argument, tensor, choice));
                    let meta = tensor.meta().with_dtype(conversion.dtype)?;
                    let geometry = Geometry::packed(meta, conversion.strides(tensor));
                    (Preparation::Convert(conversion), geometry)
                }
            };
            Ok(InputPlan { position, part: parts.next().unwrap_or(0), preparation, geometry })
        })
    };
    let plan_group = |(input, &requirement): (usize, &Requirement)| {
        let positions = call.inputs[input].tensors.indices().map(|item| Position { input, item });
        positions.try_map(|position| plan(position, requirement)).map_err(call.blame(input))
    };
    zip(call.op.kernel_inputs(), choice.kernel.inputs).map(plan_group).collect()
}

/// The plans whose tensors the call locks and reads.
pub(super) fn reads(inputs: &Inputs) -> impl Iterator<Item = &InputPlan> + Clone {
    let plans = inputs.iter().flat_map(Group::items).flat_map(Parts::all);
    plans.filter(|it| !matches!(it.preparation, Preparation::MetaOnly | Preparation::Overwritten))
}

impl InputPlan {
    /// The dense tensor of `call` that the plan is for.
    #[inline(always)]
    pub(super) fn tensor<'a>(&self, call: &Call<'a>) -> &'a Tensor {
        &call.at(self.position).dense_parts()[self.part]
    }

    /// Checks that the tensor fits its holder, and says how to lock that.
    #[inline]
    pub(super) fn claim<'a>(&self, call: &Call<'a>) -> Result<(&'a Holder, Access)> {
        let tensor = self.tensor(call);
        let holder = match (self.preparation, self.geometry.window_of(tensor)) {
            (Preparation::BorrowCpu, Some((holder, _))) => holder,
            _ => tensor.readable().map_err(call.blame(self.position.input))?,
        };
        Ok((holder, Access::Read))
    }

    /// Whether the kernel would read the very elements of `target`, in the caller's memory.
    pub(super) fn is_alias_of(&self, target: &Tensor, call: &Call<'_>) -> bool {
        matches!(self.preparation, Preparation::BorrowCpu | Preparation::Borrow(_))
            && self.tensor(call).has_elements_of(target)
    }

    pub(super) fn operand(&self) -> Operand {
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
