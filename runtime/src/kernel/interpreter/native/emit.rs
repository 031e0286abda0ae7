//! Turns a body into the machine code of a loop over lines of a known length.
//!
//! The function takes the address of a [`Frame`](super::Frame) and that of the registers' memory.

use super::body::{Body, NOT_EQUAL, Op, UNORDERED};
use super::registers::{Allocation, SCRATCH};
use super::x86::*;
use super::{Scalar, Stream, StreamKind, Vectors, WAYS};
use crate::dtype::DType;
use crate::math::Reducer;
use crate::memory::CacheLine;

// The general registers of the arguments and the counters.
const FRAME: Gpr = 7;
const MEMORY: Gpr = 6;
const LINE: Gpr = 1;
const ELEMENT: Gpr = 0;

/// The register with each stream's current line. From `FIRST_SAVED` on, the caller expects them unchanged.
pub(super) const POINTERS: [Gpr; 11] = [2, 8, 9, 10, 11, 3, 5, 12, 13, 14, 15];
const FIRST_SAVED: usize = 5;

// The mask registers of AVX-512.
const CONDITION: Register = 1;
const TAIL: Register = 2;

const CACHE_LINE: usize = size_of::<CacheLine>();

/// The bytes that a line may be aligned to. A loop has a function for each.
pub(super) const ALIGNMENTS: [usize; 3] = [1, CACHE_LINE / 2, CACHE_LINE];

/// The rounding mode of `vcvtps2ph`.
const TO_NEAREST: u8 = 0;

pub(super) struct Emitter<'a> {
    pub(super) to: &'a mut Assembler,
    pub(super) body: &'a Body,
    pub(super) allocation: &'a Allocation,
    pub(super) streams: &'a [Stream],
    pub(super) scalars: &'a [Scalar],
    /// The number of elements in a line.
    pub(super) len: usize,
    /// Which of [`ALIGNMENTS`] the lines of large outputs have. Aligned ones can be written past the cache.
    pub(super) alignment: usize,
    /// Where the constants start in the code. There is one for each operation, and then one for each reduction.
    pub(super) constants: usize,
}

fn field(word: usize) -> Address {
    Address { base: FRAME, index: None, offset: word * size_of::<usize>() }
}

impl Emitter<'_> {
    /// Appends the constants and the function, and returns where that starts.
    pub(super) fn function(mut self) -> usize {
        let lanes = self.vectors().lanes;
        self.data(lanes);
        let entry = self.to.code.len();
        let pointers = &POINTERS[..self.streams.len()];
        pointers.iter().skip(FIRST_SAVED).for_each(|&it| self.to.push(it));
        pointers.iter().enumerate().for_each(|(at, &it)| self.to.load(it, field(1 + 2 * at)));
        if self.to.has_avx512 {
            let last = Source::Code(self.tail_mask() + CACHE_LINE);
            self.to.vex(
                Vector { opcode: KMOVW, first: TAIL, second: 0, last, immediate: None },
                false,
            );
        }
        self.to.zero(LINE);
        self.hoisted(false);

        let next_line = self.to.code.len();
        self.hoisted(true);
        let used_ways = self.used_ways();
        for (fold, way) in
            (0..self.body.folds.len()).flat_map(|it| (0..used_ways).map(move |way| (it, way)))
        {
            self.load(VBROADCASTSS, self.accumulator(fold, way), self.identity(fold));
        }
        self.to.zero(ELEMENT);
        let in_loop = self.len - self.len % (WAYS * lanes);
        if in_loop > 0 {
            let next_vectors = self.to.code.len();
            self.elements(WAYS * lanes);
            self.to.add_number(ELEMENT, WAYS * lanes);
            self.to.compare_number(ELEMENT, in_loop);
            self.to.jump_if_below(next_vectors);
        }
        self.elements(self.len - in_loop);
        (0..self.body.folds.len()).for_each(|fold| self.finish_fold(fold, used_ways));
        pointers.iter().enumerate().for_each(|(at, &it)| self.to.add(it, field(2 + 2 * at)));
        self.to.add_number(LINE, 1);
        self.to.compare(LINE, field(0));
        self.to.jump_if_below(next_line);

        pointers.iter().skip(FIRST_SAVED).rev().for_each(|&it| self.to.pop(it));
        self.to.leave();
        entry
    }

    /// Appends the constants, and then which lanes the last vector of a line has: as a vector, and as bits.
    fn data(&mut self, lanes: usize) {
        self.constants = self.to.code.len();
        let constants =
            self.body.ops.iter().map(|op| if let Op::Constant(bits) = *op { bits } else { 0 });
        let identities = self.body.folds.iter().map(|it| (it.0.identity() as f32).to_bits());
        self.to.code.extend(constants.chain(identities).flat_map(u32::to_le_bytes));
        let (rest, mask) = (self.len % lanes, self.tail_mask());
        self.to.code.resize(mask, 0);
        self.to.code.extend((0..CACHE_LINE).map(|byte| if byte / 4 < rest { u8::MAX } else { 0 }));
        self.to.code.extend(((1u16 << rest) - 1).to_le_bytes());
        self.to.code.resize(mask + 2 * CACHE_LINE, 0);
    }

    fn vectors(&self) -> Vectors {
        self.allocation.vectors
    }

    fn identity(&self, fold: usize) -> Source {
        Source::Code(self.constants + 4 * (self.body.ops.len() + fold))
    }

    fn tail_mask(&self) -> usize {
        (self.constants + 4 * (self.body.ops.len() + self.body.folds.len()))
            .next_multiple_of(CACHE_LINE)
    }

    /// How many accumulators a reduction uses. In a short line, combining several would cost more than they save.
    fn used_ways(&self) -> usize {
        if self.len > 2 * WAYS * self.vectors().lanes { WAYS } else { 1 }
    }

    fn accumulator(&self, fold: usize, way: usize) -> Register {
        let way = way % self.used_ways();
        self.allocation.accumulators + (fold * WAYS + way) as Register
    }

    fn scalar(&self, index: usize) -> Source {
        let Scalar { offset, dtype, is_by_line } = self.scalars[index];
        let index = is_by_line.then_some((LINE, dtype.size() as u8));
        Source::Memory(Address { base: MEMORY, index, offset })
    }

    /// The address of the vector number `way` from the current element of a stream.
    fn element(&self, stream: usize, way: usize) -> Address {
        let (size, lanes) = (self.streams[stream].element_size(), self.vectors().lanes);
        Address {
            base: POINTERS[stream],
            index: Some((ELEMENT, size as u8)),
            offset: way * lanes * size,
        }
    }

    fn emit(
        &mut self,
        opcode: Opcode,
        [first, second]: [Register; 2],
        last: Source,
        immediate: Option<u8>,
    ) {
        self.to.vector(Vector { opcode, first, second, last, immediate }, Lanes::All);
    }

    fn load(&mut self, opcode: Opcode, to: Register, from: Source) {
        self.emit(opcode, [to, 0], from, None);
    }

    fn binary(&mut self, opcode: Opcode, to: Register, a: Register, b: Register) {
        self.emit(opcode, [to, a], Source::Register(b), None);
    }

    /// Computes the values that keep their registers: those that differ between lines, or else the others.
    fn hoisted(&mut self, by_line: bool) {
        for (value, &op) in
            self.body.ops.iter().enumerate().filter(|it| self.allocation.is_hoisted[it.0])
        {
            if matches!(op, Op::Scalar(index) if self.scalars[index].is_by_line) == by_line {
                self.operation(value, 0, false);
            }
        }
    }

    /// The body, for the `len` elements from the current one. The last vector may reach past them.
    fn elements(&mut self, len: usize) {
        let (lanes, abreast) = (self.vectors().lanes, self.vectors().abreast);
        let count = len.div_ceil(lanes);
        for first in (0..count).step_by(abreast) {
            let together = first..count.min(first + abreast);
            together.clone().for_each(|way| self.prefetches(way));
            for value in (0..self.body.ops.len()).filter(|&it| !self.allocation.is_hoisted[it]) {
                let copies = self.vectors().copies(self.body.ops[value]);
                for way in together.clone().take(copies) {
                    self.operation(value, way, (way + 1) * lanes > len);
                }
            }
        }
    }

    fn prefetches(&mut self, way: usize) {
        for (stream, it) in self.streams.iter().enumerate() {
            let address = self.element(stream, way);
            if matches!(it.kind, StreamKind::Prefetched { .. })
                && address.offset.is_multiple_of(CACHE_LINE)
            {
                self.to.prefetch(address);
            }
        }
    }

    /// One operation on the vector number `way`. If that `is_tail`, it reaches past the end of the line.
    fn operation(&mut self, value: usize, way: usize, is_tail: bool) {
        let (registers, abreast) = (&self.allocation.registers, self.vectors().abreast);
        let register = |value: usize| registers[value][way % abreast];
        let to = register(value);
        match self.body.ops[value] {
            Op::Constant(_) => {
                self.load(VBROADCASTSS, to, Source::Code(self.constants + 4 * value))
            }
            Op::Scalar(index) => {
                let is_bool = self.scalars[index].dtype == DType::Bool;
                self.load(
                    if is_bool { VPBROADCASTB } else { VBROADCASTSS },
                    to,
                    self.scalar(index),
                );
            }
            Op::Load(stream) => {
                let (dtype, from) =
                    (self.streams[stream].dtype, Source::Memory(self.element(stream, way)));
                let opcode = match dtype {
                    DType::Bool => VPMOVZXBD,
                    DType::F16 => VCVTPH2PS,
                    DType::BF16 => VPMOVZXWD,
                    _ => VMOVUPS,
                };
                self.load(opcode, to, from);
                if dtype == DType::BF16 {
                    self.shift(to, to, 16);
                }
            }
            Op::ThroughHalf(a) => {
                self.emit(VCVTPS2PH, [register(a), 0], Source::Register(to), Some(TO_NEAREST));
                self.load(VCVTPH2PS, to, Source::Register(to));
            }
            Op::Unary(opcode, a) => self.load(opcode, to, Source::Register(register(a))),
            Op::Binary(opcode, [a, b]) => self.binary(opcode, to, register(a), register(b)),
            Op::Compare(predicate, [a, b]) => self.compare(predicate, to, register(a), register(b)),
            Op::Select(values) => self.select(to, values.map(register)),
            Op::MulAdd(values) => match values.map(register) {
                [a, b, addend] if addend == to => self.binary(VFMADD231PS, to, a, b),
                [own, other, addend] | [other, own, addend] if own == to => {
                    self.binary(VFMADD213PS, to, other, addend);
                }
                [a, b, addend] => {
                    self.load(VMOVUPS, to, Source::Register(addend));
                    self.binary(VFMADD231PS, to, a, b);
                }
            },
            Op::Times(values) => self.times(to, values.map(register)),
            Op::Shift(a, count) => self.shift(to, register(a), count),
            Op::Store(stream, a) => self.store(stream, register(a), way, is_tail),
            Op::Fold(fold, a) => {
                let mut terms = register(a);
                if is_tail {
                    self.load(VMOVUPS, SCRATCH[0], Source::Code(self.tail_mask()));
                    self.load(VBROADCASTSS, SCRATCH[1], self.identity(fold));
                    self.select(SCRATCH[0], [SCRATCH[0], terms, SCRATCH[1]]);
                    terms = SCRATCH[0];
                }
                self.combine(self.body.folds[fold].0, self.accumulator(fold, way), terms);
            }
        }
    }

    fn compare(&mut self, predicate: u8, to: Register, a: Register, b: Register) {
        if !self.to.has_avx512 {
            return self.emit(VCMPPS, [to, a], Source::Register(b), Some(predicate));
        }
        self.emit(VCMPPS, [CONDITION, a], Source::Register(b), Some(predicate));
        self.load(VPMOVM2D, to, Source::Register(CONDITION));
    }

    /// `to` may be the register of the condition, but not that of either result.
    fn select(&mut self, to: Register, [holds, then, otherwise]: [Register; 3]) {
        const FIRST_CHOOSES: u8 = 0xca;
        if !self.to.has_avx512 {
            return self.emit(VBLENDVPS, [to, otherwise], Source::Register(then), Some(holds << 4));
        }
        self.load(VMOVUPS, to, Source::Register(holds));
        self.emit(VPTERNLOGD, [to, then], Source::Register(otherwise), Some(FIRST_CHOOSES));
    }

    fn times(&mut self, to: Register, [a, b, zero]: [Register; 3]) {
        if !self.to.has_avx512 {
            self.binary(VMULPS, to, a, b);
            for factor in [a, b] {
                self.compare(NOT_EQUAL, SCRATCH[0], factor, zero);
                self.binary(VANDPS, to, to, SCRATCH[0]);
            }
            return;
        }
        // The first factor is an adjoint, which tends to be ready last.
        for (second, lanes) in [(b, Lanes::All), (a, Lanes::Only(CONDITION))] {
            let (last, immediate) = (Source::Register(zero), Some(NOT_EQUAL));
            self.to.vector(
                Vector { opcode: VCMPPS, first: CONDITION, second, last, immediate },
                lanes,
            );
        }
        let product = Vector {
            opcode: VMULPS,
            first: to,
            second: a,
            last: Source::Register(b),
            immediate: None,
        };
        self.to.vector(product, Lanes::Zeroing(CONDITION));
    }

    fn shift(&mut self, to: Register, from: Register, count: i8) {
        // The field of the first register tells the direction.
        let direction = if count < 0 { 2 } else { 6 };
        self.emit(VPSHIFTD, [direction, to], Source::Register(from), Some(count.unsigned_abs()));
    }

    fn store(&mut self, stream: usize, first: Register, way: usize, is_tail: bool) {
        let (Stream { dtype, kind }, last) =
            (self.streams[stream], Source::Memory(self.element(stream, way)));
        let is_streamed = kind == StreamKind::Output { is_large: true } && self.alignment > 1;
        let lanes = self.vectors().lanes;
        let whole = Vector { opcode: VMOVUPS_STORE, first, second: 0, last, immediate: None };
        // With AVX2, an output of 16 bits has no tail.
        let written =
            if is_tail && kind != StreamKind::Written { Lanes::Only(TAIL) } else { Lanes::All };
        match dtype {
            DType::F16 => self.to.vector(
                Vector { opcode: VCVTPS2PH, immediate: Some(TO_NEAREST), ..whole },
                written,
            ),
            DType::Bool | DType::BF16 => {
                self.store_high_bits(first, dtype == DType::Bool, last, written)
            }
            _ if is_streamed && !is_tail && self.alignment >= 4 * lanes => {
                self.load(VMOVNTPS, first, last)
            }
            _ if is_streamed
                && self.to.has_avx512
                && (!is_tail || self.len % lanes == lanes / 2) =>
            {
                self.stream_halves(first, self.element(stream, way), if is_tail { 1 } else { 2 })
            }
            _ if !is_tail || kind == StreamKind::Written => self.to.vector(whole, Lanes::All),
            _ if self.to.has_avx512 => self.to.vector(whole, Lanes::Only(TAIL)),
            _ => {
                self.load(VMOVUPS, SCRATCH[0], Source::Code(self.tail_mask()));
                self.emit(VMASKMOVPS_STORE, [first, SCRATCH[0]], last, None);
            }
        }
    }

    /// Stores the first `count` halves of a vector of AVX-512 past the cache.
    fn stream_halves(&mut self, from: Register, to: Address, count: usize) {
        for (half, order) in [0b11_10_01_00, 0b01_00_11_10].into_iter().take(count).enumerate() {
            self.emit(VSHUFF32X4, [SCRATCH[0], from], Source::Register(from), Some(order));
            let last = Source::Memory(Address { offset: to.offset + half * CACHE_LINE / 2, ..to });
            self.to.vex(
                Vector { opcode: VMOVNTPS, first: SCRATCH[0], second: 0, last, immediate: None },
                true,
            );
        }
    }

    /// Stores the upper half of each lane, or if `is_bool` its highest bit as a byte.
    fn store_high_bits(&mut self, from: Register, is_bool: bool, to: Source, written: Lanes) {
        let [low, high] = SCRATCH;
        self.shift(low, from, if is_bool { -31 } else { -16 });
        if self.to.has_avx512 {
            let opcode = if is_bool { VPMOVDB } else { VPMOVDW };
            return self.to.vector(
                Vector { opcode, first: low, second: 0, last: to, immediate: None },
                written,
            );
        }
        let narrow =
            |opcode, second, last| Vector { opcode, first: low, second, last, immediate: None };
        self.emit(VPERM2F128, [high, low], Source::Register(low), Some(1));
        self.to.vex(narrow(VPACKUSDW, low, Source::Register(high)), false);
        if is_bool {
            self.to.vex(narrow(VPACKSSWB, low, Source::Register(low)), false);
        }
        self.to.vex(narrow(if is_bool { VMOVQ_STORE } else { VMOVUPS_STORE }, 0, to), false);
    }

    /// Combines `terms` into `total`. It changes the second scratch register.
    fn combine(&mut self, reducer: Reducer, total: Register, terms: Register) {
        let opcode = match reducer {
            Reducer::Sum => return self.binary(VADDPS, total, total, terms),
            Reducer::Max => VMAXPS,
            Reducer::Min => VMINPS,
        };
        // The instruction keeps a total that is NaN, so only a new NaN needs a test.
        self.binary(opcode, total, terms, total);
        if self.to.has_avx512 {
            let last = Source::Register(terms);
            self.emit(VCMPPS, [CONDITION, terms], last, Some(UNORDERED));
            let copy = Vector { opcode: VMOVUPS, first: total, second: 0, last, immediate: None };
            return self.to.vector(copy, Lanes::Only(CONDITION));
        }
        // A lane of all ones is a NaN.
        self.compare(UNORDERED, SCRATCH[1], terms, terms);
        self.binary(VORPS, total, total, SCRATCH[1]);
    }

    /// Combines the accumulators of a reduction, their lanes, and the result of the line's earlier chunks.
    fn finish_fold(&mut self, fold: usize, ways: usize) {
        let ((reducer, scalar), total) = (self.body.folds[fold], self.accumulator(fold, 0));
        (1..ways).for_each(|way| self.combine(reducer, total, self.accumulator(fold, way)));
        let (halves, pairs) = (0b01_00_11_10, 0b10_11_00_01);
        let across_parts: &[_] = if self.to.has_avx512 {
            &[(VSHUFF32X4, halves), (VSHUFF32X4, pairs)]
        } else {
            &[(VPERM2F128, 1)]
        };
        for &(opcode, order) in
            across_parts.iter().chain(&[(VPERMILPS, halves), (VPERMILPS, pairs)])
        {
            let second = if opcode == VPERMILPS { 0 } else { total };
            self.emit(opcode, [SCRATCH[0], second], Source::Register(total), Some(order));
            self.combine(reducer, total, SCRATCH[0]);
        }
        let result = self.scalar(scalar);
        let narrow = |opcode, second, last| Vector {
            opcode,
            first: SCRATCH[0],
            second,
            last,
            immediate: None,
        };
        if self.scalars[scalar].dtype == DType::F64 {
            self.load(VMOVUPS, SCRATCH[0], Source::Register(total));
            self.to.vex(narrow(VCVTSS2SD, SCRATCH[0], Source::Register(SCRATCH[0])), false);
            self.to.vex(narrow(VADDSD, SCRATCH[0], result), false);
            self.to.vex(narrow(VMOVSD_STORE, 0, result), false);
        } else {
            self.load(VBROADCASTSS, SCRATCH[0], result);
            self.combine(reducer, SCRATCH[0], total);
            self.to.vex(narrow(VMOVSS_STORE, 0, result), false);
        }
    }
}
