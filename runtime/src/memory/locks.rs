//! The locks of one call.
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
    Read,
    Write,
}

pub(crate) struct Locks<'a>(SmallVec<[Lock<'a>; 4]>);

struct Lock<'a> {
    holder: &'a Holder,
    claims: usize,
    guard: Guard<'a>,
}

enum Guard<'a> {
    Read(RwLockReadGuard<'a, Storage>),
    Write(RwLockWriteGuard<'a, Storage>),
}

impl<'a> Locks<'a> {
    pub(crate) fn acquire(claims: impl IntoIterator<Item = (&'a Holder, Access)>) -> Self {
        let mut claims: SmallVec<[_; 4]> = claims.into_iter().collect();
        claims.sort_unstable_by_key(|(holder, _)| holder.id());
        let lock = |claims: &[(&'a Holder, Access)]| {
            let holder = claims[0].0;
            let writes = claims.iter().any(|&(_, access)| access == Access::Write);
            let guard =
                if writes { Guard::Write(holder.write()) } else { Guard::Read(holder.read()) };
            Lock { holder, claims: claims.len(), guard }
        };
        Self(claims.chunk_by(|a, b| a.0 == b.0).map(lock).collect())
    }

    /// How many times `holder` was claimed.
    pub(crate) fn claims(&self, holder: &Holder) -> usize {
        self.0[self.position(holder)].claims
    }

    pub(crate) fn read(&self, holder: &Holder) -> &[u8] {
        let bytes = match &self.0[self.position(holder)].guard {
            Guard::Read(storage) => storage.bytes(),
            Guard::Write(storage) => storage.bytes(),
        };
        &bytes[..holder.size()]
    }

    /// Counts a write to `holder`, which was claimed for one.
    pub(crate) fn write(&mut self, holder: &Holder) -> &mut [u8] {
        let index = self.position(holder);
        let Guard::Write(storage) = &mut self.0[index].guard else {
            unreachable!("the holder was claimed for writing")
        };
        holder.count_write();
        &mut storage.bytes_mut()[..holder.size()]
    }

    /// Splits the locks, so that one holder can be written while others are read.
    pub(crate) fn lend(&mut self) -> Loans<'_> {
        let loans = self.0.iter_mut().map(|lock| match &mut lock.guard {
            Guard::Read(storage) => (lock.holder.id(), Loan::Shared(storage.bytes())),
            Guard::Write(storage) => (lock.holder.id(), Loan::Exclusive(storage.bytes_mut())),
        });
        Loans(loans.collect())
    }

    fn position(&self, holder: &Holder) -> usize {
        self.0
            .binary_search_by_key(&holder.id(), |lock| lock.holder.id())
            .expect("the holder was claimed")
    }
}

/// Some bytes of a holder.
#[derive(Clone, Copy)]
pub(crate) struct Region<'a> {
    pub(crate) holder: &'a Holder,
    pub(crate) start: usize,
    pub(crate) end: usize,
}

/// Calls `body` on the bytes of each region. It locks as [`Locks`] does, but wholly on the stack,
/// for the shortest calls.
#[inline(always)]
pub(crate) fn read_few<const N: usize, R>(
    regions: [Region<'_>; N],
    body: impl FnOnce([&[u8]; N]) -> R,
) -> R {
    let mut holders = regions.map(|region| region.holder);
    // Unlike a call of `sort`, this unrolls into a comparison or three.
    for end in (1..N).rev() {
        for index in 0..end {
            if holders[index].id() > holders[index + 1].id() {
                holders.swap(index, index + 1);
            }
        }
    }
    let mut guards = [const { None }; N];
    for index in 0..N {
        if index == 0 || holders[index] != holders[index - 1] {
            guards[index] = Some(holders[index].read());
        }
    }
    let mut bytes = [&[][..]; N];
    for (bytes, region) in bytes.iter_mut().zip(regions) {
        for (holder, guard) in holders.iter().zip(&guards) {
            if let Some(storage) = guard.as_ref().filter(|_| *holder == region.holder) {
                *bytes = &storage.bytes()[region.start..region.end];
            }
        }
    }
    body(bytes)
}

/// The bytes of locked holders. Each can be lent to one writer, or to any number of readers.
pub(crate) struct Loans<'a>(SmallVec<[(usize, Loan<'a>); 4]>);

pub(crate) enum Loan<'a> {
    Shared(&'a [u8]),
    Exclusive(&'a mut [u8]),
    Lent,
}

impl<'a> Loans<'a> {
    pub(crate) fn read(&mut self, holder: &Holder) -> &'a [u8] {
        let loan = self.find(holder);
        let bytes = match mem::replace(loan, Loan::Lent) {
            Loan::Shared(bytes) => bytes,
            Loan::Exclusive(bytes) => bytes,
            Loan::Lent => unreachable!("a holder that is lent for writing has no other claim"),
        };
        *loan = Loan::Shared(bytes);
        &bytes[..holder.size()]
    }

    pub(crate) fn write(&mut self, holder: &Holder) -> &'a mut [u8] {
        let Loan::Exclusive(bytes) = mem::replace(self.find(holder), Loan::Lent) else {
            unreachable!("the holder was claimed for writing, and is lent once")
        };
        holder.count_write();
        &mut bytes[..holder.size()]
    }

    /// For a caller that lends several parts of one holder. Each goes by its holder's id.
    pub(crate) fn all_mut(&mut self) -> &mut [(usize, Loan<'a>)] {
        &mut self.0
    }

    fn find(&mut self, holder: &Holder) -> &mut Loan<'a> {
        let index = self.0.binary_search_by_key(&holder.id(), |&(id, _)| id);
        &mut self.0[index.expect("the holder was claimed")].1
    }
}
