//! `linear` and `conv2d` with weights that a graph has packed once.

mod conv;
mod linear;
mod rewrites;
mod winograd;

use opwright::cpu::parallel;
use opwright::kernel::Matrix;
use opwright::prelude::*;

use crate::standard::matmul;
use crate::standard::shared::gemm::PANEL;

#[infer_meta(implements = crate::ops::packed::panels_meta)]
fn panels_meta(weight: &Meta) -> Result<Meta> {
    let [leading @ .., outputs, depth] = weight.dims() else {
        let cause = format!("expected shape [..., out, depth], found {:?}", weight.dims());
        return Err(Error::invalid_argument("weight", cause));
    };
    weight.with_dims(&[leading, &[outputs.div_ceil(PANEL), *depth, PANEL]].concat())
}

#[kernel(implements = crate::ops::packed::panels, dtypes = [f16, bf16, f32])]
fn panels<T: Element>(weight: In<T>, mut out: Out<T>) {
    let &[.., outputs, depth] = weight.dims() else { return };
    let per_matrix = outputs.div_ceil(PANEL);
    parallel::for_each_rows(&mut out, depth * PANEL, depth * PANEL, |first, panels| {
        for (index, panel) in (first..).zip(panels.chunks_mut(depth * PANEL)) {
            let (matrix, row) = (index / per_matrix, index % per_matrix * PANEL);
            let dims = [depth, PANEL.min(outputs - row)];
            panel.fill(T::default());
            Matrix::new(&weight, (matrix * outputs + row) * depth, dims, [1, depth as isize])
                .copy_to(panel, PANEL);
        }
    });
}

/// The definition: `values` times column `column` of the panels, plus that column's `bias`.
fn dot<T: Element>(
    values: impl Iterator<Item = T>,
    panels: &[T],
    bias: Option<&[T]>,
    depth: usize,
    column: usize,
) -> T {
    let weight = |step: usize| panels[(column / PANEL * depth + step) * PANEL + column % PANEL];
    let sum = matmul::dot(values.enumerate().map(|(step, value)| (value, weight(step))));
    T::narrow(bias.map_or(sum, |bias| sum + bias[column].widen()))
}
