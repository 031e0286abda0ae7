//! Reverse-mode differentiation: from a formula to the formula of its inputs' gradients.
//!
//! The steps are walked backwards, and each passes its *adjoint*, the gradient of its value, on to its arguments. The
//! adjoint of a sum along the row is a broadcast, and that of a broadcast is a sum.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10};

use std::ops::Mul;

use super::{Builder, Formula, Function, Operation, Reducer, Role};
use crate::dtype::{DType, Family};
use crate::error::Result;
use crate::math::symbol::{Condition, Symbol, Traced, trace, with_builder};
use crate::math::{Analytic, Equality, Float, Number, Real, Select, row};

/// The gradient of one output of a formula, which the derived formula takes as an input.
pub(crate) struct Seed {
    pub(crate) output: usize,
    pub(crate) input: usize,
    pub(crate) role: Role,
}

/// An input of a formula, whose gradient the derived formula gives as an output.
pub(crate) struct Wanted {
    pub(crate) input: usize,
    pub(crate) role: Role,
}

impl Formula {
    /// Derives the formula that gives the gradients of `wanted`. This one computes in the float type `dtype`.
    ///
    /// In an element-wise formula, a factor of zero always gives zero, even beside an infinity or NaN. One that
    /// `has_rows` pays for that only where a choice has made the adjoint zero, as for the branch that was not taken.
    pub(crate) fn reverse(
        &self,
        dtype: DType,
        has_rows: bool,
        seeds: &[Seed],
        wanted: &[Wanted],
    ) -> Result<Self> {
        let mut adjoints = Adjoints::new(self, wanted);
        let is_guarded = if has_rows { self.feeds_choice() } else { vec![true; self.steps.len()] };
        trace(Builder::after(self), dtype, || {
            for &Seed { output, input, role } in seeds {
                adjoints.add(self.outputs[output], Symbol::input(input, role), role != Role::Row);
            }
            let mut gradients = vec![number(0.0); wanted.len()];
            for (index, step) in self.steps.iter().enumerate().rev() {
                let Some(adjoint) = adjoints.take(index) else { continue };
                let (result, product) =
                    (Symbol::at(index), if is_guarded[index] { times } else { Symbol::mul });
                match step.operation {
                    Operation::Input(input) => {
                        let at = wanted.iter().position(|it| it.input == input);
                        gradients[at.expect("only a wanted input has an adjoint")] = adjoint;
                    }
                    Operation::Apply(function, steps) => {
                        for (at, &argument) in step.operation.arguments().iter().enumerate() {
                            if adjoints.is_active[argument]
                                && let Some(share) = share(
                                    function,
                                    at,
                                    steps.map(Symbol::at),
                                    result,
                                    adjoint,
                                    product,
                                )
                            {
                                adjoints.add(argument, share, step.varies);
                            }
                        }
                    }
                    Operation::Reduce(Reducer::Sum, terms) | Operation::Total(terms) => {
                        adjoints.add(terms, adjoint, true);
                    }
                    Operation::Reduce(Reducer::Max | Reducer::Min, candidates) => {
                        let x = Symbol::at(candidates);
                        let wins = x.equals(result) | x.is_nan();
                        let winners = row::sum(choose(wins, number(1.0), number(0.0)));
                        let share = choose(wins, adjoint / winners, number(0.0));
                        adjoints.add(candidates, share, true);
                    }
                    Operation::Cast(_, value) => adjoints.add(value, adjoint, step.varies),
                    _ => unreachable!("no other step depends on a float input"),
                }
            }
            for (it, gradient) in std::iter::zip(wanted, gradients) {
                let total = |builder: &mut Builder| {
                    Symbol::at(builder.push(Operation::Total(gradient.step()), dtype, true))
                };
                if it.role == Role::Column { with_builder(total) } else { gradient }.output();
            }
            Ok(())
        })
    }

    /// Whether each step's value reaches an output through a step that may discard it.
    fn feeds_choice(&self) -> Vec<bool> {
        use Function::{Clamp, Max, Min, Select, Times};
        let mut feeds = vec![false; self.steps.len()];
        for (index, step) in self.steps.iter().enumerate().rev() {
            let chooses = matches!(
                step.operation,
                Operation::Apply(Select | Max | Min | Clamp | Times, _)
                    | Operation::Reduce(Reducer::Max | Reducer::Min, _)
            );
            // Nothing passes back through a condition, or through a value that is detached.
            let passes = step.dtype != DType::Bool
                && !matches!(step.operation, Operation::Apply(Function::Detach, _));
            let is_fed = passes && (chooses || feeds[index]);
            step.operation.arguments().iter().for_each(|&argument| feeds[argument] |= is_fed);
        }
        feeds
    }
}

/// The adjoints that the steps have gathered so far.
struct Adjoints<'a> {
    formula: &'a Formula,
    /// Whether each step is a float that depends on a wanted input.
    is_active: Vec<bool>,
    sums: Vec<Option<Symbol>>,
    /// For a step that is the same along the row, what each element has passed to it. This is summed only once.
    along_row: Vec<Option<Symbol>>,
}

impl<'a> Adjoints<'a> {
    fn new(formula: &'a Formula, wanted: &[Wanted]) -> Self {
        let mut is_active: Vec<bool> = Vec::new();
        for step in &formula.steps {
            let depends = match step.operation {
                Operation::Input(input) => wanted.iter().any(|it| it.input == input),
                Operation::Apply(Function::Detach, _) => false,
                operation => operation.arguments().iter().any(|&argument| is_active[argument]),
            };
            is_active.push(depends && step.dtype.family() == Family::Float);
        }
        let none = vec![None; is_active.len()];
        Self { formula, is_active, sums: none.clone(), along_row: none }
    }

    /// Adds `share` to the adjoint of `step`. If `is_per_element`, each element of the row has such a share.
    fn add(&mut self, step: usize, share: Symbol, is_per_element: bool) {
        if self.is_active[step] {
            let is_broadcast = is_per_element && !self.formula.steps[step].varies;
            let sum = if is_broadcast { &mut self.along_row[step] } else { &mut self.sums[step] };
            *sum = Some(sum.map_or(share, |sum| plus(sum, share)));
        }
    }

    fn take(&mut self, step: usize) -> Option<Symbol> {
        self.sums[step].into_iter().chain(self.along_row[step].map(sum_along_row)).reduce(plus)
    }
}

fn operation(value: Symbol) -> Operation {
    with_builder(|builder| builder.step(value.step()).operation)
}

/// Adds, with a subtraction in place of a negation, which saves the CPU a pass.
fn plus(a: Symbol, b: Symbol) -> Symbol {
    match operation(b) {
        Operation::Apply(Function::Neg, [negated, ..]) => a - Symbol::at(negated),
        _ => a + b,
    }
}

/// Sums along the row. A sign, or a factor that all elements share, is applied once, to the sum.
fn sum_along_row(terms: Symbol) -> Symbol {
    match operation(terms) {
        Operation::Apply(Function::Neg, [negated, ..]) => -sum_along_row(Symbol::at(negated)),
        Operation::Apply(product @ (Function::Times | Function::Mul), [a, b, _])
            if varies(a) != varies(b) =>
        {
            let (terms, factor) = if varies(a) { (a, b) } else { (b, a) };
            let sum = sum_along_row(Symbol::at(terms)).step();
            Symbol::at(with_builder(|builder| builder.apply(product, &[sum, factor])))
        }
        _ => row::sum(terms),
    }
}

fn number(value: f64) -> Symbol {
    Symbol::constant(value)
}

fn choose(holds: Condition, then: Symbol, otherwise: Symbol) -> Symbol {
    holds.select(|| then, || otherwise)
}

fn times(a: Symbol, b: Symbol) -> Symbol {
    Symbol::at(with_builder(|builder| builder.apply(Function::Times, &[a.step(), b.step()])))
}

/// What `y = function(arguments)`, whose adjoint is `adjoint`, passes to its argument number `at`. `None` is zero.
/// `product` multiplies an adjoint by a slope.
fn share(
    function: Function,
    at: usize,
    arguments: [Symbol; 3],
    y: Symbol,
    adjoint: Symbol,
    product: fn(Symbol, Symbol) -> Symbol,
) -> Option<Symbol> {
    use Function::*;
    let ([x, second, third], zero, one) = (arguments, number(0.0), number(1.0));
    let slope = match (function, at) {
        (Add, _) | (Sub | Rem, 0) | (MulAdd, 2) => return Some(adjoint),
        (Neg | Sub, _) => return Some(-adjoint),
        (Select, _) => {
            let holds = Condition::Step(x.step());
            let (then, otherwise) = if at == 1 { (adjoint, zero) } else { (zero, adjoint) };
            return Some(choose(holds, then, otherwise));
        }
        // A tie gives each argument half.
        (Max | Min, _) => {
            let (then, otherwise) = if at == 1 { (adjoint, zero) } else { (zero, adjoint) };
            let outright = choose(y.equals(second), then, otherwise);
            return Some(choose(x.equals(second), adjoint * number(0.5), outright));
        }
        // A value that lies on a bound keeps its gradient.
        (Clamp, 0) => return Some(choose(y.equals(x), adjoint, zero)),
        (Clamp, _) => {
            let is_bound = if at == 2 { y.equals(third) } else { y.differs(third) };
            return Some(choose(y.differs(x) & is_bound, adjoint, zero));
        }
        (Mul | Times, _) if x.step() == second.step() => {
            return (at == 0).then(|| product(adjoint * number(2.0), x));
        }
        (Mul | Times | MulAdd, _) => arguments[1 - at],
        (Div, 0) => second.recip(),
        // Without `y`, the sum along the row need not wait for the divisor, and so takes no stage of its own.
        (Div, _) if varies(x.step()) && !varies(second.step()) => {
            return Some(-product(product(product(adjoint, x), second.recip()), second.recip()));
        }
        (Div, _) => return Some(-product(product(adjoint, second.recip()), y)),
        (Rem, _) => -(x / second).trunc(),
        (Pow, 0) => times(second, x.pow(second - one)),
        (Pow, _) => choose(x.equals(zero), zero, times(y, x.ln())),
        (Hypot, _) => times(arguments[at], y.recip()),
        (Atan2, _) => times([second, -x][at], (x * x + second * second).recip()),
        (Copysign, 0) => x.signum() * y.signum(),
        (Abs, _) => choose(x.equals(zero), zero, x.signum()),
        (Sqrt, _) => number(0.5) / y,
        (Cbrt, _) => (y * y * number(3.0)).recip(),
        (Erf, _) => (-x * x).exp() * number(FRAC_2_SQRT_PI),
        (Exp, _) => y,
        (Exp2, _) => y * number(LN_2),
        (ExpM1, _) => x.exp(),
        (Ln, _) => x.recip(),
        (Ln1p, _) => (x + one).recip(),
        (Log2, _) => (x * number(LN_2)).recip(),
        (Log10, _) => (x * number(LN_10)).recip(),
        (Sin, _) => x.cos(),
        (Cos, _) => return Some(-product(adjoint, x.sin())),
        (Tan, _) => y * y + one,
        (Asin, _) => (one - x * x).sqrt().recip(),
        (Acos, _) => -(one - x * x).sqrt().recip(),
        (Atan, _) => (x * x + one).recip(),
        (Sinh, _) => x.cosh(),
        (Cosh, _) => x.sinh(),
        (Tanh, _) => one - y * y,
        (Asinh, _) => x.hypot(one).recip(),
        (Acosh, _) => (x * x - one).sqrt().recip(),
        (Atanh, _) => (one - x * x).recip(),
        (Floor | Ceil | Round | RoundTiesEven | Trunc | Copysign | Detach, _) => return None,
        (Equals | Less | LessEqual | Not | BitAnd | BitOr | BitXor | Shl | Shr, _) => return None,
    };
    Some(product(adjoint, slope))
}

fn varies(step: usize) -> bool {
    with_builder(|builder| builder.step(step).varies)
}
