//! Describes where a tensor's elements lie, and in which holder, so a tape can name them without keeping them alive.

use smallvec::SmallVec;

use crate::error::Result;
use crate::meta::Meta;
use crate::place::Place;
use crate::shape::{Dims, Strides, is_nested, memory_order};
use crate::tensor::Tensor;

#[derive(Clone, Debug)]
pub(super) struct WeakView {
    /// The holder's serial number.
    pub(super) holder: u64,
    pub(super) place: Place,
    pub(super) meta: Meta,
    strides: Strides,
    /// The byte offset of the view's first element in the holder. `capacity` is the holder's size in bytes.
    offset: usize,
    capacity: usize,
    pub(super) is_whole: bool,
}

impl WeakView {
    /// Describes where the values of `tensor` lie. It is `None` for integers or no data, which have no gradient.
    pub(super) fn of(tensor: &Tensor) -> Option<Self> {
        let (values, holder) = (tensor.value_part(), tensor.differentiable_holder()?);
        Some(Self {
            holder: holder.serial(),
            place: holder.place(),
            meta: values.meta().clone(),
            strides: values.strides().into(),
            offset: values.offset(),
            capacity: holder.size(),
            is_whole: values.is_whole(),
        })
    }

    pub(super) fn dims(&self) -> &[usize] {
        self.meta.dims()
    }

    /// The view without its broadcasts, so that it has each element once.
    pub(super) fn distinct(&self) -> Result<Self> {
        let size = |(&dim, &stride): (&usize, &isize)| if stride == 0 { dim.min(1) } else { dim };
        let dims: Dims = self.dims().iter().zip(&self.strides).map(size).collect();
        Ok(Self { meta: self.meta.with_dims(&dims)?, ..self.clone() })
    }

    /// A view of all of the holder, as a vector.
    pub(super) fn flat(&self) -> Result<Self> {
        let meta = Meta::new(&[self.capacity / self.meta.dtype().size()], self.meta.dtype())?;
        Ok(Self { meta, strides: [1].into_iter().collect(), offset: 0, is_whole: true, ..*self })
    }

    /// Given `value`, a gradient indexed by this view, returns the same gradient indexed by the view `other`, by
    /// permuting and reshaping. Both views must cover the whole holder.
    pub(super) fn reindexed(&self, value: &Tensor, other: &Self) -> Result<Tensor> {
        if self.lies_like(other) {
            return Ok(value.clone());
        }
        let order = memory_order(&other.strides);
        let dims: Dims = order.iter().map(|&axis| other.dims()[axis]).collect();
        let mut inverse = order.clone();
        order.iter().enumerate().for_each(|(position, &axis)| inverse[axis] = position);
        value.permute(&memory_order(&self.strides))?.reshape(&dims)?.permute(&inverse)
    }

    pub(super) fn lies_like(&self, other: &Self) -> bool {
        (self.dims(), &self.strides) == (other.dims(), &other.strides)
    }

    /// Whether this view is known to share no element with `other`, a view of the same holder in the same dtype. It is
    /// known only of two that lie alike, and so are the two slices of one larger view.
    pub(super) fn is_apart_from(&self, other: &Self) -> bool {
        let step = (self.offset.abs_diff(other.offset) / self.meta.dtype().size()) as isize;
        self.lies_like(other)
            && is_nested(&[self.dims(), &[2]].concat(), &[&self.strides[..], &[step]].concat())
    }

    /// Returns the elements of `flat` that this view selects. `flat` is a contiguous gradient with an element for each
    /// of the viewed holder's, possibly in a wider dtype.
    pub(super) fn within(&self, flat: &Tensor) -> Result<Tensor> {
        let (holder, meta) = (flat.known_holder().clone(), self.meta.with_dtype(flat.dtype())?);
        let offset = flat.offset() + self.offset / self.meta.dtype().size() * flat.dtype().size();
        Tensor::from_holder(holder, meta, &self.strides, offset)
    }
}

/// The id and version of each input's holder before a call, to tell whether a result was written or is only a view.
pub(super) struct Versions(SmallVec<[(usize, u64); 4]>);

impl Versions {
    pub(super) fn of<'a>(inputs: impl Iterator<Item = &'a Tensor>) -> Self {
        Self(inputs.filter_map(Self::of_tensor).collect())
    }

    /// Whether `output` is a mere view of an input's holder that the call did not write, and so is no new value.
    pub(super) fn is_only_viewed_by(&self, output: &Tensor) -> bool {
        Self::of_tensor(output).is_some_and(|it| self.0.contains(&it))
    }

    fn of_tensor(tensor: &Tensor) -> Option<(usize, u64)> {
        tensor.value_part().holder().map(|holder| (holder.id(), holder.version()))
    }
}
