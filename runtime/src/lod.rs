//! Levels of detail: rows grouped into nested sequences.

use std::sync::Arc;

use crate::ensure;
use crate::error::{Error, Result};

/// Groups the rows on dim 0 into nested sequences. The default has no levels.
///
/// Levels come outermost first. In a level, sequence `i` runs from entry `i` up to entry `i + 1`.
/// The last level counts rows, and each other level counts sequences of the next.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lod(Option<Arc<Vec<Vec<usize>>>>);

impl Lod {
    /// Checks that each level starts at 0, never decreases, and ends at the number of sequences in the next, if any.
    pub fn new(levels: Vec<Vec<usize>>) -> Result<Self> {
        for (depth, level) in levels.iter().enumerate() {
            ensure!(level.first() == Some(&0), "lod", "level {depth} does not start at 0");
            if let Some([from, to]) = level.array_windows().find(|[from, to]| from > to) {
                let cause = format!("level {depth} falls from {from} to {to}");
                return Err(Error::invalid_argument("lod", cause));
            }
        }
        for (depth, pair) in levels.windows(2).enumerate() {
            let (end, sequences) = (pair[0][pair[0].len() - 1], pair[1].len() - 1);
            ensure!(
                end == sequences,
                "lod",
                "level {depth} ends at {end}, but the next has {sequences} sequences"
            );
        }
        Ok(Self((!levels.is_empty()).then(|| Arc::new(levels))))
    }

    /// The levels, outermost first.
    pub fn levels(&self) -> &[Vec<usize>] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }

    /// Whether the LoD has no levels, and so does not group the rows.
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// The number of rows that the LoD groups, or `None` if it has no levels.
    pub fn rows(&self) -> Option<usize> {
        self.levels().last()?.last().copied()
    }
}
