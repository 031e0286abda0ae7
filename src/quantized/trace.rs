//! A decoding function called on symbols, which writes down its arithmetic for a GPU to compile.

use std::cell::RefCell;
use std::collections::HashMap;

use super::block::Machine;
pub(crate) use super::block::{Arithmetic, Bitwise};
use super::format::Decodes;
use super::integers::Integers;

/// All that a format computes for one block. What several elements share, such as their scale, is there once.
#[derive(Debug, Default)]
pub(crate) struct Decoding {
    /// Each step names earlier ones by their indices.
    pub(crate) steps: Vec<Step>,
    /// The step that gives each element.
    #[cfg_attr(
        not(feature = "cuda"),
        allow(dead_code, reason = "only CUDA's source is written from the steps")
    )]
    pub(crate) elements: Vec<usize>,
    pub(crate) tables: Vec<&'static [f32]>,
}

/// Each variant is the method of [`Machine`] with that name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Step {
    Read {
        at: usize,
        len: usize,
    },
    Int(i32),
    /// The bits of the float.
    Float(u32),
    Ints(Arithmetic, usize, usize),
    Bits(Bitwise, usize, usize),
    ShiftLeft(usize, u32),
    ShiftRight(usize, u32),
    Floats(Arithmetic, usize, usize),
    Divide(usize, usize),
    Convert(usize),
    Reinterpret(usize),
    WidenHalf(usize),
    Entry {
        table: usize,
        index: usize,
    },
}

impl Decoding {
    pub(super) fn of<F: Decodes>() -> Self {
        let trace = RefCell::default();
        let elements = (0..F::ELEMENTS).map(|index| F::decode(Tracer(&trace), index).1).collect();
        Self { elements, ..trace.into_inner().decoding }
    }

    /// The steps of the integer form of a block, which serve only to check what it reads.
    pub(super) fn of_integers<F: Decodes, I: Integers>() -> Self {
        let trace = RefCell::default();
        (0..F::ELEMENTS / 4).for_each(|word| _ = I::codes(Tracer(&trace), word));
        for group in 0..F::ELEMENTS / I::GROUP {
            let _ = (I::scale(Tracer(&trace), group), I::minimum(Tracer(&trace), group));
        }
        trace.into_inner().decoding
    }

    /// The number of the last byte that any step reads.
    pub(super) fn last_byte(&self) -> Option<usize> {
        let last = |step: &Step| match *step {
            Step::Read { at, len } => Some(at.saturating_add(len - 1)),
            _ => None,
        };
        self.steps.iter().filter_map(last).max()
    }
}

#[derive(Default)]
struct Trace {
    decoding: Decoding,
    indices: HashMap<Step, usize>,
}

#[derive(Clone, Copy)]
struct Tracer<'a>(&'a RefCell<Trace>);

impl Tracer<'_> {
    #[inline(never)]
    fn push(self, step: Step) -> usize {
        let Trace { decoding: Decoding { steps, .. }, indices } = &mut *self.0.borrow_mut();
        *indices.entry(step).or_insert_with(|| {
            steps.push(step);
            steps.len() - 1
        })
    }

    fn table(self, table: &'static [f32]) -> usize {
        let tables = &mut self.0.borrow_mut().decoding.tables;
        let bits = bytemuck::cast_slice::<f32, u32>;
        tables.iter().position(|known| bits(known) == bits(table)).unwrap_or_else(|| {
            tables.push(table);
            tables.len() - 1
        })
    }
}

impl Machine for Tracer<'_> {
    type Int = usize;
    type Float = usize;

    fn read(self, at: usize, len: usize) -> usize {
        self.push(Step::Read { at, len })
    }

    fn int(self, value: i32) -> usize {
        self.push(Step::Int(value))
    }

    fn float(self, value: f32) -> usize {
        self.push(Step::Float(value.to_bits()))
    }

    fn ints(self, operator: Arithmetic, a: usize, b: usize) -> usize {
        self.push(Step::Ints(operator, a, b))
    }

    fn bits(self, operator: Bitwise, a: usize, b: usize) -> usize {
        self.push(Step::Bits(operator, a, b))
    }

    fn shift_left(self, a: usize, count: u32) -> usize {
        self.push(Step::ShiftLeft(a, count))
    }

    fn shift_right(self, a: usize, count: u32) -> usize {
        self.push(Step::ShiftRight(a, count))
    }

    fn floats(self, operator: Arithmetic, a: usize, b: usize) -> usize {
        self.push(Step::Floats(operator, a, b))
    }

    fn divide(self, a: usize, b: usize) -> usize {
        self.push(Step::Divide(a, b))
    }

    fn convert(self, a: usize) -> usize {
        self.push(Step::Convert(a))
    }

    fn reinterpret(self, a: usize) -> usize {
        self.push(Step::Reinterpret(a))
    }

    fn widen_half(self, a: usize) -> usize {
        self.push(Step::WidenHalf(a))
    }

    fn entry<const N: usize>(self, table: &'static [f32; N], index: usize) -> usize {
        self.push(Step::Entry { table: self.table(table), index })
    }
}
