//! Writes down what a thread does with the tensors that its tapes follow.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::sync::Arc;

use super::entry::{Called, Entry, Operand};
use super::spot::Spot;
use crate::dispatch::hooks::{Body, Invocation, with_watchers};
use crate::dispatch::{Backward, Taken};
use crate::error::Result;
use crate::kernel::erased::{Attr, Group, Groups};
use crate::scope;
use crate::tensor::Tensor;
use crate::tensor::watcher::{is_watched, unwatched};

#[derive(Default)]
struct Recording {
    /// The holders that depend on a parameter, or have done so.
    followed: HashSet<u64>,
    entries: Vec<Entry>,
}

thread_local! {
    /// The innermost last.
    static OPEN: RefCell<Vec<Recording>> = const { RefCell::new(Vec::new()) };
    /// Those before this one are outside an `untracked`.
    static FIRST_ACTIVE: Cell<Option<usize>> = const { Cell::new(None) };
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
        open.push(Recording { followed: holders.collect(), entries: Vec::new() })
    });
    let first = FIRST_ACTIVE.get().filter(|_| is_watched()).unwrap_or(close.0);
    let result = scope::with(&FIRST_ACTIVE, first, || with_watchers(note_copies, note_call, body));
    (result, OPEN.with_borrow_mut(Vec::pop).unwrap_or_default().entries)
}

fn with_active<R>(body: impl FnOnce(&mut [Recording]) -> R) -> R {
    OPEN.with_borrow_mut(|open| body(&mut open[FIRST_ACTIVE.get().unwrap_or(0)..]))
}

/// Whether a tape that is recording on this thread follows `tensor`, since that depends on a parameter.
pub fn is_followed(tensor: &Tensor) -> bool {
    let is_on_a_tape = |spot| with_active(|active| active.iter().any(|it| it.follows(&spot)));
    is_watched() && Spot::of(tensor).is_some_and(is_on_a_tape)
}

impl Recording {
    fn follows(&self, spot: &Spot) -> bool {
        self.followed.contains(&spot.holder)
    }
}

fn note_copies(writes: &[(Option<&Tensor>, &Tensor)]) {
    let spots = writes
        .iter()
        .filter_map(|&(source, target)| Some((source.and_then(Spot::of), Spot::of(target)?)));
    let spots: Vec<_> = spots.collect();
    with_active(|active| {
        for recording in active {
            let copies = spots.iter().map(|(source, target)| {
                (source.clone().filter(|it| recording.follows(it)), target.clone())
            });
            let copies: Vec<_> = copies
                .filter(|(source, target)| source.is_some() || recording.follows(target))
                .collect();
            recording.followed.extend(copies.iter().map(|(_, target)| target.holder));
            recording.entries.extend((!copies.is_empty()).then_some(Entry::Copies(copies)));
        }
    });
}

fn note_call(call: Invocation<'_>, body: Body<'_>) -> Result<Groups<Tensor>> {
    let spots: Vec<_> =
        call.inputs.iter().flat_map(Group::items).map(|input| Spot::of(input)).collect();
    let wanted_by = |recording: &Recording| -> Vec<_> {
        spots.iter().map(|spot| spot.as_ref().is_some_and(|it| recording.follows(it))).collect()
    };
    let wanted: Vec<_> = with_active(|active| active.iter().map(wanted_by).collect());
    if !wanted.iter().flatten().any(|&is_wanted| is_wanted) {
        return body();
    }

    let (inputs, sources) = (inputs(call)?, Sources::of(call));
    let mut results = body()?;
    let outputs = results
        .iter_mut()
        .enumerate()
        .map(|(index, group)| group.as_mut().try_map(|it| output(call, &sources, index, it)));
    let called = Arc::new(Called {
        name: call.name,
        input_names: call.input_names,
        backward: call.backward,
        op: call.kernel.map(|(op, _)| op),
        is_collective: call.is_collective,
        attrs: call.attrs.iter().map(Attr::to_static).collect(),
        inputs,
        outputs: outputs.collect::<Result<_>>()?,
    });

    let written = || {
        called.outputs.iter().flat_map(Group::items).filter_map(|it| Some(it.spot.as_ref()?.holder))
    };
    with_active(|active| {
        for (recording, wanted) in active.iter_mut().zip(wanted) {
            if wanted.contains(&true) && written().next().is_some() {
                recording.followed.extend(written());
                recording.entries.push(Entry::Call(Arc::clone(&called), wanted));
            }
        }
    });
    Ok(results)
}

fn keeps(call: Invocation<'_>, tensor: Taken) -> bool {
    match (call.backward, tensor, call.kernel) {
        (Some(Backward::Op { takes, .. }), ..) => takes.contains(&tensor),
        (Some(Backward::Derive), Taken::Input(index), Some((op, _))) => {
            op.kernel_inputs().contains(&index)
        }
        _ => false,
    }
}

fn is_overwritten(call: Invocation<'_>, tensor: &Tensor) -> bool {
    let mut targets = call.written.iter().flat_map(|&index| call.inputs[index].items());
    targets.any(|target| target.value_part().is_shared_with(tensor.value_part()))
}

fn inputs(call: Invocation<'_>) -> Result<Groups<Operand>> {
    let operand = |index: usize, input: &Tensor| {
        let kept = || if is_overwritten(call, input) { input.copy() } else { Ok(input.clone()) };
        let kept = keeps(call, Taken::Input(index)).then(kept).transpose()?;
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

/// The holders of the inputs, with their versions before the call.
struct Sources(Vec<(usize, u64)>);

impl Sources {
    fn of(call: Invocation<'_>) -> Self {
        let holders = call.inputs.iter().flat_map(Group::items).filter_map(|input| input.holder());
        Self(holders.map(|holder| (holder.id(), holder.version())).collect())
    }

    fn is_viewed_by(&self, output: &Tensor) -> bool {
        output.holder().is_some_and(|holder| self.0.contains(&(holder.id(), holder.version())))
    }
}

fn output(
    call: Invocation<'_>,
    sources: &Sources,
    index: usize,
    result: &mut Tensor,
) -> Result<Operand> {
    // A function may give a view of anything, whose other uses must not get this op's gradient.
    let is_shared = result.holder().is_some_and(|holder| !holder.is_unique() || !result.is_whole());
    if call.kernel.is_none() && is_shared && !is_overwritten(call, result) {
        *result = unwatched(|| result.copy())?;
    }
    let dtype = call.kernel.and_then(|(_, kernel)| kernel.outputs[index].dtype);
    let mut operand =
        Operand::new(result, dtype, keeps(call, Taken::Output(index)).then(|| result.clone()));
    operand.spot.take_if(|_| sources.is_viewed_by(result));
    Ok(operand)
}
