//! What a `build.rs` calls.

use std::path::{Path, PathBuf};
use std::{env, fs, io, process};

use crate::{Mode, Report, Source, check, emit, syntax};

/// Generates the ops of one spec file, for `opwright::include_ops!()`. Call it from `build.rs`.
///
/// A mistake in the spec is printed, and fails the build. [`Builder`] has more options.
pub fn build(file: impl AsRef<Path>) {
    Builder::new().file(file).build();
}

/// Generates ops from several files, with submodules, or as an interface.
///
/// ```no_run
/// opwright_codegen::Builder::new()
///     .files(["ops.yaml", "backward.yaml"])
///     .module("sparse", ["sparse_ops.yaml"])
///     .interface()
///     .build();
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    name: Option<String>,
    sources: Vec<Source>,
    mode: Mode,
    has_python: bool,
}

/// The result of [`Builder::generate`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Generated {
    /// The formatted contents of `pub mod ops`.
    pub code: String,
    /// Those of the module that `test_ops!` defines.
    pub tests: String,
    /// With [`Builder::python`], the files of the Python package, each with its path in `OUT_DIR`.
    pub python: Vec<(String, String)>,
    /// What deserves a look in the spec.
    pub warnings: Report,
}

impl Builder {
    /// A complete spec with no files yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a file to the root namespace. A relative path starts at the package's folder.
    pub fn file(self, path: impl AsRef<Path>) -> Self {
        self.files([path])
    }

    /// Adds several files to the root namespace.
    pub fn files(mut self, paths: impl IntoIterator<Item: AsRef<Path>>) -> Self {
        self.sources.extend(paths.into_iter().map(Source::file));
        self
    }

    /// Adds files to the submodule `ops::NAME`, which is a namespace of its own.
    pub fn module(mut self, name: &str, paths: impl IntoIterator<Item: AsRef<Path>>) -> Self {
        self.sources.extend(paths.into_iter().map(|path| Source::file(path).in_module(name)));
        self
    }

    /// Makes the spec an interface. It only declares ops, and any crate may supply as many of their
    /// kernels, shape rules and functions as it likes. Calling an op that lacks one is an error.
    pub fn interface(self) -> Self {
        Self { mode: Mode::Interface, ..self }
    }

    /// Names a second spec of the package, for `opwright::include_ops!("NAME")`.
    pub fn name(self, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..self }
    }

    /// Also generates Python functions and their type stubs, for `opwright_python::package!`.
    pub fn python(self) -> Self {
        Self { has_python: true, ..self }
    }

    /// Checks the spec and gives its code, with no effect on a build.
    pub fn generate(&self) -> Result<Generated, Report> {
        if let Some(fault) = syntax::name_fault(self.spec_name()) {
            return Err(Report::error(format!("cannot name a spec: {fault}")));
        }
        let spec = check(&self.sources, self.mode)?;
        let (code, tests) = (emit::ops(&spec, self.spec_name()), emit::tests(&spec));
        let mut python = Vec::new();
        if self.has_python {
            python.push((self.rust_file("python.rs"), emit::python::table(&spec)));
            python.extend(emit::python::stubs(&spec));
        }
        Ok(Generated { code, tests, python, warnings: spec.warnings })
    }

    /// Writes the code where `include_ops!` finds it, and has Cargo watch the files.
    ///
    /// A mistake in the spec is printed, and fails the build.
    pub fn build(&self) {
        if let Err(report) = self.try_build() {
            eprint!("{report}");
            process::exit(1);
        }
    }

    fn try_build(&self) -> Result<(), Report> {
        for source in &self.sources {
            println!("cargo::rerun-if-changed={}", source.name);
        }
        let Generated { code, tests, python, warnings } = self.generate()?;
        for line in warnings.to_string().lines().filter(|line| !line.is_empty()) {
            println!("cargo::warning={}", line.strip_prefix("warning: ").unwrap_or(line));
        }

        let Some(folder) = env::var_os("OUT_DIR").map(PathBuf::from) else {
            return Err(Report::error("OUT_DIR is not set: call this from build.rs".to_owned()));
        };
        let rust = [(self.rust_file("rs"), code), (self.rust_file("tests.rs"), tests)];
        rust.into_iter().chain(python).try_for_each(|(name, code)| {
            let file = folder.join(name);
            write_if_changed(&file, &code).map_err(|error| {
                Report::error(format!("cannot write `{}`: {error}", file.display()))
            })
        })
    }

    fn rust_file(&self, extension: &str) -> String {
        format!("opwright/{}.{extension}", self.spec_name())
    }

    fn spec_name(&self) -> &str {
        self.name.as_deref().unwrap_or("ops")
    }
}

fn write_if_changed(file: &Path, code: &str) -> io::Result<()> {
    if fs::read(file).is_ok_and(|old| old == code.as_bytes()) {
        return Ok(());
    }
    file.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(file, code)
}
