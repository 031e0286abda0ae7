//! A GPU whose memory is all taken, by what nothing needs.

use std::process::Command;

use opwright::memory::{Allocator, Holder};
use opwright::prelude::*;
use opwright::{graph, ops};

use super::{in_children, through_nccl};
use support::{assert_holds, assert_refused, counting};

fn small(_: &str, child: &mut Command) {
    child.env("STAND_IN_MEBIBYTES", "4");
}

/// Takes all memory, with blocks of each small size among it, so that no small tensor needs the driver later.
fn all_memory() -> Result<Vec<Holder>> {
    let allocator = Allocator::of("cuda:0")?;
    let sizes = (1..=8).flat_map(|units| [256 * units; 8]);
    let mut blocks = sizes.map(|size| Holder::new(&allocator, size)).collect::<Result<Vec<_>>>()?;
    for size in (8..22).rev().map(|exponent| 1 << exponent) {
        blocks.extend(std::iter::from_fn(|| Holder::new(&allocator, size).ok()));
    }
    Ok(blocks)
}

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS"]
fn whatever_runs_out_of_memory_empties_the_cache_and_tries_again() -> Result<()> {
    let Some(case) = in_children(&["cublas", "cudnn", "module", "graph"], small) else {
        return Ok(());
    };
    let x = (counting(&[1, 1, 1, 1]) + 3)?.to("cuda:0")?;
    let model = graph::compile(|x| x * x);
    if case == "graph" {
        (&x * &x)?;
    }
    drop(all_memory()?);
    let squared = match case.as_str() {
        "cublas" => ops::matmul(&x, &x),
        "cudnn" => ops::conv2d::with().strides(&[2]).call(&x, &x, None),
        "module" => ops::square(&x),
        _ => model.run(&x),
    };
    assert_holds(&squared?, &[9.0]);
    assert_eq!(model.plan(&x)?.launches().graphs, u64::from(case == "graph"));
    Ok(())
}

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS"]
fn nccl_finds_room_when_it_connects() -> Result<()> {
    if in_children(&["one rank"], small).is_none() {
        return Ok(());
    }
    let x = counting(&[2]).to("cuda:0")?;
    drop(all_memory()?);
    assert_eq!(through_nccl(&x)?.to_vec::<f32>()?, [0.0, 1.0]);
    Ok(())
}

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS"]
fn a_library_that_finds_no_room_is_an_error_until_tensors_are_dropped() -> Result<()> {
    if in_children(&["cublas"], small).is_none() {
        return Ok(());
    }
    let (x, mut taken) = (counting(&[1, 2]).to("cuda:0")?, all_memory()?);
    taken.drain(..8);
    assert_refused(ops::linear(&x, &x, None), &["CUBLAS_STATUS_ALLOC_FAILED"]);
    drop(taken);
    assert_holds(&ops::linear(&x, &x, None)?, &[1.0]);
    Ok(())
}

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS"]
fn idle_plans_give_their_memory_up() -> Result<()> {
    if in_children(&["eight plans"], small).is_none() {
        return Ok(());
    }
    let model = graph::compile(|x| ops::concat(&[x, x])?.narrow(0, 1, 1));
    for len in 100_000..100_008 {
        let x = ops::full::with().place(support::gpu()).call(&[len], len as f64)?;
        assert_holds(&model.run(&x)?, &[len as f64]);
    }
    Ok(())
}
