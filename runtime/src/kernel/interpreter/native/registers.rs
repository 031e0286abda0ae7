//! Assigns the CPU's vector registers to the values of a body.

use smallvec::SmallVec;

use super::Vectors;
use super::body::{Body, Op, Value};
use super::x86::Register;

/// The first registers serve within one operation. Between the operations that need them, they hold constants and scalars.
pub(super) const SCRATCH: [Register; 2] = [0, 1];

/// With this many accumulators, a sum keeps up with the loads from the cache.
const WAYS: usize = 4;

/// The register of a value for each of the vectors that are [abreast](Vectors::abreast). They share an invariant's.
type Registers = [Register; 2];

/// Where the values of a body are.
pub(super) struct Allocation {
    pub(super) registers: Vec<Registers>,
    /// Whether each value is computed before the loop, and keeps its register.
    pub(super) is_hoisted: Vec<bool>,
    /// How many vectors the loop takes at a time. Each has accumulators of its own, which hides an addition's latency.
    pub(super) ways: usize,
    /// The first register of the reductions, each of which has `ways` in a row.
    pub(super) accumulators: Register,
}

impl Allocation {
    /// It gives `None` if the registers are too few. Those that are left over hold constants and scalars, which
    /// otherwise are loaded again and again.
    pub(super) fn new(body: &Body, vectors: Vectors) -> Option<Self> {
        let values = || 0..body.ops.len();
        let invariants: Vec<_> = values().filter(|&it| body.ops[it].is_invariant()).collect();
        let attempt = |ways: usize, hoisted: &[Value]| {
            let room = (vectors.registers - SCRATCH.len()).checked_sub(body.folds.len() * ways)?;
            let accumulators = (SCRATCH.len() + room) as Register;
            let registers = scan(&body.ops, accumulators, vectors.abreast(), hoisted)?;
            let is_hoisted = values().map(|it| hoisted.contains(&it)).collect();
            Some(Self { registers, is_hoisted, ways, accumulators })
        };
        attempt(WAYS, &invariants).or_else(|| {
            let mut counts = (0..=invariants.len().min(vectors.registers)).rev();
            counts.find_map(|count| attempt(vectors.fewest_ways, &invariants[..count]))
        })
    }
}

/// Registers that hold no value.
struct Free(SmallVec<[Register; 32]>);

impl Free {
    fn take(&mut self, count: usize) -> Option<Registers> {
        let first = self.0.len().checked_sub(count)?;
        let taken = std::array::from_fn(|vector| self.0[first + vector % count]);
        self.0.truncate(first);
        Some(taken)
    }
}

/// A linear scan over the registers below `end`. Where it can, a result takes those of an argument that is not used again.
fn scan(ops: &[Op], end: Register, abreast: usize, hoisted: &[Value]) -> Option<Vec<Registers>> {
    const KEPT: usize = usize::MAX;
    let (mut scratch, mut free) =
        (Free(SCRATCH[..].into()), Free((SCRATCH.len() as Register..end).collect()));
    let count = |value: Value| if ops[value].is_invariant() { 1 } else { abreast };
    let (mut registers, mut last_use) = (vec![[0; _]; ops.len()], Vec::from_iter(0..ops.len()));
    for (time, op) in ops.iter().enumerate() {
        op.arguments().iter().for_each(|&argument| last_use[argument] = time);
    }
    for &value in hoisted {
        (registers[value], last_use[value]) = (free.take(1)?, KEPT);
    }
    for (time, &op) in ops.iter().enumerate() {
        let is_dying = |&&it: &&Value| last_use[it] == time && !ops[it].is_invariant();
        let dying = op.arguments().iter().rev().find(is_dying).filter(|_| !writes_early(op));
        match (op, dying) {
            _ if last_use[time] == KEPT => {}
            (Op::Store(..) | Op::Fold(..), _) => last_use[time] = KEPT,
            (_, Some(&dying)) => (registers[time], last_use[dying]) = (registers[dying], KEPT),
            (_, None) => {
                let life = &ops[time..=last_use[time]];
                let fits_scratch = op.is_invariant() && !life.iter().copied().any(needs_scratch);
                let spare = fits_scratch.then(|| scratch.take(1)).flatten();
                registers[time] = spare.or_else(|| free.take(count(time)))?;
            }
        }
        for &value in op.arguments().iter().chain([&time]) {
            if last_use[value] == time {
                last_use[value] = KEPT;
                let own = &registers[value][..count(value)];
                let pool = if SCRATCH.contains(&own[0]) { &mut scratch } else { &mut free };
                pool.0.extend_from_slice(own);
            }
        }
    }
    Some(registers)
}

/// Whether the instructions of `op` may write its result before they have read all its arguments.
fn writes_early(op: Op) -> bool {
    matches!(op, Op::Select(_) | Op::Times(_))
}

fn needs_scratch(op: Op) -> bool {
    matches!(op, Op::Times(_) | Op::Store(..) | Op::Fold(..))
}
