//! Memory that is kept only to save time, such as the arenas of idle plans. An allocator that is full takes such memory
//! back.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::place::Place;

/// An owner of memory that it can give up, and allocate again when it next needs it.
pub(crate) trait Reclaimable: Send + Sync {
    /// Drops the owner's unused memory in `place`. Any thread may call this, while it holds the locks of any tensors.
    fn release(&self, place: Place);
}

static OWNERS: Mutex<Vec<Weak<dyn Reclaimable>>> = Mutex::new(Vec::new());

/// Registers `owner`, for as long as it lives, to be asked for its memory when an allocator is full.
pub(crate) fn make_reclaimable(owner: &Arc<impl Reclaimable + 'static>) {
    let mut owners = OWNERS.lock();
    if owners.len() == owners.capacity() {
        owners.retain(|owner| owner.strong_count() > 0);
    }
    owners.push(Arc::downgrade(owner) as _);
}

/// Asks everything that keeps memory only to save time, such as idle plans, to free what it has in `place`. That memory
/// goes to the allocator's cache for `place`, whose lock the caller must not hold.
pub(super) fn reclaim(place: Place) {
    let owners: Vec<_> = OWNERS.lock().iter().filter_map(Weak::upgrade).collect();
    owners.iter().for_each(|owner| owner.release(place));
}
