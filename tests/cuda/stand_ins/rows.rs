//! A user's row kernels, at the lengths that models have.

use std::path::Path;

use opwright::autograd::Tape;
use opwright::prelude::*;
use row_kernels::ops;
use support::{assert_close, noise, numbers, variable, vector};

use super::in_children;
use super::launches::calls_of;

/// The folder in the kernel cache that has these tests' kernels, for NVRTC to look at.
pub(crate) const ROW_KERNELS: &str = "rows";

const ROWS: usize = 3;

/// Two matrices, and two vectors as long as their rows.
type Inputs = [Tensor; 4];

/// An op's name, the inputs that it has gradients for, and its call on them and on a label for each row.
type Op = (&'static str, &'static [usize], fn(&Inputs, &Tensor) -> Result<Vec<Tensor>>);

const OPS: [Op; 8] = [
    ("rms_norm", &[0, 2], |[x, _, weight, _], _| Ok(vec![ops::rms_norm(x, weight)?])),
    ("add_rms_norm", &[0, 1, 2], |[x, y, weight, _], _| {
        Ok(<[_; 2]>::from(ops::add_rms_norm(x, y, weight)?).into())
    }),
    ("layer_norm", &[0, 2, 3], |[x, _, weight, bias], _| {
        Ok(vec![ops::layer_norm(x, Some(weight), Some(bias))?])
    }),
    ("softmax", &[0], |[x, ..], _| Ok(vec![ops::softmax(x)?])),
    ("cross_entropy", &[0], |[x, ..], labels| {
        Ok(vec![ops::cross_entropy::with().smoothing(0.1).call(x, labels)?])
    }),
    ("kl_divergence", &[0, 1], |[x, y, ..], _| Ok(vec![ops::kl_divergence(x, y)?])),
    ("rotary", &[0], |[x, y, ..], _| {
        let half = y.narrow(1, 0, y.dims()[1] / 2)?;
        Ok(vec![ops::rotary(x, &half, &half)?])
    }),
    ("geglu", &[0], |[x, ..], _| Ok(vec![ops::geglu(x)?])),
];

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS"]
fn each_row_kernel_is_one_launch_and_its_gradient_at_most_two() -> Result<()> {
    let cache = Path::new(&variable("OPWRIGHT_KERNEL_CACHE")).join(ROW_KERNELS);
    let prepare =
        |_: &str, child: &mut std::process::Command| _ = child.env("OPWRIGHT_KERNEL_CACHE", &cache);
    if in_children(&["alone"], prepare).is_none() {
        return Ok(());
    }
    let narrow = [64, 768, 4096, 8192, 16_384, 32_768].map(|width| (width, DType::BF16, 2e-2));
    let wide = [64, 4096, 32_768].map(|width| (width, DType::F32, 1e-4));
    for (width, dtype, tolerance) in narrow.into_iter().chain(wide) {
        let (x, weight) = (noise(&[ROWS, width]), noise(&[width]));
        let given = [
            x.clone(),
            opwright::ops::softmax(&x.flip(1)?)?,
            weight.flip(0)?.contiguous()?,
            weight,
        ];
        let on = |place: &str| {
            let [x, y, weight, bias] = given.each_ref().map(|it| it.to_dtype(dtype)?.to(place));
            Ok::<_, Error>(([x?, y?, weight?, bias?], vector(&[5i64, -100, 63]).to(place)?))
        };
        let (host, device) = (on("cpu")?, on("cuda:0")?);
        for op in OPS {
            let ((expected, _), (found, launches)) =
                (forward_and_back(op, &host)?, forward_and_back(op, &device)?);
            assert!(matches!(launches, [1, 1 | 2]), "{} at {width}: {launches:?}", op.0);
            for (found, expected) in found.iter().zip(expected.iter().map(numbers)) {
                let largest = expected.iter().fold(0f64, |largest, it| largest.max(it.abs()));
                assert_close(found, &expected, tolerance * largest);
            }
        }
    }
    Ok(())
}

/// The outputs and gradients of an op, and how many kernels its call launches, and its backward pass.
fn forward_and_back(
    (_, wanted, call): Op,
    (inputs, labels): &(Inputs, Tensor),
) -> Result<(Vec<Tensor>, [usize; 2])> {
    let (parameters, mut results) =
        (Vec::from_iter(wanted.iter().map(|&it| inputs[it].clone())), Vec::new());
    let forward = calls_of(|| call(inputs, labels).map(|outputs| results = outputs))?.kernels;
    let (outputs, tape) = Tape::record(&parameters, || call(inputs, labels))?;
    let seeds: Vec<_> = outputs.iter().zip(&outputs).collect();
    // A backward pass starts with a copy of each seed.
    let copies = calls_of(|| outputs.iter().try_for_each(|it| it.copy().map(drop)))?.kernels;
    let backward =
        calls_of(|| tape.backward(&seeds).map(|gradients| results.extend(gradients)))?.kernels;
    Ok((results, [forward, backward - copies]))
}
