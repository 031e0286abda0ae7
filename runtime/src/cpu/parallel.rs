//! Parallel loops, which run on the runtime's own thread pool.

use std::cell::Cell;
use std::convert::Infallible;
use std::ops::Range;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::pool;
pub use super::pool::{ExternalPool, on_pool};
pub use super::tiles::{Cuts, Tile, tiles};

/// The least work that is worth handing to another thread, counted in simple operations such as one addition.
const GRAIN: usize = 16 << 10;

thread_local! {
    static SCOPED_GRAIN: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Runs `body` with even tiny work cut into tasks, so that a small test input exercises the splitting.
pub fn with_tiny_tasks<R>(body: impl FnOnce() -> R) -> R {
    crate::scope::with(&SCOPED_GRAIN, 1, body)
}

/// How many threads run a kernel, the caller included: `OPWRIGHT_THREADS`, or one for each core.
#[inline]
pub fn threads() -> usize {
    *pool::THREADS
}

/// Calls `task` on each item, in any order and on any thread. A panic reaches the caller.
pub fn for_each<I>(items: I, task: impl Fn(I::Item) + Sync)
where
    I: Iterator<Item: Send>,
{
    let Ok(()) = try_for_each(items, usize::MAX, |(): &mut (), item| {
        task(item);
        Ok::<(), Infallible>(())
    });
}

/// As [`for_each`], for tasks that can fail or that keep scratch state between items. Each thread has its own state.
/// `work` is the cost of all items, counted in simple operations such as one addition: a small job stays on this
/// thread. After an error no further item is started.
pub fn try_for_each<I, S: Default, E: Send>(
    items: I,
    work: usize,
    task: impl Fn(&mut S, I::Item) -> Result<(), E> + Sync,
) -> Result<(), E>
where
    I: Iterator<Item: Send>,
{
    if threads() == 1 || work <= GRAIN || items.size_hint().1.is_some_and(|most| most <= 1) {
        let mut state = S::default();
        return items.into_iter().try_for_each(|item| task(&mut state, item));
    }
    let (shares, outcome) = (Shares::of(items), Mutex::new(Ok(())));
    pool::share(&|thread| {
        let mut state = S::default();
        while let Some(item) = shares.next(thread) {
            if let Err(error) = task(&mut state, item) {
                shares.cancel();
                *outcome.lock() = Err(error);
            }
        }
    });
    outcome.into_inner()
}

/// The items of a loop, with a run of them for each thread. A thread thus takes the same part of a tensor in one op
/// after another, and finds it in its own cache.
struct Shares<T> {
    items: SmallVec<[Mutex<Option<T>>; 16]>,
    runs: SmallVec<[Run; 8]>,
}

/// The numbers of the items that are left of one run. It has a cache line to itself, which stays with its thread.
#[repr(align(64))]
struct Run(Mutex<Range<usize>>);

impl<T> Shares<T> {
    fn of(items: impl Iterator<Item = T>) -> Self {
        let items: SmallVec<_> = items.map(|item| Mutex::new(Some(item))).collect();
        let start = |thread: usize| (thread * items.len()).div_ceil(threads());
        let run = |thread| Run(Mutex::new(start(thread)..start(thread + 1)));
        let runs = (0..threads()).map(run).collect();
        Self { items, runs }
    }

    /// The next item of the thread's own run, or else the last of the first run after that one that has any.
    fn next(&self, thread: usize) -> Option<T> {
        let own = self.runs[thread].0.lock().next();
        let mut others = self.runs[thread + 1..].iter().chain(&self.runs[..thread]);
        let index = own.or_else(|| others.find_map(|run| run.0.lock().next_back()))?;
        self.items[index].lock().take()
    }

    fn cancel(&self) {
        self.runs.iter().for_each(|run| *run.0.lock() = 0..0);
    }
}

/// How many of `count` items to give one task of a parallel loop, if each costs `cost` simple operations such as an
/// addition: enough to be worth a thread, and few enough that the threads finish together.
pub fn items_per_task(count: usize, cost: usize) -> usize {
    const TASKS_PER_THREAD: usize = 8;
    SCOPED_GRAIN
        .get()
        .unwrap_or(GRAIN)
        .div_ceil(cost.max(1))
        .max(count.div_ceil(threads() * TASKS_PER_THREAD))
}

/// Splits `values` into rows of `row_len`, and calls `task(first_row, rows)` in parallel on runs of consecutive rows.
/// `row_cost`, a row's cost in simple operations such as one addition, decides how long the runs are.
pub fn for_each_rows<T: Send>(
    values: &mut [T],
    row_len: usize,
    row_cost: usize,
    task: impl Fn(usize, &mut [T]) + Sync,
) {
    let Ok(()) = try_for_each_rows(values, row_len, row_cost, |first, rows| {
        task(first, rows);
        Ok::<(), Infallible>(())
    });
}

/// As [`for_each_rows`], for tasks that can fail. After an error `task` is not called on further rows.
pub fn try_for_each_rows<T: Send, E: Send>(
    values: &mut [T],
    row_len: usize,
    row_cost: usize,
    task: impl Fn(usize, &mut [T]) -> Result<(), E> + Sync,
) -> Result<(), E> {
    if values.is_empty() {
        return Ok(());
    }
    let rows = items_per_task(values.len() / row_len, row_cost);
    let runs = values.chunks_mut(rows * row_len).enumerate();
    try_for_each(runs, usize::MAX, |(): &mut (), (index, run)| task(index * rows, run))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn nested_loops_on_many_threads_visit_each_item_once() {
        let total = AtomicUsize::new(0);
        let add = |value| _ = total.fetch_add(value, Ordering::Relaxed);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..50).for_each(|_| for_each(0..10, |_| for_each(1..101, add))));
            }
        });
        assert_eq!(total.into_inner(), 4 * 50 * 10 * 5050);
    }

    #[test]
    fn an_external_pool_runs_the_outer_loop_and_passes_a_panic_on() {
        static LOOPS: AtomicUsize = AtomicUsize::new(0);
        let pool: ExternalPool = |count, job| {
            LOOPS.fetch_add(1, Ordering::Relaxed);
            std::thread::scope(|scope| (0..count).for_each(|it| _ = scope.spawn(move || job(it))));
        };
        let total = AtomicUsize::new(0);
        let add = |value| _ = total.fetch_add(value, Ordering::Relaxed);
        on_pool(pool, || for_each(0..10, |_| for_each(1..101, add)));
        assert_eq!(
            (total.into_inner(), LOOPS.load(Ordering::Relaxed)),
            (10 * 5050, (threads() > 1).into())
        );
        let panicking = || on_pool(pool, || for_each(0..10, |item| assert_ne!(item, 7)));
        assert!(std::panic::catch_unwind(panicking).is_err());
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_survives() {
        let outcome = std::panic::catch_unwind(|| for_each(0..1000, |item| assert_ne!(item, 777)));
        assert!(outcome.is_err());

        let mut rows = vec![0; 100_000];
        for_each_rows(&mut rows, 1, 1, |first, run| {
            run.iter_mut().zip(first..).for_each(|(slot, row)| *slot = row)
        });
        assert!(rows.into_iter().eq(0..100_000));
    }
}
