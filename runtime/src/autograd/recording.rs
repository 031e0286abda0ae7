//! Writes down what a thread does with the tensors that its tapes follow.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use super::Tape;
use super::entry::{Called, Entry, Operand};
use super::weak_view::WeakView;
use crate::dispatch::hooks::{Body, Invocation, Versions, Watchers};
use crate::dispatch::{Backward, SavedArgument};
use crate::error::Result;
use crate::kernel::erased::{Attr, Group, Groups};
use crate::tensor::Tensor;
use crate::tensor::watcher::followed::Followed;
use crate::tensor::watcher::{is_watched, unwatched};
use crate::{ranks, scope};

static WATCHERS: Watchers =
    Watchers { copies: note_copies, calls: note_call, replicas: note_replica };

type Predicate = fn(&Tensor) -> bool;

struct Recording {
    followed: Followed,
    entries: Vec<Entry>,
}

thread_local! {
    /// The innermost last.
    static OPEN: RefCell<Vec<Recording>> = const { RefCell::new(Vec::new()) };
    /// Those before this one are outside an `untracked`.
    static FIRST_ACTIVE: Cell<Option<usize>> = const { Cell::new(None) };
    static IS_EXPOSED: Cell<Option<Predicate>> = const { Cell::new(None) };
}

impl Tape {
    /// Runs `body`, in which a tape keeps a copy of each constant that it needs and that `is_exposed` to writes which
    /// raise no version.
    pub fn copying_constants<R>(is_exposed: fn(&Tensor) -> bool, body: impl FnOnce() -> R) -> R {
        scope::with(&IS_EXPOSED, is_exposed, body)
    }

    /// Declares that only the function being recorded has the holder of `parameter`. See
    /// [`Tensor::is_private_to_another_tape`].
    pub fn claim(parameter: &Tensor) {
        let Some(view) = WeakView::of(parameter) else { return };
        with_active(|active| {
            let following = active.iter().filter(|it| it.follows(&view));
            following.for_each(|it| it.followed.extend([view.holder].into_iter()));
        });
    }
}

/// What `body` does with `holders`, and with all that it makes from them.
pub(super) fn record<R>(
    holders: impl Iterator<Item = u64>,
    body: impl FnOnce() -> R,
) -> (R, Vec<Entry>) {
    /// A panic must not leave the recording open.
    struct Close(usize);

    impl Drop for Close {
        fn drop(&mut self) {
            OPEN.with_borrow_mut(|open| open.truncate(self.0));
        }
    }

    let close = Close(OPEN.with_borrow(Vec::len));
    OPEN.with_borrow_mut(|open| {
        open.push(Recording { followed: Followed::open(holders), entries: Vec::new() })
    });
    let first = FIRST_ACTIVE.get().filter(|_| is_watched()).unwrap_or(close.0);
    let result = scope::with(&FIRST_ACTIVE, first, || WATCHERS.scope(body));
    let mut recording = OPEN.with_borrow_mut(Vec::pop).expect("it was opened above");
    recording.catch_up();
    (result, recording.entries)
}

fn with_active<R>(body: impl FnOnce(&mut [Recording]) -> R) -> R {
    OPEN.with_borrow_mut(|open| body(&mut open[FIRST_ACTIVE.get().unwrap_or(0)..]))
}

/// Whether a tape that is recording on this thread follows `tensor`, since that depends on a parameter.
pub fn is_followed(tensor: &Tensor) -> bool {
    let is_on_a_tape = |view| with_active(|active| active.iter().any(|it| it.follows(&view)));
    is_watched() && WeakView::of(tensor).is_some_and(is_on_a_tape)
}

impl Recording {
    fn follows(&self, view: &WeakView) -> bool {
        self.followed.contains(view.holder)
    }

    /// Adds the writes of other threads, which thus come before any call of this one that reads them.
    fn catch_up(&mut self) {
        self.entries.extend(self.followed.take_foreign_writes().into_iter().map(Entry::Foreign));
    }

    fn push(&mut self, entry: Entry) {
        self.catch_up();
        self.entries.push(entry);
    }
}

fn note_copies(writes: &[(Option<&Tensor>, &Tensor)]) {
    let views = writes.iter().filter_map(|&(source, target)| {
        Some((source.and_then(WeakView::of), WeakView::of(target)?))
    });
    let views: Vec<_> = views.collect();
    with_active(|active| {
        for recording in active {
            let copies = views.iter().map(|(source, target)| {
                (source.clone().filter(|it| recording.follows(it)), target.clone())
            });
            let copies: Vec<_> = copies
                .filter(|(source, target)| source.is_some() || recording.follows(target))
                .collect();
            if !copies.is_empty() {
                recording.followed.extend(copies.iter().map(|(_, target)| target.holder));
                recording.push(Entry::Copies(copies));
            }
        }
    });
}

fn note_replica(local: &Tensor, group: &ranks::Group) {
    let Some(view) = WeakView::of(local) else { return };
    with_active(|active| {
        for recording in active.iter_mut().filter(|it| it.follows(&view)) {
            recording.push(Entry::Replica(view.holder, group.clone()));
        }
    });
}

fn note_call(call: Invocation<'_>, body: Body<'_>) -> Result<Groups<Tensor>> {
    let views: Vec<_> =
        call.inputs.iter().flat_map(Group::items).map(|input| WeakView::of(input)).collect();
    let wanted_by = |recording: &Recording| -> Vec<_> {
        views.iter().map(|view| view.as_ref().is_some_and(|it| recording.follows(it))).collect()
    };
    let wanted: Vec<_> = with_active(|active| active.iter().map(wanted_by).collect());
    if !wanted.iter().flatten().any(|&is_wanted| is_wanted) {
        return body();
    }

    let (inputs, versions) = (inputs(call)?, Versions::of(call));
    let mut results = body()?;
    let outputs = results
        .iter_mut()
        .enumerate()
        .map(|(index, group)| group.as_mut().try_map(|it| output(call, &versions, index, it)));
    let called = Arc::new(Called {
        name: call.name,
        input_names: call.input_names,
        backward: call.backward,
        op: call.kernel.map(|(op, _)| op),
        exchange: call.exchange.cloned(),
        attrs: call.attrs.iter().map(Attr::to_static).collect(),
        inputs,
        outputs: outputs.collect::<Result<_>>()?,
    });

    with_active(|active| {
        for (recording, wanted) in active.iter_mut().zip(wanted) {
            if wanted.contains(&true) && called.written_holders().next().is_some() {
                recording.followed.extend(called.written_holders());
                recording.push(Entry::Call(Arc::clone(&called), wanted));
            }
        }
    });
    Ok(results)
}

fn keeps(call: Invocation<'_>, tensor: SavedArgument) -> bool {
    match (call.backward, tensor, call.kernel) {
        (Some(Backward::Op { takes, .. }), ..) => takes.contains(&tensor),
        (Some(Backward::Derive), SavedArgument::Input(index), Some((op, _))) => {
            op.kernel_inputs().contains(&index)
        }
        _ => false,
    }
}

fn is_overwritten(call: Invocation<'_>, tensor: &Tensor) -> bool {
    let mut targets = call.written.iter().flat_map(|&index| call.inputs[index].items());
    targets.any(|target| target.value_part().is_shared_with(tensor.value_part()))
}

fn is_exposed_constant(tensor: &Tensor) -> bool {
    let is_on_every_tape = |view| with_active(|active| active.iter().all(|it| it.follows(&view)));
    IS_EXPOSED.get().is_some_and(|is_exposed| is_exposed(tensor.value_part()))
        && !WeakView::of(tensor).is_some_and(is_on_every_tape)
}

fn inputs(call: Invocation<'_>) -> Result<Groups<Operand>> {
    let operand = |index: usize, input: &Tensor| {
        let may_change = || is_overwritten(call, input) || is_exposed_constant(input);
        let kept = || if may_change() { input.copy() } else { Ok(input.clone()) };
        let kept = keeps(call, SavedArgument::Input(index)).then(kept).transpose()?;
        Ok(Operand::new(
            input,
            call.kernel.and_then(|(op, kernel)| op.needed_dtype(kernel, index)),
            kept,
        ))
    };
    call.inputs
        .iter()
        .enumerate()
        .map(|(index, group)| group.as_ref().try_map(|it| operand(index, it)))
        .collect()
}

fn output(
    call: Invocation<'_>,
    versions: &Versions,
    index: usize,
    result: &mut Tensor,
) -> Result<Operand> {
    // A function may give a view of anything, whose other uses must not get this op's gradient.
    let is_shared = result.holder().is_some_and(|holder| !holder.is_unique() || !result.is_whole());
    if call.kernel.is_none() && is_shared && !is_overwritten(call, result) {
        *result = unwatched(|| result.copy())?;
    }
    let dtype = call.kernel.and_then(|(_, kernel)| kernel.outputs[index].dtype);
    let mut operand = Operand::new(
        result,
        dtype,
        keeps(call, SavedArgument::Output(index)).then(|| result.clone()),
    );
    operand.view.take_if(|_| versions.is_only_viewed_by(result));
    Ok(operand)
}
