//! Which place a call runs in, and which kernel it gets there.

use opwright::kernel::Tier;
use opwright::prelude::*;
use opwright::{Policy, ops, profile};

use crate::odd::ops::{beside, which};
use crate::support::*;

fn number(result: Result<Tensor>) -> i32 {
    result.unwrap().to_scalar().unwrap()
}

fn image(dtype: DType, place: Place) -> Tensor {
    Tensor::zeros(&[2, 3, 4, 5], dtype).unwrap().to(place).unwrap()
}

#[test]
fn the_place_is_that_of_the_first_input_on_a_device() -> Result<()> {
    let ((_, a), (_, b)) = (fresh(), fresh());
    let x = counting(&[2]);
    for (first, second, expected) in [
        (Place::Cpu, Place::Cpu, Place::Cpu),
        (Place::Pinned, Place::Pinned, Place::Cpu),
        (Place::Pinned, a, a),
        (Place::Cpu, b, b),
        (a, b, a),
        (b, a, b),
        (NPU, a, NPU),
        (a, NPU, a),
    ] {
        let (first, second) = (x.to(first)?, x.to(second)?);
        let (sum, joined) = (ops::add(&first, &second)?, ops::concat(&[&x, &first, &second])?);
        assert_eq!((sum.place()?, joined.place()?), (expected, expected));
        assert_holds(&sum, &[0.0, 2.0]);
        assert_holds(&joined, &[0.0, 1.0, 0.0, 1.0, 0.0, 1.0]);
    }
    Ok(())
}

#[test]
fn a_selector_names_the_place_unless_it_is_unset() -> Result<()> {
    let ((_, a), (_, b)) = (fresh(), fresh());
    let (x, on_a, on_b) = (counting(&[2]), counting(&[2]).to(a)?, counting(&[2]).to(b)?);
    assert_eq!(which::with().place(b).call(&on_a, None)?.place()?, b);
    assert_eq!(which::with().place(Place::Cpu).call(&on_a, None)?.place()?, Place::Cpu);
    assert_eq!(which(&on_a, None)?.place()?, a);
    assert_eq!(which(&x, Some(&on_a))?.place()?, Place::Cpu, "`skip_transform` has no say");
    assert_eq!(beside(&on_a, &[&on_b, &on_a])?.place()?, b, "a list selects by its first item");
    assert_eq!(beside(&on_a, &[&x, &on_b])?.place()?, Place::Cpu);
    assert_eq!(beside(&on_a, &[] as &[Tensor])?.place()?, a);

    let pinned = ops::full::with().place(Place::Pinned).call(&[2], 3)?;
    assert_eq!((pinned.place()?, pinned.to_vec::<i64>()?), (Place::Pinned, vec![3, 3]));
    Ok(())
}

#[test]
fn a_vendors_kernel_comes_first_and_shares_the_devices_memory() {
    let (sim, place) = fresh();
    assert_eq!(number(which(&image(DType::I32, place), None)), 0, "sim runs the reference kernel");
    assert_eq!(number(which(&image(DType::F32, place), None)), 1);

    let x = image(DType::F64, place).to_layout(Layout::ChannelsLast).unwrap();
    sim.take_traffic();
    let (out, profile) = profile::record(|| which(&x, None));
    assert_eq!((profile.conversions(), sim.traffic().downloaded_bytes), (&[][..], 0));
    assert_eq!(number(out), 3);

    let x = image(DType::F64, place);
    assert_eq!(number(which(&x, None)), 3, "a higher tier is worth a copy");
    assert_eq!(number(Policy::STRICT.scope(|| which(&x, None))), 2);
    assert_eq!(number(Policy::current().highest_tier(Tier::Tuned).scope(|| which(&x, None))), 2);
}

#[test]
fn a_kernel_for_any_plug_in_runs_on_the_device_of_the_call() -> Result<()> {
    let out = which(&image(DType::I32, NPU), None)?;
    assert_eq!((out.place()?, out.to_scalar::<i32>()?), (NPU, 4));
    assert_eq!(number(which(&image(DType::F32, NPU), None)), 5, "the device's own comes first");
    assert_eq!(number(which(&image(DType::F64, NPU), None)), 0, "it falls back");

    let x = vector(&[1, 2]).to(NPU)?;
    for place in [Place::Cpu, Place::Pinned, NPU, fresh().1] {
        let joined = crate::ops::join(&x.flip(0)?, &vector(&[3]).to(place)?)?;
        assert_eq!((joined.place()?, joined.to_vec::<i32>()?), (NPU, vec![2, 1, 3]));
    }
    Ok(())
}

#[test]
fn without_any_kernel_the_error_lists_those_that_exist() {
    assert_refused(
        ops::conv2d(&image(DType::Bool, NPU), &image(DType::Bool, NPU), None),
        &["conv2d: no kernel for bool on npu:0", "float32, float64", " on cuda; float32 on npu"],
    );
}

#[test]
fn strict_mode_allows_no_move_no_change_of_layout_and_no_fallback() {
    let (sim, place) = fresh();
    sim.set_lacking(&["neg"]);
    let (host, device) = (image(DType::F32, Place::Cpu), image(DType::F32, place));
    let channels_last = device.to_layout(Layout::ChannelsLast).unwrap();
    let cache = Tensor::zeros(&[2], DType::F32).unwrap();
    let (index, source) = (vector(&[0i64]).to(place).unwrap(), vector(&[1f32]).to(place).unwrap());
    Policy::STRICT.scope(|| {
        let parts = ["add", "`y`", "needs it on sim:", "found it on cpu", "policy"];
        assert_refused(ops::add(&device, &host), &parts);
        assert_refused(ops::index_copy_(&cache, &index, &source), &["`x`", "found it on cpu"]);
        let reordered = which(&channels_last, None).and_then(|_| ops::cumsum(&channels_last));
        assert_refused(reordered, &["`x`", "layout"]);
        let parts = ["neg: no kernel for float32 on sim:", "forbids falling back"];
        assert_refused(ops::neg(&device), &parts);
        assert!(ops::cumsum(&device.t().unwrap()).is_ok(), "contiguity is always provided");
        assert!((&device + 1.0).is_ok(), "a plain number is no tensor to move");
        assert!(elsewhere(|| ops::neg(&device)).is_ok(), "the scope is this thread's alone");
    });
    assert!(ops::add(&device, &host).is_ok());
}
