//! Sharding rules, which a spec names under `spmd_rule`: they say how a call may be divided among ranks.

use crate::error::Result;
use crate::kernel::erased::Arguments;
use crate::meta::Meta;

/// An op's sharding rule. It gets all of the op's arguments, with each tensor as the meta of the whole, undivided one.
pub type SpmdRule = fn(Arguments<'_, Meta>) -> Result<Sharding>;

/// An `einsum`-style label for each dim of a tensor. A dim without one is never split over ranks.
pub(crate) type Labels = Vec<Option<usize>>;

/// Which dims of a call can be split over ranks. Each dim has a *label*, a number that acts like a letter in `einsum`.
///
/// Dims with the same label are split together, and each rank calls the kernel on its slices. If the outputs have the
/// split label, each rank's results are slices of the outputs. If not, the ranks' results add up to the outputs. An
/// input dim of size 1 is broadcast, and not split, if the output dim with the same label is larger.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Sharding {
    /// The labels of each input, and whether that input is an [addend](Sharding::addend).
    pub(crate) inputs: Vec<(Labels, bool)>,
    pub(crate) output: Labels,
    pub(crate) is_mean: bool,
}

impl Sharding {
    /// Starts a rule with a label, or `None`, for each dim of the outputs. All outputs have the same labels.
    pub fn new(output: impl IntoIterator<Item = impl Into<Option<usize>>>) -> Self {
        Self { output: output.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// Adds a label, or `None`, for each dim of the op's next input tensor. Absent optional inputs are skipped.
    pub fn input(mut self, labels: impl IntoIterator<Item = impl Into<Option<usize>>>) -> Self {
        self.inputs.push((labels.into_iter().map(Into::into).collect(), false));
        self
    }

    /// As [`Sharding::input`], for an input that is added to the result, such as a bias. If the ranks' results are to
    /// be summed, this input is made `Partial`: the ranks get terms that add up to it, so the sum includes it once.
    pub fn addend(mut self, labels: impl IntoIterator<Item = impl Into<Option<usize>>>) -> Self {
        self.inputs.push((labels.into_iter().map(Into::into).collect(), true));
        self
    }

    /// Says that the op takes the mean over the labels that the outputs lack, and not the sum.
    pub fn averaged(self) -> Self {
        Self { is_mean: true, ..self }
    }
}
