//! Ops over the sequences of a LoD.

use std::iter::zip;

use opwright::Lod;
use opwright::cpu::parallel;
use opwright::memory::{try_collect, try_extend};
use opwright::ops;
use opwright::prelude::*;

use crate::standard::shared::grad::{Link, is_chosen, masked, transposed};

#[derive(Clone, Copy)]
enum Pooling {
    Sum,
    Mean,
    Sqrt,
    Max,
    Min,
    First,
    Last,
}

impl Pooling {
    fn named(mode: &str) -> Result<Self> {
        Ok(match mode {
            "sum" => Self::Sum,
            "mean" => Self::Mean,
            "sqrt" => Self::Sqrt,
            "max" => Self::Max,
            "min" => Self::Min,
            "first" => Self::First,
            "last" => Self::Last,
            _ => {
                let cause =
                    format!("expected sum, mean, sqrt, max, min, first or last, found `{mode}`");
                return Err(Error::invalid_argument("mode", cause));
            }
        })
    }

    fn combine(self, total: f64, next: f64) -> f64 {
        match self {
            Self::Sum | Self::Mean | Self::Sqrt => total + next,
            Self::Max => Real::max(total, next),
            Self::Min => Real::min(total, next),
            Self::First => total,
            Self::Last => next,
        }
    }

    fn divisor(self, len: usize) -> f64 {
        match self {
            Self::Mean => len as f64,
            Self::Sqrt => (len as f64).sqrt(),
            _ => 1.0,
        }
    }
}

#[infer_meta]
fn sequence_pool_meta(x: &Meta, mode: &str) -> Result<Meta> {
    Pooling::named(mode)?;
    let (mut out, levels) = (x.with_dim(0, sequences(x)?.len() - 1)?, x.lod().levels());
    let outer = levels[..levels.len() - 1].iter().map(|level| try_collect(level.iter().copied()));
    out.set_lod(Lod::new(outer.collect::<Result<_>>()?)?)?;
    Ok(out)
}

/// The row at which each sequence starts, and the end of the last.
fn sequences(x: &Meta) -> Result<&[usize]> {
    let missing =
        || Error::invalid_argument("x", "expected a tensor with a LoD; give it one with `set_lod`");
    x.lod().levels().last().map(Vec::as_slice).ok_or_else(missing)
}

#[kernel(dtypes = [floats])]
fn sequence_pool<T: FloatElement>(
    x: In<T>,
    mode: &str,
    pad_value: f64,
    mut out: Out<T>,
) -> Result<()> {
    let pooling = Pooling::named(mode)?;
    let offsets = sequences(x.meta())?;
    let (width, sequences) = (x.dims()[1..].iter().product(), offsets.len() - 1);
    parallel::try_for_each_rows(&mut out, width, x.len() / sequences, |first, out| {
        let mut totals = Vec::new();
        let bounds = offsets[first..].array_windows();
        for (out, &[start, end]) in zip(out.chunks_exact_mut(width), bounds) {
            let mut rows = x[start * width..end * width].chunks_exact(width);
            let Some(first_row) = rows.next() else {
                out.fill(pad_value.cast());
                continue;
            };
            totals.clear();
            try_extend(&mut totals, first_row.iter().map(|value| value.cast::<f64>()))?;
            for row in rows {
                zip(&mut totals, row)
                    .for_each(|(total, next)| *total = pooling.combine(*total, next.cast()));
            }
            zip(out, &totals)
                .for_each(|(out, total)| *out = (total / pooling.divisor(end - start)).cast());
        }
        Ok(())
    })
}

#[function]
fn sequence_pool_grad(x: &Tensor, out: &Tensor, out_grad: &Tensor, mode: &str) -> Result<Tensor> {
    let (pooling, offsets) = (Pooling::named(mode)?, sequences(x.meta())?);
    let links = offsets.array_windows().enumerate().flat_map(|(to, &[start, end])| {
        let rows = match pooling {
            Pooling::First => start..end.min(start + 1),
            Pooling::Last => start.max(end.saturating_sub(1))..end,
            _ => start..end,
        };
        rows.map(move |from| Link { from, to, weight: pooling.divisor(end - start).recip() })
    });
    let links = try_collect(links)?;
    let to_rows = |per_sequence: &Tensor| transposed(&links, per_sequence, 0, x.dims()[0]);
    if !matches!(pooling, Pooling::Max | Pooling::Min) {
        return to_rows(out_grad);
    }
    let hits = is_chosen(x, &to_rows(out)?)?;
    let mut ones = hits.to_dtype(out.dtype().compute())?;
    ones.set_lod(x.lod().clone())?;
    masked(&hits, &to_rows(&(out_grad / ops::sequence_pool::with().pad_value(1.0).call(&ones)?)?)?)
}
