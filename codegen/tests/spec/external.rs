//! Tests on files that are not part of the project. Run them with `--ignored`.

use std::path::{Path, PathBuf};
use std::{env, fs};

use opwright_codegen::{Mode, Source, check};

fn folder(variable: &str) -> PathBuf {
    env::var_os(variable).unwrap_or_else(|| panic!("{variable} must name a folder")).into()
}

fn yaml_files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        paths.filter(|path| path.extension() == Some("yaml".as_ref())).collect();
    files.sort();
    assert!(!files.is_empty(), "{} has no YAML files", folder.display());
    files
}

fn paddle_source(path: &PathBuf) -> Source {
    match path.file_name().unwrap().to_str().unwrap().split_once('_') {
        Some((module @ ("sparse" | "strings"), _)) => Source::file(path).in_module(module),
        _ => Source::file(path),
    }
}

#[test]
#[ignore = "needs OPWRIGHT_PADDLE_SPECS: a folder with Paddle's files in 2023-08/ and 2024-09/"]
fn paddles_files_load_unchanged_as_interfaces() {
    for (version, counts) in [("2023-08", [720, 92, 4]), ("2024-09", [954, 96, 4])] {
        let files = yaml_files(&folder("OPWRIGHT_PADDLE_SPECS").join(version));
        let sources: Vec<_> = files.iter().map(paddle_source).collect();
        let spec = check(&sources, Mode::Interface).unwrap();
        let found: Vec<_> = spec.namespaces.iter().map(|namespace| namespace.ops.len()).collect();
        assert_eq!(found, counts, "{version}");
    }
}

/// Each file starts with `# error on line 3; the message names: Tensr, Tensor`.
#[test]
#[ignore = "needs OPWRIGHT_SPEC_MISTAKES: a folder of specs that each hold one mistake"]
fn each_mistake_fails_as_its_first_line_says() {
    for path in yaml_files(&folder("OPWRIGHT_SPEC_MISTAKES")) {
        let text = fs::read_to_string(&path).unwrap();
        let claim = text.lines().next().unwrap().strip_prefix("# error on line ").unwrap();
        let (line, words) = claim.split_once("; the message names: ").unwrap();
        let report = check(&[Source::file(&path)], Mode::Complete).unwrap_err();
        let [error] = &report.diagnostics[..] else { panic!("not one error:\n{report}") };
        assert_eq!(error.location.as_ref().unwrap().line.to_string(), line, "{report}");
        let said = format!("{} {}", error.message, error.help.as_deref().unwrap_or(""));
        assert!(words.split(", ").all(|word| said.contains(word)), "{words}:\n{report}");
    }
}
