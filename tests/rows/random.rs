//! Random bodies, on random shapes and strides, against plain `f64` and finite differences.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::iter::zip;
use std::process::Command;

use opwright::autograd::Tape;
use opwright::prelude::*;
use opwright::{device, random};
use support::{numbers, process};

use crate::body::Body;
use crate::ops;

/// Rows and widths that reach each way of cutting the work: short, unaligned, transposed, in chunks, and split.
const SHAPES: [[usize; 2]; 12] = [
    [1, 1],
    [3, 7],
    [40, 5],
    [5, 16],
    [70, 56],
    [2, 131],
    [33, 824],
    [1100, 24],
    [3, 6500],
    [20, 9000],
    [2, 70_001],
    [5000, 3],
];

struct Case {
    seed: i64,
    dims: [usize; 2],
    /// The inputs, whose values an `f32` holds exactly, so that it and `f64` see the same.
    inputs: [Tensor; 4],
    /// The weights of the outputs in the loss.
    weights: [Tensor; 2],
}

impl Case {
    fn new(seed: i64) -> Result<Self> {
        let dims @ [rows, width] = SHAPES[seed as usize % SHAPES.len()];
        let values = |dims: &[usize]| {
            let dims: Vec<_> = dims.iter().map(|&dim| dim as i64).collect();
            ((opwright::ops::uniform(&dims)? * 3.0)? - 1.5)?.to_dtype(DType::F64)
        };
        random::with_seed(seed as u64, || {
            let inputs = [values(&dims)?, values(&dims)?, values(&[width])?, values(&[rows])?];
            Ok(Self { seed, dims, inputs, weights: [values(&dims)?, values(&[rows])?] })
        })
    }

    /// The outputs, and the gradients of the loss. The seed also chooses the strides.
    fn run(&self, dtype: DType, place: Place) -> Result<Vec<Tensor>> {
        let layout = self.seed as usize / SHAPES.len() % 4;
        let store = |(index, input): (usize, &Tensor)| {
            let input = input.to_dtype(dtype)?.to(place)?;
            match (layout, index) {
                (1, 0 | 1) | (2, 1) => input.t()?.contiguous()?.t(),
                (3, 0 | 2) => input.flip(-1)?.contiguous()?.flip(-1),
                _ => Ok(input),
            }
        };
        let inputs = self.inputs.iter().enumerate().map(store).collect::<Result<Vec<_>>>()?;
        let call = || ops::random_body(&inputs[0], &inputs[1], &inputs[2], &inputs[3], self.seed);
        let ((elements, rows), tape) = Tape::record(&inputs, call)?;
        let gradients =
            tape.backward(&[(&elements, &self.weights[0]), (&rows, &self.weights[1])])?;
        Ok([vec![elements, rows], gradients].concat())
    }

    /// The outputs for one row, computed plainly.
    fn plain_row(&self, inputs: &[Vec<f64>; 4], row: usize) -> (Vec<f64>, f64) {
        let ([x, y, column, scalar], width) = (inputs, self.dims[1]);
        let of_row = row * width..(row + 1) * width;
        Body::drawn(self.seed).compute([
            &x[of_row.clone()],
            &y[of_row],
            column,
            &vec![scalar[row]; width],
        ])
    }

    fn check(&self, place: Place) -> Result<()> {
        let ([rows, width], found) = (self.dims, self.run(DType::F64, place)?);
        let (inputs, found): (_, Vec<_>) =
            (self.inputs.each_ref().map(numbers), found.iter().map(numbers).collect());
        let (elements, results): (Vec<_>, Vec<_>) =
            (0..rows).map(|row| self.plain_row(&inputs, row)).unzip();
        self.assert_near("the elements", &found[0], &elements.concat(), 1e-11);
        self.assert_near("the rows", &found[1], &results, 1e-11);

        let [by_element, by_row] = self.weights.each_ref().map(numbers);
        for (input, gradient) in found[2..].iter().enumerate() {
            let at = (self.seed as usize * 7919) % gradient.len();
            let touched =
                [at / width..at / width + 1, at / width..at / width + 1, 0..rows, at..at + 1];
            let loss = |step: f64| {
                let mut moved = inputs.clone();
                moved[input][at] += step;
                let of_row = |row: usize| {
                    let (elements, result) = self.plain_row(&moved, row);
                    zip(elements, &by_element[row * width..]).map(|(a, b)| a * b).sum::<f64>()
                        + result * by_row[row]
                };
                touched[input].clone().map(of_row).sum::<f64>()
            };
            let slope = (loss(1e-7) - loss(-1e-7)) / 2e-7;
            self.assert_near(
                &format!("the gradient of input {input}"),
                &gradient[at..=at],
                &[slope],
                2e-4,
            );
        }

        // A gradient jumps where two candidates change places, which rounding can cause. So a few elements may differ.
        for (index, (single, double)) in zip(self.run(DType::F32, place)?, &found).enumerate() {
            let scale = double.iter().fold(1f64, |largest, it| largest.max(it.abs()));
            let is_near = |(a, b): &(f64, &f64)| (a - *b).abs() <= 2e-4 * scale;
            let misses = zip(numbers(&single), double).filter(|pair| !is_near(pair)).count();
            let allowed = if index < 2 { 0 } else { double.len() / 1000 };
            assert!(
                misses <= allowed,
                "seed {}: {misses} of result {index} differ in f32 on {place}",
                self.seed
            );
        }
        Ok(())
    }

    #[track_caller]
    fn assert_near(&self, what: &str, found: &[f64], expected: &[f64], tolerance: f64) {
        assert_eq!(found.len(), expected.len());
        for (found, expected) in zip(found, expected) {
            let is_near = (found - expected).abs() <= tolerance * expected.abs().max(1.0);
            assert!(
                is_near,
                "{what}: {found} for {expected}, with seed {} and {:?}",
                self.seed,
                Body::drawn(self.seed)
            );
        }
    }
}

#[test]
fn results_and_gradients_are_right() -> Result<()> {
    for place in device::present() {
        // A GPU compiles four kernels for each case.
        let cases = if place.is_host() { 192 } else { 48 };
        (0..cases).try_for_each(|seed| Case::new(seed)?.check(place))?;
    }
    Ok(())
}

/// What the tests that match `filters` print in a process with these settings.
fn rerun(settings: &[(&str, &str)], filters: &[&str]) -> String {
    let mut command = Command::new(process::this_program());
    let output = command
        .envs(settings.iter().copied())
        .args(["--nocapture", "--include-ignored"])
        .args(filters)
        .output();
    let output = output.unwrap();
    assert!(output.status.success(), "with {settings:?}:\n{}", process::printed(&output));
    process::printed(&output)
}

#[test]
#[ignore = "the tests below run it"]
fn on_the_cpu() -> Result<()> {
    (200..248).try_for_each(|seed| Case::new(seed)?.check(Place::Cpu))
}

#[test]
fn every_instruction_set_is_right() {
    for set in ["avx2", "portable"] {
        rerun(&[("OPWRIGHT_SIMD", set)], &["::on_the_cpu", "fusion::"]);
    }
}

#[test]
#[ignore = "the test below runs it"]
fn reports() -> Result<()> {
    let mut digest = DefaultHasher::new();
    for (seed, dtype) in zip(
        300..348,
        [DType::F32, DType::F32, DType::BF16, DType::F32, DType::F64].into_iter().cycle(),
    ) {
        let results = Case::new(seed)?.run(dtype, Place::Cpu)?;
        results.iter().flat_map(numbers).for_each(|value| value.to_bits().hash(&mut digest));
    }
    println!("digest {}", digest.finish());
    Ok(())
}

#[test]
fn the_same_bits_come_out_on_any_number_of_threads() {
    let digests = ["1", "2", "7"].map(|threads| {
        let printed = rerun(&[("OPWRIGHT_THREADS", threads)], &["::reports"]);
        printed.split_once("digest ").unwrap().1.lines().next().unwrap().to_owned()
    });
    assert!(digests[0] == digests[1] && digests[1] == digests[2], "{digests:?}");
}
