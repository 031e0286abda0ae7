//! Machines that lack something, and kernels that crash. Each case is a process of its own.

mod decoding;
mod full_gpu;
mod launches;
mod libraries;
pub(crate) mod rows;
mod rules;
mod training_step;
mod trials;

use std::fs;
use std::process::Command;

use opwright::cuda::Nccl;
use opwright::distributed::{self, Collective, Communicator, Group};
use opwright::prelude::*;
use opwright::{device, ops};
use support::{assert_holds, assert_refused, counting};
use support::{process, variable};

/// As [`process::in_children`], for a test that needs the stand-ins.
fn in_children(cases: &[&str], prepare: impl Fn(&str, &mut Command)) -> Option<String> {
    variable("OPWRIGHT_STAND_INS");
    process::in_children(cases, prepare)
}

/// `x` after an all-reduce of one rank. A group of one would not call its communicator.
fn through_nccl(x: &Tensor) -> Result<Tensor> {
    let rank = |_| {
        let nccl = Nccl::beside(distributed::current().unwrap());
        nccl.start(Collective::AllReduce, &Group::all(), x.contiguous()?)?.wait()
    };
    Ok(distributed::on_threads(1, rank)?.remove(0))
}

fn has_gpus() -> bool {
    device::present().iter().any(|place| place.kind() == "cuda")
}

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS"]
fn a_gpu_that_is_not_there_is_an_error() {
    let prepare = |count: &str, child: &mut Command| _ = child.env("STAND_IN_GPUS", count);
    let Some(count) = in_children(&["0", "1"], prepare) else { return };
    let moved = counting(&[2]).to("cuda:1");
    assert_refused(moved, &["cuda:1", &format!("the driver shows {count} GPU")]);
    assert_eq!(has_gpus(), count == "1");
}

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS"]
fn a_kernel_that_crashes_gives_errors_and_leaves_the_other_gpu_working() -> Result<()> {
    let Some(function) = in_children(&["overruns", "misaligns", "deserts"], |_, _| {}) else {
        return Ok(());
    };
    let x = counting(&[2]).to("cuda:0")?;
    let queued = crate::ops::misbehave::with().threads(2).call(&x, &function)?;
    assert_refused(queued.to_vec::<f32>(), &["cuda:0", "a kernel has crashed"]);
    assert_refused(ops::neg(&x), &["cuda:0", "a kernel has crashed"]);
    assert_holds(&ops::neg(&counting(&[2]).to("cuda:1")?)?, &[0.0, -1.0]);
    Ok(())
}

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS"]
fn a_later_process_compiles_nothing_unless_the_cache_is_damaged() -> Result<()> {
    let cache = tempfile::tempdir().unwrap();
    let prepare = |case: &str, child: &mut Command| {
        child.env("OPWRIGHT_KERNEL_CACHE", cache.path());
        match case {
            // The stand-in for NVRTC then finds no compiler.
            "cached" => _ = child.env("PATH", ""),
            "damaged" => fs::read_dir(&cache)
                .unwrap()
                .for_each(|it| fs::write(it.unwrap().path(), [7; 99]).unwrap()),
            _ => {}
        }
    };
    if in_children(&["first", "cached", "damaged", "cached"], prepare).is_some() {
        assert_holds(&ops::square(&counting(&[3]).to("cuda:0")?)?, &[0.0, 1.0, 4.0]);
    }
    Ok(())
}
