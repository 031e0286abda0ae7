//! Cuts a failing case down, to fewer elements and then to rounder ones.

use opwright_runtime::{DType, Family, Result, Tensor};

use crate::inputs::{Case, Data, Input};
use crate::runner::Fault;

/// The limit on the runs for shrinking one case, since a failing kernel may be slow or print a panic each time.
const MOST_RUNS: usize = 300;

/// Returns the smallest case found that still `fails`, with its fault.
pub(super) fn smallest(
    mut case: Case,
    mut fault: Fault,
    fails: impl Fn(&Case) -> Option<Fault>,
) -> (Case, Fault) {
    let mut runs = 0..MOST_RUNS;
    loop {
        let mut tries = smaller(&case).flatten().zip(runs.by_ref());
        let Some(next) =
            tries.find_map(|(smaller, _)| fails(&smaller).map(|fault| (smaller, fault)))
        else {
            break;
        };
        drop(tries);
        (case, fault) = next;
    }
    match case.map(|_, input| rounded(input)).ok().and_then(|round| Some((fails(&round)?, round))) {
        Some((fault, round)) => (round, fault),
        None => (case, fault),
    }
}

/// Yields smaller cases: first with all axes of one size cut together, then with each axis cut alone, at either
/// end.
fn smaller(case: &Case) -> impl Iterator<Item = Result<Case>> {
    let cuts = move |size| shorter(size).map(move |len| case.cut(size, len));
    let together = case.sizes().into_iter().flat_map(cuts);
    let axes =
        case.all_inputs().flat_map(|input| (0..input.tensor.rank()).map(move |axis| (input, axis)));
    let alone = axes.flat_map(move |(chosen, axis)| {
        let size = chosen.tensor.dims()[axis];
        shorter(size).flat_map(move |len| [(0, len), (size - len, len)]).map(move |(start, len)| {
            case.map(|_, input| {
                if std::ptr::eq(input, chosen) {
                    input.tensor.narrow(axis, start, len)?.contiguous()
                } else {
                    Ok(input.tensor.clone())
                }
            })
        })
    });
    together.chain(alone)
}

/// Yields lengths below `size`, the shortest first. Each cuts off half as much as the one before.
fn shorter(size: usize) -> impl Iterator<Item = usize> {
    let cuts = std::iter::successors(Some(size.saturating_sub(1)), |cut| Some(cut / 2));
    cuts.take_while(|&cut| cut > 0).map(move |cut| size - cut)
}

/// Rounds a float input to whole numbers, which are easier to read, unless its sample gives values or a range.
fn rounded(Input { tensor, sample }: &Input) -> Result<Tensor> {
    if tensor.dtype().family() != Family::Float || !matches!(sample.data, Data::Any) {
        return Ok(tensor.clone());
    }
    let values =
        tensor.to_dtype(DType::F64)?.to_vec::<f64>()?.into_iter().map(|value| value.round() + 0.0);
    Tensor::from_vec(values.collect(), tensor.dims())?.to_dtype(tensor.dtype())
}
