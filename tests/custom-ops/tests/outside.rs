//! Crates outside the checkout that depend on opwright by git URL, built by Cargo as a user's are.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

struct Project {
    folder: tempfile::TempDir,
}

impl Project {
    /// A package with the README's spec and program.
    fn new() -> Self {
        let project = Self { folder: tempfile::tempdir().unwrap() };
        let block = |language: &str| {
            let readme = include_str!("../../../README.md");
            readme.split("```").find_map(|block| block.strip_prefix(language)).unwrap()
        };
        project.write_package("", "user", "");
        project.write("ops.yaml", block("yaml\n"));
        project.write("build.rs", r#"fn main() { opwright_codegen::build("ops.yaml"); }"#);
        project.write("src/main.rs", block("rust\n"));
        project
    }

    fn write_package(&self, folder: &str, name: &str, dependencies: &str) {
        let url = env::var("OPWRIGHT_GIT_URL")
            .expect("OPWRIGHT_GIT_URL must be the URL of this repository");
        let manifest = format!(
            "[package]\nname = '{name}'\nedition = '2024'\n\
             [build-dependencies]\nopwright-codegen = {{ git = '{url}' }}\n\
             [dependencies]\nopwright = {{ git = '{url}', default-features = false }}\n{dependencies}\n"
        );
        self.write(&format!("{folder}Cargo.toml"), &manifest);
    }

    fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    fn write(&self, file: &str, text: &str) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), text).unwrap();
    }

    fn replace(&self, file: &str, old: &str, new: &str) {
        let text = fs::read_to_string(self.path(file)).unwrap();
        assert!(text.contains(old), "{file} lacks {old:?}");
        self.write(file, &text.replace(old, new));
    }

    /// Whether it succeeded, and all that it printed.
    fn cargo(&self, arguments: &[&str]) -> (bool, String) {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(arguments).env("CARGO_TERM_COLOR", "never").current_dir(self.folder.path());
        let output = cargo
            .env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("outside"))
            .output()
            .unwrap();
        (
            output.status.success(),
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned(),
        )
    }

    #[track_caller]
    fn succeed(&self, arguments: &[&str]) -> String {
        let (succeeded, printed) = self.cargo(arguments);
        assert!(succeeded && !printed.contains("warning:"), "{printed}");
        printed
    }
}

#[test]
#[ignore = "needs OPWRIGHT_GIT_URL, and builds for minutes"]
fn a_users_crate_builds_regenerates_and_keeps_its_kernels() {
    let project = Project::new();
    project.succeed(&["run"]);
    assert!(
        !project.succeed(&["build"]).contains("Compiling"),
        "a build with no change did something"
    );

    project.replace("ops.yaml", "0.25", "0.5");
    let (succeeded, printed) = project.cargo(&["run"]);
    assert!(
        !succeeded && printed.contains("left: [2.0, 3.0, -2.0, -2.0]"),
        "the new default was not used:\n{printed}"
    );

    project.replace("ops.yaml", "0.5", "0.25");
    project.replace("ops.yaml", "support_trans_dtype", "support_trans_type");
    let (succeeded, printed) = project.cargo(&["build"]);
    assert!(
        !succeeded && printed.contains("ops.yaml:6:20") && !printed.contains("panicked"),
        "{printed}"
    );
    project.replace("ops.yaml", "support_trans_type", "support_trans_dtype");

    move_the_kernel_to_a_back_end(&project);
    project.succeed(&["run"]);
    project.succeed(&["run", "--release"]);
    project.succeed(&["run", "--release", "--config", "profile.release.lto = true"]);
}

/// The spec goes to one dependency, and the kernel to a module of another that nothing refers to.
fn move_the_kernel_to_a_back_end(project: &Project) {
    let program = fs::read_to_string(project.path("src/main.rs")).unwrap();
    let (kernel, main) =
        program.split_once("include_ops!();").unwrap().1.split_once("fn main").unwrap();

    project.write_package("spec/", "spec", "");
    project.write("spec/build.rs", r#"fn main() { opwright_codegen::Builder::new().file("../ops.yaml").interface().build(); }"#);
    project.write("spec/src/lib.rs", "#![forbid(unsafe_code)]\nopwright::include_ops!();");

    project.write_package("backend/", "backend", "spec = { path = '../spec' }");
    let kernel = kernel.replace("elementwise,", "elementwise, implements = spec::ops::leaky_gate,");
    project.write(
        "backend/src/lib.rs",
        &format!("#![forbid(unsafe_code)]\nmod unused {{ use opwright::prelude::*; {kernel} }}"),
    );

    project.write_package("", "user", "spec = { path = 'spec' }\nbackend = { path = 'backend' }");
    project.write(
        "src/main.rs",
        &format!("use backend as _;\nuse opwright::prelude::*;\nuse spec::ops;\nfn main{main}"),
    );
}
