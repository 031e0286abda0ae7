//! Tensors whose memory is a file.

use super::{Buffer, Tensor};
use crate::error::{Error, Result};
use crate::memory::MappedFile;
use crate::meta::Meta;
use crate::shape::Layout;

impl Tensor {
    /// The read-only tensor whose elements lie in row-major order from byte `start` of the mapping. They are copied only if
    /// that is not aligned for the dtype.
    pub fn mapped(file: &MappedFile, start: usize, meta: Meta) -> Result<Self> {
        let (range, len) = (start..start.saturating_add(meta.byte_size()), file.bytes().len());
        let holder = file.holder(range.clone()).ok_or_else(|| {
            Error::invalid(format!("it ends at byte {}, but the mapping has {len}", range.end))
        })?;
        let bytes = &file.bytes()[range];
        if bytes.as_ptr().addr().is_multiple_of(meta.dtype().size()) {
            let strides = Layout::RowMajor.strides(meta.dims());
            return Ok(Self::packed_in(holder, meta, strides));
        }
        let mut buffer = Buffer::new(meta, Layout::RowMajor)?;
        buffer.bytes_mut().copy_from_slice(bytes);
        let tensor = buffer.into_tensor();
        tensor.known_holder().make_read_only();
        Ok(tensor)
    }
}
