//! Padding. On each axis, every output index has one source index, or none.

use std::iter::zip;

use opwright::cpu::parallel;
use opwright::prelude::*;

use crate::standard::create::check_fits;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Constant,
    Reflect,
    Replicate,
    Circular,
}

/// The padding of one axis.
#[derive(Clone, Copy)]
pub(super) struct Border {
    mode: Mode,
    size: i64,
    before: i64,
    after: i64,
}

impl Border {
    /// Returns the border of each axis.
    pub(super) fn all(dims: &[usize], padding: &[i32], mode_name: &str) -> Result<Vec<Self>> {
        let mode = match mode_name {
            "constant" => Mode::Constant,
            "reflect" => Mode::Reflect,
            "replicate" => Mode::Replicate,
            "circular" => Mode::Circular,
            other => {
                let message =
                    format!("expected constant, reflect, replicate or circular, found {other:?}");
                return Err(Error::invalid_argument("mode", message));
            }
        };
        let (pairs, odd) = padding.as_chunks::<2>();
        ensure!(
            odd.is_empty() && pairs.len() <= dims.len(),
            "padding",
            "expected at most one pair for each axis of shape {dims:?}, found {padding:?}"
        );

        let border = |(axis, &size): (usize, &usize)| {
            let [before, after] =
                pairs.get(dims.len() - 1 - axis).map_or([0, 0], |pair| pair.map(i64::from));
            let size = size as i64;
            let kept = size + before.min(0) + after.min(0);
            let most = match mode {
                Mode::Replicate if size <= 0 => 0,
                Mode::Constant | Mode::Replicate => i64::MAX,
                Mode::Reflect => (size - 1).max(0),
                Mode::Circular => kept,
            };
            ensure!(
                before.max(after) <= most && kept >= 0,
                "padding",
                "{before} and {after} do not fit axis {axis} of size {size} in mode {mode_name}"
            );
            Ok(Self { mode, size, before, after })
        };
        dims.iter().enumerate().map(border).collect()
    }

    pub(super) fn padded(self) -> usize {
        self.size.saturating_add(self.before + self.after) as usize
    }

    pub(super) fn source(self, index: usize) -> Option<usize> {
        let (index, last) = (index as i64 - self.before, self.size - 1);
        let source = match self.mode {
            _ if (0..self.size).contains(&index) => index,
            Mode::Constant => return None,
            Mode::Reflect if index < 0 => -index,
            Mode::Reflect => 2 * last - index,
            Mode::Replicate => index.clamp(0, last),
            // What a negative side removes is not wrapped around.
            Mode::Circular => {
                let (first, kept) =
                    (-self.before.min(0), self.size + self.before.min(0) + self.after.min(0));
                first + (index - first).rem_euclid(kept)
            }
        };
        Some(source as usize)
    }
}

#[infer_meta]
fn pad_meta(x: &Meta, padding: &[i32], mode: &str, value: Scalar) -> Result<Meta> {
    ensure!(x.rank() > 0, "x", "expected at least one axis, found shape []");
    check_fits("value", value, x.dtype())?;
    let borders = Border::all(x.dims(), padding, mode)?;
    let out = x.with_dims(&borders.iter().map(|border| border.padded()).collect::<Vec<_>>())?;
    Ok(if borders[0].before == 0 { out.with_rows_of(x) } else { out })
}

#[kernel(dtypes = [all])]
fn pad<T: Element>(
    x: In<T>,
    padding: &[i32],
    mode: &str,
    value: Scalar,
    mut out: Out<T>,
) -> Result<()> {
    let (borders, strides, value) =
        (Border::all(x.dims(), padding, mode)?, Layout::RowMajor.strides(x.dims()), value.to());
    let (last, outer) = (borders[borders.len() - 1], &borders[..borders.len() - 1]);
    let source_start = |mut row: usize| {
        zip(outer, &strides).rev().try_fold(0, |start, (border, &stride)| {
            let index = row % border.padded();
            row /= border.padded();
            Some(start + border.source(index)? * stride as usize)
        })
    };
    parallel::for_each_rows(&mut out, last.padded(), last.padded(), |first, rows| {
        for (row, out) in zip(first.., rows.chunks_mut(last.padded())) {
            let Some(start) = source_start(row) else {
                out.fill(value);
                continue;
            };
            for (index, out) in out.iter_mut().enumerate() {
                *out = last.source(index).map_or(value, |source| x[start + source]);
            }
        }
    });
    Ok(())
}
