//! `opwright new`.
//!
//! In a template, `{name}` is the package's name, `{library}` its library's, and `{source}` where Cargo finds opwright.
//! A line that starts with `+` is only for Python.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use opwright_codegen::SCHEMA;

macro_rules! templates {
    ($($path:literal),*) => { [$(($path, include_str!(concat!("../templates/", $path, ".in")))),*] };
}

const TEMPLATES: [(&str, &str); 7] = templates![
    "Cargo.toml",
    "build.rs",
    "ops.yaml",
    "src/lib.rs",
    "benches/ops.rs",
    "README.md",
    "pyproject.toml"
];

/// Keywords of Rust or Python, and the names of crates and modules that the new one uses.
const TAKEN: &str = "abstract alloc and as assert async await become box break build class const continue core crate criterion \
    def del deps do dyn elif else enum examples except extern false final finally fn for from gen global if impl import in incremental is \
    lambda let loop macro match mod move mut nonlocal not numpy ops opwright opwright_codegen opwright_cuda opwright_macros opwright_python opwright_runtime or override pass priv \
    proc_macro pub pyo3 raise ref return self static std struct super test torch trait true try type typeof unsafe unsized use \
    virtual where while with yield";

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder to make. Its last part is the crate's name.
    #[arg(value_name = "NAME")]
    folder: PathBuf,
    /// Make it a Python package too.
    #[arg(long)]
    python: bool,
    /// Get opwright from this git repository, and not from the registry.
    #[arg(long, value_name = "URL")]
    git: Option<String>,
}

/// Gives what to tell the user.
pub fn run(Arguments { folder, python, git }: &Arguments) -> Result<String, String> {
    let name = folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let library = library_name(name)?;
    let is_filled = fs::read_dir(folder).map(|mut entries| entries.next().is_some());
    if is_filled.unwrap_or_else(|_| folder.symlink_metadata().is_ok()) {
        return Err(format!("`{}` exists, and is not an empty folder", folder.display()));
    }
    let source = match git {
        // A string of JSON is one of TOML too.
        Some(url) => format!("git = {}", serde_json::Value::from(as_url(url)?)),
        None => format!("version = \"{}\"", env!("CARGO_PKG_VERSION")),
    };
    let fill = |template: &str| {
        let lines = template.split_inclusive('\n').filter(|line| *python || !line.starts_with('+'));
        let text: String = lines.map(|line| line.strip_prefix('+').unwrap_or(line)).collect();
        text.replace("{name}", name).replace("{library}", &library).replace("{source}", &source)
    };
    let mut files = TEMPLATES.map(|(path, template)| (path, fill(template))).to_vec();
    files.retain(|(_, text)| !text.is_empty());
    files.push(("ops.schema.json", SCHEMA.to_owned()));
    files.push((".gitignore", "/.venv\n/dist\n/target\n".to_owned()));
    write_all(folder, files).map_err(|it| format!("cannot make `{}`: {it}", folder.display()))?;
    let install = if *python { " and `pip install .`" } else { "" };
    Ok(format!("Made `{name}`. In its folder, try `cargo test`{install}.\n"))
}

fn library_name(name: &str) -> Result<String, String> {
    let is_name = name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.ends_with(|last: char| last.is_ascii_alphanumeric())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || matches!(it, '-' | '_'));
    let library = name.replace('-', "_").to_lowercase();
    match () {
        () if !is_name => Err(format!(
            "`{name}` cannot name a crate: use letters, digits, `-` and `_`, from a letter to a letter or digit"
        )),
        () if TAKEN.split(' ').any(|taken| taken == library) => {
            Err(format!("`{name}` is a keyword, or names something that the crate uses"))
        }
        () => Ok(library),
    }
}

/// Cargo takes no plain path.
fn as_url(git: &str) -> Result<String, String> {
    if git.contains("://") {
        return Ok(git.to_owned());
    }
    let folder = fs::canonicalize(git).map_err(|error| {
        format!("`{git}` is neither a URL such as `ssh://git@host/opwright` nor a folder: {error}")
    })?;
    // A bare repository has its `HEAD` at the top.
    if ![".git", "HEAD"].iter().any(|name| folder.join(name).exists()) {
        return Err(format!("`{git}` is not the root of a git repository"));
    }
    let url = format!("file://{}", folder.display());
    Ok(url.replace('%', "%25").replace('#', "%23").replace('?', "%3F"))
}

/// The folder appears whole, or not at all.
fn write_all(folder: &Path, files: Vec<(&str, String)>) -> io::Result<()> {
    let parent = folder.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(parent)?;
    let staging = tempfile::tempdir_in(parent)?;
    let staged = staging.path().join("crate");
    for (path, text) in files {
        let path = staged.join(path);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(path, text)?;
    }
    fs::rename(staged, folder)
}
