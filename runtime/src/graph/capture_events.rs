//! The interceptor of a graph capture, which turns each op call, copy and collective into nodes, and runs none.
//!
//! A captured call is resolved exactly as one that runs, so it is refused for the same reasons, and its results
//! have the strides that they would have had. That matters, since strides decide whether `reshape` gives a view.

use std::cell::RefCell;
use std::iter::zip;

use super::capture::Capture;
use super::ir::{Action, CapturedCall, Node, Operand};
use super::tensors::without_data;
use crate::dispatch::{Call, OutputAlias};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::intercept::{Interceptor, Next, NextCall};
use crate::kernel::erased::{Attr, Form, Groups};
use crate::meta::Meta;
use crate::place::Place;
use crate::random;
use crate::ranks::{Collective, Group};
use crate::tensor::{Kind, Tensor};

pub(super) struct Capturing(pub(super) RefCell<Capture>);

impl Capturing {
    fn placeholder(&self, place: Place, meta: Meta, strides: &[isize]) -> Tensor {
        self.0.borrow_mut().buffers.operand(place, meta, strides.into())
    }

    fn copy_all(&self, pairs: &[(&Tensor, &Tensor)]) -> Result<()> {
        self.0.borrow_mut().copy(pairs)
    }
}

impl Interceptor for Capturing {
    fn call(&self, call: &Call<'_>, _: NextCall<'_>) -> Result<Groups<Tensor>> {
        let resolved = call.resolve()?;
        resolved.check_tensors(call)?;
        resolved.report();
        let (op, choice) = (call.op, *resolved.choice());

        let mut written = Vec::new();
        for plan in &resolved.outputs {
            let (meta, strides) = (plan.geometry.meta.clone(), &plan.geometry.strides);
            written.push(match (plan.alias, plan.sized_by_kernel) {
                (_, Some(kind)) => return Err(size_unknown(op.output_name(plan.index), kind)),
                (OutputAlias::View(_), _) => Tensor::without_data(meta),
                // Only a general kernel is captured as writing its in-place target directly. An element-wise one writes
                // a new buffer, which is then copied to the target, so that passes can move it. The pass
                // `write_through` later drops that copy where it can.
                (OutputAlias::Direct(target), _) if !choice.kernel.is_elementwise() => {
                    call.at(target).clone()
                }
                _ => {
                    let new = self.placeholder(choice.workplace(), meta, strides);
                    plan.start.map_or(Ok(()), |start| self.copy_all(&[(call.at(start), &new)]))?;
                    new
                }
            });
        }

        // An input whose elements the kernel never reads loses its data, so the graph neither keeps nor waits for it.
        let inputs = zip(0.., call.inputs()).map(|(index, group)| {
            let need = op.requirement(choice.kernel, index);
            let is_read = need.is_some_and(|it| it.form != Form::NoData);
            group.map(|it| if is_read { it.clone() } else { without_data(it) })
        });
        let has_work = resolved.executable.has_work();
        let generator = (op.is_random && has_work).then(random::draw_scoped).flatten();
        let attrs = call.attrs.iter().map(Attr::to_static).collect();
        let captured = CapturedCall { op, attrs, choice, has_work, generator, epilogue: None };
        let outputs = resolved.grouped(written.iter().cloned());
        self.0.borrow_mut().call(captured, inputs.collect(), outputs)?;

        let results = zip(&resolved.outputs, &written).map(|(plan, written)| match plan.alias {
            OutputAlias::None => written.moved(choice.home),
            OutputAlias::Direct(input)
            | OutputAlias::CopiedInto(input)
            | OutputAlias::View(input) => plan.seen_in(call, input),
        });
        let results = results.collect::<Result<Vec<_>>>()?;
        let copies = zip(&resolved.outputs, zip(&written, &results))
            .filter(|(plan, (from, to))| plan.alias.target().is_some() && !from.is_shared_with(to));
        self.copy_all(&copies.map(|(_, pair)| pair).collect::<Vec<_>>())?;
        Ok(resolved.grouped(results))
    }

    fn collective(
        &self,
        collective: Collective,
        group: &Group,
        x: &Tensor,
        _: Next<'_, Tensor>,
    ) -> Result<Tensor> {
        let mut capture = self.0.borrow_mut();
        let (own, meta) = (capture.operand(x)?, collective.result(x.meta(), group.size())?);
        let result = capture.buffers.row_major(x.site(), meta);
        capture.note_write(result.known_holder());
        let action = Action::Collective(collective, group.clone());
        capture.nodes.push(Node::between(action, own, result.clone()));
        Ok(result)
    }

    fn allocate(&self, place: Place, meta: &Meta, _: Next<'_, Tensor>) -> Result<Tensor> {
        Ok(self.0.borrow_mut().buffers.row_major(place, meta.clone()))
    }

    fn copy(
        &self,
        source: &Tensor,
        (place, dtype, strides): (Place, DType, &[isize]),
        _: Next<'_, Tensor>,
    ) -> Result<Tensor> {
        source.readable()?;
        let copy = self.placeholder(place, source.meta().with_dtype(dtype)?, strides);
        self.copy_all(&[(source, &copy)]).map(|()| copy)
    }

    fn write(&self, pairs: &[(&Tensor, &Tensor)], _: Next<'_, ()>) -> Result<()> {
        self.copy_all(pairs)
    }

    fn on_literal(&self, tensor: &Tensor) {
        self.0.borrow_mut().literal(tensor);
    }
}

fn size_unknown(output: &str, kind: Kind) -> Error {
    let why = if kind == Kind::Dense { "" } else { ", as that of any sparse tensor does" };
    Error::unsupported(format!(
        "a graph cannot capture this op: the size of `{output}` depends on the data{why}"
    ))
}
