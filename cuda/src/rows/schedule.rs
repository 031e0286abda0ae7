//! How the threads of a GPU share the rows of a launch.

use opwright_runtime::DType;

use super::Access;
use crate::steps::run_len;

/// About as many threads as a large GPU runs at once. A launch with far fewer leaves much of it idle.
const FULL_GPU: usize = 128 << 10;

/// A row up to this long is never split among blocks, so that its kernel is one launch.
const LONGEST_UNSPLIT: usize = 32 << 10;

/// A team that sums columns takes at least this many rows, so that its partial sums are small beside them.
const LEAST_ROWS_OF_TEAM: usize = 4;

/// A *team* of threads owns a row, and each member takes runs of `lanes` elements, a team's length apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Schedule {
    pub(super) team: usize,
    pub(super) block: usize,
    pub(super) lanes: usize,
    /// How many runs of each input a thread keeps in registers, so that a row is read once. With `None` the row is
    /// *streamed*: each stage reads it again, at any strides and alignment.
    pub(super) held: Option<usize>,
    /// Whether neighbouring threads own neighbouring rows, and not neighbouring runs of one.
    pub(super) is_across: bool,
    /// The number of blocks that share a row. With more than one, each stage is a launch of its own.
    pub(super) segments: usize,
    pub(super) blocks: usize,
}

/// What a schedule is chosen by.
pub(super) struct Demand<'a> {
    pub(super) rows: usize,
    pub(super) width: usize,
    pub(super) operands: &'a [(Access, DType)],
    /// Whether every row of every operand that varies along it can be read as aligned vectors.
    pub(super) is_aligned: bool,
    /// Whether the rows lie side by side in memory.
    pub(super) is_across: bool,
    pub(super) may_split: bool,
}

impl Demand<'_> {
    pub(super) fn lanes(operands: &[(Access, DType)]) -> usize {
        let moved = operands.iter().filter(|it| matches!(it.0, Access::Element | Access::Stored));
        run_len(moved.map(|it| it.1))
    }

    fn count(&self, access: Access) -> usize {
        self.operands.iter().filter(|it| it.0 == access).count()
    }

    pub(super) fn schedule(&self) -> Schedule {
        let (team, lanes, held) = match self.held() {
            _ if self.is_across => (self.width.div_ceil(8).next_power_of_two().min(32), 1, None),
            Some((team, runs)) => (team, Self::lanes(self.operands), Some(runs)),
            None => {
                let lanes = Self::lanes(self.operands);
                (self.width.div_ceil(4 * lanes).next_power_of_two().min(512), lanes, None)
            }
        };
        let block = if self.is_across { (32 * team).clamp(128, 512) } else { team.max(128) };
        let (teams, has_totals) = (block / team, self.count(Access::Total) > 0);
        let blocks = match has_totals {
            true => self.rows.div_ceil(teams * LEAST_ROWS_OF_TEAM).min(FULL_GPU / block),
            false => self.rows.div_ceil(teams).min(i32::MAX as usize),
        };
        let is_long = self.width > if self.is_across { 32 * team } else { LONGEST_UNSPLIT };
        let segments =
            match self.may_split && is_long && held.is_none() && blocks * block < FULL_GPU / 4 {
                true => (2 * FULL_GPU / (blocks.max(1) * block))
                    .min(self.width.div_ceil(16 * team * lanes)),
                false => 1,
            };
        Schedule { team, block, lanes, held, is_across: self.is_across, segments, blocks }
    }

    /// The size of a team that can hold a row in its registers, and the runs that each member then has.
    fn held(&self) -> Option<(usize, usize)> {
        let lanes = Self::lanes(self.operands);
        if !self.is_aligned || self.width == 0 || !self.width.is_multiple_of(lanes) {
            return None;
        }
        let words = |&(access, dtype): &(Access, DType)| match access {
            Access::Element => (lanes * dtype.size()).div_ceil(4),
            Access::Total => lanes * dtype.compute().size() / 4,
            _ => 0,
        };
        let (runs, words) = (self.width / lanes, self.operands.iter().map(words).sum::<usize>());
        let few = if self.count(Access::Total) > 0 { 3 } else { 4 };
        let least = runs.div_ceil(few).max(runs.min(8)).next_power_of_two().min(512);
        // A block of 1,024 threads leaves each 64 registers, and one of 512 twice that. About half are for the row.
        let fits = |&team: &usize| match team {
            1024 => runs.div_ceil(team) * words <= 32 && self.count(Access::Total) == 0,
            _ => runs.div_ceil(team) <= 4 && runs.div_ceil(team) * words <= 64,
        };
        let mut teams = std::iter::successors(Some(least), |team| (*team < 1024).then(|| 2 * team));
        teams.find(fits).map(|team| (team, runs.div_ceil(team)))
    }
}
