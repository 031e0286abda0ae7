//! Launches the products of few rows, for weights in any format. `project.cuh` has their schedule.

use std::fmt::Write;

use opwright::cuda::{Argument, Cuda, Grid, Null, Parameters};
use opwright::kernel::DeviceTensor;
use opwright::prelude::*;
use opwright::quantized::Format;

use super::source::{Sources, print_format};
use crate::standard::shared::cuda::contiguous;

const THREADS: usize = 128;

/// The most floats of `x` that a thread block holds for a quantised weight.
const MOST_STAGED: usize = 10 << 10;

/// One weight of a launch. All tensors but the weight are contiguous, and have the dtype of `x`.
pub(crate) struct Projection<'a> {
    pub(crate) weight: &'a DeviceTensor<'a>,
    pub(crate) format: Option<&'static Format>,
    pub(crate) bias: Option<&'a DeviceTensor<'a>>,
    pub(crate) out: &'a DeviceTensor<'a>,
}

/// One launch: `x`, perhaps through an RMS norm, times some weights.
pub(crate) struct Project<'a> {
    /// It has at most [`FEW_ROWS`](super::FEW_ROWS).
    pub(crate) x: &'a DeviceTensor<'a>,
    pub(crate) gain: Option<&'a DeviceTensor<'a>>,
    pub(crate) epsilon: Option<f64>,
    pub(crate) projections: &'a [Projection<'a>],
    /// What is added to each result.
    pub(crate) residual: Option<&'a DeviceTensor<'a>>,
    /// Whether there are two weights, whose results give one through `swiglu`.
    pub(crate) is_gated: bool,
}

/// All that the text of a kernel depends on, beside the dtypes.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Kernel {
    rows: usize,
    staged: usize,
    is_gated: bool,
    /// The name of each weight's format, and the size of its teams.
    weights: Vec<(Option<&'static str>, usize)>,
}

static SOURCES: Sources<Kernel> = Sources::new();

impl Project<'_> {
    pub(crate) fn queue(&self, launch: &Launch<Cuda>) -> Result<()> {
        let (&depth, leading) = self.x.dims().split_last().expect("the rule has checked the rank");
        let (rows, dtype) = (leading.iter().product::<usize>(), self.x.meta().dtype());
        let kernel = self.kernel(rows.next_power_of_two(), depth);

        let gain = self.gain.map(|gain| contiguous(launch, gain)).transpose()?;
        let weights = self.projections.iter().map(|it| contiguous(launch, it.weight));
        let weights = weights.collect::<Result<Vec<_>>>()?;
        let outputs: Vec<_> = weights.iter().map(|weight| weight.dims()[0]).collect();
        let biases: Vec<_> = self.projections.iter().map(|it| OrNull(it.bias, dtype)).collect();
        let (gain, residual) = (OrNull(gain.as_ref(), dtype), OrNull(self.residual, dtype));
        let (normalizes, epsilon) = (self.epsilon.is_some(), self.epsilon.unwrap_or(0.0) as f32);
        let mut arguments: Vec<&dyn Argument> =
            vec![self.x, &gain, &rows, &depth, &normalizes, &epsilon, &residual];
        for (number, projection) in self.projections.iter().enumerate() {
            arguments.extend([
                &weights[number] as &dyn Argument,
                &biases[number],
                &outputs[number],
                projection.out,
            ]);
        }

        let blocks = std::iter::zip(&outputs, &kernel.weights)
            .map(|(outputs, it)| (outputs * it.1).div_ceil(THREADS));
        let blocks = blocks.take(if self.is_gated { 1 } else { outputs.len() }).sum();
        let grid =
            Grid { shared_bytes: kernel.staged * size_of::<f32>(), ..Grid::new(blocks, THREADS) };
        let source = SOURCES.get(kernel.clone(), |text| kernel.print(text))?;
        launch.run(source, "project", grid, &arguments)
    }

    fn kernel(&self, rows: usize, depth: usize) -> Kernel {
        let team = |projection: &Projection<'_>| {
            let (threads, most) = match projection.format {
                Some(format) => (depth / format.block_elements().max(128), 32),
                None => (depth * projection.weight.meta().dtype().size() / 64, THREADS),
            };
            threads.next_power_of_two().min(most)
        };
        let weights = self.projections.iter().map(|it| {
            (
                it.format.map(Format::name),
                team(if self.is_gated { &self.projections[0] } else { it }),
            )
        });
        let elements = self.projections.iter().filter_map(|it| Some(it.format?.block_elements()));
        let staged =
            elements.map(|elements| rows * (depth / elements).max(1) * (elements + 1)).max();
        Kernel {
            rows,
            staged: staged.unwrap_or(0).min(MOST_STAGED),
            is_gated: self.is_gated,
            weights: weights.collect(),
        }
    }
}

impl Kernel {
    fn print(&self, text: &mut String) -> Result<()> {
        let Self { rows, staged, .. } = self;
        let (mut types, mut parameters, mut body) = (String::new(), String::new(), String::new());
        for (n, &(format, team)) in self.weights.iter().enumerate() {
            // Weights of one format share its struct.
            let first = self.weights.iter().position(|it| it.0 == format).unwrap_or(n);
            let name = format.map_or("Dense".to_owned(), |_| format!("Format{first}"));
            if let Some(format) = format.filter(|_| first == n) {
                print_format(text, &name, Format::named(format)?)?;
            }
            let _ = write!(types, ", class W{n}");
            let _ = write!(
                parameters,
                ", const W{n}* weight{n}, const T* bias{n}, i64 outputs{n}, T* out{n}"
            );
            let _ = writeln!(
                body,
                "    const Projection<{rows}, {team}, {name}, {staged}, W{n}, T> p{n}{{weight{n}, bias{n}, outputs{n}, out{n}}};"
            );
        }
        let call = match self.is_gated {
            true => "p0.gate(in, p1)".to_owned(),
            false => (0..self.weights.len()).fold("blockIdx.x".to_owned(), |block, n| {
                format!("p{n}.project(in, residual, {block})")
            }),
        };
        let _ = writeln!(
            text,
            "template <class T, class Gain{types}>\n\
             void project(const T* x, const Gain* gain, i64 rows, i64 depth, bool normalizes, f32 epsilon, \
             [[maybe_unused]] const T* residual{parameters}) {{\n    \
             const Input<T, Gain> in{{x, gain, rows, depth, normalizes, epsilon}};\n{body}    {call};\n}}"
        );
        Ok(())
    }
}

/// An input, or else a null pointer to this dtype.
struct OrNull<'a>(Option<&'a DeviceTensor<'a>>, DType);

impl Argument for OrNull<'_> {
    fn push_to(&self, parameters: &mut Parameters) -> Result<()> {
        match self.0 {
            Some(tensor) => tensor.push_to(parameters),
            None => Null::Input(self.1).push_to(parameters),
        }
    }
}
