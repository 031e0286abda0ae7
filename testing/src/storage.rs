//! Lays a tensor's values out in memory in ways that a kernel may misread.

use opwright_runtime::shape::{Dims, Layout};
use opwright_runtime::{Result, Tensor};

/// The value in the gaps between elements. It is far from any sample's values, and fits every dtype.
const FILLER: i64 = 99;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Storage {
    Contiguous,
    Offset,
    Stepped,
    Reversed,
    ColumnMajor,
    ChannelsLast,
    /// The first axis, or the last, has a stride of 0. Unlike the other storages, a broadcast changes the values.
    Broadcast {
        last: bool,
    },
}

impl Storage {
    pub(super) const WRITABLE: [Self; 6] = [
        Self::Contiguous,
        Self::Offset,
        Self::Stepped,
        Self::Reversed,
        Self::ColumnMajor,
        Self::ChannelsLast,
    ];
    pub(super) const BROADCAST: [Self; 2] =
        [Self::Broadcast { last: false }, Self::Broadcast { last: true }];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Contiguous => "contiguous",
            Self::Offset => "a slice from the middle of a larger tensor",
            Self::Stepped => "a slice with a step of 2",
            Self::Reversed => "stored in reverse",
            Self::ColumnMajor => "stored column-major",
            Self::ChannelsLast => "stored channels-last",
            Self::Broadcast { last: false } => "broadcast from its first slice on its first axis",
            Self::Broadcast { last: true } => "broadcast from its first slice on its last axis",
        }
    }

    /// Copies `tensor` into new memory that is laid out in this way.
    pub(super) fn store(self, tensor: &Tensor) -> Result<Tensor> {
        let (dims, rank) = (tensor.dims(), tensor.rank());
        let blank = |dims: &[usize]| {
            Tensor::from_vec(vec![FILLER; dims.iter().product()], dims)?.to_dtype(tensor.dtype())
        };
        let reversed_axes: Dims = (0..rank).rev().collect();
        let stored = match self {
            Self::Offset => blank(&[&[3], dims].concat())?.select(0, 1)?,
            Self::Stepped if rank > 0 => {
                blank(tensor.meta().with_dim(rank - 1, 2 * dims[rank - 1] + 1)?.dims())?
                    .slice_axis(-1, 1.., 2)?
            }
            Self::Reversed => (0..rank).try_fold(blank(dims)?, |stored, axis| stored.flip(axis))?,
            Self::ColumnMajor => {
                blank(&dims.iter().rev().copied().collect::<Dims>())?.permute(&reversed_axes)?
            }
            Self::ChannelsLast => blank(dims)?.to_layout(Layout::ChannelsLast)?,
            Self::Broadcast { last } if rank > 0 && tensor.numel() > 0 => {
                return tensor.copy()?.narrow(if last { rank - 1 } else { 0 }, 0, 1)?.expand(dims);
            }
            Self::Contiguous | Self::Stepped | Self::Broadcast { .. } => blank(dims)?,
        };
        stored.copy_from(tensor)?;
        Ok(stored)
    }
}
