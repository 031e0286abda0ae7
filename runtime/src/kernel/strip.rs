//! What an element-wise kernel is compiled to: a loop over a *strip*, which is equally long slices of its operands.
//!
//! `elementwise.rs` handles strides, broadcasting, threads and the 16-bit floats. So a kernel costs its crate only one
//! small loop for each instruction set and *compute type*, the type of its arithmetic, such as float32 for float16.

use std::slice;

use bytemuck::Pod;

use super::arguments::{read_attr, read_number, too_few};
use super::attr::{Attr, FromAttr};
use super::group::Absent;
use crate::cpu::simd::vectorize_or;
use crate::cpu::{PREFETCH_BYTES, prefetch};
use crate::error::Result;
use crate::math::{Complex, Fused, Int, Number};

/// While a strip's inputs are prefetched, the kernel's loop computes this many elements between prefetches. It is
/// small, since a burst of prefetches stalls the CPU.
const PREFETCHED_BLOCK: usize = 64;

/// A [`Number`] that is a machine number and not a traced symbol, so that a CPU loop over a strip can compute in it.
pub trait Lane: Number<Mask = bool, Integer = Int<i64>> + Pod {
    /// The type used in place of `Self` on a CPU with fused multiply-add: `Fused<Self>` for a float, or else `Self`.
    type Fused: Lane;
}

macro_rules! lanes {
    ($($type:ty => $fused:ty),*) => {$(
        impl Lane for $type {
            type Fused = $fused;
        }
    )*};
}

lanes! {
    Int<u8> => Self, Int<i8> => Self, Int<i16> => Self, Int<i32> => Self, Int<i64> => Self,
    f32 => Fused<f32>, f64 => Fused<f64>, Fused<f32> => Self, Fused<f64> => Self,
    Complex<f32> => Self, Complex<f64> => Self
}

/// The loop of one element-wise kernel. `run` must be `#[inline(always)]`, to be compiled for each instruction set.
pub trait StripLoop<T> {
    /// Computes the outputs of a strip.
    fn run(strip: Strip<'_, '_>) -> Result<()>;
}

/// Runs the element-wise kernel `K` on `strip`, with the best vector instructions that this CPU has.
pub fn run_strip<K: StripLoop<T> + StripLoop<T::Fused>, T: Lane>(
    strip: Strip<'_, '_>,
) -> Result<()> {
    vectorize_or(
        strip,
        #[inline(always)]
        |strip| <K as StripLoop<T::Fused>>::run(strip),
        <K as StripLoop<T>>::run,
    )
}

/// A contiguous run of each operand, in the type that the kernel computes in. A bool is a `u8` of 0 or 1.
#[derive(Debug)]
pub struct Strip<'a, 'out> {
    inputs: slice::Iter<'a, &'a [u8]>,
    attrs: slice::Iter<'a, &'a Attr<'a>>,
    outputs: slice::IterMut<'a, &'out mut [u8]>,
    absent: Absent,
    prefetches: bool,
}

impl<'a, 'out> Strip<'a, 'out> {
    #[inline]
    pub(crate) fn new(
        inputs: &'a [&'a [u8]],
        attrs: &'a [&'a Attr<'a>],
        outputs: &'a mut [&'out mut [u8]],
        absent: Absent,
    ) -> Self {
        Self {
            inputs: inputs.iter(),
            attrs: attrs.iter(),
            outputs: outputs.iter_mut(),
            absent,
            prefetches: false,
        }
    }

    /// Sets whether the loop prefetches its inputs, which pays if they come from memory and not from the cache.
    #[inline]
    pub(crate) fn prefetching(self, prefetches: bool) -> Self {
        Self { prefetches, ..self }
    }

    /// How many of the strip's `remaining` elements to compute next: all, or a small block if inputs are prefetched.
    #[inline(always)]
    pub fn block_len(&self, remaining: usize) -> usize {
        if self.prefetches { remaining.min(PREFETCHED_BLOCK) } else { remaining }
    }

    /// The `len` elements of `input` from `start`. If prefetching is on, this also prefetches elements further on.
    #[inline(always)]
    pub fn block<T>(&self, input: &'a [T], start: usize, len: usize) -> &'a [T] {
        let block = &input[start..][..len];
        if let Some(whole) = block.first_chunk::<PREFETCHED_BLOCK>().filter(|_| self.prefetches) {
            prefetch(whole, PREFETCH_BYTES / size_of::<T>());
        }
        block
    }

    /// Keeps the reads of an element's inputs in front of the body, by clearing the `output` that the body then writes.
    ///
    /// LLVM would move a read into the one branch that uses it, and without masked loads leave the loop scalar. It moves
    /// no read past a store, and drops this store only after it has turned short branches into selects.
    #[inline(always)]
    pub fn pin_reads<T: Pod>(&self, output: &mut T) {
        *output = T::zeroed();
    }

    /// Whether the call has the kernel's tensor parameter of this index.
    #[inline]
    pub fn has(&self, parameter: usize) -> bool {
        !self.absent.contains(parameter)
    }

    /// The strip's elements of the kernel's next input.
    #[inline]
    pub fn input<T: Pod>(&mut self) -> Result<&'a [T]> {
        Ok(bytemuck::cast_slice(self.inputs.next().ok_or_else(too_few)?))
    }

    /// The kernel's next attribute, in the type that the spec gives it.
    #[inline]
    pub fn attr<P: FromAttr<'a>>(&mut self) -> Result<P> {
        read_attr(self.attrs.next().ok_or_else(too_few)?)
    }

    /// The kernel's next attribute, a `float`, `double` or `Scalar`, converted to `T`. `name` is for the error.
    #[inline]
    pub fn number<T: Number>(&mut self, name: &'static str) -> Result<T> {
        read_number(name, self.attrs.next().ok_or_else(too_few)?)
    }

    /// The strip's elements of the kernel's next output, to be written.
    #[inline]
    pub fn output<T: Pod>(&mut self) -> Result<&'a mut [T]> {
        Ok(bytemuck::cast_slice_mut(self.outputs.next().ok_or_else(too_few)?))
    }
}
