//! NVIDIA's own compiler, on all that the other tests have left in the kernel cache.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{fs, thread};

use opwright::cuda::Listing;
use support::variable;

use crate::stand_ins::rows::ROW_KERNELS;

#[test]
#[ignore = "needs NVRTC on LD_LIBRARY_PATH, and OPWRIGHT_KERNEL_SOURCES"]
fn every_kernel_compiles_for_sm_90() {
    let sources = sources_in(variable("OPWRIGHT_KERNEL_SOURCES"));
    for dtype in ["f16", "bf16", "f32", "f64"] {
        for function in ["elementwise", "rows", "take", "weigh", "uniform"] {
            let is_it = |line: &str| {
                line.contains(&format!("opwright_{function}("))
                    && line.contains(&format!(" {dtype}* "))
            };
            let was_run = sources.iter().flat_map(|it| it.1.lines()).any(is_it);
            assert!(was_run, "{function} in {dtype} has not been run");
        }
    }

    for_each(&sources, compile);
}

/// The kernels are those that `rows::each_row_kernel_is_one_launch_and_its_gradient_at_most_two` has left.
#[test]
#[ignore = "needs NVRTC on LD_LIBRARY_PATH, and OPWRIGHT_KERNEL_SOURCES"]
fn row_kernels_move_16_bytes_at_a_time_and_do_not_spill() {
    let mut sources = sources_in(Path::new(&variable("OPWRIGHT_KERNEL_SOURCES")).join(ROW_KERNELS));
    sources.retain(|(_, source)| source.contains("opwright_rows("));
    assert!(sources.len() > 100, "only {} row kernels have been run", sources.len());
    for_each(&sources, |path, source| {
        let Listing { ptx, report } = opwright::cuda::listing(source, 90).unwrap();
        let path = path.display();
        let is_in_registers =
            report.contains(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads");
        // Where a row is too long for its columns' sums to stay in registers, the compiler may spill two words so that a
        // second block fits beside the first.
        let may_spill =
            source.contains("first_row == start ?") && report.contains(" 8 bytes stack frame");
        assert!(is_in_registers || may_spill, "{path}: {report}");
        let has_vectors = |access: &str| {
            let is_16_bytes = |line: &str| {
                [".v4.b32", ".v4.u32", ".v4.f32", ".v2.b64", ".v2.u64"]
                    .iter()
                    .any(|it| line.contains(it))
            };
            ptx.lines().any(|line| line.trim_start().starts_with(access) && is_16_bytes(line))
        };
        // The second launch of a gradient adds a few rows of partial sums, a column for each thread.
        if !source.contains(", true>;") {
            assert!(has_vectors("ld.global"), "{path} has no load of 16 bytes");
            assert!(
                has_vectors("st.global") || !source.contains("Pack<"),
                "{path} has no store of 16 bytes"
            );
        }
    });
}

/// The path and the text of each source in a kernel cache.
fn sources_in(folder: impl AsRef<Path>) -> Vec<(PathBuf, String)> {
    let paths = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let paths = paths.filter(|path| path.extension() == Some("cu".as_ref()));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn for_each(sources: &[(PathBuf, String)], check: impl Fn(&Path, &str) + Sync) {
    let work = Mutex::new(sources.iter());
    let next = || work.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(|| std::iter::from_fn(next).for_each(|(path, source)| check(path, source)));
        }
    });
    println!("{} kernels", sources.len());
}

fn compile(path: &Path, source: &str) {
    let cubin = opwright::cuda::compile(source, 90)
        .unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    // An ELF file whose machine is EM_CUDA, which that of a stand-in is not.
    assert_eq!((&cubin[..4], &cubin[18..20]), (&b"\x7fELF"[..], &[190, 0][..]));
}
