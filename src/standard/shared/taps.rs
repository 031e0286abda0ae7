//! The taps of a sliding window, for the backward ops of pooling. Over all positions of the
//! window, one tap meets the image in a strided view, so a backward op takes one step for each tap.

use std::ops::Range;

use opwright::memory::try_collect;
use opwright::prelude::*;

use super::window::Window;

/// One element of a window, with its reach along H and along W.
pub(crate) struct Tap([Reach; 2]);

#[derive(Clone)]
struct Reach {
    /// The window's positions at which the tap falls inside the image, and where in that it then falls.
    positions: Range<usize>,
    sources: Range<usize>,
    stride: usize,
}

impl Tap {
    /// Returns the taps that ever fall inside the image, in row-major order.
    pub(crate) fn all(windows: [Window; 2]) -> Result<Vec<Self>> {
        let [rows, columns] = windows.map(|window| {
            let reach = |tap| {
                let mut inside = (0..window.output())
                    .filter_map(|position| Some((position, window.source(position, tap)?)));
                let first = inside.next()?;
                let last = inside.next_back().unwrap_or(first);
                let (positions, sources) = (first.0..last.0 + 1, first.1..last.1 + 1);
                Some(Reach { positions, sources, stride: window.stride })
            };
            try_collect((0..window.taps).filter_map(reach))
        });
        let (rows, columns) = (rows?, columns?);
        let of_row =
            |row: Reach| columns.iter().map(move |column| Self([row.clone(), column.clone()]));
        try_collect(rows.into_iter().flat_map(of_row))
    }

    pub(crate) fn of_image(&self, image: &Tensor) -> Result<Tensor> {
        let [rows, columns] = self.0.clone();
        let in_rows = image.slice_axis(2, rows.sources, rows.stride as isize)?;
        in_rows.slice_axis(3, columns.sources, columns.stride as isize)
    }

    pub(crate) fn of_output(&self, output: &Tensor) -> Result<Tensor> {
        let [rows, columns] = self.0.clone();
        output.slice_axis(2, rows.positions, 1)?.slice_axis(3, columns.positions, 1)
    }
}
