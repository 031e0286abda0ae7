//! One thread's capture of a CUDA graph, beside the calls of others.

use std::thread;
use std::time::Duration;

use opwright::cuda::Cuda;
use opwright::device::{self, Stream};
use opwright::graph::{self, Compiled};
use opwright::memory::Allocator;
use opwright::prelude::*;
use opwright::{ops, random};

use super::{gpu, tensor, vector};
use crate::kernels::INTERLUDE;
use crate::ops::misbehave;
use support::assert_holds;

fn synchronize_all() -> Result<()> {
    let Place::Device(_, index) = gpu() else { unreachable!("a GPU is a device") };
    device::get::<Cuda>(index)?.synchronize_all()
}

#[track_caller]
fn assert_each_run_was_one_launch(model: &Compiled, x: &Tensor, runs: u64) {
    let plan = model.plan(x).unwrap();
    assert_eq!((plan.launches().graphs, plan.launches().steps), (runs, 0), "{plan}");
}

#[test]
#[ignore = "needs OPWRIGHT_GPU"]
fn a_capture_and_the_calls_of_another_thread_leave_each_other_alone() -> Result<()> {
    let calls: [fn() -> Result<()>; 4] = [
        || device::synchronize(gpu()),
        synchronize_all,
        || Allocator::of(gpu()).map(|allocator| allocator.empty_cache()),
        || {
            // With so many at once, some are new, and so have no handle of cuBLAS yet.
            let (x, streams) = (tensor(&[3f32], &[1, 1]), [(); 24].map(|()| Stream::new(gpu())));
            streams.into_iter().try_for_each(|it| it?.scope(|| ops::matmul(&x, &x)?.wait()))
        },
    ];
    let x = vector(&[3f32]);
    for call in calls {
        // The blocks of this call refer to a stream that is then free for anyone.
        Stream::new(gpu())?.scope(|| ops::neg(&x))?;
        let (start, started) = std::sync::mpsc::channel();
        let other = thread::spawn(move || started.recv().map(|()| call()).unwrap());
        INTERLUDE.set(Some(Box::new(move || {
            start.send(()).unwrap();
            // The call may have to wait for the capture, so the capture cannot wait for the call.
            thread::sleep(Duration::from_millis(100));
            Ok(())
        })));
        let model = graph::compile(|x| ops::neg(&misbehave(x, "copy")?));
        assert_holds(&model.run(&x)?, &[-3.0]);
        other.join().unwrap()?;
        assert_each_run_was_one_launch(&model, &x, 1);
    }
    Ok(())
}

#[test]
#[ignore = "needs OPWRIGHT_GPU"]
fn each_run_of_a_recorded_plan_is_one_launch() -> Result<()> {
    let (model, x) = (graph::compile(twice_the_squares), tensor(&[3f32, 3.0], &[1, 2]));
    (0..3).for_each(|_| assert_holds(&model.run(&x).unwrap(), &[36.0]));
    assert_each_run_was_one_launch(&model, &x, 3);
    Ok(())
}

#[test]
#[ignore = "needs OPWRIGHT_GPU"]
fn a_capture_that_fails_is_logged_and_shows_in_the_plan_which_still_runs() -> Result<()> {
    let log = tempfile::NamedTempFile::new().unwrap();
    let logger = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
    let (model, x) = (graph::compile(|x| ops::neg(&misbehave(x, "copy")?)), vector(&[3f32]));
    INTERLUDE.set(Some(Box::new(|| Stream::current(gpu())?.synchronize())));
    assert_holds(&tracing::subscriber::with_default(logger, || model.run(&x))?, &[-3.0]);

    let plan = model.plan(&x)?;
    let cause = plan.recording_failure().unwrap().to_string();
    assert!(cause.starts_with("misbehave") && cause.contains("CAPTURE"), "{cause}");
    assert!(plan.to_string().ends_with(&format!("not recorded: {cause}\n")));
    assert!(std::fs::read_to_string(log).unwrap().contains(&cause));
    assert_eq!((plan.launches().graphs, plan.launches().steps), (0, 2));
    Ok(())
}

const THREADS: u64 = 8;
const ROUNDS: usize = 1000;

/// For a row of `n` values `v`, it gives `2 n v²`, with a product of cuBLAS among kernels of ours.
fn twice_the_squares(x: &Tensor) -> Result<Tensor> {
    ops::abs(&ops::matmul(&(x + x)?, &ops::neg(x)?.t()?)?)
}

#[test]
#[ignore = "needs OPWRIGHT_GPU"]
fn threads_mix_eager_calls_compiling_replay_and_dropped_streams() {
    let (place, shared) = (gpu(), graph::compile(twice_the_squares));
    let work = |seed: u64| {
        let draws =
            random::with_seed(seed, || ops::uniform(&[ROUNDS as i64, 4]))?.to_vec::<f32>()?;
        let (mut stream, mut unread) = (Stream::current(place)?, Vec::new());
        for draws in draws.as_chunks::<4>().0 {
            let [action, chore, len, value] = draws.map(|it| (it * 10.0) as usize);
            let x = Tensor::from_vec(vec![value as f32; 1 + len], &[1, 1 + len])?;
            let result = stream.scope(|| {
                let x = x.to(place)?;
                match action {
                    0..4 => twice_the_squares(&x),
                    4..8 => shared.run(&x),
                    _ => {
                        let own = graph::compile(twice_the_squares);
                        own.run(&x).inspect(|_| assert_each_run_was_one_launch(&own, &x, 1))
                    }
                }
            })?;
            unread.push((result, (2 * (1 + len) * value * value) as f64));
            match chore {
                0..3 => stream = Stream::new(place)?,
                3 => stream = Stream::current(place)?,
                4 => device::synchronize(place)?,
                5 if action % 2 == 0 => synchronize_all()?,
                5 => Allocator::of(place)?.empty_cache(),
                6 => {
                    unread.drain(..).for_each(|(found, expected)| assert_holds(&found, &[expected]))
                }
                _ => {}
            }
        }
        unread.iter().for_each(|(found, expected)| assert_holds(found, &[*expected]));
        Ok::<_, Error>(())
    };
    thread::scope(|scope| {
        for seed in 0..THREADS {
            scope.spawn(move || work(seed).unwrap());
        }
    });
}
