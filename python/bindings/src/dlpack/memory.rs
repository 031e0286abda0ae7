//! Checks what DLPack says of another library's tensor, and makes a tensor of the runtime over that memory.
#![expect(unsafe_code, reason = "DLPack gives memory as an address")]

use std::fmt::Display;
use std::ptr::NonNull;

use dlpark::TensorRef;
use opwright_cuda::Cuda;
use opwright_runtime::memory::{Allocator, Holder, Owner};
use opwright_runtime::shape::{Dims, Extent, Strides};
use opwright_runtime::{DType, Layout, Meta, Place, Tensor, device};

use super::{data_type, gpu_of, place_of};
use crate::error::{Failure, Result};

/// Where the elements of another library's tensor are.
pub(crate) struct Memory {
    pub(super) place: Place,
    meta: Meta,
    strides: Strides,
    /// `None` if there are no elements.
    window: Option<Window>,
}

/// The bytes from the lowest element to the highest.
struct Window {
    start: NonNull<u8>,
    /// Where the first element is in them.
    offset: usize,
    len: usize,
}

impl Memory {
    #[inline]
    pub(crate) fn of(validated: std::result::Result<TensorRef<'_>, impl Display>) -> Result<Self> {
        let faulty = |error| Failure::invalid(format!("its DLPack description is faulty: {error}"));
        let described = &validated.map_err(faulty)?;
        let (place, (meta, strides)) = (place_of(described.device())?, geometry(described)?);
        let window = (meta.numel() > 0).then(|| window(described, &meta, &strides)).transpose()?;
        Ok(Self { place, meta, strides, window })
    }

    /// The lowest address of an element, if there is any.
    pub(crate) fn address(&self) -> Option<usize> {
        self.window.as_ref().map(|window| window.start.addr().get())
    }

    /// A tensor without elements, which has nothing to borrow.
    pub(super) fn into_empty(self) -> Result<Tensor> {
        Ok(Tensor::new_in(&Allocator::of(self.place)?, self.meta)?)
    }

    /// # Safety
    /// The memory must stay allocated until `owner` is dropped.
    #[inline]
    pub(crate) unsafe fn into_tensor(self, owner: Owner) -> Result<Tensor> {
        // SAFETY: the caller vouches for the memory.
        let holder = unsafe { self.holder(owner) }?;
        let offset = self.window.map_or(0, |window| window.offset);
        Ok(Tensor::from_holder(holder, self.meta, &self.strides, offset)?)
    }

    /// # Safety
    /// The memory must stay allocated until `owner` is dropped.
    #[inline]
    pub(crate) unsafe fn holder(&self, owner: Owner) -> Result<Holder> {
        let none = (NonNull::<u128>::dangling().cast(), 0);
        let (start, len) = self.window.as_ref().map_or(none, |window| (window.start, window.len));
        let gpu = gpu_of(self.place)?.map(device::get::<Cuda>).transpose()?;
        // SAFETY: the caller vouches for the bytes, and `window` has checked their alignment. `call::separate` keeps a
        // call from writing them while it reaches them through another holder. Other threads are the program's to keep
        // apart, as they are with any array in Python.
        Ok(unsafe {
            match gpu {
                None => Holder::from_raw_parts(NonNull::slice_from_raw_parts(start, len), owner),
                Some(gpu) => gpu.borrow_memory(start.addr().get() as u64, len, owner)?,
            }
        })
    }
}

fn geometry(described: &TensorRef<'_>) -> Result<(Meta, Strides)> {
    let found = described.dtype();
    let Some(dtype) = DType::ALL.into_iter().find(|&dtype| data_type(dtype).matches(found)) else {
        let names = DType::ALL.map(DType::name).join(", ");
        let found = format!("DLPack's type {} of {} bits", found.code.0, found.bits);
        return Err(Failure::invalid(format!("expected one of {names}; found {found}")));
    };
    let dims: Dims = described.shape().iter().map(|&dim| dim as usize).collect();
    let meta = Meta::new(&dims, dtype)?;
    let strides = match described.strides() {
        Some(strides) => strides.iter().map(|&stride| stride as isize).collect(),
        None => Layout::RowMajor.strides(meta.dims()),
    };
    Ok((meta, strides))
}

fn window(described: &TensorRef<'_>, meta: &Meta, strides: &[isize]) -> Result<Window> {
    let (dtype, data) = (meta.dtype(), described.data_ptr().cast_mut().cast::<u8>());
    let outside = || Failure::invalid("its elements are not in memory");
    let bytes = Extent::of(meta.dims(), strides).and_then(|it| it.in_bytes(dtype.size()));
    let Extent { origin, len } = bytes.ok_or_else(outside)?;
    let shift = i128::from(described.byte_offset()) - origin as i128;
    let lowest = data.addr() as i128 + shift;
    if data.is_null() || lowest <= 0 || lowest + len as i128 > isize::MAX as i128 {
        return Err(outside());
    }
    if lowest % dtype.alignment() as i128 != 0 {
        return Err(Failure::invalid(format!("its memory is not aligned for {dtype}; copy it")));
    }
    let start = NonNull::new(data.wrapping_offset(shift as isize)).expect("it is above 0");
    Ok(Window { start, offset: origin, len })
}
