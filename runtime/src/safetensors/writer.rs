//! Streams tensors to a file, a piece at a time.
//!
//! The holders of all tensors stay locked until the last piece is written. If each piece were locked separately,
//! another thread could write a tensor between two pieces, and the file would mix its old and new values.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use safetensors::Dtype as FileDType;
use serde_json::{Map, json};

use super::{DTYPES, MAX_HEADER_BYTES, invalid, invalid_tensor};
use crate::atomic_file;
use crate::error::{Error, Result};
use crate::intercept::check_not_capturing;
use crate::memory::Locks;
use crate::shape::Layout;
use crate::tensor::{Buffer, Target, Tensor, transfer};
use crate::transform::ViewMut;

/// Tensors are copied to a buffer and written in pieces of at most this many bytes, which bounds the memory used.
const PIECE_BYTES: usize = 4 << 20;
const METADATA_KEY: &str = "__metadata__";

/// A tensor to be saved, which has been checked to have data, and a dtype that safetensors can hold.
struct Entry<'a> {
    name: String,
    tensor: &'a Tensor,
    dtype: FileDType,
}

pub(super) fn write<'a>(
    path: &Path,
    tensors: impl Iterator<Item = (String, &'a Tensor)>,
    metadata: &BTreeMap<String, String>,
) -> io::Result<()> {
    let entry = |(name, tensor): (String, _)| match stored_dtype(tensor) {
        Ok(dtype) => Ok(Entry { name, tensor, dtype }),
        Err(error) => Err(invalid_tensor(&name, error)),
    };
    let mut entries = tensors.map(entry).collect::<io::Result<Vec<_>>>()?;
    // With the widest dtypes first, every tensor is aligned for a reader that maps the file.
    entries.sort_by(|a, b| (Reverse(a.dtype), &a.name).cmp(&(Reverse(b.dtype), &b.name)));
    let header = header(&entries, metadata)?;

    atomic_file::write(path, |file| {
        file.write_all(&(header.len() as u64).to_le_bytes())?;
        file.write_all(&header)?;
        let locks = Locks::snapshot(entries.iter().map(|entry| entry.tensor.known_holder()));
        entries.iter().try_for_each(|entry| entry.write_part(entry.tensor, &locks, file))
    })
}

fn stored_dtype(tensor: &Tensor) -> Result<FileDType> {
    check_not_capturing()?;
    tensor.readable()?;
    if tensor.lod().rows().is_some() {
        return Err(Error::invalid("safetensors cannot hold its LoD"));
    }
    let stored = DTYPES.iter().find(|it| it.0 == tensor.dtype()).map(|it| it.1);
    stored.ok_or_else(|| Error::invalid(format!("safetensors has no {}", tensor.dtype())))
}

fn header(entries: &[Entry<'_>], metadata: &BTreeMap<String, String>) -> io::Result<Vec<u8>> {
    let (mut fields, mut end) = (Map::new(), 0u64);
    if !metadata.is_empty() {
        fields.insert(METADATA_KEY.to_owned(), json!(metadata));
    }
    for Entry { name, tensor, dtype } in entries {
        let (start, len) = (end, tensor.meta().byte_size() as u64);
        end = start.checked_add(len).ok_or(io::ErrorKind::FileTooLarge)?;
        let info = json!({ "dtype": dtype, "shape": tensor.dims(), "data_offsets": [start, end] });
        if name == METADATA_KEY || fields.insert(name.clone(), info).is_some() {
            return Err(invalid(format!("the name `{name}` is taken")));
        }
    }
    let mut header = serde_json::to_vec(&fields)?;
    header.resize(header.len().next_multiple_of(size_of::<u64>()), b' ');
    match header.len() as u64 {
        ..=MAX_HEADER_BYTES => Ok(header),
        len => Err(invalid(format!(
            "the names and the metadata take {len} bytes, and the format allows {MAX_HEADER_BYTES}"
        ))),
    }
}

impl Entry<'_> {
    /// Writes `part`, a view of this entry's tensor, in row-major order. A part over `PIECE_BYTES` is split in halves.
    fn write_part(&self, part: &Tensor, locks: &Locks<'_>, out: &mut impl Write) -> io::Result<()> {
        let blame = |error| invalid_tensor(&self.name, error);
        if part.meta().byte_size() > PIECE_BYTES
            && let Some(axis) = part.dims().iter().position(|&dim| dim > 1)
        {
            return halves(part.dims()[axis]).into_iter().try_for_each(|(start, len)| {
                self.write_part(&part.narrow(axis, start, len).map_err(blame)?, locks, out)
            });
        }
        let mut piece = Buffer::new(part.meta().clone(), Layout::RowMajor).map_err(blame)?;
        copy_to_host(part, locks, piece.view_mut()).map_err(blame)?;
        out.write_all(piece.bytes_mut())
    }
}

/// Copies `source` to `target` on the CPU. A device without a strided copy downloads all the bytes that a view spans,
/// gaps included. To bound that download, a view that spans over `PIECE_BYTES` is halved along its longest stride.
fn copy_to_host(source: &Tensor, locks: &Locks<'_>, mut target: ViewMut<'_>) -> Result<()> {
    let (dims, strides) = (source.dims(), source.strides());
    if source.lacks_strided_copy()
        && source.window().0.len() > PIECE_BYTES
        && let Some(axis) =
            (0..dims.len()).filter(|&it| dims[it] > 1).max_by_key(|&it| strides[it].unsigned_abs())
    {
        return halves(dims[axis]).into_iter().try_for_each(|(start, len)| {
            copy_to_host(&source.narrow(axis, start, len)?, locks, target.narrow(axis, start, len)?)
        });
    }
    transfer(&source.source_in(locks), Target::Cpu(target))
}

/// The start and the length of each half of `len` indices.
fn halves(len: usize) -> [(usize, usize); 2] {
    [(0, len / 2), (len / 2, len - len / 2)]
}
