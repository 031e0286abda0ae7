//! Temporary memory for kernels. A `Vec` that cannot grow aborts the process, so whatever is sized by
//! an input is a [`Scratch`], or grows by the functions here.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

use super::allocator::HOST;
use super::host_pool::Lease;
use super::thread_cache;
use crate::error::{Cause, Result};
use crate::place::Place;

/// A temporary slice that is aligned to a cache line. Unlike a `Vec`, it costs no fresh pages on each call, and running
/// out of memory is an error.
pub struct Scratch<T> {
    /// The memory, which is `None` only during `drop`.
    lease: Option<Lease>,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Scratch<T> {
    /// Allocates `len` elements, which are initialised but otherwise arbitrary.
    pub fn new(len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(size_of::<T>());
        let lease = thread_cache::take_scratch(bytes).map_or_else(|| HOST.lease(bytes), Ok)?;
        Ok(Self { lease: Some(lease), len, element: PhantomData })
    }

    /// Allocates a slice, and fills it with the items of `values`.
    pub fn collect(values: impl ExactSizeIterator<Item = T>) -> Result<Self> {
        let mut scratch = Self::new(values.len())?;
        scratch.iter_mut().zip(values).for_each(|(slot, value)| *slot = value);
        Ok(scratch)
    }
}

impl<T> Drop for Scratch<T> {
    fn drop(&mut self) {
        self.lease.take().into_iter().for_each(thread_cache::keep_scratch);
    }
}

impl<T: Pod> Deref for Scratch<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        self.lease.as_ref().map_or(&[], |lease| {
            bytemuck::cast_slice(&lease.block.bytes()[..self.len * size_of::<T>()])
        })
    }
}

impl<T: Pod> DerefMut for Scratch<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        let bytes = self.len * size_of::<T>();
        self.lease.as_mut().map_or(&mut [], |lease| {
            bytemuck::cast_slice_mut(&mut lease.block.bytes_mut()[..bytes])
        })
    }
}

/// As `Vec::resize` with zeros, but running out of memory is an error.
pub fn try_resize<T: Clone + Default>(values: &mut Vec<T>, len: usize) -> Result<()> {
    try_reserve(values, len.saturating_sub(values.len()))?;
    values.resize(len, T::default());
    Ok(())
}

/// As `Vec::extend`, but running out of memory is an error.
#[inline]
pub fn try_extend<T>(values: &mut Vec<T>, items: impl IntoIterator<Item = T>) -> Result<()> {
    let mut items = items.into_iter();
    match items.size_hint() {
        (least, Some(most)) if least == most => {
            try_reserve(values, most).map(|()| values.extend(items))
        }
        _ => items.try_for_each(|item| try_reserve(values, 1).map(|()| values.push(item))),
    }
}

/// As `Iterator::collect`, but running out of memory is an error.
pub fn try_collect<T>(items: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
    let mut values = Vec::new();
    try_extend(&mut values, items).map(|()| values)
}

#[inline]
fn try_reserve<T>(values: &mut Vec<T>, more: usize) -> Result<()> {
    values.try_reserve(more).map_err(|_| {
        let bytes = values.len().saturating_add(more).saturating_mul(size_of::<T>());
        Cause::OutOfMemory { place: Place::Cpu, bytes }.into()
    })
}
