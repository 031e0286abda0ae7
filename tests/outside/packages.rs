//! The crates as `cargo package` makes them.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::scratch::{Scratch, variable};

const CRATES: [&str; 9] = [
    "opwright",
    "opwright-cli",
    "opwright-codegen",
    "opwright-cuda",
    "opwright-macros",
    "opwright-python",
    "opwright-runtime",
    "opwright-standard-python",
    "opwright-testing",
];

/// One folder for all tests, so that they share a build. Building the crates is their verification.
static UNPACKED: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("packages");
    let _ = fs::remove_dir_all(&folder);
    Scratch::new().succeed(&format!(
        r#"cargo package --manifest-path "$CHECKOUT/Cargo.toml" --allow-dirty --no-verify --exclude-lockfile -p {}
        mkdir {folder:?}
        for package in "$CARGO_TARGET_DIR"/package/*.crate; do tar -xmf "$package" -C {folder:?}; done"#,
        CRATES.join(" -p ")
    ));
    folder
});

fn unpacked(name: &str) -> PathBuf {
    UNPACKED.join(format!("{name}-{}", env!("CARGO_PKG_VERSION")))
}

/// The packaged crates stand in for those of the registry. The two that nothing depends on are in the folder itself.
pub fn scratch() -> Scratch {
    let scratch = Scratch::new();
    let mut config = String::new();
    for name in CRATES {
        if matches!(name, "opwright-cli" | "opwright-standard-python") {
            scratch.succeed(&format!("cp -r {:?} {name}", unpacked(name)));
        } else {
            config += &format!("patch.crates-io.{name}.path = {:?}\n", unpacked(name));
        }
    }
    scratch.write(".cargo/config.toml", &config);
    scratch
}

#[test]
#[ignore = "needs OPWRIGHT_PYTHON_PATH, OPWRIGHT_OLDEST_PYTHON_PATH and g++, and builds for minutes"]
fn the_wheel_of_the_standard_ops_passes_the_python_tests() {
    let [libraries, oldest] = ["OPWRIGHT_PYTHON_PATH", "OPWRIGHT_OLDEST_PYTHON_PATH"].map(variable);

    scratch().succeed(&format!(
        r#"python3 -m venv .venv
        . .venv/bin/activate
        pip install ./opwright-standard-python
        export PYTHONPATH={libraries:?}
        cd "$CHECKOUT"
        python -m pytest --quiet
        PYTHONPATH={oldest:?} python -m pytest --quiet
        tests/cuda/stand-ins/run python -m pytest --quiet python/tests/test_{{,torch_}}cuda.py -m 'driver or stand_ins'"#
    ));
}
