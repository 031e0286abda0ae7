//! Each limit admits its last value, and refuses anything beyond it promptly.

use opwright_codegen::Mode;

use crate::support::{assert_only_error, entry, load};

fn numbered(n: usize, separator: &str, item: impl Fn(usize) -> String) -> String {
    (0..n).map(item).collect::<Vec<_>>().join(separator)
}

fn with_default(expr: &str) -> String {
    entry(&[&format!("args: (Tensor x, int a = {expr})")])
}

#[track_caller]
fn assert_error(yaml: String, words: &str) {
    assert_only_error(&load(yaml, Mode::Complete).unwrap_err(), words);
}

#[track_caller]
fn assert_limit(limit: usize, words: &str, spec: impl Fn(usize) -> String) {
    assert_eq!(load(spec(limit), Mode::Complete).err(), None);
    assert_error(spec(limit + 1), words);
}

#[test]
fn arguments_outputs_and_names() {
    assert_limit(256, "at most 256 arguments", |n| {
        entry(&[&format!("args: ({})", numbered(n, ", ", |i| format!("Tensor x{i}")))])
    });
    assert_limit(64, "at most 64 outputs", |n| {
        entry(&[&format!("output: {}", numbered(n, ", ", |i| format!("Tensor(o{i})")))])
    });
    assert_limit(128, "at most 128 bytes", |n| entry(&[&format!("op: {}", "a".repeat(n))]));
}

#[test]
fn the_size_of_a_file() {
    assert_error("#".repeat((16 << 20) + 1), "larger than 16 MiB");
}

#[test]
fn the_depth_of_an_expression() {
    for (open, close) in [("(", ")"), ("- ", ""), ("1+", ""), ("true?1:", "")] {
        let nested = |n: usize| with_default(&format!("{}1{}", open.repeat(n), close.repeat(n)));
        assert_limit(64, "nested more than 64 deep", nested);
        assert_error(nested(50_000), "nested more than 64 deep");
    }
}

#[test]
fn deep_yaml_and_alias_bombs() {
    assert_error("[".repeat(10_000), "recursion limit");
    assert_error("- ".repeat(10_000), "recursion limit");
    assert_error("&a [*a]".into(), "recursion limit");
    let doubling = numbered(40, "\n", |i| format!("- &a{} [*a{i}, *a{i}]", i + 1));
    let bomb = format!("- &a0 {}\n{doubling}", "x".repeat(10_000));
    assert_error(bomb, "aliases make the file too large");
}

#[test]
fn a_long_chain_of_invokes_needs_no_deep_stack() {
    let op =
        |i| format!("- {{op: f{i}, args: (), output: Tensor, invoke: f{}()}}", (i + 1) % 10_000);
    assert_error(numbered(10_000, "\n", op), "in a cycle");
}

#[test]
fn each_of_many_errors_in_one_line_has_its_column() {
    let yaml = entry(&[&format!("optional: [{}]", numbered(2_000, ", ", |i| format!("z{i:04}")))]);
    let report = load(yaml, Mode::Complete).unwrap_err();
    assert_eq!(report.diagnostics.len(), 2_000);
    for (i, error) in report.diagnostics.iter().enumerate() {
        assert!(error.to_string().contains(&format!("--> ops.yaml:6:{}\n", 14 + 7 * i)), "{error}");
    }
}
