//! Native loops: several steps on `f32` as one loop of machine code, which keeps their values in the CPU's registers.
//!
//! A loop for each step moves every value through the cache, and takes two to four times as long. Gradients and fused
//! kernels exist only at run time, so the code is made then. That needs AVX2 or AVX-512, and executable memory.
#![expect(unsafe_code, reason = "the loops are machine code")]

mod body;
mod emit;
mod group;
mod registers;
mod x86;

use memmap2::{Mmap, MmapMut};

use super::loops::LANES;
use crate::cpu::simd::InstructionSet;
use crate::dtype::DType;
use body::Op;
use emit::{ALIGNMENTS, POINTERS};
pub(super) use group::{Draft, Target, group};

/// How many vectors a loop takes at a time. Each has accumulators of its own, so that a sum keeps up with the cache.
/// The number is the same for every body, since it decides the order of the additions.
const WAYS: usize = 4;

/// The vectors of an instruction set, and how a loop uses them.
#[derive(Clone, Copy)]
struct Vectors {
    lanes: usize,
    registers: usize,
    /// How many vectors go through each operation together, which gives the CPU work while one waits. They fill at least
    /// a cache line, since a store past the cache is several times as slow unless those of a line follow each other.
    abreast: usize,
    /// With a longer chain of operations, the CPU cannot look far enough ahead to overlap it with the next vectors'.
    longest_chain: usize,
}

impl Vectors {
    /// The ways to use an instruction set, the best first. Each needs fewer registers than the one before.
    fn choices(has_avx512: bool) -> &'static [Self] {
        const AVX512: Vectors = Vectors { lanes: 16, registers: 32, abreast: 1, longest_chain: 24 };
        match has_avx512 {
            true => &[
                Self { abreast: WAYS, longest_chain: 64, ..AVX512 },
                Self { abreast: 2, longest_chain: 32, ..AVX512 },
                AVX512,
            ],
            false => &[Self { lanes: 8, registers: 16, abreast: 2, longest_chain: 20 }],
        }
    }

    /// How many of those vectors compute `op`, each into a register of its own. They share a constant or a scalar.
    fn copies(self, op: Op) -> usize {
        if op.is_invariant() { 1 } else { self.abreast }
    }
}

/// Memory with an element for each lane of a loop.
#[derive(Clone, Copy)]
struct Stream {
    dtype: DType,
    kind: StreamKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum StreamKind {
    /// It is read, up to a whole vector past the end of each line.
    Read,
    /// It may be read and written, as far as that.
    Written,
    /// It is written, and only its lines are. If it `is_large`, it is `f32`, and where aligned is written past the cache.
    Output { is_large: bool },
    /// It is only prefetched, so it need not exist. The loop takes one of so many shares of each line.
    Prefetched { shares: usize },
}

impl Stream {
    /// The bytes that the loop moves on by for each element.
    #[inline(always)]
    fn element_size(self) -> usize {
        match self.kind {
            StreamKind::Prefetched { shares } => (self.dtype.size() / shares).clamp(1, 8),
            _ => self.dtype.size(),
        }
    }
}

/// A value in the registers' memory that is the same for a whole line.
#[derive(Clone, Copy)]
struct Scalar {
    offset: usize,
    dtype: DType,
    /// Whether each line has its own, one after the other.
    is_by_line: bool,
}

/// What a loop reads of its call: the number of lines, and each stream's first address and bytes between lines.
#[repr(C)]
struct Frame {
    lines: usize,
    streams: [[usize; 2]; POINTERS.len()],
}

/// One loop, for each length that its lines can have.
pub(super) struct Loop {
    streams: Vec<Stream>,
    /// Where each stream is.
    pub(super) targets: Vec<Target>,
    /// How far the scalars reach into the registers' memory for one line, and at most how much further for each other.
    scalars_reach: Vec<[usize; 2]>,
    /// Each length, and where its functions start in the code: one for each alignment of the large outputs.
    entries: [(usize, [usize; ALIGNMENTS.len()]); 2],
}

/// The machine code of some loops.
pub(super) struct Loops {
    code: Mmap,
    pub(super) all: Vec<Loop>,
}

/// The memory of one stream in a call, from its first line on.
pub(super) struct Lines {
    pub(super) start: *const u8,
    pub(super) len: usize,
    /// The bytes from one line to the next.
    pub(super) step: usize,
}

/// Whether this CPU has native loops, and if so whether they use AVX-512.
pub(super) fn has_avx512() -> Option<bool> {
    match InstructionSet::current() {
        InstructionSet::Portable => None,
        set => Some(set == InstructionSet::Avx512),
    }
}

impl Loops {
    /// Assembles the loops. It gives `None` if the system refuses executable memory.
    pub(super) fn new(drafts: Vec<Draft>, registers: &[super::code::Register]) -> Option<Self> {
        let mut assembler = x86::Assembler { code: Vec::new(), has_avx512: has_avx512()? };
        let all =
            drafts.into_iter().map(|draft| draft.assemble(&mut assembler, registers)).collect();
        let mut code = MmapMut::map_anon(assembler.code.len()).ok()?;
        code.copy_from_slice(&assembler.code);
        Some(Self { code: code.make_exec().ok()?, all })
    }

    /// Runs loop number `index` on `lines` lines of `len` elements. `stream` gives the memory of each of its targets.
    ///
    /// # Safety
    /// The range that `stream` gives for a target is valid to read, and for one that the loop writes, no other thread
    /// touches the elements of its lines. `memory` is valid to read and to write for `memory_len` bytes.
    /// After a loop that writes a large output, this thread runs a store fence before anything touches its elements.
    #[inline(always)]
    pub(super) unsafe fn run(
        &self,
        index: usize,
        [lines, len]: [usize; 2],
        (memory, memory_len): (*mut u8, usize),
        mut stream: impl FnMut(Target) -> Lines,
    ) {
        let it = &self.all[index];
        let (known, entries) = it.entries[usize::from(len != it.entries[0].0)];
        assert!(lines > 0 && len == known, "a loop runs on the lines that it was made for");
        let fits = |&[reach, step]: &[usize; 2]| reach + (lines - 1) * step <= memory_len;
        assert!(it.scalars_reach.iter().all(fits), "the scalars lie among the registers");
        let mut frame = Frame { lines, streams: [[0; 2]; POINTERS.len()] };
        let mut address_bits = 0;
        for ((own, &target), slot) in it.streams.iter().zip(&it.targets).zip(&mut frame.streams) {
            let Lines { start, len: room, step } = stream(target);
            let reach = match own.kind {
                StreamKind::Prefetched { .. } => 0,
                StreamKind::Output { .. } => (lines - 1) * step + len * own.dtype.size(),
                _ => (lines - 1) * step + len.next_multiple_of(LANES) * own.dtype.size(),
            };
            assert!(reach <= room, "a stream has all the lines");
            if own.kind == (StreamKind::Output { is_large: true }) {
                address_bits |= start.addr() | step;
            }
            *slot = [start.expose_provenance(), step];
        }
        let alignment = ALIGNMENTS.iter().rposition(|&it| address_bits & (it - 1) == 0);
        let entry = entries[alignment.unwrap_or(0)];
        #[cfg(target_arch = "x86_64")]
        // SAFETY: `entry` starts a function with this signature, for the instruction set that this CPU has. It touches
        // only the scalars and the streams' lines, which were checked above to lie in what the caller vouches for.
        unsafe {
            let function: unsafe extern "sysv64" fn(&Frame, *mut u8) =
                std::mem::transmute(self.code[entry..].as_ptr());
            function(&frame, memory);
        }
        let _ = (entry, memory, frame, &self.code);
    }
}
