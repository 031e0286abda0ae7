//! Reads one `.safetensors` file, which may be one shard of a model: its header, and the bytes of each tensor.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use safetensors::tensor::{Metadata as Header, TensorInfo};

use super::{DTYPES, MAX_HEADER_BYTES, formats, in_file, invalid, invalid_tensor};
use crate::atomic_file::not_a_file;
use crate::dtype::DType;
use crate::error::Result;
use crate::memory::MappedFile;
use crate::meta::Meta;
use crate::shape::Layout;
use crate::tensor::{Buffer, Tensor};

/// The size of the field at the start of a file that holds the length of its JSON header.
const LENGTH_BYTES: usize = size_of::<u64>();
/// This much of a file's start is enough to tell its format.
const SIGNATURE_BYTES: u64 = 64;

pub(super) struct Shard {
    pub(super) path: PathBuf,
    pub(super) header: Header,
    contents: Contents,
    data_start: u64,
}

/// The file stays open or mapped, so that all tensors come from one file even if another replaces it.
enum Contents {
    Open(Mutex<File>),
    Mapped(MappedFile),
}

/// How a tensor gets its elements.
#[derive(Clone, Copy)]
pub(super) enum Loading {
    Read,
    Map,
}

impl Shard {
    pub(super) fn open(path: &Path, loading: Loading) -> Result<Self> {
        let open = || {
            let file = open_regular(path)?;
            let (header, data_start) = read_header(&file)?;
            let contents = match loading {
                Loading::Read => Contents::Open(Mutex::new(file)),
                Loading::Map => Contents::Mapped(MappedFile::new(&file, data_start)?),
            };
            Ok(Self { path: path.to_owned(), header, contents, data_start })
        };
        open().map_err(in_file(path))
    }

    /// Returns the dtype of tensor `name`, which must be in the header. It is an error if opwright lacks that dtype.
    pub(super) fn dtype(&self, name: &str) -> Result<DType> {
        let stored = self.info(name).dtype;
        DTYPES.iter().find(|it| it.1 == stored).map(|it| it.0).ok_or_else(|| {
            let cause = format!(
                "dtype {stored} is not supported; `safetensors::Reader` reads the other tensors by name"
            );
            in_file(&self.path)(invalid_tensor(name, cause))
        })
    }

    /// Reads tensor `name`, which must be in the header.
    pub(super) fn tensor(&self, name: &str) -> Result<Tensor> {
        let (info, dtype) = (self.info(name), self.dtype(name)?);
        let read = || {
            let blame = |error| invalid_tensor(name, error);
            let meta = Meta::new(&info.shape, dtype).map_err(blame)?;
            let start = info.data_offsets.0;
            let file = match &self.contents {
                Contents::Mapped(data) => return Tensor::mapped(data, start, meta).map_err(blame),
                Contents::Open(file) => file,
            };
            let (mut buffer, mut file) =
                (Buffer::new(meta, Layout::RowMajor).map_err(blame)?, file.lock());
            file.seek(SeekFrom::Start(self.data_start + start as u64))?;
            file.read_exact(buffer.bytes_mut())?;
            Ok(buffer.into_tensor())
        };
        read().map_err(in_file(&self.path))
    }

    fn info(&self, name: &str) -> &TensorInfo {
        self.header.info(name).expect("the header has the name")
    }
}

/// Opens a regular file. The file's type is checked first, since opening a pipe waits for a writer.
pub(super) fn open_regular(path: &Path) -> io::Result<File> {
    if fs::metadata(path)?.is_file() { File::open(path) } else { Err(not_a_file()) }
}

/// Returns the header, and the offset at which the data starts. The header is checked against the file's length, so
/// that a damaged one cannot claim much memory.
fn read_header(mut file: &File) -> io::Result<(Header, u64)> {
    let (file_len, header_len) = (file.metadata()?.len(), read_header_len(file)?);
    let data_start = LENGTH_BYTES as u64 + header_len;
    let found = file_len.checked_sub(data_start).ok_or_else(|| {
        invalid(format!("the file is cut short: it ends in its header, after {file_len} bytes"))
    })?;
    file.seek(SeekFrom::Start(LENGTH_BYTES as u64))?;
    let header: Header = serde_json::from_reader(BufReader::new(file.take(header_len)))
        .map_err(|error| invalid(format!("bad safetensors header: {error}")))?;
    let expected = header.data_len() as u64;
    if found != expected {
        let fault = if found < expected { "cut short" } else { "too long" };
        let is_cut =
            |name: &String| header.info(name).is_some_and(|it| it.data_offsets.1 as u64 > found);
        let first_cut = header.offset_keys().into_iter().find(is_cut);
        let named = first_cut
            .map(|name| format!(", and ends before tensor `{name}` does"))
            .unwrap_or_default();
        return Err(invalid(format!(
            "the file is {fault}: its header describes {expected} bytes of data, but it has {found}{named}"
        )));
    }
    Ok((header, data_start))
}

/// Reads the length of the header, or returns an error that says what the file seems to be. Safetensors has no magic
/// number, so a file is recognised by a length of at most `MAX_HEADER_BYTES`, followed by the `{` of a JSON object.
fn read_header_len(file: &File) -> io::Result<u64> {
    let mut start = Vec::new();
    file.take(SIGNATURE_BYTES).read_to_end(&mut start)?;
    if let Some((&len, header)) = start.split_first_chunk::<LENGTH_BYTES>()
        && let len @ 1..=MAX_HEADER_BYTES = u64::from_le_bytes(len)
        && matches!(header.trim_ascii_start(), [] | [b'{', ..])
    {
        return Ok(len);
    }
    Err(invalid(match formats::describe(&start) {
        Some(format) => format!("not a safetensors file: it is {format}"),
        None => {
            let first = start[..start.len().min(16)].escape_ascii();
            format!("not a safetensors file: it starts with `{first}`")
        }
    }))
}
