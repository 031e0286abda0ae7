//! Which of NVIDIA's files are loaded. Beside each stand-in lies a decoy, under the name without a version.
#![expect(unsafe_code, reason = "a test loads a library as PyTorch would")]

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use opwright::ops;
use opwright::prelude::*;

use super::{has_gpus, in_children, through_nccl};
use support::variable;
use support::{assert_holds, assert_refused, counting};

const FOLDERS: [&str; 5] = ["cuda", "nvrtc", "cublas", "cudnn", "nccl"];

fn stand_in(path: &str) -> PathBuf {
    Path::new(&variable("OPWRIGHT_STAND_INS")).join(path)
}

/// The child has only these folders of the stand-ins on its path, and no variable names a library.
fn with_path<'a>(child: &mut Command, folders: impl IntoIterator<Item = &'a str>) {
    child.env("LD_LIBRARY_PATH", env::join_paths(folders.into_iter().map(stand_in)).unwrap());
    for name in FOLDERS {
        child.env_remove(format!("OPWRIGHT_LIB{}", name.to_uppercase()));
    }
}

fn all_but(missing: &str) -> impl Iterator<Item = &str> {
    FOLDERS.into_iter().filter(move |&name| name != missing)
}

/// Copies files of the stand-ins into a folder that the children know as `COPIES`.
fn copies(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (from, to) in files {
        let to = folder.path().join(to);
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        fs::copy(stand_in(from), to).unwrap();
    }
    folder
}

fn use_every_library() -> Result<()> {
    let x = counting(&[1, 1, 1, 2]).to("cuda:0")?;
    let y = ops::square(&ops::conv2d(&ops::matmul(&x.t()?, &x)?, &x, None)?)?;
    assert_holds(&through_nccl(&y)?, &[0.0, 1.0]);
    Ok(())
}

fn is_mapped(file: &Path) -> bool {
    fs::read_to_string("/proc/self/maps").unwrap().contains(file.to_str().unwrap())
}

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS"]
fn the_path_gives_the_files_with_a_version_in_their_names() -> Result<()> {
    in_children(&["all"], |_, child| with_path(child, FOLDERS))
        .map_or(Ok(()), |_| use_every_library())
}

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS"]
fn nccl_loads_under_the_only_name_that_its_wheel_has() -> Result<()> {
    let wheel = copies(&[("nccl/libnccl.so.2", "libnccl.so.2")]);
    let folders = || all_but("nccl").chain(wheel.path().to_str());
    in_children(&["wheel"], |_, child| with_path(child, folders()))
        .map_or(Ok(()), |_| use_every_library())
}

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS"]
fn the_process_comes_before_a_variable_then_the_wheels_and_then_the_path() -> Result<()> {
    const SOURCES: [&str; 3] = ["process", "variable", "wheels/nvidia/cu13/lib"];
    let files = SOURCES.map(|folder| format!("{folder}/libcublas.so.13"));
    let folder = copies(&files.each_ref().map(|to| ("cublas/libcublas.so.13", to.as_str())));
    let prepare = |case: &str, child: &mut Command| {
        with_path(child, FOLDERS);
        child.env("COPIES", folder.path());
        if case != SOURCES[2] {
            child.env("OPWRIGHT_LIBCUBLAS", folder.path().join(&files[1]));
        }
    };
    let Some(case) = in_children(&SOURCES, prepare) else { return Ok(()) };
    let folder = PathBuf::from(variable("COPIES"));
    opwright::cuda::search_wheels([folder.join("wheels")]);
    // SAFETY: the stand-in's initialisers only set up its own state.
    let load = || unsafe { libloading::Library::new(folder.join(&files[0])) }.unwrap();
    let _loaded = (case == SOURCES[0]).then(load);
    use_every_library()?;
    assert_eq!(files.map(|file| is_mapped(&folder.join(file))), SOURCES.map(|it| it == case));
    assert!(!is_mapped(&stand_in("cublas/libcublas.so")));
    Ok(())
}

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS"]
fn without_a_library_the_cpu_works_and_a_later_call_looks_again() -> Result<()> {
    let prepare = |missing: &str, child: &mut Command| with_path(child, all_but(missing));
    let Some(missing) = in_children(&FOLDERS, prepare) else { return Ok(()) };
    let file = format!("lib{missing}.so.");
    assert_refused(use_every_library(), &[&file, "was not found", "install"]);
    assert_eq!(has_gpus(), missing == "nccl");
    assert_holds(&ops::exp(&counting(&[1]))?, &[1.0]);

    let version =
        ["1", "13", "13", "9", "2"][FOLDERS.iter().position(|&it| it == missing).unwrap()];
    // SAFETY: the stand-in's initialisers only set up its own state.
    let _loaded = unsafe {
        libloading::Library::new(stand_in(&format!("{missing}/lib{missing}.so.{version}")))
    };
    use_every_library()
}

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS"]
fn one_build_serves_cuda_12_and_advises_its_wheels() -> Result<()> {
    let prepare = |case: &str, child: &mut Command| {
        let (driver, folders) = case.split_once(' ').unwrap();
        with_path(child, folders.split(' ').chain(["cuda", "nccl"]));
        child.env("STAND_IN_DRIVER", driver);
    };
    let cases: [(_, &[_]); 7] = [
        ("12080 cuda-12 cudnn", &[]),
        ("12080 nvrtc cublas cuda-12 cudnn", &[]),
        ("13000 cuda-12 cudnn", &[]),
        ("13000 cuda-12", &["libcudnn.so.9 was not found", "pip install nvidia-cudnn-cu12"]),
        ("13000 nvrtc cublas", &["libcudnn.so.9 was not found", "pip install nvidia-cudnn-cu13"]),
        (
            "12080 nvrtc cublas cudnn",
            &["nvrtc/libnvrtc.so.13", "NVRTC 13.99", "driver", "12.8", "nvidia-cuda-nvrtc-cu12"],
        ),
        ("12040 cuda-12 cudnn", &["cuda/libcuda.so.1", "12.4", "570 or later"]),
    ];
    let Some(case) = in_children(&cases.map(|it| it.0), prepare) else { return Ok(()) };
    match cases.iter().find(|it| it.0 == case).unwrap().1 {
        [] => use_every_library()?,
        parts => assert_refused(use_every_library(), parts),
    }
    Ok(())
}

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS"]
fn a_file_that_does_not_fit_is_an_error_that_names_it() -> Result<()> {
    let lone = copies(&[("cudnn/libcudnn.so.9", "libcudnn.so.9")]);
    let prepare = |case: &str, child: &mut Command| {
        with_path(child, all_but("cudnn"));
        match case {
            "version" => child.env("OPWRIGHT_LIBNVRTC", stand_in("nvrtc/libnvrtc.so")),
            "symbol" => child.env("OPWRIGHT_LIBNVRTC", stand_in("cublas/libcublas.so.13")),
            "no file" => child.env("OPWRIGHT_LIBCUBLAS", stand_in("absent.so")),
            "no parts" => child.env("OPWRIGHT_LIBCUDNN", lone.path().join("libcudnn.so.9")),
            _ => child
                .env("OPWRIGHT_LIBCUDNN", stand_in("cudnn/libcudnn.so.9"))
                .env("LD_PRELOAD", stand_in("other-cudnn/libcudnn_ops.so.9")),
        };
    };
    let cases: [(_, &[_]); 5] = [
        ("version", &["nvrtc/libnvrtc.so", "NVRTC 11.8"]),
        ("symbol", &["cublas/libcublas.so.13", "`nvrtcVersion`"]),
        ("no file", &["OPWRIGHT_LIBCUBLAS", "absent.so"]),
        ("no parts", &["libcudnn.so.9", "libcudnn_graph.so.9"]),
        ("mixed parts", &["cudnn/libcudnn.so.9", "other-cudnn/libcudnn_ops.so.9"]),
    ];
    let Some(case) = in_children(&cases.map(|it| it.0), prepare) else { return Ok(()) };
    assert_refused(use_every_library(), cases.iter().find(|it| it.0 == case).unwrap().1);
    Ok(())
}

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS"]
fn cudnn_gets_the_parts_that_lie_beside_it_and_not_those_on_the_path() -> Result<()> {
    let prepare = |_: &str, child: &mut Command| {
        with_path(child, ["other-cudnn"].into_iter().chain(FOLDERS));
    };
    in_children(&["toolkit first"], prepare).map_or(Ok(()), |_| use_every_library())
}
