//! The steps of a formula as statements of CUDA C, which element-wise and row kernels share.

use opwright_runtime::DType;
use opwright_runtime::math::{Operation, Step};

use crate::arguments::CType;

/// The size of the widest load.
pub(crate) const VECTOR_BYTES: usize = 16;

/// The number of elements that a thread takes together. The narrowest operand gets a whole vector, unless the widest
/// would then need more than two.
pub(crate) fn run_len(dtypes: impl Iterator<Item = DType> + Clone) -> usize {
    let sizes = dtypes.map(DType::size);
    (VECTOR_BYTES / sizes.clone().min().unwrap_or(1))
        .min(2 * VECTOR_BYTES / sizes.max().unwrap_or(1))
}

/// The alignment that a run of `len` elements needs, to be loaded as vectors.
pub(crate) fn vector_alignment(len: usize, dtype: DType) -> usize {
    (len * dtype.size()).min(VECTOR_BYTES)
}

/// The type in C of a step's value.
pub(crate) fn value_type(dtype: DType) -> CType {
    if dtype == DType::Bool { CType::Bool } else { CType::Element(dtype) }
}

/// Declares `vNUMBER`, the value of `step`. The constants are called `k0` and so on. `supplied` is asked for the value
/// of an input, and of any step that needs the row.
pub(crate) fn statement(number: usize, step: &Step, supplied: impl FnOnce() -> String) -> String {
    let value = match step.operation {
        Operation::Constant(index) => format!("k{index}"),
        Operation::Literal(is_one) => format!("u8({})", u8::from(is_one)),
        Operation::Cast(dtype, value) => format!("cast<{}>(v{value})", CType::Element(dtype)),
        Operation::Apply(function, _) => {
            let arguments: Vec<_> =
                step.operation.arguments().iter().map(|it| format!("v{it}")).collect();
            // The underscore keeps names such as `max` clear of CUDA's own.
            format!("step::{}_({})", function.name(), arguments.join(", "))
        }
        _ => supplied(),
    };
    format!("[[maybe_unused]] const auto v{number} = as<{}>({value});", value_type(step.dtype))
}
