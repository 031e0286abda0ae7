//! NVIDIA's own compiler, on all that the other tests have left in the kernel cache.

use std::path::Path;
use std::sync::Mutex;
use std::{fs, thread};

use support::variable;

#[test]
#[ignore = "needs NVRTC on LD_LIBRARY_PATH, and OPWRIGHT_KERNEL_SOURCES"]
fn every_kernel_compiles_for_sm_90() {
    let paths =
        fs::read_dir(variable("OPWRIGHT_KERNEL_SOURCES")).unwrap().map(|it| it.unwrap().path());
    let paths: Vec<_> = paths.filter(|path| path.extension() == Some("cu".as_ref())).collect();
    let sources: Vec<_> = paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect();
    for dtype in ["f16", "bf16", "f32", "f64"] {
        for function in
            ["elementwise", "reduce_Sum", "softmax", "layer_norm", "take", "weigh", "uniform"]
        {
            let is_it = |line: &str| {
                line.contains(&format!("opwright_{function}("))
                    && line.contains(&format!(" {dtype}* "))
            };
            let was_run = sources.iter().flat_map(|it| it.lines()).any(is_it);
            assert!(was_run, "{function} in {dtype} has not been run");
        }
    }

    let work = Mutex::new(paths.iter().zip(&sources));
    let next = || work.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                std::iter::from_fn(next).for_each(|(path, source)| compile(path, source))
            });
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
