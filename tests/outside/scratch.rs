//! A folder outside the checkout, and a shell in it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

pub fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} is not set: see docs/testing.md"))
}

/// The language and the text of each block of a Markdown page.
pub fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

pub struct Scratch {
    folder: tempfile::TempDir,
}

impl Scratch {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap() }
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    pub fn write(&self, file: &str, text: &str) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), text).unwrap();
    }

    #[track_caller]
    pub fn replace(&self, file: &str, old: &str, new: &str) {
        assert!(self.read(file).contains(old), "{file} lacks {old:?}");
        self.write(file, &self.read(file).replace(old, new));
    }

    /// Whether it succeeded, and all that it printed. `CHECKOUT` is the root of this repository.
    pub fn run(&self, script: &str) -> (bool, String) {
        let mut bash = Command::new("bash");
        bash.args(["-ec", &format!("exec 2>&1; PATH=$PWD/bin:$PATH\n{script}")])
            .current_dir(&self.folder);
        bash.env("CHECKOUT", Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."));
        bash.env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("outside"));
        bash.env("CARGO_INSTALL_ROOT", self.folder.path()).env("CARGO_TERM_COLOR", "never");
        // This saves minutes. A script that looks at what the optimiser does turns it back on.
        bash.env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0").env("CARGO_PROFILE_DEV_DEBUG", "false");
        let output = bash.output().unwrap();
        (output.status.success(), String::from_utf8_lossy(&output.stdout).into_owned())
    }

    #[track_caller]
    pub fn succeed(&self, script: &str) -> String {
        let (succeeded, printed) = self.run(script);
        // As in "`fused` (lib) generated 2 warnings".
        assert!(succeeded && !printed.contains(") generated "), "{printed}");
        printed
    }
}
