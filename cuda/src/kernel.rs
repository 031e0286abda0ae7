//! What a kernel for `cuda` can queue.

use std::sync::Arc;

use opwright_runtime::kernel::{DeviceTensor, Launch};
use opwright_runtime::{Error, Result};

use crate::launch::Code;
use crate::vendor::{self, Operand, Pass, Queue};
use crate::{Argument, Attention, Convolution, Cuda, Epilogue, Failure, Grid, Parameters, Source};

/// The methods of a `Launch<Cuda>`, beyond those of every [`Launch`]. The prelude of `opwright` has this trait.
///
/// The products, convolutions and attention run on cuBLASLt and cuDNN where those serve them, and else on our own
/// kernels. A kernel that calls them needs `tier = vendor`. Their bits repeat, and they copy a tensor if they must.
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

    /// Queues `out = scale · x · y`, or with `adds`, `out += scale · x · y`.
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

    /// Queues `out = epilogue(x · y)`, for tensors like those of [`CudaLaunch::multiply`].
    fn multiply_then(
        &self,
        x: &DeviceTensor<'_>,
        y: &DeviceTensor<'_>,
        epilogue: Epilogue<&DeviceTensor<'_>>,
        out: &DeviceTensor<'_>,
    ) -> Result<()>;

    /// Queues the cross-correlation of `x` with `weight`. It is stored in `out`, or with `adds`, added to `out`. All
    /// three tensors have one float dtype, and are best channels-last.
    fn convolve(
        &self,
        x: &DeviceTensor<'_>,
        weight: &DeviceTensor<'_>,
        convolution: Convolution,
        out: &DeviceTensor<'_>,
        adds: bool,
    ) -> Result<()> {
        let epilogue = Epilogue { residual: adds.then_some(out), ..Epilogue::default() };
        self.convolve_then(x, weight, convolution, epilogue, out)
    }

    /// As [`CudaLaunch::convolve`], but it stores what `epilogue` makes of the cross-correlation.
    fn convolve_then(
        &self,
        x: &DeviceTensor<'_>,
        weight: &DeviceTensor<'_>,
        convolution: Convolution,
        epilogue: Epilogue<&DeviceTensor<'_>>,
        out: &DeviceTensor<'_>,
    ) -> Result<()>;

    /// Queues the gradient of [`CudaLaunch::convolve`] for `x`.
    fn convolution_x_grad(
        &self,
        weight: &DeviceTensor<'_>,
        out_grad: &DeviceTensor<'_>,
        convolution: Convolution,
        x_grad: &DeviceTensor<'_>,
    ) -> Result<()>;

    /// Queues the gradient of [`CudaLaunch::convolve`] for the weight.
    fn convolution_weight_grad(
        &self,
        x: &DeviceTensor<'_>,
        out_grad: &DeviceTensor<'_>,
        convolution: Convolution,
        weight_grad: &DeviceTensor<'_>,
    ) -> Result<()>;

    /// Queues `attention`, and so writes its `out` and `logsumexp`. The memory that it takes is linear in the lengths.
    fn attend(&self, attention: Attention<&DeviceTensor<'_>>) -> Result<()>;

    /// Queues the `gradients` for `q`, `k` and `v` of an `attention` that has run.
    fn attention_grad(
        &self,
        attention: Attention<&DeviceTensor<'_>>,
        out_grad: &DeviceTensor<'_>,
        gradients: [&DeviceTensor<'_>; 3],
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
        let (x, y, out) = (Operand::input(x)?, Operand::input(y)?, Operand::output(out)?);
        let epilogue = Epilogue { residual: adds.then(|| out.clone()), ..Epilogue::default() };
        Queue::of(self, |queue| vendor::multiply(queue, [&x, &y], scale, epilogue, &out))
    }

    fn multiply_then(
        &self,
        x: &DeviceTensor<'_>,
        y: &DeviceTensor<'_>,
        epilogue: Epilogue<&DeviceTensor<'_>>,
        out: &DeviceTensor<'_>,
    ) -> Result<()> {
        let (x, y, out) = (Operand::input(x)?, Operand::input(y)?, Operand::output(out)?);
        Queue::of(self, |queue| vendor::multiply(queue, [&x, &y], 1.0, epilogue.operands()?, &out))
    }

    fn convolve_then(
        &self,
        x: &DeviceTensor<'_>,
        weight: &DeviceTensor<'_>,
        convolution: Convolution,
        epilogue: Epilogue<&DeviceTensor<'_>>,
        out: &DeviceTensor<'_>,
    ) -> Result<()> {
        let tensors = [Operand::input(x)?, Operand::input(weight)?, Operand::output(out)?];
        let epilogue = epilogue.operands()?;
        Queue::of(self, |queue| {
            vendor::convolve(queue, Pass::Forward, convolution, tensors, epilogue)
        })
    }

    fn convolution_x_grad(
        &self,
        weight: &DeviceTensor<'_>,
        out_grad: &DeviceTensor<'_>,
        convolution: Convolution,
        x_grad: &DeviceTensor<'_>,
    ) -> Result<()> {
        let tensors =
            [Operand::output(x_grad)?, Operand::input(weight)?, Operand::input(out_grad)?];
        let (pass, epilogue) = (Pass::XGrad, Epilogue::default());
        Queue::of(self, |queue| vendor::convolve(queue, pass, convolution, tensors, epilogue))
    }

    fn convolution_weight_grad(
        &self,
        x: &DeviceTensor<'_>,
        out_grad: &DeviceTensor<'_>,
        convolution: Convolution,
        weight_grad: &DeviceTensor<'_>,
    ) -> Result<()> {
        let tensors =
            [Operand::input(x)?, Operand::output(weight_grad)?, Operand::input(out_grad)?];
        let (pass, epilogue) = (Pass::WeightGrad, Epilogue::default());
        Queue::of(self, |queue| vendor::convolve(queue, pass, convolution, tensors, epilogue))
    }

    fn attend(&self, attention: Attention<&DeviceTensor<'_>>) -> Result<()> {
        Queue::of(self, |queue| vendor::attend(queue, attention))
    }

    fn attention_grad(
        &self,
        attention: Attention<&DeviceTensor<'_>>,
        out_grad: &DeviceTensor<'_>,
        gradients: [&DeviceTensor<'_>; 3],
    ) -> Result<()> {
        Queue::of(self, |queue| vendor::attend_backward(queue, attention, out_grad, gradients))
    }
}
