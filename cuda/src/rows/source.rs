//! Prints a formula with rows as a function of CUDA C.
//!
//! Its parameters are the counts of rows, columns and segments; for each operand a pointer, its outer axes and its stride along
//! a row; the constants; for a split row the memory of each reduction's results; and a `Failure` if it checks positions.

use std::fmt::Write;

use opwright_runtime::math::{Formula, Operation, Reducer, Stages};
use opwright_runtime::{DType, Family};

use super::Access;
use super::schedule::Schedule;
use crate::arguments::CType;
use crate::steps::{statement, value_type};

pub(super) const FUNCTION: &str = "rows";

/// The dtype in which a reduction of `dtype` is accumulated. A thread that streams a row may add very many terms.
pub(super) fn accumulator(reducer: Reducer, dtype: DType, schedule: &Schedule) -> DType {
    match dtype.family() {
        Family::Integer => DType::I64,
        _ if reducer == Reducer::Sum && schedule.held.is_none() => dtype.promote(DType::F64),
        _ => dtype,
    }
}

pub(super) struct Printer<'a> {
    pub(super) formula: &'a Formula,
    pub(super) stages: Stages<'a>,
    /// How the kernel reaches each input, and then each output.
    pub(super) accesses: &'a [Access],
    pub(super) schedule: Schedule,
    pub(super) text: String,
}

macro_rules! line {
    ($printer:expr, $($argument:tt)*) => {{
        let line = format!($($argument)*);
        let _ = writeln!($printer.text, "{line}");
    }};
}

impl Printer<'_> {
    /// The function that runs the stages up to `last`. If the row is split it walks only that one, and takes the results
    /// of the others from memory.
    pub(super) fn print(mut self, last: usize, types: &[CType]) -> String {
        let Schedule { team, block, is_across, segments, .. } = self.schedule;
        line!(self, "#include \"opwright/rows.cuh\"\n");
        line!(self, "__forceinline__ void {FUNCTION}({}) {{", self.parameters(types));
        line!(self, "using team = Team<{team}, {block}, {is_across}>;");
        let is_last = last + 1 == self.stages.count();
        let totals = if is_last { self.outputs(Access::Total) } else { Vec::new() };
        self.start_totals(&totals);
        line!(
            self,
            "const i64 start = i64(blockIdx.x) * team::in_block, stride = i64(gridDim.x) * team::in_block;"
        );
        line!(self, "for (i64 first_row = start; first_row < rows; first_row += stride) {{");
        line!(self, "if (first_row != start) team::finish_row();");
        self.start_row();
        for stage in 0..=last {
            self.row_values(stage);
            let reductions: Vec<_> = self.stages.reductions(stage).collect();
            if segments == 1 || stage == last {
                self.walk(&reductions, stage + 1 == self.stages.count());
            }
            reductions.into_iter().for_each(|step| self.finish_reduction(step, stage == last));
        }
        for (operand, step) in self.outputs(Access::Row).into_iter().filter(|_| is_last) {
            let condition = "is_active && team::member() == 0 && blockIdx.y == 0";
            line!(self, "if ({condition}) *row{operand} = cast_for(row{operand}, v{step});");
        }
        line!(self, "}}");
        self.finish_totals(&totals);
        line!(self, "}}\n");
        self.text
    }

    fn parameters(&self, types: &[CType]) -> String {
        let operands = (0..self.accesses.len())
            .flat_map(|index| ["x", "outer", "along"].map(|name| format!("{name}{index}")));
        let constants = (0..self.formula.constants.len()).map(|index| format!("k{index}"));
        let reductions = (0..self.stages.count()).flat_map(|stage| self.stages.reductions(stage));
        let results =
            reductions.filter(|_| self.schedule.segments > 1).map(|it| format!("results{it}"));
        let names = ["rows", "width", "segments"].map(String::from).into_iter().chain(operands);
        let names = names.chain(constants).chain(results).chain(["failure".to_owned()]);
        types
            .iter()
            .zip(names)
            .map(|(ty, name)| format!("{ty} {name}"))
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// The operand and the step of each output with this access.
    fn outputs(&self, access: Access) -> Vec<(usize, usize)> {
        let first = self.accesses.len() - self.formula.outputs.len();
        let all = (first..).zip(self.formula.outputs.iter().copied());
        all.filter(|&(operand, _)| self.accesses[operand] == access).collect()
    }

    fn start_row(&mut self) {
        let Schedule { lanes, held, segments, .. } = self.schedule;
        line!(self, "const bool is_active = first_row + team::slot() < rows;");
        line!(self, "const i64 row = is_active ? first_row + team::slot() : first_row;");
        for (index, access) in self.accesses.iter().enumerate() {
            let offset = match access {
                Access::Total => "(start + team::slot()) * width".to_owned(),
                _ => format!("outer{index}.offset(row)"),
            };
            line!(self, "[[maybe_unused]] const auto row{index} = x{index} + {offset};");
        }
        let Some(runs) = held else {
            // Runs start where the rows of the first operand that is moved are aligned.
            let leader =
                self.accesses.iter().position(|it| matches!(it, Access::Element | Access::Stored));
            let lead = leader.map_or("0".to_owned(), |it| format!("lead_of<{lanes}>(row{it})"));
            line!(self, "const int lead = {lead};");
            line!(self, "const i64 runs = is_active ? (width + lead + {lanes} - 1) / {lanes} : 0;");
            return match segments {
                1 => line!(self, "const i64 first_run = 0, end_run = runs;"),
                _ => {
                    line!(self, "const i64 share = (runs + segments - 1) / segments;");
                    line!(
                        self,
                        "const i64 first_run = blockIdx.y * share, end_run = smaller(runs, first_run + share);"
                    );
                }
            };
        };
        // All loads are issued before any is used.
        line!(self, "const int runs = is_active ? int(width / {lanes}) : 0;");
        for index in (0..self.accesses.len()).filter(|&it| self.accesses[it] == Access::Element) {
            line!(self, "decltype(load_vector<{lanes}>(x{index})) held{index}[{runs}] = {{}};");
            self.open_held_runs(runs, "runs");
            line!(self, "held{index}[at] = load_vector<{lanes}>(row{index} + column);\n}}");
        }
    }

    /// Opens the loop over a thread's runs of a held row, of which the team has `count`.
    fn open_held_runs(&mut self, runs: usize, count: &str) {
        line!(
            self,
            "#pragma unroll\nfor (int at = 0; at < {runs}; ++at) if (at * team::size + team::member() < {count}) {{"
        );
        line!(
            self,
            "[[maybe_unused]] const int column = (at * team::size + team::member()) * {};",
            self.schedule.lanes
        );
    }

    /// Prints the values that are the same along the row, and are first known in `stage`.
    fn row_values(&mut self, stage: usize) {
        for (number, step) in self.formula.steps.iter().enumerate() {
            let is_reduction = matches!(step.operation, Operation::Reduce(..));
            if !step.varies && !is_reduction && self.stages.first(number) == stage {
                let supplied = || match step.operation {
                    Operation::Input(index) => format!("*row{index}"),
                    Operation::Position(it) => format!("checked_position(v{it}, width, failure)"),
                    _ => "width".to_owned(),
                };
                line!(self, "{}", statement(number, step, supplied));
            }
        }
    }

    /// The reducer of a step that reduces, as C names it, the type of its accumulator, and the step of its terms.
    fn reduction(&self, step: usize) -> (String, CType, usize) {
        let it = self.formula.steps[step];
        let Operation::Reduce(reducer, terms) = it.operation else {
            unreachable!("the step reduces")
        };
        (
            format!("{reducer:?}"),
            CType::Element(accumulator(reducer, it.dtype, &self.schedule)),
            terms,
        )
    }

    /// Prints one walk along the row, which feeds `reductions`, and if `is_last` writes the outputs.
    fn walk(&mut self, reductions: &[usize], is_last: bool) {
        let (steps, Schedule { lanes, held, .. }) = (&self.formula.steps, self.schedule);
        let [stored, totals] = [Access::Stored, Access::Total]
            .map(|it| if is_last { self.outputs(it) } else { Vec::new() });
        let terms = |&step: &usize| steps[step].operation.arguments()[0];
        let roots = reductions.iter().chain(totals.iter().map(|it| &it.1)).map(terms);
        let roots: Vec<_> = roots.chain(stored.iter().map(|it| it.1)).collect();
        if roots.is_empty() {
            return;
        }
        let needed = self.formula.needed(roots, |step| !steps[step].varies);

        for &step in reductions {
            let ((reducer, ty, _), own) = (self.reduction(step), value_type(steps[step].dtype));
            line!(self, "{ty} all{step} = as<{ty}>({reducer}::identity<{own}>());");
        }
        match held {
            Some(runs) => self.open_held_runs(runs, "runs"),
            None => {
                line!(
                    self,
                    "for (i64 run = first_run + team::member(); run < end_run; run += team::size) {{"
                );
                line!(
                    self,
                    "const i64 column = run * {lanes} - lead;\nconst Stretch<{lanes}> stretch{{column, width}};"
                );
            }
        }
        self.load_inputs(&needed);
        for &step in reductions {
            let ((reducer, ..), own) = (self.reduction(step), value_type(steps[step].dtype));
            line!(self, "{own} some{step} = {reducer}::identity<{own}>();");
        }
        for &(operand, step) in &stored {
            line!(self, "Pack<{}, {lanes}> out{operand}{{}};", value_type(steps[step].dtype));
        }
        for &(operand, step) in &totals {
            let zeros = format!("Pack<{}, {lanes}>{{}}", value_type(steps[step].dtype));
            match held {
                Some(_) => line!(self, "auto& out{operand} = totals{operand}[at];"),
                None => line!(
                    self,
                    "auto out{operand} = first_row == start ? {zeros} : stretch.load(row{operand}, i64(1));"
                ),
            }
        }

        let guard = if held.is_some() { "" } else { " if (stretch.has(lane))" };
        line!(self, "#pragma unroll\nfor (int lane = 0; lane < {lanes}; ++lane){guard} {{");
        for &number in &needed {
            let supplied = || match steps[number].operation {
                Operation::Input(index) => format!("in{index}.at[lane]"),
                _ => "i64(column + lane)".to_owned(),
            };
            line!(self, "{}", statement(number, &steps[number], supplied));
        }
        for &step in reductions {
            let (reducer, _, terms) = self.reduction(step);
            line!(self, "some{step} = {reducer}::of(some{step}, v{terms});");
        }
        stored.iter().for_each(|(operand, step)| line!(self, "out{operand}.at[lane] = v{step};"));
        totals
            .iter()
            .for_each(|(operand, step)| line!(self, "out{operand}.at[lane] += v{};", terms(step)));
        line!(self, "}}");

        for &step in reductions {
            let (reducer, ty, _) = self.reduction(step);
            line!(self, "all{step} = {reducer}::of(all{step}, as<{ty}>(some{step}));");
        }
        for (operand, _) in stored.iter().chain(totals.iter().filter(|_| held.is_none())) {
            let pack = format!("cast_for(row{operand}, out{operand})");
            match held {
                Some(_) => line!(self, "store_vector(row{operand} + column, {pack});"),
                None => line!(self, "stretch.store(row{operand}, along{operand}, {pack});"),
            }
        }
        line!(self, "}}");
    }

    /// Declares `inINDEX`, the current run, for each input among the steps `needed`.
    fn load_inputs(&mut self, needed: &[usize]) {
        let Schedule { team, lanes, held, .. } = self.schedule;
        for (index, access) in self.accesses.iter().enumerate() {
            if needed
                .iter()
                .any(|&step| self.formula.steps[step].operation == Operation::Input(index))
            {
                match (held, access) {
                    // The threads of a large team have few registers each.
                    (Some(_), Access::Element) if team >= 512 => {
                        line!(self, "const auto in{index} = afresh(held{index}[at]);")
                    }
                    (Some(_), Access::Element) => {
                        line!(self, "const auto& in{index} = held{index}[at];")
                    }
                    // What all rows share is read where it is used. The cache has it.
                    (Some(_), _) => line!(
                        self,
                        "const auto in{index} = load_vector<{lanes}>(row{index} + column);"
                    ),
                    (None, _) => line!(
                        self,
                        "const auto in{index} = stretch.load(row{index}, along{index});"
                    ),
                }
            }
        }
    }

    /// Prints the result of a reduction. If the row is split and `is_walked`, it leaves this segment's part in memory.
    fn finish_reduction(&mut self, step: usize, is_walked: bool) {
        let (reducer, ..) = self.reduction(step);
        let (own, results) = (
            format!("team::reduce<{reducer}, {step}>(all{step})"),
            format!("results{step} + row * segments"),
        );
        let result = match (self.schedule.segments, is_walked) {
            (1, _) => own,
            (_, false) => format!("team::join<{reducer}, {step}>({results}, segments)"),
            (_, true) => {
                line!(self, "all{step} = {own};");
                return line!(
                    self,
                    "if (is_active && team::member() == 0) ({results})[blockIdx.y] = all{step};"
                );
            }
        };
        line!(self, "{}", statement(step, &self.formula.steps[step], || result));
    }

    /// A thread always owns the same columns of a held row, so it sums them in registers.
    fn start_totals(&mut self, totals: &[(usize, usize)]) {
        let Schedule { lanes, held: Some(runs), .. } = self.schedule else { return };
        for &(operand, step) in totals {
            line!(
                self,
                "Pack<{}, {lanes}> totals{operand}[{runs}] = {{}};",
                value_type(self.formula.steps[step].dtype)
            );
        }
    }

    fn finish_totals(&mut self, totals: &[(usize, usize)]) {
        let Schedule { lanes, held: Some(runs), .. } = self.schedule else { return };
        for &(operand, _) in totals {
            self.open_held_runs(
                runs,
                &format!("(start + team::slot() < rows ? width / {lanes} : 0)"),
            );
            line!(
                self,
                "store_vector(x{operand} + (start + team::slot()) * width + column, totals{operand}[at]);\n}}"
            );
        }
    }
}
