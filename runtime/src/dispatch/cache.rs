//! Caches each call's `Resolved` (its kernel and its plans for inputs and outputs) under the call's signature.
//!
//! Each thread has a cache of its own, so a lookup takes no lock. The cache is set-associative: a signature can
//! be in only one set, where it replaces the oldest entry. That bounds the cache however many shapes a program has.

use std::cell::RefCell;
use std::iter::zip;
use std::rc::Rc;

use super::call::Call;
use super::policy::Policy;
use super::resolve::Resolved;
use super::signature::{self, MOST_TENSORS, Signature};
use crate::error::Result;

const SETS: usize = 512;
const ENTRIES_PER_SET: usize = 4;

struct Entry {
    signature: Box<[u64]>,
    resolved: Rc<Resolved>,
}

struct Cache {
    /// The hash buckets, each with its newest entry first. A signature's hash picks its bucket.
    sets: [Vec<Entry>; SETS],
    buffer: signature::Buffer,
}

thread_local! {
    /// This thread's cache of resolved calls, allocated at the first insertion. A thread that is exiting has none.
    static CACHE: RefCell<Option<Box<Cache>>> = const { RefCell::new(None) };
}

impl Call<'_> {
    /// The call's `Resolved` under this thread's policy: from the cache, or else computed now and cached.
    pub(crate) fn resolve(&self) -> Result<Rc<Resolved>> {
        self.find_resolved().map_or_else(|| resolve_and_keep(self), Ok)
    }

    /// The cached `Resolved` of an earlier call with the same signature, if there is one and it is still valid.
    #[inline(always)]
    pub(super) fn find_resolved(&self) -> Option<Rc<Resolved>> {
        let find = |cache: &RefCell<Option<Box<Cache>>>| {
            let mut cache = cache.borrow_mut();
            let Cache { sets, buffer } = cache.as_deref_mut()?;
            let signature = Signature::of(self, Policy::current_bits(), buffer)?;
            // Signatures are short, so this loop compares them faster than `==` on slices, which calls `memcmp`.
            let is_same = |words: &[u64]| {
                words.len() == signature.words.len()
                    && zip(words, signature.words).all(|(a, b)| a == b)
            };
            let entry = sets[set_of(&signature)].iter().find(|entry| is_same(&entry.signature))?;
            Some(Rc::clone(&entry.resolved))
        };
        CACHE.try_with(find).ok()?.filter(|resolved| resolved.is_current())
    }
}

#[cold]
fn resolve_and_keep(call: &Call<'_>) -> Result<Rc<Resolved>> {
    // Read the policy once, so that the result and its cache key agree even if another thread changes the default.
    let policy = Policy::current_bits();
    let resolved = Rc::new(Resolved::new(call, Policy::from_bits(policy))?);
    if call.all_tensors().count() + resolved.outputs.len() > MOST_TENSORS {
        return Ok(resolved);
    }
    let _ = CACHE.try_with(|cache| {
        let mut cache = cache.borrow_mut();
        let empty = || Cache { sets: [const { Vec::new() }; _], buffer: signature::EMPTY_BUFFER };
        let Cache { sets, buffer } = &mut **cache.get_or_insert_with(|| Box::new(empty()));
        if let Some(signature) = Signature::of(call, policy, buffer) {
            let set = &mut sets[set_of(&signature)];
            set.truncate(ENTRIES_PER_SET - 1);
            set.insert(
                0,
                Entry { signature: signature.words.into(), resolved: Rc::clone(&resolved) },
            );
        }
    });
    Ok(resolved)
}

#[inline(always)]
fn set_of(signature: &Signature<'_>) -> usize {
    (signature.hash >> (u64::BITS - SETS.ilog2())) as usize
}

/// Empties this thread's cache. Call it when state that shape rules read changes, such as the number of ranks.
pub(crate) fn forget_resolved_calls() {
    let _ = CACHE.try_with(RefCell::take);
}
