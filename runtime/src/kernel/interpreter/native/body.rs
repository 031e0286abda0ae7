//! The body of a native loop: operations on vectors of `f32`.
//!
//! A condition is a vector whose lanes are all ones or all zeros.

use super::x86::{self, Opcode};
use crate::dtype::DType;
use crate::math::polynomial::EXP;
use crate::math::single::{ERF_LIMIT, ERF_TERMS};
use crate::math::{Function, Reducer};

/// The index of the operation that computes a value.
pub(super) type Value = usize;

/// The predicates of `vcmpps`.
pub(super) const UNORDERED: u8 = 3;
pub(super) const NOT_EQUAL: u8 = 4;
const EQUAL: u8 = 0;
const LESS: u8 = 0x11;
const LESS_EQUAL: u8 = 0x12;

const SIGN: u32 = 1 << 31;

/// A vector that was read more operations ago than this is read again, which costs less than the register to keep it.
const LONGEST_KEPT_LOAD: usize = 8;

/// One operation. A *stream* is memory with an element for each lane, and a *scalar* has one for a whole line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Op {
    Constant(u32),
    /// The scalar of this index, in all lanes. One that is a bool gives some value that is zero only for false.
    Scalar(usize),
    /// A vector of the stream of this index. Bools are given as a scalar's are, and 16-bit floats are widened.
    Load(usize),
    Unary(Opcode, Value),
    Binary(Opcode, [Value; 2]),
    Compare(u8, [Value; 2]),
    Select([Value; 3]),
    MulAdd([Value; 3]),
    /// [`Function::Times`] of the first two. The third is zero.
    Times([Value; 3]),
    /// Shifts each lane's bits left, or for a negative count right.
    Shift(Value, i8),
    /// The value, rounded to `f16` and widened again.
    ThroughHalf(Value),
    /// Stores a value that the dtype of the stream holds exactly.
    Store(usize, Value),
    /// Combines the value into the reduction of this index.
    Fold(usize, Value),
}

#[derive(Default)]
pub(super) struct Body {
    pub(super) has_avx512: bool,
    pub(super) ops: Vec<Op>,
    /// Each reduction along a line, with the index of the scalar that takes its result.
    pub(super) folds: Vec<(Reducer, usize)>,
}

impl Op {
    /// Whether it gives the same value for all the vectors of a line.
    pub(super) fn is_invariant(self) -> bool {
        matches!(self, Self::Constant(_) | Self::Scalar(_))
    }

    pub(super) fn arguments(&self) -> &[Value] {
        match self {
            Self::Constant(_) | Self::Scalar(_) | Self::Load(_) => &[],
            Self::Binary(_, values) | Self::Compare(_, values) => values,
            Self::Select(values) | Self::MulAdd(values) | Self::Times(values) => values,
            Self::Unary(_, value)
            | Self::Shift(value, _)
            | Self::ThroughHalf(value)
            | Self::Store(_, value)
            | Self::Fold(_, value) => std::slice::from_ref(value),
        }
    }
}

/// Whether [`Body::apply`] has the function, for `f32` and conditions.
pub(super) fn has(function: Function) -> bool {
    Body::default().apply(function, &[0; 3]).is_some()
}

impl Body {
    pub(super) fn push(&mut self, op: Op) -> Value {
        self.ops.iter().position(|&known| known == op).unwrap_or_else(|| {
            self.ops.push(op);
            self.ops.len() - 1
        })
    }

    /// The value to use now in place of `value`, which is that itself unless it is better read again.
    pub(super) fn refreshed(&mut self, value: Value) -> Value {
        let op = self.ops[value];
        if !matches!(op, Op::Load(_)) || self.ops.len() - value <= LONGEST_KEPT_LOAD {
            return value;
        }
        self.ops.push(op);
        self.ops.len() - 1
    }

    fn number(&mut self, value: f32) -> Value {
        self.push(Op::Constant(value.to_bits()))
    }

    fn with_bits(&mut self, opcode: Opcode, bits: u32, value: Value) -> Value {
        let bits = self.push(Op::Constant(bits));
        self.push(Op::Binary(opcode, [bits, value]))
    }

    /// The condition that `bools`, as they were loaded, are true.
    pub(super) fn condition(&mut self, bools: Value) -> Value {
        let (numbers, zero) = (self.push(Op::Unary(x86::VCVTDQ2PS, bools)), self.number(0.0));
        self.push(Op::Compare(NOT_EQUAL, [numbers, zero]))
    }

    /// Rounds `value` to `dtype`, as the casts in `halves.rs` do.
    pub(super) fn rounded(&mut self, value: Value, dtype: DType) -> Value {
        match dtype {
            DType::F16 => return self.push(Op::ThroughHalf(value)),
            DType::BF16 => {}
            _ => return value,
        }
        let kept = self.push(Op::Shift(value, -16));
        let is_odd = self.with_bits(x86::VANDPS, 1, kept);
        let half = self.with_bits(x86::VPADDD, 0x7fff, is_odd);
        let raised = self.push(Op::Binary(x86::VPADDD, [value, half]));
        let is_nan = self.push(Op::Compare(UNORDERED, [value, value]));
        let quiet = self.with_bits(x86::VORPS, 1 << 22, value);
        let bits = self.push(Op::Select([is_nan, quiet, raised]));
        self.with_bits(x86::VANDPS, 0xffff_0000, bits)
    }

    /// The instruction gives its second argument if either is NaN, so only the first needs a test.
    fn extreme(&mut self, opcode: Opcode, a: Value, b: Value) -> Value {
        let (is_nan, usual) =
            (self.push(Op::Compare(UNORDERED, [a, a])), self.push(Op::Binary(opcode, [a, b])));
        self.push(Op::Select([is_nan, a, usual]))
    }

    pub(super) fn apply(&mut self, function: Function, arguments: &[Value]) -> Option<Value> {
        let [a, b, c] = [0, 1, 2].map(|at| arguments.get(at).copied().unwrap_or_default());
        let op = match function {
            Function::Add => Op::Binary(x86::VADDPS, [a, b]),
            Function::Sub => Op::Binary(x86::VSUBPS, [a, b]),
            Function::Mul => Op::Binary(x86::VMULPS, [a, b]),
            Function::Div => Op::Binary(x86::VDIVPS, [a, b]),
            Function::BitAnd => Op::Binary(x86::VANDPS, [a, b]),
            Function::BitOr => Op::Binary(x86::VORPS, [a, b]),
            Function::BitXor => Op::Binary(x86::VXORPS, [a, b]),
            Function::Sqrt => Op::Unary(x86::VSQRTPS, a),
            Function::Equals => Op::Compare(EQUAL, [a, b]),
            Function::Less => Op::Compare(LESS, [a, b]),
            Function::LessEqual => Op::Compare(LESS_EQUAL, [a, b]),
            Function::Select => Op::Select([a, b, c]),
            Function::MulAdd => Op::MulAdd([a, b, c]),
            Function::Times => Op::Times([a, b, self.number(0.0)]),
            Function::Neg => return Some(self.with_bits(x86::VXORPS, SIGN, a)),
            Function::Not => return Some(self.with_bits(x86::VXORPS, u32::MAX, a)),
            Function::Abs => return Some(self.with_bits(x86::VANDNPS, SIGN, a)),
            Function::Copysign => return Some(self.copysign(a, b)),
            Function::Max => return Some(self.extreme(x86::VMAXPS, a, b)),
            Function::Min => return Some(self.extreme(x86::VMINPS, a, b)),
            Function::Clamp => {
                let raised = self.extreme(x86::VMAXPS, a, b);
                return Some(self.extreme(x86::VMINPS, raised, c));
            }
            Function::Exp => return Some(self.exp(a)),
            Function::Erf => return Some(self.erf(a)),
            _ => return None,
        };
        Some(self.push(op))
    }

    fn copysign(&mut self, magnitude: Value, sign: Value) -> Value {
        let parts = [
            self.with_bits(x86::VANDNPS, SIGN, magnitude),
            self.with_bits(x86::VANDPS, SIGN, sign),
        ];
        self.push(Op::Binary(x86::VORPS, parts))
    }

    /// The steps of `polynomial` in `polynomial.rs`. Also gives the square of `x`.
    fn polynomial(&mut self, x: Value, terms: &[f32]) -> [Value; 2] {
        let square = self.push(Op::Binary(x86::VMULPS, [x, x]));
        let [even, odd] = [0, 1].map(|parity| {
            let mut terms = terms.iter().copied().skip(parity).step_by(2).rev();
            let highest = self.number(terms.next().unwrap_or_default());
            terms.fold(highest, |sum, term| {
                let term = self.number(term);
                self.push(Op::MulAdd([sum, square, term]))
            })
        });
        [self.push(Op::MulAdd([odd, x, even])), square]
    }

    /// Gives `m` and `n` with `exp(x) = (1 + m) * 2^n`, for an `x` within the limit. `n` is still added to the rounder.
    fn exp_factors(&mut self, x: Value) -> [Value; 2] {
        let (factor, rounder) = (self.number(std::f32::consts::LOG2_E), self.number(EXP.rounder));
        let shifted = self.push(Op::MulAdd([x, factor, rounder]));
        let whole = self.push(Op::Binary(x86::VSUBPS, [rounder, shifted]));
        let rest = EXP.ln_2.into_iter().fold(x, |rest, part| {
            let part = self.number(part);
            self.push(Op::MulAdd([whole, part, rest]))
        });
        let [polynomial, square] = self.polynomial(rest, &EXP.terms);
        [self.push(Op::MulAdd([square, polynomial, rest])), shifted]
    }

    /// The steps of `erf` in `single.rs`. Its power of two is a normal float, and so needs no second factor.
    fn erf(&mut self, x: Value) -> Value {
        let magnitude = self.with_bits(x86::VANDNPS, SIGN, x);
        let t = self.with_bits(x86::VMINPS, ERF_LIMIT.to_bits(), magnitude);
        let [polynomial, _] = self.polynomial(t, &ERF_TERMS);
        let exponent = self.push(Op::Binary(x86::VMULPS, [t, polynomial]));
        let [m, shifted] = self.exp_factors(exponent);
        // The rounder has twice the exponent's bias.
        let biased = self.with_bits(x86::VPADDD, (1 - f32::MAX_EXP).cast_unsigned(), shifted);
        let scale = self.push(Op::Shift(biased, 23));
        let less_one = self.with_bits(x86::VADDPS, (-1f32).to_bits(), scale);
        let complement = self.push(Op::MulAdd([m, scale, less_one]));
        self.copysign(complement, x)
    }

    /// The steps of `exp` in `polynomial.rs`, so that a fused kernel has the bits of its parts.
    fn exp(&mut self, x: Value) -> Value {
        let x = self.with_bits(x86::VMAXPS, (-EXP.limit).to_bits(), x);
        let x = self.with_bits(x86::VMINPS, EXP.limit.to_bits(), x);
        let [m, shifted] = self.exp_factors(x);
        if self.has_avx512 {
            let mantissa = self.with_bits(x86::VADDPS, 1f32.to_bits(), m);
            let rounder = self.number(EXP.rounder);
            let exponent = self.push(Op::Binary(x86::VSUBPS, [shifted, rounder]));
            return self.push(Op::Binary(x86::VSCALEFPS, [mantissa, exponent]));
        }
        let half = self.push(Op::Shift(shifted, -1));
        let other = self.push(Op::Binary(x86::VPSUBD, [shifted, half]));
        let [a, b] = [half, other].map(|biased| self.push(Op::Shift(biased, 23)));
        let scaled = self.push(Op::MulAdd([m, a, a]));
        self.push(Op::Binary(x86::VMULPS, [scaled, b]))
    }

    /// For each value, the longest chain of operations that leads to it, in which each needs the one before it.
    pub(super) fn depths(&self) -> Vec<usize> {
        let mut depths: Vec<usize> = Vec::new();
        for op in &self.ops {
            depths.push(op.arguments().iter().map(|&it| depths[it] + 1).max().unwrap_or(0));
        }
        depths
    }
}
