//! `opwright check`, as a user runs it.

use std::fs;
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
fn check(args: &[&str]) -> (i32, String, String) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("ops.yaml"), RELU).unwrap();
    fs::write(folder.path().join("backward.yaml"), RELU_GRAD).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_opwright"));
    let output = command.current_dir(&folder).arg("check").args(args).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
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
