//! Each thread's stack of interceptors, and the passing of an *event* (an op, a copy or a collective) through it.

use std::any::Any;
use std::cell::RefCell;
use std::ptr;
use std::rc::Rc;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::{Interceptor, Next, NextCall};
use crate::dispatch::Call;
use crate::error::Result;
use crate::kernel::erased::Groups;
use crate::tensor::Tensor;

/// What an interceptor is for. Events pass through the roles in this order, however their scopes nest. So a tape notes
/// a call as it is run, after any change, and the profiler times nothing but the run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    /// The interceptor comes from [`scope`], and may change calls.
    Custom,
    /// The interceptor is a tape, which notes calls for a backward pass. [`untracked`] hides it.
    Tape,
    /// The interceptor is a capture, which turns calls into a graph. Under it, no tensor's bytes may be touched.
    Capture,
    Profiler,
}

#[derive(Clone)]
struct Layer {
    role: Role,
    interceptor: Rc<dyn Interceptor>,
}

/// A thread's interceptors. A scope swaps in a new stack, so a call under way can keep walking the one it started on.
#[derive(Clone, Default)]
struct Stack {
    /// The interceptors in the order that they see an event: by `Role`, then innermost first. `None` is an empty stack.
    layers: Option<Rc<[Layer]>>,
    /// Whether this thread's ops and copies are hidden from the tapes that are open on other threads.
    is_untracked: bool,
}

thread_local! {
    static STACK: RefCell<Stack> = const { RefCell::new(Stack { layers: None, is_untracked: false }) };
}

/// The interceptor that marks what other threads compute from a tape's tensors, so that a gradient which reaches such a
/// result is an error, not zero. It is active on every thread while `SHARED_SCOPES` is above 0. That counter can use
/// `Relaxed`, since sending a tape's tensor to another thread synchronises the two threads anyway.
static SHARED: OnceLock<&(dyn Interceptor + Sync)> = OnceLock::new();
static SHARED_SCOPES: AtomicUsize = AtomicUsize::new(0);

impl Stack {
    /// This thread's stack, or an empty one if the thread is exiting and its thread-locals are gone.
    fn current() -> Self {
        STACK.try_with(|stack| stack.borrow().clone()).unwrap_or_default()
    }

    fn layers(&self) -> &[Layer] {
        self.layers.as_deref().unwrap_or_default()
    }

    fn without(&self, is_hidden: impl Fn(&Layer) -> bool) -> Self {
        let shown = || self.layers().iter().filter(|layer| !is_hidden(layer));
        let hides_tape = self.layers().iter().any(|it| it.role == Role::Tape && is_hidden(it));
        let layers = shown().next().map(|_| shown().cloned().collect());
        Self { layers, is_untracked: self.is_untracked || hides_tape }
    }

    /// Runs `body` with this as the thread's stack, and restores the present one afterwards, also on a panic.
    fn scope<R>(self, body: impl FnOnce() -> R) -> R {
        struct Restore(Option<Stack>);

        impl Drop for Restore {
            fn drop(&mut self) {
                self.0.take().map(|outer| STACK.replace(outer));
            }
        }

        let _restore = Restore(STACK.try_with(|stack| stack.replace(self)).ok());
        body()
    }

    /// Every interceptor that an event goes through, in order. `carried` is the one that its tensors carry, if any.
    fn chain(&self, carried: Carried) -> SmallVec<[&dyn Interceptor; 4]> {
        let is_shared = !self.is_untracked && SHARED_SCOPES.load(Relaxed) > 0;
        let shared = SHARED.get().copied().filter(|_| is_shared);
        let mut chain: SmallVec<[_; 4]> = self.layers().iter().map(|it| &*it.interceptor).collect();
        if let Some(shared) = shared {
            // Like a tape, it must see a call as it is run, after a custom interceptor has changed the inputs.
            chain.insert(self.layers().partition_point(|it| it.role == Role::Custom), shared);
        }
        if let Some(carried) = carried {
            chain.insert(0, carried);
        }
        chain
    }
}

/// The interceptor that splits a call over the ranks (SPMD dispatch), or `None` if none of its tensors is distributed.
type Carried = Option<&'static (dyn Interceptor + Sync)>;

fn carried_by<'t>(tensors: impl IntoIterator<Item = &'t Tensor>) -> Carried {
    tensors.into_iter().find_map(Tensor::interceptor)
}

/// Runs `body` with `interceptor` as the innermost one of this thread.
pub fn scope<R>(interceptor: Rc<dyn Interceptor>, body: impl FnOnce() -> R) -> R {
    scope_as(Role::Custom, interceptor, body)
}

pub(crate) fn scope_as<R>(
    role: Role,
    interceptor: Rc<dyn Interceptor>,
    body: impl FnOnce() -> R,
) -> R {
    let outer = Stack::current();
    let (before, after) =
        outer.layers().split_at(outer.layers().partition_point(|it| it.role < role));
    let layers =
        before.iter().cloned().chain([Layer { role, interceptor }]).chain(after.iter().cloned());
    Stack { layers: Some(layers.collect()), ..outer }.scope(body)
}

/// Runs `body` out of the sight of `interceptor`. The others on the stack still see its events.
pub fn suspending<R>(interceptor: &dyn Interceptor, body: impl FnOnce() -> R) -> R {
    Stack::current().without(|layer| ptr::addr_eq(&*layer.interceptor, interceptor)).scope(body)
}

/// Runs `body` so that no tape that is now open, on this thread or another, notes its calls.
pub(crate) fn untracked<R>(body: impl FnOnce() -> R) -> R {
    let stack = Stack::current().without(|layer| layer.role == Role::Tape);
    Stack { is_untracked: true, ..stack }.scope(body)
}

/// Runs `body`, which builds a graph, with all current interceptors hidden except the profiler. The graph is reused
/// after their scopes end, so they must not change what it contains.
pub(crate) fn isolated<R>(body: impl FnOnce() -> R) -> R {
    let stack = Stack::current().without(|layer| layer.role != Role::Profiler);
    Stack { is_untracked: true, ..stack }.scope(body)
}

/// Runs `body`, a compiled function that a tape or a capture must see op by op, with the custom interceptors hidden. So
/// it gives the same results as its graph does.
pub(crate) fn without_custom<R>(body: impl FnOnce() -> R) -> R {
    Stack::current().without(|layer| layer.role == Role::Custom).scope(body)
}

/// Whether this thread's ops and copies are hidden from the tapes that are open on other threads.
pub(crate) fn is_untracked() -> bool {
    Stack::current().is_untracked
}

/// Whether an interceptor with this role sees this thread's events.
pub(crate) fn is_active(role: Role) -> bool {
    Stack::current().layers().iter().any(|layer| layer.role == role)
}

/// The interceptors of type `T` on this thread's stack, the innermost first.
#[inline]
pub(crate) fn each<T: Interceptor>() -> SmallVec<[Rc<T>; 2]> {
    let typed = |layer: &Layer| (Rc::clone(&layer.interceptor) as Rc<dyn Any>).downcast().ok();
    let found = STACK.try_with(|stack| stack.borrow().layers().iter().filter_map(typed).collect());
    found.unwrap_or_default()
}

pub(crate) fn innermost<T: Interceptor>() -> Option<Rc<T>> {
    each().into_iter().next()
}

/// A guard that keeps the `SHARED` interceptor active on every thread. That interceptor tells open tapes what other
/// threads compute from their tensors.
pub(crate) struct SharedScope(());

impl SharedScope {
    pub(crate) fn open(interceptor: &'static (dyn Interceptor + Sync)) -> Self {
        SHARED.get_or_init(|| interceptor);
        SHARED_SCOPES.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for SharedScope {
    fn drop(&mut self) {
        SHARED_SCOPES.fetch_sub(1, Relaxed);
    }
}

/// Whether any interceptor may see this thread's events, apart from one that a tensor carries.
#[inline(always)]
pub(crate) fn is_any_active() -> bool {
    STACK.try_with(|stack| stack.borrow().layers.is_some()) == Ok(true)
        || SHARED_SCOPES.load(Relaxed) > 0
}

/// Passes an op's call through the interceptors, and then to `last`, which runs it.
pub(crate) fn call(call: &Call<'_>, last: NextCall<'_>) -> Result<Groups<Tensor>> {
    fn pass(
        chain: &[&dyn Interceptor],
        call: &Call<'_>,
        last: NextCall<'_>,
    ) -> Result<Groups<Tensor>> {
        match chain {
            [] => last(call),
            [first, rest @ ..] => first.call(call, &|call| pass(rest, call, last)),
        }
    }
    pass(&Stack::current().chain(carried_by(call.all_tensors())), call, last)
}

/// A closure that shows one event to the given interceptor, by calling the matching method, such as `copy`.
type Method<'a, R> = &'a dyn Fn(&dyn Interceptor, Next<'_, R>) -> Result<R>;

/// Passes an event other than a kernel op's call through the interceptors, by `method`, and then to `last`, which
/// carries it out. The interceptor of a distributed tensor among `tensors` comes first.
pub(crate) fn through<'t, R>(
    tensors: impl IntoIterator<Item = &'t Tensor>,
    method: Method<'_, R>,
    last: Next<'_, R>,
) -> Result<R> {
    fn pass<R>(chain: &[&dyn Interceptor], method: Method<'_, R>, last: Next<'_, R>) -> Result<R> {
        match chain {
            [] => last(),
            [first, rest @ ..] => method(*first, &|| pass(rest, method, last)),
        }
    }
    pass(&Stack::current().chain(carried_by(tensors)), method, last)
}

/// Calls `method` on every active interceptor. This is a broadcast: no interceptor can keep it from the later ones.
#[inline]
pub(crate) fn notify(method: impl Fn(&dyn Interceptor)) {
    if is_any_active() {
        Stack::current().chain(None).into_iter().for_each(method);
    }
}
