//! Threads that read and write shared tensors neither race nor deadlock.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use opwright::ops;
use opwright::prelude::*;
use proptest::collection::vec;
use proptest::prelude::*;
use support::*;

/// Runs each job on a thread of its own. A deadlock fails the test, where joining would hang it.
fn run_all(jobs: impl IntoIterator<Item = impl FnOnce() + Send + 'static>) {
    let (done, finished) = mpsc::channel();
    let spawn = |job| {
        let done = done.clone();
        thread::spawn(move || {
            done.send(std::panic::catch_unwind(std::panic::AssertUnwindSafe(job)).is_ok())
        });
    };
    for _ in 0..jobs.into_iter().map(spawn).count() {
        let has_passed =
            finished.recv_timeout(Duration::from_secs(120)).expect("the threads are deadlocked");
        assert!(has_passed, "a thread panicked");
    }
}

/// Each action keeps all the elements of a tensor equal, so a torn read or write shows.
fn act(action: u8, x: &Tensor, y: &Tensor) -> Result<Tensor> {
    match action {
        0 => ops::add(x, x),
        1 => ops::subtract(x, y),
        2 => ops::add_(x, y)?.copy(),
        3 => ops::add_(x, &Tensor::scalar(1i64)?)?.copy(),
        4 => ops::maximum_(&x.flip(0)?, x)?.copy(),
        5 => ops::copy_(x, y)?.copy(),
        6 => ops::index_copy_(x, &ops::arange(0, x.numel() as i64)?, y)?.copy(),
        _ => ops::r#where(&Tensor::scalar(true)?, y, x),
    }
}

proptest! {
    #![proptest_config(seeded(12, 1))]

    #[test]
    fn every_call_acts_as_a_whole(
        len in prop_oneof![Just(3usize), Just(2000), Just(40_000)],
        scripts in vec(vec((0..8u8, 0..3usize, 0..3usize), 150), 4),
    ) {
        let shared = [(); 3].map(|()| Tensor::ones(&[len], DType::I32).unwrap());
        run_all(scripts.into_iter().map(|script| {
            let shared = shared.clone();
            move || {
                for (action, x, y) in script {
                    let values = act(action, &shared[x], &shared[y]).unwrap().to_vec::<i32>().unwrap();
                    assert!(values.iter().all(|&value| value == values[0]));
                }
            }
        }));
    }
}

#[test]
fn no_in_place_update_is_lost() {
    let total = Tensor::zeros(&[100], DType::F32).unwrap();
    // A float64 operand sends the update through a prepared copy and back.
    run_all([DType::F32, DType::F64, DType::F32, DType::F64].map(|dtype| {
        let (total, one) = (total.clone(), Tensor::ones(&[], dtype).unwrap());
        move || (0..2000).for_each(|_| _ = ops::add_(&total, &one).unwrap())
    }));
    assert_holds(&total, &[8000.0; 100]);
}

#[test]
fn a_call_can_be_owned_and_run_on_another_thread() -> Result<()> {
    use opwright::dispatch::{Flag, Input};

    let call = {
        let (x, axes) = (counting(&[2, 2]), vec![0]);
        ops::sum::OP
            .call(&[Input::prepare(&x, Flag::Default)], &[axes.as_slice().into(), false.into()])
            .to_owned()
    };
    let sums: Tensor = thread::spawn(move || call.run()?.take(0)).join().unwrap()?;
    assert_holds(&sums, &[2.0, 4.0]);
    Ok(())
}
