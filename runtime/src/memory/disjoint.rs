//! Borrows disjoint ranges of several blocks of memory at once: a few to write, and any of the rest to read.

use std::mem;
use std::ops::Range;

use smallvec::SmallVec;

use super::{CacheLine, Loan};

/// The borrowed bytes of several locked holders. Each is paired with its holder's id, and the list is sorted by id.
type Memories<'a> = [(usize, Loan<'a>)];

pub(crate) struct DisjointBorrows<'m> {
    /// The byte ranges to write, each as the id of its block, its offset in the block, and its bytes.
    writes: SmallVec<[(usize, usize, &'m mut [u8]); 4]>,
    /// The readable ranges around the written ones, each as the id of its block, its offset there, and its bytes.
    gaps: SmallVec<[(usize, usize, &'m [u8]); 6]>,
    /// The runs of `memories` between the blocks that are written. Any range of their blocks can be read.
    untouched: SmallVec<[&'m Memories<'m>; 4]>,
}

impl<'m> DisjointBorrows<'m> {
    /// Splits `memories` into the ranges in `writes`, each given with its block's id, and the rest, which can be read.
    /// The ranges must not overlap, and must be in blocks that are borrowed mutably.
    pub(crate) fn new(
        mut memories: &'m mut Memories<'_>,
        writes: impl Iterator<Item = (usize, Range<usize>)>,
    ) -> Self {
        let mut writes: SmallVec<[_; 4]> = writes.filter(|(_, range)| !range.is_empty()).collect();
        writes.sort_unstable_by_key(|(id, range)| (*id, range.start));
        let mut borrows =
            Self { writes: SmallVec::new(), gaps: SmallVec::new(), untouched: SmallVec::new() };
        for writes in writes.chunk_by(|a, b| a.0 == b.0) {
            let id = writes[0].0;
            let (before, rest) = memories.split_at_mut(memories.partition_point(|it| it.0 < id));
            let [(_, Loan::Exclusive(bytes)), after @ ..] = rest else {
                unreachable!("what is written is lent exclusively")
            };
            borrows.untouched.push(before);
            memories = after;

            let (mut bytes, mut start) = (&mut **bytes, 0);
            for (_, range) in writes {
                let (gap, rest) = bytes.split_at_mut(range.start - start);
                let (part, rest) = rest.split_at_mut(range.len());
                borrows.gaps.push((id, start, gap));
                borrows.writes.push((id, range.start, part));
                (bytes, start) = (rest, range.end);
            }
            borrows.gaps.push((id, start, bytes));
        }
        borrows.untouched.push(memories);
        borrows
    }

    /// Borrows a range of block `id` that no write overlaps.
    pub(crate) fn read(&self, id: usize, range: Range<usize>) -> &'m [u8] {
        if range.is_empty() {
            return bytemuck::cast_slice::<CacheLine, _>(&[]);
        }
        let gap = self.gaps.iter().rfind(|gap| gap.0 == id && gap.1 <= range.start);
        if let Some((_, start, gap)) = gap {
            return &gap[range.start - start..range.end - start];
        }
        let find = |memories: &&'m Memories<'m>| {
            Some(&memories[memories.binary_search_by_key(&id, |it| it.0).ok()?].1)
        };
        match self.untouched.iter().find_map(find) {
            Some(Loan::Shared(bytes)) => &bytes[range],
            Some(Loan::Exclusive(bytes)) => &bytes[range],
            None => unreachable!("what is read is lent"),
        }
    }

    /// Takes the bytes of a range of block `id` that was given to `new` as a write. Each range can be taken once.
    pub(crate) fn write(&mut self, id: usize, range: Range<usize>) -> &'m mut [u8] {
        if range.is_empty() {
            return bytemuck::cast_slice_mut::<CacheLine, _>(&mut []);
        }
        let found = self.writes.binary_search_by_key(&(id, range.start), |it| (it.0, it.1));
        mem::take(&mut self.writes[found.expect("it is one of the writes")].2)
    }
}
