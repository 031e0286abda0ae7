//! The vector loop that applies one function to a block.
//!
//! A loop works on whole vectors only. So it reads and writes up to a vector past the end of each line, where the next
//! line, which is written later, or spare room follows.

use std::slice;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::cpu::prefetch_address;

/// The elements that a loop takes at a time.
pub(super) const LANES: usize = 16;

pub(super) type Vector<T> = [T; LANES];

pub(super) type Loop = fn(&mut Pass<'_>);

/// What one call of a loop works on: `lines` lines of `len` elements. Those of `out` follow each other without gaps.
pub(super) struct Pass<'a> {
    pub(super) arguments: [Argument<'a>; 3],
    pub(super) out: &'a mut [u8],
    pub(super) lines: usize,
    pub(super) len: usize,
    pub(super) ahead: Ahead,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Argument<'a> {
    pub(super) bytes: &'a [u8],
    /// The elements from the start of one line to that of the next, which are 0 if all lines are the same.
    pub(super) line_step: usize,
    /// Whether a line is one element, which stands for all.
    pub(super) is_scalar: bool,
}

/// The memory that a loop prefetches as it goes, so that waiting for memory overlaps the arithmetic.
#[derive(Clone, Copy)]
pub(super) struct Ahead {
    pub(super) address: usize,
    /// The bytes to move on by for each line, and for each vector.
    pub(super) line_step: isize,
    pub(super) vector_step: usize,
}

impl Ahead {
    #[inline(always)]
    pub(super) fn fetch(self, line: usize, vector: usize) {
        let line = self.address.wrapping_add_signed((line as isize).wrapping_mul(self.line_step));
        prefetch_address(line.wrapping_add(vector.wrapping_mul(self.vector_step)));
    }
}

impl<'a> Pass<'a> {
    #[inline(always)]
    pub(super) fn new(out: &'a mut [u8], [lines, len]: [usize; 2]) -> Self {
        // With nothing to prefetch, a loop asks for a line that is in the cache anyway.
        let ahead = Ahead { address: out.as_ptr().addr(), line_step: 0, vector_step: 0 };
        Self { arguments: Default::default(), out, lines, len, ahead }
    }

    /// Makes one line of all, where no argument has gaps or repeats between them. Unless the result `varies` within a
    /// line, each argument's scalars make up the new line.
    #[inline(always)]
    pub(super) fn join_lines(&mut self, varies: bool) {
        let is_seamless = |it: &Argument<'_>| match it.is_scalar {
            true => it.line_step == 0,
            false => it.line_step == self.len,
        };
        if !varies {
            self.arguments.iter_mut().for_each(|it| it.is_scalar = it.line_step == 0);
        } else if !self.arguments.iter().all(|it| it.bytes.is_empty() || is_seamless(it)) {
            return;
        }
        (self.lines, self.len) = (1, self.lines * self.len);
    }
}

/// An [`Argument`] whose elements have a type.
#[derive(Clone, Copy)]
pub(super) struct Lines<'a, T> {
    values: &'a [T],
    line_step: usize,
    is_scalar: bool,
}

impl<'a, T: Pod> Lines<'a, T> {
    #[inline(always)]
    pub(super) fn of(Argument { bytes, line_step, is_scalar }: Argument<'a>) -> Self {
        Self { values: cast_slice(bytes), line_step, is_scalar }
    }

    /// The first `count` vectors of a line. A scalar is spread over `spare`, which then stands for all of them.
    #[inline(always)]
    pub(super) fn line<'s>(self, line: usize, count: usize, spare: &'s mut Vector<T>) -> Line<'s, T>
    where
        'a: 's,
    {
        let values = &self.values[line.wrapping_mul(self.line_step)..];
        let vectors = if self.is_scalar {
            *spare = [values[0]; LANES];
            slice::from_ref(spare)
        } else {
            &values.as_chunks().0[..count]
        };
        Line { vectors, last: vectors.len().checked_sub(1).expect("a line is not empty") }
    }

    /// The `N` vectors of a line from number `first`.
    #[inline(always)]
    pub(super) fn vectors<const N: usize>(self, line: usize, first: usize) -> [Vector<T>; N] {
        let start = line.wrapping_mul(self.line_step);
        if self.is_scalar {
            return [[self.values[start]; LANES]; N];
        }
        let vectors = self.values[start.wrapping_add(first.wrapping_mul(LANES))..].as_chunks().0;
        *vectors.first_chunk().expect("the line has them")
    }
}

#[derive(Clone, Copy)]
pub(super) struct Line<'a, T> {
    vectors: &'a [Vector<T>],
    last: usize,
}

impl<T: Pod> Line<'_, T> {
    /// Limiting the index serves a scalar's single vector, and spares a bounds check.
    #[inline(always)]
    pub(super) fn at(self, index: usize) -> Vector<T> {
        self.vectors[index.min(self.last)]
    }
}

/// Sets each element of the pass's output to `function` of those of its first `ARITY` arguments.
#[inline(always)]
pub(super) fn map<const ARITY: usize, A: Pod, B: Pod, Out: Pod>(
    pass: &mut Pass<'_>,
    function: impl Fn(A, B, B) -> Out,
) {
    map_vectors::<ARITY, A, B, Out>(
        pass,
        #[inline(always)]
        |a, b, c| {
            let mut results = [Out::zeroed(); LANES];
            for lane in 0..LANES {
                results[lane] = function(a[lane], b[lane], c[lane]);
            }
            results
        },
    );
}

#[inline(always)]
fn map_vectors<const ARITY: usize, A: Pod, B: Pod, Out: Pod>(
    pass: &mut Pass<'_>,
    function: impl Fn(Vector<A>, Vector<B>, Vector<B>) -> Vector<Out>,
) {
    let (out, [a, b, c]) = (cast_slice_mut::<_, Out>(pass.out), pass.arguments);
    let (len, count, ahead) = (pass.len, pass.len.div_ceil(LANES), pass.ahead);
    let zeros = [B::zeroed(); LANES];
    let mut spare = ([A::zeroed(); LANES], zeros, zeros);
    let a = Lines::<A>::of(a);
    let b = if ARITY > 1 { Some(Lines::<B>::of(b)) } else { None };
    let c = if ARITY > 2 { Some(Lines::<B>::of(c)) } else { None };
    for line in 0..pass.lines {
        let a = a.line(line, count, &mut spare.0);
        let b = if let Some(b) = b { Some(b.line(line, count, &mut spare.1)) } else { None };
        let c = if let Some(c) = c { Some(c.line(line, count, &mut spare.2)) } else { None };
        let out = &mut out[line.wrapping_mul(len)..].as_chunks_mut().0[..count];
        for (index, out) in out.iter_mut().enumerate() {
            ahead.fetch(line, index);
            let b = if let Some(b) = b { b.at(index) } else { zeros };
            let c = if let Some(c) = c { c.at(index) } else { zeros };
            *out = function(a.at(index), b, c);
        }
    }
}
