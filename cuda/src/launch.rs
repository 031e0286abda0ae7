//! Launching CUDA C. A function is compiled once for each list of parameter types, when it first runs with those.
#![expect(unsafe_code, reason = "the driver takes a kernel's parameters untyped")]

use std::collections::BTreeMap;
use std::ffi::CString;
use std::ptr;

use opwright_runtime::math::Step;
use opwright_runtime::{Error, Result};
use parking_lot::RwLock;

use crate::arguments::{CType, Parameters};
use crate::driver::{Context, Function, Shape, Stream};
use crate::recording::note_launch;
use crate::source::{entry, entry_name};
use crate::{Source, cache, elementwise};

/// The shape of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    /// The number of blocks on each axis: `gridDim`. If any is 0, nothing runs.
    pub blocks: [usize; 3],
    /// The number of a block's threads on each axis: `blockDim`.
    pub threads: [usize; 3],
    /// The size of the memory that `dynamic_shared<T>()` gives each block. This and the kernel's own `__shared__`
    /// arrays may come to 48 KiB.
    pub shared_bytes: usize,
}

impl Grid {
    /// The threads in a block of [`Grid::per_element`].
    pub const THREADS: usize = 256;

    /// A grid of one axis, with `blocks` blocks of `threads` threads each.
    pub const fn new(blocks: usize, threads: usize) -> Self {
        Self { blocks: [blocks, 1, 1], threads: [threads, 1, 1], shared_bytes: 0 }
    }

    /// A grid with at least `count` threads. In C, `thread_index()` numbers them.
    pub const fn per_element(count: usize) -> Self {
        Self::new(count.div_ceil(Self::THREADS), Self::THREADS)
    }

    /// A grid with a block for each of `rows`, and a thread for every few of a row's `len` elements.
    pub fn per_row(rows: usize, len: usize) -> Self {
        Self::new(rows, (len / 4).next_power_of_two().clamp(32, 512))
    }

    /// Checks the grid against the limits that all GPUs of CUDA 13 share.
    pub(crate) fn checked(self) -> Result<Shape> {
        let is_within = |sizes: [usize; 3], most: [usize; 3]| {
            (0..3).all(|axis| (1..=most[axis]).contains(&sizes[axis]))
        };
        let is_valid = is_within(self.blocks, [i32::MAX as usize, 65_535, 65_535])
            && is_within(self.threads, [1024, 1024, 64])
            && self.threads.iter().product::<usize>() <= 1024
            && self.shared_bytes <= 48 << 10;
        if !is_valid {
            return Err(Error::invalid(format!("a GPU cannot launch {self:?}")));
        }
        let [blocks, threads] =
            [self.blocks, self.threads].map(|sizes| sizes.map(|size| size as u32));
        Ok(Shape { blocks, threads, shared_bytes: self.shared_bytes as u32 })
    }
}

/// The code that a kernel is compiled from.
#[derive(Clone, Copy)]
pub(crate) enum Code<'a> {
    /// The function of this name in a source.
    Function(&'static Source, &'static str),
    /// The steps of a formula, and the numbers of the steps that are its outputs.
    Formula(&'a [Step], &'a [usize]),
    /// A function that the back end has printed, for blocks of at most so many threads.
    Printed { text: &'a str, function: &'static str, threads: usize },
}

/// A [`Code`] in a form that is cheap to compare: a source goes by its address.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key<'a> {
    Function(usize, &'static str),
    Formula(&'a [Step], &'a [usize]),
    Printed(&'a str),
}

impl<'a> Code<'a> {
    fn key(self) -> Key<'a> {
        match self {
            Self::Function(source, name) => Key::Function(ptr::from_ref(source).addr(), name),
            Self::Formula(steps, outputs) => Key::Formula(steps, outputs),
            Self::Printed { text, .. } => Key::Printed(text),
        }
    }

    fn leak(self) -> Code<'static> {
        match self {
            Self::Function(source, name) => Code::Function(source, name),
            Self::Formula(steps, outputs) => {
                Code::Formula(steps.to_vec().leak(), outputs.to_vec().leak())
            }
            Self::Printed { text, function, threads } => {
                Code::Printed { text: text.to_owned().leak(), function, threads }
            }
        }
    }

    fn compile(self, context: &Context, types: &[CType]) -> Result<Function> {
        let (name, text, threads) = match self {
            Self::Function(source, name) => (name, source.text(), None),
            Self::Formula(steps, outputs) => {
                (elementwise::FUNCTION, elementwise::source(steps, outputs, types), None)
            }
            Self::Printed { text, function, threads } => (function, text.to_owned(), Some(threads)),
        };
        let cubin = cache::cubin(&(text + &entry(name, types, threads)), context.architecture)?;
        let name = CString::new(entry_name(name)).expect("it is letters, digits and underscores");
        context.load(&cubin, &name)
    }
}

/// A function that a GPU has loaded, with the types of its parameters. It is never unloaded.
pub(crate) struct Kernel {
    pub(crate) function: Function,
    types: &'static [CType],
}

impl Kernel {
    pub(crate) fn launch(
        &'static self,
        stream: &Stream,
        shape: Shape,
        parameters: &mut Parameters,
    ) -> Result<()> {
        if parameters.types() != self.types {
            let cause = "a kernel is launched with other types than it was compiled for";
            return Err(Error::faulty(cause));
        }
        // SAFETY: the entry point was written from `self.types`, which are the types of these parameters.
        unsafe { stream.launch(&self.function, shape, &mut parameters.pointers()) }?;
        note_launch(stream, self, shape, parameters)
    }
}

/// The kernels that one GPU has loaded, by their code and the types of their parameters.
#[derive(Default)]
pub(crate) struct Kernels(RwLock<BTreeMap<(Key<'static>, &'static [CType]), &'static Kernel>>);

impl Kernels {
    /// Queues `code` on `grid`, and first compiles it if it has not yet run with parameters of these types.
    pub(crate) fn launch(
        &self,
        stream: &Stream,
        code: Code<'_>,
        grid: Grid,
        parameters: &mut Parameters,
    ) -> Result<()> {
        if grid.blocks.contains(&0) {
            return Ok(());
        }
        let shape = grid.checked()?;
        self.get(stream.context, code, parameters.types())?.launch(stream, shape, parameters)
    }

    /// Finds the kernel, or else compiles and loads it.
    pub(crate) fn get(
        &self,
        context: &Context,
        code: Code<'_>,
        types: &[CType],
    ) -> Result<&'static Kernel> {
        if let Some(kernel) = self.0.read().get(&(code.key(), types)) {
            return Ok(kernel);
        }
        // No lock is held while compiling. At worst, two threads compile the same code.
        let (function, types) = (code.compile(context, types)?, &*types.to_vec().leak());
        let new = || &*Box::leak(Box::new(Kernel { function, types }));
        Ok(self.0.write().entry((code.leak().key(), types)).or_insert_with(new))
    }
}
