//! Plans the calls that make cuDNN compute a convolution. This module calls no library, so it is tested without one.

use opwright_runtime::{Error, Result};

/// The most elements that cuDNN takes in one tensor.
pub(crate) const MOST_ELEMENTS: usize = i32::MAX as usize;

/// How the filters of a convolution slide. Each pair is for H and for W.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Convolution {
    /// The distance between two positions.
    pub strides: [usize; 2],
    /// The zeros on each side.
    pub padding: [usize; 2],
    /// The distance between two taps.
    pub dilations: [usize; 2],
    /// The number of groups that the channels and the filters are divided into.
    pub groups: usize,
}

/// The descriptors of one call of cuDNN. Dims are listed as N, C, H, W, though the memory is in NHWC order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Descriptors {
    pub(crate) x: [i32; 4],
    pub(crate) weight: [i32; 4],
    pub(crate) out: [i32; 4],
    /// Padding, strides and dilations, in the order that cuDNN takes them.
    pub(crate) window: [i32; 6],
    pub(crate) groups: i32,
    /// The offsets in `x` and in `out`, in elements, of this call's first image.
    pub(crate) starts: [usize; 2],
}

impl Convolution {
    /// Plans one call, or several if the batch has more than `most` elements. `dims` are those of `x`, the weight and
    /// `out`, and none may be 0.
    pub(crate) fn calls(self, most: usize, dims: [[usize; 4]; 3]) -> Result<Vec<Descriptors>> {
        let [x, weight, out] = dims;
        let Self { strides, padding, dilations, groups } = self;
        let image_lens = [x, out].map(|dims| dims[1..].iter().product::<usize>());
        let fitting = most / image_lens[0].max(image_lens[1]);
        // Each call must start at an aligned vector of up to 8 elements, so it takes a multiple of `unit` images.
        let unit = 8 >> (image_lens[0] | image_lens[1] | 8).trailing_zeros();
        let images = if fitting >= x[0] { fitting } else { fitting / unit * unit };
        let is_padded_within = (0..2).all(|axis| x[2 + axis] + 2 * padding[axis] <= MOST_ELEMENTS);
        let window = [padding, strides, dilations].concat();
        let are_small = window.iter().chain([&groups]).all(|&value| value <= MOST_ELEMENTS);
        if images == 0 || weight.iter().product::<usize>() > most || !is_padded_within || !are_small
        {
            return Err(Error::invalid(format!(
                "cuDNN takes at most {most} elements in an image or in the weight"
            )));
        }
        let call = |first: usize| {
            let part = |[count, c, h, w]: [usize; 4]| {
                [images.min(count - first), c, h, w].map(|dim| dim as i32)
            };
            Descriptors {
                x: part(x),
                weight: weight.map(|dim| dim as i32),
                out: part(out),
                window: std::array::from_fn(|index| window[index] as i32),
                groups: groups as i32,
                starts: image_lens.map(|len| first * len),
            }
        };
        Ok((0..x[0]).step_by(images).map(call).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use opwright_runtime::shape::Layout;

    fn element(operand: i64, offset: usize) -> i64 {
        (offset as i64 * 7919 + operand * 31) % 101
    }

    /// A cross-correlation in NHWC, as `cudnnConvolutionForward` is documented.
    fn documented(call: &Descriptors, out: &mut [i64]) {
        let ([_, c, h, w], [k, group_c, r, s], [n, _, p, q]) = (call.x, call.weight, call.out);
        let [pad_h, pad_w, u, v, dilation_h, dilation_w] = call.window;
        assert_eq!(p, 1 + (h + 2 * pad_h - ((r - 1) * dilation_h + 1)) / u);
        assert_eq!(q, 1 + (w + 2 * pad_w - ((s - 1) * dilation_w + 1)) / v);
        assert_eq!((c, call.x[0], call.out[1]), (group_c * call.groups, n, k));
        for at in 0..n * p * q * k {
            let (image, row, column, filter) =
                (at / (p * q * k), at / (q * k) % p, at / k % q, at % k);
            for tap in 0..r * s * group_c {
                let y = row * u - pad_h + tap / (s * group_c) * dilation_h;
                let x = column * v - pad_w + tap / group_c % s * dilation_w;
                if (0..h).contains(&y) && (0..w).contains(&x) {
                    let source = ((image * h + y) * w + x) * c
                        + filter / (k / call.groups) * group_c
                        + tap % group_c;
                    out[call.starts[1] + at as usize] +=
                        element(0, call.starts[0] + source as usize)
                            * element(1, (filter * r * s * group_c + tap) as usize);
                }
            }
        }
    }

    #[test]
    fn the_calls_give_the_convolution_however_the_batch_is_cut() {
        let convolution =
            Convolution { strides: [2, 1], padding: [1, 2], dilations: [1, 3], groups: 2 };
        let (x, weight, out) = ([5, 4, 6, 7], [6, 2, 3, 2], [5, 6, 3, 8]);
        let offset = |dims: [usize; 4], index: [usize; 4]| {
            let strides = Layout::ChannelsLast.strides(&dims);
            (0..4).map(|axis| strides[axis] as usize * index[axis]).sum::<usize>()
        };
        let indices = |[n, c, h, w]: [usize; 4]| {
            (0..n * c * h * w)
                .map(move |at| [at / (c * h * w), at / (h * w) % c, at / w % h, at % w])
        };
        let mut expected = vec![0; out.iter().product()];
        for index @ [image, filter, row, column] in indices(out) {
            for [_, channel, down, right] in indices([1, 2, 3, 2]) {
                let (y, z) =
                    ((2 * row + down).wrapping_sub(1), (column + 3 * right).wrapping_sub(2));
                if y < 6 && z < 7 {
                    expected[offset(out, index)] +=
                        element(0, offset(x, [image, filter / 3 * 2 + channel, y, z]))
                            * element(1, offset(weight, [filter, channel, down, right]));
                }
            }
        }
        for (most, count) in [(MOST_ELEMENTS, 1), (400, 3), (168, 5)] {
            let calls = convolution.calls(most, [x, weight, out]).unwrap();
            let mut found = vec![0; expected.len()];
            calls.iter().for_each(|call| documented(call, &mut found));
            assert_eq!((calls.len(), &found), (count, &expected));
        }
        assert!(convolution.calls(167, [x, weight, out]).is_err());

        let odd = convolution.calls(10 * 15, [[20, 1, 3, 5], [1; 4], [20, 1, 3, 5]]).unwrap();
        assert_eq!(odd.iter().map(|call| call.starts[0]).collect::<Vec<_>>(), [0, 8 * 15, 16 * 15]);
    }
}
