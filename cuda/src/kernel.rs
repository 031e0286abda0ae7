//! What a kernel for `cuda` can queue.

use std::sync::Arc;

use opwright_runtime::kernel::{DeviceTensor, Launch};
use opwright_runtime::{Error, Result};

use crate::launch::Code;
use crate::{Argument, Convolution, Cuda, Failure, Grid, Parameters, Source, blas, dnn};

/// The methods of a `Launch<Cuda>`, beyond those of every [`Launch`]. The prelude of `opwright` has this trait.
pub trait CudaLaunch {
    /// Queues `function` of `source` on the threads of `grid`.
    ///
    /// The function is compiled on its first run with arguments of these types. A template's parameters are deduced
    /// from the types, or else are part of the name: `"reduce<Sum>"`. Whoever has [made the source](Source::new)
    /// vouches that the function keeps inside its tensors.
    fn run(
        &self,
        source: &'static Source,
        function: &'static str,
        grid: Grid,
        arguments: &[&dyn Argument],
    ) -> Result<()>;

    /// Makes the argument through which a function reports bad input. If a thread reports a value, whoever reads a
    /// result of this call gets the error that `describe` makes of the value. Of several values, any one counts.
    fn failure(&self, describe: impl Fn(i64) -> Error + Send + Sync + 'static) -> Result<Failure>;

    /// Queues `out = scale · x · y` on cuBLAS, or with `adds`, `out += scale · x · y`.
    ///
    /// All three tensors have at least two axes, and the leading axes of `x` and `y` broadcast. `x` and `y` may have
    /// any strides, and are packed first if they must be. They have one float or complex dtype, and `out` has that
    /// dtype or its compute type. The rows of `out` are contiguous.
    fn multiply(
        &self,
        x: &DeviceTensor<'_>,
        y: &DeviceTensor<'_>,
        scale: f64,
        out: &DeviceTensor<'_>,
        adds: bool,
    ) -> Result<()>;

    /// Queues the cross-correlation of `x` with `weight` on cuDNN. It is stored in `out`, or with `adds`, added to
    /// `out`. All three tensors are channels-last, in one of float16, bfloat16 and float32.
    fn convolve(
        &self,
        x: &DeviceTensor<'_>,
        weight: &DeviceTensor<'_>,
        convolution: Convolution,
        out: &DeviceTensor<'_>,
        adds: bool,
    ) -> Result<()>;
}

impl CudaLaunch for Launch<'_, Cuda> {
    fn run(
        &self,
        source: &'static Source,
        function: &'static str,
        grid: Grid,
        arguments: &[&dyn Argument],
    ) -> Result<()> {
        let (code, mut parameters) = (Code::Function(source, function), Parameters::default());
        parameters.push_all(arguments)?;
        self.device().kernels.launch(&self.stream().raw, code, grid, &mut parameters)
    }

    fn failure(&self, describe: impl Fn(i64) -> Error + Send + Sync + 'static) -> Result<Failure> {
        Failure::new(self, Arc::new(describe))
    }

    fn multiply(
        &self,
        x: &DeviceTensor<'_>,
        y: &DeviceTensor<'_>,
        scale: f64,
        out: &DeviceTensor<'_>,
        adds: bool,
    ) -> Result<()> {
        blas::multiply(self, x, y, scale, out, adds)
    }

    fn convolve(
        &self,
        x: &DeviceTensor<'_>,
        weight: &DeviceTensor<'_>,
        convolution: Convolution,
        out: &DeviceTensor<'_>,
        adds: bool,
    ) -> Result<()> {
        dnn::convolve(self, x, weight, convolution, out, adds)
    }
}
