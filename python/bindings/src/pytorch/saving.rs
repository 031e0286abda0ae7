//! Which tensors of a call PyTorch saves for the backward pass.

use std::sync::Arc;

use opwright_runtime::dispatch::{Backward, SavedArgument};
use opwright_runtime::kernel::erased::Group;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::api::Torch;
use super::gradient::ABSENT;
use super::key::{Key, Recent};
use super::task::Signature;
use crate::function::Function;

/// What the derived gradients of one op read, for each recent set of attributes and of wanted gradients.
#[derive(Default)]
pub(super) struct DerivedReads(Recent<Option<Arc<[bool]>>>);

/// The tensors of one call whose elements its gradient reads.
pub(super) struct Reads {
    function: &'static Function,
    /// For each input of an op with a derived gradient, whether this call's reads it. `None` stands for all that any does.
    derived: Option<Arc<[bool]>>,
}

impl Reads {
    pub(super) fn contains(&self, tensor: SavedArgument) -> bool {
        match (self.function.gradient(), &self.derived, tensor) {
            (_, Some(is_read), SavedArgument::Input(index)) => is_read[index],
            (Some(backward), ..) => backward.reads(self.function.op, tensor),
            // Without a `backward`, the op runs again.
            (None, ..) => matches!(tensor, SavedArgument::Input(_)),
        }
    }
}

impl DerivedReads {
    /// What the gradient of a call reads, given its `attrs`, the count of each input, and which tensors are `wanted`.
    pub(super) fn of(
        &self,
        signature: &Signature,
        attrs: &Bound<'_, PyTuple>,
        counts: &[i64],
        wanted: &[bool],
    ) -> PyResult<Reads> {
        let function = signature.function;
        let Some(op) = function.op.filter(|op| matches!(op.gradient(), Some(Backward::Derive)))
        else {
            return Ok(Reads { function, derived: None });
        };
        // The op's inputs are no lists.
        let mut flags = wanted.iter().copied();
        let mut group = |&count: &i64| {
            if count == ABSENT { Group::Absent } else { Group::One(flags.next() == Some(true)) }
        };
        let groups: Vec<_> = counts.iter().map(&mut group).collect();

        let (torch, mut key) = (Torch::get(attrs.py())?, Key::default());
        key.words
            .extend(groups.iter().map(|group| group.items().first().map_or(2, |&it| it.into())));
        for attr in attrs.iter_borrowed() {
            // An attribute may be a symbol.
            if !key.add(torch, &attr, |_, _| Ok(false))? {
                return Ok(Reads { function, derived: None });
            }
        }
        let derived = self.0.get(&key).unwrap_or_else(|| {
            // If there is no gradient for this call, the backward pass says why.
            let attrs = signature.read_attrs(attrs.py(), attrs.iter()).ok();
            let is_read =
                attrs.and_then(|attrs| op.derived_reads(&groups, &attrs).ok()).map(Arc::from);
            self.0.insert(&key, is_read.clone());
            is_read
        });
        Ok(Reads { function, derived })
    }
}
