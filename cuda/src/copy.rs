//! The strided copy: contiguity, layout and cast in one launch.

use opwright_runtime::device::Elements;
use opwright_runtime::math::{Operation, Step};
use opwright_runtime::shape::{Strides, memory_order, merge_axes};
use opwright_runtime::{DType, Result};

use crate::arguments::{Axes, Parameters};
use crate::driver::Stream;
use crate::elementwise::Walk;
use crate::launch::{Code, Kernels};
use crate::{CudaMemory, Grid, Source};

#[expect(unsafe_code, reason = "it is C")]
// SAFETY: a thread touches only the elements that `sizes` and the strides reach, which are those of the two sides.
static TILES: Source = unsafe { Source::new("tiles.cu", include_str!("c/tiles.cu")) };

/// The shortest axis that is tiled. Along a shorter axis, most of a tile would be empty.
const LEAST_TILED: usize = 12;

pub(crate) fn launch(
    kernels: &Kernels,
    stream: &Stream,
    dims: &[usize],
    mut from: Elements<'_, CudaMemory>,
    mut to: Elements<'_, CudaMemory>,
) -> Result<()> {
    if from.dtype == to.dtype {
        from.dtype = as_bits(to.dtype);
        to.dtype = from.dtype;
    }
    let mut strides = [from.strides, to.strides].map(Strides::from_slice);
    let mut merged = merge_axes(dims, &memory_order(to.strides), &mut strides);
    let mut parameters = Parameters::default();
    let Some(axes @ [row_axis, column_axis]) = tiled_axes(&merged, &strides[0]) else {
        // The formula only reads its input, since storing the output casts it.
        let read =
            Step { operation: Operation::Input(0), dtype: from.dtype.compute(), varies: true };
        let operands = [from, to];
        let walk = Walk::through(dims, &operands);
        walk.push_with_operands(&operands, 1, &mut parameters);
        return kernels.launch(stream, Code::Formula(&[read], &[0]), walk.grid(), &mut parameters);
    };

    let sizes = axes.map(|axis| std::mem::replace(&mut merged[axis], 1));
    let side = if to.dtype.size() <= 4 { 64 } else { 32 };
    let tiles = sizes.map(|size| size.div_ceil(side)).iter().chain(&merged).product();
    parameters.push_pointer(&from, true);
    parameters.push_pointer(&to, false);
    parameters.push_all(&[&sizes])?;
    for strides in &strides {
        let in_tile = [strides[row_axis], strides[column_axis]];
        parameters.push_all(&[&Axes::new(&merged, strides), &in_tile])?;
    }
    let code = Code::Function(&TILES, "copy_tiles");
    kernels.launch(stream, code, Grid::new(tiles, Grid::THREADS), &mut parameters)
}

/// Returns the dtype to copy `dtype` as. An integer of the same size keeps every bit, and dtypes of one size then share
/// a kernel.
fn as_bits(dtype: DType) -> DType {
    match dtype {
        DType::Bool | DType::I8 => DType::U8,
        DType::F16 | DType::BF16 => DType::I16,
        DType::F32 => DType::I32,
        DType::F64 => DType::I64,
        other => other,
    }
}

/// Returns the axis along which the source is densest and the one along which the target is, if they differ and both
/// are long enough to tile. The target's axis is the last of `dims`.
fn tiled_axes(dims: &[usize], source: &[isize]) -> Option<[usize; 2]> {
    let (last, step) = (dims.len() - 1, |axis: usize| source[axis].unsigned_abs());
    let denser = (0..last)
        .filter(|&axis| dims[axis] >= LEAST_TILED && (1..step(last)).contains(&step(axis)));
    let axis = denser.min_by_key(|&axis| step(axis))?;
    (dims[last] >= LEAST_TILED).then_some([axis, last])
}
