//! The profile of a scope, as tables and as a trace.

use std::collections::BTreeMap;
use std::time::Duration;

use opwright::device::Stream;
use opwright::prelude::*;
use opwright::profile::{self, Profile};
use opwright::{ops, sim::Sim};
use serde_json::Value;

use crate::support::*;

const DELAY: Duration = Duration::from_millis(5);

/// `neg` on the CPU, `add` twice on one stream, and `abs` falling back on another.
fn profiled(sim: &Sim) -> Result<Profile> {
    sim.set_lacking(&["abs"]);
    sim.set_delay(DELAY);
    let (x, side) = (counting(&[4]).to(sim.place())?, Stream::new(sim.place())?);
    let (result, profile) = profile::record(|| {
        let y = ops::neg(&Tensor::ones(&[4], DType::I16)?)?;
        let sum = ops::add(&ops::add(&x, &y)?, &y)?;
        side.scope(|| ops::abs(&sum))
    });
    assert_holds(&result?, &[2.0, 1.0, 0.0, 1.0]);
    Ok(profile)
}

#[test]
fn it_has_the_time_of_each_op_and_every_hidden_copy() -> Result<()> {
    let (sim, place) = fresh();
    let profile = profiled(sim)?;
    let times: BTreeMap<_, _> = profile.ops().into_iter().map(|time| (time.op, time)).collect();
    let counts: Vec<_> =
        times.values().map(|it| (it.op, it.place, it.calls, it.device.is_zero())).collect();
    assert_eq!(
        counts,
        [("abs", place, 1, true), ("add", place, 2, false), ("neg", Place::Cpu, 1, true)]
    );
    assert!(times["add"].device >= 2 * DELAY && times["abs"].host >= DELAY);

    let text = profile.to_string();
    let lines: Vec<_> =
        text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(lines[0], "op place calls host ms device ms");
    assert_eq!(
        lines[5..],
        [
            "converted for argument copies bytes reason".to_owned(),
            format!(
                "add y 2 32 moved from cpu to {place}, as the kernel takes it there; cast from int16, as the kernel takes float32"
            ),
            format!("abs out 1 16 moved from cpu to {place}, as the op fell back to the CPU"),
            format!("abs x 1 16 moved from {place} to cpu, as the op fell back to the CPU"),
            String::new(),
            "fell back calls reason".to_owned(),
            format!("abs 1 {place} has no kernel for float32"),
        ]
    );
    Ok(())
}

#[test]
fn the_trace_has_a_row_for_each_stream() -> Result<()> {
    let ((sim, place), folder) = (fresh(), tempfile::tempdir().unwrap());
    let (profile, path) = (profiled(sim)?, folder.path().join("trace.json"));
    profile.save_chrome_trace(&path)?;
    let trace: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();

    let mut rows = Vec::new();
    for row in events.iter().filter(|event| event["ph"] == "M") {
        let slices: Vec<_> =
            events.iter().filter(|it| it["ph"] == "X" && it["tid"] == row["tid"]).collect();
        let time = |slice: &Value, key: &str| slice[key].as_f64().unwrap();
        for [a, b] in slices.array_windows() {
            assert!(time(a, "ts") + time(a, "dur") <= time(b, "ts") + 0.01, "{a} overlaps {b}");
        }
        let names: Vec<_> = slices.iter().map(|slice| slice["name"].as_str().unwrap()).collect();
        rows.push(format!("{}: {}", row["args"]["name"].as_str().unwrap(), names.join(", ")));
    }
    assert_eq!(
        rows,
        [
            "host: neg, add, add, abs".to_owned(),
            format!("{place} stream 0: upload, strided copy, add, upload, strided copy, add"),
            format!("{place} stream 1: download, upload"),
        ]
    );
    let saved = profile.save_chrome_trace(folder.path().join("no/trace.json"));
    assert_refused(saved, &["no/trace.json"]);
    Ok(())
}

#[test]
fn scopes_nest_and_outlast_a_panic() {
    let x = counting(&[2]).to(fresh().1).unwrap();
    let (inner, outer) = profile::record(|| {
        ops::neg(&x).unwrap();
        assert!(std::panic::catch_unwind(|| profile::record(|| panic!("on purpose"))).is_err());
        profile::record(|| ops::abs(&x)).1
    });
    assert_eq!((inner.ops().len(), outer.ops().len()), (1, 2));
    assert_eq!(profile::record(|| ()).1.to_string(), "no op was called");
}

#[test]
fn it_shows_a_way_through_the_host_and_no_fallback_of_a_refused_call() -> Result<()> {
    let x = counting(&[4, 4]).to(NPU)?;
    let (_, profile) = profile::record(|| {
        ops::relu_(&x.slice_axis(1, .., 2).unwrap()).unwrap();
        let image = x.t().unwrap().reshape(&[1, 1, 4, 4]).unwrap().flip(3).unwrap();
        ops::conv2d(&image, &counting(&[1, 1, 1, 1]), None).unwrap();
        ops::softmax::with().axis(2).call(&x).unwrap_err();
    });
    let through_host =
        profile.conversions().iter().filter(|it| it.reason().contains("through the host"));
    let arguments = through_host.map(|it| (it.op, it.argument)).collect::<Vec<_>>();
    assert_eq!(arguments, [("relu", "out"), ("conv2d", "x")]);
    assert_eq!(profile.fallbacks(), []);
    Ok(())
}
