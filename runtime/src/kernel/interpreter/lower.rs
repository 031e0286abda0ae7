//! Lowers a formula to instructions, for given blocks and operands.

use smallvec::SmallVec;

use super::blocks::Blocks;
use super::code::{Accumulator, Action, Code, Instruction, Register, Stage};
use super::loops::{LANES, Loop};
use super::{Memory, Operand, allocate, table};
use crate::dtype::{DType, Family, Scalar};
use crate::math::{Formula, Function, Operation, Reducer, Stages};

/// `operands` are the formula's inputs and, from `first_output`, its outputs.
pub(super) fn lower(
    formula: &Formula,
    blocks: &Blocks,
    operands: &[Operand],
    first_output: usize,
) -> Code {
    let mut uses = vec![0; formula.steps.len()];
    let arguments = formula.steps.iter().flat_map(|step| step.operation.arguments());
    arguments.chain(&formula.outputs).for_each(|&step| uses[step] += 1);
    let mut lowering = Lowering {
        formula,
        blocks,
        operands,
        uses,
        code: Code::default(),
        placed: vec![None; formula.steps.len()],
        scopes: Vec::new(),
    };
    let stages = Stages::of(formula);
    for stage in 0..stages.count() {
        lowering.start_stage();
        stages.reductions(stage).for_each(|step| lowering.reduce(step));
    }
    let outputs = (first_output..).zip(&formula.outputs);
    for (operand, &step) in outputs.filter(|&(operand, _)| !operands[operand].is_empty) {
        lowering.output(operand, step);
    }
    let Lowering { mut code, scopes, .. } = lowering;
    allocate::registers(&mut code, &scopes, blocks);
    allocate::prefetches(&mut code, blocks, operands);
    code
}

/// How often a register's value changes, which tells where it is computed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Scope {
    pub(super) by_panel: bool,
    pub(super) along_row: bool,
    pub(super) is_accumulator: bool,
}

impl Scope {
    const FIXED: Self = Self { by_panel: false, along_row: false, is_accumulator: false };

    /// Whether the value is computed for each block, and not once for a panel or once for all.
    pub(super) fn is_in_body(self, blocks: &Blocks) -> bool {
        self.along_row && (self.by_panel || blocks.chunks != 1)
    }
}

struct Lowering<'a> {
    formula: &'a Formula,
    blocks: &'a Blocks,
    operands: &'a [Operand],
    /// How many steps and outputs read each step.
    uses: Vec<usize>,
    code: Code,
    /// The register that holds each step's value in the current stage.
    placed: Vec<Option<usize>>,
    /// The scope of each register.
    scopes: Vec<Scope>,
}

/// The dtype in which the interpreter holds a value of `dtype`.
fn held_as(dtype: DType) -> DType {
    match dtype.family() {
        Family::Integer => DType::I64,
        Family::Complex => DType::C128,
        _ => dtype,
    }
}

fn is_costly(function: Function) -> bool {
    use Function::*;
    !function.compares()
        && !matches!(function, Add | Sub | Mul | Times | Neg | Abs | Max | Min | Select | Not)
        && !matches!(function, BitAnd | BitOr | Detach)
}

/// Whether the interpreter is about as fast on `formula` as a compiled loop: it has a vector loop for each step, except
/// those for which a compiled loop would call the maths library too.
pub(crate) fn is_fast(formula: &Formula) -> bool {
    formula.steps.iter().all(|step| match step.operation {
        Operation::Apply(function, _) => {
            let taken = formula.steps[step.operation.arguments()[function.arity() - 1]].dtype;
            function == Function::Detach
                || table::function(function, taken).is_some()
                || taken.family() == Family::Float && is_costly(function)
        }
        _ => true,
    })
}

impl Lowering<'_> {
    /// A row of several chunks leaves only its last in the registers, so the next stage computes its values again.
    /// Only a costly value is kept for all chunks, if there is room for it in the cache.
    fn start_stage(&mut self) {
        self.code.stages.push(Stage::default());
        let may_keep = self.blocks.stays_in_cache();
        for (step, placed) in std::iter::zip(&self.formula.steps, &mut self.placed) {
            let is_kept = may_keep
                && matches!(step.operation, Operation::Apply(function, _) if is_costly(function));
            let is_lost = self.blocks.chunks != 1 && !is_kept;
            placed.take_if(|&mut register| is_lost && self.scopes[register].along_row);
        }
    }

    fn stage(&mut self) -> &mut Stage {
        self.code.stages.last_mut().expect("a stage has started")
    }

    fn register(&mut self, dtype: DType, by_row: bool, scope: Scope) -> usize {
        let varies = [by_row, scope.along_row];
        let register =
            Register { dtype, varies, offset: 0, bytes: 0, chunk_step: 0, borrows: None };
        self.code.registers.push(register);
        self.scopes.push(scope);
        self.scopes.len() - 1
    }

    fn push(&mut self, action: Action, arguments: &[usize], result: usize, scope: Scope) {
        let section = match scope {
            _ if scope.is_in_body(self.blocks) => &mut self.stage().body,
            Scope { by_panel: true, .. } => &mut self.stage().prologue,
            _ => &mut self.code.setup,
        };
        section.push(Instruction { action, arguments: arguments.into(), result, prefetch: None });
    }

    /// Appends an instruction whose result varies as its arguments do, and also along the row if `along_row`.
    fn derive(
        &mut self,
        action: Action,
        arguments: &[usize],
        dtype: DType,
        along_row: bool,
    ) -> usize {
        let scope = Scope {
            by_panel: arguments.iter().any(|&it| self.scopes[it].by_panel),
            along_row: along_row || arguments.iter().any(|&it| self.scopes[it].along_row),
            is_accumulator: false,
        };
        let by_row = arguments.iter().any(|&it| self.code.registers[it].varies[0]);
        let result = self.register(dtype, by_row, scope);
        self.push(action, arguments, result, scope);
        result
    }

    fn cast(&mut self, value: usize, dtype: DType) -> usize {
        if self.code.registers[value].dtype == dtype {
            return value;
        }
        self.derive(Action::Cast, &[value], dtype, false)
    }

    /// Rounds or wraps `value` to `dtype`, and returns it as the interpreter holds that.
    fn narrow(&mut self, value: usize, dtype: DType) -> usize {
        let narrowed = self.cast(value, dtype);
        self.cast(narrowed, held_as(dtype))
    }

    fn fill(&mut self, value: Scalar, dtype: DType) -> usize {
        let bytes = value.rounded_to(dtype).to_bytes(held_as(dtype));
        self.derive(Action::Fill(bytes), &[], held_as(dtype), false)
    }

    /// Returns the register with the value of `step`, and first appends whatever computes it.
    fn value(&mut self, step: usize) -> usize {
        let (operation, dtype) =
            (self.formula.steps[step].operation, self.formula.steps[step].dtype);
        let register = match (self.placed[step], operation) {
            (Some(register), _) if self.scopes[register].is_accumulator => {
                let result = self.cast(register, held_as(dtype));
                if held_as(dtype) == dtype { result } else { self.narrow(result, dtype) }
            }
            (Some(register), _) => register,
            (_, Operation::Input(input)) => self.load(input, held_as(dtype)),
            (_, Operation::Constant(index)) => self.fill(self.formula.constants[index].0, dtype),
            (_, Operation::Literal(is_one)) => self.fill(Scalar::Int(is_one.into()), dtype),
            (_, Operation::Len) => {
                let width: usize = self.blocks.dims[self.blocks.outer_axes..].iter().product();
                self.fill(Scalar::Int(width as i64), dtype)
            }
            (_, Operation::Index) => self.derive(Action::Index, &[], DType::I64, true),
            (_, Operation::Position(position)) => {
                let position = self.value(position);
                self.push(Action::Check, &[position], position, self.scopes[position]);
                position
            }
            (_, Operation::Cast(through, value)) => {
                let value = self.value(value);
                let rounded = self.cast(value, through);
                self.narrow(rounded, dtype)
            }
            (_, Operation::Apply(Function::Detach, [value, ..])) => self.value(value),
            (_, Operation::Apply(function, _)) => {
                let result = self.apply(function, operation.arguments(), held_as(dtype));
                self.narrow(result, dtype)
            }
            (_, Operation::Reduce(..) | Operation::Total(_)) => {
                unreachable!("an earlier stage reduces, and only an output is a total")
            }
        };
        *self.placed[step].insert(register)
    }

    fn values(&mut self, steps: &[usize]) -> SmallVec<[usize; 3]> {
        steps.iter().map(|&step| self.value(step)).collect()
    }

    fn load(&mut self, input: usize, dtype: DType) -> usize {
        let (operand, blocks) = (&self.operands[input], self.blocks);
        let (outer, along) = operand.strides.split_at(blocks.outer_axes);
        let moves = |strides: &[isize]| strides.iter().any(|&stride| stride != 0);
        // An input without elements must not be read, so it is loaded only in the loops, which then do not run.
        let scope = Scope {
            by_panel: moves(outer) || blocks.panels == 0,
            along_row: moves(along) || operand.is_empty,
            is_accumulator: false,
        };
        let strides = blocks.strides(operand);
        let result = self.register(dtype, strides[0] != 0, scope);
        let [line_step, step] = blocks.by_lines(strides);
        let varies = blocks.by_lines(self.code.registers[result].varies);
        let lies_in_lines = step == 1 && line_step >= 0 && (line_step != 0 || !varies[0]);
        if lies_in_lines && operand.dtype == dtype && matches!(operand.memory, Memory::Read(_)) {
            self.code.registers[result].borrows = Some(input);
        }
        self.push(Action::Load(input), &[], result, scope);
        result
    }

    /// If only one step reads `step`, and so can compute it on the way: its function and its two arguments.
    fn inlined(&self, step: usize) -> Option<(Function, [usize; 2])> {
        let it = self.formula.steps[step];
        match it.operation {
            Operation::Apply(function, [a, b, _])
                if it.varies && self.uses[step] == 1 && self.placed[step].is_none() =>
            {
                Some((function, [a, b]))
            }
            _ => None,
        }
    }

    fn apply(&mut self, function: Function, arguments: &[usize], dtype: DType) -> usize {
        let steps = &self.formula.steps;
        if let (Function::Equals, &[a, b]) = (function, arguments) {
            for (index, position) in [(a, b), (b, a)] {
                if steps[index].operation == Operation::Index && !steps[position].varies {
                    let position = self.value(position);
                    return self.derive(Action::Mark, &[position], dtype, true);
                }
            }
        }
        let commutes = matches!(function, Function::Add | Function::Mul | Function::Times);
        for at in 0..if commutes { 2 } else { 1 } {
            if let Some((inner, [a, b])) = self.inlined(arguments[at])
                && let Some(pair) = table::pair(function, inner, dtype)
            {
                let mut values = self.values(&[a, b]);
                values.extend(arguments.get(1 - at).map(|&other| self.value(other)));
                return self.derive(Action::Map(pair), &values, dtype, false);
            }
        }
        let values = self.values(arguments);
        let taken = self.code.registers[values[values.len() - 1]].dtype;
        let action = table::function(function, taken).map_or(Action::Apply(function), Action::Map);
        self.derive(action, &values, dtype, false)
    }

    /// The loop that reduces the values of `step`, and its arguments.
    fn fold(
        &mut self,
        reducer: Reducer,
        step: usize,
        is_along: bool,
    ) -> (Loop, SmallVec<[usize; 3]>) {
        let dtype = held_as(self.formula.steps[step].dtype);
        if let Some((product, factors)) = self.inlined(step)
            && let Some(fold) = table::fold(reducer, Some(product), dtype, is_along)
        {
            return (fold, self.values(&factors));
        }
        let fold = table::fold(reducer, None, dtype, is_along);
        (
            fold.expect("a kernel's bounds allow only the reducers of its dtypes"),
            self.values(&[step]),
        )
    }

    fn reduce(&mut self, step: usize) {
        let Operation::Reduce(reducer, terms) = self.formula.steps[step].operation else {
            unreachable!("the step is a reduction")
        };
        let (fold, arguments) = self.fold(reducer, terms, !self.blocks.is_transposed);
        let dtype = match held_as(self.formula.steps[step].dtype) {
            DType::F32 => DType::F64,
            other => other,
        };
        let scope = Scope { by_panel: true, is_accumulator: true, ..Scope::FIXED };
        let result = self.register(dtype, true, scope);
        self.push(Action::Fold(fold), &arguments, result, Scope { along_row: true, ..scope });
        self.placed[step] = Some(result);

        // The identity of a narrow integer must be one that the dtype can hold.
        let identity = Scalar::Float(match reducer {
            Reducer::Sum => 0.0,
            Reducer::Max => f64::NEG_INFINITY,
            Reducer::Min => f64::INFINITY,
        });
        let identity = identity.rounded_to(self.formula.steps[step].dtype).to_bytes(dtype);
        let (offset, count) =
            (self.code.identities.len(), self.blocks.rows.next_multiple_of(LANES));
        (0..count).for_each(|_| self.code.identities.extend(&identity[..dtype.size()]));
        let register = &mut self.code.registers[result];
        (register.offset, register.bytes) = (offset, count * dtype.size());
        let combine = table::fold(reducer, None, dtype, false).expect("its terms have a loop too");
        self.stage().accumulators.push(Accumulator { offset, dtype, combine });
    }

    fn output(&mut self, operand: usize, step: usize) {
        let per_block = Scope { by_panel: true, along_row: true, ..Scope::FIXED };
        if let Operation::Total(terms) = self.formula.steps[step].operation {
            let (fold, arguments) = self.fold(Reducer::Sum, terms, self.blocks.is_transposed);
            let action = Action::Total(self.code.totals.len(), fold);
            self.code.totals.push(operand);
            return self.push(action, &arguments, arguments[0], per_block);
        }
        let value = self.value(step);
        let (target, blocks) = (&self.operands[operand], self.blocks);
        // Only bytes that are ready as they stand can be written past the cache.
        let value = if target.is_streamed { self.cast(value, target.dtype) } else { value };
        let along_row = self.scopes[value].along_row
            || target.strides[blocks.outer_axes..].iter().any(|&stride| stride != 0);
        self.push(Action::Store(operand), &[value], value, Scope { along_row, ..per_block });
    }
}
