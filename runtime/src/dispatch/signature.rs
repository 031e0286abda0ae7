//! The signature of a call: everything that [resolving](super::resolve) it can depend on, as a sequence of words.
//!
//! Calls with the same 64-bit words share one cached `Resolved`, so whatever resolving starts to look at must be added
//! here. Each list is preceded by its length, so the words of different calls cannot be confused.

use std::hash::{Hash, Hasher};
use std::iter::zip;
use std::ptr;

use smallvec::SmallVec;

use super::call::Call;
use crate::kernel::erased::Group;
use crate::tensor::{Kind, Tensor};

/// A call whose signature has more words than this is not cached.
const MOST_WORDS: usize = 512;

/// A call on more tensors than this is not cached. That bounds the size of an entry, and the quadratic search for
/// tensors that share memory.
pub(super) const MOST_TENSORS: usize = 32;

/// Room for the 64-bit words that encode one call's signature.
pub(super) type Buffer = [u64; MOST_WORDS];

pub(super) const EMPTY_BUFFER: Buffer = [0; _];

pub(super) struct Signature<'b> {
    pub(super) words: &'b [u64],
    /// A hash of `words`. Its high bits are the best mixed, so the cache indexes by those.
    pub(super) hash: u64,
}

impl<'b> Signature<'b> {
    /// Encodes `call` and `policy` (a packed `Policy`) in `buffer`. Gives `None` if the call is too large to cache.
    #[inline(always)]
    pub(super) fn of(call: &Call<'_>, policy: u8, buffer: &'b mut Buffer) -> Option<Self> {
        let mut writer = Writer { buffer, len: 0, hash: 0 };
        writer.push(ptr::from_ref(call.op).addr() as u64);
        writer.push(
            u64::from(policy) | u64::from(call.in_place) << 8 | (call.inputs.len() as u64) << 32,
        );
        let mut is_plain = true;
        for input in call.inputs {
            let flag = input.flag as u64;
            match &input.tensors {
                Group::One(tensor) => is_plain &= writer.push_tensor(tensor, flag),
                Group::Absent => writer.push(ABSENT | flag),
                Group::List(tensors) => {
                    writer.push(LIST | flag | (tensors.len() as u64) << 32);
                    for tensor in tensors {
                        is_plain &= writer.push_tensor(tensor, 0);
                    }
                }
            }
        }
        // Attributes are left out where they cannot matter, so that a changing learning rate does not miss the cache. A
        // call on a device always includes them, since its cached `Formula` holds their values as constants.
        let has_attrs = !call.attrs.is_empty() && (!is_plain || call.op.resolves_by_attrs());
        let has_aliases = call.in_place || call.op.has_views();
        if has_attrs || has_aliases || !call.lengths.is_empty() || call.kernel_override.is_some() {
            writer = writer.with_rest(call, has_attrs, has_aliases)?;
        }
        let Writer { buffer, len, hash } = writer;
        let hash = (hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Some(Self { words: buffer.get(..len)?, hash })
    }
}

// Tag bits in the first word that encodes an input. Bits 0 and 1 hold its `data_transform` flag. `UNUSUAL` says that
// more words follow the strides, since the tensor is sparse, distributed, not in CPU memory, or has a LoD.
const ABSENT: u64 = 1 << 2;
const LIST: u64 = 1 << 3;
const UNUSUAL: u64 = 1 << 4;

/// Writes and hashes a signature. Writes past the buffer's end wrap around while `len` keeps growing, so one check of
/// `len` at the end detects a signature that is too long.
///
/// Methods that are not inlined take the writer by value. If they borrowed it, its fields would have to live in memory
/// and not in registers, even in the common calls that never reach those methods.
struct Writer<'b> {
    buffer: &'b mut Buffer,
    len: usize,
    hash: u64,
}

impl Writer<'_> {
    #[inline(always)]
    fn push(&mut self, word: u64) {
        self.buffer[self.len % MOST_WORDS] = word;
        self.len += 1;
        self.hash = self.hash.rotate_left(19).wrapping_add(word);
    }

    /// Appends a tensor's dtype, dims and strides, and returns whether it is dense, on the CPU and without a LoD. If it
    /// is not, this also appends its storage kind, place and LoD, and the signature must include the attributes.
    #[inline(always)]
    fn push_tensor(&mut self, tensor: &Tensor, flag: u64) -> bool {
        let is_plain = tensor.holder().is_some_and(|it| it.is_on_cpu()) && tensor.lod().is_empty();
        let form = if is_plain { flag } else { UNUSUAL | flag };
        self.push(form | (tensor.dtype() as u64) << 8 | (tensor.rank() as u64) << 16);
        for (&dim, &stride) in zip(tensor.dims(), tensor.strides()) {
            self.push(dim as u64);
            self.push(stride as u64);
        }
        if !is_plain {
            let Writer { len, hash, .. } =
                Writer { buffer: self.buffer, ..*self }.with_storage(tensor);
            (self.len, self.hash) = (len, hash);
        }
        is_plain
    }

    #[inline(never)]
    fn with_storage(mut self, tensor: &Tensor) -> Self {
        let memory = tensor.holder().map(|it| (it.place(), it.placeholder_tag().is_some()));
        (tensor.kind(), tensor.is_coalesced(), memory, tensor.lod().levels()).hash(&mut self);
        if tensor.kind() != Kind::Dense {
            tensor.dense_parts().iter().for_each(|part| _ = self.push_tensor(part, 0));
        }
        self
    }

    #[inline(never)]
    fn with_rest(mut self, call: &Call<'_>, has_attrs: bool, has_aliases: bool) -> Option<Self> {
        self.push(call.kernel_override.map_or(0, |kernel| ptr::from_ref(kernel).addr() as u64));
        call.lengths.hash(&mut self);
        if has_aliases {
            self.push_aliases(call)?;
        }
        if has_attrs {
            call.attrs.iter().for_each(|attr| attr.hash_bits(&mut self));
        }
        Some(self)
    }

    /// Appends which tensors of `call` share memory: for each, the index of the first with the same holder, and of the
    /// first with the same holder and offset. That decides whether a kernel may write the caller's memory directly.
    fn push_aliases(&mut self, call: &Call<'_>) -> Option<()> {
        let mut seen = SmallVec::<[_; 4]>::new();
        call.all_tensors().flat_map(Tensor::dense_parts).try_for_each(|tensor| {
            let own = (tensor.holder(), tensor.offset());
            seen.push(own);
            let same_holder = seen.iter().position(|other| other.0 == own.0)?;
            let same_offset = seen.iter().position(|&other| other == own)?;
            self.push((same_holder as u64) << 32 | same_offset as u64);
            (seen.len() <= MOST_TENSORS).then_some(())
        })
    }
}

/// Lets any [`Hash`] value be appended to a signature. Its bytes are stored in full, so two values cannot collide.
impl Hasher for Writer<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks();
        words.iter().for_each(|&word| self.push(u64::from_le_bytes(word)));
        if !rest.is_empty() {
            self.push(rest.iter().fold(1, |word, &byte| word << 8 | u64::from(byte)));
        }
    }

    fn finish(&self) -> u64 {
        self.hash
    }
}
