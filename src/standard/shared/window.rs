//! A window that slides over an image, as in convolution and pooling.

use opwright::prelude::*;

/// The sliding on one axis.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Window {
    /// The size of the image, without padding.
    pub(crate) input: usize,
    pub(crate) taps: usize,
    pub(crate) stride: usize,
    pub(crate) padding: usize,
    pub(crate) dilation: usize,
}

impl Window {
    /// The windows on H and on W. `argument` is blamed if one does not fit the image.
    pub(crate) fn pair(
        image: [usize; 4],
        (argument, taps): (&'static str, [usize; 2]),
        strides: &[i32],
        padding: &[i32],
        dilations: &[i32],
    ) -> Result<[Self; 2]> {
        let (strides, padding) = (pair("strides", strides, 1)?, pair("padding", padding, 0)?);
        let dilations = pair("dilations", dilations, 1)?;
        let windows = [0, 1].map(|axis| Self {
            input: image[2 + axis],
            taps: taps[axis],
            stride: strides[axis],
            padding: padding[axis],
            dilation: dilations[axis],
        });
        let has_taps = !taps.contains(&0);
        ensure!(has_taps, argument, "expected a window of at least 1 by 1, found {taps:?}");
        let (spans, padded) = (windows.map(Self::span), windows.map(Self::padded));
        let fits = spans[0] <= padded[0] && spans[1] <= padded[1];
        ensure!(fits, argument, "the window spans {spans:?}, but the padded image is {padded:?}");
        Ok(windows)
    }

    /// The number of input elements from the first tap to the last.
    pub(crate) fn span(self) -> usize {
        (self.taps - 1).saturating_mul(self.dilation).saturating_add(1)
    }

    pub(crate) fn padded(self) -> usize {
        self.input + 2 * self.padding
    }

    /// How many positions it takes.
    pub(crate) fn output(self) -> usize {
        (self.padded() - self.span()) / self.stride + 1
    }

    /// Where in the image a tap falls, or `None` in the padding.
    #[inline]
    pub(crate) fn source(self, position: usize, tap: usize) -> Option<usize> {
        let padded = position * self.stride + tap * self.dilation;
        padded.checked_sub(self.padding).filter(|&index| index < self.input)
    }
}

/// The four dims of `argument`, which `axes` names.
pub(crate) fn four_dims(argument: &'static str, axes: &str, dims: &[usize]) -> Result<[usize; 4]> {
    dims.try_into().map_err(|_| {
        Error::invalid_argument(argument, format!("expected shape [{axes}], found {dims:?}"))
    })
}

/// The dims of the input `x`.
pub(crate) fn image_dims(dims: &[usize]) -> Result<[usize; 4]> {
    four_dims("x", "N, C, H, W", dims)
}

/// An attribute with one value for both H and W, or one for each.
pub(crate) fn pair(argument: &'static str, values: &[i32], least: i32) -> Result<[usize; 2]> {
    let fits = matches!(values.len(), 1 | 2) && values.iter().all(|&value| value >= least);
    ensure!(fits, argument, "expected one or two values of at least {least}, found {values:?}");
    Ok([values[0] as usize, values[values.len() - 1] as usize])
}
