//! Reading and writing `.safetensors` files.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use safetensors::Dtype as FileDType;
use safetensors::tensor::Metadata;

use crate::dtype::DType;
use crate::error::{Cause, Error, Result};
use crate::meta::Meta;
use crate::place::Place;
use crate::shape::Layout;
use crate::tensor::{Buffer, Tensor};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// The format has no `complex128`.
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

/// Reads every tensor of a file, each straight into its own memory.
pub fn load(path: impl AsRef<Path>) -> Result<BTreeMap<String, Tensor>> {
    let path = path.as_ref();
    read(path).map_err(|source| file_error(path, source))
}

/// Writes dense tensors of any strides and places to a file, which is replaced whole or not at all.
///
/// The format holds neither `complex128` nor a LoD, so a tensor with either is an error.
pub fn save<'a>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
) -> Result<()> {
    let path = path.as_ref();
    let tensors = tensors.into_iter().map(|(name, tensor)| (name.as_ref().to_owned(), tensor));
    write(path, tensors).map_err(|source| file_error(path, source))
}

fn file_error(path: &Path, source: io::Error) -> Error {
    Cause::File { path: path.to_owned(), source }.into()
}

fn invalid(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}

fn read(path: &Path) -> io::Result<BTreeMap<String, Tensor>> {
    let file = File::open(path)?;
    let file_len = file.metadata()?.len();
    let mut file = BufReader::new(file);
    let header = read_header(&mut file, file_len)?;

    let mut tensors = BTreeMap::new();
    for name in header.offset_keys() {
        let refuse = |cause: &dyn std::fmt::Display| invalid(format!("tensor `{name}`: {cause}"));
        let info = header.info(&name).expect("the name is from this header");
        let dtype = DTYPES.iter().find(|(_, stored)| *stored == info.dtype);
        let &(dtype, _) =
            dtype.ok_or_else(|| refuse(&format_args!("dtype {} is not supported", info.dtype)))?;
        let buffer =
            Meta::new(&info.shape, dtype).and_then(|meta| Buffer::new(meta, Layout::RowMajor));
        let mut buffer = buffer.map_err(|error| refuse(&error))?;
        file.read_exact(buffer.bytes_mut())?;
        tensors.insert(name, buffer.into_tensor());
    }
    Ok(tensors)
}

/// Checks the header against the file's length, so that a damaged one cannot claim much memory.
fn read_header(file: &mut impl Read, file_len: u64) -> io::Result<Metadata> {
    let mut prefix = [0; 8];
    let after_prefix = file_len
        .checked_sub(8)
        .ok_or_else(|| invalid("too short for a safetensors file".into()))?;
    file.read_exact(&mut prefix)?;
    let header_len = u64::from_le_bytes(prefix);
    if header_len > after_prefix.min(MAX_HEADER_BYTES) {
        return Err(invalid(format!(
            "not a safetensors file: its header would be {header_len} bytes"
        )));
    }
    let header: Metadata = serde_json::from_reader(file.take(header_len))
        .map_err(|error| invalid(format!("bad safetensors header: {error}")))?;
    let (expected, found) = (header.data_len() as u64, after_prefix - header_len);
    if expected != found {
        return Err(invalid(format!(
            "the header describes {expected} bytes of data, but the file has {found}"
        )));
    }
    Ok(header)
}

fn write<'a>(path: &Path, tensors: impl Iterator<Item = (String, &'a Tensor)>) -> io::Result<()> {
    let mut entries = BTreeMap::new();
    for (name, tensor) in tensors {
        let entry =
            Entry::new(tensor).map_err(|error| invalid(format!("tensor `{name}`: {error}")))?;
        if name == "__metadata__" || entries.contains_key(&name) {
            return Err(invalid(format!("the name `{name}` is taken")));
        }
        entries.insert(name, entry);
    }
    // The library does not wait for the disk, so a power cut could leave the name on a file without its data.
    let staged = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?.into_temp_path();
    safetensors::serialize_to_file(entries, None, &staged).map_err(|error| match error {
        safetensors::SafeTensorError::IoError(error) => error,
        other => io::Error::other(other),
    })?;
    File::open(&staged)?.sync_all()?;
    Ok(staged.persist(path)?)
}

/// A contiguous, readable tensor on the CPU, of a dtype that the format has.
struct Entry {
    tensor: Tensor,
    dtype: FileDType,
}

impl Entry {
    fn new(tensor: &Tensor) -> Result<Self> {
        let dtype = DTYPES.iter().find(|(dtype, _)| *dtype == tensor.dtype());
        let &(_, dtype) = dtype
            .ok_or_else(|| Error::invalid(format!("safetensors has no {}", tensor.dtype())))?;
        if tensor.lod().rows().is_some() {
            return Err(Error::invalid("safetensors cannot hold its LoD"));
        }
        tensor.readable()?;
        Ok(Self { tensor: tensor.to(Place::Cpu)?.contiguous()?, dtype })
    }
}

impl safetensors::View for Entry {
    fn dtype(&self) -> FileDType {
        self.dtype
    }

    fn shape(&self) -> &[usize] {
        self.tensor.dims()
    }

    fn data(&self) -> Cow<'_, [u8]> {
        self.tensor.read(|view| Ok(view.bytes.to_vec())).expect("`new` found it readable").into()
    }

    fn data_len(&self) -> usize {
        self.tensor.meta().byte_size()
    }
}
