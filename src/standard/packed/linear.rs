//! `packed::linear`.

use opwright::kernel::Matrix;
use opwright::memory::Scratch;
use opwright::prelude::*;

use super::{PANEL, dot};
use crate::standard::shared::check_dims;
use crate::standard::shared::gemm::{GemmElement, Product, Right, Rows};

#[infer_meta(implements = crate::ops::packed::linear_meta)]
fn linear_meta(x: &Meta, panels: &Meta, bias: Option<&Meta>, outputs: i64) -> Result<Meta> {
    ensure!(outputs >= 0, "outputs", "expected at least 0, found {outputs}");
    let (outputs, depth) = (outputs as usize, x.dims().last().copied().unwrap_or(0));
    ensure!(depth > 0, "x", "expected a last axis that is not empty, found shape {:?}", x.dims());
    check_dims("panels", Some(panels), &[outputs.div_ceil(PANEL), depth, PANEL])?;
    check_dims("bias", bias, &[outputs])?;
    x.with_dim(x.rank() - 1, outputs)
}

#[kernel(implements = crate::ops::packed::linear, dtypes = [f16, bf16, f32])]
fn linear<T: Element>(x: In<T>, panels: In<T>, bias: Option<In<T>>, mut out: Out<T>) {
    let (depth, columns) = (panels.dims()[1], out.dims()[out.dims().len() - 1]);
    for (at, out) in out.iter_mut().enumerate() {
        let row = x[at / columns * depth..][..depth].iter().copied();
        *out = dot(row, &panels, bias.as_deref(), depth, at % columns);
    }
}

#[kernel(implements = crate::ops::packed::linear, tier = tuned, dtypes = [f16, bf16, f32])]
fn linear_tuned<T: GemmElement>(
    x: Widened<T>,
    panels: Widened<T>,
    bias: Option<Widened<T>>,
    out: Tiled<T>,
) -> Result<()> {
    let (out, dims, strides) =
        (out.tiles(), [panels.meta().numel() / PANEL, PANEL], [PANEL as isize, 1]);
    let mut copy;
    let lines = if Layout::RowMajor.packs(panels.dims(), panels.strides()) {
        panels.matrix(panels.origin(), dims, strides)
    } else {
        copy = Scratch::<T>::new(panels.meta().numel())?;
        panels.copy_to_slice(&mut copy)?;
        Matrix::new(&copy, 0, dims, strides)
    };
    let (rows, bias) =
        (Rows::new(&x, lines.dtype())?, bias.map(|it| it.cast_to_vec()).transpose()?);
    let (starts, right) = (rows.starts()?, Right::panels(lines, [panels.dims()[1], out.dims()[1]]));
    Product { bias: bias.as_deref(), ..rows.times(&starts, right) }.compute(out)
}
