//! Three kernels. Each runs on the host, and queues one command.

use std::iter::zip;

use opwright::prelude::*;
use opwright::shape::{Offsets, broadcast_strides};

use crate::Npu;
use crate::hardware::Region;

#[kernel(implements = opwright::ops::relu, place = npu, dtypes = [f32])]
fn relu(launch: Launch<Npu>, x: OnDevice<Strided<f32>>, out: OnDevice<ViewMut>) -> Result<()> {
    map(&launch, [&x], &out, |[x]| if x < 0.0 { 0.0 } else { x })
}

#[kernel(implements = opwright::ops::add, place = npu, dtypes = [f32])]
fn add(
    launch: Launch<Npu>,
    x: OnDevice<Strided<f32>>,
    y: OnDevice<Strided<f32>>,
    out: OnDevice<ViewMut>,
) -> Result<()> {
    map(&launch, [&x, &y], &out, |[x, y]| x + y)
}

#[kernel(implements = opwright::ops::conv2d, place = npu, dtypes = [f32])]
fn conv2d(
    launch: Launch<Npu>,
    x: OnDevice<ChannelsLast<f32>>,
    weight: OnDevice<ChannelsLast<f32>>,
    bias: Option<OnDevice<In<f32>>>,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    groups: i32,
    out: OnDevice<OutChannelsLast<f32>>,
) -> Result<()> {
    // The op's shape rule has checked all of these.
    let four = |dims: &[usize]| [dims[0], dims[1], dims[2], dims[3]];
    let pair = |values: &[i32]| [values[0] as usize, values[values.len() - 1] as usize];
    let convolution = Convolution {
        x: four(x.dims()),
        weight: four(weight.dims()),
        out: four(out.dims()),
        strides: pair(strides),
        padding: pair(padding),
        dilations: pair(dilations),
        groups: groups as usize,
    };
    let [x, weight, out] =
        [launch.span(&x), launch.span(&weight), launch.span(&out)].map(Region::from);
    let bias = bias.map(|bias| Region::from(launch.span(&bias)));
    launch.device().queue(launch.stream(), move || {
        let (x, weight, bias) = (x.read(), weight.read(), bias.map(|bias| bias.read()));
        out.write(|out| convolution.run(&x, &weight, bias.as_deref(), out));
    })
}

/// Queues `function` over inputs that broadcast to `out`.
fn map<const N: usize>(
    launch: &Launch<Npu>,
    inputs: [&OnDevice<Strided<f32>>; N],
    out: &OnDevice<ViewMut>,
    function: fn([f32; N]) -> f32,
) -> Result<()> {
    let dims = out.dims().to_vec();
    let mut sources = Vec::new();
    for input in inputs {
        let elements = launch.elements(input);
        let strides = broadcast_strides(input.dims(), elements.strides, &dims)?;
        sources.push((Region::from(elements.span), strides, elements.origin));
    }
    let out = launch.elements(out);
    let (target, strides, origin) = (Region::from(out.span), out.strides.to_vec(), out.origin);

    launch.device().queue(launch.stream(), move || {
        let mut readers: [_; N] = std::array::from_fn(|index| {
            let (region, strides, origin) = &sources[index];
            let values = region.read::<f32>();
            Offsets::new(&dims, strides, *origin).map(move |offset| values[offset])
        });
        target.write(|out| {
            for offset in Offsets::new(&dims, &strides, origin) {
                out[offset] = function(readers.each_mut().map(|it| it.next().unwrap_or_default()));
            }
        });
    })
}

/// Dims are N, C, H, W, and all three tensors lie channels-last.
struct Convolution {
    x: [usize; 4],
    weight: [usize; 4],
    out: [usize; 4],
    strides: [usize; 2],
    padding: [usize; 2],
    dilations: [usize; 2],
    groups: usize,
}

impl Convolution {
    fn run(&self, x: &[f32], weight: &[f32], bias: Option<&[f32]>, out: &mut [f32]) {
        let ([_, channels, height, width], [filters, depth, rows, columns]) = (self.x, self.weight);
        let [.., out_height, out_width] = self.out;
        for (pixel, sums) in out.chunks_mut(filters).enumerate() {
            let image = pixel / (out_height * out_width);
            let (out_row, out_column) = (pixel / out_width % out_height, pixel % out_width);
            for (filter, sum) in sums.iter_mut().enumerate() {
                let first_channel = filter / (filters / self.groups) * depth;
                *sum = bias.map_or(0.0, |bias| bias[filter]);
                for tap in 0..rows * columns {
                    let taps = &weight[(filter * rows * columns + tap) * depth..][..depth];
                    let row = self.source(0, out_row, tap / columns);
                    *sum += match row.zip(self.source(1, out_column, tap % columns)) {
                        Some((row, column)) => {
                            let source = (image * height + row) * width + column;
                            dot(&x[source * channels + first_channel..][..depth], taps)
                        }
                        // Padding is zero, and zero times a weight that is not finite is NaN.
                        None => taps.iter().map(|weight| weight * 0.0).sum(),
                    };
                }
            }
        }
    }

    /// The row or column that a tap reads, unless that is padding.
    fn source(&self, axis: usize, output: usize, tap: usize) -> Option<usize> {
        let padded = output * self.strides[axis] + tap * self.dilations[axis];
        padded.checked_sub(self.padding[axis]).filter(|&index| index < self.x[2 + axis])
    }
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    // Several sums at once, which the compiler can keep in one vector.
    let ((a_chunks, a_rest), (b_chunks, b_rest)) = (a.as_chunks::<16>(), b.as_chunks::<16>());
    let mut sums = [0.0; 16];
    for (a, b) in zip(a_chunks, b_chunks) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    zip(a_rest, b_rest).map(|(a, b)| a * b).chain(sums).sum()
}
