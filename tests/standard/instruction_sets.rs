//! The instruction set and the number of threads are fixed for a process, so these tests run
//! others again in new ones.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;

use opwright::cpu::{parallel, simd};
use opwright::prelude::*;
use opwright::{autograd, graph, ops, random};
use support::{assert_mentions, numbers, process};

/// What the tests that match `filters` print, on standard output and then on standard error.
fn rerun(settings: &[(&str, &str)], filters: &[&str]) -> String {
    let mut command = Command::new(process::this_program());
    command.envs(settings.iter().copied()).args(["--nocapture", "--include-ignored"]);
    let output = command.args(filters).output().unwrap();
    let printed = process::printed(&output);
    assert!(output.status.success(), "with {settings:?}:\n{printed}");
    printed
}

const KERNEL_TESTS: [&str; 8] = [
    "::every_op_on_the_cpu",
    "strided_copy::",
    "large::",
    "products::",
    "quantized::",
    "cache::attention",
    "pitfalls_numerics::",
    "::reports",
];

#[test]
#[ignore = "the two tests below run it"]
fn every_op_on_the_cpu() {
    crate::op_tests::__UNDER_TEST.iter().for_each(|tested| tested().test_on(Place::Cpu).unwrap());
}

#[test]
fn the_portable_path_passes_the_tests_of_the_kernels() {
    let printed = rerun(&[("OPWRIGHT_SIMD", "portable"), ("OPWRIGHT_THREADS", "3")], &KERNEL_TESTS);
    assert_mentions(printed, &[&format!("3 threads with {:?}", simd::Level::baseline())]);
}

#[test]
fn avx2_passes_the_tests_of_the_kernels() {
    let printed = rerun(&[("OPWRIGHT_SIMD", "avx2"), ("OPWRIGHT_THREADS", "1")], &KERNEL_TESTS);
    assert!(printed.contains("1 threads with") && !printed.contains("Avx512"), "{printed}");
}

#[test]
fn results_do_not_depend_on_the_number_of_threads() {
    let digests = ["1", "2", "5"].map(|threads| {
        let printed = rerun(&[("OPWRIGHT_THREADS", threads)], &["::reports"]);
        assert!(printed.contains(&format!("{threads} threads with")), "{printed}");
        printed.split_once("digest ").unwrap().1.lines().next().unwrap().to_owned()
    });
    assert!(digests[0] == digests[1] && digests[1] == digests[2], "{digests:?}");
}

#[test]
fn rust_log_shows_conversions_and_a_bad_setting_is_named() {
    let printed =
        rerun(&[("RUST_LOG", "opwright=debug"), ("OPWRIGHT_THREADS", "many")], &["::reports"]);
    assert_mentions(&printed, &["conv2d: `x` [2, 16, 40, 40] was reordered from row-major"]);
    assert!(printed.contains("ignoring OPWRIGHT_THREADS=many"), "{printed}");
    assert!(!rerun(&[("RUST_LOG", "warn")], &["::reports"]).contains("conv2d"));
}

/// Prints the settings and a digest of some results, for the tests above.
#[test]
fn reports() -> Result<()> {
    random::set_seed(7);
    let (x, weight) = (ops::normal(&[2, 16, 40, 40])?, ops::uniform(&[70, 16, 3, 3])?);
    let matrix = x.reshape(&[320, 160])?;
    let (long, mixed_weight) = (x.reshape(&[800, 64])?, ops::normal(&[80, 16, 3, 3])?);
    let blocks = Tensor::from_vec(support::gguf::q8_0(&matrix.to_vec()?), &[320, 170])?;
    let cache = x.reshape(&[1, 1, 800, 64])?;
    let gradient = |parameter: &Tensor, function: &dyn Fn() -> Result<Tensor>| {
        Ok(autograd::gradients(parameter, || ops::sum(&ops::sin(&function()?)?))?.1)
    };
    let mut digest = DefaultHasher::new();
    for result in [
        ops::dropout(&x),
        ops::conv2d(&x, &weight, None),
        ops::matmul(&matrix, &matrix.t()?),
        ops::attention(&x, &x, &x, None),
        graph::compile(|x| ops::gelu(&ops::conv2d(x, &mixed_weight, None)?)).run(&x),
        gradient(&weight, &|| ops::conv2d(&x, &weight, None)),
        gradient(&x, &|| ops::conv2d(&x, &weight, None)),
        gradient(&long, &|| ops::attention(&long, &long, &long, None)),
        ops::sum(&ops::uniform::with().dtype(DType::F64).call(&[300_000])?),
        ops::gelu(&x),
        ops::softmax(&matrix),
        ops::quantized_linear(&matrix, &blocks, None, "q8_0"),
        ops::cached_attention(
            &cache.narrow(2, 0, 1)?,
            &cache,
            &cache,
            &Tensor::from_vec(vec![790], &[1])?,
            None,
        ),
    ] {
        let values = numbers(&result?);
        assert!(values.iter().all(|value| value.is_finite()));
        values.iter().for_each(|value| value.to_bits().hash(&mut digest));
    }
    let (threads, level) = (parallel::threads(), simd::level());
    println!("{threads} threads with {level:?}, digest {}", digest.finish());
    Ok(())
}
