//! A small cache of what has been worked out for each kind of call of one op.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::key::Key;

/// How many kinds of call are remembered.
const MOST_ENTRIES: usize = 32;

/// A value for each key. A new one comes first, and pushes out the oldest.
pub(super) struct Recent<T>(Mutex<VecDeque<(Box<[u64]>, T)>>);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Recent<T> {
    /// No value may be dropped under the lock, since that can run Python code.
    fn entries(&self) -> MutexGuard<'_, VecDeque<(Box<[u64]>, T)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub(super) fn get(&self, key: &Key) -> Option<T> {
        self.entries()
            .iter()
            .find(|(words, _)| **words == *key.words)
            .map(|(_, value)| value.clone())
    }

    pub(super) fn insert(&self, key: &Key, value: T) {
        let _oldest = {
            let mut entries = self.entries();
            entries.push_front((key.words[..].into(), value));
            let is_full = entries.len() > MOST_ENTRIES;
            entries.pop_back_if(|_| is_full)
        };
    }
}
