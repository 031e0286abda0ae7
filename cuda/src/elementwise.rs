//! A formula as CUDA C, and its launch.
//!
//! Each thread takes a *run*: a few neighbours along the innermost axis, which it loads as one vector
//! where they lie that way. Shapes, strides and constants are parameters, so a formula is compiled
//! once for each mix of dtypes.

use std::fmt::Write;
use std::iter::zip;

use opwright_runtime::device::Elements;
use opwright_runtime::math::{Formula, Step};
use opwright_runtime::shape::{MAX_RANK, Strides, memory_order, merge_axes};
use opwright_runtime::{DType, Result};
use smallvec::{SmallVec, smallvec};

use crate::arguments::{CType, Parameter, address};
use crate::driver::Stream;
use crate::launch::{Code, Functions};
use crate::{CudaMemory, Grid};

pub(crate) const FUNCTION: &str = "elementwise";

/// The widest load.
const VECTOR_BYTES: usize = 16;

/// `operands` are the inputs and then the outputs, all with strides for `dims`.
pub(crate) fn launch(
    functions: &Functions,
    stream: &Stream,
    formula: &Formula,
    dims: &[usize],
    operands: &[Elements<'_, CudaMemory>],
) -> Result<()> {
    let inputs = operands.len() - formula.outputs.len();
    let shapes: SmallVec<[_; 4]> =
        operands.iter().map(|it| (it.dtype, address(it), it.strides)).collect();
    let (walk, runs) = walk(dims, &shapes);
    let mut parameters: SmallVec<[_; 8]> = smallvec![walk];
    parameters.extend(
        operands.iter().enumerate().map(|(index, it)| Parameter::pointer(it, index < inputs)),
    );
    parameters
        .extend(formula.constants.iter().map(|&(value, dtype)| Parameter::number(value, dtype)));
    functions.launch(
        stream,
        &Code::Formula(&formula.steps, &formula.outputs),
        Grid::per_element(runs),
        &mut parameters,
    )
}

/// The narrowest operand gets a whole vector, unless the widest would then need more than two.
fn run_len(dtypes: impl Iterator<Item = DType> + Clone) -> usize {
    let sizes = dtypes.map(DType::size);
    (VECTOR_BYTES / sizes.clone().min().unwrap_or(1))
        .min(2 * VECTOR_BYTES / sizes.max().unwrap_or(1))
}

/// The `Walk` of `elementwise.cuh` through the last operand's memory, and its number of runs. Each
/// operand is a dtype, an address and strides.
fn walk(dims: &[usize], operands: &[(DType, u64, &[isize])]) -> (Parameter, usize) {
    let mut strides: SmallVec<[Strides; 4]> = operands.iter().map(|it| it.2.into()).collect();
    let mut dims = merge_axes(dims, &memory_order(operands[operands.len() - 1].2), &mut strides);
    dims.reverse();
    strides.iter_mut().for_each(|strides| strides.reverse());
    let (row_len, outer) = (dims[0], dims[1..].iter().take_while(|&&dim| dim > 1).count());

    let len = run_len(operands.iter().map(|it| it.0));
    let runs = row_len.div_ceil(len) * dims[1..].iter().product::<usize>();
    let (mut vectorised, mut reach) = (0, runs * len);
    for (index, (&(dtype, address, _), strides)) in zip(operands, &strides).enumerate() {
        let alignment = (len * dtype.size()).min(VECTOR_BYTES);
        let rows_are_aligned = strides[1..=outer]
            .iter()
            .all(|by| (by.unsigned_abs() * dtype.size()).is_multiple_of(alignment));
        let is_vector =
            strides[0] == 1 && address.is_multiple_of(alignment as u64) && rows_are_aligned;
        vectorised |= i64::from(is_vector && index < 63) << index.min(62);
        reach = reach.max(zip(&dims, strides).map(|(dim, by)| (dim - 1) * by.unsigned_abs()).sum());
    }

    let axes = if outer <= 3 { 3 } else { MAX_RANK };
    let mut words: SmallVec<_> = smallvec![runs as i64, row_len as i64, outer as i64, vectorised];
    words.reserve(axes + operands.len() * (1 + axes));
    words.extend((0..axes).map(|axis| dims.get(1 + axis).map_or(1, |&dim| dim as i64)));
    for strides in &strides {
        words.extend((0..=axes).map(|axis| strides.get(axis).map_or(0, |&by| by as i64)));
    }
    let ty = CType::Walk { is_wide: reach > i32::MAX as usize, operands: operands.len(), axes };
    (Parameter { ty, words }, runs)
}

/// `types` are those of a walk, the inputs, the outputs and the constants.
pub(crate) fn source(steps: &[Step], outputs: &[usize], types: &[CType]) -> String {
    let pointee =
        |ty: &CType| if let CType::Pointer { dtype, .. } = *ty { Some(dtype) } else { None };
    let dtypes: Vec<_> = types.iter().filter_map(pointee).collect();
    let (inputs, len) = (dtypes.len() - outputs.len(), run_len(dtypes.iter().copied()));
    let operands =
        types[1..=dtypes.len()].iter().enumerate().map(|(index, ty)| format!(", {ty} x{index}"));
    let constants =
        types[1 + dtypes.len()..].iter().enumerate().map(|(index, ty)| format!(", {ty} k{index}"));
    let parameters: String = operands.chain(constants).collect();

    let (mut before, mut body, mut after) = (String::new(), String::new(), String::new());
    for index in 0..inputs {
        let _ = writeln!(before, "    const auto in{index} = run.load(x{index}, {index});");
    }
    for (number, step) in steps.iter().enumerate() {
        let value = match step {
            Step::Input(index) => format!("widen(in{index}.at[lane])"),
            Step::Constant(index) => format!("k{index}"),
            Step::Stored(dtype, step) => {
                format!("widen(cast<{}>(v{step}))", CType::Element(*dtype))
            }
            Step::Apply(function, arguments) => {
                let arguments: Vec<_> = arguments.iter().map(|step| format!("v{step}")).collect();
                // The underscore keeps names such as `max` clear of CUDA's own.
                format!("step::{function}_({})", arguments.join(", "))
            }
        };
        let _ = writeln!(body, "        [[maybe_unused]] const auto v{number} = {value};");
    }
    for (index, step) in (inputs..).zip(outputs) {
        let element = CType::Element(dtypes[index]);
        let _ = writeln!(before, "    Pack<{element}, {len}> out{index};");
        let _ = writeln!(body, "        out{index}.at[lane] = cast<{element}>(v{step});");
        let _ = writeln!(after, "    run.store(x{index}, {index}, out{index});");
    }
    format!(
        "#include \"opwright/elementwise.cuh\"

void {FUNCTION}({walk} walk{parameters}) {{
    if (thread_index() >= walk.runs) return;
    const Run<{len}, {walk}> run(walk);
{before}#pragma unroll
    for (int lane = 0; lane < {len}; ++lane) {{
{body}    }}
{after}}}

",
        walk = types[0]
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The runs, the outer axes, which operands are vectors, and whether the indices are wide.
    fn plan(dims: &[usize], operands: &[(DType, u64, &[isize])]) -> (i64, i64, i64, bool) {
        let (Parameter { ty, words }, _) = walk(dims, operands);
        (words[0], words[2], words[3], matches!(ty, CType::Walk { is_wide: true, .. }))
    }

    #[test]
    fn an_operand_is_loaded_as_vectors_only_where_each_row_is_aligned() {
        let out = (DType::F32, 256, &[8, 1][..]);
        assert_eq!(plan(&[5, 8], &[out, out]), (10, 0, 0b11, false));
        assert_eq!(plan(&[5, 8], &[(DType::F32, 260, &[8, 1]), out]), (10, 0, 0b10, false));
        assert_eq!(plan(&[5, 8], &[(DType::F32, 256, &[0, 1]), out]), (10, 1, 0b11, false));
        assert_eq!(plan(&[5, 8], &[(DType::F32, 256, &[9, 1]), out]), (10, 1, 0b10, false));
        assert_eq!(plan(&[5, 8], &[(DType::F32, 256, &[1, 0]), out]), (10, 1, 0b10, false));
        assert_eq!(plan(&[5, 8], &[(DType::F16, 256, &[8, 1]), out]), (5, 0, 0b11, false));
    }

    #[test]
    fn indices_are_wide_once_a_count_or_an_offset_outgrows_31_bits() {
        let bytes = |stride: &'static [isize]| (DType::U8, 256, stride);
        assert!(!plan(&[(1 << 31) - 16], &[bytes(&[1])]).3);
        assert!(plan(&[1 << 31], &[bytes(&[0]), bytes(&[1])]).3);
        assert!(plan(&[3], &[bytes(&[-(1 << 30)]), bytes(&[1])]).3);
    }
}
