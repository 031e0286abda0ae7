//! Whole eager calls through the public API. Each allocates and drops its result.

mod support;

use criterion::{Criterion, criterion_group, criterion_main};
use opwright::ops;
use opwright::prelude::*;
use opwright::quantized::Format;

use support::{random, time};

const IMAGES: [i64; 4] = [32, 64, 112, 112];
const ROWS: [i64; 2] = [4096, 1024];

fn transforms(criterion: &mut Criterion) {
    let images = || random(&IMAGES);
    time(criterion, "cast_f16", images, |x| ops::cast(x, DType::F16));
    time(criterion, "cast_bf16", images, |x| ops::cast(x, DType::BF16));
    time(criterion, "to_nhwc", images, |x| x.to_layout(Layout::ChannelsLast));
    time(criterion, "to_nhwc_f16", images, |x| x.convert(DType::F16, Layout::ChannelsLast));
    time(criterion, "transpose", || random(&[4096, 4096]), |x| x.t()?.contiguous());
}

fn kernels(criterion: &mut Criterion) {
    let two = |dims: &'static [i64]| move || (random(dims), random(dims));
    time(criterion, "add_scalar", two(&[1]), |(x, y)| ops::add(x, y));
    time(criterion, "matmul_1024", two(&[1024, 1024]), |(x, y)| ops::matmul(x, y));
    time(criterion, "swiglu", two(&ROWS), |(x, y)| ops::swiglu(x, y));
    time(criterion, "softmax", || random(&ROWS), ops::softmax);
    let with_parameters = || (random(&ROWS), random(&ROWS[1..]), random(&ROWS[1..]));
    time(criterion, "layer_norm", with_parameters, |(x, weight, bias)| {
        ops::layer_norm(x, Some(weight), Some(bias))
    });
    time(criterion, "add_row", || (random(&ROWS), random(&ROWS[1..])), |(x, row)| ops::add(x, row));
    time(
        criterion,
        "add_column",
        || (random(&ROWS), random(&[ROWS[0], 1])),
        |(x, column)| ops::add(x, column),
    );
}

/// A layer's time by its rows, for each dtype of its weight.
fn few_rows(criterion: &mut Criterion) {
    for dtype in [DType::F32, DType::BF16, DType::F16] {
        for rows in [1, 2, 4, 5, 8, 16, 24, 25, 64] {
            let weight = || random(&[1024, 1024]).to_dtype(dtype).expect("a cast is valid");
            let inputs = || (random(&[rows, 1024]), weight());
            time(criterion, &format!("linear_{dtype}_{rows}"), inputs, |(x, weight)| {
                ops::linear(x, weight, None)
            });
        }
    }
}

/// One row times a weight in each format, by its integer form and by its function.
fn formats(criterion: &mut Criterion) {
    const SIDE: usize = 4096;
    let x = || random(&[1, SIDE as i64]);
    let dense = || (x(), random(&[SIDE as i64; 2]).to_dtype(DType::BF16).expect("a cast is valid"));
    time(criterion, "format_bf16", dense, |(x, weight)| ops::linear(x, weight, None));
    for format in Format::all() {
        let row = SIDE / format.block_elements() * format.block_bytes();
        // Any two of these bytes are an ordinary float16.
        let bytes = || (0..SIDE * row).map(|at| 0x20 + (at % 23) as u8).collect();
        let inputs = || (x(), Tensor::from_vec(bytes(), &[SIDE, row]).expect("the shape is valid"));
        for (way, exact) in [("integers", false), ("function", true)] {
            time(criterion, &format!("format_{}_{way}", format.name()), inputs, |(x, weight)| {
                ops::quantized_linear::with().exact(exact).call(x, weight, None, format.name())
            });
        }
    }
}

/// On 8 elements, nearly all of the time is the call's own.
fn small_calls(criterion: &mut Criterion) {
    let one = || random(&[8]);
    let two = |dtype| move || [one(), one()].map(|x| x.to_dtype(dtype).expect("a cast is valid"));
    time(criterion, "small_add", two(DType::F32), |[x, y]| ops::add(x, y));
    time(criterion, "small_add_number", one, |x| x + 1.0);
    time(criterion, "small_add_bf16", two(DType::BF16), |[x, y]| ops::add(x, y));
    time(criterion, "small_add_in_place", two(DType::F32), |[x, y]| ops::add_(x, y));
    time(criterion, "small_sum", one, ops::sum);
    time(criterion, "small_softmax", one, ops::softmax);
    let row = || (random(&[2, 8]), Tensor::ones(&[1], DType::I64).expect("the shape is valid"));
    time(criterion, "small_general_kernel", row, |(table, id)| ops::embedding(id, table));
}

fn models(criterion: &mut Criterion) {
    for id in ["resnet18", "resnet50"] {
        time(criterion, id, || support::resnet(id), |(model, image)| model.forward(image));
    }
    time(criterion, "minilm", support::minilm, |(model, [ids, mask])| model.forward(ids, mask));
}

criterion_group!(benches, transforms, kernels, few_rows, formats, small_calls, models);
criterion_main!(benches);
