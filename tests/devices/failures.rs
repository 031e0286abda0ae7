//! Kernels that fail after their call has returned, and kernels that break the rules.

use opwright::device::Stream;
use opwright::prelude::*;
use opwright::{Cause, ops};

use crate::odd::ops::{bad_rows, misbehave};
use crate::support::*;

fn bad_selection(place: Place, index: i64) -> Result<Tensor> {
    ops::index_select(&vector(&[5, 6, 7]).to(place)?, &vector(&[index]))
}

#[test]
fn a_bad_index_is_an_error_on_every_device_and_the_next_op_works() -> Result<()> {
    for place in [Place::Cpu, Place::Pinned, fresh().1, NPU] {
        for index in [3, -4] {
            let read = bad_selection(place, index).and_then(|result| result.to_vec::<i32>());
            let cause = format!("index {index} is out of range");
            assert_refused(read, &["index_select", &cause, "size 3"]);
            assert_holds(&bad_selection(place, 2)?, &[7.0]);
        }
    }
    Ok(())
}

#[test]
fn a_failure_reaches_every_reader_of_the_result_and_no_one_else() -> Result<()> {
    let ((sim, place), (_, other)) = (fresh(), fresh());
    let stall = stall(sim);
    let (before, failed, after) =
        (bad_selection(place, 0)?, bad_selection(place, 3)?, bad_selection(place, 1)?);
    let derived =
        Stream::new(other)?.scope(|| ops::add(&before.to(other)?, &ops::neg(&failed)?))?;
    let (pinned, updated) = (failed.to("pinned")?, ops::add_(&after.copy()?, &failed)?);
    drop(stall);

    for tensor in [&updated, &failed, &failed, &derived, &pinned] {
        let message = "to_vec: index_select: argument `index`: index 3";
        assert_refused(tensor.to_vec::<i32>(), &[message]);
    }
    assert_refused(failed.to("cpu"), &["index_select"]);
    assert_refused(ops::neg(&pinned), &["neg: index_select"]);
    assert_refused(ops::nonzero(&derived), &["nonzero: index_select"]);
    assert_refused(failed.to(NPU).and_then(|moved| moved.to_vec::<i32>()), &["index_select"]);
    assert!(failed.to_string().contains("index 3 is out of range"));
    assert_holds(&ops::add(&before, &updated)?, &[11.0]);
    Ok(())
}

#[test]
fn a_failure_ends_when_all_of_the_tensor_is_overwritten_or_freed() -> Result<()> {
    let (_, place) = fresh();
    let failed = ops::index_select(&vector(&[5]).to(place)?, &vector(&[0i64, 1]))?;
    failed.narrow(0, 0, 1)?.fill(1)?;
    assert_refused(failed.to_vec::<i32>(), &["index 1"]);
    failed.fill(1)?;
    assert_holds(&failed, &[1.0, 1.0]);

    for _ in 0..10 {
        drop(bad_selection(place, 3)?);
        assert_holds(&bad_selection(place, 0)?, &[5.0]);
    }
    Ok(())
}

#[test]
fn so_does_the_failure_of_a_kernel_with_an_empty_result() -> Result<()> {
    let x = Tensor::zeros(&[3, 0], DType::F32)?.to(fresh().1)?;
    let failed = ops::index_select(&x, &vector(&[3i64]))?;
    for reader in
        [failed.clone(), ops::sum(&ops::neg(&failed)?)?, ops::sum(&failed.to(fresh().1)?)?]
    {
        assert_refused(reader.to_vec::<f32>(), &["index 3"]);
    }
    Ok(())
}

#[test]
fn a_panic_in_a_queued_kernel_is_an_error_for_its_reader() -> Result<()> {
    let x = counting(&[2]).to(fresh().1)?;
    let error = misbehave(&x, "panic")?.to_vec::<f32>().unwrap_err();
    assert!(matches!(error.cause(), Cause::Faulty(_)));
    assert_refused(Err::<(), _>(error), &["misbehave: the kernel", "panicked", "as asked"]);
    assert_holds(&misbehave(&x, "nothing")?, &[0.0, 1.0]);
    Ok(())
}

#[test]
fn a_devices_own_kernel_reports_a_failure_and_cannot_write_an_input() -> Result<()> {
    let x = vector(&[1f64]).to(fresh().1)?;
    let failed = misbehave(&x, "fail later")?.to_vec::<f64>();
    assert_refused(failed, &["misbehave: argument `x`: as asked"]);
    let panicked = misbehave(&x, "panic later")?.to_vec::<f64>();
    assert_refused(panicked, &["misbehave: the kernel panicked: as asked"]);
    assert_refused(misbehave(&x, "write the input"), &["misbehave: the kernel writes to an input"]);
    assert_holds(&misbehave(&x, "nothing")?, &[1.0]);
    Ok(())
}

#[test]
fn the_indices_that_a_kernel_writes_are_checked() -> Result<()> {
    for place in [Place::Cpu, fresh().1] {
        let x = counting(&[3, 2]).to(place)?;
        assert_eq!(bad_rows(&x, 2)?.rows()?.to_vec::<i64>()?, [2]);
        assert_refused(bad_rows(&x, 3), &["bad_rows: the kernel", "bad `rows`: index 3"]);
        assert_refused(bad_rows(&x, -2), &["did not allocate a sparse output"]);
    }
    Ok(())
}

#[test]
fn a_sparse_operand_of_the_wrong_shape_is_refused_at_once() -> Result<()> {
    let x = counting(&[2, 3]).to(fresh().1)?;
    let sum = ops::add_(&x, &ops::to_sparse_coo(&counting(&[1, 3]))?);
    assert_refused(sum, &["`y`", "does not broadcast"]);
    assert_holds(&x, &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
    Ok(())
}
