//! A weight format with the kernels that its function was compiled into, and the list of all formats in the program.

use std::fmt;
use std::ops::Range;
use std::sync::OnceLock;

use opwright::cpu::simd::WINDOW;
use opwright::generated::linkme::{self, distributed_slice};
use opwright::{Error, Result};

use super::block::{Block, Plain, Value};
use super::floats;
use super::integers::{IntegerKernels, Integers};
use super::panels::{MOST_BYTES, MOST_ELEMENTS, Strip};
use super::trace::Decoding;

/// Every format that any crate of the program defines, as the linker gathers them.
#[distributed_slice]
#[linkme(crate = linkme)]
pub static FORMATS: [&'static Format];

/// A decoding function, as `#[weight_format]` presents it.
pub trait Decodes {
    /// The elements of a block.
    const ELEMENTS: usize;
    /// The bytes of a block.
    const BYTES: usize;

    /// The element at `index` of `block`.
    fn decode<B: Block>(block: B, index: usize) -> Value<B>;
}

/// Multiplies one row with a strip of a weight.
type Dot = fn(&Strip<'_>, &[f32], &mut [f32]);

/// A way to store weights: each row is cut into blocks of a fixed number of elements, and each block takes a fixed number
/// of bytes.
pub struct Format {
    name: &'static str,
    elements: usize,
    bytes: usize,
    plain: fn(&[u8], usize) -> f32,
    trace: fn() -> Decoding,
    /// The traced function, once it is known to read only its block.
    decoding: OnceLock<Decoding>,
    pub(crate) decode: fn(&Strip<'_>, Range<usize>, &mut [f32]),
    pub(crate) dot: Option<Dot>,
    pub(crate) integers: Option<IntegerKernels>,
}

impl Format {
    #[doc(hidden)]
    pub const fn new<F: Decodes>(name: &'static str) -> Self {
        let mut format = Self::decoded_by::<F>(name);
        format.dot = Some(floats::dot::<F>);
        format
    }

    /// Such a format multiplies one row in floats too seldom to be worth a kernel for that.
    #[doc(hidden)]
    pub const fn with_integers<F: Decodes, I: Integers>(name: &'static str) -> Self {
        let mut format = Self::decoded_by::<F>(name);
        format.integers = Some(IntegerKernels::of::<F, I>());
        format
    }

    const fn decoded_by<F: Decodes>(name: &'static str) -> Self {
        assert!(0 < F::ELEMENTS && F::ELEMENTS <= MOST_ELEMENTS, "a block has 1 to 256 elements");
        assert!(
            WINDOW <= F::BYTES && F::BYTES <= MOST_BYTES,
            "a block has 16 to 512 bytes; describe several smaller ones as one"
        );
        Self {
            name,
            elements: F::ELEMENTS,
            bytes: F::BYTES,
            plain: |block, index| F::decode(Plain(block), index).1,
            trace: Decoding::of::<F>,
            decoding: OnceLock::new(),
            decode: floats::decode::<F>,
            dot: None,
            integers: None,
        }
    }

    /// The format of this name, in any case. It is an error if the program has none or two, or if that format reads past
    /// the end of its block.
    pub fn named(name: &str) -> Result<&'static Self> {
        let mut found = FORMATS.iter().filter(|format| format.name.eq_ignore_ascii_case(name));
        match (found.next(), found.next()) {
            (Some(format), None) => format.decoding().map(|_| *format),
            (Some(_), Some(_)) => Err(Error::invalid(format!("two formats are named `{name}`"))),
            (None, _) => {
                let names: Vec<_> = Self::all().map(Self::name).collect();
                let (name, names) = (name.escape_debug(), names.join(", "));
                Err(Error::invalid(format!(
                    "there is no format `{name}`; this program has {names}"
                )))
            }
        }
    }

    /// The formats of all the program's crates, in the order of their names.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        let mut all = FORMATS.to_vec();
        all.sort_by_key(|format| format.name);
        all.into_iter()
    }

    /// The name of the decoding function.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// How many elements a block has.
    pub fn block_elements(&self) -> usize {
        self.elements
    }

    /// How many bytes a block takes.
    pub fn block_bytes(&self) -> usize {
        self.bytes
    }

    /// How many elements a row of so many `bytes` has. It is an error if those are not whole blocks.
    pub fn elements_in(&self, bytes: usize) -> Result<usize> {
        let Self { name, bytes: block, .. } = self;
        let elements = (bytes / block).checked_mul(self.elements);
        elements.filter(|_| bytes.is_multiple_of(*block)).ok_or_else(|| {
            Error::invalid(format!(
                "a row of {bytes} bytes is not whole blocks of {name}, which have {block}"
            ))
        })
    }

    /// The elements of the blocks in `bytes`, by a plain call of the function for each.
    pub(crate) fn decode_plainly<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = f32> + 'a {
        let blocks = bytes.chunks_exact(self.bytes);
        blocks.flat_map(|block| (0..self.elements).map(|index| (self.plain)(block, index)))
    }

    pub(crate) fn decoding(&self) -> Result<&Decoding> {
        if let Some(decoding) = self.decoding.get() {
            return Ok(decoding);
        }
        let (decoding, Self { name, bytes, .. }) = ((self.trace)(), self);
        let of_integers = self.integers.as_ref().and_then(|it| (it.trace)().last_byte());
        match decoding.last_byte().max(of_integers).filter(|last| last >= bytes) {
            Some(last) => Err(Error::faulty(format!(
                "the format `{name}` reads byte {last}, but its blocks have {bytes} bytes"
            ))),
            None => Ok(self.decoding.get_or_init(|| decoding)),
        }
    }
}

impl PartialEq for Format {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Format {}

impl fmt::Debug for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Format({}: {} elements in {} bytes)", self.name, self.elements, self.bytes)
    }
}
