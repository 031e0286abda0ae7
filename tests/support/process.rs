//! Tests that run in other processes: copies of the test program, and the examples.

use std::path::PathBuf;
use std::process::{Command, Output};
use std::{env, thread};

const CASE: &str = "OPWRIGHT_TEST_CASE";

/// Runs the calling test again in a new process, where [`rerun_case`] returns `case`. `command` ends with
/// the path of this program.
pub fn rerun(command: &mut Command, case: &str) -> Output {
    let test = thread::current().name().expect("a test's thread has its name").to_owned();
    command.args(["--exact", &test, "--include-ignored", "--nocapture"]);
    command.env(CASE, case).output().unwrap()
}

/// The case that [`rerun`] has started this process for, or `None` in the first process.
pub fn rerun_case() -> Option<String> {
    env::var(CASE).ok()
}

/// Runs the calling test again for each of `cases`, in a process that `prepare` sets up, and asserts that it
/// passes. Returns the case in those processes, and `None` in the first.
pub fn in_children(cases: &[&str], prepare: impl Fn(&str, &mut Command)) -> Option<String> {
    rerun_case().or_else(|| {
        for case in cases {
            let mut child = Command::new(this_program());
            prepare(case, &mut child);
            let report = printed(&rerun(&mut child, case));
            assert!(report.contains("1 passed"), "{case}: {report}");
        }
        None
    })
}

/// Runs `test` in a process of its own, for a test that measures or changes the state of the whole process.
pub fn alone<E>(test: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
    in_children(&["alone"], |_, _| {}).map_or(Ok(()), |_| test())
}

/// The path of the running test program.
pub fn this_program() -> PathBuf {
    env::current_exe().unwrap()
}

/// What a process wrote on standard output, and then on standard error.
pub fn printed(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}

/// Builds an example as the running test was built, and returns its path.
pub fn example(name: &str) -> PathBuf {
    let test = this_program();
    let profile = test.ancestors().nth(2).unwrap();
    let mut build = Command::new(env!("CARGO"));
    // With the whole workspace selected, the features are those of `cargo test --workspace`, whose build serves.
    build
        .args(["build", "--quiet", "--workspace", "--example", name])
        .args(profile.ends_with("release").then_some("--release"))
        .args(env::var("OPWRIGHT_CARGO_CONFIG").map(|file| format!("--config={file}")))
        .args(cfg!(feature = "mpi").then_some("--features=mpi"));
    assert!(build.status().unwrap().success());
    profile.join("examples").join(name)
}

/// The peak resident size in MB of the process `id`, or `self`. `None` once it has ended.
pub fn peak_megabytes(id: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.trim().strip_suffix(" kB")?.parse::<f64>().ok()? * 1024.0 / 1e6)
}
