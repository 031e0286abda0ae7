//! `packed::linear`.

use opwright::memory::Scratch;
use opwright::prelude::*;

use super::product::{Product, dot};
use super::{Epilogue, PANEL};
use crate::standard::shared::check_dims;
use crate::standard::shared::gemm::Run;

#[infer_meta(implements = crate::ops::packed::linear_meta)]
fn linear_meta(
    x: &Meta,
    panels: &Meta,
    bias: Option<&Meta>,
    residual: Option<&Meta>,
    outputs: i64,
) -> Result<Meta> {
    ensure!(outputs >= 0, "outputs", "expected at least 0, found {outputs}");
    let (outputs, depth) = (outputs as usize, x.dims().last().copied().unwrap_or(0));
    ensure!(depth > 0, "x", "expected a last axis that is not empty, found shape {:?}", x.dims());
    let out = x.with_dim(x.rank() - 1, outputs)?;
    check_dims("panels", Some(panels), &[outputs.div_ceil(PANEL), depth, PANEL])?;
    check_dims("bias", bias, &[outputs])?;
    check_dims("residual", residual, out.dims()).map(|()| out)
}

#[kernel(implements = crate::ops::packed::linear, dtypes = [f32])]
fn linear(
    x: In<f32>,
    panels: In<f32>,
    bias: Option<In<f32>>,
    residual: Option<In<f32>>,
    relu: bool,
    mut out: Out<f32>,
) {
    let epilogue = Epilogue { bias: bias.as_deref(), residual: residual.as_deref(), relu };
    let (depth, columns) = (panels.dims()[1], out.dims()[out.dims().len() - 1]);
    for (at, out) in out.iter_mut().enumerate() {
        let row = x[at / columns * depth..][..depth].iter().copied();
        *out = epilogue.of_one(dot(row, &panels, depth, at % columns), at, at % columns);
    }
}

#[kernel(implements = crate::ops::packed::linear, tier = tuned, dtypes = [f32])]
fn linear_tuned(
    x: In<f32>,
    panels: In<f32>,
    bias: Option<In<f32>>,
    residual: Option<In<f32>>,
    relu: bool,
    mut out: Out<f32>,
) -> Result<()> {
    let depth = panels.dims()[1];
    let starts = Scratch::collect((0..x.len()).step_by(depth))?;
    let (runs, panels) = (&[Run { offset: 0, len: depth }], panels.as_chunks().0);
    let epilogue = Epilogue { bias: bias.as_deref(), residual: residual.as_deref(), relu };
    Product { left: &x, runs, panels, depth }.compute(&starts, epilogue, &mut out);
    Ok(())
}
