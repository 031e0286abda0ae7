//! The examples, built as the running test was.

use std::path::PathBuf;
use std::process::Command;

pub fn program(name: &str) -> PathBuf {
    let test = std::env::current_exe().unwrap();
    let profile = test.ancestors().nth(2).unwrap();
    let mut build = Command::new(env!("CARGO"));
    // With the whole workspace selected, the features are those of `cargo test --workspace`, whose build serves.
    build
        .args(["build", "--quiet", "--workspace", "--example", name])
        .args(profile.ends_with("release").then_some("--release"))
        .args(cfg!(feature = "mpi").then_some("--features=mpi"));
    assert!(build.status().unwrap().success());
    profile.join("examples").join(name)
}
