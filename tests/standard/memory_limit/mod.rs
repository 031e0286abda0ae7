//! Under a limit on the address space, every standard op gives its result or runs out of memory. A
//! `Vec` that is sized by an input would abort the process instead.
//!
//! A child process calls each op with no memory to spare, and then with a little more each time,
//! until it succeeds. So each large allocation on the way is the one that fails in some call.
#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod cases;

use std::env;
use std::hint::black_box;
use std::process::Command;

use opwright::memory::Allocator;
use opwright::prelude::*;
use opwright::{Cause, ops, random};

use cases::Case;

/// The child's limit. It is far above what the child needs, and a ballast takes up the rest.
const LIMIT: usize = 1 << 30;

/// The elements of a large input.
const N: usize = 1 << 17;

/// What a call may allocate in pieces of a size that does not depend on its input.
const SMALL_BYTES: usize = 100 << 10;

const FIRST_CASE: &str = "OPWRIGHT_TEST_FIRST_CASE";

#[test]
fn every_op_gives_its_result_or_runs_out_of_memory() {
    let (cases, mut first, mut failures) = (cases::all(), 0, Vec::new());
    while first < cases.len() {
        let output = Command::new("sh")
            .args(["-c", &format!("ulimit -c 0 && ulimit -v {} && exec \"$@\"", LIMIT >> 10), "sh"])
            .arg(env::current_exe().unwrap())
            .args(["--exact", "memory_limit::in_the_child", "--ignored", "--nocapture"])
            .envs([
                (FIRST_CASE, &*first.to_string()),
                ("OPWRIGHT_THREADS", "1"),
                ("RUST_BACKTRACE", "0"),
            ])
            // With these, glibc gives each large block back to the system as soon as it is freed.
            .envs([("MALLOC_ARENA_MAX", "1"), ("MALLOC_MMAP_THRESHOLD_", &*N.to_string())])
            .output()
            .unwrap();
        first += String::from_utf8_lossy(&output.stdout).matches("case passed").count();
        if let Some(case) = cases.get(first) {
            let printed = String::from_utf8_lossy(&output.stderr);
            failures.push(format!("{case}: {}: {}", output.status, printed.trim()));
            first += 1;
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
#[ignore = "the test above runs it in a child process"]
fn in_the_child() {
    let Ok(first) = env::var(FIRST_CASE) else { return };
    for case in &cases::all()[first.parse().unwrap()..] {
        check(case).unwrap();
        println!("case passed");
    }
}

fn check(case: &Case) -> Result<()> {
    let inputs = case.inputs()?;
    let call = || random::with_seed(0, || case.call(&inputs));
    let expected = elements(&call()?)?;
    for spare_bytes in (0..LIMIT / 2).step_by(2 * N) {
        match with_spare_bytes(spare_bytes, call) {
            Ok(found) => {
                assert!(elements(&found)? == expected, "the result differs under the limit");
                return Ok(());
            }
            Err(error) if matches!(error.cause(), Cause::OutOfMemory { .. }) => {}
            Err(error) => return Err(error),
        }
    }
    panic!("no amount of memory is enough");
}

/// The bits, so that NaN equals NaN.
fn elements(tensors: &[Tensor]) -> Result<Vec<u32>> {
    let mut bits = Vec::new();
    for tensor in tensors {
        let values = ops::to_dense(tensor)?.to_dtype(DType::F32)?.to_vec()?;
        bits.extend(values.into_iter().map(f32::to_bits));
    }
    Ok(bits)
}

/// Runs `body` with no memory left but `bytes` of address space, and [`SMALL_BYTES`] of the heap.
fn with_spare_bytes<R>(bytes: usize, body: impl FnOnce() -> R) -> R {
    Allocator::host().empty_cache();
    let reserve = |bytes| {
        let mut block = Vec::<u8>::new();
        block.try_reserve_exact(bytes).ok().map(|()| black_box(block))
    };
    // The upper block keeps the heap from shrinking when the lower one is freed.
    let mut blocks = [SMALL_BYTES; 2].map(|bytes| reserve(bytes).unwrap());
    blocks.sort_by_key(|block| block.as_ptr());
    let ([lower, _upper], spare) = (blocks, reserve(bytes).unwrap());

    // The ballast is never touched, so it costs no real memory.
    let (mut ballast, mut size) = (Vec::with_capacity(1024), LIMIT);
    while size >= SMALL_BYTES / 4 {
        match reserve(size) {
            Some(block) => ballast.push(block),
            None => size /= 2,
        }
    }
    drop((lower, spare));
    body()
}
