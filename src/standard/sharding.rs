//! The rules under `spmd_rule`. An op with an element-wise or row kernel needs none.

use opwright::distributed::{Arguments, Sharding};
use opwright::prelude::*;

use crate::standard::reduce::reduced_axes;

/// Unlike the rule that a row kernel has anyway, this also splits the axes that are summed.
pub(crate) fn sum(mut arguments: Arguments<'_, Meta>) -> Result<Sharding> {
    let rank = arguments.tensor::<&Meta>()?.rank();
    let (reduced, keepdim) = (reduced_axes(rank, arguments.attr()?)?, arguments.attr::<bool>()?);
    let kept = (0..rank).map(|axis| (!reduced.contains(&axis)).then_some(axis));
    Ok(Sharding::new(kept.filter(|label| keepdim || label.is_some())).input(0..rank))
}

pub(crate) fn mean(arguments: Arguments<'_, Meta>) -> Result<Sharding> {
    sum(arguments).map(Sharding::averaged)
}

/// The parameter, its gradient and its two moments are split alike.
pub(crate) fn adam(mut arguments: Arguments<'_, Meta>) -> Result<Sharding> {
    let rank = arguments.tensor::<&Meta>()?.rank();
    let ranks = [rank, rank, rank, rank, 0, 0];
    Ok(ranks.into_iter().fold(Sharding::new(0..rank), |sharding, rank| sharding.input(0..rank)))
}

pub(crate) fn matmul(mut arguments: Arguments<'_, Meta>) -> Result<Sharding> {
    let [x, y] = [arguments.tensor::<&Meta>()?.rank(), arguments.tensor::<&Meta>()?.rank()];
    let batch = x.max(y).saturating_sub(2);
    let (rows, columns, depth) =
        ((x > 1).then_some(batch), (y > 1).then_some(batch + 1), batch + 2);
    let leading = |rank: usize| batch - rank.saturating_sub(2)..batch;
    Ok(Sharding::new((0..batch).chain(rows).chain(columns))
        .input(leading(x).chain(rows).chain([depth]))
        .input(leading(y).chain([depth]).chain(columns)))
}

pub(crate) fn linear(mut arguments: Arguments<'_, Meta>) -> Result<Sharding> {
    let rank = arguments.tensor::<&Meta>()?.rank();
    let (_, bias): (&Meta, Option<&Meta>) = (arguments.tensor()?, arguments.tensor()?);
    let (outputs, inputs) = (rank - 1, rank);
    let product =
        Sharding::new(0..rank).input((0..outputs).chain([inputs])).input([outputs, inputs]);
    Ok(if bias.is_some() { product.addend([outputs]) } else { product })
}
