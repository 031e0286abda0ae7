//! Temporary memory for kernels.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

use super::allocator::HOST;
use super::host_pool::Lease;
use crate::error::{Cause, Result};
use crate::place::Place;

/// A slice from the caching allocator, aligned to a cache line. Unlike a `Vec`, it costs no fresh
/// pages on each call, and running out of memory is an error.
pub struct Scratch<T> {
    lease: Lease,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Scratch<T> {
    /// `len` elements, which are initialised but otherwise arbitrary.
    pub fn new(len: usize) -> Result<Self> {
        let lease = HOST.lease(len.saturating_mul(size_of::<T>()))?;
        Ok(Self { lease, len, element: PhantomData })
    }
}

impl<T: Pod> Deref for Scratch<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(&self.lease.block.bytes()[..self.len * size_of::<T>()])
    }
}

impl<T: Pod> DerefMut for Scratch<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.lease.block.bytes_mut()[..self.len * size_of::<T>()])
    }
}

/// As `Vec::resize` with zeros, but running out of memory is an error.
pub fn try_resize<T: Clone + Default>(values: &mut Vec<T>, len: usize) -> Result<()> {
    let refusal =
        |_| Cause::OutOfMemory { place: Place::Cpu, bytes: len.saturating_mul(size_of::<T>()) };
    values.try_reserve(len.saturating_sub(values.len())).map_err(refusal)?;
    values.resize(len, T::default());
    Ok(())
}
