//! Which bytes a tensor's elements are, whatever its holder.
//!
//! The runtime takes two holders for different memory, but two imports may cover the same bytes.

use std::iter::zip;
use std::ops::Range;

use opwright_runtime::shape::Offsets;
use opwright_runtime::{Place, Tensor};

use crate::dlpack::address_range;
use crate::error::{Result, reserved};

pub(crate) struct Footprint {
    pub(crate) tensor: Tensor,
    /// The addresses of all of its holder.
    pub(crate) range: Range<usize>,
}

/// How many of one tensor's elements are another's too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Overlap {
    None,
    /// Some are, or they share bytes as different dtypes.
    Partial,
    Whole,
}

impl Footprint {
    /// `None` for a tensor that no other holder can share an element with.
    pub(crate) fn of(tensor: &Tensor) -> Option<Self> {
        let range = address_range(tensor).filter(|_| tensor.numel() > 0)?;
        Some(Self { tensor: tensor.clone(), range })
    }

    /// Whether `tensor`, whose holder covers `range`, has another holder with some of the same bytes.
    pub(crate) fn may_alias(&self, tensor: &Tensor, range: &Range<usize>) -> bool {
        self.meets(range) && !self.tensor.is_shared_with(tensor)
    }

    /// Whether its holder has any of these addresses.
    pub(crate) fn meets(&self, range: &Range<usize>) -> bool {
        self.range.start < range.end && range.start < self.range.end
    }

    /// How many of its elements `other` reaches through another holder.
    pub(crate) fn overlap_with(&self, other: &Self) -> Result<Overlap> {
        if !other.may_alias(&self.tensor, &self.range) {
            return Ok(Overlap::None);
        }
        let (size, other_size) = (self.tensor.dtype().size(), other.tensor.dtype().size());
        let is_alike = self.tensor.dtype() == other.tensor.dtype()
            && self.first().abs_diff(other.first()).is_multiple_of(size);
        let whole = if is_alike { Overlap::Whole } else { Overlap::Partial };
        if other.is_gapless()
            && other.range.start <= self.range.start
            && self.range.end <= other.range.end
        {
            return Ok(whole);
        }

        // The columns of one array interleave, so only their elements can tell.
        let mut sorted = reserved(other.count())?;
        sorted.extend(other.addresses(&other.distinct_dims()));
        sorted.sort_unstable();
        let is_shared = |start: &usize| {
            let next = sorted.partition_point(|&it| it + other_size <= *start);
            sorted.get(next).is_some_and(|&it| it < start + size)
        };
        Ok(match self.addresses(&self.distinct_dims()).filter(is_shared).count() {
            0 => Overlap::None,
            count if count == self.count() => whole,
            _ => Overlap::Partial,
        })
    }

    /// The same elements as a view of `other`, which has them all.
    pub(crate) fn as_view_of(&self, other: &Self) -> opwright_runtime::Result<Tensor> {
        let holder = other.tensor.holder().expect("a tensor with a footprint has a holder");
        let (meta, offset) = (self.tensor.meta().clone(), self.first() - other.range.start);
        Tensor::from_holder(holder.clone(), meta, self.tensor.strides(), offset)
    }

    fn first(&self) -> usize {
        self.range.start + self.tensor.offset()
    }

    fn is_gapless(&self) -> bool {
        self.count() * self.tensor.dtype().size() == self.range.len()
    }

    /// The dims, in which an element that is broadcast counts once.
    fn distinct_dims(&self) -> Vec<usize> {
        let distinct = |(&dim, &stride): (&usize, &isize)| if stride == 0 { 1 } else { dim };
        zip(self.tensor.dims(), self.tensor.strides()).map(distinct).collect()
    }

    fn count(&self) -> usize {
        self.distinct_dims().iter().product()
    }

    /// Where each element within `dims` starts.
    fn addresses<'a>(&'a self, dims: &'a [usize]) -> impl Iterator<Item = usize> {
        let (first, size) = (self.first(), self.tensor.dtype().size());
        // An offset below the first element has wrapped.
        Offsets::new(dims, self.tensor.strides(), 0)
            .map(move |offset| first.wrapping_add(offset.wrapping_mul(size)))
    }
}

/// Calls `read` with the bytes of a dense tensor's elements, in row-major order.
pub(crate) fn with_bytes<R>(tensor: &Tensor, read: impl FnOnce(&[u8]) -> R) -> Result<R> {
    let tensor = tensor.to(Place::Cpu)?.contiguous()?;
    let size = tensor.meta().byte_size();
    if size == 0 {
        return Ok(read(&[]));
    }
    let read = |bytes: &[u8]| read(&bytes[tensor.offset()..][..size]);
    Ok(tensor.holder().and_then(|holder| holder.with_bytes(read)).expect("it is on the CPU"))
}
