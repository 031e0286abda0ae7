//! Builds a formula step by step. No step is there twice, and none that its arguments already decide.

use super::{Formula, Function, Operation, Reducer, Step};
use crate::dtype::{DType, Family, Scalar};

#[derive(Default)]
pub(crate) struct Builder {
    formula: Formula,
    /// The steps that hold numbers from the kernel's text, which are shared by value.
    numbers: Vec<usize>,
}

impl Builder {
    /// Goes on from the steps of `formula`, without its outputs.
    pub(crate) fn after(formula: &Formula) -> Self {
        Self { formula: Formula { outputs: Vec::new(), ..formula.clone() }, numbers: Vec::new() }
    }

    pub(crate) fn step(&self, index: usize) -> Step {
        self.formula.steps[index]
    }

    /// Returns the index of this step, and first appends it if it is new.
    pub(crate) fn push(&mut self, operation: Operation, dtype: DType, varies: bool) -> usize {
        let (step, steps) = (Step { operation, dtype, varies }, &mut self.formula.steps);
        // A step stands after its arguments, and is mostly near them.
        let first = operation.arguments().iter().max().map_or(0, |last| last + 1);
        (first..steps.len()).find(|&index| steps[index] == step).unwrap_or_else(|| {
            steps.push(step);
            steps.len() - 1
        })
    }

    /// A constant whose value leaves no mark on the steps, as an attribute's must not.
    pub(crate) fn constant(&mut self, value: Scalar, dtype: DType) -> usize {
        self.formula.constants.push((value, dtype));
        self.push(Operation::Constant(self.formula.constants.len() - 1), dtype, false)
    }

    /// A number from the kernel's text.
    pub(crate) fn number(&mut self, value: Scalar, dtype: DType) -> usize {
        let is_same = |a: Scalar, b: Scalar| {
            a == b && a.to::<f64>().is_sign_negative() == b.to::<f64>().is_sign_negative()
        };
        for is_one in [false, true] {
            if is_same(value, Scalar::Int(is_one.into()))
                || is_same(value, Scalar::Float(is_one.into()))
            {
                return self.literal(is_one, dtype);
            }
        }
        let holds_it = |&step: &usize| {
            let Operation::Constant(index) = self.step(step).operation else { return false };
            let (known, known_dtype) = self.formula.constants[index];
            known_dtype == dtype && is_same(known, value)
        };
        self.numbers.iter().copied().find(holds_it).unwrap_or_else(|| {
            let step = self.constant(value, dtype);
            self.numbers.push(step);
            step
        })
    }

    pub(crate) fn literal(&mut self, is_one: bool, dtype: DType) -> usize {
        self.push(Operation::Literal(is_one), dtype, false)
    }

    /// Rounds `value` to `through`, and gives the result in `dtype`.
    pub(crate) fn cast(&mut self, value: usize, through: DType, dtype: DType) -> usize {
        match self.step(value) {
            step if step.dtype == through && through == dtype => value,
            Step { operation: Operation::Literal(is_one), .. } => self.literal(is_one, dtype),
            step => self.push(Operation::Cast(through, value), dtype, step.varies),
        }
    }

    pub(crate) fn apply(&mut self, function: Function, arguments: &[usize]) -> usize {
        if let Some(known) = self.decided(function, arguments) {
            return known;
        }
        let mut steps = [0; 3];
        steps[..arguments.len()].copy_from_slice(arguments);
        let last = self.step(arguments[arguments.len() - 1]);
        let dtype = if function.compares() { DType::Bool } else { last.dtype };
        let varies = arguments.iter().any(|&step| self.step(step).varies);
        self.push(Operation::Apply(function, steps), dtype, varies)
    }

    /// The argument that `function` would return unchanged, if that is known without any values.
    fn decided(&self, function: Function, arguments: &[usize]) -> Option<usize> {
        use Function::{Div, Mul, Neg, Not, Select, Sub, Times};
        let is = |step: usize, is_one| self.step(step).operation == Operation::Literal(is_one);
        match (function, arguments) {
            (Mul | Times | Div, &[a, b]) if is(b, true) => Some(a),
            (Mul | Times, &[a, b]) if is(a, true) => Some(b),
            (Times, &[a, b]) => [a, b].into_iter().find(|&factor| is(factor, false)),
            (Sub, &[a, b]) if is(b, false) => Some(a),
            (Select, &[holds, then, otherwise]) if is(holds, true) || then == otherwise => {
                Some(then)
            }
            (Select, &[holds, _, otherwise]) if is(holds, false) => Some(otherwise),
            (Neg | Not, &[a]) => match self.step(a).operation {
                Operation::Apply(inner, [original, ..]) if inner == function => Some(original),
                _ => None,
            },
            _ => None,
        }
    }

    pub(crate) fn reduce(&mut self, reducer: Reducer, value: usize) -> usize {
        let Step { dtype, varies, .. } = self.step(value);
        if varies || reducer != Reducer::Sum {
            return self.push(Operation::Reduce(reducer, value), dtype, false);
        }
        let len = self.push(Operation::Len, DType::I64, false);
        let len = self.cast(len, dtype, dtype);
        // The sum of an empty row is zero, even of infinities.
        let product = if dtype.family() == Family::Float { Function::Times } else { Function::Mul };
        self.apply(product, &[value, len])
    }

    /// Appends the steps of `part`, and returns those that give its outputs. In place of each step that reads an input,
    /// `input` supplies one, from the input's index and that step.
    pub(crate) fn splice(
        &mut self,
        part: &Formula,
        mut input: impl FnMut(&mut Self, usize, Step) -> usize,
    ) -> Vec<usize> {
        let mut placed = Vec::with_capacity(part.steps.len());
        for &step in &part.steps {
            placed.push(match step.operation.on(|argument| placed[argument]) {
                Operation::Input(index) => input(self, index, step),
                Operation::Constant(index) => self.constant(part.constants[index].0, step.dtype),
                Operation::Cast(through, value) => self.cast(value, through, step.dtype),
                Operation::Apply(function, steps) => {
                    self.apply(function, &steps[..function.arity()])
                }
                Operation::Reduce(Reducer::Sum, terms)
                    if self.step(terms).operation == Operation::Literal(false) =>
                {
                    terms
                }
                operation => self.push(operation, step.dtype, step.varies),
            });
        }
        part.outputs.iter().map(|&output| placed[output]).collect()
    }

    pub(crate) fn output(&mut self, value: usize) {
        self.formula.outputs.push(value);
    }

    /// Returns the formula, without the steps and constants that no output needs.
    pub(crate) fn finish(self) -> Formula {
        let needed = self.formula.needed(self.formula.outputs.iter().copied(), |_| false);
        let Formula { steps, outputs, constants, .. } = self.formula;
        let (mut kept, mut renumbered) = (Formula::default(), vec![0; steps.len()]);
        for index in needed {
            let step = steps[index];
            let mut operation = step.operation.on(|argument| renumbered[argument]);
            if let Operation::Constant(constant) = &mut operation {
                kept.constants.push(constants[*constant]);
                *constant = kept.constants.len() - 1;
            }
            renumbered[index] = kept.steps.len();
            kept.steps.push(Step { operation, ..step });
        }
        kept.outputs = outputs.into_iter().map(|output| renumbered[output]).collect();
        kept
    }
}
