//! Matrix products on cuBLAS.
#![expect(unsafe_code, reason = "cuBLAS is a C library")]

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::cublas::sys::{
    self, cublasComputeType_t as Compute, cublasOperation_t as Operation, cudaDataType_t as Type,
};
use opwright_runtime::kernel::{DeviceTensor, Launch};
use opwright_runtime::shape::broadcast_strides;
use opwright_runtime::{DType, Error, Meta, Policy, Result, Scalar};

use crate::Cuda;
use crate::arguments::address_for_library;
use crate::driver::{Context, Handle, Stream};
use crate::library::{Library, allocating, call};
use crate::product::Gemm;

const LIBRARY: Library = Library::Blas;

/// The size of workspace that NVIDIA recommends for its largest GPUs.
const WORKSPACE_BYTES: usize = 32 << 20;

/// A cuBLAS handle that queues its work on one stream.
#[derive(Debug)]
pub(crate) struct Blas {
    context: &'static Context,
    raw: Handle<sys::cublasContext>,
}

impl Blas {
    pub(crate) fn new(stream: &Stream) -> Result<Self> {
        let mut raw = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { allocating!(stream.context, cublasCreate_v2(&mut raw)) }?;
        let blas = Self { context: stream.context, raw: Handle(raw) };
        // Without this mode, cuBLAS may round partial sums of 16-bit floats to 16 bits.
        let mode = sys::cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        // SAFETY: the stream outlives the handle, which is dropped before it.
        unsafe {
            call!(blas.context, cublasSetStream_v2(raw, stream.raw().cast()))?;
            call!(blas.context, cublasSetMathMode(raw, mode))?;
        }
        Ok(blas)
    }

    /// Moves the handle to a borrowed `stream`. It serves many of those, which may overlap or be captured, so each call
    /// brings its own workspace.
    fn move_to(&mut self, stream: &Stream, workspace: u64) -> Result<()> {
        // SAFETY: the stream is alive while the handle is used for it. The workspace is on the GPU, and has that size.
        unsafe {
            call!(self.context, cublasSetStream_v2(self.raw.0, stream.raw().cast()))?;
            let workspace = workspace as *mut c_void;
            call!(self.context, cublasSetWorkspace_v2(self.raw.0, workspace, WORKSPACE_BYTES))
        }
    }

    /// Queues `gemm`. `operands` are the address and the dtype of `A`, `B` and `C`, and `factors` are alpha and beta.
    fn run(&mut self, gemm: &Gemm, operands: [(u64, DType); 3], factors: [f64; 2]) -> Result<()> {
        let dtype = operands[0].1;
        let compute = match dtype {
            DType::F64 | DType::C128 => Compute::CUBLAS_COMPUTE_64F,
            DType::F32 if Policy::current().allows_tf32() => Compute::CUBLAS_COMPUTE_32F_FAST_TF32,
            _ => Compute::CUBLAS_COMPUTE_32F,
        };
        let [a_type, b_type, c_type] =
            [data_type(dtype)?, data_type(operands[1].1)?, data_type(operands[2].1)?];
        let factors = factors.map(|value| Aligned(Scalar::Float(value).to_bytes(dtype.compute())));
        let [alpha, beta] = factors.each_ref().map(|factor| factor.0.as_ptr().cast());
        let (handle, algorithm) = (self.raw.0, sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT);
        let [a_op, b_op, _] = gemm.operands.map(|it| {
            if it.is_transposed { Operation::CUBLAS_OP_T } else { Operation::CUBLAS_OP_N }
        });
        let [(lda, a_stride), (ldb, b_stride), (ldc, c_stride)] =
            gemm.operands.map(|it| (it.ld as i64, it.stride as i64));
        let [m, n, k, batch] = [gemm.m, gemm.n, gemm.k, gemm.batch].map(|size| size as i64);
        for offsets in gemm.calls() {
            let [a, b, c] = std::array::from_fn(|index| {
                let (address, dtype) = operands[index];
                address.wrapping_add_signed((offsets[index] * dtype.size() as isize) as i64)
                    as *mut c_void
            });
            // SAFETY: the two factors are on the host, in the compute type, and are read before the call
            // returns. The matrices are on the GPU.
            unsafe {
                allocating!(
                    self.context,
                    cublasGemmStridedBatchedEx_64(
                        handle, a_op, b_op, m, n, k, alpha, a, a_type, lda, a_stride, b, b_type,
                        ldb, b_stride, beta, c, c_type, ldc, c_stride, batch, compute, algorithm
                    )
                )
            }?;
        }
        Ok(())
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        // SAFETY: the handle is destroyed once.
        let _ = unsafe { call!(self.context, cublasDestroy_v2(self.raw.0)) };
    }
}

/// A factor on the host. It is aligned because cuBLAS reads a complex double as one vector.
#[repr(C, align(16))]
struct Aligned([u8; 16]);

fn data_type(dtype: DType) -> Result<Type> {
    Ok(match dtype {
        DType::F16 => Type::CUDA_R_16F,
        DType::BF16 => Type::CUDA_R_16BF,
        DType::F32 => Type::CUDA_R_32F,
        DType::F64 => Type::CUDA_R_64F,
        DType::C64 => Type::CUDA_C_32F,
        DType::C128 => Type::CUDA_C_64F,
        other => return Err(Error::faulty(format!("cuBLAS does not multiply {other}"))),
    })
}

/// Implements [`CudaLaunch::multiply`](crate::CudaLaunch::multiply).
pub(crate) fn multiply(
    launch: &Launch<'_, Cuda>,
    x: &DeviceTensor<'_>,
    y: &DeviceTensor<'_>,
    scale: f64,
    out: &DeviceTensor<'_>,
    adds: bool,
) -> Result<()> {
    let misfit = || {
        let [x, y, out] = [x.meta(), y.meta(), out.meta()];
        Error::faulty(format!("cuBLAS cannot multiply {x:?} and {y:?} into {out:?}"))
    };
    let (&[.., rows, depth], &[.., y_depth, columns], [batch @ .., _, _]) =
        (x.dims(), y.dims(), out.dims())
    else {
        return Err(misfit());
    };
    let dtype = x.meta().dtype();
    let fits = depth == y_depth
        && out.dims().ends_with(&[rows, columns])
        && out.is_writable()
        && y.meta().dtype() == dtype
        && [dtype, dtype.compute()].contains(&out.meta().dtype());
    match (fits, out.meta().numel(), depth) {
        (false, ..) => return Err(misfit()),
        (_, 0, _) => return Ok(()),
        (_, _, 0) => return if adds { Ok(()) } else { launch.fill(0, out) },
        _ => {}
    }

    let strides = |it: &DeviceTensor<'_>, matrix: [usize; 2]| {
        broadcast_strides(it.dims(), it.strides(), &[batch, &matrix].concat())
    };
    let (x_strides, y_strides) = (strides(x, [rows, depth])?, strides(y, [depth, columns])?);
    let gemm = match Gemm::plan(out.dims(), depth, [&x_strides, &y_strides, out.strides()]) {
        Ok(gemm) => gemm,
        Err(0) => return multiply(launch, &packed(launch, x)?, y, scale, out, adds),
        Err(1) => return multiply(launch, x, &packed(launch, y)?, scale, out, adds),
        Err(_) => return Err(misfit()),
    };
    let place = |it| address_for_library(it).map(|address| (address, it.meta().dtype()));
    let (stream, mut blas) = (&launch.stream().raw, launch.stream().blas()?);
    if stream.is_borrowed {
        let workspace = launch.scratch(Meta::new(&[WORKSPACE_BYTES], DType::U8)?)?;
        blas.move_to(stream, address_for_library(&workspace)?)?;
    }
    blas.run(&gemm, [place(y)?, place(x)?, place(out)?], [scale, adds.into()])
}

fn packed<'a>(launch: &'a Launch<'_, Cuda>, tensor: &DeviceTensor<'_>) -> Result<DeviceTensor<'a>> {
    let copy = launch.scratch(tensor.meta().clone())?;
    launch.copy(tensor, &copy).map(|()| copy.read_only())
}
