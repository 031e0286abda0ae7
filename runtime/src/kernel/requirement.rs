//! What a kernel's parameter asks of its tensor.

use super::program::Port;
use crate::dtype::{DType, Family};
use crate::shape::Layout;
use crate::tensor::Kind;

/// What a kernel needs of one input or output, as stated by the type of its parameter, such as `In<f32>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Requirement {
    /// The dtype that the tensor must have, or `None` for any.
    pub dtype: Option<DType>,
    /// Which strides the tensor may have. For a sparse input, this holds for its indices and its values.
    pub form: Form,
    /// Whether the tensor must be dense, or in which sparse format.
    pub kind: Kind,
    /// Where the tensor must be.
    pub site: Site,
}

/// Where a tensor's memory must be for a kernel to take it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Site {
    /// The tensor is in the place where the kernel runs: on its device, or on the host for a CPU kernel.
    Own,
    /// The tensor is on the host, though the kernel is a device's.
    Host,
    /// The tensor stays wherever it is.
    Any,
}

/// How a kernel's parameter accesses its tensor's elements, and so which strides the tensor may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// The kernel touches no element: it needs only an input's meta, or the output is a view that it does not write.
    NoData,
    /// The elements may have any strides.
    Strided,
    /// The input may have any strides. If it is a narrower float than the required dtype, the runtime leaves it so, and
    /// the kernel casts the elements as it reads them.
    Widened,
    /// A tensor of a row kernel, with any strides. An input is cast as it is read, so it may be any float that the
    /// kernel's arithmetic can hold, or for an int64 any integer.
    Rows(Port),
    /// The elements lie in this layout, without gaps.
    Packed(Layout),
    /// An output as for `Packed`, which the kernel writes in tiles, so that a graph can fuse an epilogue onto it.
    Tiled(Layout),
    /// An `InOut` output: row-major without gaps, and prefilled from the input that the spec's key `inplace` or `view`
    /// pairs it with.
    Updated,
    /// A `StridedInOut` output: as `Updated`, with any strides.
    UpdatedStrided,
    /// An output, row-major without gaps, whose size the kernel decides. Every sparse output has this form.
    Unsized,
}

impl Form {
    /// Whether an output of this form starts with the values of an input.
    pub(crate) fn is_updated(self) -> bool {
        matches!(self, Self::Updated | Self::UpdatedStrided)
    }
}

impl Requirement {
    /// Requires a dense tensor of this dtype and form, in the place where the kernel runs.
    pub const fn of(dtype: DType, form: Form) -> Self {
        Self { dtype: Some(dtype), ..Self::any(form) }
    }

    pub(crate) const fn any(form: Form) -> Self {
        Self { dtype: None, form, kind: Kind::Dense, site: Site::Own }
    }

    /// The dtype in which the kernel takes a tensor that has the dtype `found`.
    pub(crate) fn dtype_for(self, found: DType) -> DType {
        let Some(needed) = self.dtype else { return found };
        let is_read_as_it_is = matches!(self.form, Form::Rows(_))
            && found.family() == needed.family()
            && matches!(found.family(), Family::Float | Family::Integer)
            && found.promote(needed.compute()) == needed.compute();
        if is_read_as_it_is { found } else { needed }
    }

    /// How the tensor meets the rows of a generated kernel.
    pub fn port(self) -> Port {
        if let Form::Rows(port) = self.form { port } else { Port::ELEMENT }
    }

    /// The layout in which the kernel needs the elements, without gaps, or `None` if any strides will do.
    pub(crate) fn layout(self) -> Option<Layout> {
        match self.form {
            Form::NoData | Form::Strided | Form::UpdatedStrided | Form::Widened | Form::Rows(_) => {
                None
            }
            Form::Packed(layout) | Form::Tiled(layout) => Some(layout),
            Form::Updated | Form::Unsized => Some(Layout::RowMajor),
        }
    }
}
