//! The arguments of a call from Python as a few words.

use dlpark::ffi::{DLDataTypeCode, DLDeviceType};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyList, PyString, PyTuple};
use smallvec::SmallVec;

use super::api::Torch;

/// A call with a longer key, as of a long list, is not worth remembering.
const MOST_WORDS: usize = 128;

pub(super) type Few<T> = SmallVec<[T; 6]>;

/// Tells whether a call may read a tensor's memory as it is.
pub(super) type Accepted = fn(&Torch, &Bound<'_, PyAny>) -> PyResult<bool>;

/// The arguments of one call: all that decides how it runs, and the address of each tensor.
#[derive(Default)]
pub(crate) struct Key {
    pub(super) words: SmallVec<[u64; 32]>,
    pub(super) addresses: Few<*const u8>,
}

/// What the next words of a key describe. The length of what follows is in the same word.
#[derive(Clone, Copy)]
enum Tag {
    Tensor = 1,
    None,
    Bool,
    Int,
    Float,
    List,
    Text,
    DType,
}

impl Key {
    #[inline]
    pub(super) fn clear(&mut self) {
        self.words.clear();
        self.addresses.clear();
    }

    /// Adds an argument. It returns false for one that it cannot describe, as a tensor does unless it is `accepted`.
    #[inline]
    pub(super) fn add(
        &mut self,
        torch: &Torch,
        value: &Bound<'_, PyAny>,
        accepted: Accepted,
    ) -> PyResult<bool> {
        if torch.is_ordinary_tensor(value) {
            return Ok(accepted(torch, value)? && self.add_tensor(torch, value));
        }
        self.add_other(torch, value, accepted)
    }

    fn add_tensor(&mut self, torch: &Torch, tensor: &Bound<'_, PyAny>) -> bool {
        let added = torch.describe(tensor, |described, dims, strides| {
            let (dtype, first) = (described.dtype, described.data.cast_const().cast::<u8>());
            let first = first.wrapping_add(described.byte_offset as usize);
            // A complex tensor may be conjugated, which its description does not say.
            let is_plain = described.device.device_type == DLDeviceType::CPU
                && dtype.code != DLDataTypeCode::COMPLEX
                && !first.is_null()
                && first.addr().is_multiple_of(usize::from(dtype.bits / 8).max(1));
            self.push(
                Tag::Tensor,
                dims.len() << 16 | usize::from(dtype.code.0) << 8 | usize::from(dtype.bits),
            );
            dims.iter().chain(strides).for_each(|&size| self.words.push(size as u64));
            self.addresses.push(first);
            is_plain
        });
        added.unwrap_or(false)
    }

    fn add_other(
        &mut self,
        torch: &Torch,
        value: &Bound<'_, PyAny>,
        accepted: Accepted,
    ) -> PyResult<bool> {
        if value.is_none() {
            self.push(Tag::None, 0);
        } else if let Ok(flag) = value.cast_exact::<PyBool>() {
            self.push(Tag::Bool, flag.is_true().into());
        } else if let Ok(float) = value.cast_exact::<PyFloat>() {
            self.push(Tag::Float, 0);
            self.words.push(float.value().to_bits());
        } else if value.is_exact_instance_of::<PyInt>() {
            let Ok(int) = value.extract::<i64>() else { return Ok(false) };
            self.push(Tag::Int, 0);
            self.words.push(int as u64);
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            return self.add_list(torch, list.iter(), accepted);
        } else if let Ok(tuple) = value.cast_exact::<PyTuple>() {
            return self.add_list(torch, tuple.iter(), accepted);
        } else if let Ok(Ok(text)) = value.cast_exact::<PyString>().map(|it| it.to_str()) {
            self.push(Tag::Text, text.len());
            self.words.extend(text.bytes().take(MOST_WORDS).map(u64::from));
        } else if let Some(dtype) = torch.dtype_of(value) {
            self.push(Tag::DType, dtype as usize);
        } else {
            return Ok(false);
        }
        Ok(self.words.len() <= MOST_WORDS)
    }

    fn add_list<'py>(
        &mut self,
        torch: &Torch,
        items: impl ExactSizeIterator<Item = Bound<'py, PyAny>>,
        accepted: Accepted,
    ) -> PyResult<bool> {
        self.push(Tag::List, items.len());
        for item in items {
            // The limit also ends the walk of a list that contains itself.
            if self.words.len() > MOST_WORDS || !self.add(torch, &item, accepted)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    #[inline]
    fn push(&mut self, tag: Tag, len: usize) {
        self.words.push((len as u64) << 8 | tag as u64);
    }
}
