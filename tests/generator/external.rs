//! Tests on files that are not part of the project. Run them with `--ignored`.

use std::fs;
use std::path::PathBuf;

use opwright_codegen::{Mode, Source, check};

use crate::paddle_files::{builder, module_of, yaml_files};

fn folder(variable: &str) -> PathBuf {
    support::variable(variable).into()
}

fn paddle_source(path: &PathBuf) -> Source {
    module_of(path).into_iter().fold(Source::file(path), Source::in_module)
}

#[test]
#[ignore = "needs OPWRIGHT_PADDLE_SPECS: a folder with Paddle's files in 2023-08/ and 2024-09/"]
fn paddles_ops_take_at_most_forty_lines_each() {
    let generated = builder(&folder("OPWRIGHT_PADDLE_SPECS").join("2024-09")).generate().unwrap();
    let lines = generated.code.lines().count();
    assert!(lines <= 40 * 1054, "{lines} lines");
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
