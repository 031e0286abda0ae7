//! What every back end must do, apart from its kernels.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use opwright_runtime::device::{self, Stream};
use opwright_runtime::memory::Allocator;
use opwright_runtime::{Cause, DType, Meta, Place, Result, Tensor, catching_panics};

use crate::Failure;
use crate::compare::{Rule, difference};
use crate::runner::{Fault, bail};
use crate::staging::{all_bytes, relocated};
use crate::storage::Storage;

/// A check that takes longer counts as hung.
const PATIENCE: Duration = Duration::from_secs(120);

/// A copy of this many elements keeps a stream busy while the host queues more work.
const LARGE: usize = 1 << 20;

/// How often a check that depends on timing is repeated.
const ROUNDS: i32 = 8;

type Outcome = Result<(), Fault>;
type DeviceCheck = fn(Place) -> Outcome;

const CHECKS: [(&str, DeviceCheck); 11] = [
    ("bytes survive an upload and a download", round_trips),
    ("fresh memory is zeroed", zeroes),
    ("a request that is too large is refused", runs_out),
    ("copies keep to their spans", copies_spans),
    ("strided copies give the host's result", copies_strided),
    ("a stream runs in order", keeps_order),
    ("a stream waits for another's event", waits),
    ("an event is reached only after the work before it", reports_events),
    ("events tell the time", tells_time),
    ("threads can share the device", serves_threads),
    ("tensors move to and from each other device", reaches_others),
];

/// Tests the memory, copies, streams and events of the device at `place`, and reports every check that fails.
/// It needs about 64 MiB there.
pub fn check_device(place: Place) -> Result<(), Failure> {
    let mut failures = Vec::new();
    let fatal = run_checks(place, &mut failures).err();
    failures.extend(fatal);
    Failure::unless_none(failures)
}

/// Runs each check, and adds its failure to `failures`. Returns an error if the device cannot be opened or hangs,
/// since nothing more can then be tried.
pub(super) fn run_checks(place: Place, failures: &mut Vec<Failure>) -> Result<(), Failure> {
    Stream::current(place).map_err(|error| Failure(error.to_string()))?;
    for (claim, check) in CHECKS {
        let failure = |fault| Failure(format!("{place} fails the check that {claim}: {fault}"));
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || sender.send(catching_panics("it", || Ok(check(place)))));
        let fault = match receiver.recv_timeout(PATIENCE) {
            Ok(Ok(Ok(()))) => continue,
            Ok(Ok(Err(Fault(fault)))) => fault,
            Ok(Err(panic)) => panic.to_string(),
            Err(_) => {
                let fault =
                    format!("it has not finished after {PATIENCE:?}, so nothing more was tried");
                return Err(failure(fault));
            }
        };
        failures.push(failure(fault));
    }
    Ok(())
}

fn counting(dims: &[usize], first: i32) -> Result<Tensor> {
    Tensor::from_vec((first..).take(dims.iter().product()).collect(), dims)
}

fn expect(found: &Tensor, expected: &Tensor) -> Outcome {
    difference(&found.to(Place::Cpu)?, expected, Rule::EXACT)?.map_or(Ok(()), |it| Err(Fault(it)))
}

fn round_trips(place: Place) -> Outcome {
    for len in [0, 1, 3, 255, 256, 4097, LARGE + 1] {
        let bytes = counting(&[len], 7)?.to_dtype(DType::U8)?;
        expect(&bytes.to(place)?, &bytes)?;
        expect(&bytes.to(Place::Pinned)?.to(place)?.to(Place::Pinned)?, &bytes)?;
    }
    Ok(())
}

fn zeroes(place: Place) -> Outcome {
    let (allocator, len) = (Allocator::of(place)?, 777_777);
    drop(counting(&[len], 1)?.to(place)?);
    allocator.empty_cache();
    let before = allocator.statistics().cache_hits;
    let fresh = Tensor::new_in(&allocator, Meta::new(&[len], DType::I32)?)?;
    // Another thread may have freed a block of this size in the meantime, and a reused block is not zeroed.
    if allocator.statistics().cache_hits > before {
        return Ok(());
    }
    expect(&fresh, &Tensor::zeros(&[len], DType::I32)?)
}

fn runs_out(place: Place) -> Outcome {
    match Tensor::new_in(&Allocator::of(place)?, Meta::new(&[1 << 60], DType::U8)?) {
        Err(error) if matches!(error.cause(), Cause::OutOfMemory { .. }) => round_trips(place),
        Err(error) => bail!("expected `Ok(None)` from `allocate`, found: {error}"),
        Ok(_) => bail!("it claims to have allocated an exbibyte"),
    }
}

fn copies_spans(place: Place) -> Outcome {
    let source = counting(&[1000], 1)?;
    for (from, to) in [(Place::Pinned, place), (place, place), (place, Place::Pinned)] {
        let expected = counting(&[500], -500)?;
        let target = expected.to(to)?;
        target.narrow(0, 33, 101)?.copy_from(&source.to(from)?.narrow(0, 707, 101)?)?;
        expected.narrow(0, 33, 101)?.copy_from(&source.narrow(0, 707, 101)?)?;
        expect(&target, &expected)?;
    }
    Ok(())
}

fn copies_strided(place: Place) -> Outcome {
    let values = (0..210).map(|index| f64::from(index - 60) * 1.75).collect();
    let values = Tensor::from_vec(values, &[2, 3, 5, 7])?;
    let mut sources = Storage::WRITABLE.into_iter().chain(Storage::BROADCAST).cycle();
    // The two cycles of storages differ in length, so the loop meets many of their combinations.
    let mut targets = Storage::WRITABLE.into_iter().skip(1).cycle();
    for (from, to) in DType::ALL.into_iter().flat_map(|from| DType::ALL.map(|to| (from, to))) {
        let (source, target) = sources.next().zip(targets.next()).expect("both lists go round");
        let name = format!("from {from}, {}, to {to}, {}", source.name(), target.name());
        let source = source.store(&values.to_dtype(from)?)?;
        let expected = target.store(&Tensor::ones(values.dims(), to)?)?;
        let found = relocated(&expected, place)?;
        found.copy_from(&relocated(&source, place)?)?;
        expected.copy_from(&source)?;
        // Comparing all bytes shows that the copy left the gaps between the elements alone.
        expect(&found, &expected)
            .and_then(|()| expect(&all_bytes(&found)?, &all_bytes(&expected)?))
            .map_err(|Fault(difference)| Fault(format!("{name}: {difference}")))?;
    }
    Ok(())
}

/// Gives the thread's current stream of a device some work.
pub(super) fn keep_busy(place: Place) -> Result<()> {
    slowly_copied(&Tensor::new_in(&Allocator::of(place)?, Meta::new(&[LARGE / 4], DType::I32)?)?)
        .map(drop)
}

/// Copies `tensor` through a long chain of copies on the current stream, so that the result is ready late.
fn slowly_copied(tensor: &Tensor) -> Result<Tensor> {
    (0..8).try_fold(tensor.clone(), |tensor, _| tensor.copy())
}

fn keeps_order(place: Place) -> Outcome {
    (0..ROUNDS).try_for_each(|round| {
        let values = counting(&[LARGE], round)?;
        expect(&slowly_copied(&values.to(place)?)?, &values)
    })
}

fn waits(place: Place) -> Outcome {
    let (producer, consumer) = (Stream::new(place)?, Stream::new(place)?);
    (0..ROUNDS).try_for_each(|round| {
        let values = counting(&[LARGE], 100 + round)?;
        let made = producer.scope(|| slowly_copied(&values.to(place)?))?;
        consumer.scope(|| expect(&made, &values))
    })
}

fn reports_events(place: Place) -> Outcome {
    let stream = Stream::new(place)?;
    (0..ROUNDS).try_for_each(|round| {
        let values = counting(&[LARGE], 200 + round)?;
        let downloaded = stream.scope(|| slowly_copied(&values.to(place)?)?.to(Place::Pinned))?;
        // Once the stream reports that it is idle, a read does not wait. An event that is reached too early then
        // shows as wrong data.
        while !stream.is_idle()? {
            thread::yield_now();
        }
        expect(&downloaded, &values)
    })
}

fn tells_time(place: Place) -> Outcome {
    let (tensor, began) = (counting(&[LARGE], 0)?.to(place)?, Instant::now());
    let elapsed = Stream::current(place)?.time(|| slowly_copied(&tensor).map(drop))?;
    let most = began.elapsed();
    if elapsed.is_zero() || elapsed > most + Duration::from_millis(1) {
        bail!("copies that took at most {most:?} are said to take {elapsed:?}");
    }
    Ok(())
}

fn serves_threads(place: Place) -> Outcome {
    let values = counting(&[4096], 0)?;
    let shared = values.to(place)?;
    let work = |stream: Stream| {
        stream
            .scope(|| (0..50).try_for_each(|_| expect(&shared.flip(0)?.copy()?.flip(0)?, &values)))
    };
    let current = Stream::current(place)?;
    let streams = [current.clone(), current, Stream::new(place)?, Stream::new(place)?];
    thread::scope(|scope| {
        let workers = streams.map(|stream| scope.spawn(|| work(stream)));
        let join = |worker: thread::ScopedJoinHandle<'_, Outcome>| {
            worker.join().unwrap_or_else(|payload| std::panic::resume_unwind(payload))
        };
        workers.into_iter().try_for_each(join)
    })
}

fn reaches_others(place: Place) -> Outcome {
    let values = counting(&[LARGE], 300)?;
    device::present().into_iter().filter(|&other| other != place).try_for_each(|other| {
        let there = slowly_copied(&values.to(place)?)?.to(other)?;
        expect(&slowly_copied(&there)?.to(place)?, &values)
    })
}
