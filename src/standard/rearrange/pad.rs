//! Padding. On each axis, every output index has one source index, or none.

use std::iter::zip;
use std::ops::Range;

use opwright::cpu::parallel;
use opwright::prelude::*;

use crate::standard::create::check_fits;
use crate::standard::shared::runs::runs;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Constant,
    Reflect,
    Replicate,
    Circular,
}

/// The padding of one axis.
#[derive(Clone, Copy)]
pub(super) struct Border {
    pub(super) mode: Mode,
    pub(super) size: i64,
    pub(super) before: i64,
    pub(super) after: i64,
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

    /// As [`Border::all`], with neighbouring axes that have no padding joined into one.
    pub(super) fn merged(dims: &[usize], padding: &[i32], mode_name: &str) -> Result<Vec<Self>> {
        let mut borders = Self::all(dims, padding, mode_name)?;
        borders.dedup_by(|inner, outer| {
            let joins = [inner.before, inner.after, outer.before, outer.after] == [0; 4];
            outer.size *= if joins { inner.size } else { 1 };
            joins
        });
        Ok(borders)
    }

    pub(super) fn padded(self) -> usize {
        self.size.saturating_add(self.before + self.after) as usize
    }

    #[inline]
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
    let (borders, value) = (Border::merged(x.dims(), padding, mode)?, value.to());
    let (&last, outer) = borders.split_last().expect("the shape rule asks for an axis");
    let one_row = Border { size: 1, before: 0, after: 0, ..last };
    let (&middle, outer) = outer.split_last().unwrap_or((&one_row, &[]));
    let (row_len, plane_len) = (last.size as usize, (middle.size * last.size) as usize);
    let source_plane = |mut plane: usize| {
        let (mut start, mut stride) = (0, plane_len);
        for border in outer.iter().rev() {
            start += border.source(plane % border.padded())? * stride;
            (plane, stride) = (plane / border.padded(), stride * border.size as usize);
        }
        Some(&x[start..][..plane_len])
    };
    parallel::for_each_rows(&mut out, 1, 1, |first, mut rest| {
        for (plane, elements) in runs(first..first + rest.len(), middle.padded() * last.padded()) {
            let plane = source_plane(plane);
            for (row, run) in runs(elements, last.padded()) {
                let out = rest.split_off_mut(..run.len()).expect("the runs add up to the elements");
                match plane.zip(middle.source(row)) {
                    Some((plane, row)) => {
                        pad_run(&plane[row * row_len..][..row_len], last, value, run, out)
                    }
                    None => out.fill(value),
                }
            }
        }
    });
    Ok(())
}

/// Fills `out`, which is the elements `run` of the padded `source`.
#[inline(always)]
fn pad_run<T: Copy>(source: &[T], border: Border, value: T, run: Range<usize>, out: &mut [T]) {
    let clip = |index: i64| index.clamp(run.start as i64, run.end as i64) as usize;
    let (start, end) = (clip(border.before), clip(border.before + border.size));
    let (before, rest) = out.split_at_mut(start - run.start);
    let (inside, after) = rest.split_at_mut(end - start);
    if !inside.is_empty() {
        inside.copy_from_slice(&source[(start as i64 - border.before) as usize..][..end - start]);
    }
    let fill = |first: usize, side: &mut [T]| match border.mode {
        Mode::Constant => side.fill(value),
        _ => zip(first.., side)
            .for_each(|(at, out)| *out = border.source(at).map_or(value, |it| source[it])),
    };
    fill(run.start, before);
    fill(end, after);
}
