//! Lets a tape know a tensor by its bytes.
//!
//! A tape follows holders, and each import of an array has a new one. So while `gradients` runs, a tensor whose
//! elements are those of a followed tensor is replaced with a view of that, and one that has only some of them is
//! refused. A write through one holder also counts for the others that the backward pass may read.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use opwright_runtime::Tensor;
use opwright_runtime::autograd::is_followed;

use crate::error::{Failure, Result};
use crate::footprint::{Footprint, Overlap};

/// The tensors on the tapes whose memory an array may share. A followed result is none of them, since it cannot be exported.
#[derive(Default)]
struct Known {
    /// The parameters, and the tensors that a value depending on those has been written into.
    sources: Vec<Footprint>,
    /// The other inputs of recorded calls.
    constants: Vec<Footprint>,
}

thread_local! {
    /// It is there while the thread's outermost `gradients` runs.
    static KNOWN: RefCell<Option<Known>> = const { RefCell::new(None) };
}

/// How many threads are in a [`scope`]. A small call reads it faster than a shared library's thread-local.
static OPEN_SCOPES: AtomicUsize = AtomicUsize::new(0);

#[inline]
pub(crate) fn is_in_scope() -> bool {
    OPEN_SCOPES.load(Relaxed) > 0 && KNOWN.with_borrow(Option::is_some)
}

fn with_known<R>(body: impl FnOnce(&mut Known) -> R) -> Option<R> {
    KNOWN.with_borrow_mut(|known| known.as_mut().map(body))
}

/// Runs `body`, in which tapes know tensors by their bytes.
pub(crate) fn scope<R>(body: impl FnOnce() -> R) -> R {
    struct Close;

    impl Drop for Close {
        fn drop(&mut self) {
            OPEN_SCOPES.fetch_sub(1, Relaxed);
            KNOWN.take();
        }
    }

    if is_in_scope() {
        return body();
    }
    KNOWN.set(Some(Known::default()));
    OPEN_SCOPES.fetch_add(1, Relaxed);
    let _close = Close;
    body()
}

pub(crate) fn note_parameters(parameters: &[Tensor]) {
    with_known(|known| known.sources.extend(parameters.iter().filter_map(Footprint::of)));
}

/// `tensor`, or the same elements as a view of the followed tensor that has them.
#[inline]
pub(crate) fn resolve(tensor: &Tensor) -> Result<Cow<'_, Tensor>> {
    if is_in_scope() && !is_followed(tensor) {
        as_followed(tensor)
    } else {
        Ok(Cow::Borrowed(tensor))
    }
}

#[cold]
fn as_followed(tensor: &Tensor) -> Result<Cow<'_, Tensor>> {
    let view = Footprint::of(tensor).and_then(|own| with_known(|known| known.view_for(&own)));
    Ok(view.transpose()?.flatten().map_or(Cow::Borrowed(tensor), Cow::Owned))
}

/// Notes the resolved inputs of a call that is about to run, each with whether it is written.
#[inline]
pub(crate) fn note_call<'a>(
    inputs: impl Iterator<Item = (&'a Tensor, bool)> + Clone,
) -> Result<()> {
    if !is_in_scope() || !inputs.clone().any(|(tensor, _)| is_followed(tensor)) {
        return Ok(());
    }
    let note = |known: &mut Known| {
        inputs.into_iter().try_for_each(|(tensor, is_written)| known.note(tensor, is_written))
    };
    with_known(note).unwrap_or(Ok(()))
}

/// Makes the backward pass refuse a constant that has just been overwritten through `target`.
pub(crate) fn note_write(target: &Footprint) {
    with_known(|known| {
        let changed = known.constants.iter().filter(|it| target.overlap_with(it) != Overlap::None);
        changed.filter_map(|it| it.tensor.holder()).for_each(|holder| holder.count_outside_write());
    });
}

impl Known {
    fn note(&mut self, tensor: &Tensor, is_written: bool) -> Result<()> {
        match (is_followed(tensor), is_written) {
            (false, false) => self.constants.extend(Footprint::of(tensor)),
            (false, true) => self.sources.extend(Footprint::of(tensor)),
            (true, false) => {}
            (true, true) => {
                if Footprint::of(tensor).is_some_and(|own| self.aliased_by(&own).next().is_some()) {
                    return Err(Failure::invalid(
                        "its target overlaps another parameter of `gradients`; give that a copy",
                    ));
                }
            }
        }
        Ok(())
    }

    /// The followed tensors that have elements of `alias` in another holder.
    fn aliased_by(&self, alias: &Footprint) -> impl Iterator<Item = (&Footprint, Overlap)> {
        let overlaps = self.sources.iter().map(|source| (source, alias.overlap_with(source)));
        overlaps
            .filter(|(source, overlap)| *overlap != Overlap::None && is_followed(&source.tensor))
    }

    fn view_for(&self, alias: &Footprint) -> Result<Option<Tensor>> {
        let aliased: Vec<_> = self.aliased_by(alias).collect();
        let Some((first, _)) = aliased.first() else { return Ok(None) };
        let is_one_holder = aliased.iter().all(|(it, _)| it.tensor.is_shared_with(&first.tensor));
        match aliased.iter().find(|(_, overlap)| *overlap == Overlap::Whole) {
            Some((source, _)) if is_one_holder => Ok(Some(alias.as_view_of(source)?)),
            _ => Err(Failure::invalid(
                "it overlaps memory that `gradients` follows, but is no view of one tensor there; \
                 use the whole array as that tensor, or pass a copy as a constant",
            )),
        }
    }
}
