//! `opwright doctor`, on a machine with no GPU and on the stand-ins for one.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

/// The lines that it prints, with single spaces.
fn doctor(prepare: impl FnOnce(&mut Command) -> &mut Command) -> Vec<String> {
    let output =
        prepare(Command::new(env!("CARGO_BIN_EXE_opwright")).arg("doctor")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let lines = String::from_utf8(output.stdout).unwrap();
    lines.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

fn stand_ins() -> PathBuf {
    env::var_os("OPWRIGHT_STAND_INS").expect("OPWRIGHT_STAND_INS must be set").into()
}

#[test]
fn without_a_driver_it_shows_the_cpu_and_what_to_install() {
    let lines =
        doctor(|it| it.env("OPWRIGHT_SIMD", "portable").env("OPWRIGHT_LIBCUDA", "./absent.so"));
    assert_eq!(lines[..2], ["cpu portable", "cuda no GPU"]);
    assert_eq!(lines.len(), 7);
    assert!(lines[2].starts_with("the driver OPWRIGHT_LIBCUDA names ./absent.so"), "{lines:?}");
    assert!(lines[2].ends_with("install NVIDIA's driver, 570 or later"), "{lines:?}");
}

#[test]
fn a_python_that_does_not_run_is_an_error() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_opwright"));
    let output = command.args(["doctor", "--python", "./absent"]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8(output.stderr).unwrap().starts_with("error: ./absent: "));
}

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS"]
fn it_shows_each_gpu_and_the_file_and_version_of_each_library() {
    let file = |path| stand_ins().join(path).display().to_string();
    assert_eq!(
        doctor(|it| it)[1..],
        [
            "cuda:0 Stand-in, sm_90, 4096 MiB".to_owned(),
            "cuda:1 Stand-in, sm_90, 4096 MiB".to_owned(),
            format!("the driver 13.0, {}", file("cuda/libcuda.so.1")),
            format!("NVRTC 13.99, {}", file("nvrtc/libnvrtc.so.13")),
            format!("cuBLAS 13.99, {}", file("cublas/libcublas.so.13")),
            format!("cuDNN 9.99, {}", file("cudnn/libcudnn.so.9")),
            format!("NCCL 2.99, {}", file("nccl/libnccl.so.2")),
        ]
    );
}

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS and python3"]
fn for_python_it_shows_the_wheels() {
    let site = tempfile::tempdir().unwrap();
    let file = site.path().join("nvidia/nccl/lib/libnccl.so.2");
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::copy(stand_ins().join("nccl/libnccl.so.2"), &file).unwrap();
    let lines = doctor(|it| {
        it.arg("--python").env("PYTHONPATH", site.path()).env_remove("OPWRIGHT_LIBNCCL")
    });
    assert_eq!(lines.last(), Some(&format!("NCCL 2.99, {}", file.display())));
}
