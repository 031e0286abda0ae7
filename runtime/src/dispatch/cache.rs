//! Keeps what calls were resolved to, by their signatures.
//!
//! Each thread has a cache of its own, so a lookup takes no lock. The cache is set-associative: a signature can
//! be in only one set, where it replaces the oldest entry. That bounds the cache however many shapes a program has.

use std::cell::RefCell;
use std::rc::Rc;

use super::call::Call;
use super::policy::Policy;
use super::resolve::Resolved;
use super::signature::Signature;
use crate::error::Result;

const SETS: usize = 512;
const ENTRIES_PER_SET: usize = 4;

struct Entry {
    signature: Box<[u64]>,
    resolved: Rc<Resolved>,
}

thread_local! {
    /// It is empty until the thread's first call. Each set has its newest entry first.
    static CACHE: RefCell<Vec<Vec<Entry>>> = const { RefCell::new(Vec::new()) };
}

impl Call<'_> {
    /// What the call resolves to under this thread's policy.
    #[inline(always)]
    pub(crate) fn resolve(&self) -> Result<Rc<Resolved>> {
        let signature = Signature { call: self, policy: Policy::current_bits() };
        let set = (signature.hash() >> (u64::BITS - SETS.ilog2())) as usize;
        let found = CACHE.try_with(|cache| {
            let cache = cache.borrow();
            let entry = cache.get(set)?.iter().find(|it| signature.matches(&it.signature))?;
            Some(Rc::clone(&entry.resolved))
        });
        match found {
            Ok(Some(resolved)) if resolved.is_current() => Ok(resolved),
            _ => resolve_and_keep(signature, set),
        }
    }
}

#[cold]
fn resolve_and_keep(signature: Signature<'_>, set: usize) -> Result<Rc<Resolved>> {
    let resolved = Rc::new(Resolved::new(signature.call, Policy::from_bits(signature.policy))?);
    if let Some(signature) = signature.to_words() {
        // A thread that is ending has no cache, and resolves each call anew.
        let _ = CACHE.try_with(|cache| {
            let mut cache = cache.borrow_mut();
            cache.resize_with(SETS, Vec::new);
            cache[set].truncate(ENTRIES_PER_SET - 1);
            cache[set].insert(0, Entry { signature, resolved: Rc::clone(&resolved) });
        });
    }
    Ok(resolved)
}

/// Empties this thread's cache, after a change to something that a shape rule can read besides its arguments.
pub(crate) fn forget_resolved_calls() {
    let _ = CACHE.try_with(RefCell::take);
}
