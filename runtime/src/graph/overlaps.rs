//! The check that a run's tensors do not share memory which the graph writes.
//!
//! The passes assume that different buffers do not alias, which matters as soon as one of them is written.

use std::fmt;
use std::ops::Range;

use super::replay::Replayer;
use crate::error::{Error, Result};
use crate::memory::Holder;
use crate::tensor::Tensor;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Name {
    Captured,
    Input(usize),
    Output(usize),
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Captured => f.write_str("a tensor that the function has captured"),
            Self::Input(index) => write!(f, "input {index}"),
            Self::Output(index) => write!(f, "output {index}"),
        }
    }
}

struct Claim<'a> {
    name: Name,
    holder: &'a Holder,
    bytes: Range<usize>,
    is_written: bool,
}

/// Checks that every tensor which the run writes is writable, and overlaps no other tensor that the run uses.
pub(super) fn check(replayer: &Replayer, inputs: &[&Tensor], outputs: &[Tensor]) -> Result<()> {
    fn given(name: Name, tensor: &Tensor, is_written: bool) -> Claim<'_> {
        Claim { name, holder: tensor.known_holder(), bytes: tensor.window().0, is_written }
    }

    let inputs = (0..).zip(inputs).map(|(at, it)| given(Name::Input(at), it, replayer.writes(at)));
    let outputs = (0..).zip(outputs).map(|(at, it)| given(Name::Output(at), it, true));
    let mut claims: Vec<_> = inputs.chain(outputs).collect();

    // Sorting lets the loop below find by binary search the weights that share a holder with an input or an output.
    // Only those can overlap one, so only those are added to `claims`.
    claims.sort_unstable_by_key(|claim| claim.holder.id());
    let given = claims.len();
    let folded = replayer.graph.baked.iter().map(|(holder, _)| (holder, false));
    for (holder, is_written) in replayer.captured().chain(folded) {
        if is_written {
            holder.check_writable()?;
        }
        if claims[..given].binary_search_by_key(&holder.id(), |it| it.holder.id()).is_ok() {
            let bytes = 0..holder.size();
            claims.push(Claim { name: Name::Captured, holder, bytes, is_written });
        }
    }
    for Claim { name, holder, .. } in claims.iter().filter(|claim| claim.is_written) {
        holder.check_writable().map_err(|error| Error::invalid(format!("{name}: {error}")))?;
    }

    claims.retain(|claim| !claim.bytes.is_empty());
    claims.sort_unstable_by_key(|claim| (claim.holder.id(), claim.bytes.start));
    let Some([a, b]) = claims.chunk_by(|a, b| a.holder == b.holder).find_map(first_clash) else {
        return Ok(());
    };
    let (first, second) = (a.max(b), a.min(b));
    Err(Error::invalid(format!("{first} overlaps {second}, and the graph writes one of them")))
}

/// Finds two overlapping byte ranges, at least one of them written. `claims` are on one holder, sorted by start.
fn first_clash(claims: &[Claim<'_>]) -> Option<[Name; 2]> {
    // The read and the write that end last so far. If any earlier range clashes with the next, one of these two does.
    let mut furthest: [Option<&Claim<'_>>; 2] = [None; 2];
    for claim in claims {
        let clashes = |earlier: &&Claim<'_>| {
            earlier.bytes.end > claim.bytes.start && (earlier.is_written || claim.is_written)
        };
        if let Some(earlier) = furthest.into_iter().flatten().find(clashes) {
            return Some([earlier.name, claim.name]);
        }
        let own = &mut furthest[usize::from(claim.is_written)];
        if own.is_none_or(|earlier| earlier.bytes.end < claim.bytes.end) {
            *own = Some(claim);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::memory::Allocator;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_sweep_finds_a_clash_if_any_pair_has_one(mut spans in vec((0..40usize, 1..9usize, prop::bool::weighted(0.3)), 0..7)) {
            spans.sort_unstable();
            let holder = &Holder::new(Allocator::host(), 48).unwrap();
            let claim = |(at, &(start, len, is_written))| Claim { name: Name::Input(at), holder, bytes: start..start + len, is_written };
            let claims: Vec<_> = spans.iter().enumerate().map(claim).collect();
            let clash = |a: &Claim<'_>, b: &Claim<'_>| (a.is_written || b.is_written) && a.bytes.clone().any(|byte| b.bytes.contains(&byte));
            let expected = (0..claims.len()).any(|at| claims[..at].iter().any(|earlier| clash(earlier, &claims[at])));
            prop_assert_eq!(first_clash(&claims).is_some(), expected);
        }
    }
}
