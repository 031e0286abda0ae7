//! The examples, run as a user runs them.

use std::process::{Command, Stdio};
use std::time::Duration;

use support::models::reference;
use support::{process, variable};

/// What an example prints on standard output, and its peak memory in MB.
fn run(example: &str, arguments: &[&str]) -> (String, f64) {
    variable("OPWRIGHT_MODELS");
    let mut command = Command::new(process::example(example));
    let mut child = command.args(arguments).stdout(Stdio::piped()).spawn().unwrap();
    let mut peak = f64::NAN;
    while child.try_wait().unwrap().is_none() {
        peak = process::peak_megabytes(&child.id().to_string()).unwrap_or(peak);
        std::thread::sleep(Duration::from_millis(5));
    }
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    (String::from_utf8(output.stdout).unwrap(), peak)
}

#[test]
#[ignore = "needs OPWRIGHT_MODELS and OPWRIGHT_REFERENCES"]
fn resnet_names_the_cat() {
    let photo = reference("cat.png");
    // Another resizer gives other pixels, so the probabilities are only near PyTorch's.
    for (flags, likeliest) in [(&[][..], 0.9614), (&["--eager"], 0.9614), (&["--resnet50"], 0.6498)]
    {
        let (printed, _) = run("resnet", &[flags, &[photo.to_str().unwrap()]].concat());
        let lines: Vec<Vec<_>> =
            printed.lines().map(|line| line.splitn(3, ' ').collect()).collect();
        let classes = lines.iter().map(|line| line[0]).collect::<Vec<_>>();
        assert_eq!(classes[..3], ["285", "281", "282"]);
        assert_eq!((lines.len(), lines[0][2]), (5, "Egyptian cat"));
        assert!((lines[0][1].parse::<f64>().unwrap() - likeliest).abs() < 0.05, "{printed}");
    }
}

#[test]
#[ignore = "needs OPWRIGHT_MODELS"]
fn embed_ranks_by_pytorchs_similarities() {
    let kitten = "The kitten is napping on the warm windowsill.";
    let compilers = "Graph compilers fuse elementwise operators so that each tensor is read from memory only once.";
    let (printed, _) = run("embed", &["A cat sleeps.", compilers, kitten]);
    assert_eq!(printed, format!("0.6377 {kitten}\n0.0288 {compilers}\n"));
}

/// The texts are what `benches/transformers_generate.py` prints.
#[test]
#[ignore = "needs OPWRIGHT_MODELS"]
fn generate_gives_the_tokens_of_transformers_in_under_450_megabytes() {
    for (prompt, expected) in [
        (
            "The capital of France is",
            " Paris. Paris is the largest city in France and the capital of the French department of the \
             Espace de Paris.\n\nThe Eiffel Tower, also known",
        ),
        (
            "def fibonacci(n):",
            "\n    if n == 0:\n        return 0\n    if n == 1:\n        return 1\n    if n < 0:\n        return -",
        ),
        (
            "Once upon a time, in a café by the sea,",
            " a young woman named Sophia discovered a mysterious book. The book was filled with ancient \
             scrolls, each one containing stories of the gods and goddesses of old. As Sophia",
        ),
    ] {
        let (printed, peak) = run("generate", &["--tokens", "32", prompt]);
        assert_eq!(printed, expected);
        assert!(peak < 450.0, "it took {peak} MB");
    }
}

#[test]
#[ignore = "needs OPWRIGHT_MODELS"]
fn generate_runs_a_gguf_file_in_little_more_than_its_size_and_samples_by_its_seed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("smol.gguf");
    let generate = |flags: &[&str]| {
        run(
            "generate",
            &[&["--gguf", path.to_str().unwrap(), "--tokens", "16", "def fibonacci(n):"], flags]
                .concat(),
        )
    };
    for stored in [support::gguf::BF16, support::gguf::Q8_0] {
        crate::gguf::write_smol(&path, stored).unwrap();
        let (printed, peak) = generate(&[]);
        // llama.cpp gives these tokens.
        assert_eq!(printed, "\n    if n == 0:\n        return 0\n    if n == ");
        // An unoptimised program is itself tens of megabytes.
        assert!(peak < path.metadata().unwrap().len() as f64 / 1e6 + 70.0, "it took {peak} MB");
    }
    let [first, again, other] = ["1", "1", "2"]
        .map(|seed| generate(&["--temperature", "2", "--top-p", "0.9", "--seed", seed]).0);
    assert!(first == again && first != other, "{first:?}, {again:?} and {other:?}");
}
