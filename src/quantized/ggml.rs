//! The standard formats, which are those of llama.cpp's files.

use opwright::quantized::{Block, Code, Integers, Value, weight_format};

/// The low half of each of four bytes.
const NIBBLES: i32 = 0x0f0f_0f0f;

/// A float16 scale, and 32 signed bytes.
#[weight_format(elements = 32, bytes = 34, integers = Q8_0)]
fn q8_0<B: Block>(block: B, index: usize) -> Value<B> {
    block.f16(0) * block.i8(2 + index).to_float()
}

struct Q8_0;

impl Integers for Q8_0 {
    const BITS: u32 = 8;
    const ZERO: u8 = 128;

    #[inline(always)]
    fn codes<B: Block>(block: B, word: usize) -> Code<B> {
        block.i32(2 + 4 * word) ^ 0x8080_8080_u32.cast_signed()
    }

    #[inline(always)]
    fn scale<B: Block>(block: B, _: usize) -> Value<B> {
        block.f16(0)
    }
}

/// A float16 scale, and 16 bytes whose low halves are the first 16 codes and whose high halves are the rest.
#[weight_format(elements = 32, bytes = 18, integers = Q4_0)]
fn q4_0<B: Block>(block: B, index: usize) -> Value<B> {
    let code = block.u8(2 + index % 16) >> (index / 16 * 4) & 15;
    block.f16(0) * (code - 8).to_float()
}

struct Q4_0;

impl Integers for Q4_0 {
    const BITS: u32 = 4;
    const ZERO: u8 = 8;

    #[inline(always)]
    fn codes<B: Block>(block: B, word: usize) -> Code<B> {
        block.i32(2 + word % 4 * 4) >> (word / 4 * 4) & NIBBLES
    }

    #[inline(always)]
    fn scale<B: Block>(block: B, _: usize) -> Value<B> {
        block.f16(0)
    }
}

/// As `q4_0`, with a word after the scale that has a fifth bit for each code.
#[weight_format(elements = 32, bytes = 22, integers = Q5_0)]
fn q5_0<B: Block>(block: B, index: usize) -> Value<B> {
    let low = block.u8(6 + index % 16) >> (index / 16 * 4) & 15;
    let high = block.u8(2 + index / 8) >> (index % 8) & 1;
    block.f16(0) * ((low | high << 4) - 16).to_float()
}

struct Q5_0;

impl Integers for Q5_0 {
    const BITS: u32 = 5;
    const ZERO: u8 = 16;

    #[inline(always)]
    fn codes<B: Block>(block: B, word: usize) -> Code<B> {
        let low = block.i32(6 + word % 4 * 4) >> (word / 4 * 4) & NIBBLES;
        let high = block.u8(2 + word / 2) >> (word % 2 * 4) & 15;
        // The product has four copies of the four bits, 7 places apart, which puts one bit in place in each byte.
        low | (high * 0x0204_0810) & 0x1010_1010
    }

    #[inline(always)]
    fn scale<B: Block>(block: B, _: usize) -> Value<B> {
        block.f16(0)
    }
}

/// Eight groups of 32 codes of 4 bits. Two float16s multiply each group's scale and minimum, which have 6 bits and take 12
/// bytes together. Each 32 bytes after those have one group in their low halves, and the next in their high halves.
#[weight_format(elements = 256, bytes = 144, integers = Q4K)]
fn q4_k<B: Block>(block: B, index: usize) -> Value<B> {
    let group = index / 32;
    let code = block.u8(16 + group / 2 * 32 + index % 32) >> (group % 2 * 4) & 15;
    Q4K::scale(block, group) * code.to_float() - Q4K::minimum(block, group)
}

struct Q4K;

impl Q4K {
    /// A group's scale if `which` is 0, and its minimum if it is 1.
    #[inline(always)]
    fn factor<B: Block>(block: B, group: usize, which: usize) -> Value<B> {
        let shared = block.u8(4 + 4 * which + group % 4);
        let code = match group {
            ..4 => shared & 63,
            _ => block.u8(8 + group) >> (4 * which) & 15 | shared >> 6 << 4,
        };
        block.f16(2 * which) * code.to_float()
    }
}

impl Integers for Q4K {
    const BITS: u32 = 4;
    const ZERO: u8 = 0;
    const HAS_MINIMUM: bool = true;

    #[inline(always)]
    fn codes<B: Block>(block: B, word: usize) -> Code<B> {
        block.i32(16 + word / 16 * 32 + word % 8 * 4) >> (word / 8 % 2 * 4) & NIBBLES
    }

    #[inline(always)]
    fn scale<B: Block>(block: B, group: usize) -> Value<B> {
        Self::factor(block, group, 0)
    }

    #[inline(always)]
    fn minimum<B: Block>(block: B, group: usize) -> Value<B> {
        Self::factor(block, group, 1)
    }
}

/// Sixteen groups of 16 codes of 6 bits: 128 bytes of their low four bits, 64 of their high two, a signed byte for each
/// group's scale, and a float16 that multiplies those.
#[weight_format(elements = 256, bytes = 210, integers = Q6K)]
fn q6_k<B: Block>(block: B, index: usize) -> Value<B> {
    let [(low, low_shift), (high, high_shift)] = Q6K::places(index);
    let code = block.u8(low) >> low_shift & 15 | (block.u8(high) >> high_shift & 3) << 4;
    Q6K::scale(block, index / 16) * (code - 32).to_float()
}

struct Q6K;

impl Q6K {
    /// The byte and the first bit of each part of a code.
    #[inline(always)]
    fn places(index: usize) -> [(usize, usize); 2] {
        let (half, quarter) = (index / 128, index / 32 % 4);
        [(64 * half + index % 64, quarter / 2 * 4), (128 + 32 * half + index % 32, 2 * quarter)]
    }
}

impl Integers for Q6K {
    const BITS: u32 = 6;
    const ZERO: u8 = 32;
    const GROUP: usize = 16;

    #[inline(always)]
    fn codes<B: Block>(block: B, word: usize) -> Code<B> {
        let [(low, low_shift), (high, high_shift)] = Self::places(4 * word);
        block.i32(low) >> low_shift & NIBBLES | (block.i32(high) >> high_shift & 0x0303_0303) << 4
    }

    #[inline(always)]
    fn scale<B: Block>(block: B, group: usize) -> Value<B> {
        block.f16(208) * block.i8(192 + group).to_float()
    }
}
