//! Assigns the CPU's vector registers to the values of a body.

use smallvec::SmallVec;

use super::body::{Body, Op, Value};
use super::x86::Register;
use super::{Vectors, WAYS};

/// The first registers serve within one operation. Between the operations that need them, they hold constants and scalars.
pub(super) const SCRATCH: [Register; 2] = [0, 1];

/// A value's register for each vector that is [abreast](Vectors::abreast). A constant or a scalar has one for all.
type Abreast = [Register; WAYS];

/// Where the values of a body are.
pub(super) struct Allocation {
    pub(super) vectors: Vectors,
    pub(super) registers: Vec<Abreast>,
    /// Whether each value is computed before the loop, and keeps its register.
    pub(super) is_hoisted: Vec<bool>,
    /// The first register of the reductions, each of which has [`WAYS`] in a row.
    pub(super) accumulators: Register,
}

impl Allocation {
    /// It gives `None` if the registers are too few. Those that are left over hold constants and scalars, which
    /// otherwise are loaded again and again.
    pub(super) fn new(body: &Body, vectors: Vectors) -> Option<Self> {
        let room = vectors.registers.checked_sub(body.folds.len() * WAYS)?;
        let values = || 0..body.ops.len();
        let invariants: Vec<_> = values().filter(|&it| body.ops[it].is_invariant()).collect();
        (0..=invariants.len().min(room)).rev().find_map(|count| {
            let hoisted = &invariants[..count];
            let registers = scan(&body.ops, room as Register, vectors, hoisted)?;
            let is_hoisted = values().map(|it| hoisted.contains(&it)).collect();
            Some(Self { vectors, registers, is_hoisted, accumulators: room as Register })
        })
    }
}

/// Registers that hold no value.
struct Free(SmallVec<[Register; 32]>);

impl Free {
    fn take(&mut self, count: usize) -> Option<Abreast> {
        let first = self.0.len().checked_sub(count)?;
        let taken = std::array::from_fn(|vector| self.0[first + vector % count]);
        self.0.truncate(first);
        Some(taken)
    }
}

/// A linear scan over the registers below `end`. Where it can, a result takes those of an argument that is not used again.
fn scan(ops: &[Op], end: Register, vectors: Vectors, hoisted: &[Value]) -> Option<Vec<Abreast>> {
    /// As a value's last use, this says that the scan has no registers of that value to free.
    const NEVER: usize = usize::MAX;
    let (mut scratch, mut free) =
        (Free(SCRATCH[..].into()), Free((SCRATCH.len() as Register..end).collect()));
    let count = |value: Value| vectors.copies(ops[value]);
    let (mut registers, mut last_use) = (vec![[0; _]; ops.len()], Vec::from_iter(0..ops.len()));
    for (time, op) in ops.iter().enumerate() {
        op.arguments().iter().for_each(|&argument| last_use[argument] = time);
    }
    for &value in hoisted {
        (registers[value], last_use[value]) = (free.take(1)?, NEVER);
    }
    for (time, &op) in ops.iter().enumerate() {
        let is_dying = |&&it: &&Value| last_use[it] == time && !ops[it].is_invariant();
        let dying = op.arguments().iter().rev().find(is_dying).filter(|_| !writes_early(op));
        match (op, dying) {
            _ if hoisted.contains(&time) => {}
            (Op::Store(..) | Op::Fold(..), _) => last_use[time] = NEVER,
            (_, Some(&dying)) => (registers[time], last_use[dying]) = (registers[dying], NEVER),
            (_, None) => {
                let life = &ops[time..=last_use[time]];
                let fits_scratch = op.is_invariant() && !life.iter().copied().any(needs_scratch);
                let spare = fits_scratch.then(|| scratch.take(1)).flatten();
                registers[time] = spare.or_else(|| free.take(count(time)))?;
            }
        }
        for &value in op.arguments().iter().chain([&time]) {
            if last_use[value] == time {
                last_use[value] = NEVER;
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
