//! The signature of a call: everything that [resolving](super::resolve) it can depend on, as a sequence of words.
//!
//! Two calls with the same words share one `Resolved`. So whatever resolving starts to look at must be added here.
//! Each list is preceded by its length, so the words of different calls cannot be confused.

use std::hash::{Hash, Hasher};
use std::ptr;

use super::call::Call;
use crate::kernel::erased::Group;
use crate::tensor::{Kind, Tensor};

/// The signature of a call with more tensors than this is incomplete, since finding out which of them
/// share memory takes quadratic time.
const MOST_TENSORS: usize = 32;

#[derive(Clone, Copy)]
pub(super) struct Signature<'a> {
    pub(super) call: &'a Call<'a>,
    /// The bits of the policy that the call runs under.
    pub(super) policy: u8,
}

impl Signature<'_> {
    /// The words, or `None` if there are too many of them to keep.
    pub(super) fn to_words(self) -> Option<Box<[u64]>> {
        const MOST_WORDS: usize = 512;
        let mut words = Vec::new();
        self.visit(|word| words.push(word));
        let tensors = self.call.all_tensors().flat_map(Tensor::dense_parts).count();
        (tensors <= MOST_TENSORS && words.len() <= MOST_WORDS).then(|| words.into())
    }

    /// Whether `words` are exactly this signature's.
    #[inline(always)]
    pub(super) fn matches(self, words: &[u64]) -> bool {
        let (mut rest, mut is_same) = (words.iter(), true);
        self.visit(|word| is_same &= rest.next() == Some(&word));
        is_same && rest.next().is_none()
    }

    /// A hash of the words, whose high bits are the best mixed.
    #[inline(always)]
    pub(super) fn hash(self) -> u64 {
        let mut state = 0u64;
        self.visit(|word| state = state.rotate_left(19).wrapping_add(word));
        (state ^ state >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    #[inline(always)]
    fn visit(self, mut emit: impl FnMut(u64)) {
        let call = self.call;
        emit(ptr::from_ref(call.op).addr() as u64);
        emit(
            u64::from(self.policy)
                | u64::from(call.in_place) << 8
                | u64::from(call.wants_values) << 9
                | (call.inputs.len() as u64) << 32,
        );
        let mut is_plain = true;
        for input in call.inputs {
            let flag = input.flag as u64;
            match &input.tensors {
                Group::One(tensor) => is_plain &= visit_tensor(tensor, flag, &mut emit),
                Group::Absent => emit(ABSENT | flag),
                Group::List(tensors) => {
                    emit(LIST | flag | (tensors.len() as u64) << 32);
                    tensors
                        .iter()
                        .for_each(|tensor| is_plain &= visit_tensor(tensor, 0, &mut emit));
                }
            }
        }
        // A float attribute that changes in every call, such as a rate, should not resolve it again. On a
        // device it must, since the formula that is kept there has the attributes in it.
        let has_attrs = !call.attrs.is_empty() && (!is_plain || call.op.resolves_by_attrs());
        let has_aliases = call.in_place || call.op.has_views();
        if has_attrs || has_aliases || !call.lengths.is_empty() || call.kernel_override.is_some() {
            call.kernel_override
                .map_or(0, |it| ptr::from_ref(it).addr())
                .hash(&mut Words(&mut emit));
            call.lengths.hash(&mut Words(&mut emit));
            if has_aliases {
                visit_aliases(call, &mut emit);
            }
            if has_attrs {
                call.attrs.iter().for_each(|attr| attr.hash_bits(&mut Words(&mut emit)));
            }
        }
    }
}

// These bits tell apart the first words of the forms of an input. Its flag is in the two bits below them.
const ABSENT: u64 = 1 << 2;
const LIST: u64 = 1 << 3;
const UNUSUAL: u64 = 1 << 4;

/// Visits a tensor, and returns whether it is plain: dense, on the CPU and without a LoD.
#[inline(always)]
fn visit_tensor(tensor: &Tensor, flag: u64, emit: &mut impl FnMut(u64)) -> bool {
    let is_plain = tensor.holder().is_some_and(|it| it.is_on_cpu()) && tensor.lod().is_empty();
    let form = if is_plain { flag } else { UNUSUAL | flag };
    emit(form | (tensor.dtype() as u64) << 8 | (tensor.rank() as u64) << 16);
    for (&dim, &stride) in tensor.dims().iter().zip(tensor.strides()) {
        emit(dim as u64);
        emit(stride as u64);
    }
    if !is_plain {
        visit_storage(tensor, emit);
    }
    is_plain
}

#[inline(never)]
fn visit_storage(tensor: &Tensor, emit: &mut impl FnMut(u64)) {
    let memory = tensor.holder().map(|holder| (holder.place(), holder.placeholder_tag().is_some()));
    (tensor.kind(), tensor.is_coalesced(), memory, tensor.lod().levels()).hash(&mut Words(emit));
    if tensor.kind() != Kind::Dense {
        tensor.dense_parts().iter().for_each(|part| _ = visit_tensor(part, 0, emit));
    }
}

/// For each tensor, visits the first that has its holder, and the first that also has its offset. Those decide
/// whether a kernel may write the caller's memory directly.
fn visit_aliases(call: &Call<'_>, emit: &mut impl FnMut(u64)) {
    let tensors = || call.all_tensors().flat_map(Tensor::dense_parts).take(MOST_TENSORS);
    for (index, tensor) in tensors().enumerate() {
        let (mut same_holder, mut same_offset) = (index, index);
        for (earlier, other) in tensors().take(index).enumerate() {
            if other.is_shared_with(tensor) {
                same_holder = same_holder.min(earlier);
                if other.offset() == tensor.offset() {
                    same_offset = same_offset.min(earlier);
                }
            }
        }
        emit((same_holder as u64) << 32 | same_offset as u64);
    }
}

/// Turns whatever implements [`Hash`] into words, losing none of it.
struct Words<'a, F>(&'a mut F);

impl<F: FnMut(u64)> Hasher for Words<'_, F> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks();
        words.iter().for_each(|&word| self.0(u64::from_le_bytes(word)));
        if !rest.is_empty() {
            self.0(rest.iter().fold(1, |word, &byte| word << 8 | u64::from(byte)));
        }
    }

    fn finish(&self) -> u64 {
        unreachable!("the words are passed on, not hashed")
    }
}
