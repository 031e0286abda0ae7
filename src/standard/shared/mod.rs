//! What several families of ops use. No op is defined here.

#[cfg(feature = "cuda")]
pub(super) mod cuda;
pub(crate) mod gemm;
pub(super) mod grad;
pub(super) mod lanes;
pub(super) mod runs;
pub(super) mod window;

use opwright::prelude::*;

/// Checks that `argument` is absent, or has these dims.
pub(super) fn check_dims(
    argument: &'static str,
    found: Option<&Meta>,
    expected: &[usize],
) -> Result<()> {
    let found = found.map_or(expected, Meta::dims);
    ensure!(found == expected, argument, "expected shape {expected:?}, found {found:?}");
    Ok(())
}
