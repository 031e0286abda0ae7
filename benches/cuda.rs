//! Times ops on a GPU, for `cuda_torch.py` to set beside PyTorch. It takes a place, `cuda:0` by default,
//! and prints a line for each: its name, the seconds of a call, and the bytes that it reads and writes.

use std::time::Instant;

use opwright::prelude::*;
use opwright::{device, ops};

const IMAGES: [i64; 4] = [128, 64, 112, 112];
const ROWS: [i64; 2] = [16384, 4096];

fn main() -> Result<()> {
    // `cargo bench` passes `--bench`.
    let place = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let place: Place = place.as_deref().unwrap_or("cuda:0").parse()?;
    let random = |dims: &[i64]| ops::normal::with().place(place).call(dims);
    let (x, y, row, images) =
        (random(&ROWS)?, random(&ROWS)?, random(&ROWS[1..])?, random(&IMAGES)?);
    let (halves, square, one) = (x.to_dtype(DType::F16)?, random(&[4096, 4096])?, random(&[1])?);

    time("copy", [&x], |[x]| x.copy())?;
    time("relu", [&x], |[x]| ops::relu(x))?;
    time("relu_f16", [&halves], |[x]| ops::relu(x))?;
    time("add_row", [&x, &row], |[x, row]| ops::add(x, row))?;
    time("swiglu", [&x, &y], |[x, y]| ops::swiglu(x, y))?;
    time("cast_f16", [&images], |[x]| x.to_dtype(DType::F16))?;
    time("to_nhwc", [&images], |[x]| x.to_layout(Layout::ChannelsLast))?;
    time("to_nhwc_f16", [&images], |[x]| x.convert(DType::F16, Layout::ChannelsLast))?;
    time("transpose", [&x], |[x]| x.t()?.contiguous())?;
    time("sum", [&x], |[x]| ops::sum(x))?;
    time("softmax", [&x], |[x]| ops::softmax(x))?;
    time("layer_norm", [&x, &row], |[x, row]| ops::layer_norm(x, Some(row), Some(row)))?;
    time("matmul", [&square], |[x]| ops::matmul(x, x))?;
    time("add_scalar", [&one], |[x]| ops::add(x, x))
}

/// The median of five rounds, each of which queues for about a tenth of a second and then waits.
fn time<const N: usize>(
    name: &str,
    inputs: [&Tensor; N],
    call: impl Fn([&Tensor; N]) -> Result<Tensor>,
) -> Result<()> {
    let round = |calls: u32| {
        let start = Instant::now();
        (0..calls).try_for_each(|_| call(inputs).map(drop))?;
        device::synchronize(inputs[0].place()?)?;
        Ok(start.elapsed().as_secs_f64() / f64::from(calls))
    };
    let output = call(inputs)?;
    let bytes: usize = inputs.iter().chain([&&output]).map(|it| it.meta().byte_size()).sum();
    round(1)?;
    let calls = (0.1 / round(2)?).ceil() as u32;
    let mut rounds = (0..5).map(|_| round(calls)).collect::<Result<Vec<_>>>()?;
    rounds.sort_by(f64::total_cmp);
    println!("{name} {:e} {bytes}", rounds[2]);
    Ok(())
}
