//! Makes the choices that a formula's constants decide, as in `if smoothing == 0.0`.

use super::{Builder, Formula, Function, Operation, Step};
use crate::dtype::{DType, Family};

impl Formula {
    /// The formula without the branches that its constants rule out. It serves no other values of those constants.
    pub(crate) fn specialised(&self) -> Self {
        let mut decided = self.clone();
        for index in 0..decided.steps.len() {
            if let Some(holds) = decided.condition(decided.steps[index]) {
                decided.steps[index].operation = Operation::Literal(holds);
            }
        }
        let mut builder = Builder::default();
        let read =
            |builder: &mut Builder, _, it: Step| builder.push(it.operation, it.dtype, it.varies);
        builder.splice(&decided, read).into_iter().for_each(|output| builder.output(output));
        let specialised = builder.finish();
        // A position outside the row fails the call on every device, even if no branch that is left reads it.
        let keeps_checks = specialised.positions().count() == self.positions().count();
        if keeps_checks { specialised } else { self.clone() }
    }

    /// Whether `step` holds, if it is a condition on known numbers.
    fn condition(&self, step: Step) -> Option<bool> {
        let (Operation::Apply(function, [a, b, _]), DType::Bool) = (step.operation, step.dtype)
        else {
            return None;
        };
        let (a, b) = (self.number(a), self.number(b));
        match function {
            Function::Equals => Some(a? == b?),
            Function::Less => Some(a? < b?),
            Function::LessEqual => Some(a? <= b?),
            Function::Not => Some(a? == 0.0),
            Function::BitAnd => Some(a? * b? == 1.0),
            Function::BitOr => Some(a? + b? >= 1.0),
            _ => None,
        }
    }

    /// The value of a step, if that is a literal or a float constant.
    fn number(&self, step: usize) -> Option<f64> {
        match self.steps[step] {
            Step { operation: Operation::Literal(is_one), .. } => Some(is_one.into()),
            Step { operation: Operation::Constant(index), dtype, .. }
                if dtype.family() == Family::Float =>
            {
                Some(self.constants[index].0.rounded_to(dtype).to())
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dtype::Scalar;
    use crate::math::Reducer;

    /// The steps that are left of `row::sum(if condition { x } else { 0.0 })`, for a condition on two attributes.
    fn left_of(
        attrs: [f64; 2],
        condition: impl Fn(&mut Builder, [usize; 2]) -> usize,
    ) -> Vec<Operation> {
        let mut builder = Builder::default();
        let x = builder.push(Operation::Input(0), DType::F32, true);
        let attrs = attrs.map(|it| builder.constant(Scalar::Float(it), DType::F32));
        let (holds, zero) = (condition(&mut builder, attrs), builder.literal(false, DType::F32));
        let terms = builder.apply(Function::Select, &[holds, x, zero]);
        let sum = builder.reduce(Reducer::Sum, terms);
        builder.output(sum);
        builder.finish().specialised().steps.iter().map(|it| it.operation).collect()
    }

    #[test]
    fn only_the_branch_that_the_attributes_choose_is_left() {
        use Function::{BitAnd, BitOr, Equals, Less, LessEqual, Not};
        let branch = |holds: bool| match holds {
            true => vec![Operation::Input(0), Operation::Reduce(Reducer::Sum, 0)],
            false => vec![Operation::Literal(false)],
        };
        // The last pair differs only until it is rounded to the kernel's dtype.
        for attrs in [[0.5, 2.0], [2.0, 0.5], [-0.0, 0.0], [f64::NAN, 1.0], [1.0, 1.0 + 1e-12]] {
            let [a, b] = attrs.map(|it| it as f32);
            for (function, holds) in [(Equals, a == b), (Less, a < b), (LessEqual, a <= b)] {
                let compare = |it: &mut Builder, attrs: [usize; 2]| it.apply(function, &attrs);
                assert_eq!(left_of(attrs, compare), branch(holds), "{function:?} of {attrs:?}");
                for (join, holds) in [(BitAnd, holds && a != b), (BitOr, holds || a != b)] {
                    let joined = |it: &mut Builder, attrs: [usize; 2]| {
                        let equals = it.apply(Equals, &attrs);
                        let parts = [compare(it, attrs), it.apply(Not, &[equals])];
                        it.apply(join, &parts)
                    };
                    assert_eq!(left_of(attrs, joined), branch(holds), "{join:?} of {attrs:?}");
                }
            }
        }
    }
}
