//! Keeps `gradients` right about memory that other holders and libraries reach too.
//!
//! A tape follows holders, but each import of an array has a new one, and another library's writes raise no version.
//! So while `gradients` runs:
//!
//! - A tensor whose elements are a parameter's is replaced with a view of that, and one that has only some of them is
//!   refused. On another thread it is only reported to the tape.
//! - The only followed memory that another library can write is a parameter's. Seeing such a write would take a
//!   download of every parameter in every step, so it is the caller's to avoid.
//! - The tape keeps a copy of a constant that another library can write.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use opwright_runtime::autograd::{Tape, is_followed, untracked};
use opwright_runtime::{Place, Tensor};

use crate::dlpack::is_exposed;
use crate::error::{Failure, Result};
use crate::footprint::{Footprint, Overlap, with_bytes};
use crate::tensor::PyTensor;

/// A parameter of a call of `gradients` that is running.
struct Source {
    thread: ThreadId,
    /// The address of the object that the function has been given for it.
    argument: usize,
    footprint: Option<Footprint>,
}

/// A tensor, with the values that it had.
struct Snapshot {
    tensor: Tensor,
    values: Tensor,
}

/// Those of all threads. None may be freed under the lock, since that can run Python code.
fn sources() -> MutexGuard<'static, Vec<Arc<Source>>> {
    static SOURCES: Mutex<Vec<Arc<Source>>> = Mutex::new(Vec::new());
    SOURCES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How many scopes all threads have. A small call reads nothing else.
static OPEN_SCOPES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The constants that a tape may have kept before they were exported. It is there while the thread is in a scope.
    static EXPORTED: RefCell<Option<Vec<Snapshot>>> = const { RefCell::new(None) };
}

#[inline]
pub(crate) fn is_any_scope_open() -> bool {
    OPEN_SCOPES.load(Relaxed) > 0
}

/// One call of `gradients`.
pub(crate) struct Scope {
    sources: Vec<Arc<Source>>,
    is_outermost: bool,
}

impl Scope {
    /// Runs `body`, which records a function of `arguments` and differentiates it.
    pub(crate) fn run<'a, R>(
        arguments: impl Iterator<Item = &'a PyTensor>,
        body: impl FnOnce(&Self) -> Result<R>,
    ) -> Result<R> {
        let source = |argument: &PyTensor| Source {
            thread: thread::current().id(),
            argument: ptr::from_ref(argument).addr(),
            footprint: Footprint::of(&argument.0),
        };
        let own: Vec<_> = arguments.map(source).map(Arc::new).collect();
        sources().extend(own.iter().cloned());
        let is_outermost = EXPORTED.with_borrow(Option::is_none);
        if is_outermost {
            EXPORTED.set(Some(Vec::new()));
        }
        OPEN_SCOPES.fetch_add(1, Relaxed);
        body(&Self { sources: own, is_outermost })
    }

    /// Has the open tapes copy the constants that another library could change before the backward pass.
    pub(crate) fn protect_constants(&self) {
        Tape::copy_exposed_constants(is_exposed);
    }

    /// Makes the backward pass refuse a constant that it needs, and that another library has got and changed since.
    pub(crate) fn count_outside_writes(&self) -> Result<()> {
        EXPORTED.with_borrow(|exported| {
            for snapshot in exported.iter().flatten() {
                if snapshot.has_changed()? {
                    snapshot.tensor.holder().inspect(|holder| holder.count_outside_write());
                }
            }
            Ok(())
        })
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        OPEN_SCOPES.fetch_sub(1, Relaxed);
        if let Some(first) = self.sources.first() {
            let mut all = sources();
            let start = all.iter().position(|it| Arc::ptr_eq(it, first)).expect("`run` added it");
            all.drain(start..start + self.sources.len());
        }
        if self.is_outermost {
            EXPORTED.take();
        }
    }
}

impl Snapshot {
    fn of(tensor: &Tensor) -> Result<Self> {
        let values = untracked(|| {
            let values = tensor.to(Place::Cpu)?.contiguous()?;
            if values.is_shared_with(tensor) { values.copy() } else { Ok(values) }
        })?;
        Ok(Self { tensor: tensor.clone(), values })
    }

    fn has_changed(&self) -> Result<bool> {
        untracked(|| with_bytes(&self.tensor, |now| with_bytes(&self.values, |then| now != then))?)
    }
}

/// `tensor`, or the same elements as a view of the parameter that has them.
#[inline]
pub(crate) fn resolve(tensor: &Tensor) -> Result<Cow<'_, Tensor>> {
    let view = if is_any_scope_open() { view_of_parameter(tensor)? } else { None };
    Ok(view.map_or(Cow::Borrowed(tensor), Cow::Owned))
}

#[cold]
fn view_of_parameter(tensor: &Tensor) -> Result<Option<Tensor>> {
    let Some(alias) = is_exposed(tensor).then(|| Footprint::of(tensor)).flatten() else {
        return Ok(None);
    };
    let meets = |it: &&Arc<Source>| it.footprint.as_ref().is_some_and(|it| it.meets(&alias.range));
    let near: Vec<_> = sources().iter().filter(meets).cloned().collect();

    let (thread, mut is_parameter, mut aliased) = (thread::current().id(), false, Vec::new());
    for (source, footprint) in near.iter().filter_map(|it| Some((it, it.footprint.as_ref()?))) {
        is_parameter |= source.thread == thread && footprint.tensor.is_shared_with(tensor);
        match alias.overlap_with(footprint)? {
            Overlap::None => {}
            _ if source.thread != thread => tensor.report_as_alias_of(&footprint.tensor),
            overlap => aliased.push((footprint, overlap)),
        }
    }
    let Some((first, _)) = aliased.first().filter(|_| !is_parameter) else { return Ok(None) };
    let is_one_holder = aliased.iter().all(|(it, _)| it.tensor.is_shared_with(&first.tensor));
    match aliased.iter().find(|(_, overlap)| *overlap == Overlap::Whole) {
        Some((footprint, _)) if is_one_holder => Ok(Some(alias.as_view_of(footprint)?)),
        _ => Err(Failure::invalid(
            "it overlaps memory that `gradients` follows, but is no view of one tensor there; \
             use the whole array as that tensor, or pass a copy as a constant",
        )),
    }
}

/// Whether another library that got the values of `tensor` would lose a gradient. A thread that only serves or saves
/// the parameters has no such tensor.
fn carries_gradient(tensor: &Tensor) -> bool {
    is_followed(tensor) || tensor.is_private_to_another_tape()
}

/// Refuses to let values that carry a gradient leave the package.
pub(crate) fn check_may_leave(tensor: &PyTensor) -> Result<()> {
    let address = ptr::from_ref(tensor).addr();
    let is_argument = is_any_scope_open() && sources().iter().any(|it| it.argument == address);
    if is_argument || carries_gradient(&*resolve(&tensor.0)?) {
        return Err(Failure::invalid(
            "its gradient cannot be followed outside this package; `detach` it, or use PyTorch's autograd",
        ));
    }
    Ok(())
}

/// Notes a constant that another library is about to get.
pub(crate) fn note_export(tensor: &Tensor) -> Result<()> {
    // One that is exposed already has been copied by the tape, or noted here.
    if is_any_scope_open()
        && EXPORTED.with_borrow(Option::is_some)
        && Footprint::of(tensor).is_some()
        && !is_exposed(tensor)
    {
        let snapshot = Snapshot::of(tensor)?;
        EXPORTED.with_borrow_mut(|exported| exported.get_or_insert_default().push(snapshot));
    }
    Ok(())
}

/// Refuses a call that writes values which carry a gradient where another library could change them.
#[cold]
pub(crate) fn check_target<'a>(
    target: &Tensor,
    mut inputs: impl Iterator<Item = &'a Tensor>,
) -> Result<()> {
    if is_exposed(target) && inputs.any(carries_gradient) {
        return Err(Failure::invalid(
            "another library shares its memory, so `gradients` cannot follow a write to it; \
             make a new tensor, as `a = a + b` does",
        ));
    }
    Ok(())
}
