//! The test that `#[weight_format]` generates. It holds every kernel of a format to plain calls of its function.

use std::iter::zip;

use opwright::cpu::parallel::with_tiny_tasks;
use opwright::{DType, Place, Policy, Result, Tensor, graph, ops, random};

use super::Format;

/// Rows of the weight, blocks in a row, and rows of `x`. They reach the ends of panels and strips, each kernel for a few
/// rows, and a depth that is decoded in parts.
const SIZES: [[usize; 3]; 6] =
    [[1, 1, 1], [83, 3, 1], [16, 2, 2], [21, 1, 4], [5, 19, 7], [70, 2, 11]];

/// Tests the format of this name, on the CPU and on each device that is present. `#[weight_format]` calls this from a test.
///
/// On blocks of random bytes, `dequantize` and `quantized_embedding` must give exactly what the function gives, and
/// `quantized_linear` its product, eagerly and in a graph. An integer form must give that product too.
///
/// # Panics
/// If any of them does not.
#[track_caller]
pub fn check(name: &str) {
    let run = || {
        let format = Format::named(name)?;
        for place in opwright::testing::places()? {
            for (seed, sizes) in zip(0.., SIZES) {
                let case = random::with_seed(seed, || Case::new(format, place, sizes))?;
                Policy::PERMISSIVE.scope(|| with_tiny_tasks(|| case.check()))?;
            }
        }
        Ok::<_, Box<dyn std::error::Error>>(())
    };
    if let Err(error) = run() {
        panic!("format `{name}`: {error}");
    }
}

struct Case {
    format: &'static Format,
    place: Place,
    weight: Tensor,
    elements: Vec<f32>,
    /// Each 16 of its elements are whole numbers up to 127, which is among them. So rounding it to 8 bits changes nothing.
    x: Tensor,
}

impl Case {
    fn new(
        format: &'static Format,
        place: Place,
        [outputs, blocks, rows]: [usize; 3],
    ) -> Result<Self> {
        let bytes =
            (0..outputs * blocks).map(|_| tame_block(format)).collect::<Result<Vec<_>>>()?.concat();
        let depth = blocks * format.block_elements();
        let mut x = whole_numbers(rows * depth, -127.0, 128.0)?.to_vec::<f32>()?;
        x.iter_mut().skip(3).step_by(16).for_each(|it| *it = 127f32.copysign(*it));
        Ok(Self {
            format,
            place,
            elements: format.decode_plainly(&bytes).collect(),
            weight: Tensor::from_vec(bytes, &[outputs, blocks * format.block_bytes()])?
                .to(place)?,
            x: Tensor::from_vec(x, &[rows, depth])?.to(place)?,
        })
    }

    fn check(&self) -> Result<()> {
        let (name, depth) = (self.format.name(), self.x.dim(1)?);
        let decoded = self.elements.iter().map(|&element| (element.into(), 0.0));
        self.compare("`dequantize`", &ops::dequantize(&self.weight, name)?, decoded.clone())?;
        let ids = Tensor::from_vec(vec![self.weight.dim(0)? as i64 - 1], &[1])?.to(self.place)?;
        let last = ops::quantized_embedding(&ids, &self.weight, name)?;
        self.compare("`quantized_embedding`", &last, decoded.skip(self.elements.len() - depth))?;

        let x = self.x.to(Place::Cpu)?.to_vec::<f32>()?;
        let products = x
            .chunks(depth)
            .flat_map(|x| self.elements.chunks(depth).map(move |row| product(x, row)));
        for (exact, what) in
            [(true, "`quantized_linear` with `exact`"), (false, "`quantized_linear`")]
        {
            let linear = |x: &Tensor| {
                ops::quantized_linear::with().exact(exact).call(x, &self.weight, None, name)
            };
            self.compare(what, &linear(&self.x)?, products.clone())?;
            self.compare(
                &format!("compiled {what}"),
                &graph::compile(linear).run(&self.x)?,
                products.clone(),
            )?;
        }
        Ok(())
    }

    /// `expected` has each element with the error that it may have.
    fn compare(
        &self,
        what: &str,
        found: &Tensor,
        expected: impl Iterator<Item = (f64, f64)>,
    ) -> Result<()> {
        let mut pairs = zip(found.to(Place::Cpu)?.to_vec::<f32>()?, expected).enumerate();
        let is_right = |found: f32, (expected, slack): (f64, f64)| {
            (f64::from(found) - expected).abs() <= slack
        };
        let Some((at, (wrong, (expected, _)))) = pairs.find(|(_, it)| !is_right(it.0, it.1)) else {
            return Ok(());
        };
        let hint = match self.format.integers {
            Some(_) if what.ends_with("`quantized_linear`") => {
                ", so its integer form differs from its function"
            }
            _ => "",
        };
        Err(opwright::Error::faulty(format!(
            "on {}, {what} gives {wrong} at element {at} of {:?}, where the function gives {expected}{hint}",
            self.place,
            found.dims()
        )))
    }
}

/// The product of two rows, and the error that float32 may make in it.
fn product(x: &[f32], row: &[f32]) -> (f64, f64) {
    let terms = zip(x, row).map(|(&x, &element)| f64::from(x) * f64::from(element));
    (terms.clone().sum(), 1e-5 * terms.map(f64::abs).sum::<f64>())
}

fn whole_numbers(count: usize, low: f64, high: f64) -> Result<Tensor> {
    ops::floor(&ops::uniform::with().low(low).high(high).call(&[count as i64])?)
}

/// Random bytes whose elements are finite and of moderate size, so that one block's error cannot hide in another's.
fn tame_block(format: &Format) -> Result<Vec<u8>> {
    const TRIES: usize = 10_000;
    let is_tame = |bytes: &[u8]| {
        let largest =
            format.decode_plainly(bytes).map(f32::abs).fold(0.0, opwright::math::Real::max);
        (1e-2..1e4).contains(&largest)
    };
    for _ in 0..TRIES {
        let bytes =
            whole_numbers(format.block_bytes(), 0.0, 256.0)?.to_dtype(DType::U8)?.to_vec()?;
        if is_tame(&bytes) {
            return Ok(bytes);
        }
    }
    Err(opwright::Error::faulty(format!(
        "none of {TRIES} random blocks has finite elements of which the largest is from 0.01 to 10,000"
    )))
}
