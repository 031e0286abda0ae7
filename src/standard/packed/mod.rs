//! `linear` and `conv2d` with weights that a graph has packed once, and with what follows them fused in.

mod accuracy;
mod conv;
mod linear;
mod product;
mod rewrites;
mod winograd;

use opwright::cpu::parallel;
use opwright::kernel::Matrix;
use opwright::prelude::*;

/// The columns of a panel. It is one vector of AVX-512, and a whole number of any others.
const PANEL: usize = 16;

#[infer_meta(implements = crate::ops::packed::panels_meta)]
fn panels_meta(weight: &Meta) -> Result<Meta> {
    let [leading @ .., outputs, depth] = weight.dims() else {
        let cause = format!("expected shape [..., out, depth], found {:?}", weight.dims());
        return Err(Error::invalid_argument("weight", cause));
    };
    weight.with_dims(&[leading, &[outputs.div_ceil(PANEL), *depth, PANEL]].concat())
}

#[kernel(implements = crate::ops::packed::panels, dtypes = [f32])]
fn panels(weight: In<f32>, mut out: Out<f32>) {
    let &[.., outputs, depth] = weight.dims() else { return };
    let per_matrix = outputs.div_ceil(PANEL);
    parallel::for_each_rows(&mut out, depth * PANEL, depth * PANEL, |first, panels| {
        for (index, panel) in (first..).zip(panels.chunks_mut(depth * PANEL)) {
            let (matrix, row) = (index / per_matrix, index % per_matrix * PANEL);
            let dims = [depth, PANEL.min(outputs - row)];
            panel.fill(0.0);
            Matrix::new(&weight, (matrix * outputs + row) * depth, dims, [1, depth as isize])
                .copy_to(panel, PANEL);
        }
    });
}

/// What happens to a sum before it is stored. `residual` lies as the result does.
#[derive(Clone, Copy, Default)]
struct Epilogue<'a> {
    bias: Option<&'a [f32]>,
    residual: Option<&'a [f32]>,
    relu: bool,
}

impl Epilogue<'_> {
    /// For element `at` of the result, which is in column `column`.
    fn of_one(&self, sum: f32, at: usize, column: usize) -> f32 {
        let sum = sum
            + self.bias.map_or(0.0, |bias| bias[column])
            + self.residual.map_or(0.0, |residual| residual[at]);
        if self.relu && sum < 0.0 { 0.0 } else { sum }
    }
}
