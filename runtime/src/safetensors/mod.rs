//! Reading and writing `.safetensors` files.
//!
//! A file is the length of its header in 8 bytes, the header in JSON, and then each tensor's elements in
//! row-major order. A large model is several such files, its shards, and an index that names them.

mod formats;
mod index;
mod reader;
mod shard;
mod writer;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

pub use reader::Reader;
use safetensors::Dtype as FileDType;

use crate::dtype::DType;
use crate::error::{Cause, Error, Result};
use crate::tensor::Tensor;

/// The limit that the format sets on the size of a header.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// Each dtype with its name in the format, which has no `complex128`.
const DTYPES: [(DType, FileDType); 11] = [
    (DType::Bool, FileDType::BOOL),
    (DType::U8, FileDType::U8),
    (DType::I8, FileDType::I8),
    (DType::I16, FileDType::I16),
    (DType::I32, FileDType::I32),
    (DType::I64, FileDType::I64),
    (DType::F16, FileDType::F16),
    (DType::BF16, FileDType::BF16),
    (DType::F32, FileDType::F32),
    (DType::F64, FileDType::F64),
    (DType::C64, FileDType::C64),
];

/// Reads every tensor of a file, or of the shards of an index such as `model.safetensors.index.json`, each
/// straight into its own memory. A [`Reader`] reads single ones, and the metadata.
pub fn load(path: impl AsRef<Path>) -> Result<BTreeMap<String, Tensor>> {
    Reader::open(path)?.tensors()
}

/// Writes dense tensors of any strides and places to a file, which is [replaced](crate::atomic_file::write)
/// whole or not at all.
///
/// Saving needs only a few megabytes of memory. The file has all tensors as they were at one moment, so a thread that
/// writes one of them waits meanwhile. The format holds neither `complex128` nor a LoD, so a tensor with either is an
/// error.
pub fn save<'a>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
) -> Result<()> {
    save_with_metadata(path, tensors, &BTreeMap::new())
}

/// As [`save`], with text for the file's `__metadata__`, which [`Reader::metadata`] reads.
pub fn save_with_metadata<'a>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
    metadata: &BTreeMap<String, String>,
) -> Result<()> {
    let path = path.as_ref();
    let tensors = tensors.into_iter().map(|(name, tensor)| (name.as_ref().to_owned(), tensor));
    writer::write(path, tensors, metadata).map_err(in_file(path))
}

fn in_file(path: &Path) -> impl Fn(io::Error) -> Error {
    |source| Cause::File { path: path.to_owned(), source }.into()
}

fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message.into())
}

fn invalid_tensor(name: &str, cause: impl std::fmt::Display) -> io::Error {
    invalid(format!("tensor `{name}`: {cause}"))
}
