//! What a decoding function is written in: a block's bytes, and the integers and floats that it makes of them.

use std::fmt;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Shl, Shr, Sub};

use opwright::f16;

/// An operator that integers and floats share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    Add,
    Sub,
    Mul,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Bitwise {
    And,
    Or,
    Xor,
}

/// What a decoding function runs on: plain numbers, vectors or symbols.
pub trait Machine: Copy {
    type Int: Copy;
    type Float: Copy;

    /// An integer whose low `len` bytes, up to four, are the block's from `at`. Its other bytes are arbitrary.
    fn read(self, at: usize, len: usize) -> Self::Int;
    fn int(self, value: i32) -> Self::Int;
    fn float(self, value: f32) -> Self::Float;
    fn ints(self, operator: Arithmetic, a: Self::Int, b: Self::Int) -> Self::Int;
    fn bits(self, operator: Bitwise, a: Self::Int, b: Self::Int) -> Self::Int;
    fn shift_left(self, a: Self::Int, count: u32) -> Self::Int;
    fn shift_right(self, a: Self::Int, count: u32) -> Self::Int;
    fn floats(self, operator: Arithmetic, a: Self::Float, b: Self::Float) -> Self::Float;
    fn divide(self, a: Self::Float, b: Self::Float) -> Self::Float;
    fn convert(self, a: Self::Int) -> Self::Float;
    fn reinterpret(self, a: Self::Int) -> Self::Float;
    fn widen_half(self, a: Self::Int) -> Self::Float;
    fn entry<const N: usize>(self, table: &'static [f32; N], index: Self::Int) -> Self::Float;
}

/// The bytes of one block of a quantised weight. Each method reads a little-endian number from byte `at`, which need not
/// be aligned.
pub trait Block: Machine {
    /// An unsigned byte.
    #[inline(always)]
    fn u8(self, at: usize) -> Code<Self> {
        Code(self, self.read(at, 1)) & 0xff
    }

    /// A signed byte.
    #[inline(always)]
    fn i8(self, at: usize) -> Code<Self> {
        Code(self, self.read(at, 1)) << 24 >> 24
    }

    /// Two bytes, unsigned.
    #[inline(always)]
    fn u16(self, at: usize) -> Code<Self> {
        Code(self, self.read(at, 2)) & 0xffff
    }

    /// Four bytes.
    #[inline(always)]
    fn i32(self, at: usize) -> Code<Self> {
        Code(self, self.read(at, 4))
    }

    /// A float16.
    #[inline(always)]
    fn f16(self, at: usize) -> Value<Self> {
        Code(self, self.read(at, 2)).bits_to_f16()
    }

    /// A bfloat16.
    #[inline(always)]
    fn bf16(self, at: usize) -> Value<Self> {
        (Code(self, self.read(at, 2)) << 16).bits_to_f32()
    }

    /// A float32.
    #[inline(always)]
    fn f32(self, at: usize) -> Value<Self> {
        self.i32(at).bits_to_f32()
    }
}

impl<M: Machine> Block for M {}

/// A signed 32-bit integer in a decoding function. It has `+ - * & | ^` with another or with an `i32`, which wrap, and
/// `<<` and `>>` by a `usize`. `>>` keeps the sign.
#[derive(Clone, Copy)]
pub struct Code<B: Block>(B, pub(super) B::Int);

/// A float32 in a decoding function. It has `+ - * /` with another or with an `f32`.
#[derive(Clone, Copy)]
pub struct Value<B: Block>(B, pub(super) B::Float);

impl<B: Block> Code<B> {
    /// The nearest float.
    #[inline(always)]
    pub fn to_float(self) -> Value<B> {
        Value(self.0, self.0.convert(self.1))
    }

    /// The float32 that has these bits.
    #[inline(always)]
    pub fn bits_to_f32(self) -> Value<B> {
        Value(self.0, self.0.reinterpret(self.1))
    }

    /// The float16 that has the low 16 of these bits.
    #[inline(always)]
    pub fn bits_to_f16(self) -> Value<B> {
        Value(self.0, self.0.widen_half(self.1))
    }

    /// The entry of `table` at this index. The table's length is a power of two, and higher bits of the index are ignored.
    #[inline(always)]
    pub fn look_up<const N: usize>(self, table: &'static [f32; N]) -> Value<B> {
        Value(self.0, self.0.entry(table, self.1))
    }
}

/// Implements operators between two numbers of a decoding function, and between one and a plain number.
macro_rules! operators {
    ($type:ident, $plain:ty, $constant:ident: $($trait:ident::$name:ident = $method:ident($($operator:expr)?);)*) => {$(
        impl<B: Block> $trait for $type<B> {
            type Output = Self;

            #[inline(always)]
            fn $name(self, other: Self) -> Self {
                Self(self.0, self.0.$method($($operator,)? self.1, other.1))
            }
        }

        impl<B: Block> $trait<$plain> for $type<B> {
            type Output = Self;

            #[inline(always)]
            fn $name(self, other: $plain) -> Self {
                self.$name(Self(self.0, self.0.$constant(other)))
            }
        }

        impl<B: Block> $trait<$type<B>> for $plain {
            type Output = $type<B>;

            #[inline(always)]
            fn $name(self, other: $type<B>) -> $type<B> {
                $type(other.0, other.0.$constant(self)).$name(other)
            }
        }
    )*};
}

operators! { Code, i32, int:
    Add::add = ints(Arithmetic::Add);
    Sub::sub = ints(Arithmetic::Sub);
    Mul::mul = ints(Arithmetic::Mul);
    BitAnd::bitand = bits(Bitwise::And);
    BitOr::bitor = bits(Bitwise::Or);
    BitXor::bitxor = bits(Bitwise::Xor);
}

operators! { Value, f32, float:
    Add::add = floats(Arithmetic::Add);
    Sub::sub = floats(Arithmetic::Sub);
    Mul::mul = floats(Arithmetic::Mul);
    Div::div = divide();
}

impl<B: Block> Shl<usize> for Code<B> {
    type Output = Self;

    #[inline(always)]
    fn shl(self, count: usize) -> Self {
        Self(
            self.0,
            if count < 32 { self.0.shift_left(self.1, count as u32) } else { self.0.int(0) },
        )
    }
}

impl<B: Block> Shr<usize> for Code<B> {
    type Output = Self;

    #[inline(always)]
    fn shr(self, count: usize) -> Self {
        Self(self.0, self.0.shift_right(self.1, count.min(31) as u32))
    }
}

impl<B: Block> Neg for Code<B> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        0 - self
    }
}

impl<B: Block> Neg for Value<B> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        self * -1.0
    }
}

impl<B: Block> fmt::Debug for Code<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Code")
    }
}

impl<B: Block> fmt::Debug for Value<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Value")
    }
}

impl Arithmetic {
    #[inline(always)]
    pub(super) fn apply<T: Add<Output = T> + Sub<Output = T> + Mul<Output = T>>(
        self,
        a: T,
        b: T,
    ) -> T {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
        }
    }
}

impl Bitwise {
    #[inline(always)]
    pub(super) fn apply<T>(self, a: T, b: T) -> T
    where
        T: BitAnd<Output = T> + BitOr<Output = T> + BitXor<Output = T>,
    {
        match self {
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
        }
    }
}

/// One block, decoded in plain numbers. This is the reference for the other machines.
#[derive(Clone, Copy)]
pub(super) struct Plain<'a>(pub(super) &'a [u8]);

impl Machine for Plain<'_> {
    type Int = i32;
    type Float = f32;

    fn read(self, at: usize, len: usize) -> i32 {
        self.0[at..at + len].iter().rev().fold(0, |word, &byte| word << 8 | i32::from(byte))
    }

    fn int(self, value: i32) -> i32 {
        value
    }

    fn float(self, value: f32) -> f32 {
        value
    }

    fn ints(self, operator: Arithmetic, a: i32, b: i32) -> i32 {
        operator.apply(std::num::Wrapping(a), std::num::Wrapping(b)).0
    }

    fn bits(self, operator: Bitwise, a: i32, b: i32) -> i32 {
        operator.apply(a, b)
    }

    fn shift_left(self, a: i32, count: u32) -> i32 {
        a << count
    }

    fn shift_right(self, a: i32, count: u32) -> i32 {
        a >> count
    }

    fn floats(self, operator: Arithmetic, a: f32, b: f32) -> f32 {
        operator.apply(a, b)
    }

    fn divide(self, a: f32, b: f32) -> f32 {
        a / b
    }

    fn convert(self, a: i32) -> f32 {
        a as f32
    }

    fn reinterpret(self, a: i32) -> f32 {
        f32::from_bits(a.cast_unsigned())
    }

    fn widen_half(self, a: i32) -> f32 {
        f16::from_bits(a as u16).to_f32()
    }

    fn entry<const N: usize>(self, table: &'static [f32; N], index: i32) -> f32 {
        table[index as usize % N]
    }
}
