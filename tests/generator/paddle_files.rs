//! Paddle's files as a spec. The build script and the tests share this module.

use std::fs;
use std::path::{Path, PathBuf};

use opwright_codegen::Builder;

/// The YAML files of a folder, in order.
pub fn yaml_files(folder: &Path) -> Vec<PathBuf> {
    let entries =
        fs::read_dir(folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let paths = entries.map(|entry| entry.expect("the folder is readable").path());
    let mut files: Vec<_> =
        paths.filter(|path| path.extension() == Some("yaml".as_ref())).collect();
    files.sort();
    assert!(!files.is_empty(), "{} has no YAML files", folder.display());
    files
}

/// The namespace of a file, unless that is the root.
pub fn module_of(file: &Path) -> Option<&str> {
    let prefix = file.file_name()?.to_str()?.split('_').next()?;
    matches!(prefix, "sparse" | "strings").then_some(prefix)
}

/// The interface of one set of files.
pub fn builder(folder: &Path) -> Builder {
    yaml_files(folder).iter().fold(Builder::new().interface(), |builder, file| {
        match module_of(file) {
            Some(module) => builder.module(module, [file]),
            None => builder.file(file),
        }
    })
}
