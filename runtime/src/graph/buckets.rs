//! Pads a size that changes from call to call up to one of a few, so that a few plans serve all calls.

use crate::dtype::Scalar;
use crate::error::{Error, Result};
use crate::tensor::Tensor;

/// The sizes that one dimension of a compiled function, such as its batch, is padded up to.
///
/// The function sees the padding as data. It must keep that from reaching the other results, and the tensors that it writes.
#[derive(Clone, Debug)]
pub struct Buckets {
    sizes: Vec<usize>,
    inputs: Vec<(Position, Scalar)>,
    outputs: Vec<Position>,
    pads_at_start: bool,
}

/// An axis of one of a function's inputs or outputs, which count in the order of [`Tensors::tensors`](super::Tensors::tensors).
#[derive(Clone, Copy, Debug)]
struct Position {
    tensor: usize,
    axis: usize,
}

/// Where one call's data lies in its bucket.
#[derive(Clone, Copy)]
pub(super) struct Fit {
    start: usize,
    len: usize,
    bucket: usize,
}

impl Buckets {
    /// A call takes the smallest of `sizes` that holds it. One that is larger than all is an error.
    pub fn new(sizes: impl IntoIterator<Item = usize>) -> Self {
        let mut sizes: Vec<_> = sizes.into_iter().collect();
        sizes.sort_unstable();
        sizes.dedup();
        Self { sizes, inputs: Vec::new(), outputs: Vec::new(), pads_at_start: false }
    }

    /// The input with this `index` has the dimension on `axis`, and is padded with `fill`.
    #[must_use]
    pub fn input(mut self, index: usize, axis: usize, fill: impl Into<Scalar>) -> Self {
        self.inputs.push((Position { tensor: index, axis }, fill.into()));
        self
    }

    /// The output with this `index` has the dimension on `axis`, and is returned without the padding.
    #[must_use]
    pub fn output(mut self, index: usize, axis: usize) -> Self {
        self.outputs.push(Position { tensor: index, axis });
        self
    }

    /// Puts the padding before the data, so that the last token of a prompt stays the last.
    #[must_use]
    pub fn padded_at_start(self) -> Self {
        Self { pads_at_start: true, ..self }
    }

    pub(super) fn count(&self) -> usize {
        self.sizes.len()
    }

    /// Replaces the inputs that have the dimension by contiguous ones of the bucket's size.
    pub(super) fn pad(&self, inputs: &mut [Tensor]) -> Result<Fit> {
        let fit = self.fit(inputs)?;
        for &(Position { tensor, axis }, fill) in &self.inputs {
            let given = &inputs[tensor];
            inputs[tensor] = if fit.len == fit.bucket {
                given.contiguous()?
            } else {
                let padded =
                    Tensor::blank(given.place()?, given.meta().with_dim(axis, fit.bucket)?)?;
                padded.fill(fill)?;
                padded.narrow(axis, fit.start, fit.len)?.copy_from(given)?;
                padded
            };
        }
        Ok(fit)
    }

    fn fit(&self, inputs: &[Tensor]) -> Result<Fit> {
        let Some(&(first, _)) = self.inputs.first() else {
            return Err(Error::invalid("the buckets name no input"));
        };
        let len = first.size("input", inputs)?;
        for &(other, _) in &self.inputs {
            let found = other.size("input", inputs)?;
            if found != len {
                return Err(Error::invalid(format!(
                    "input {} has {found} on axis {}, and input {} has {len} on axis {}, but they share their buckets",
                    other.tensor, other.axis, first.tensor, first.axis
                )));
            }
        }
        let &bucket = self.sizes.iter().find(|&&size| size >= len).ok_or_else(|| {
            let Position { tensor, axis } = first;
            Error::invalid(format!(
                "input {tensor} has {len} on axis {axis}, which fits none of the buckets {:?}",
                self.sizes
            ))
        })?;
        Ok(Fit { start: if self.pads_at_start { bucket - len } else { 0 }, len, bucket })
    }

    /// Replaces padded inputs by views of their data.
    pub(super) fn trim_inputs(&self, fit: Fit, inputs: &mut [Tensor]) -> Result<()> {
        self.inputs.iter().try_for_each(|(position, _)| position.trim("input", fit, inputs))
    }

    /// Replaces the outputs that have the dimension by views without the padding.
    pub(super) fn trim_outputs(&self, fit: Fit, outputs: &mut [Tensor]) -> Result<()> {
        self.outputs.iter().try_for_each(|position| position.trim("output", fit, outputs))
    }
}

impl Position {
    fn size(self, what: &str, tensors: &[Tensor]) -> Result<usize> {
        let Self { tensor, axis } = self;
        let missing = |cause: String| {
            Error::invalid(format!("the buckets name axis {axis} of {what} {tensor}, but {cause}"))
        };
        let found = tensors.get(tensor);
        let dims =
            found.ok_or_else(|| missing(format!("there are {} {what}s", tensors.len())))?.dims();
        dims.get(axis).copied().ok_or_else(|| missing(format!("its shape is {dims:?}")))
    }

    fn trim(
        self,
        what: &str,
        Fit { start, len, bucket }: Fit,
        tensors: &mut [Tensor],
    ) -> Result<()> {
        let (Self { tensor, axis }, found) = (self, self.size(what, tensors)?);
        if found != bucket {
            return Err(Error::invalid(format!(
                "the buckets name axis {axis} of {what} {tensor}, but that has {found} in the bucket of {bucket}"
            )));
        }
        tensors[tensor] = tensors[tensor].narrow(axis, start, len)?;
        Ok(())
    }
}
