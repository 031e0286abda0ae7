//! The commands, as a user runs them.

use std::fs;
use std::path::Path;
use std::process::Command;

const RELU: &str = "\
- op: relu
  args: (Tensor x)
  output: Tensor(out)
  infer_meta: {func: unchanged}
  kernel: {func: relu}
  backward: relu_grad
";

const RELU_GRAD: &str = "\
- backward_op: relu_grad
  forward: relu (Tensor x) -> Tensor(out)
  args: (Tensor out, Tensor out_grad)
  output: Tensor(x_grad)
  infer_meta: {func: unchanged}
  kernel: {func: relu_grad}
";

/// The exit code, standard output and standard error.
fn opwright(folder: &Path, args: &[&str]) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_opwright"));
    let output = command.current_dir(folder).args(args).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn beside_specs(command: &str, args: &[&str]) -> (i32, String, String) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("ops.yaml"), RELU).unwrap();
    fs::write(folder.path().join("backward.yaml"), RELU_GRAD).unwrap();
    opwright(folder.path(), &[&[command], args].concat())
}

fn check(args: &[&str]) -> (i32, String, String) {
    beside_specs("check", args)
}

#[test]
fn the_files_are_one_namespace_and_backward_ops_count() {
    assert_eq!(check(&["ops.yaml", "backward.yaml"]), (0, "2 ops\n".into(), String::new()));
}

#[test]
fn an_error_goes_to_standard_error_with_its_place() {
    let (code, stdout, stderr) = check(&["ops.yaml"]);
    assert_eq!((code, &*stdout), (1, ""));
    assert!(stderr.starts_with("error: ") && stderr.contains("ops.yaml:6:13"), "{stderr}");
}

#[test]
fn an_interface_passes_with_a_warning() {
    let (code, stdout, stderr) = check(&["--interface", "ops.yaml"]);
    assert_eq!((code, &*stdout), (0, "1 ops, 1 warning\n"));
    assert!(stderr.starts_with("warning: ") && stderr.contains("ops.yaml:6:13"), "{stderr}");
}

#[test]
fn a_file_that_cannot_be_read_is_named() {
    let (code, _, stderr) = check(&["missing.yaml"]);
    assert_eq!(code, 1);
    assert!(stderr.contains("cannot read `missing.yaml`"), "{stderr}");
}

#[test]
fn no_file_is_a_usage_error() {
    let (code, _, stderr) = check(&[]);
    assert_eq!(code, 2);
    assert!(stderr.contains("<FILE>"), "{stderr}");
}

#[test]
fn json_has_the_count_and_each_diagnostic_with_its_place() {
    for (args, code, ops, severity) in [
        (&["--json", "ops.yaml"][..], 1, None, "error"),
        (&["--json", "--interface", "ops.yaml"], 0, Some(1), "warning"),
    ] {
        let (found, stdout, stderr) = check(args);
        let json: serde_json::Value = serde_json::from_str(&stdout).unwrap();
        assert_eq!((found, json["ops"].as_u64(), &*stderr), (code, ops, ""));
        let [diagnostic] = &json["diagnostics"].as_array().unwrap()[..] else { panic!("{json}") };
        let fields = ["severity", "file", "line", "column"].map(|key| diagnostic[key].clone());
        assert_eq!(serde_json::json!(fields), serde_json::json!([severity, "ops.yaml", 6, 13]));
        assert!(diagnostic["message"].as_str().unwrap().contains("relu_grad"));
    }
}

#[test]
fn explain_gives_the_signature_the_inputs_and_the_code() {
    let (code, stdout, _) = beside_specs("explain", &["ops.yaml", "backward.yaml", "relu"]);
    assert_eq!(code, 0);
    for part in [
        "fn relu(x: &Tensor) -> Result<Tensor>",
        "`x` may be moved",
        "from the op `relu_grad`",
        "pub mod relu",
    ] {
        assert!(stdout.contains(part), "{part}: {stdout}");
    }
    let (code, _, stderr) = beside_specs("explain", &["ops.yaml", "rellu"]);
    assert!(code == 1 && stderr.contains("did you mean `relu`?"), "{stderr}");
}

#[test]
fn explain_gives_the_stages_of_a_row_kernel() {
    let stages = |op: &str| {
        let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/row_kernels");
        let stdout = opwright(&example, &["explain", "ops.yaml", op]).1;
        let lines = stdout.lines().skip_while(|line| !line.starts_with("Stages")).skip(1);
        lines
            .map(str::trim)
            .filter(|it| it.starts_with(char::is_numeric))
            .collect::<Vec<_>>()
            .join("\n")
    };
    assert_eq!(stages("rotary"), "1. stores the results");
    assert_eq!(
        stages("layer_norm"),
        "1. reduces `row::mean(x)`\n2. reduces `row::mean(x * x)` in `rms_norm`\n3. stores the results"
    );
    assert_eq!(
        stages("kl_divergence"),
        "1. reduces the maximum for `row::logsumexp(logits)`\n\
         2. reduces the sum for `row::logsumexp(logits)`\n\
         3. reduces `row::sum(if target > 0.0 { target * (target.ln() - log_softmax) } else { 0.0 })`\n\
         4. stores the results"
    );
    // Reductions that do not wait for each other share a stage.
    assert_eq!(stages("cross_entropy").lines().next().unwrap().matches("row::").count(), 3);
}

#[test]
fn a_new_crate_has_a_valid_spec_and_python_only_if_asked() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(opwright(folder.path(), &["new", "--git", ".", "no-clone"]).0, 1);
    let url = "ssh://git@example.com/a\"b\\{name}";
    assert_eq!(opwright(folder.path(), &["new", "in/Plain-Ops"]).0, 0);
    assert_eq!(opwright(folder.path(), &["new", "--python", "--git", url, "both"]).0, 0);
    let read = |file| fs::read_to_string(folder.path().join(file)).unwrap_or_default();

    assert_eq!(opwright(folder.path(), &["check", "in/Plain-Ops/ops.yaml"]).1, "1 ops\n");
    assert_eq!(read("both/ops.schema.json"), opwright(folder.path(), &["schema"]).1);
    assert!(read("in/Plain-Ops/benches/ops.rs").contains("use plain_ops::ops;"));
    assert!(!read("in/Plain-Ops/Cargo.toml").contains("python"));
    assert!(read("in/Plain-Ops/pyproject.toml").is_empty());
    let dependency = r#"opwright-python = { git = "ssh://git@example.com/a\"b\\{name}","#;
    assert!(read("both/Cargo.toml").contains(dependency));
}

#[test]
fn new_refuses_a_bad_name_or_a_folder_in_use_and_writes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir_all(folder.path().join("used/src")).unwrap();
    for (name, cause) in [
        ("used", "exists"),
        ("3d", "cannot name a crate"),
        ("a b", "cannot name a crate"),
        ("lambda", "keyword"),
    ] {
        let (code, _, stderr) = opwright(folder.path(), &["new", name]);
        assert!(code == 1 && stderr.contains(cause), "{stderr}");
    }
    let entries = ["", "used"].map(|it| fs::read_dir(folder.path().join(it)).unwrap().count());
    assert_eq!(entries, [1, 1]);
}
