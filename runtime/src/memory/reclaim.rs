//! Memory that is kept only to save time, such as the arenas of idle plans. An allocator that is full asks for it.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::place::Place;

/// Something that can do without its memory, and take more when it next needs it.
pub(crate) trait Reclaimable: Send + Sync {
    /// Drops what it has in `place` and is not using. Any thread may call it, with the locks of any tensors.
    fn release(&self, place: Place);
}

static KEEPERS: Mutex<Vec<Weak<dyn Reclaimable>>> = Mutex::new(Vec::new());

/// Has `keeper` asked for its memory, for as long as it lives.
pub(crate) fn make_reclaimable(keeper: &Arc<impl Reclaimable + 'static>) {
    let mut keepers = KEEPERS.lock();
    if keepers.len() == keepers.capacity() {
        keepers.retain(|keeper| keeper.strong_count() > 0);
    }
    keepers.push(Arc::downgrade(keeper) as _);
}

/// What is released goes to the cache of `place`, whose lock the caller must not hold.
pub(super) fn reclaim(place: Place) {
    let keepers: Vec<_> = KEEPERS.lock().iter().filter_map(Weak::upgrade).collect();
    keepers.iter().for_each(|keeper| keeper.release(place));
}
