//! Lowers a formula to instructions, for given blocks and operands.

use smallvec::SmallVec;

use super::blocks::Blocks;
use super::code::{Accumulator, Action, Code, Instruction, Register, Stage, Total};
use super::loops::LANES;
use super::{Memory, Operand, allocate, native, table};
use crate::dtype::{DType, Family, Scalar};
use crate::math::{Formula, Function, Operation, Reducer, Stages, Step};

/// `operands` are the formula's inputs and, from `first_output`, its outputs.
pub(super) fn lower(
    formula: &Formula,
    blocks: &Blocks,
    operands: &[Operand],
    first_output: usize,
) -> Code {
    let native = native::has_avx512();
    let attempt = |native| lower_with(formula, blocks, operands, first_output, native);
    attempt(native).or_else(|| attempt(None)).expect("only native loops can be refused")
}

/// `native` is what [`native::has_avx512`] says, or `None` to make no native loops.
fn lower_with(
    formula: &Formula,
    blocks: &Blocks,
    operands: &[Operand],
    first_output: usize,
    native: Option<bool>,
) -> Option<Code> {
    let (code, placed) = (Code::default(), vec![None; formula.steps.len()]);
    let mut lowering = Lowering {
        formula,
        blocks,
        operands,
        is_native: native.is_some(),
        code,
        placed,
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
    let drafts = native.map(|has_avx512| native::group(&mut code, blocks, operands, has_avx512));
    let mut drafts = drafts.unwrap_or_default();
    allocate::registers(&mut code, &scopes, blocks);
    allocate::prefetches(&mut code, &mut drafts, blocks, operands);
    if !drafts.is_empty() {
        code.native = Some(native::Loops::new(drafts, &code.registers)?);
    }
    Some(code)
}

/// How often a register's value changes, which tells where it is computed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Scope {
    pub(super) by_panel: bool,
    pub(super) along_row: bool,
    pub(super) is_accumulator: bool,
}

impl Scope {
    const BLOCK: Self = Self { by_panel: true, along_row: true, is_accumulator: false };

    /// Whether the value is computed for each block, and not once for a panel or once for all. With only one block,
    /// that is as seldom, and lets the value join a native loop.
    pub(super) fn is_in_body(self, blocks: &Blocks) -> bool {
        self.along_row && (self.by_panel || blocks.chunks != 1 || blocks.panels == 1)
    }
}

struct Lowering<'a> {
    formula: &'a Formula,
    blocks: &'a Blocks,
    operands: &'a [Operand],
    /// Whether steps on `f32` will become native loops.
    is_native: bool,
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

pub(crate) fn is_costly(function: Function) -> bool {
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
            let Some(register) = placed.filter(|&it| self.scopes[it].is_in_body(self.blocks))
            else {
                continue;
            };
            let is_costly = match step.operation {
                Operation::Apply(function, _) => Some(is_costly(function)),
                _ => None,
            };
            // A native loop computes a cheap value again in less time than it would take to store it.
            let is_native = self.is_native && matches!(step.dtype, DType::F32 | DType::Bool);
            match self.blocks.chunks {
                1 if !(is_native && is_costly == Some(false)) => {}
                _ if may_keep && is_costly == Some(true) => {
                    self.code.registers[register].is_kept = true
                }
                _ => *placed = None,
            }
        }
    }

    fn stage(&mut self) -> &mut Stage {
        self.code.stages.last_mut().expect("a stage has started")
    }

    fn register(&mut self, dtype: DType, by_row: bool, scope: Scope) -> usize {
        let varies = [by_row, scope.along_row];
        let register = Register {
            dtype,
            varies,
            offset: 0,
            bytes: 0,
            is_kept: false,
            chunk_step: 0,
            borrows: None,
        };
        self.code.registers.push(register);
        self.scopes.push(scope);
        self.scopes.len() - 1
    }

    fn push(&mut self, action: Action, arguments: &[usize], result: Option<usize>, scope: Scope) {
        let section = match scope {
            _ if scope.is_in_body(self.blocks) => &mut self.stage().body,
            Scope { by_panel: true, .. } => &mut self.stage().prologue,
            _ => &mut self.code.setup,
        };
        section.push(Instruction {
            action,
            arguments: arguments.into(),
            results: result.into_iter().collect(),
            prefetch: None,
        });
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
        self.push(action, arguments, Some(result), scope);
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
                self.push(Action::Check, &[position], None, self.scopes[position]);
                position
            }
            (_, Operation::Cast(through, value)) => {
                let value = self.value(value);
                let rounded = self.cast(value, through);
                self.narrow(rounded, dtype)
            }
            (_, Operation::Apply(Function::Detach, [value, ..])) => self.value(value),
            _ if let Some(position) = self.marked(step) => {
                let position = self.value(position);
                self.derive(Action::Mark, &[position], dtype, true)
            }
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
        let outer = &operand.strides[..blocks.outer_axes];
        // An input without elements must not be read, so it is loaded only in the loops, which then do not run.
        let scope = Scope {
            by_panel: outer.iter().any(|&stride| stride != 0) || blocks.panels == 0,
            along_row: operand.varies_along_row(blocks.outer_axes) || operand.is_empty,
            is_accumulator: false,
        };
        let strides = blocks.strides(operand);
        let [line_step, step] = blocks.by_lines(strides);
        let by_line = blocks.by_lines([strides[0] != 0, scope.along_row])[0];
        let lies_in_lines = step == 1 && line_step >= 0 && (line_step != 0 || !by_line);
        // A native loop widens a 16-bit float as it reads it.
        let is_usable = operand.dtype == dtype
            || self.is_native && operand.dtype.compute() == dtype && dtype == DType::F32;
        // The register of a borrowed input shares its memory with no other, which a staged one needs too.
        let is_staged = matches!(operand.memory, Memory::Staged);
        let borrows =
            is_staged || lies_in_lines && is_usable && matches!(operand.memory, Memory::Read(_));
        let result =
            self.register(if borrows { operand.dtype } else { dtype }, strides[0] != 0, scope);
        self.code.registers[result].borrows = borrows.then_some(input);
        self.push(Action::Load(input), &[], Some(result), scope);
        self.cast(result, dtype)
    }

    fn apply(&mut self, function: Function, arguments: &[usize], dtype: DType) -> usize {
        let values = self.values(arguments);
        let taken = self.code.registers[values[values.len() - 1]].dtype;
        let action = Action::Apply(function, table::function(function, taken));
        self.derive(action, &values, dtype, false)
    }

    fn reduce(&mut self, step: usize) {
        let Step { operation: Operation::Reduce(reducer, terms), dtype: declared, .. } =
            self.formula.steps[step]
        else {
            unreachable!("the step is a reduction")
        };
        let (own, is_along) = (held_as(declared), !self.blocks.is_transposed);
        let picked = self.picked(reducer, terms);
        let is_long_sum = (reducer, own) == (Reducer::Sum, DType::F32)
            && self.blocks.chunks > 1
            && picked.is_none();
        let dtype = if is_long_sum { DType::F64 } else { own };
        let result = self.accumulator(reducer, declared, dtype);
        let combine = table::fold(reducer, [dtype; 2], false);
        let offset = self.code.registers[result].offset;
        self.stage().accumulators.push(Accumulator { offset, dtype, combine });

        let fold = |dtype| Action::Fold(reducer, table::fold(reducer, [own, dtype], is_along));
        if let Some(steps) = picked {
            let arguments = self.values(&steps);
            self.push(Action::Pick, &arguments, Some(result), Scope::BLOCK);
        } else if let Some(condition) = self.searched(reducer, terms).filter(|_| is_along) {
            self.push(Action::First, &[condition], Some(result), Scope::BLOCK);
        } else if is_long_sum && !is_along {
            let (terms, sums) = (self.value(terms), self.accumulator(reducer, declared, own));
            self.push(fold(own), &[terms], Some(sums), Scope::BLOCK);
            let flush = Action::Flush(table::fold(reducer, [own, dtype], false));
            self.push(flush, &[sums], Some(result), Scope::BLOCK);
        } else {
            let terms = self.value(terms);
            self.push(fold(dtype), &[terms], Some(result), Scope::BLOCK);
        }
        self.placed[step] = Some(result);
    }

    /// If `condition` is `row::index() == position`, with a position that is the same along the row, that position's step.
    fn marked(&self, condition: usize) -> Option<usize> {
        let steps = &self.formula.steps;
        let Operation::Apply(Function::Equals, [a, b, _]) = steps[condition].operation else {
            return None;
        };
        let is_mark = |&(index, position): &(usize, usize)| {
            steps[index].operation == Operation::Index && !steps[position].varies
        };
        [(a, b), (b, a)].into_iter().find(is_mark).map(|(_, position)| position)
    }

    /// If the reduction is `row::sum(if row::index() == position { value } else { 0 })`, the steps of that value and position.
    fn picked(&self, reducer: Reducer, terms: usize) -> Option<[usize; 2]> {
        let operation = |step: usize| self.formula.steps[step].operation;
        let Operation::Apply(Function::Select, [condition, value, otherwise]) = operation(terms)
        else {
            return None;
        };
        let is_pick = (reducer, operation(otherwise)) == (Reducer::Sum, Operation::Literal(false));
        self.marked(condition).filter(|_| is_pick).map(|position| [value, position])
    }

    /// If the reduction is `row::min(if condition { row::index() } else { row::len() })`, that condition's register.
    fn searched(&mut self, reducer: Reducer, terms: usize) -> Option<usize> {
        let operation = |step: usize| self.formula.steps[step].operation;
        let Operation::Apply(Function::Select, [condition, then, otherwise]) = operation(terms)
        else {
            return None;
        };
        let is_search = (reducer, operation(then), operation(otherwise))
            == (Reducer::Min, Operation::Index, Operation::Len);
        is_search.then(|| self.value(condition)).filter(|&it| self.code.registers[it].varies[1])
    }

    /// A register of `dtype` for each row's result so far. Its identity is one that `declared` can hold.
    fn accumulator(&mut self, reducer: Reducer, declared: DType, dtype: DType) -> usize {
        let identity = Scalar::Float(reducer.identity()).rounded_to(declared).to_bytes(dtype);
        let (offset, count) =
            (self.code.identities.len(), self.blocks.rows.next_multiple_of(LANES));
        (0..count).for_each(|_| self.code.identities.extend(&identity[..dtype.size()]));
        let index = self.register(
            dtype,
            true,
            Scope { by_panel: true, along_row: false, is_accumulator: true },
        );
        let register = &mut self.code.registers[index];
        (register.offset, register.bytes) = (offset, count * dtype.size());
        index
    }

    fn output(&mut self, operand: usize, step: usize) {
        if let Operation::Total(terms) = self.formula.steps[step].operation {
            let (terms, own) = (self.value(terms), self.formula.steps[step].dtype);
            let dtype = if self.blocks.is_transposed { DType::F64 } else { own };
            let fold = table::fold(Reducer::Sum, [own, dtype], self.blocks.is_transposed);
            let (action, start) =
                (Action::Total(self.code.totals.len(), fold), self.code.totals_bytes());
            let bytes = start..start + self.blocks.columns.next_multiple_of(LANES) * dtype.size();
            self.code.totals.push(Total { operand, dtype, bytes });
            return self.push(action, &[terms], None, Scope::BLOCK);
        }
        let value = self.value(step);
        let (target, blocks) = (&self.operands[operand], self.blocks);
        // Only bytes that are ready as they stand can be written past the cache, and a native loop rounds as it goes.
        let is_rounded = self.is_native && matches!(target.dtype, DType::F16 | DType::BF16);
        let value =
            if target.is_streamed || is_rounded { self.cast(value, target.dtype) } else { value };
        let along_row = self.scopes[value].along_row || target.varies_along_row(blocks.outer_axes);
        self.push(Action::Store(operand), &[value], None, Scope { along_row, ..Scope::BLOCK });
    }
}
