//! Launches a generated kernel on a device that compiles formulas.

use std::iter::zip;

use parking_lot::Mutex;

use super::executable::{Few, Operand, Operands, Storage};
use crate::device::Elements;
use crate::dtype::{DType, Scalar};
use crate::error::Result;
use crate::kernel::program::{Placement, Program, Window};
use crate::math::{Formula, Operation};
use crate::memory::Work;
use crate::tensor::{Geometry, Tensor};

/// A program, specialised to its operands for a device.
pub(super) struct DeviceProgram {
    /// The formula, in which the device caches its compiled code.
    formula: Mutex<Formula>,
    /// Where the operands lie. It has none for the inputs that are numbers.
    placement: Placement,
    has_rows: bool,
    /// The storage of each of the program's inputs.
    inputs: Few<Storage>,
    /// The inputs that are one number on the CPU. They are the formula's last constants, so they reach the device as
    /// arguments of the launch, without a copy.
    numbers: Vec<(Geometry, DType)>,
}

impl DeviceProgram {
    pub(super) fn new(
        program: &Program,
        inputs: &[&Operand],
        outputs: &[&Geometry],
    ) -> Result<Self> {
        let geometries: Vec<_> = inputs.iter().map(|input| &input.geometry).collect();
        let mut placement = program.place(&geometries, outputs)?;
        let (mut formula, mut numbers) = (program.formula.clone(), Vec::new());
        let mut remaining = 0..;
        let mut read = |window: &Window| match inputs[window.tensor].storage {
            Storage::Constant(dtype) => {
                numbers.push((inputs[window.tensor].geometry.clone(), dtype));
                formula.constants.push((Scalar::Int(0), dtype.compute()));
                Operation::Constant(formula.constants.len() - 1)
            }
            _ => Operation::Input(remaining.next().unwrap_or(0)),
        };
        let reads: Few<_> = placement.inputs.iter().map(&mut read).collect();
        for step in &mut formula.steps {
            if let Operation::Input(index) = step.operation {
                step.operation = reads[index];
            }
        }
        placement.inputs.retain(|it| !matches!(inputs[it.tensor].storage, Storage::Constant(_)));
        let (has_rows, inputs) = (program.row_axes.is_some(), inputs.iter().map(|it| it.storage));
        Ok(Self {
            formula: Mutex::new(formula),
            placement,
            has_rows,
            inputs: inputs.collect(),
            numbers,
        })
    }

    pub(super) fn launch(&self, work: &Work, operands: &Operands<'_, '_>) -> Result<()> {
        let mut formula = self.formula.lock();
        let first = formula.constants.len() - self.numbers.len();
        let numbers = zip(operands.reads, &self.numbers);
        for (constant, (bytes, (geometry, dtype))) in zip(&mut formula.constants[first..], numbers)
        {
            constant.0 = geometry.view(bytes).first().rounded_to(*dtype);
        }

        let (mut reads, writes) = (operands.tracked_reads.iter(), operands.tracked_writes);
        let tensor = |storage: &Storage| match storage {
            Storage::Output | Storage::Constant(_) => writes[0],
            _ => reads.next().expect("each operand has its memory listed"),
        };
        let reads: Few<&Tensor> = self.inputs.iter().map(tensor).collect();
        let Placement { rows, inputs, outputs } = &self.placement;
        let windows = inputs.iter().map(|it| (it, reads[it.tensor]));
        let windows = windows.chain(outputs.iter().map(|it| (it, writes[it.tensor])));
        let elements = windows.map(|(Window { origin, strides, .. }, tensor)| Elements {
            strides,
            origin: *origin,
            ..tensor.elements()
        });
        let driver = &work.device().driver;
        if self.has_rows {
            driver.launch_rows(work, &formula, rows, elements.collect())
        } else {
            driver.launch_formula(work.stream(), &formula, &rows.dims, elements.collect())
        }
    }
}
