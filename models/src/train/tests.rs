use std::ops::RangeInclusive;

use opwright::distributed::{on_threads, rank, ranks, shard};
use opwright::{Place, Result, graph};

use super::{Batches, State};

fn losses(state: &State, batch: usize, steps: RangeInclusive<u64>) -> Result<Vec<f32>> {
    let batches = Batches::new(include_bytes!("../../../LICENSE-APACHE").into(), 1).unwrap();
    let step = graph::compile(|windows| state.step(windows, batch));
    let rows = shard(batch, ranks(), rank());
    steps.map(|number| step.run(&batches.windows(number, rows.clone())?)?.to_scalar()).collect()
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f32], tolerance: f32) {
    let are_close = found.len() == expected.len()
        && found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance);
    assert!(are_close, "{found:?} is not {expected:?}");
}

/// `pytorch_losses.py` has written the file, for that text, `--seed 1` and a batch of 2.
#[test]
fn the_losses_are_pytorchs() -> Result<()> {
    let expected: Vec<_> =
        include_str!("pytorch_losses.txt").lines().map(|line| line.parse().unwrap()).collect();
    assert_close(&losses(&State::new(1, Place::Cpu)?, 2, 1..=50)?, &expected, 1e-3);
    Ok(())
}

#[test]
fn ranks_with_uneven_or_empty_parts_have_the_losses_of_one() -> Result<()> {
    let run = |_| losses(&State::new(1, Place::Cpu)?, 3, 1..=3);
    let expected = run(0)?;
    for ranks in [2, 4] {
        on_threads(ranks, run)?.iter().for_each(|found| assert_close(found, &expected, 1e-4));
    }
    Ok(())
}

#[test]
fn a_checkpoint_resumes_its_own_run_and_no_other() -> anyhow::Result<()> {
    let (folder, first) = (tempfile::tempdir()?, State::new(1, Place::Cpu)?);
    let path = folder.path().join("state.safetensors");
    losses(&first, 2, 1..=3)?;
    first.save(&path)?;

    let second = State::new(1, Place::Cpu)?;
    second.resume(&path)?;
    assert_eq!((second.steps()?, losses(&second, 2, 4..=6)?), (3, losses(&first, 2, 4..=6)?));
    let error = State::new(2, Place::Cpu)?.resume(&path).unwrap_err();
    assert!(format!("{error:#}").ends_with("it is of a run with `--seed 1`"), "{error:#}");
    Ok(())
}
