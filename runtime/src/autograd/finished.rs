//! The gradient of one call without a tape, for a library that has an autograd of its own.

use std::iter::zip;

use super::adjoints::{check_broadcasts, dense, fitted};
use super::entry::{Called, Operand};
use crate::dispatch::{Backward, Call, SavedArgument};
use crate::ensure;
use crate::error::{Result, in_op};
use crate::kernel::erased::{Attr, Group, Groups};
use crate::memory::computing_results;
use crate::tensor::Tensor;

/// A call that has been made, as another library has saved it.
///
/// Only the tensors that the backward op [reads](Backward::reads) need their values. Of the others, the dims, dtype and
/// place count, so one element that is expanded will do.
#[derive(Debug)]
pub struct FinishedCall<'a> {
    /// The op's name.
    pub name: &'static str,
    /// The name of each input.
    pub input_names: &'static [&'static str],
    /// Where the op's gradient comes from.
    pub backward: &'static Backward,
    /// The call of the op's kernel on `inputs` and `attrs`, if it has one.
    pub call: Option<Call<'a>>,
    /// The tensors of each input.
    pub inputs: &'a [Group<Tensor>],
    /// The attributes, in the spec's order.
    pub attrs: &'a [Attr<'a>],
    /// The tensors of each output, with those that a kernel gives as `intermediate`.
    pub outputs: &'a [Group<Tensor>],
}

impl FinishedCall<'_> {
    /// Runs the backward op on `seeds`, which have a gradient, or `None` for zeros, for each output tensor. Returns the
    /// gradient of each input tensor that `is_wanted`, with that tensor's dims, dtype and place.
    ///
    /// A gradient may have any strides, and may share its memory with a seed or with another gradient.
    pub fn gradients(&self, seeds: &[Option<Tensor>], is_wanted: &[bool]) -> Result<Vec<Tensor>> {
        in_op(self.name, || {
            self.check(seeds, is_wanted)?;
            let mut gradients = Vec::new();
            computing_results(|| {
                self.noted()?.pull_back(seeds.to_vec(), is_wanted, &mut |view, gradient| {
                    gradient.iter().try_for_each(|it| check_broadcasts(view, it))?;
                    let gradient = gradient.filter(|it| it.numel() > 0);
                    gradients.push(gradient.map(|it| dense(&fitted(&it, view)?)).transpose()?);
                    Ok(())
                })
            })?;
            let mut gradients = gradients.into_iter();
            let wanted = zip(tensors(self.inputs), is_wanted).filter(|it| *it.1);
            let or_zeros = |(input, _): (&Tensor, _)| match gradients.next().flatten() {
                Some(gradient) => Ok(gradient),
                None => Tensor::uniform(input.place()?, input.meta(), 0),
            };
            wanted.map(or_zeros).collect()
        })
    }

    fn check(&self, seeds: &[Option<Tensor>], is_wanted: &[bool]) -> Result<()> {
        let (expected, found) = (tensors(self.inputs).count(), is_wanted.len());
        ensure!(expected == found, "is_wanted", "expected {expected} flags, found {found}");
        for (input, _) in zip(tensors(self.inputs), is_wanted).filter(|it| *it.1) {
            let has_floats = input.differentiable_holder().is_some();
            ensure!(has_floats, "is_wanted", "{:?} has no gradient", input.meta());
        }
        let (expected, found) = (tensors(self.outputs).count(), seeds.len());
        ensure!(expected == found, "seeds", "expected {expected} of them, found {found}");
        for (output, seed) in zip(tensors(self.outputs), seeds) {
            let (expected, found) = (output.dims(), seed.as_ref().unwrap_or(output).dims());
            ensure!(expected == found, "seeds", "expected shape {expected:?}, found {found:?}");
        }
        Ok(())
    }

    /// The call as a tape would have noted it.
    fn noted(&self) -> Result<Called> {
        let chosen = |call: &Call<'_>| call.chosen_kernel().map(|kernel| (call.op, kernel));
        let kernel = self.call.as_ref().map(chosen).transpose()?;
        let operands = |groups: &[Group<Tensor>], argument: fn(usize) -> SavedArgument| {
            let operand = |index: usize, tensor: &Tensor| {
                let dtype = kernel.and_then(|(op, kernel)| match argument(index) {
                    SavedArgument::Input(_) => Some(op.needed_dtype(kernel, index, tensor.dtype())),
                    _ => kernel.outputs.get(index)?.dtype,
                });
                let is_read = self.backward.reads(kernel.map(|it| it.0), argument(index));
                Operand::new(tensor, dtype, is_read.then(|| tensor.clone()))
            };
            let groups = zip(0.., groups);
            groups
                .map(|(at, group)| group.as_ref().map(|it| operand(at, it)))
                .collect::<Groups<_>>()
        };
        Ok(Called {
            name: self.name,
            input_names: self.input_names,
            backward: Some(self.backward),
            op: kernel.map(|(op, kernel)| (op, kernel.dtype)),
            exchange: None,
            attrs: self.attrs.iter().map(Attr::to_static).collect(),
            inputs: operands(self.inputs, SavedArgument::Input),
            outputs: operands(self.outputs, SavedArgument::Output),
        })
    }
}

fn tensors(groups: &[Group<Tensor>]) -> impl Iterator<Item = &Tensor> {
    groups.iter().flat_map(Group::items)
}
