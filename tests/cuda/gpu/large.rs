//! Sizes at which the kernels cut their work otherwise than for the samples, against the CPU.

use std::thread;

use opwright::device::Stream;
use opwright::ops;
use opwright::prelude::*;
use support::noise;

use super::{assert_near, gpu, without_fallback};

#[track_caller]
fn agrees<const N: usize>(inputs: [&Tensor; N], op: impl Fn([&Tensor; N]) -> Result<Tensor>) {
    let moved = inputs.map(|input| input.to(gpu()).unwrap());
    assert_near(&without_fallback(|| op(moved.each_ref())).unwrap(), &op(inputs).unwrap(), 2e-5);
}

#[test]
#[ignore = "needs OPWRIGHT_GPU"]
fn copies_through_tiles_of_any_size() {
    for dims in [[1, 64, 8, 8], [3, 67, 5, 26], [2, 12, 1, 129]] {
        for dtype in [DType::U8, DType::F16, DType::F32, DType::F64] {
            agrees([&noise(&dims)], |[x]| {
                x.flip(3)?.convert(dtype, Layout::ChannelsLast)?.contiguous()
            });
        }
    }
}

#[test]
#[ignore = "needs OPWRIGHT_GPU"]
fn elementwise_ops_take_any_rank_and_alignment() {
    let (x, y) = (noise(&[2, 3, 2, 3, 2, 3, 5]), noise(&[3, 1, 3, 1, 3, 1]));
    agrees([&x, &y], |[x, y]| ops::swiglu(x, y));
    for start in 0..5 {
        agrees([&noise(&[7, 1030]), &noise(&[1024])], |[x, row]| {
            ops::add(&x.narrow(1, start, 1024)?, row)
        });
    }
}

#[test]
#[ignore = "needs OPWRIGHT_GPU"]
fn reductions_share_long_axes_among_blocks() {
    for (dims, axis) in [([3, 20_000], 1), ([20_000, 3], 0), ([700, 70], 0), ([700, 70], 1)] {
        agrees([&noise(&dims)], |[x]| ops::mean::with().axes(&[axis]).call(x));
        agrees([&noise(&dims)], |[x]| ops::min::with().axes(&[axis]).call(x));
        agrees([&noise(&dims)], |[x]| ops::argmax::with().axis(axis).call(&ops::round(x)?));
        agrees([&noise(&dims)], |[x]| ops::log_softmax::with().axis(axis).call(x));
    }
    agrees([&noise(&[3, 5000]), &noise(&[5000])], |[x, weight]| ops::rms_norm(x, Some(weight)));
}

#[test]
#[ignore = "needs OPWRIGHT_GPU"]
fn attention_serves_groups_and_long_rows() {
    let (q, k, v) = (noise(&[2, 6, 9, 8]), noise(&[2, 2, 300, 8]), noise(&[2, 2, 300, 5]));
    for causal in [false, true] {
        agrees([&q, &k, &v, &noise(&[9, 300])], |[q, k, v, mask]| {
            ops::attention::with().causal(causal).call(q, k, v, Some(mask))
        });
    }
}

#[test]
#[ignore = "needs OPWRIGHT_GPU"]
fn reductions_give_the_same_bits_on_every_run_stream_and_thread() -> Result<()> {
    let x = noise(&[300_000]).to_dtype(DType::F64)?;
    let x = ops::exp(&(&x * 5.0)?)?.to(gpu())?;
    let total = || Stream::new(gpu())?.scope(|| ops::sum(&x)?.to_scalar::<f64>());
    let first = total()?;
    thread::scope(|scope| {
        for worker in [(); 4].map(|()| scope.spawn(total)) {
            assert_eq!(worker.join().unwrap()?.to_bits(), first.to_bits());
        }
        Ok(())
    })
}
