//! The ops on a decoder's cache of keys and values: `rotary_append_` writes it, and `cached_attention` reads it.

mod append;
mod attention;
#[cfg(feature = "cuda")]
mod cuda;

use std::ops::Range;

use opwright::prelude::*;

use crate::standard::index::check_integers;

/// How a cache holds its sequences. Without a page table, each has one page: the one with its own number, or the only one.
#[derive(Clone, Copy)]
struct Paging {
    /// The pages of the cache, and the tokens of each.
    count: usize,
    len: usize,
    /// The dims of the page table.
    table: Option<[usize; 2]>,
}

impl Paging {
    /// `cache` ends in the dims `[pages, groups, tokens, D]`.
    fn new(cache: &[usize], table: Option<&Meta>) -> Result<Self> {
        let &[.., count, _, len, _] = cache else { unreachable!("the rank is checked") };
        let dims = |table: &Meta| {
            check_integers("pages", table)?;
            table.dims().try_into().map_err(|_| {
                let cause = format!("expected shape [batch, pages], found {:?}", table.dims());
                Error::invalid_argument("pages", cause)
            })
        };
        Ok(Self { count, len, table: table.map(dims).transpose()? })
    }

    /// How many sequences the table, or else the cache, has.
    fn sequences(self) -> usize {
        self.table.map_or(self.count, |[sequences, _]| sequences)
    }

    fn pages_of_sequence(self) -> usize {
        self.table.map_or(1, |[_, pages]| pages)
    }

    /// The most tokens that a sequence can have.
    fn capacity(self) -> usize {
        self.pages_of_sequence().saturating_mul(self.len)
    }

    fn bad_page(self, page: i64) -> Error {
        Error::invalid_argument(
            "pages",
            format!("page {page} is out of range for a cache of {}", self.count),
        )
    }

    fn bad_length(self, length: i64) -> Error {
        let cause =
            format!("length {length} is out of range for a capacity of {}", self.capacity());
        Error::invalid_argument("lengths", cause)
    }

    fn bad_position(self, position: i64) -> Error {
        let cause =
            format!("position {position} is out of range for a capacity of {}", self.capacity());
        Error::invalid_argument("positions", cause)
    }
}

/// A call's [`Paging`] with the entries of its table, on the CPU.
struct Pages {
    paging: Paging,
    table: Option<Vec<i64>>,
}

impl Pages {
    fn new(paging: Paging, table: Option<&View<'_>>) -> Result<Self> {
        Ok(Self { paging, table: table.map(View::cast_to_vec).transpose()? })
    }

    /// The page that has the token at `position`, which is below the capacity, and the token's place in that.
    fn locate(&self, sequence: usize, position: usize) -> Result<[usize; 2]> {
        let Paging { count, len, .. } = self.paging;
        let sequence = sequence % self.paging.sequences();
        let entry = sequence * self.paging.pages_of_sequence() + position / len;
        let page = self.table.as_ref().map_or(sequence as i64, |table| table[entry]);
        let checked = usize::try_from(page).ok().filter(|&page| page < count);
        Ok([checked.ok_or_else(|| self.paging.bad_page(page))?, position % len])
    }

    /// Cuts some `positions` of a sequence where its pages end, and gives each part as its page and its places there.
    fn runs(
        &self,
        sequence: usize,
        mut positions: Range<usize>,
    ) -> impl Iterator<Item = Result<(usize, Range<usize>)>> {
        std::iter::from_fn(move || {
            let first = positions.clone().next()?;
            let len = positions.len().min(self.paging.len - first % self.paging.len);
            positions.start += len;
            Some(self.locate(sequence, first).map(|[page, place]| (page, place..place + len)))
        })
    }
}

/// The dims of `tensor`, which must be the four that `names` describes.
fn four_dims(argument: &'static str, tensor: &[usize], names: &str) -> Result<[usize; 4]> {
    let misfit =
        |_| Error::invalid_argument(argument, format!("expected shape {names}, found {tensor:?}"));
    tensor.try_into().map_err(misfit)
}
