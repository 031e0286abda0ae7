//! What a call would give, found without any data, for PyTorch's fake tensors.

use std::iter::zip;

use opwright_runtime as runtime;
use opwright_runtime::kernel::erased::{Group, Groups};
use opwright_runtime::shape::{Extent, memory_order, strides_without_gaps};
use opwright_runtime::{Cause, Meta, Place, Tensor, graph};
use pyo3::prelude::*;

use super::task::Task;
use crate::arguments::Value;
use crate::error::Result;
use crate::function::Function;

/// An input without its data.
pub(super) struct Described {
    meta: Meta,
    strides: Vec<isize>,
    place: Place,
}

/// An output: its dims, of which one that depends on the data is `None`; its axes, from the slowest to the fastest in
/// memory; its dtype; and its place.
pub(super) type Layout = (Vec<Option<usize>>, Vec<usize>, &'static str, String);

impl Described {
    /// Reads an object with the attributes `dims`, `strides`, `dtype` and `place`.
    pub(super) fn of(value: &Bound<'_, PyAny>) -> Result<Self> {
        let meta =
            Meta::new(&Vec::of(&value.getattr("dims")?)?, Value::of(&value.getattr("dtype")?)?)?;
        Ok(Self {
            meta,
            strides: value.getattr("strides")?.extract()?,
            place: Place::of(&value.getattr("place")?)?,
        })
    }

    /// A vector of all the elements that the tensor spans.
    fn span(&self) -> runtime::Result<Meta> {
        // `Meta` refuses a length that has overflowed.
        let len = Extent::of(self.meta.dims(), &self.strides).map_or(usize::MAX, |it| it.len);
        Meta::new(&[len], self.meta.dtype())
    }

    fn within(&self, span: &Tensor) -> runtime::Result<Tensor> {
        let holder = span.to(self.place)?.holder().expect("it is dense").clone();
        Tensor::from_holder(holder, self.meta.clone(), &self.strides, 0)
    }
}

/// The layout of each output of `task`.
pub(super) fn infer(
    function: &Function,
    task: &Task<'_>,
    inputs: &[Group<Described>],
) -> runtime::Result<Groups<Layout>> {
    let spans = inputs.iter().flat_map(Group::items).map(Described::span);
    let layouts = graph::dry_run(&spans.collect::<runtime::Result<Vec<_>>>()?, |spans| {
        let mut spans = spans.iter();
        let mut next = |it: &Described| it.within(spans.next().expect("there is one for each"));
        let tensors = inputs.iter().map(|group| group.as_ref().try_map(&mut next));
        let outputs = task.run(&tensors.collect::<runtime::Result<Vec<_>>>()?)?;
        let layout = |it: Tensor| Ok(layout(it.meta(), Some(it.strides()), it.place()?));
        outputs.into_iter().map(|group| group.try_map(layout)).collect()
    });
    if !layouts.as_ref().is_err_and(|error| matches!(error.cause(), Cause::Unsupported(_))) {
        return layouts;
    }
    // A dry run cannot go on from a size that depends on the data. But a gradient is like its input, and a shape rule
    // can say which size that is. Such outputs are row-major.
    match (&task.gradient, function.op) {
        (Some(gradient), _) => {
            let wanted = gradient.wanted().flat_map(|index| inputs[index].items());
            Ok(Groups::from_iter([Group::List(
                wanted.map(|it| layout(&it.meta, None, it.place)).collect(),
            )]))
        }
        (None, Some(op)) => {
            let without_data = |it: &Described| Tensor::without_data(it.meta.clone());
            let tensors: Vec<_> =
                inputs.iter().map(|group| group.as_ref().map(without_data)).collect();
            let metas = op.call(&function.kernel_inputs(&tensors), &task.attrs).output_metas()?;
            Ok(metas
                .into_iter()
                .map(|group| group.map(|meta| layout(&meta, None, Place::Cpu)))
                .collect())
        }
        (None, None) => layouts,
    }
}

fn layout(meta: &Meta, strides: Option<&[isize]>, place: Place) -> Layout {
    let known = |(axis, &dim)| (Some(axis) != meta.unknown_axis()).then_some(dim);
    let order = match strides {
        Some(strides) => memory_order(&strides_without_gaps(meta.dims(), strides)).to_vec(),
        None => (0..meta.rank()).collect(),
    };
    (zip(0.., meta.dims()).map(known).collect(), order, meta.dtype().name(), place.to_string())
}
