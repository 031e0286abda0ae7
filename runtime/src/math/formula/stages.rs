//! Cuts a formula at its reductions. A *stage* is one walk along a row, and needs the results of earlier stages.

use super::{Formula, Operation};

/// In which stage each step of a formula can first be computed.
#[derive(Debug)]
pub struct Stages<'a> {
    formula: &'a Formula,
    first: Vec<usize>,
}

impl<'a> Stages<'a> {
    /// Cuts the formula.
    pub fn of(formula: &'a Formula) -> Self {
        let mut first: Vec<usize> = Vec::with_capacity(formula.steps.len());
        for step in &formula.steps {
            let ready = step.operation.arguments().iter().map(|&it| first[it]).max().unwrap_or(0);
            first.push(ready + usize::from(matches!(step.operation, Operation::Reduce(..))));
        }
        Self { formula, first }
    }

    /// The number of stages. The last one reduces nothing, and walks along the row only if an output does.
    pub fn count(&self) -> usize {
        self.first.iter().max().map_or(1, |last| last + 1)
    }

    /// The first stage in which the value of `step` is known.
    pub fn first(&self, step: usize) -> usize {
        self.first[step]
    }

    /// The reductions whose values the walk of `stage` combines.
    pub fn reductions(&self, stage: usize) -> impl Iterator<Item = usize> {
        (0..self.first.len()).filter(move |&step| {
            matches!(self.formula.steps[step].operation, Operation::Reduce(..))
                && self.first[step] == stage + 1
        })
    }
}
