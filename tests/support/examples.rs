//! The examples, built as the running test was.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

pub static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut build = Command::new(env!("CARGO"));
    build.args(["build", "--quiet", "-p", "opwright", "--examples"]);
    build
        .args((!cfg!(debug_assertions)).then_some("--release"))
        .args(cfg!(feature = "mpi").then_some("--features=mpi"));
    assert!(build.status().unwrap().success());
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples")
});
