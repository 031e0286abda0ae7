//! Which memory another library can write, unseen by a holder's version and by any tape.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Mutex, MutexGuard, PoisonError};

use opwright_runtime::Tensor;

use super::address_range;

/// How many exposures there are of the holder at each address.
fn counts() -> MutexGuard<'static, BTreeMap<usize, usize>> {
    static COUNTS: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());
    COUNTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// It lasts as long as an export, or an import from a GPU. An import on the CPU needs none, since its holder tells.
pub(super) struct Exposure(usize);

impl Exposure {
    pub(super) fn new(address: usize) -> Self {
        *counts().entry(address).or_default() += 1;
        Self(address)
    }
}

impl Drop for Exposure {
    fn drop(&mut self) {
        if let Entry::Occupied(mut count) = counts().entry(self.0) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}

/// Whether `tensor` is imported, or has an export that is still alive.
pub(crate) fn is_exposed(tensor: &Tensor) -> bool {
    tensor.holder().is_some_and(|holder| holder.is_foreign())
        || address_range(tensor)
            .is_some_and(|it| !it.is_empty() && counts().contains_key(&it.start))
}
