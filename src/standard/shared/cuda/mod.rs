//! What the CUDA kernels of several families use.

mod scan;
mod sort;

use opwright::cuda::{Argument, Cuda, Parameters};
use opwright::kernel::DeviceTensor;
use opwright::prelude::*;
use opwright::shape::MAX_RANK;

pub(crate) use scan::{running_counts, scan};
pub(crate) use sort::{Order, Sorted, sort, sorted};

/// About as many threads as the largest GPUs hold at once. It is the same for every GPU, and so are the bits of a sum that
/// is shared among that many.
pub(crate) const BUSY_THREADS: usize = 1 << 18;

/// The arguments of a function in CUDA C.
pub(crate) type Arguments<'a> = &'a [&'a dyn Argument];

/// Declares a static that holds the CUDA C in `$file`, which lies beside the file that invokes the macro. Any headers
/// come before it.
macro_rules! source {
    ($name:ident = $file:literal $(after $($header:literal),+)?) => {
        #[expect(unsafe_code, reason = "nothing checks CUDA C")]
        static $name: opwright::cuda::Source =
            // SAFETY: each kernel takes its sizes and strides from the tensors that it is given, whose shapes the op's
            // rule has checked. An index that comes from a tensor is checked before it is used.
            unsafe {
                opwright::cuda::Source::new(
                    $file,
                    concat!(
                        $($("#line 1 \"", $header, "\"\n", include_str!($header),)+ "#line 1 \"", $file, "\"\n",)?
                        include_str!($file)
                    ),
                )
            };
    };
}
pub(crate) use source;

/// Allocates a vector that lasts for the call.
pub(crate) fn scratch<'a>(
    launch: &Launch<'a, Cuda>,
    len: usize,
    dtype: DType,
) -> Result<DeviceTensor<'a>> {
    launch.scratch(Meta::new(&[len], dtype)?).map(|vector| (*vector).clone())
}

/// An input as it is, or a copy of it in scratch memory if it is not contiguous.
pub(crate) fn contiguous<'a>(
    launch: &Launch<'a, Cuda>,
    tensor: &DeviceTensor<'a>,
) -> Result<DeviceTensor<'a>> {
    if Layout::RowMajor.packs(tensor.dims(), tensor.strides()) {
        return Ok(tensor.clone());
    }
    let copy = launch.scratch(tensor.meta().clone())?;
    launch.copy(tensor, &copy).map(|()| copy.read_only())
}

/// How many runs of 16 bytes it takes to cover `len` elements. `runs.cuh` says how a thread takes one.
pub(crate) fn runs_in(len: usize, dtype: DType) -> usize {
    len.div_ceil(16 / dtype.size())
}

/// Up to a few numbers for each axis of a tensor. In C they start an `Array<N>`, for some `N`.
pub(crate) struct Sizes(pub(crate) Vec<isize>);

impl Argument for Sizes {
    fn push_to(&self, parameters: &mut Parameters) -> Result<()> {
        const FEW: usize = 16;
        let word = |at: usize| self.0.get(at).copied().unwrap_or_default();
        // Each capacity costs a compilation, so there are only two. Nearly all calls fit the small one.
        match self.0.len() {
            ..=FEW => std::array::from_fn::<_, FEW, _>(word).push_to(parameters),
            _ => std::array::from_fn::<_, { 4 * MAX_RANK }, _>(word).push_to(parameters),
        }
    }
}
