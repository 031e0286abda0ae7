//! The ops that `backward: derive` makes while a program runs: one for each kernel and set of wanted gradients.

use std::collections::BTreeMap;
use std::ptr;

use parking_lot::Mutex;

use super::backward::{Backward, Saved};
use super::call::{Flag, Input};
use super::op::{DTypeSelector, Op, Param, Params, Rule};
use crate::dtype::{DType, Family};
use crate::ensure;
use crate::error::{Error, Result};
use crate::kernel::erased::{Absent, Attr, Gradient, Group, Kernel, KernelName};
use crate::tensor::Tensor;

/// The derived ops, by the addresses of the forward op and its kernel, and by the kernel's wanted parameters.
type Derived = BTreeMap<(usize, usize, Vec<usize>), &'static Op>;

static DERIVED: Mutex<Derived> = Mutex::new(BTreeMap::new());

impl Op {
    /// The gradient of each of the inputs `wanted`, from one call of the kernel that is derived from this op's kernel
    /// for `dtype`. It is `None` for an input that the kernel does not take.
    pub(crate) fn derived_gradients(
        &'static self,
        dtype: DType,
        saved: &Saved,
        wanted: &[usize],
    ) -> Result<Vec<Option<Tensor>>> {
        let Some(kernel) = self.generated_kernel(dtype) else {
            let cause = format!("`derive` needs an element-wise or row kernel for {dtype}");
            return Err(Error::unsupported(cause));
        };
        let taken = self.kernel_inputs();
        let parameters: Vec<_> =
            (0..taken.len()).filter(|&at| wanted.contains(&taken[at])).collect();
        if parameters.is_empty() {
            return Ok(vec![None; wanted.len()]);
        }
        let key = (ptr::from_ref(self).addr(), ptr::from_ref(kernel).addr(), parameters.clone());
        let derive = || self.derive(kernel.gradient(parameters.clone()), dtype, saved.attrs.len());
        let op = *DERIVED.lock().entry(key).or_insert_with(derive);

        let gradients = kernel.float_outputs().map(|output| &saved.gradients[output]);
        let tensors = taken.iter().map(|&input| &saved.inputs[input]).chain(gradients);
        let tensors: Vec<_> =
            tensors.map(|group| Input::prepare(group.as_ref(), Flag::SupportTransDtype)).collect();
        let results = op.call(&tensors, &saved.attrs).run()?.into_groups();

        // The kernel may take one input as several parameters.
        let gradient = |&input: &usize| {
            let shares =
                std::iter::zip(&parameters, &results).filter(|(at, _)| taken[**at] == input);
            let mut shares = shares.flat_map(|(_, group)| Group::items(group));
            let first = shares.next().cloned();
            first
                .map(|first| shares.try_fold(first, |sum, it| super::accumulate(&sum, it)))
                .transpose()
        };
        wanted.iter().map(gradient).collect()
    }

    /// For each input, whether the derived gradients of the inputs that are `wanted` read its elements, in any dtype. A
    /// kernel that is linear in an input does not need that one for its own gradient, for example.
    ///
    /// Each group of `wanted` has a flag, or is absent as that input is. This traces the kernels, so keep the answer.
    pub fn derived_reads(&self, wanted: &[Group<bool>], attrs: &[Attr<'_>]) -> Result<Vec<bool>> {
        let (expected, found) = (self.input_count(), wanted.len());
        ensure!(expected == found, "wanted", "expected {expected} inputs, found {found}");
        let (taken, attrs) = (self.kernel_inputs(), self.kernel_params.attrs(attrs));
        let absent = Absent::among(taken.iter().map(|&input| &wanted[input]));
        let parameters: Vec<_> =
            (0..taken.len()).filter(|&at| wanted[taken[at]].items() == [true]).collect();
        let mut is_read = vec![false; expected];
        let floats = DType::ALL.into_iter().filter(|dtype| dtype.family() == Family::Float);
        for of in floats.filter_map(|dtype| self.generated_kernel(dtype)) {
            let reads = Gradient { of, wanted: parameters.clone() }.reads(&attrs, absent)?;
            reads.into_iter().for_each(|parameter| is_read[taken[parameter]] = true);
        }
        Ok(is_read)
    }

    /// Makes the op that calls `kernel`, which is derived from one of this op's. Both have the same `attrs` attributes.
    fn derive(&self, kernel: &'static Kernel, dtype: DType, attrs: usize) -> &'static Self {
        let forward = self.kernel.map_or(self.name, KernelName::as_str);
        let name = &*format!("{forward}_grad").leak();
        let mut inputs: Vec<_> = self.kernel_inputs().iter().map(|&it| self.inputs[it]).collect();
        inputs.resize(kernel.inputs.len(), "gradient");
        let mut params: Vec<_> = (0..inputs.len()).map(Param::Input).collect();
        match self.kernel_params {
            Params::All => params.extend((0..attrs).map(Param::Attr)),
            Params::Listed(all) => {
                params.extend(all.iter().filter(|param| !matches!(param, Param::Input(_))));
            }
        }
        let op = Self::new(name, inputs.leak(), vec!["gradient"; kernel.outputs.len()].leak())
            .infer_meta(Rule::Gradient)
            .kernel(Box::leak(Box::new(KernelName::of(name, kernel))))
            .kernel_param(params.leak())
            .data_type(vec![DTypeSelector::Fixed(dtype)].leak())
            .backward(&Backward::Derive);
        Box::leak(Box::new(self.along.into_iter().fold(op, Self::rows)))
    }
}
