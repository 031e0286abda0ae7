//! Calls on a device that lacks their kernel.

use std::{fs, thread};

use opwright::prelude::*;
use opwright::{ops, profile};

use crate::ops::{twice, twice_};
use crate::support::*;

#[test]
fn a_write_lands_in_the_callers_storage_through_its_strides() -> Result<()> {
    let (sim, place) = fresh();
    sim.set_lacking(&["add"]);
    for place in [place, NPU] {
        let b = vector(&[1, 2, 3, 4]).to(place)?;
        let stepped = b.slice_axis(0, .., 2)?;
        let (result, profile) = profile::record(|| ops::add_(&stepped, &vector(&[10, 20])));
        let result = result?;
        assert_eq!((profile.fallbacks().len(), b.to_vec::<i32>()?), (1, vec![11, 2, 23, 4]));
        assert!(result.is_shared_with(&b));
        assert_eq!((result.place()?, result.offset(), result.strides()), (place, 0, &[2][..]));
    }
    Ok(())
}

#[test]
fn lists_and_optionals_are_moved_and_written_back() -> Result<()> {
    let ((sim, place), (_, other)) = (fresh(), fresh());
    sim.set_lacking(&["twice"]);
    let (x, maybe) = (vector(&[1f32]).to(place)?, vector(&[2f32, 0.0, 3.0]).to(place)?);
    let list = [vector(&[4f64]).to(other)?, vector(&[5f32]).to("pinned")?, vector(&[6f32])];

    let (out, maybe_out, list_out) = twice(&x, Some(&maybe), &list)?;
    let outputs: Vec<_> = [out].into_iter().chain(maybe_out).chain(list_out).collect();
    assert!(outputs.iter().all(|output| output.place().unwrap() == place));
    assert_holds(&ops::concat(&outputs)?, &[2.0, 4.0, 0.0, 6.0, 8.0, 10.0, 12.0]);
    assert!(twice(&x, None, &list)?.1.is_none());

    twice_(&x, Some(&maybe.slice_axis(0, .., -2)?), &list)?;
    let written = ops::concat(&[&x, &maybe, &list[0], &list[1], &list[2]])?;
    assert_holds(&written, &[2.0, 4.0, 0.0, 6.0, 8.0, 10.0, 12.0]);
    assert_eq!((x.dtype(), list[0].place()?, list[1].place()?), (DType::F32, other, Place::Pinned));
    Ok(())
}

#[test]
fn sparse_outputs_go_back_to_the_device() -> Result<()> {
    let rows = Tensor::selected_rows(3, &[2, 0], &vector(&[-1f32, 5.0]))?.to(NPU)?;
    for sparse in [ops::relu(&rows)?, ops::to_sparse_coo(&ops::relu(&rows)?)?] {
        let indices = sparse.rows().or_else(|_| sparse.indices())?;
        assert_eq!((sparse.values()?.place()?, indices.place()?), (NPU, NPU));
        assert_holds(&ops::to_dense(&sparse)?, &[5.0, 0.0, 0.0]);
    }

    let coalesced = ops::coalesce(&rows)?;
    ops::relu_(&coalesced)?;
    assert_holds(&coalesced.values()?, &[5.0, 0.0]);
    Ok(())
}

#[test]
fn a_refused_call_leaves_the_tensor_unchanged() -> Result<()> {
    let x = vector(&[5, 6, 7]).to(NPU)?;
    assert_refused(ops::index_copy_(&x, &vector(&[0i64, 3]), &vector(&[1, 2])), &["index 3"]);
    assert_refused(ops::add_(&x, &vector(&[0.5f32])), &["cannot be written in place"]);
    assert_eq!(x.to_vec::<i32>()?, [5, 6, 7]);
    Ok(())
}

#[test]
fn an_update_by_way_of_another_place_acts_as_a_whole() -> Result<()> {
    let (sim, place) = fresh();
    sim.set_lacking(&["add"]);
    let elsewhere = fresh().1;
    for (home, term) in [(place, place), (Place::Cpu, elsewhere), (Place::Pinned, elsewhere)] {
        let (total, one) = (vector(&[0; 20]).to(home)?, vector(&[1]).to(term)?);
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..50).for_each(|_| drop(ops::add_(&total, &one).unwrap())));
            }
        });
        assert_eq!(total.to_vec::<i32>()?, [200; 20]);
    }
    Ok(())
}

#[test]
fn it_is_logged_once_for_each_op_and_device() -> Result<()> {
    let (log, devices) = (tempfile::NamedTempFile::new().unwrap(), [fresh(), fresh()]);
    let subscriber = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
    tracing::subscriber::set_global_default(subscriber).unwrap();
    for (sim, place) in devices.into_iter().cycle().take(6) {
        sim.set_lacking(&["neg", "abs"]);
        ops::exp(&ops::abs(&ops::neg(&counting(&[2]).to(place)?)?)?)?;
    }
    let text = fs::read_to_string(log).unwrap();
    for (op, expected) in [("neg", 1), ("abs", 1), ("exp", 0)] {
        for (_, place) in devices {
            let line = format!("{op}: fell back to the CPU, as {place} has no kernel for float32");
            assert_eq!(text.matches(&line).count(), expected, "{line}\n{text}");
        }
    }
    Ok(())
}
