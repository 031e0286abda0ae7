//! What a kernel's parameter asks of its tensor.

use crate::dtype::DType;
use crate::shape::Layout;
use crate::tensor::Kind;

/// The requirement that a parameter's type states.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Requirement {
    /// The dtype that the tensor must have, or `None` for any.
    pub dtype: Option<DType>,
    /// How the elements must lie. For a sparse input, those of each part.
    pub form: Form,
    /// How the tensor is stored.
    pub kind: Kind,
    /// Where the tensor must be.
    pub site: Site,
}

/// Where a parameter takes its tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Site {
    /// The tensor is where the kernel runs.
    Own,
    /// The tensor is on the host, though the kernel is a device's.
    Host,
    /// The tensor stays wherever it is.
    Any,
}

/// How a parameter takes its elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// The kernel touches no element: an input's meta is enough, or an output is a view of an input.
    NoData,
    /// The elements may have any strides.
    Strided,
    /// The elements may have any strides, and also a narrower float dtype, which the kernel widens itself.
    Widened,
    /// The elements lie in this layout, without gaps.
    Packed(Layout),
    /// An output, row-major without gaps, that starts with the values of the input that it reuses.
    Updated,
    /// An output, row-major without gaps, whose size the kernel decides. Every sparse one is.
    Unsized,
}

impl Requirement {
    /// A requirement for a dense tensor of one dtype, where the kernel runs.
    pub const fn of(dtype: DType, form: Form) -> Self {
        Self { dtype: Some(dtype), ..Self::any(form) }
    }

    pub(crate) const fn any(form: Form) -> Self {
        Self { dtype: None, form, kind: Kind::Dense, site: Site::Own }
    }

    /// The layout that the elements must be packed in, if any.
    pub(crate) fn layout(self) -> Option<Layout> {
        match self.form {
            Form::NoData | Form::Strided | Form::Widened => None,
            Form::Packed(layout) => Some(layout),
            Form::Updated | Form::Unsized => Some(Layout::RowMajor),
        }
    }
}
