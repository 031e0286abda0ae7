//! What a call of a generated kernel makes of the op's descriptor: its rows, their dims, and its program.

use std::iter::zip;

use super::call::Call;
use super::op::Op;
use crate::dtype::DType;
use crate::error::{Error, Result, in_op};
use crate::kernel::Tier;
use crate::kernel::erased::{Absent, Attr, Group, Kernel, Port};
use crate::kernel::program::Program;
use crate::math::{Formula, Role};
use crate::shape::{Dims, RowAxes, broadcast};
use crate::tensor::Tensor;

/// The spec's key `rows`: the attributes that say along which axes an op's rows run, in place of the last.
#[derive(Clone, Copy, Debug)]
pub struct Along {
    /// The index and the name of the attribute with the axis, or with a list of axes, where an empty one means all.
    pub axes: (usize, &'static str),
    /// The index of the bool attribute that keeps those axes, with size 1, in an output with a value for each row.
    pub keepdim: Option<usize>,
}

impl Op {
    /// The op's reference kernel for `dtype`, if that is written for one element.
    pub(crate) fn generated_kernel(&self, dtype: DType) -> Option<&'static Kernel> {
        let kernels = self.kernel?.kernels(Some(dtype)).ok()?.iter();
        kernels.copied().find(|kernel| kernel.tier == Tier::Reference && kernel.is_generated())
    }

    /// The axes of a row in a call with `attrs`, in which a tensor with a value for each element has rank `rank`.
    pub(crate) fn row_axes(&self, attrs: &[Attr<'_>], rank: usize) -> Result<RowAxes> {
        let Some(Along { axes: (index, name), keepdim }) = self.along else {
            return Ok(RowAxes::LAST);
        };
        let are_kept = keepdim.is_some_and(|index| attrs.get(index) == Some(&Attr::Bool(true)));
        match attrs.get(index) {
            Some(&Attr::I32(axis)) => RowAxes::new(name, &[axis.into()], rank, are_kept),
            Some(&Attr::I64(axis)) => RowAxes::new(name, &[axis], rank, are_kept),
            Some(Attr::I64s(axes)) => RowAxes::new(name, axes, rank, are_kept),
            Some(Attr::I32s(axes)) => RowAxes::new(
                name,
                &axes.iter().map(|&it| it.into()).collect::<Vec<_>>(),
                rank,
                are_kept,
            ),
            _ => Err(Error::invalid("expected an axis, or a list of axes").in_argument(name)),
        }
    }

    /// The axes of a row in a call of `kernel`, or `None` if that is element-wise. `dims` has those of its parameters.
    pub(crate) fn kernel_row_axes(
        &self,
        kernel: &Kernel,
        attrs: &[Attr<'_>],
        dims: &[Group<&[usize]>],
    ) -> Result<Option<RowAxes>> {
        let elements = ports(kernel, dims).filter(|(port, _)| port.role == Role::Element);
        let rank = elements.map(|(_, dims)| dims.len()).max().unwrap_or(0);
        (!kernel.is_elementwise()).then(|| self.row_axes(attrs, rank)).transpose()
    }

    /// Traces the generated `kernel` for a call with `attrs`, in which its tensor parameters have `dims`.
    pub(crate) fn program(
        &self,
        kernel: &Kernel,
        attrs: &[Attr<'_>],
        dims: &[Group<&[usize]>],
    ) -> Result<Program> {
        let absent = Absent::among(dims);
        let inputs = zip(kernel.inputs, self.kernel_inputs()).enumerate();
        let inputs = inputs.filter(|&(parameter, _)| !absent.contains(parameter));
        let formula = kernel.formula(&self.kernel_params.attrs(attrs), absent)?;
        // `#[kernel]` cannot see into a helper function, so this mistake can get past the build.
        let mut steps = formula.outputs.iter().map(|&step| formula.steps[step]);
        for (index, port) in kernel.outputs.iter().map(|it| it.port()).enumerate() {
            if steps.by_ref().take(port.parts).filter(|step| step.varies).count() > 0
                && port.role == Role::Row
            {
                let (name, origin) = (self.output_name(index), kernel.origin);
                let cause = format!(
                    "output `{name}` has one value for each row, but the kernel {origin} returns one that varies along the row"
                );
                return Err(Error::faulty(cause));
            }
        }
        Ok(Program {
            formula,
            inputs: inputs.map(|(_, (it, input))| (it.port(), self.input_name(input))).collect(),
            outputs: kernel.outputs.iter().map(|output| output.port()).collect(),
            row_axes: self.kernel_row_axes(kernel, attrs, dims)?,
        })
    }
}

/// The row kernel of one call, traced. The generated tests run it plainly.
#[doc(hidden)]
#[derive(Debug)]
pub struct TracedRows {
    pub formula: Formula,
    pub inputs: Vec<(Port, Tensor)>,
    pub outputs: Vec<Port>,
    /// The dims of all the elements, and the axes among them that make up a row.
    pub dims: Vec<usize>,
    pub axes: Vec<usize>,
}

impl Call<'_> {
    /// Traces the kernel that the call would run, if that is a row kernel.
    #[doc(hidden)]
    pub fn traced_rows(&self) -> Result<Option<TracedRows>> {
        let (kernel, given) = (in_op(self.op.name, || self.infer())?.1, self.inputs());
        if !kernel.has_rows() {
            return Ok(None);
        }
        let groups: Vec<_> = self.op.kernel_inputs().into_iter().map(|it| &given[it]).collect();
        let dims: Vec<_> = groups.iter().map(|group| group.as_ref().map(|it| it.dims())).collect();
        let Program { formula, inputs, outputs, row_axes } =
            self.op.program(kernel, self.attrs, &dims)?;
        let dims = element_dims(ports(kernel, &dims), row_axes)?.to_vec();
        let is_along = |&axis: &usize| row_axes.is_some_and(|it| it.contains(axis, dims.len()));
        let tensors = groups.iter().flat_map(|group| group.items()).map(|&it| it.clone());
        let inputs = zip(inputs.into_iter().map(|input| input.0), tensors).collect();
        let axes = (0..dims.len()).filter(is_along).collect();
        Ok(Some(TracedRows { formula, inputs, outputs, dims, axes }))
    }
}

/// The port and the dims of each tensor that a call passes to `kernel`.
pub(crate) fn ports<'a>(
    kernel: &Kernel,
    dims: &'a [Group<&'a [usize]>],
) -> impl Iterator<Item = (Port, &'a [usize])> {
    zip(kernel.inputs, dims)
        .flat_map(|(it, group)| group.items().iter().map(|&dims| (it.port(), dims)))
}

/// The dims of all the elements that a generated kernel computes, from those of its tensors.
pub(crate) fn element_dims<'a>(
    tensors: impl Iterator<Item = (Port, &'a [usize])>,
    row_axes: Option<RowAxes>,
) -> Result<Dims> {
    let (elements, others): (Vec<_>, Vec<_>) = tensors.partition(|it| it.0.role == Role::Element);
    elements.into_iter().chain(others).try_fold(Dims::new(), |all, (port, dims)| {
        let mut dims = Dims::from_slice(dims);
        dims.last_mut().into_iter().for_each(|last| *last /= port.parts);
        match port.role {
            Role::Element => {}
            // Along other axes than the last, every tensor with a value for each element has all the dims.
            _ if row_axes != Some(RowAxes::LAST) || all.is_empty() => {
                return Ok(all);
            }
            Role::Column => {}
            Role::Row => dims.push(1),
        }
        broadcast(&all, &dims)
    })
}

impl Port {
    /// The dims of a tensor with this port, among elements with `dims`.
    pub(crate) fn dims(self, dims: &[usize], row_axes: Option<RowAxes>) -> Dims {
        let mut dims = match (self.role, row_axes) {
            (Role::Row, Some(axes)) => return axes.reduced(dims),
            (Role::Column, Some(axes)) => Dims::from_slice(&[axes.width(dims)]),
            _ => Dims::from_slice(dims),
        };
        dims.last_mut().into_iter().for_each(|last| *last = last.saturating_mul(self.parts));
        dims
    }
}
