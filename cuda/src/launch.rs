//! Running a function of CUDA C, which is compiled when it is first run with these types.
#![expect(unsafe_code, reason = "the driver takes a kernel's parameters untyped")]

use std::collections::HashMap;
use std::ffi::CString;

use opwright_runtime::math::Step;
use opwright_runtime::{Error, Result};
use parking_lot::RwLock;
use smallvec::SmallVec;

use crate::arguments::{CType, Parameter};
use crate::driver::{Function, Shape, Stream};
use crate::recording::note_launch;
use crate::source::{entry, entry_name};
use crate::{Source, cache, elementwise};

/// The shape of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    /// `gridDim`. With a 0 in it, nothing runs.
    pub blocks: [usize; 3],
    /// `blockDim`.
    pub threads: [usize; 3],
    /// The size of what `dynamic_shared<T>()` gives each block. With the kernel's own `__shared__` arrays,
    /// at most 48 KiB.
    pub shared_bytes: usize,
}

impl Grid {
    /// The threads in a block of [`Grid::per_element`].
    pub const THREADS: usize = 256;

    /// Blocks and threads on one axis.
    pub const fn new(blocks: usize, threads: usize) -> Self {
        Self { blocks: [blocks, 1, 1], threads: [threads, 1, 1], shared_bytes: 0 }
    }

    /// At least `count` threads. In C, `thread_index()` numbers them.
    pub const fn per_element(count: usize) -> Self {
        Self::new(count.div_ceil(Self::THREADS), Self::THREADS)
    }

    /// The limits are those of every GPU that CUDA 13 supports.
    fn checked(self) -> Result<Shape> {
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

/// The code that a launch runs.
#[derive(Clone, Debug)]
pub(crate) enum Code<'a> {
    Function(&'static Source, &'static str),
    /// The steps of a formula, and those that are its outputs.
    Formula(&'a [Step], &'a [usize]),
}

#[derive(PartialEq, Eq, Hash)]
#[expect(clippy::large_enum_variant, reason = "a box would cost each launch an allocation")]
enum Key {
    Function(usize, &'static str),
    Formula(SmallVec<[Step; 8]>, SmallVec<[usize; 2]>),
}

type Types = SmallVec<[CType; 16]>;

/// All that a launch was made with.
#[derive(Clone)]
pub(crate) struct Launched {
    pub(crate) function: &'static Function,
    pub(crate) shape: Shape,
    pub(crate) parameters: Vec<Parameter>,
}

/// What one GPU has loaded.
#[derive(Default)]
pub(crate) struct Functions(RwLock<HashMap<(Key, Types), &'static Function>>);

impl Functions {
    pub(crate) fn launch(
        &self,
        stream: &Stream,
        code: &Code<'_>,
        grid: Grid,
        parameters: &mut [Parameter],
    ) -> Result<()> {
        if grid.blocks.contains(&0) {
            return Ok(());
        }
        let shape = grid.checked()?;
        let function =
            self.function(stream, code, parameters.iter().map(|parameter| parameter.ty).collect())?;
        // SAFETY: the entry point was written from the types of these parameters.
        unsafe { stream.launch(function, shape, &mut Parameter::pointers(parameters)) }?;
        note_launch(
            stream,
            || Launched { function, shape, parameters: parameters.to_vec() },
            parameters,
        )
    }

    fn function(
        &self,
        stream: &Stream,
        code: &Code<'_>,
        types: Types,
    ) -> Result<&'static Function> {
        let key = match *code {
            Code::Function(source, name) => Key::Function(std::ptr::from_ref(source).addr(), name),
            Code::Formula(steps, outputs) => Key::Formula(steps.into(), outputs.into()),
        };
        let key = (key, types);
        if let Some(function) = self.0.read().get(&key) {
            return Ok(function);
        }
        // No lock is held meanwhile. At worst, two threads compile the same.
        let types = &key.1;
        let (name, text) = match *code {
            Code::Function(source, name) => (name, source.with_entry(name, types)),
            Code::Formula(steps, outputs) => (
                elementwise::FUNCTION,
                elementwise::source(steps, outputs, types) + &entry(elementwise::FUNCTION, types),
            ),
        };
        let name = CString::new(entry_name(name)).expect("it is letters, digits and underscores");
        let function =
            stream.context.load(&cache::cubin(&text, stream.context.architecture)?, &name)?;
        Ok(self.0.write().entry(key).or_insert_with(|| Box::leak(Box::new(function))))
    }
}
