//! The thread pool behind the parallel loops of CPU kernels.
//!
//! A caller offers one job, and runs it too. It never runs anyone else's work: it holds tensor
//! locks, and foreign work could wait for those. If the workers are taken, it works alone, so no
//! call ever waits for the pool to be free. Workers spin briefly before they sleep, because the
//! ops of a model follow each other faster than a thread wakes.
#![expect(unsafe_code, reason = "workers borrow a job from the caller's stack")]

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};
use std::{hint, thread};

use parking_lot::{Condvar, Mutex};

use super::cores;
use crate::process;

const MAX_THREADS: usize = 1024;
const SPIN_BEFORE_SLEEP: Duration = Duration::from_micros(300);
const SPINS_BEFORE_YIELD: u32 = 256;

type Job<'a> = &'a (dyn Fn(usize) + Sync);

/// Another library's thread pool. It calls a job once with each number below a count, on any of its threads, and returns
/// when all those calls have ended. The job does not panic.
pub type ExternalPool = fn(usize, &(dyn Fn(usize) + Sync));

thread_local! {
    static EXTERNAL: Cell<Option<ExternalPool>> = const { Cell::new(None) };
}

/// Runs `body` with this thread's parallel loops on `pool`. The workers of two pools that take turns would each spin on
/// the cores that the other needs.
pub fn on_pool<R>(pool: ExternalPool, body: impl FnOnce() -> R) -> R {
    crate::scope::with(&EXTERNAL, pool, body)
}

pub(super) static THREADS: LazyLock<usize> = LazyLock::new(|| {
    let parse = |text: &str| text.parse().ok().filter(|count| (1..=MAX_THREADS).contains(count));
    super::setting("OPWRIGHT_THREADS", "a number from 1 to 1024", parse)
        .unwrap_or_else(|| thread::available_parallelism().map_or(1, usize::from))
});

#[derive(Default)]
struct Pool {
    /// The id of the process that started this pool's workers. A forked child sees that its own id differs.
    process: u32,
    /// The pool that a forked child uses instead: a fork copies no worker thread, and may leave this pool's locks held.
    successor: OnceLock<&'static Pool>,
    /// Whether some caller is using the workers. Another caller then runs its job alone, and does not wait.
    taken: AtomicBool,
    job: Mutex<Option<Job<'static>>>,
    /// Counts the jobs put in `job`. A worker waits until this differs from the count that it last saw, and so runs no
    /// job twice. It changes only while `job` is locked.
    offers: AtomicU64,
    offered: Condvar,
    /// The core of the thread that made the last offer. A worker that shared it would only take turns with that thread.
    callers_core: AtomicUsize,
    /// The number of workers that are running the job. The caller waits for zero before it returns, since the job
    /// borrows from its stack. The number rises only while `job` is locked and holds a job.
    working: AtomicUsize,
    panic: Panic,
}

/// The panic of any thread in a job, for the caller to resume.
#[derive(Default)]
struct Panic(Mutex<Option<Box<dyn Any + Send>>>);

impl Panic {
    fn catch(&self, body: impl FnOnce()) {
        if let Err(payload) = catch_unwind(AssertUnwindSafe(body)) {
            // If another thread panicked first, its payload is leaked, since dropping it here could itself panic.
            std::mem::forget(self.0.lock().replace(payload));
        }
    }

    fn take(&self) -> Option<Box<dyn Any + Send>> {
        self.0.lock().take()
    }
}

/// Calls `job` on this thread, and at the same time on each worker that joins in, which may be none. So `job` must
/// divide the work among its calls itself. Each gets the number of its thread, which for this one is 0.
/// This returns once all those calls have ended.
pub(super) fn share(job: Job<'_>) {
    if let Some(external) = EXTERNAL.get() {
        let (panic, in_turn): (Panic, ExternalPool) = (Panic::default(), |_, job| job(0));
        // A loop inside the job stays on its thread, as it does when our own workers are taken.
        external(*THREADS, &|thread| panic.catch(|| on_pool(in_turn, || job(thread))));
        return panic.take().map_or((), |payload| resume_unwind(payload));
    }
    let pool = Pool::own();
    if pool.taken.swap(true, Acquire) {
        return job(0);
    }

    // SAFETY: only the lifetime changes. Nothing between here and the end of `withdraw` can unwind,
    // and after it no worker holds the reference or can get it.
    pool.offer(unsafe { std::mem::transmute::<Job<'_>, Job<'static>>(job) });
    pool.panic.catch(|| job(0));
    pool.withdraw();

    let panic = pool.panic.take();
    pool.taken.store(false, Release);
    if let Some(payload) = panic {
        resume_unwind(payload);
    }
}

impl Pool {
    fn own() -> &'static Self {
        static FIRST: OnceLock<&Pool> = OnceLock::new();
        let (process, mut slot) = (process::id(), &FIRST);
        loop {
            match *slot.get_or_init(|| Self::start(process)) {
                pool if pool.process == process => return pool,
                pool => slot = &pool.successor,
            }
        }
    }

    fn start(process: u32) -> &'static Self {
        let pool: &Self = Box::leak(Box::new(Self { process, ..Self::default() }));
        for index in 1..*THREADS {
            // A failure to spawn a worker is ignored: the other threads do its share of each job.
            let _ = thread::Builder::new()
                .name(format!("opwright-{index}"))
                .spawn(move || pool.work(index));
        }
        pool
    }

    fn offer(&self, job: Job<'static>) {
        let mut slot = self.job.lock();
        *slot = Some(job);
        self.callers_core.store(cores::current(), Relaxed);
        self.offers.fetch_add(1, Relaxed);
        drop(slot);
        self.offered.notify_all();
    }

    fn withdraw(&self) {
        *self.job.lock() = None;
        spin_while(|| self.working.load(Acquire) > 0);
    }

    fn work(&self, thread: usize) {
        let mut seen = 0;
        loop {
            let idle_since = Instant::now();
            spin_while(|| {
                self.offers.load(Relaxed) == seen && idle_since.elapsed() < SPIN_BEFORE_SLEEP
            });
            self.offered.wait_while(&mut self.job.lock(), |_| self.offers.load(Relaxed) == seen);
            // The move may wait for a busy core, so the worker joins the job only after it.
            cores::leave(self.callers_core.load(Relaxed));
            let slot = self.job.lock();
            seen = self.offers.load(Relaxed);
            let Some(job) = *slot else { continue };
            self.working.fetch_add(1, Relaxed);
            drop(slot);
            self.panic.catch(|| job(thread));
            self.working.fetch_sub(1, Release);
        }
    }
}

/// Spins while `condition` holds. It yields now and then, in case the awaited thread needs this core.
fn spin_while(condition: impl Fn() -> bool) {
    let mut spins = 0u32;
    while condition() {
        spins = spins.wrapping_add(1);
        if spins.is_multiple_of(SPINS_BEFORE_YIELD) {
            thread::yield_now()
        } else {
            hint::spin_loop()
        }
    }
}
