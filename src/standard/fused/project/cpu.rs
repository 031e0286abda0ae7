//! The fused products of few rows, on the CPU. All the weights of a call are one parallel loop, since with a small model
//! the threads spend as long on meeting as on a product.

use std::iter::zip;
use std::ops::Range;

use opwright::cpu::parallel::{self, Tile};
use opwright::cpu::simd::vectorize;
use opwright::cpu::sum_of;
use opwright::kernel::{BLOCK_COLUMNS, Matrix};
use opwright::memory::Scratch;
use opwright::prelude::*;
use opwright::quantized::Strip;

use super::format_of;
use crate::standard::elementwise::activation::swiglu;
use crate::standard::quantized::FEW_ROWS;
use crate::standard::quantized::product::Multiplier;
use crate::standard::shared::gemm::{Held, Left, PANEL, Product, Right, Run, work};

const TASKS_PER_THREAD: usize = 8;

#[kernel(implements = crate::ops::fused::project, tier = tuned, dtypes = [f32])]
fn project(
    x: In<f32>,
    gain: Option<View>,
    weights: Vec<View>,
    biases: Option<Vec<In<f32>>>,
    residual: Option<In<f32>>,
    formats: Vec<&str>,
    normalizes: bool,
    epsilon: f64,
    exact: bool,
    mut out: Vec<Out<f32>>,
) -> Result<()> {
    let x = normalized(&x, gain, normalizes.then_some(epsilon))?;
    let factors = Factors::new(&x, &weights, biases, &formats, exact)?;
    let width = factors.task_width(out.iter().map(|out| out.len()).sum());
    let tasks =
        out.iter_mut().enumerate().filter(|it| !it.1.is_empty()).flat_map(|(number, out)| {
            let columns = out.len() / factors.rows;
            parallel::tiles(out, columns, [factors.rows, width])
                .map(move |tile| (number, columns, tile))
        });
    parallel::try_for_each(tasks, factors.work, |(): &mut (), (number, len, mut tile)| {
        let (mut sums, first) = (Sums::default(), tile.columns().start);
        for columns in strips(tile.columns()) {
            factors.multiply(number, columns.clone(), &mut sums)?;
            for (row, sums) in zip(tile.rows(), &sums.0) {
                let out = &mut tile.row_mut(row)[columns.start - first..][..columns.len()];
                out.copy_from_slice(&sums[..columns.len()]);
                let residual =
                    residual.as_deref().map_or(&[][..], |it| &it[row * len + columns.start..]);
                zip(out, residual).for_each(|(out, residual)| *out += residual);
            }
        }
        Ok(())
    })
}

#[kernel(implements = crate::ops::fused::project_gated, tier = tuned, dtypes = [f32])]
fn project_gated(
    x: In<f32>,
    gain: Option<View>,
    weights: Vec<View>,
    biases: Option<Vec<In<f32>>>,
    formats: Vec<&str>,
    normalizes: bool,
    epsilon: f64,
    exact: bool,
    mut out: Out<f32>,
) -> Result<()> {
    let x = normalized(&x, gain, normalizes.then_some(epsilon))?;
    let factors = Factors::new(&x, &weights, biases, &formats, exact)?;
    let (columns, width) = (out.len() / factors.rows, factors.task_width(out.len()));
    let tasks = parallel::tiles(&mut out, columns, [factors.rows, width]);
    parallel::try_for_each(tasks, factors.work, |(): &mut (), mut tile| {
        let (mut sums, first) = (Sums::default(), tile.columns().start);
        // Each weight is read in one run, which prefetching follows better than two that take turns.
        for number in 0..2 {
            for columns in strips(tile.columns()) {
                factors.multiply(number, columns.clone(), &mut sums)?;
                for (row, sums) in zip(tile.rows(), &sums.0) {
                    let out = &mut tile.row_mut(row)[columns.start - first..][..columns.len()];
                    match number {
                        0 => out.copy_from_slice(&sums[..columns.len()]),
                        _ => vectorize(
                            #[inline(always)]
                            || zip(out, sums).for_each(|(gate, &up)| *gate = swiglu(*gate, up)),
                        ),
                    }
                }
            }
        }
        Ok(())
    })
}

/// The rows of `x` after the norm and the gain.
struct Normalized<'a> {
    values: Held<'a, f32>,
    rows: usize,
    depth: usize,
}

fn normalized<'a>(
    x: &'a In<'_, f32>,
    gain: Option<View>,
    epsilon: Option<f64>,
) -> Result<Normalized<'a>> {
    let (&depth, leading) = x.dims().split_last().expect("the rule has checked the rank");
    let rows = leading.iter().product();
    if depth == 0 || gain.is_none() && epsilon.is_none() {
        return Ok(Normalized { values: Held::Borrowed(x), rows, depth });
    }
    let (mut values, mut gains) = (Scratch::new(x.len())?, Scratch::new(depth)?);
    match gain {
        Some(gain) => gain.copy_to_slice(&mut gains)?,
        None => gains.fill(1.0),
    }
    vectorize(
        #[inline(always)]
        || {
            for (row, out) in zip(x.chunks(depth), values.chunks_mut(depth)) {
                let scale = epsilon
                    .map_or(1.0, |it| (sum_of(row, |x| x * x) / depth as f64 + it).sqrt().recip());
                zip(out, zip(row, &*gains))
                    .for_each(|(out, (x, gain))| *out = x * scale as f32 * gain);
            }
        },
    );
    Ok(Normalized { values: Held::Copied(values), rows, depth })
}

/// The products with one strip of a weight, for each row.
#[repr(align(64))]
struct Sums([[f32; BLOCK_COLUMNS]; FEW_ROWS]);

impl Default for Sums {
    fn default() -> Self {
        Self([[0.0; BLOCK_COLUMNS]; FEW_ROWS])
    }
}

fn strips(columns: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    columns
        .clone()
        .step_by(BLOCK_COLUMNS)
        .map(move |first| first..columns.end.min(first + BLOCK_COLUMNS))
}

enum Weight<'a> {
    /// Its transpose.
    Dense(Matrix<'a>),
    Quantized {
        bytes: Held<'a, u8>,
        row_bytes: usize,
        multiplier: usize,
    },
}

/// The operands of a call.
struct Factors<'a> {
    x: &'a [f32],
    rows: usize,
    depth: usize,
    weights: Vec<Weight<'a>>,
    /// One for each format, so that `x` is rounded once for all its weights.
    multipliers: Vec<Multiplier<'a>>,
    biases: Option<Vec<In<'a, f32>>>,
    work: usize,
}

impl<'a> Factors<'a> {
    fn new(
        x: &'a Normalized<'_>,
        weights: &[View<'a>],
        biases: Option<Vec<In<'a, f32>>>,
        formats: &[&str],
        exact: bool,
    ) -> Result<Self> {
        let (&Normalized { ref values, rows, depth }, mut multipliers) =
            (x, Vec::<Multiplier>::new());
        let columns = weights.iter().map(|weight| weight.dims()[0]).sum();
        let weight = |(weight, format): (&View<'a>, &&str)| {
            let (dims, strides) = (weight.dims(), weight.strides());
            let Some(format) = format_of(format)? else {
                return Ok(Weight::Dense(weight.matrix(
                    weight.origin(),
                    [dims[1], dims[0]],
                    [strides[1], strides[0]],
                )));
            };
            let multiplier =
                multipliers.iter().position(|it| it.format == format).unwrap_or(multipliers.len());
            if multiplier == multipliers.len() {
                multipliers.push(Multiplier::new(format, values, depth, exact)?);
            }
            Ok(Weight::Quantized { bytes: Held::packed(weight)?, row_bytes: dims[1], multiplier })
        };
        let weights = zip(weights, formats).map(weight).collect::<Result<_>>()?;
        Ok(Self {
            x: values,
            rows,
            depth,
            weights,
            multipliers,
            biases,
            work: 2 * work(rows, depth, columns),
        })
    }

    /// The columns of a task, if the results have `len` elements.
    fn task_width(&self, len: usize) -> usize {
        (len / self.rows).div_ceil(TASKS_PER_THREAD * parallel::threads()).next_multiple_of(PANEL)
    }

    /// Computes a strip of the result for weight `number`, with its bias.
    fn multiply(&self, number: usize, columns: Range<usize>, sums: &mut Sums) -> Result<()> {
        let Self { x, rows, depth, .. } = *self;
        let all = sums.0[..rows].as_flattened_mut();
        match &self.weights[number] {
            &Weight::Dense(matrix) => {
                let starts: [_; FEW_ROWS] = std::array::from_fn(|row| row * depth);
                let tile = Tile::new(all, BLOCK_COLUMNS, 0..rows, columns.clone());
                Product::new(
                    &Left::of(x),
                    &starts[..rows],
                    &[Run { offset: 0, len: depth }],
                    Right::Matrix(matrix),
                )
                .write_to(tile)?;
            }
            Weight::Quantized { bytes, row_bytes, multiplier } => {
                let strip = Strip::new(bytes, *row_bytes, columns.clone())?;
                self.multipliers[*multiplier].multiply(&strip, 0..rows, all)?;
            }
        }
        if let Some(biases) = &self.biases {
            for sums in &mut sums.0[..rows] {
                zip(sums, &biases[number][columns.clone()]).for_each(|(sum, bias)| *sum += bias);
            }
        }
        Ok(())
    }
}
