//! Times ops and whole models on a GPU, for `cuda_torch.py` to set beside PyTorch. It takes a place, `cuda:0` by
//! default, and prints a line of JSON for each. With `--small` it only shows that all of them run.

use std::time::Instant;

use opwright::prelude::*;
use opwright::{device, graph, ops};
use opwright_models::workloads::{self, Scale, Workload};
use serde_json::json;

struct Bench {
    scale: Scale,
    place: Place,
}

fn main() -> Result<()> {
    // `cargo bench` passes `--bench`.
    let (flags, places): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|it| it.starts_with('-'));
    let scale = if flags.iter().any(|flag| flag == "--small") { Scale::Small } else { Scale::Full };
    let bench = Bench { scale, place: places.first().map_or("cuda:0", String::as_str).parse()? };
    bench.ops()?;
    workloads::ALL
        .iter()
        .try_for_each(|(name, build)| bench.model(name, build(scale, bench.place)?))
}

impl Bench {
    fn ops(&self) -> Result<()> {
        let (rows, images) =
            self.scale.pick(([16384, 4096], [128, 64, 112, 112]), ([32, 16], [2, 4, 4, 4]));
        let random = |dims: &[i64]| ops::normal::with().place(self.place).call(dims);
        let (x, y, row, images) =
            (random(&rows)?, random(&rows)?, random(&rows[1..])?, random(&images)?);
        let (halves, square, one) =
            (x.to_dtype(DType::F16)?, random(&[rows[1]; 2])?, random(&[1])?);

        self.op("copy", [&x], |[x]| x.copy())?;
        self.op("relu", [&x], |[x]| ops::relu(x))?;
        self.op("relu_f16", [&halves], |[x]| ops::relu(x))?;
        self.op("add_row", [&x, &row], |[x, row]| ops::add(x, row))?;
        self.op("swiglu", [&x, &y], |[x, y]| ops::swiglu(x, y))?;
        self.op("cast_f16", [&images], |[x]| x.to_dtype(DType::F16))?;
        self.op("to_nhwc", [&images], |[x]| x.to_layout(Layout::ChannelsLast))?;
        self.op("to_nhwc_f16", [&images], |[x]| x.convert(DType::F16, Layout::ChannelsLast))?;
        self.op("transpose", [&x], |[x]| x.t()?.contiguous())?;
        self.op("sum", [&x], |[x]| ops::sum(x))?;
        self.op("softmax", [&x], |[x]| ops::softmax(x))?;
        self.op("layer_norm", [&x, &row], |[x, row]| ops::layer_norm(x, Some(row), Some(row)))?;
        self.op("matmul", [&square], |[x]| ops::matmul(x, x))?;
        self.op("add_scalar", [&one], |[x]| ops::add(x, x))
    }

    /// Prints the seconds of a call, and the bytes that it reads and writes.
    fn op<const N: usize>(
        &self,
        name: &str,
        inputs: [&Tensor; N],
        call: impl Fn([&Tensor; N]) -> Result<Tensor>,
    ) -> Result<()> {
        let output = call(inputs)?;
        let bytes: usize = inputs.iter().chain([&&output]).map(|it| it.meta().byte_size()).sum();
        println!(
            "{}",
            json!({"name": name, "eager": self.seconds(|| call(inputs))?, "bytes": bytes})
        );
        Ok(())
    }

    /// Prints the seconds of a call, eager and compiled, and the number of the model's weights.
    fn model(&self, name: &str, Workload { weights, inputs, call }: Workload) -> Result<()> {
        let (eager, compiled) = (self.seconds(|| call(&inputs))?, graph::compile(&call));
        let result = compiled.run(&inputs)?.to_dtype(DType::F64)?.to_vec::<f64>()?;
        if !result.iter().all(|value| value.is_finite()) {
            return Err(Error::invalid(format!("{name} has a result that is not finite")));
        }
        let compiled = self.seconds(|| compiled.run(&inputs))?;
        println!(
            "{}",
            json!({"name": name, "eager": eager, "compiled": compiled, "weights": weights})
        );
        Ok(())
    }

    /// The median of five rounds, each of which queues for about a tenth of a second and then waits.
    fn seconds(&self, call: impl Fn() -> Result<Tensor>) -> Result<f64> {
        let round = |calls: u32| {
            let start = Instant::now();
            (0..calls).try_for_each(|_| call().map(drop))?;
            device::synchronize(self.place)?;
            Ok(start.elapsed().as_secs_f64() / f64::from(calls))
        };
        let first = round(1)?;
        if self.scale == Scale::Small {
            return Ok(first);
        }
        let calls = (0.1 / round(2)?).ceil() as u32;
        let mut rounds = (0..5).map(|_| round(calls)).collect::<Result<Vec<_>>>()?;
        rounds.sort_by(f64::total_cmp);
        Ok(rounds[2])
    }
}
