//! Ops whose body is not a kernel: a hand-written function, or another op.

use smallvec::SmallVec;

use super::backward::Backward;
use super::destination::check_target;
use super::run::Outputs;
use crate::error::{Error, Result, in_op};
use crate::intercept::{Composite, Function};
use crate::kernel::erased::{Arguments, Attr, FunctionName, Group, Groups};
use crate::memory::computing_results;
use crate::tensor::Tensor;

impl FunctionName {
    /// Runs the `#[function]` of this name as the body of the op `op`, after the interceptors have seen the call.
    pub fn call(
        &self,
        op: &'static str,
        tensors: &[Group<&Tensor>],
        attrs: &[Attr<'_>],
    ) -> Result<Outputs> {
        let inputs: Groups<_> =
            tensors.iter().map(|group| group.clone().map(Tensor::clone)).collect();
        let attrs: SmallVec<[_; 4]> = attrs.iter().collect();
        let body = |inputs: &[Group<Tensor>]| {
            computing_results(|| self.body()?(Arguments::new(inputs, &attrs)))
        };
        let tensors = in_op(op, || Function { op, inputs: &inputs, body: &body }.run())?;
        Ok(Outputs { op, tensors })
    }
}

impl Backward {
    /// Runs `body`, which implements an op by calling other ops. A tape records the whole of `body` as one step, and
    /// differentiates it with `self` instead of through the inner calls.
    pub fn around(
        &'static self,
        name: &'static str,
        input_names: &'static [&'static str],
        inputs: &[Group<&Tensor>],
        attrs: &[Attr<'_>],
        written: &[usize],
        body: impl Fn() -> Result<Groups<Tensor>>,
    ) -> Result<Outputs> {
        let (backward, exchange) = (Some(self), None);
        let step = Composite { name, input_names, inputs, attrs, written, backward, exchange };
        Ok(Outputs { op: name, tensors: in_op(name, || step.run(&body))? })
    }
}

/// The in-place form of an op without a kernel: its results are copied into the inputs.
#[derive(Debug)]
pub struct WriteBack<'a> {
    op: &'static str,
    pairs: Vec<(&'a mut Tensor, &'a Tensor)>,
}

/// The types that one result of an op can have: a tensor, a list of them, or an `Option` of either.
pub trait Results {
    fn tensors(&mut self) -> &mut [Tensor];
}

impl Results for Tensor {
    fn tensors(&mut self) -> &mut [Tensor] {
        std::slice::from_mut(self)
    }
}

impl Results for Vec<Tensor> {
    fn tensors(&mut self) -> &mut [Tensor] {
        self
    }
}

impl<T: Results> Results for Option<T> {
    fn tensors(&mut self) -> &mut [Tensor] {
        self.as_mut().map_or(&mut [], T::tensors)
    }
}

impl<'a> WriteBack<'a> {
    /// Starts an empty list of results to copy into inputs. `op` names the op in errors.
    pub fn new(op: &'static str) -> Self {
        Self { op, pairs: Vec::new() }
    }

    /// Checks that `result` fits `targets`, the tensors of the input `argument`, and notes it to be copied there.
    pub fn add(
        mut self,
        argument: &'static str,
        targets: impl super::TensorArgument<'a>,
        result: &'a mut impl Results,
    ) -> Result<Self> {
        let (targets, results) = (targets.into_tensors(), result.tensors());
        let blame = |error: Error| error.in_argument(argument).in_op(self.op);
        let (found, expected) = (targets.items().len(), results.len());
        if found != expected && found.min(expected) > 0 {
            return Err(blame(Error::invalid(format!(
                "the result has {expected} tensors, but there are {found} to hold it"
            ))));
        }
        for (result, &target) in results.iter_mut().zip(targets.items()) {
            check_target(target, result.meta()).and_then(|()| result.readable()).map_err(blame)?;
            self.pairs.push((result, target));
        }
        Ok(self)
    }

    /// Copies every result into its input, or on an error none. Each result is then replaced by a handle to that input.
    pub fn finish(self) -> Result<()> {
        let changed = self.pairs.iter().filter(|(result, target)| !result.has_elements_of(target));
        let copies: Vec<_> = changed.map(|(result, target)| (&**result, *target)).collect();
        Tensor::copy_all(&copies).map_err(|error| error.in_op(self.op))?;
        self.pairs.into_iter().for_each(|(result, target)| *result = target.clone());
        Ok(())
    }
}
