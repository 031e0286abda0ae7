//! The entry points that run a call. Each passes it through the interceptors, and then resolves and binds it.

use std::mem;

use super::bind::{Output, bind, bind_plain};
use super::call::{Call, Flag, Input};
use super::choose::choose;
use super::executable::Few;
use super::infer::infer;
use super::op::Op;
use super::policy::Policy;
use crate::error::{Error, Result, in_op};
use crate::intercept;
use crate::kernel::erased::{Attr, FromGroup, Group, Groups, Kernel};
use crate::meta::Meta;
use crate::tensor::{Kind, Tensor};

impl Call<'_> {
    /// Runs the call.
    pub fn run(&self) -> Result<Outputs> {
        let op = self.op.name;
        let tensors = in_op(op, || intercept::call(self, &Call::execute))?;
        Ok(Outputs { op, tensors })
    }

    /// Runs a call whose only output is one tensor. It does what [`Call::run`] does, but builds no list of
    /// outputs unless an interceptor has to see one.
    pub fn run_single(&self) -> Result<Tensor> {
        // Fast path: with no interceptor active, bind a cached call at once. A call on a distributed tensor is never
        // cached, so it takes the slow path, which hands it to SPMD dispatch.
        let Some(resolved) = (!intercept::is_any_active()).then(|| self.find_resolved()).flatten()
        else {
            return self.run()?.take(0);
        };
        let in_op = |error: Error| error.in_op(self.op.name);
        if let Some(output) = bind_plain(&resolved, self) {
            return output.map_err(in_op);
        }
        let mut outputs = Few::new();
        bind(&resolved, self, &mut outputs).map_err(in_op)?;
        let output = outputs.pop().filter(|_| outputs.is_empty());
        output.map(Output::into_tensor).ok_or_else(|| in_op(Error::invalid("expected one output")))
    }

    fn execute(call: &Call<'_>) -> Result<Groups<Tensor>> {
        let (resolved, mut outputs) = (call.resolve()?, Few::new());
        bind(&resolved, call, &mut outputs)?;
        Ok(resolved.grouped(outputs.into_iter().map(Output::into_tensor)))
    }

    /// Copies the call with its own tensor handles and attribute values, to be run later or on another thread.
    pub fn to_owned(&self) -> OwnedCall {
        let own = |input: &Input<'_>| (input.tensors.clone().map(Tensor::clone), input.flag);
        OwnedCall {
            op: self.op,
            inputs: self.inputs.iter().map(own).collect(),
            attrs: self.attrs.iter().map(Attr::to_static).collect(),
            lengths: self.lengths.to_vec(),
            in_place: self.in_place,
        }
    }

    /// The metas of the outputs, without running the call. Its tensors need no data. A dim that depends on the
    /// data is [unknown](Meta::unknown_axis).
    pub fn output_metas(&self) -> Result<Groups<Meta>> {
        in_op(self.op.name, || Ok(self.infer()?.0))
    }

    /// The kernel that the call would run.
    pub(crate) fn chosen_kernel(&self) -> Result<&'static Kernel> {
        Ok(choose(self, Policy::current())?.kernel)
    }

    /// Runs only the shape rule, and returns the outputs' metas and the chosen kernel. A
    /// distributed input counts as a dense one of its global shape.
    pub(crate) fn infer(&self) -> Result<(Groups<Meta>, &'static Kernel)> {
        let stand_in = |tensor: &Tensor| match tensor.kind() {
            Kind::Distributed => Tensor::without_data(tensor.meta().clone()),
            _ => tensor.clone(),
        };
        let tensors: Vec<_> = self.inputs().into_iter().map(|group| group.map(stand_in)).collect();
        self.with_inputs(&tensors, |call| {
            let kernel = call.chosen_kernel()?;
            Ok((infer(call, kernel)?, kernel))
        })
    }
}

/// A [`Call`] that borrows nothing.
#[derive(Clone, Debug)]
pub struct OwnedCall {
    op: &'static Op,
    inputs: Vec<(Group<Tensor>, Flag)>,
    attrs: Vec<Attr<'static>>,
    lengths: Vec<(usize, i64)>,
    in_place: bool,
}

impl OwnedCall {
    /// Runs the call.
    pub fn run(&self) -> Result<Outputs> {
        let inputs = self.inputs.iter();
        let inputs: Vec<_> = inputs.map(|(it, flag)| Input::prepare(it.as_ref(), *flag)).collect();
        let call = self.op.call(&inputs, &self.attrs).lengths(&self.lengths);
        Call { in_place: self.in_place, ..call }.run()
    }
}

/// Every output of a call, even those that the spec marks `intermediate` and the typed function does not return.
#[derive(Debug)]
pub struct Outputs {
    pub(super) op: &'static str,
    pub(super) tensors: Groups<Tensor>,
}

impl Outputs {
    pub(crate) fn into_groups(self) -> Groups<Tensor> {
        self.tensors
    }

    /// Moves output `index` out, as a tensor, an option or a list.
    pub fn take<T: FromGroup<Tensor>>(&mut self, index: usize) -> Result<T> {
        let group = self.tensors.get_mut(index).map(mem::take).unwrap_or_default();
        T::from_group(group)
            .map_err(|error| Error::invalid(format!("output {index}: {error}")).in_op(self.op))
    }
}
