//! What a kernel's parameter asks of its tensor.

use crate::dtype::DType;
use crate::shape::Layout;
use crate::tensor::Kind;

/// The requirement that a parameter's type states.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Requirement {
    /// `None` takes any dtype.
    pub dtype: Option<DType>,
    /// How the elements must lie. For a sparse input, those of each part.
    pub form: Form,
    /// How the tensor is stored.
    pub kind: Kind,
    /// Where it must be.
    pub site: Site,
}

/// Where a parameter takes its tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Site {
    /// Where the kernel runs.
    Own,
    /// On the host, though the kernel is a device's.
    Host,
    /// Wherever it is.
    Any,
}

/// How a parameter takes its elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Not at all: an input's meta is enough, or an output is a view of an input.
    NoData,
    /// With any strides.
    Strided,
    /// With any strides, and also in a narrower float dtype, which the kernel widens itself.
    Widened,
    /// Without gaps, in this layout.
    Packed(Layout),
    /// An output, row-major without gaps, that starts with the values of the input that it reuses.
    Updated,
    /// An output, row-major without gaps, whose size the kernel decides. Every sparse one is.
    Unsized,
}

impl Requirement {
    /// A need for one dtype.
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
