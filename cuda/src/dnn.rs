//! Convolutions on cuDNN.
#![expect(unsafe_code, reason = "cuDNN is a C library")]

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::cudnn::sys::{
    self, cudnnConvolutionFwdAlgo_t as Algorithm, cudnnDataType_t as Type, cudnnMathType_t as Math,
};
use opwright_runtime::kernel::{DeviceTensor, Launch};
use opwright_runtime::shape::Layout;
use opwright_runtime::{DType, Error, Meta, Policy, Result};

use crate::arguments::address_for_library;
use crate::convolution::{Descriptors, MOST_ELEMENTS};
use crate::driver::{Context, Handle, Stream};
use crate::library::{Library, allocating, call};
use crate::{Convolution, Cuda};

/// The alignment of each tensor, in bytes. cuDNN's fast kernels load whole vectors.
const ALIGNMENT: u64 = 16;

/// The algorithms to try, the faster first. Unlike Winograd and FFT, both only add up products, and do so in a fixed
/// order.
const ALGORITHMS: [Algorithm; 2] = [
    Algorithm::CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
    Algorithm::CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM,
];

const LIBRARY: Library = Library::Dnn;

/// A cuDNN handle that queues its work on one stream, with the descriptors that each call fills in. A descriptor is
/// null until it has been created.
#[derive(Debug)]
pub(crate) struct Dnn {
    context: &'static Context,
    raw: Handle<sys::cudnnContext>,
    x: Handle<sys::cudnnTensorStruct>,
    out: Handle<sys::cudnnTensorStruct>,
    weight: Handle<sys::cudnnFilterStruct>,
    window: Handle<sys::cudnnConvolutionStruct>,
}

impl Dnn {
    pub(crate) fn new(stream: &Stream) -> Result<Self> {
        let (context, mut raw) = (stream.context, null_mut());
        // SAFETY: the pointer is to a local.
        unsafe { allocating!(context, cudnnCreate(&mut raw)) }?;
        let (x, out, weight, window) = Default::default();
        let mut dnn = Self { context, raw: Handle(raw), x, out, weight, window };
        dnn.move_to(stream)?;
        // SAFETY: the pointers are to fields.
        unsafe {
            call!(context, cudnnCreateTensorDescriptor(&mut dnn.x.0))?;
            call!(context, cudnnCreateTensorDescriptor(&mut dnn.out.0))?;
            call!(context, cudnnCreateFilterDescriptor(&mut dnn.weight.0))?;
            call!(context, cudnnCreateConvolutionDescriptor(&mut dnn.window.0))?;
        }
        Ok(dnn)
    }

    fn move_to(&mut self, stream: &Stream) -> Result<()> {
        // SAFETY: the stream is alive while the handle is used for it.
        unsafe { call!(self.context, cudnnSetStream(self.raw.0, stream.raw().cast())) }
    }

    fn describe(&mut self, call: &Descriptors, dtype: DType) -> Result<()> {
        let (ty, math) = match dtype {
            DType::F16 => (Type::CUDNN_DATA_HALF, Math::CUDNN_TENSOR_OP_MATH),
            DType::BF16 => (Type::CUDNN_DATA_BFLOAT16, Math::CUDNN_TENSOR_OP_MATH),
            // cuDNN's default allows TF32.
            DType::F32 if Policy::current().allows_tf32() => {
                (Type::CUDNN_DATA_FLOAT, Math::CUDNN_DEFAULT_MATH)
            }
            DType::F32 => (Type::CUDNN_DATA_FLOAT, Math::CUDNN_FMA_MATH),
            other => return Err(Error::faulty(format!("cuDNN does not convolve {other} here"))),
        };
        let format = sys::cudnnTensorFormat_t::CUDNN_TENSOR_NHWC;
        let mode = sys::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION;
        let ([k, c, r, s], sum_type) = (call.weight, Type::CUDNN_DATA_FLOAT);
        let [pad_h, pad_w, u, v, dilation_h, dilation_w] = call.window;
        let (context, window) = (self.context, self.window.0);
        // SAFETY: the descriptors are alive, and cuDNN checks the numbers.
        unsafe {
            for (tensor, [n, c, h, w]) in [(self.x.0, call.x), (self.out.0, call.out)] {
                call!(context, cudnnSetTensor4dDescriptor(tensor, format, ty, n, c, h, w))?;
            }
            call!(context, cudnnSetFilter4dDescriptor(self.weight.0, ty, format, k, c, r, s))?;
            call!(
                context,
                cudnnSetConvolution2dDescriptor(
                    window, pad_h, pad_w, u, v, dilation_h, dilation_w, mode, sum_type
                )
            )?;
            call!(context, cudnnSetConvolutionGroupCount(window, call.groups))?;
            call!(context, cudnnSetConvolutionMathType(window, math))
        }
    }

    /// Returns the size of the workspace that `algorithm` needs for the described convolution, or an error if it does
    /// not support it.
    fn workspace_bytes(&mut self, algorithm: Algorithm) -> Result<usize> {
        let mut bytes = 0;
        let Self { context, raw, x, out, weight, window } = &*self;
        // SAFETY: the descriptors are alive, and the pointer is to a local.
        unsafe {
            call!(
                context,
                cudnnGetConvolutionForwardWorkspaceSize(
                    raw.0, x.0, weight.0, window.0, out.0, algorithm, &mut bytes
                )
            )
        }?;
        Ok(bytes)
    }

    /// Queues the described convolution. `addresses` are those of `x`, the weight, `out` and the workspace, which has
    /// `bytes` bytes.
    fn forward(
        &mut self,
        algorithm: Algorithm,
        addresses: [u64; 4],
        bytes: usize,
        adds: bool,
    ) -> Result<()> {
        let [x_data, w_data, out_data, workspace] = addresses.map(|address| address as *mut c_void);
        let Self { context, raw, x, out, weight, window } = &*self;
        let factors = [1.0, f32::from(adds)];
        let [alpha, beta] = factors.each_ref().map(|factor| std::ptr::from_ref(factor).cast());
        // SAFETY: the two factors are on the host, are floats as they must be for these dtypes, and are
        // read before the call returns. The rest is on the GPU.
        unsafe {
            allocating!(
                context,
                cudnnConvolutionForward(
                    raw.0, alpha, x.0, x_data, weight.0, w_data, window.0, algorithm, workspace,
                    bytes, beta, out.0, out_data
                )
            )
        }
    }
}

impl Drop for Dnn {
    fn drop(&mut self) {
        // SAFETY: each object is destroyed once, and destroying a null descriptor does nothing.
        let _ = unsafe {
            [
                call!(self.context, cudnnDestroyTensorDescriptor(self.x.0)),
                call!(self.context, cudnnDestroyTensorDescriptor(self.out.0)),
                call!(self.context, cudnnDestroyFilterDescriptor(self.weight.0)),
                call!(self.context, cudnnDestroyConvolutionDescriptor(self.window.0)),
                call!(self.context, cudnnDestroy(self.raw.0)),
            ]
        };
    }
}

/// Implements [`CudaLaunch::convolve`](crate::CudaLaunch::convolve).
pub(crate) fn convolve(
    launch: &Launch<'_, Cuda>,
    x: &DeviceTensor<'_>,
    weight: &DeviceTensor<'_>,
    convolution: Convolution,
    out: &DeviceTensor<'_>,
    adds: bool,
) -> Result<()> {
    let dtype = out.meta().dtype();
    let dims = |it: &DeviceTensor<'_>| {
        let fits = it.meta().dtype() == dtype
            && Layout::ChannelsLast.packs(it.dims(), it.strides())
            && out.is_writable();
        let meta = it.meta();
        <[usize; 4]>::try_from(it.dims()).ok().filter(|_| fits).ok_or_else(|| {
            Error::faulty(format!("cuDNN needs channels-last images of {dtype}, found {meta:?}"))
        })
    };
    let dims = [dims(x)?, dims(weight)?, dims(out)?];
    if dims.as_flattened().contains(&0) {
        return if adds { Ok(()) } else { launch.fill(0, out) };
    }
    let (x, weight) = (aligned(launch, x)?, aligned(launch, weight)?);
    let start = |it, skipped: usize| {
        address_for_library(it).map(|address| address + (skipped * dtype.size()) as u64)
    };
    if !start(out, 0)?.is_multiple_of(ALIGNMENT) {
        return Err(Error::faulty(format!("cuDNN needs its output aligned to {ALIGNMENT} bytes")));
    }

    let (stream, mut dnn) = (&launch.stream().raw, launch.stream().dnn()?);
    if stream.is_borrowed {
        dnn.move_to(stream)?;
    }
    for call in convolution.calls(MOST_ELEMENTS, dims)? {
        dnn.describe(&call, dtype)?;
        let mut attempt = |algorithm| {
            let bytes = dnn.workspace_bytes(algorithm)?;
            let workspace = launch.scratch(Meta::new(&[bytes], DType::U8)?)?;
            let workspace = address_for_library(&workspace)?;
            let (x, out) = (start(&x, call.starts[0])?, start(out, call.starts[1])?);
            dnn.forward(algorithm, [x, start(&weight, 0)?, out, workspace], bytes, adds)
        };
        // cuDNN refuses an algorithm before it has written anything.
        attempt(ALGORITHMS[0]).or_else(|first| attempt(ALGORITHMS[1]).map_err(|_| first))?;
    }
    Ok(())
}

/// Returns `images`, or a copy in scratch memory if their address is not aligned for cuDNN. A view may start anywhere
/// in its holder.
fn aligned<'a>(
    launch: &'a Launch<'_, Cuda>,
    images: &DeviceTensor<'a>,
) -> Result<DeviceTensor<'a>> {
    if address_for_library(images)?.is_multiple_of(ALIGNMENT) {
        return Ok(images.clone());
    }
    let stored = images.permute(&[0, 2, 3, 1])?;
    let copy = launch.scratch(stored.meta().clone())?;
    launch.copy(&stored, &copy).and_then(|()| copy.permute(&[0, 3, 1, 2]))
}
