//! The types that a general kernel may take a tensor as.

use syn::Type;

use crate::declaration::{Reuse, Slot, SlotKind};
use crate::types::{argument_of, head};

const DENSE_INPUTS: [&str; 5] = ["In<T>", "Strided<T>", "ChannelsLast<T>", "Widened<T>", "View"];

/// Each with what the spec must say of the output.
const DENSE_OUTPUTS: [(&str, Reuse); 7] = [
    ("Out<T>", Reuse::None),
    ("OutChannelsLast<T>", Reuse::None),
    ("ViewMut", Reuse::None),
    ("Unsized<T>", Reuse::None),
    ("InOut<T>", Reuse::InPlace),
    ("StridedInOut<T>", Reuse::InPlace),
    ("Alias", Reuse::View),
];

/// These are for the CPU only.
const TILED_OUTPUTS: [&str; 2] = ["Tiled<T>", "TiledChannelsLast<T>"];

/// For each kind, its input type and its output type.
const SPARSE: [(&str, &str, &str); 3] = [
    ("selected_rows", "SelectedRows<T>", "OutSelectedRows<T>"),
    ("sparse_coo", "Coo<T>", "OutCoo<T>"),
    ("sparse_csr", "Csr<T>", "OutCsr<T>"),
];

/// The type of one tensor, and for a kernel of a device what may be wrapped around it.
pub(super) struct TensorType {
    plain: &'static str,
    wrappers: &'static [&'static str],
}

impl TensorType {
    /// Those that `slot` may have, the usual one first.
    pub(super) fn allowed(slot: &Slot, is_for_device: bool) -> Vec<Self> {
        let sparse = SPARSE.iter().find(|(kind, ..)| slot.sparse.as_deref() == Some(kind));
        let plain = match (&slot.kind, sparse) {
            (SlotKind::Output(..), Some(&(_, _, output))) => vec![output],
            (SlotKind::Output(_, reuse), None) => {
                let dense = DENSE_OUTPUTS.iter().filter(|(_, needs)| needs <= reuse).map(|it| it.0);
                dense.chain(TILED_OUTPUTS.into_iter().filter(|_| !is_for_device)).collect()
            }
            (_, Some(&(_, input, _))) => vec![input, "&Meta"],
            (_, None) => [&DENSE_INPUTS[..], &["&Meta"]].concat(),
        };
        let wrappers = |plain: &str| -> &[&str] {
            match slot.kind {
                _ if !is_for_device || matches!(plain, "&Meta" | "Alias") => &[],
                SlotKind::Output(..) if sparse.is_some() || plain == "Unsized<T>" => {
                    &["ToAllocate"]
                }
                SlotKind::Output(..) => &["OnDevice"],
                _ => &["OnDevice", "OnHost", "Anywhere"],
            }
        };
        plain.into_iter().map(|plain| Self { plain, wrappers: wrappers(plain) }).collect()
    }

    /// With its usual wrapper.
    pub(super) fn spelling(&self) -> String {
        let Self { plain, wrappers } = *self;
        wrappers.first().map_or(plain.to_owned(), |wrapper| format!("{wrapper}<{plain}>"))
    }

    /// Its name without wrapper or element, if `ty` is written as it.
    pub(super) fn recognise(&self, ty: &Type) -> Option<&'static str> {
        let inner = match self.wrappers {
            [] => ty,
            wrappers => wrappers.iter().find_map(|wrapper| argument_of(wrapper, ty))?,
        };
        Some(self.plain.trim_end_matches("<T>")).filter(|&name| name == head(inner))
    }
}
