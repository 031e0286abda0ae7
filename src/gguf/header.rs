//! The header of a GGUF file, checked against the file's length. The library parses each part, and this names the one at fault.

use std::collections::BTreeMap;
use std::io;

use gguf_rs_lib::GGUFError;
use gguf_rs_lib::format::{
    GGUFHeader, GGUFTensorType, GGUFValueType, Metadata, MetadataValue, TensorInfo,
};

use super::{invalid, invalid_tensor};

/// What the header says of a tensor.
pub(super) struct Entry {
    /// In row-major order, which is the reverse of the file's.
    pub(super) dims: Vec<usize>,
    pub(super) stored: GGUFTensorType,
    /// Where its bytes start, counted from the start of the data.
    pub(super) offset: usize,
}

pub(super) struct Header {
    pub(super) metadata: Metadata,
    pub(super) tensors: BTreeMap<String, Entry>,
    pub(super) data_start: usize,
}

pub(super) fn read(file: &[u8]) -> io::Result<Header> {
    let describe = |error: GGUFError| match error {
        GGUFError::UnexpectedEof => format!("the file is cut short, after {} bytes", file.len()),
        GGUFError::Io(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            format!("the file is cut short, after {} bytes", file.len())
        }
        other => other.to_string(),
    };
    let damaged = |error| invalid(format!("bad GGUF header: {}", describe(error)));
    let (counts, mut rest) = counts(file)?;
    counts.validate_comprehensive().map_err(damaged)?;
    let metadata = Metadata::read_from(&mut rest, counts.metadata_kv_count).map_err(damaged)?;
    let mut infos = Vec::new();
    for _ in 0..counts.tensor_count {
        let mut start = rest;
        infos.push(TensorInfo::read_from(&mut rest).map_err(
            |error| match MetadataValue::read_from(&mut start, GGUFValueType::String) {
                Ok(MetadataValue::String(name)) if name.len() <= 256 => {
                    invalid_tensor(&name, describe(error))
                }
                _ => damaged(error),
            },
        )?);
    }

    let alignment = metadata.tensor_alignment().map_err(damaged)?;
    let data_start = (file.len() - rest.len()).next_multiple_of(alignment);
    infos.sort_by_key(|info| info.offset);
    let (mut tensors, mut taken) = (BTreeMap::new(), data_start);
    for info in infos {
        let (entry, len) =
            entry(&info).map_err(|error| invalid_tensor(&info.name, describe(error)))?;
        let start = data_start.saturating_add(entry.offset);
        let end = start.saturating_add(len);
        let fault = if end > file.len() {
            format!(
                "the file is cut short: the tensor ends at byte {end}, but the file has {}",
                file.len()
            )
        } else if !start.is_multiple_of(alignment) || start < taken && start < end {
            format!(
                "it starts at byte {start}, which is not aligned to {alignment}, or inside another tensor"
            )
        } else if tensors.insert(info.name.clone(), entry).is_some() {
            "the file has two of that name".to_owned()
        } else {
            taken = taken.max(end);
            continue;
        };
        return Err(invalid_tensor(&info.name, fault));
    }
    // A file without tensors may end before the padding.
    Ok(Header { metadata, tensors, data_start: data_start.min(file.len()) })
}

/// Reads the fixed start of the header. The library takes only version 3, from which 2 differs in nothing that we read.
fn counts(file: &[u8]) -> io::Result<(GGUFHeader, &[u8])> {
    let Some(rest) = file.strip_prefix(b"GGUF") else {
        let first = file[..file.len().min(16)].escape_ascii();
        return Err(invalid(match file {
            [] => "not a GGUF file: it is empty".to_owned(),
            _ => format!("not a GGUF file: it starts with `{first}`"),
        }));
    };
    let Some((fields, rest)) = rest.split_first_chunk::<20>() else {
        return Err(invalid(format!("the file is cut short, after {} bytes", file.len())));
    };
    let [tensors, keys] = bytemuck::pod_read_unaligned(&fields[4..]);
    match bytemuck::pod_read_unaligned::<u32>(&fields[..4]) {
        2 | 3 => Ok((GGUFHeader::new(tensors, keys), rest)),
        version if matches!(version.swap_bytes(), 2 | 3) => {
            Err(invalid("the GGUF file is big-endian"))
        }
        version => Err(invalid(format!("expected GGUF of version 2 or 3, found {version}"))),
    }
}

/// Returns the tensor's entry, and the number of its bytes.
fn entry(info: &TensorInfo) -> Result<(Entry, usize), GGUFError> {
    let size = |number: u64| usize::try_from(number).unwrap_or(usize::MAX);
    let stored = GGUFTensorType::from_u32(info.tensor_type)?;
    let len = stored.checked_calculate_size(info.element_count()).map_or(usize::MAX, size);
    let dims = info.dimensions.iter().rev().copied().map(size).collect();
    Ok((Entry { dims, stored, offset: size(info.offset) }, len))
}
