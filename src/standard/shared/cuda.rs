//! What the CUDA kernels of several families use.

use opwright::cuda::{Argument, Grid};

/// The arguments of a function in CUDA C.
pub(crate) type Arguments<'a> = &'a [&'a dyn Argument];

/// Declares a static that holds the CUDA C in `$file`, which lies beside the file that invokes the macro.
macro_rules! source {
    ($name:ident = $file:literal) => {
        #[expect(unsafe_code, reason = "nothing checks CUDA C")]
        static $name: opwright::cuda::Source =
            // SAFETY: each kernel takes its sizes and strides from the tensors that it is given, whose shapes the op's
            // rule has checked. An index that comes from a tensor is checked before it is used.
            unsafe { opwright::cuda::Source::new($file, include_str!($file)) };
    };
}
pub(crate) use source;

/// Returns a grid with one block for each of `rows`, and one thread for every few of a row's `len` elements.
pub(crate) fn per_row(rows: usize, len: usize) -> Grid {
    Grid::new(rows, (len / 4).next_power_of_two().clamp(32, 512))
}
