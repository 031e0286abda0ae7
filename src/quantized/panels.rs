//! A decoding function called on vectors, with a lane for each row of a *panel* of the weight.
//!
//! All lanes are then at the same place of their blocks. So whatever a format does with the index is decided at compile
//! time, no sum has to be gathered from the lanes, and the weight is read as the file has it.

use std::marker::PhantomData;
use std::ops::Range;

use opwright::Result;
use opwright::cpu::prefetch_in_order;
use opwright::cpu::simd::{
    ByteRows, Bytes, Simd, SimdBase, SimdInt, WINDOW, look_up, widen_f16_bits,
};
use opwright::kernel::BLOCK_COLUMNS;
use opwright::memory::Scratch;

use super::block::{Arithmetic, Bitwise, Machine};
use super::format::Decodes;
use crate::standard::shared::gemm::{Held, PANEL, lanes};

pub(super) const MOST_ELEMENTS: usize = 256;
pub(super) const MOST_BYTES: usize = 512;
const LINE: usize = 64;

/// Evaluates `$body` for each `$index` below `$count`, which is at most 32. Unlike a loop, this is sure to make the index
/// a constant. That takes long to compile, so the vectors `$simd` of old CPUs get a loop.
macro_rules! unrolled {
    ($simd:ident, $index:ident < $count:expr => $body:expr) => {
        if const { size_of::<$simd::f32s>() > 16 || !cfg!(target_arch = "x86_64") } {
            unrolled!(@each $index, $count, $body,
                [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31]);
        } else {
            for $index in 0..$count {
                $body;
            }
        }
    };
    (@each $index:ident, $count:expr, $body:expr, [$($value:literal)*]) => {$(
        if const { usize::saturating_sub($count, $value) > 0 } {
            let $index: usize = $value;
            $body;
        }
    )*};
}
pub(super) use unrolled;

/// Up to [`BLOCK_COLUMNS`] neighbouring rows of a weight, which give that many columns of a product.
pub(crate) struct Strip<'a> {
    /// Whole panels, for the widest vectors.
    bytes: Held<'a, u8>,
    row_bytes: usize,
    rows: usize,
}

impl<'a> Strip<'a> {
    /// Some `rows` of `weight`. They are copied only if the weight ends within their last panel.
    pub(crate) fn new(weight: &'a [u8], row_bytes: usize, rows: Range<usize>) -> Result<Self> {
        assert!(rows.len() <= BLOCK_COLUMNS, "a strip gives one block of a result");
        let (rest, len) =
            (&weight[rows.start * row_bytes..], rows.len().next_multiple_of(PANEL) * row_bytes);
        let bytes = match rest.get(..len) {
            Some(bytes) => Held::Borrowed(bytes),
            None => {
                let mut padded = Scratch::new(len)?;
                padded[..rest.len()].copy_from_slice(rest);
                padded[rest.len()..].fill(0);
                Held::Copied(padded)
            }
        };
        Ok(Self { bytes, row_bytes, rows: rows.len() })
    }

    pub(super) fn blocks<F: Decodes>(&self) -> Range<usize> {
        0..self.row_bytes / F::BYTES
    }

    pub(super) fn panels<S: Simd>(&self) -> usize {
        self.rows.div_ceil(lanes::<S, f32>())
    }

    /// Calls `body` with the number and the contents of each of some `blocks` of a panel.
    ///
    /// The rows of a panel are as many streams, which the CPU does not prefetch well. So `body` [prefetches](Vectors::prefetch) as many bytes as
    /// it reads, in the order of memory: of the next panel if it takes whole rows, and else of the next strip.
    #[inline(always)]
    pub(super) fn for_each_block<S: Simd, F: Decodes>(
        &self,
        simd: S,
        panel: usize,
        blocks: Range<usize>,
        mut body: impl FnMut(usize, Vectors<'_, S, F>),
    ) {
        let lanes = lanes::<S, f32>();
        let bytes = &self.bytes[panel * lanes * self.row_bytes..];
        let rows = ByteRows::new(simd, bytes, self.row_bytes).expect("a strip has whole panels");
        let mut ahead = if blocks == self.blocks::<F>() {
            bytes.as_ptr().addr() + PANEL * self.row_bytes
        } else {
            let done = blocks.start * self.panels::<S>() + panel * blocks.len();
            self.bytes.as_ptr_range().end.addr() + done * lanes * F::BYTES
        };
        let unread = [S::i32s::splat(simd, 0); MOST_WORDS];
        let mut words = Words { from_start: unread, to_end: unread };
        for block in blocks {
            words.load::<F>(rows.part(block * F::BYTES, F::BYTES), ahead);
            body(block, Vectors { simd, words: &words, ahead, format: PhantomData });
            ahead = ahead.wrapping_add(lanes * F::BYTES);
        }
    }
}

/// The words of one block of each row, counted from the block's start, and so that they end with the block. A block whose
/// size is no multiple of four mostly has its codes aligned to one of the two. The compiler drops what nothing reads.
struct Words<S: Simd> {
    from_start: [S::i32s; MOST_WORDS],
    /// Word `n` starts `4 * n` bytes after the first whole one, which is at the block's size modulo four.
    to_end: [S::i32s; MOST_WORDS],
}

const MOST_WORDS: usize = MOST_BYTES / 4;

impl<S: Simd> Words<S> {
    #[inline(always)]
    fn load<F: Decodes>(&mut self, block: ByteRows<'_, S>, ahead: usize) {
        let (odd, whole) = (F::BYTES % 4, F::BYTES / 4);
        // The last window overlaps the one before it, so that nothing past the block is read.
        let last = block.window(F::BYTES - WINDOW);
        if const { !F::BYTES.is_multiple_of(4) } {
            if const { F::BYTES / 4 % 4 != 0 } {
                put::<S>(&mut self.from_start, whole - 4, block.window(F::BYTES - odd - WINDOW));
                put::<S>(&mut self.to_end, 0, block.window(odd));
            }
            self.from_start[whole % MOST_WORDS] = last[3] >> ((32 - 8 * odd as u32) % 32);
        } else {
            put::<S>(&mut self.from_start, whole - 4, last);
        }
        unrolled!(S, window < F::BYTES / WINDOW => {
            prefetch_half::<S, F>(ahead, 0, window, F::BYTES / WINDOW);
            self.load_window::<F>(block, window);
        });
    }

    #[inline(always)]
    fn load_window<F: Decodes>(&mut self, block: ByteRows<'_, S>, window: usize) {
        put::<S>(&mut self.from_start, 4 * window, block.window(window * WINDOW));
        if const { !F::BYTES.is_multiple_of(4) } {
            let at = F::BYTES - (window + 1) * WINDOW;
            put::<S>(&mut self.to_end, at / 4, block.window(at));
        }
    }
}

#[inline(always)]
fn put<S: Simd>(words: &mut [S::i32s; MOST_WORDS], first: usize, [a, b, c, d]: [S::i32s; 4]) {
    (words[first], words[first + 1], words[first + 2], words[first + 3]) = (a, b, c, d);
}

/// One block of each row of a panel.
pub(super) struct Vectors<'a, S: Simd, F> {
    pub(super) simd: S,
    words: &'a Words<S>,
    /// The address from which as many bytes as these blocks have are to be prefetched.
    ahead: usize,
    format: PhantomData<F>,
}

impl<S: Simd, F: Decodes> Vectors<'_, S, F> {
    /// Prefetches the share of one of the block's `parts`.
    #[inline(always)]
    pub(super) fn prefetch(self, part: usize, parts: usize) {
        prefetch_half::<S, F>(self.ahead, 1, part, parts);
    }
}

/// A burst of prefetches would stall the CPU. So of the bytes from `ahead`, half are asked for while a block is loaded, and
/// half while it is decoded, each in some `parts`.
#[inline(always)]
fn prefetch_half<S: Simd, F: Decodes>(ahead: usize, half: usize, part: usize, parts: usize) {
    let lines = (lanes::<S, f32>() * F::BYTES).div_ceil(LINE);
    let [start, end] = [half * parts + part, half * parts + part + 1];
    for line in start * lines / (2 * parts)..end * lines / (2 * parts) {
        prefetch_in_order(ahead.wrapping_add(line * LINE));
    }
}

impl<S: Simd, F> Clone for Vectors<'_, S, F> {
    #[inline(always)]
    fn clone(&self) -> Self {
        *self
    }
}

impl<S: Simd, F> Copy for Vectors<'_, S, F> {}

impl<S: Simd, F: Decodes> Machine for Vectors<'_, S, F> {
    type Int = S::i32s;
    type Float = S::f32s;

    #[inline(always)]
    fn read(self, at: usize, len: usize) -> S::i32s {
        let (word, skipped) = (self.words.from_start[at / 4 % MOST_WORDS], (at % 4 * 8) as u32);
        if at % 4 + len <= 4 {
            word >> skipped
        } else if at % 4 == F::BYTES % 4 {
            self.words.to_end[at / 4 % MOST_WORDS]
        } else {
            let next = self.words.from_start[(at / 4 + 1) % MOST_WORDS];
            word >> skipped & !(-1 << (32 - skipped)) | next << (32 - skipped)
        }
    }

    #[inline(always)]
    fn int(self, value: i32) -> S::i32s {
        SimdBase::splat(self.simd, value)
    }

    #[inline(always)]
    fn float(self, value: f32) -> S::f32s {
        SimdBase::splat(self.simd, value)
    }

    #[inline(always)]
    fn ints(self, operator: Arithmetic, a: S::i32s, b: S::i32s) -> S::i32s {
        operator.apply(a, b)
    }

    #[inline(always)]
    fn bits(self, operator: Bitwise, a: S::i32s, b: S::i32s) -> S::i32s {
        operator.apply(a, b)
    }

    #[inline(always)]
    fn shift_left(self, a: S::i32s, count: u32) -> S::i32s {
        a << count
    }

    #[inline(always)]
    fn shift_right(self, a: S::i32s, count: u32) -> S::i32s {
        a >> count
    }

    #[inline(always)]
    fn floats(self, operator: Arithmetic, a: S::f32s, b: S::f32s) -> S::f32s {
        operator.apply(a, b)
    }

    #[inline(always)]
    fn divide(self, a: S::f32s, b: S::f32s) -> S::f32s {
        a / b
    }

    #[inline(always)]
    fn convert(self, a: S::i32s) -> S::f32s {
        a.to_float()
    }

    #[inline(always)]
    fn reinterpret(self, a: S::i32s) -> S::f32s {
        a.bitcast()
    }

    #[inline(always)]
    fn widen_half(self, a: S::i32s) -> S::f32s {
        widen_f16_bits(self.simd, a)
    }

    #[inline(always)]
    fn entry<const N: usize>(self, table: &'static [f32; N], index: S::i32s) -> S::f32s {
        look_up(self.simd, table, index)
    }
}
