//! What an op's `spmd_rule` says.

use crate::error::Result;
use crate::kernel::erased::Arguments;
use crate::meta::Meta;

/// A function that `spmd_rule` names. It gets all of the op's arguments, with the tensors as global metas.
pub type SpmdRule = fn(Arguments<'_, Meta>) -> Result<Sharding>;

/// A label for each dim of a tensor. A dim without one is never split.
pub(crate) type Labels = Vec<Option<usize>>;

/// Which dims of a call can be split over ranks, in the manner of `einsum`.
///
/// Dims with the same label are split together, and each rank calls the kernel on its slices. If the
/// outputs have the label, the results are their slices. If not, the results add up to them. A dim of size 1
/// whose label is larger in the outputs is broadcast.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Sharding {
    /// The labels of each input, and whether that input is an [addend](Sharding::addend).
    pub(crate) inputs: Vec<(Labels, bool)>,
    pub(crate) output: Labels,
    pub(crate) is_mean: bool,
}

impl Sharding {
    /// Starts with the labels of the outputs. All outputs have the same labels.
    pub fn new(output: impl IntoIterator<Item = impl Into<Option<usize>>>) -> Self {
        Self { output: output.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// Adds the labels of the next tensor that is present among the inputs.
    pub fn input(mut self, labels: impl IntoIterator<Item = impl Into<Option<usize>>>) -> Self {
        self.inputs.push((labels.into_iter().map(Into::into).collect(), false));
        self
    }

    /// As [`Sharding::input`], for an input that is added to the result, such as a bias. Where the ranks' results add
    /// up, only one of them may add it.
    pub fn addend(mut self, labels: impl IntoIterator<Item = impl Into<Option<usize>>>) -> Self {
        self.inputs.push((labels.into_iter().map(Into::into).collect(), true));
        self
    }

    /// Says that the op takes the mean over the labels that the outputs lack, and not the sum.
    pub fn averaged(self) -> Self {
        Self { is_mean: true, ..self }
    }
}
