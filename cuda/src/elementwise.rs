//! A formula as CUDA C, and its launch.
//!
//! Each thread takes a *run*: a few neighbours along the innermost axis, which it loads as one vector
//! where they lie that way. Shapes, strides and constants are parameters, so a formula is compiled
//! once for each mix of dtypes.

use std::iter::zip;

use opwright_runtime::device::Elements;
use opwright_runtime::math::{Formula, Operation, Step};
use opwright_runtime::shape::{MAX_RANK, Strides, memory_order, merge_axes};
use opwright_runtime::{DType, Result};
use smallvec::{SmallVec, smallvec};

use crate::arguments::{CType, Parameters, address};
use crate::driver::{Shape, Stream};
use crate::launch::{Code, Kernel, Kernels};
use crate::steps::{run_len, statement, value_type, vector_alignment};
use crate::{CudaMemory, Grid};

pub(crate) const FUNCTION: &str = "elementwise";

/// The position of `vectorised` among the words of a `Walk` in C.
const VECTORISED: usize = 3;

/// Queues `formula`. `operands` are its inputs and then its outputs, all with strides for `dims`.
pub(crate) fn launch(
    kernels: &Kernels,
    stream: &Stream,
    formula: &Formula,
    dims: &[usize],
    operands: &[Elements<'_, CudaMemory>],
) -> Result<()> {
    /// The parts of a formula's launch that do not depend on addresses.
    struct Plan {
        walk: Walk,
        kernel: &'static Kernel,
        shape: Shape,
    }

    let push = |walk: &Walk, parameters: &mut Parameters| {
        walk.push_with_operands(operands, formula.outputs.len(), parameters);
        formula.constants.iter().for_each(|&(value, dtype)| parameters.push_number(value, dtype));
    };
    let plan = formula.compiled(|| {
        let (walk, mut parameters) = (Walk::through(dims, operands), Parameters::default());
        push(&walk, &mut parameters);
        let (code, shape) =
            (Code::Formula(&formula.steps, &formula.outputs), walk.grid().checked()?);
        Ok(Plan { walk, kernel: kernels.get(stream.context, code, parameters.types())?, shape })
    })?;
    debug_assert_eq!(plan.walk, Walk::through(dims, operands), "a formula keeps its geometry");
    let mut parameters = Parameters::default();
    push(&plan.walk, &mut parameters);
    plan.kernel.launch(stream, plan.shape, &mut parameters)
}

/// The `Walk` of `elementwise.cuh`: how the threads go through the operands, in the order of the last operand's memory.
#[derive(Debug, PartialEq)]
pub(crate) struct Walk {
    ty: CType,
    /// The fields of the struct in C. `vectorised` is set as if every operand started at an aligned address.
    words: SmallVec<[i64; 24]>,
    run_len: usize,
}

impl Walk {
    pub(crate) fn through<M>(dims: &[usize], operands: &[Elements<'_, M>]) -> Self {
        let mut strides: SmallVec<[Strides; 4]> =
            operands.iter().map(|it| Strides::from_slice(it.strides)).collect();
        let order = memory_order(operands[operands.len() - 1].strides);
        let mut dims = merge_axes(dims, &order, &mut strides);
        dims.reverse();
        strides.iter_mut().for_each(|strides| strides.reverse());
        let (row_len, outer) = (dims[0], dims[1..].iter().take_while(|&&dim| dim > 1).count());

        let len = run_len(operands.iter().map(|it| it.dtype));
        let runs = row_len.div_ceil(len) * dims[1..].iter().product::<usize>();
        let (mut vectorised, mut reach) = (0, runs * len);
        for (index, (&Elements { dtype, .. }, strides)) in zip(operands, &strides).enumerate() {
            let is_aligned = |by: &isize| {
                (by.unsigned_abs() * dtype.size()).is_multiple_of(vector_alignment(len, dtype))
            };
            let is_vector = strides[0] == 1 && strides[1..=outer].iter().all(is_aligned);
            vectorised |= i64::from(is_vector && index < 63) << index.min(62);
            reach =
                reach.max(zip(&dims, strides).map(|(dim, by)| (dim - 1) * by.unsigned_abs()).sum());
        }

        let axes = if outer <= 3 { 3 } else { MAX_RANK };
        let mut words: SmallVec<_> =
            smallvec![runs as i64, row_len as i64, outer as i64, vectorised];
        words.extend((0..axes).map(|axis| dims.get(1 + axis).map_or(1, |&dim| dim as i64)));
        for strides in &strides {
            words.extend((0..=axes).map(|axis| strides.get(axis).map_or(0, |&by| by as i64)));
        }
        let is_wide = reach > i32::MAX as usize;
        let ty = CType::Walk { is_wide, operands: operands.len() as u32, axes: axes as u8 };
        Self { ty, words, run_len: len }
    }

    /// Returns a grid with one thread for each run.
    pub(crate) fn grid(&self) -> Grid {
        Grid::per_element(self.words[0] as usize)
    }

    /// Starts `parameters` with the walk and a pointer to each operand. The last `outputs` operands are writable.
    pub(crate) fn push_with_operands(
        &self,
        operands: &[Elements<'_, CudaMemory>],
        outputs: usize,
        parameters: &mut Parameters,
    ) {
        parameters.push(self.ty, &self.words);
        parameters.words_mut(0)[VECTORISED] =
            self.vectorised(operands.iter().map(|it| (it.dtype, address(it))));
        for (index, operand) in operands.iter().enumerate() {
            parameters.push_pointer(operand, index + outputs < operands.len());
        }
    }

    /// A bit for each operand that is loaded as vectors, given each operand's dtype and address.
    fn vectorised(&self, operands: impl Iterator<Item = (DType, u64)>) -> i64 {
        let misaligned = zip(0..63, operands).map(|(index, (dtype, address))| {
            i64::from(address & (vector_alignment(self.run_len, dtype) as u64 - 1) != 0) << index
        });
        self.words[VECTORISED] & !misaligned.sum::<i64>()
    }
}

/// Prints a formula as a function of CUDA C. `types` are those of its walk, the inputs, the outputs and the constants.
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
        before += &format!("    const auto in{index} = run.load(x{index}, {index});\n");
    }
    for (number, step) in steps.iter().enumerate() {
        let input = || match step.operation {
            Operation::Input(index) => format!("in{index}.at[lane]"),
            _ => unreachable!("the formula is element-wise"),
        };
        body += &format!("        {}\n", statement(number, step, input));
    }
    for (index, &step) in (inputs..).zip(outputs) {
        before += &format!("    Pack<{}, {len}> out{index};\n", value_type(steps[step].dtype));
        body += &format!("        out{index}.at[lane] = v{step};\n");
        after += &format!("    run.store(x{index}, {index}, cast_for(x{index}, out{index}));\n");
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
    use opwright_runtime::device::Span;

    use super::*;

    /// The runs, the outer axes, which operands are vectors, and whether the indices are wide.
    fn plan(dims: &[usize], operands: &[(DType, u64, &[isize])]) -> (i64, i64, i64, bool) {
        let span = || Span { memory: &(), range: 0..0 };
        let elements = |&(dtype, _, strides)| Elements { span: span(), dtype, strides, origin: 0 };
        let walk = Walk::through(dims, &operands.iter().map(elements).collect::<Vec<_>>());
        let vectorised = walk.vectorised(operands.iter().map(|it| (it.0, it.1)));
        let is_wide = matches!(walk.ty, CType::Walk { is_wide: true, .. });
        (walk.words[0], walk.words[2], vectorised, is_wide)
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
