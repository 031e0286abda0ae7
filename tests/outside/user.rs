//! The README's program, in a crate that depends on opwright by git URL.

use crate::scratch::{Scratch, blocks, variable};

fn readme_block(language: &str) -> &'static str {
    blocks(include_str!("../../README.md")).find(|block| block.0 == language).unwrap().1
}

fn write_package(project: &Scratch, folder: &str, name: &str, rest: &str) {
    let url = variable("OPWRIGHT_GIT_URL");
    let manifest = format!(
        "[package]\nname = '{name}'\nedition = '2024'\n\
         [build-dependencies]\nopwright-codegen = {{ git = '{url}' }}\n\
         [dependencies]\nopwright = {{ git = '{url}', default-features = false }}\n{rest}\n"
    );
    project.write(&format!("{folder}Cargo.toml"), &manifest);
}

fn readme_project() -> Scratch {
    let project = Scratch::new();
    write_package(&project, "", "user", "");
    project.write("ops.yaml", readme_block("yaml"));
    project.write("build.rs", r#"fn main() { opwright_codegen::build("ops.yaml"); }"#);
    project.write("src/main.rs", readme_block("rust"));
    project
}

#[test]
#[ignore = "needs OPWRIGHT_GIT_URL, and builds for minutes"]
fn a_users_crate_builds_and_follows_its_spec() {
    let project = readme_project();
    project.succeed("cargo run");
    let is_fresh = !project.succeed("cargo build").contains("Compiling");
    assert!(is_fresh, "a build with no change did something");
    let packages = project.read("Cargo.lock");
    assert!(!packages.contains("cudarc") && !packages.contains("opwright-testing"), "{packages}");

    project.replace("ops.yaml", "1e-6", "192");
    let (succeeded, printed) = project.run("cargo run");
    let has_new_default = !succeeded && printed.contains("left: [0.5, -1.5, ");
    assert!(has_new_default, "the new default was not used:\n{printed}");

    project.replace("ops.yaml", "192", "1e-6");
    project.replace("ops.yaml", "out: [..., width]", "out: [..., widht]");
    let (succeeded, printed) = project.run("cargo build");
    let is_the_readmes = readme_block("text").lines().all(|line| printed.contains(line));
    assert!(!succeeded && is_the_readmes && !printed.contains("panicked"), "{printed}");
}

#[test]
#[ignore = "needs OPWRIGHT_GIT_URL, and builds for minutes"]
fn without_the_harness_only_the_tests_fail_to_build_and_say_what_to_add() {
    let project = readme_project();
    project.replace("src/main.rs", "include_ops!();", "include_ops!();\nopwright::test_ops!();");
    project.succeed("cargo build");
    let (succeeded, printed) = project.run("cargo test");
    let parts = ["[dev-dependencies]", r#"features = ["testing"]"#, "due to 1 previous error"];
    assert!(!succeeded && parts.iter().all(|part| printed.contains(part)), "{printed}");
}

#[test]
#[ignore = "needs OPWRIGHT_GIT_URL, and builds for minutes"]
fn a_program_that_never_names_cuda_has_the_back_end_just_with_the_feature() {
    let project = readme_project();
    let main =
        r#"fn main() { println!("{}", opwright::device::synchronize("cuda:0").unwrap_err()); }"#;
    project.write("src/main.rs", main);
    // Only the back end reads this variable, so an error that names it comes from there.
    let run =
        |features| project.succeed(&format!("OPWRIGHT_LIBCUDA=./absent cargo run {features}"));
    let (without, with) = (run(""), run("--features opwright/cuda"));
    assert!(without.contains("turn on the feature `cuda` of opwright"), "{without}");
    assert!(with.contains("OPWRIGHT_LIBCUDA names ./absent"), "{with}");
}

#[test]
#[ignore = "needs OPWRIGHT_GIT_URL and OPWRIGHT_PYTHON_PATH, and builds for minutes"]
fn the_linker_keeps_a_kernel_that_nothing_refers_to() {
    let project = readme_project();
    move_the_kernel_to_a_back_end(&project);
    // Optimised, each of the user's crates may lose what it takes for unused.
    let optimised = |name| format!("profile.release.package.{name}.opt-level = 3\n");
    project.write(".cargo/config.toml", &["user", "spec", "backend"].map(optimised).concat());
    project.succeed(
        "cargo run; cargo run --release; cargo run --release --config profile.release.lto=true",
    );

    let (url, libraries) = (variable("OPWRIGHT_GIT_URL"), variable("OPWRIGHT_PYTHON_PATH"));
    let bindings =
        format!("opwright-python.git = '{url}'\n[lib]\ncrate-type = ['cdylib']\n[workspace]");
    project.replace("Cargo.toml", "[workspace]", &bindings);
    let build =
        r#"fn main() { opwright_codegen::Builder::new().file("ops.yaml").python().build(); }"#;
    project.write("build.rs", build);
    project
        .write("src/lib.rs", "use backend as _;\nuse spec::ops;\nopwright_python::package!(user);");
    let printed = project.succeed(&format!(
        r#"PYO3_BUILD_EXTENSION_MODULE=1 cargo build --release --lib
        cp "$CARGO_TARGET_DIR/release/libuser.so" user.so
        PYTHONPATH={libraries:?} python3 -c 'import numpy, user; print(numpy.asarray(user.ops.rms_norm(numpy.array([-8.0]), numpy.array([2.0]), 0.0)))'"#
    ));
    assert!(printed.ends_with("[-2.]\n"), "{printed}");

    project.write("check.py", include_str!("../../python/tests/without_standard_ops.py"));
    project.succeed(&format!("PYTHONPATH={libraries:?} python3 check.py user"));
}

/// The spec goes to one dependency, and the kernel to a module of another that nothing refers to.
fn move_the_kernel_to_a_back_end(project: &Scratch) {
    let program = project.read("src/main.rs");
    let (kernel, main) =
        program.split_once("include_ops!();").unwrap().1.split_once("fn main").unwrap();

    write_package(project, "spec/", "spec", "");
    project.write("spec/build.rs", r#"fn main() { opwright_codegen::Builder::new().file("../ops.yaml").interface().build(); }"#);
    project.write("spec/src/lib.rs", "#![forbid(unsafe_code)]\nopwright::include_ops!();");

    write_package(project, "backend/", "backend", "spec = { path = '../spec' }");
    let kernel = kernel.replace("rows,", "rows, implements = spec::ops::rms_norm,");
    let backend =
        format!("#![forbid(unsafe_code)]\nmod unused {{ use opwright::prelude::*; {kernel} }}");
    project.write("backend/src/lib.rs", &backend);

    let rest = "spec = { path = 'spec' }\nbackend = { path = 'backend' }\n[workspace]";
    write_package(project, "", "user", rest);
    let main =
        format!("use backend as _;\nuse opwright::prelude::*;\nuse spec::ops;\nfn main{main}");
    project.write("src/main.rs", &main);
}
