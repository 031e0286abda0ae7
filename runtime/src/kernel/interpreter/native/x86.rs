//! Encodes the few x86-64 instructions that a native loop is made of, for AVX2 or for AVX-512.

/// A general register, by its number in the encoding.
pub(super) type Gpr = u8;

/// A vector register, or in an instruction that says so a mask register.
pub(super) type Register = u8;

/// `base + index * scale + offset`.
#[derive(Clone, Copy)]
pub(super) struct Address {
    pub(super) base: Gpr,
    pub(super) index: Option<(Gpr, u8)>,
    pub(super) offset: usize,
}

/// The operand that may be in memory.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Register(Register),
    Memory(Address),
    /// The bytes at this offset in the code.
    Code(usize),
}

/// A vector instruction: its legacy prefix (none, `66`, `F3` or `F2`, as 0 to 3), its opcode map and its opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Opcode(u8, u8, u8);

macro_rules! opcodes {
    ($($name:ident = $prefix:literal $map:literal $code:literal),*) => {
        $(pub(super) const $name: Opcode = Opcode($prefix, $map, $code);)*
    };
}

opcodes! {
    VMOVUPS = 0 1 0x10, VMOVUPS_STORE = 0 1 0x11, VMOVNTPS = 0 1 0x2b, VMOVSS_STORE = 2 1 0x11, VMOVSD_STORE = 3 1 0x11,
    VADDPS = 0 1 0x58, VSUBPS = 0 1 0x5c, VMULPS = 0 1 0x59, VDIVPS = 0 1 0x5e, VSQRTPS = 0 1 0x51,
    VMINPS = 0 1 0x5d, VMAXPS = 0 1 0x5f, VCMPPS = 0 1 0xc2, VFMADD213PS = 1 2 0xa8, VFMADD231PS = 1 2 0xb8,
    VANDPS = 0 1 0x54, VANDNPS = 0 1 0x55, VORPS = 0 1 0x56, VXORPS = 0 1 0x57,
    VBROADCASTSS = 1 2 0x18, VPBROADCASTB = 1 2 0x78, VPERMILPS = 1 3 0x04,
    VPSUBD = 1 1 0xfa, VPSHIFTD = 1 1 0x72, VPMOVZXBD = 1 2 0x31, VCVTDQ2PS = 0 1 0x5b,
    VPADDD = 1 1 0xfe, VPMOVZXWD = 1 2 0x33, VCVTPH2PS = 1 2 0x13, VCVTPS2PH = 1 3 0x1d,
    VCVTSS2SD = 2 1 0x5a, VADDSD = 3 1 0x58
}

// These are for AVX2 only.
opcodes! {
    VBLENDVPS = 1 3 0x4a, VMASKMOVPS_STORE = 1 2 0x2e, VPERM2F128 = 1 3 0x06,
    VPACKUSDW = 1 2 0x2b, VPACKSSWB = 1 1 0x63, VMOVQ_STORE = 1 1 0xd6
}

// These are for AVX-512 only.
opcodes! {
    VPTERNLOGD = 1 3 0x25, VPMOVM2D = 2 2 0x38, VPMOVDB = 2 2 0x31, VPMOVDW = 2 2 0x33, VSCALEFPS = 1 2 0x2c,
    VSHUFF32X4 = 1 3 0x23, KMOVW = 0 1 0x90
}

/// Which lanes an instruction of AVX-512 writes.
#[derive(Clone, Copy)]
pub(super) enum Lanes {
    All,
    /// Those of this mask register. The others stay as they are.
    Only(Register),
    /// Those of this mask register. The others become zero.
    Zeroing(Register),
}

/// A vector instruction with its operands. `second` is 0 if it has only one source.
#[derive(Clone, Copy)]
pub(super) struct Vector {
    pub(super) opcode: Opcode,
    pub(super) first: Register,
    pub(super) second: Register,
    pub(super) last: Source,
    pub(super) immediate: Option<u8>,
}

pub(super) struct Assembler {
    pub(super) code: Vec<u8>,
    pub(super) has_avx512: bool,
}

impl Source {
    /// The bits that extend the numbers of the index register and of the base, and of a vector register past 15.
    fn extensions(self) -> (u8, u8) {
        match self {
            Self::Register(register) => (register >> 4, register >> 3 & 1),
            Self::Memory(it) => (it.index.map_or(0, |(index, _)| index >> 3), it.base >> 3),
            Self::Code(_) => (0, 0),
        }
    }
}

impl Assembler {
    /// Appends an instruction on whole vectors.
    pub(super) fn vector(&mut self, instruction: Vector, lanes: Lanes) {
        if !self.has_avx512 {
            return self.vex(instruction, true);
        }
        let Vector { opcode: Opcode(prefix, map, code), first, second, last, .. } = instruction;
        let (x, b) = last.extensions();
        let mask = match lanes {
            Lanes::All => 0,
            Lanes::Only(mask) => mask,
            Lanes::Zeroing(mask) => 0x80 | mask,
        };
        // The EVEX prefix holds the high bits of the registers' numbers inverted.
        let high = (first >> 3 & 1) << 7 | x << 6 | b << 5 | (first >> 4) << 4;
        let (others, size) = (!second << 3 & 0x78 | 4 | prefix, 0x40 | !second >> 1 & 8 | mask);
        self.code.extend([0x62, !high & 0xf0 | map, others, size, code]);
        self.operands(first, last, instruction.immediate);
    }

    /// Appends an instruction on 128 bits, or if `is_wide` on 256. Its registers must be among the first 16.
    pub(super) fn vex(&mut self, instruction: Vector, is_wide: bool) {
        let Vector { opcode: Opcode(prefix, map, code), first, second, last, .. } = instruction;
        let (x, b) = last.extensions();
        let high = (first >> 3) << 7 | x << 6 | b << 5;
        let others = !second << 3 & 0x78 | u8::from(is_wide) << 2 | prefix;
        self.code.extend([0xc4, !high & 0xe0 | map, others, code]);
        self.operands(first, last, instruction.immediate);
    }

    /// Appends the bytes that name a register and a source. An offset is zero, or has 32 bits, which are not scaled.
    fn operands(&mut self, register: u8, source: Source, immediate: Option<u8>) {
        const WITH_INDEX: u8 = 4;
        let register = (register & 7) << 3;
        match source {
            Source::Register(other) => self.code.push(0xc0 | register | other & 7),
            Source::Memory(Address { base, index, offset }) => {
                let (index, scale) = index.unwrap_or((WITH_INDEX, 1));
                let scaled = (scale.ilog2() as u8) << 6 | (index & 7) << 3 | base & 7;
                // With no offset, the number of `rbp` would mean that there is no base.
                let has_offset = offset != 0 || base & 7 == 5;
                self.code.extend([u8::from(has_offset) << 7 | register | WITH_INDEX, scaled]);
                self.code.extend(has_offset.then(|| word(offset as isize)).into_iter().flatten());
            }
            Source::Code(target) => {
                let end = self.code.len() + 5 + usize::from(immediate.is_some());
                self.code.push(register | 5);
                self.code.extend(word(target as isize - end as isize));
            }
        }
        self.code.extend(immediate);
    }

    /// Appends an instruction on general registers of 64 bits.
    fn general(&mut self, opcode: &[u8], register: u8, source: Source) {
        let (x, b) = source.extensions();
        self.code.push(0x48 | (register >> 3) << 2 | x << 1 | b);
        self.code.extend(opcode);
        self.operands(register, source, None);
    }

    pub(super) fn load(&mut self, to: Gpr, from: Address) {
        self.general(&[0x8b], to, Source::Memory(from));
    }

    pub(super) fn add(&mut self, to: Gpr, term: Address) {
        self.general(&[0x03], to, Source::Memory(term));
    }

    pub(super) fn compare(&mut self, register: Gpr, other: Address) {
        self.general(&[0x3b], register, Source::Memory(other));
    }

    pub(super) fn zero(&mut self, register: Gpr) {
        self.general(&[0x33], register, Source::Register(register));
    }

    pub(super) fn add_number(&mut self, to: Gpr, term: usize) {
        self.general(&[0x81], 0, Source::Register(to));
        self.code.extend(word(term as isize));
    }

    pub(super) fn compare_number(&mut self, register: Gpr, other: usize) {
        self.general(&[0x81], 7, Source::Register(register));
        self.code.extend(word(other as isize));
    }

    pub(super) fn prefetch(&mut self, address: Address) {
        self.general(&[0x0f, 0x18], 1, Source::Memory(address));
    }

    /// Jumps back to `target` if the last comparison found its register below the other value.
    pub(super) fn jump_if_below(&mut self, target: usize) {
        self.code.extend([0x0f, 0x82]);
        self.code.extend(word(target as isize - (self.code.len() + 4) as isize));
    }

    pub(super) fn push(&mut self, register: Gpr) {
        self.code.extend([0x40 | register >> 3, 0x50 | register & 7]);
    }

    pub(super) fn pop(&mut self, register: Gpr) {
        self.code.extend([0x40 | register >> 3, 0x58 | register & 7]);
    }

    /// Clears the upper halves of the vector registers, which would slow the caller's code, and returns.
    pub(super) fn leave(&mut self) {
        self.code.extend([0xc5, 0xf8, 0x77, 0xc3]);
    }
}

fn word(value: isize) -> [u8; 4] {
    i32::try_from(value).expect("a loop and its registers are small").to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected bytes are those of the GNU assembler, told to use the same forms.
    #[test]
    fn instructions_have_their_encodings() {
        let encoded = |has_avx512, instruction, lanes| {
            let mut assembler = Assembler { code: Vec::new(), has_avx512 };
            assembler.vector(instruction, lanes);
            assembler.code
        };
        let add =
            |first, second, last| Vector { opcode: VADDPS, first, second, last, immediate: None };
        let memory = Source::Memory(Address { base: 13, index: Some((0, 4)), offset: 64 });
        // vaddps zmm25{k1}{z}, zmm18, zmm27
        let high = add(25, 18, Source::Register(27));
        assert_eq!(encoded(true, high, Lanes::Zeroing(1)), [0x62, 0x01, 0x6c, 0xc1, 0x58, 0xcb]);
        // vaddps zmm1, zmm2, [r13 + rax * 4 + 64]
        let expected = [0x62, 0xd1, 0x6c, 0x48, 0x58, 0x8c, 0x85, 64, 0, 0, 0];
        assert_eq!(encoded(true, add(1, 2, memory), Lanes::All), expected);
        // vaddps ymm9, ymm10, [r13 + rax * 4 + 64]
        let expected = [0xc4, 0x41, 0x2c, 0x58, 0x8c, 0x85, 64, 0, 0, 0];
        assert_eq!(encoded(false, add(9, 10, memory), Lanes::All), expected);
    }
}
