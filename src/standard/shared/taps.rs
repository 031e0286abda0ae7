//! The taps of a sliding window, for the backward ops of convolution and pooling. Over all positions of the
//! window, one tap meets the image in a strided view, so a backward op takes one step for each tap.

use std::ops::Range;

use opwright::memory::try_collect;
use opwright::prelude::*;

use super::window::Window;

/// One element of a window, with its reach along H and along W.
pub(crate) struct Tap([Reach; 2]);

#[derive(Clone)]
struct Reach {
    tap: usize,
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
                Some(Reach {
                    tap,
                    positions: first.0..last.0 + 1,
                    sources: first.1..last.1 + 1,
                    stride: window.stride,
                })
            };
            try_collect((0..window.taps).filter_map(reach))
        });
        let (rows, columns) = (rows?, columns?);
        try_collect(
            rows.iter()
                .flat_map(|row| columns.iter().map(|column| Self([row.clone(), column.clone()]))),
        )
    }

    pub(crate) fn of_image(&self, image: &Tensor) -> Result<Tensor> {
        let [rows, columns] = self.0.clone();
        image.slice_axis(2, rows.sources, rows.stride as isize)?.slice_axis(
            3,
            columns.sources,
            columns.stride as isize,
        )
    }

    pub(crate) fn of_output(&self, output: &Tensor) -> Result<Tensor> {
        let [rows, columns] = self.0.clone();
        output.slice_axis(2, rows.positions, 1)?.slice_axis(3, columns.positions, 1)
    }

    /// Returns this tap's weights, as `[groups, outputs of a group, channels of a group]`.
    pub(crate) fn of_weight(&self, weight: &Tensor, groups: usize) -> Result<Tensor> {
        let matrix = weight.select(3, self.0[1].tap)?.select(2, self.0[0].tap)?;
        matrix.reshape(&[groups, matrix.dim(0)? / groups, matrix.dim(1)?])
    }
}
