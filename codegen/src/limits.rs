//! Bounds on a spec, which keep time, memory and recursion in check for any input.

/// The size of one file.
pub(crate) const MAX_FILE_BYTES: usize = 16 << 20;
/// The height of an expression's tree.
pub(crate) const MAX_NESTING: usize = 64;
/// The length of any name.
pub(crate) const MAX_NAME_BYTES: usize = 128;
/// The arguments of one op or call.
pub(crate) const MAX_ARGS: usize = 256;
/// The outputs of one op.
pub(crate) const MAX_OUTPUTS: usize = 64;
/// The entries under one `kernel.func`.
pub(crate) const MAX_KERNEL_ENTRIES: usize = 64;
/// The elements of one tensor in a sample.
pub(crate) const MAX_SAMPLE_ELEMENTS: usize = 1 << 30;
/// Of the dims in one shape. A tensor has no more.
pub(crate) const MAX_RANK: usize = 32;
