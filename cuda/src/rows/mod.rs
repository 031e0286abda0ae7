//! A formula with rows as CUDA C, and its launches.
//!
//! It is one launch, with two exceptions. Totals over all rows are left as one row of partial sums for each team, which
//! a second launch adds in a fixed order. And a few very long rows are split among blocks, with a launch for each stage.
//! There are no atomics, so the bits repeat.

mod schedule;
mod source;

use std::iter::zip;
use std::sync::OnceLock;

use opwright_runtime::device::{Elements, Span};
use opwright_runtime::kernel::{Launch, OnDevice, Rows};
use opwright_runtime::math::{Formula, Operation, Reducer, Stages, Step};
use opwright_runtime::{DType, Meta, Result};

use crate::arguments::{Argument, Axes, Parameters, address};
use crate::launch::{Code, Kernel};
use crate::steps::vector_alignment;
use crate::{Cuda, CudaLaunch, CudaMemory, Grid};
use schedule::{Demand, Schedule};
use source::{FUNCTION, Printer};

type Operand<'a> = Elements<'a, CudaMemory>;

/// How a kernel reaches one operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Access {
    /// An input that differs along a row, and between rows.
    Element,
    /// An input that all rows share.
    Column,
    /// An input with one value for a row.
    Scalar,
    /// An output with a value for each element.
    Stored,
    /// An output with a value for each row.
    Row,
    /// An output with a total for each column.
    Total,
    /// An output without elements.
    Unused,
}

/// The dims of a launch: those that tell one row from another, and those along a row.
#[derive(Clone, Copy)]
struct Dims<'a> {
    outer: &'a [usize],
    along: &'a [usize],
}

/// What is kept with a formula for all its launches.
struct Plans {
    /// The formula, in which a value varies along the row only if the strides of its inputs say so.
    formula: Formula,
    operands: Vec<(Access, DType)>,
    /// The steps that reduce, stage by stage.
    reductions: Vec<usize>,
    /// The kernels for operands that do not start at aligned addresses, and for those that do.
    by_alignment: [OnceLock<Vec<&'static Kernel>>; 2],
    /// The formula that adds the teams' partial sums, for each of `by_alignment`.
    joins: [Formula; 2],
}

pub(crate) fn launch(
    launch: &Launch<'_, Cuda>,
    formula: &Formula,
    rows: &Rows,
    operands: &[Operand<'_>],
) -> Result<()> {
    let (outer, along) = rows.dims.split_at(rows.outer_axes);
    run(launch, formula, Dims { outer, along }, operands, Some(rows))
}

/// `rows` is `None` for the formula that adds partial sums, which must stay one launch.
fn run(
    launch: &Launch<'_, Cuda>,
    formula: &Formula,
    dims: Dims<'_>,
    operands: &[Operand<'_>],
    rows: Option<&Rows>,
) -> Result<()> {
    let plans = formula.compiled(|| Ok(Plans::new(formula, dims, operands)))?;
    let demand = plans.demand(dims, operands, rows.is_some());
    let (schedule, Demand { rows: count, width, is_aligned, .. }) = (demand.schedule(), demand);
    let teams = (schedule.blocks * schedule.block / schedule.team).min(count);

    let mut parameters = Parameters::default();
    parameters.push_all(&[&count, &width, &schedule.segments])?;
    let mut totals: Vec<(OnDevice<'_>, &Operand<'_>)> = Vec::new();
    for (index, (operand, &(access, _))) in zip(operands, &plans.operands).enumerate() {
        let (outer, along) = operand.strides.split_at(dims.outer.len());
        if access == Access::Total {
            let step = formula.outputs[index + formula.outputs.len() - operands.len()];
            let partial = launch.scratch(Meta::new(&[teams, width], formula.steps[step].dtype)?)?;
            parameters.push_all(&[&partial, &0usize, &1usize])?;
            totals.push((partial, operand));
            continue;
        }
        parameters.push_pointer(operand, index + formula.outputs.len() < operands.len());
        Axes::new(dims.outer, outer).push_to(&mut parameters)?;
        match along {
            [stride] => stride.push_to(&mut parameters)?,
            _ => Axes::new(dims.along, along).push_to(&mut parameters)?,
        }
    }
    formula.constants.iter().for_each(|&(value, dtype)| parameters.push_number(value, dtype));
    let results = plans.reductions.iter().filter(|_| schedule.segments > 1).map(|&step| {
        let Step { operation: Operation::Reduce(reducer, _), dtype, .. } = formula.steps[step]
        else {
            unreachable!("the step reduces")
        };
        let dtype = source::accumulator(reducer, dtype, &schedule);
        launch.scratch(Meta::new(&[count, schedule.segments], dtype)?)
    });
    let results = results.collect::<Result<Vec<_>>>()?;
    results.iter().try_for_each(|results| results.push_to(&mut parameters))?;
    let checks = formula.positions().next().is_some();
    if let Some(rows) = rows.filter(|_| checks && count > 0).cloned() {
        launch.failure(move |position| rows.misplaced(position))?.push_to(&mut parameters)?;
    }

    if count > 0 {
        let kernels = plans.kernels(launch, is_aligned, schedule, &parameters)?;
        let walks_last =
            plans.operands.iter().any(|it| matches!(it.0, Access::Stored | Access::Total));
        for (index, kernel) in kernels.iter().enumerate() {
            let walks = walks_last || index + 1 < kernels.len();
            let blocks = [schedule.blocks, if walks { schedule.segments } else { 1 }, 1];
            let grid = Grid { blocks, ..Grid::new(0, schedule.block) };
            kernel.launch(&launch.stream().raw, grid.checked()?, &mut parameters)?;
        }
    }
    join(launch, &plans.joins[usize::from(is_aligned)], &totals, [teams, width])
}

/// Adds the teams' rows of partial sums into each total's output.
fn join(
    launch: &Launch<'_, Cuda>,
    formula: &Formula,
    totals: &[(OnDevice<'_>, &Operand<'_>)],
    [teams, width]: [usize; 2],
) -> Result<()> {
    if totals.is_empty() {
        return Ok(());
    }
    let strides = [1, width as isize];
    let own: Vec<_> = totals.iter().map(|(_, it)| [it.strides[it.strides.len() - 1], 0]).collect();
    let partial =
        totals.iter().map(|(it, _)| Elements { strides: &strides, ..launch.elements(it) });
    let outputs = zip(totals, &own).map(|((_, it), strides)| {
        let span = Span { memory: it.span.memory, range: it.span.range.clone() };
        Elements { span, strides, ..**it }
    });
    let operands: Vec<_> = partial.chain(outputs).collect();
    run(launch, formula, Dims { outer: &[width], along: &[teams] }, &operands, None)
}

impl Plans {
    fn new(formula: &Formula, dims: Dims<'_>, operands: &[Operand<'_>]) -> Self {
        let first_output = operands.len() - formula.outputs.len();
        let moves = |strides: &[isize]| strides.iter().any(|&stride| stride != 0);
        let moves_along =
            |it: &Operand<'_>| it.span.range.is_empty() || moves(&it.strides[dims.outer.len()..]);
        let mut formula = formula.clone();
        for index in 0..formula.steps.len() {
            formula.steps[index].varies &= match formula.steps[index].operation {
                Operation::Input(input) => moves_along(&operands[input]),
                Operation::Index | Operation::Total(_) => true,
                operation => operation.arguments().iter().any(|&it| formula.steps[it].varies),
            };
        }
        let access = |(index, operand): (usize, &Operand<'_>)| {
            let output =
                index.checked_sub(first_output).map(|it| formula.steps[formula.outputs[it]]);
            let is_shared = !moves(&operand.strides[..dims.outer.len()]) && dims.outer != [1];
            let access = match output {
                Some(_) if operand.span.range.is_empty() => Access::Unused,
                Some(Step { operation: Operation::Total(_), .. }) => Access::Total,
                Some(step) if step.varies || moves_along(operand) => Access::Stored,
                Some(_) => Access::Row,
                None if !moves_along(operand) => Access::Scalar,
                None if is_shared => Access::Column,
                None => Access::Element,
            };
            (access, operand.dtype)
        };
        let operands: Vec<_> = operands.iter().enumerate().map(access).collect();

        let mut join = Formula::default();
        let totals =
            zip(&operands[first_output..], &formula.outputs).filter(|it| it.0.0 == Access::Total);
        for (input, (_, &step)) in totals.enumerate() {
            let dtype = formula.steps[step].dtype;
            let sum = Operation::Reduce(Reducer::Sum, join.steps.len());
            join.steps.push(Step { operation: Operation::Input(input), dtype, varies: true });
            join.outputs.push(join.steps.len());
            join.steps.push(Step { operation: sum, dtype, varies: false });
        }
        let stages = Stages::of(&formula);
        let reductions = (0..stages.count()).flat_map(|stage| stages.reductions(stage)).collect();
        Self {
            formula,
            operands,
            reductions,
            by_alignment: Default::default(),
            joins: [join.clone(), join],
        }
    }

    fn demand(&self, dims: Dims<'_>, operands: &[Operand<'_>], may_split: bool) -> Demand<'_> {
        let (lanes, outer_axes) = (Demand::lanes(&self.operands), dims.outer.len());
        let with = |accesses: &'static [Access]| {
            zip(operands, &self.operands).filter(|it| accesses.contains(&it.1.0)).map(|it| it.0)
        };
        let is_aligned = with(&[Access::Element, Access::Column, Access::Stored]).all(|it| {
            let (outer, along) = it.strides.split_at(outer_axes);
            let starts = outer
                .iter()
                .map(|by| by.unsigned_abs() * it.dtype.size())
                .chain([address(it) as usize]);
            along == [1]
                && starts
                    .into_iter()
                    .all(|it_starts| it_starts.is_multiple_of(vector_alignment(lanes, it.dtype)))
        });
        let votes = |axis: usize| {
            with(&[Access::Element, Access::Stored])
                .filter(|it| it.strides[axis].unsigned_abs() == 1)
                .count()
        };
        Demand {
            rows: dims.outer.iter().product(),
            width: dims.along.iter().product(),
            operands: &self.operands,
            is_aligned,
            is_across: votes(outer_axes - 1) > votes(outer_axes + dims.along.len() - 1),
            may_split,
        }
    }

    /// The kernel, or for a split row that of each stage. The first call compiles them.
    fn kernels(
        &self,
        launch: &Launch<'_, Cuda>,
        is_aligned: bool,
        schedule: Schedule,
        parameters: &Parameters,
    ) -> Result<&[&'static Kernel]> {
        let kept = &self.by_alignment[usize::from(is_aligned)];
        if let Some(kernels) = kept.get() {
            return Ok(kernels);
        }
        let (formula, count) = (&self.formula, Stages::of(&self.formula).count());
        let accesses: Vec<_> = self.operands.iter().map(|it| it.0).collect();
        let compile = |last: usize| {
            let (stages, accesses, text) = (Stages::of(formula), &accesses[..], String::new());
            let text = Printer { formula, stages, accesses, schedule, text }
                .print(last, parameters.types());
            let code = Code::Printed { text: &text, function: FUNCTION, threads: schedule.block };
            launch.device().kernels.get(launch.stream().raw.context, code, parameters.types())
        };
        let first = if schedule.segments > 1 { 0 } else { count - 1 };
        let kernels = (first..count).map(compile).collect::<Result<_>>()?;
        Ok(kept.get_or_init(|| kernels))
    }
}
