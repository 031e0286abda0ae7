//! The one form in which every generated kernel is held: a list of typed steps.
//!
//! A kernel's body is traced into a [`Formula`]. Its gradient is another formula, a fused kernel is several formulas
//! joined, a GPU compiles one, and the CPU interprets one.

mod builder;
mod function;
mod reverse;
mod specialise;
mod stages;

use std::any::Any;
use std::slice;
use std::sync::OnceLock;

pub(crate) use builder::Builder;
pub use function::{Function, Reducer};
pub(crate) use reverse::{Seed, Wanted};
pub use stages::Stages;

use crate::dtype::{DType, Scalar};
use crate::error::{Error, Result};

/// What a generated kernel computes for one element, in one call.
///
/// Float attributes and most literals become [constants](Formula::constants), so calls that differ only in their values
/// have the same steps, and can share their compiled code.
#[derive(Clone, Debug, Default)]
pub struct Formula {
    /// The steps in order. Each computes a value from those of earlier steps, which it names by their indices.
    pub steps: Vec<Step>,
    /// The step that gives each output. Its value is cast to the output's dtype.
    pub outputs: Vec<usize>,
    /// The values that [`Operation::Constant`] names, each with the dtype to cast it to.
    pub constants: Vec<(Scalar, DType)>,
    compiled: Compiled,
}

/// The cache of a back end's compiled code for a formula. Cloning gives an empty cache, since the cloned formula may be
/// changed or run on another device.
#[derive(Debug, Default)]
struct Compiled(OnceLock<Box<dyn Any + Send + Sync>>);

impl Clone for Compiled {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// One step of a [`Formula`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Step {
    /// What the step computes.
    pub operation: Operation,
    /// The type of its value: bool for a condition, and otherwise one that arithmetic is done in, so never 16-bit.
    pub dtype: DType,
    /// Whether the value may differ from one element of a row to the next.
    pub varies: bool,
}

/// What a [`Step`] computes. The formula of an element-wise kernel has only the first five kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Operation {
    /// The current element of the input with this index, cast to the step's dtype.
    Input(usize),
    /// The constant with this index in [`Formula::constants`].
    Constant(usize),
    /// One or true if the field is true, and else zero or false.
    Literal(bool),
    /// A step's value, cast to this dtype and from there to the step's own.
    Cast(DType, usize),
    /// A function of the values of the first [`Function::arity`] of these steps.
    Apply(Function, [usize; 3]),
    /// The position of the current element in its row, as an int64.
    Index,
    /// The number of elements in a row, as an int64.
    Len,
    /// A step's value, an int64 that is the same along the row. The kernel fails unless it is a position in the row.
    Position(usize),
    /// A step's values, combined along the row.
    Reduce(Reducer, usize),
    /// The sum of a step's values over all rows, for each column. Only an output uses this.
    Total(usize),
}

impl Operation {
    /// The steps whose values this one reads.
    pub fn arguments(&self) -> &[usize] {
        match self {
            Self::Input(_) | Self::Constant(_) | Self::Literal(_) | Self::Index | Self::Len => &[],
            Self::Apply(function, steps) => &steps[..function.arity()],
            Self::Cast(_, step)
            | Self::Position(step)
            | Self::Reduce(_, step)
            | Self::Total(step) => slice::from_ref(step),
        }
    }

    /// The same operation on other steps: `renumber` gives the new index of each argument.
    pub(crate) fn on(mut self, renumber: impl Fn(usize) -> usize) -> Self {
        let arguments = match &mut self {
            Self::Input(_) | Self::Constant(_) | Self::Literal(_) | Self::Index | Self::Len => {
                &mut []
            }
            Self::Apply(function, steps) => &mut steps[..function.arity()],
            Self::Cast(_, step)
            | Self::Position(step)
            | Self::Reduce(_, step)
            | Self::Total(step) => slice::from_mut(step),
        };
        arguments.iter_mut().for_each(|step| *step = renumber(*step));
        self
    }
}

/// Which values a tensor has, among the rows that a kernel works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// It has one for each element: its shape is `[..., width]`. So has every tensor of an element-wise kernel.
    Element,
    /// It has one for each column, which all rows share: its shape is `[width]`.
    Column,
    /// It has one for each row: its shape is `[...]`.
    Row,
}

impl Formula {
    /// Calls `compile` on first use, and caches its result in the formula. A back end keeps its compiled function and
    /// its launch dimensions here, as [`Device::launch_formula`](crate::device::Device::launch_formula) allows.
    ///
    /// An error is not cached. Threads that race may each call `compile`, and all get the same result.
    pub fn compiled<T: Any + Send + Sync>(
        &self,
        compile: impl FnOnce() -> Result<T>,
    ) -> Result<&T> {
        let kept = match self.compiled.0.get() {
            Some(kept) => kept,
            None => {
                let new = Box::new(compile()?);
                self.compiled.0.get_or_init(|| new)
            }
        };
        kept.downcast_ref().ok_or_else(|| Error::faulty("two back ends launch one formula"))
    }

    /// The steps that `roots` need, in order and with the roots themselves. The search stops at, and leaves out, each
    /// step that `is_known`.
    pub fn needed(
        &self,
        roots: impl IntoIterator<Item = usize>,
        is_known: impl Fn(usize) -> bool,
    ) -> Vec<usize> {
        let mut is_needed = vec![false; self.steps.len()];
        roots.into_iter().for_each(|root| is_needed[root] = true);
        let mut steps = Vec::new();
        for (index, step) in self.steps.iter().enumerate().rev() {
            if is_needed[index] && !is_known(index) {
                step.operation.arguments().iter().for_each(|&argument| is_needed[argument] = true);
                steps.push(index);
            }
        }
        steps.reverse();
        steps
    }

    /// The steps that check a position in the row, and so can fail the kernel.
    pub fn positions(&self) -> impl Iterator<Item = usize> {
        (0..self.steps.len())
            .filter(|&it| matches!(self.steps[it].operation, Operation::Position(_)))
    }

    /// Whether it asks for an element's position in its row, so that the row's axes must keep their order.
    pub(crate) fn uses_index(&self) -> bool {
        self.steps.iter().any(|step| step.operation == Operation::Index)
    }

    /// Makes a formula without inputs that gives `value`, cast to `dtype`, for every element. It fills a tensor.
    pub(crate) fn constant(value: Scalar, dtype: DType) -> Self {
        let step = Step { operation: Operation::Constant(0), dtype, varies: false };
        let constants = vec![(value, dtype)];
        Self { steps: vec![step], outputs: vec![0], constants, ..Self::default() }
    }
}
