//! Locks all the holders that one call of an op reads or writes.
//!
//! Each distinct holder is locked once, and all in address order. A lock for each argument would
//! deadlock on `add(&x, &x)` beside a writer. No lock outlives the call that took it, so a program
//! cannot hold one by mistake.

use std::mem;

use parking_lot::{RwLockReadGuard, RwLockWriteGuard};
use smallvec::SmallVec;

use super::holder::{Holder, Storage};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Write,
    Read,
}

/// The locks that one call holds: a guard for each distinct holder, in the order of the holders' ids.
pub(crate) struct Locks<'a>(SmallVec<[(usize, Guard<'a>); 4]>);

enum Guard<'a> {
    Read(RwLockReadGuard<'a, Storage>),
    Write(RwLockWriteGuard<'a, Storage>),
    /// The lock is no longer here: [`Locks::take_for_writing`] has handed it to the caller.
    Taken,
}

/// The read lock of one holder.
pub(crate) struct ReadLock<'a>(RwLockReadGuard<'a, Storage>);

/// The write lock of one holder.
pub(crate) struct WriteLock<'a>(RwLockWriteGuard<'a, Storage>);

/// The bytes of all locked holders, borrowed at once for a plan's nodes to use. Each has its holder's id, the sort key.
pub(crate) type Loans<'a> = Vec<(usize, Loan<'a>)>;

pub(crate) enum Loan<'a> {
    Shared(&'a [u8]),
    Exclusive(&'a mut [u8]),
}

/// A change to some holders that takes several steps, each with its own [`Locks`]. Ops and other updates may come between
/// the steps, but a [snapshot](Locks::snapshot) does not.
pub(crate) struct Update<'a> {
    _shares: Vec<RwLockReadGuard<'a, ()>>,
}

impl<'a> Update<'a> {
    pub(crate) fn begin(holders: impl IntoIterator<Item = &'a Holder>) -> Self {
        Self { _shares: in_order(holders).into_iter().map(|it| it.updates().read()).collect() }
    }
}

/// Each distinct holder, in the order in which all threads lock them.
fn in_order<'a>(holders: impl IntoIterator<Item = &'a Holder>) -> Vec<&'a Holder> {
    let mut holders = Vec::from_iter(holders);
    holders.sort_unstable_by_key(|holder| holder.id());
    holders.dedup();
    holders
}

const CLAIMED: &str = "the holder was claimed for this use";

impl<'a> Locks<'a> {
    /// Locks the holders in `claims`, each of which asks to read or to write one. A holder that is listed more than
    /// once is locked once, and for writing if any claim asks for that.
    #[inline]
    pub(crate) fn acquire(claims: impl IntoIterator<Item = (&'a Holder, Access)>) -> Self {
        Self::of_claims(&mut claims.into_iter().collect::<SmallVec<[_; 4]>>())
    }

    /// Locks `holders` for reading, at a moment when no [`Update`] of any of them is under way.
    pub(crate) fn snapshot(holders: impl IntoIterator<Item = &'a Holder>) -> Self {
        let holders = in_order(holders);
        let _alone: Vec<_> = holders.iter().map(|holder| holder.updates().write()).collect();
        Self::acquire(holders.iter().map(|&holder| (holder, Access::Read)))
    }

    /// Does what [`Locks::acquire`] does, without first collecting the claims into a list. It sorts `claims` in place.
    #[inline]
    pub(crate) fn of_claims(claims: &mut [(&'a Holder, Access)]) -> Self {
        // A write sorts before the reads of the same holder, so a holder's first entry says which lock it needs.
        claims.sort_unstable_by_key(|&(holder, access)| (holder.id(), access));
        let mut locks = SmallVec::new();
        for claims in claims.chunk_by(|a, b| a.0 == b.0) {
            locks.push(match claims[0] {
                (holder, Access::Write) => (holder.id(), Guard::Write(holder.write())),
                (holder, Access::Read) => (holder.id(), Guard::Read(holder.read())),
            });
        }
        Self(locks)
    }

    #[inline(always)]
    pub(crate) fn read(&self, holder: &Holder) -> &[u8] {
        let bytes = match &self.0[self.position(holder)].1 {
            Guard::Read(storage) => storage.bytes(),
            Guard::Write(storage) => storage.bytes(),
            Guard::Taken => unreachable!("{CLAIMED}"),
        };
        &bytes[..holder.size()]
    }

    /// Raises the version of `holder`, and returns its bytes to write. The slice may be longer than the holder's size.
    pub(crate) fn write(&mut self, holder: &Holder) -> &mut [u8] {
        let index = self.position(holder);
        let Guard::Write(storage) = &mut self.0[index].1 else { unreachable!("{CLAIMED}") };
        holder.count_write();
        storage.bytes_mut()
    }

    /// Counts a write to `holder`, and takes its lock out of this set, so the caller can write it while reading others.
    #[inline]
    pub(crate) fn take_for_writing(&mut self, holder: &Holder) -> WriteLock<'a> {
        let index = self.position(holder);
        let Guard::Write(storage) = mem::replace(&mut self.0[index].1, Guard::Taken) else {
            unreachable!("{CLAIMED}")
        };
        holder.count_write();
        WriteLock(storage)
    }

    /// Borrows every locked holder's bytes, mutably if it is locked for writing. Unlike `write`, this raises no
    /// holder's version, so the caller must do that for the holders that it writes.
    pub(crate) fn lend(&mut self) -> Loans<'_> {
        let loans = self.0.iter_mut().filter_map(|(id, guard)| match guard {
            Guard::Read(storage) => Some((*id, Loan::Shared(storage.bytes()))),
            Guard::Write(storage) => Some((*id, Loan::Exclusive(storage.bytes_mut()))),
            Guard::Taken => None,
        });
        loans.collect()
    }

    #[inline(always)]
    fn position(&self, holder: &Holder) -> usize {
        self.0.binary_search_by_key(&holder.id(), |lock| lock.0).expect(CLAIMED)
    }
}

impl<'a> ReadLock<'a> {
    /// Locks `holder`, unless that would have to wait.
    #[inline(always)]
    pub(crate) fn try_acquire(holder: &'a Holder) -> Option<Self> {
        holder.try_read().map(Self)
    }

    /// The locked holder's bytes. The slice may be longer than the holder's size, since blocks are rounded up.
    #[inline(always)]
    pub(crate) fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl WriteLock<'_> {
    /// The locked holder's bytes. The slice may be longer than the holder's size, since blocks are rounded up.
    #[inline]
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        self.0.bytes_mut()
    }
}
