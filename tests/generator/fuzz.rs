//! A damaged spec is accepted, or refused with a reason and a place. It never causes a panic.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs, panic};

use opwright_codegen::{Builder, Mode, Source, check, explain};

use crate::mutate;

/// Whether it is accepted.
fn try_everything_on(file: &Path, mode: Mode) -> bool {
    match check(&[Source::file(file)], mode) {
        Ok(spec) => {
            if let Some(op) = spec.namespaces[0].ops.last() {
                explain(&spec, &op.name).unwrap();
            }
            let builder = Builder::new().file(file).python();
            if mode == Mode::Interface { builder.interface() } else { builder }.generate().unwrap();
            true
        }
        Err(report) => {
            assert!(report.errors().next().is_some());
            for error in report.errors() {
                let place = format!("--> {}\n", error.location.as_ref().unwrap());
                assert!(error.to_string().contains(&place), "{place}{error}");
            }
            false
        }
    }
}

/// With `OPWRIGHT_FUZZ_SECONDS` it goes on for that long.
#[test]
fn a_mutant_is_accepted_or_has_a_located_error() {
    let seconds = env::var("OPWRIGHT_FUZZ_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    let (folder, end) =
        (tempfile::tempdir().unwrap(), Instant::now() + Duration::from_secs(seconds));
    let file = folder.path().join("ops.yaml");

    let (mut tried, mut accepted, mut slowest) = (0, 0, Duration::ZERO);
    for seed in (0..).take_while(|&seed| seed < 100 || Instant::now() < end) {
        let (spec, mode) =
            (mutate::mutant(seed), if seed % 4 == 0 { Mode::Complete } else { Mode::Interface });
        fs::write(&file, &spec).unwrap();
        let start = Instant::now();
        let outcome = panic::catch_unwind(|| try_everything_on(&file, mode));
        accepted += u64::from(outcome.unwrap_or_else(|_| panic!("seed {seed}:\n{spec}")));
        (tried, slowest) = (tried + 1, slowest.max(start.elapsed()));
    }
    println!("{tried} mutants, {accepted} accepted, the slowest in {slowest:.1?}");
    assert!(0 < accepted && accepted < tried);
}
