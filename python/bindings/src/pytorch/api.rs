//! What the package asks of PyTorch. Each thing is looked up once, in whichever version the program has imported.
#![expect(unsafe_code, reason = "PyTorch gives memory, streams and functions as addresses")]

use std::cell::OnceCell;
use std::ffi::{OsString, c_void};
use std::iter::zip;
use std::mem::MaybeUninit;
use std::slice;
use std::sync::{Arc, OnceLock};

use dlpark::ffi::{
    DLManagedTensor, DLPACK_MAJOR_VERSION, DLPackDLTensorFromPyObjectNoSync, DLPackExchangeAPI,
    DLPackVersion, DLTensor,
};
use dlpark::python::{ImportedDlpack, from_dlpack};
use dlpark::{Managed, TensorRef};
use libloading::Library;
use opwright_cuda::Cuda;
use opwright_runtime::cpu::parallel::on_pool;
use opwright_runtime::device::{self, Stream};
use opwright_runtime::memory::Holder;
use opwright_runtime::{DType, Meta, Tensor};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyDict, PyTuple};

use crate::classes::TORCH_TENSOR;
use crate::dlpack::Memory;
use crate::error::{Failure, Result};

pub(super) struct Torch {
    /// The module `torch._C`.
    native: Py<PyAny>,
    /// The globals of the module `torch.autograd.forward_ad`.
    forward_ad: Py<PyDict>,
    /// The classes `Tensor` and `Parameter`, which change nothing of what an op does.
    ordinary: [Py<PyAny>; 2],
    /// Each dtype, in the order of [`DType::ALL`].
    dtypes: Vec<Py<PyAny>>,
    /// The function of DLPack's C exchange table that describes a tensor. PyTorch has the table from version 2.10.
    describe: DLPackDLTensorFromPyObjectNoSync,
    /// The allocators that `torch.compile`'s code calls. They take half the time of `torch.empty_strided`.
    empty_on_cpu: Py<PyAny>,
    empty_on_gpu: Py<PyAny>,
    is_grad_enabled: Py<PyAny>,
    has_transforms: Py<PyAny>,
}

type Chunk = extern "C" fn(begin: i64, end: i64, job: *mut c_void);
type ParallelFor = unsafe extern "C" fn(i64, i64, i64, Chunk, *mut c_void) -> i32;

/// `torch_parallel_for` of PyTorch's stable C interface, which it has from version 2.10.
static PARALLEL_FOR: OnceLock<ParallelFor> = OnceLock::new();

impl Torch {
    #[inline]
    pub(super) fn get(py: Python<'_>) -> PyResult<&'static Self> {
        static TORCH: PyOnceLock<Torch> = PyOnceLock::new();
        TORCH.get_or_try_init(py, || Self::look_up(py))
    }

    fn look_up(py: Python<'_>) -> PyResult<Self> {
        let module = py.import("torch")?;
        let (native, class) = (module.getattr("_C")?, module.getattr("Tensor")?);
        let allocators = native.getattr("_dynamo")?.getattr("guards")?;
        let dtypes =
            DType::ALL.into_iter().map(|dtype| module.getattr(dtype.name()).map(Bound::unbind));

        let table = class
            .getattr_opt("__dlpack_c_exchange_api__")?
            .map(Bound::cast_into::<PyCapsule>)
            .transpose()?;
        let table = table.map(|it| it.pointer_checked(Some(c"dlpack_exchange_api"))).transpose()?;
        // SAFETY: such a capsule points to a table that is never freed. It starts with its version, and has this layout
        // in every minor version.
        let describe = table.and_then(|table| unsafe {
            let is_known = table.cast::<DLPackVersion>().as_ref().major == DLPACK_MAJOR_VERSION;
            is_known.then(|| {
                table.cast::<DLPackExchangeAPI>().as_ref().dltensor_from_py_object_no_sync
            })?
        });

        let extension: OsString = native.getattr("__file__")?.extract()?;
        // SAFETY: the file is loaded already, and Python never unloads it. The type is that of PyTorch's stable header.
        let parallel_for = unsafe {
            Library::new(&extension)
                .and_then(|it| it.get::<ParallelFor>("torch_parallel_for").map(|it| *it))
        };
        parallel_for.into_iter().for_each(|it| _ = PARALLEL_FOR.set(it));

        Ok(Self {
            forward_ad: py.import("torch.autograd.forward_ad")?.dict().unbind(),
            ordinary: [class.unbind(), module.getattr("nn")?.getattr("Parameter")?.unbind()],
            dtypes: dtypes.collect::<PyResult<_>>()?,
            describe,
            empty_on_cpu: allocators.getattr("_empty_strided_cpu")?.unbind(),
            empty_on_gpu: allocators.getattr("_empty_strided_cuda")?.unbind(),
            is_grad_enabled: module.getattr("is_grad_enabled")?.unbind(),
            has_transforms: native.getattr("_are_functorch_transforms_active")?.unbind(),
            native: native.unbind(),
        })
    }

    pub(super) fn native<'py>(&self, py: Python<'py>) -> &Bound<'py, PyAny> {
        self.native.bind(py)
    }

    /// Whether a tensor may have a tangent.
    pub(super) fn has_forward_mode(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self
            .forward_ad
            .bind(py)
            .as_any()
            .get_item(intern!(py, "_current_level"))?
            .extract::<i64>()?
            >= 0)
    }

    /// Whether the thread is inside a transform of `torch.func`, whose tensors may wrap others.
    pub(super) fn has_transforms(&self, py: Python<'_>) -> PyResult<bool> {
        self.has_transforms.bind(py).call0()?.is_truthy()
    }

    pub(super) fn has_tangent(&self, tensor: &Bound<'_, PyAny>) -> PyResult<bool> {
        let tangent = || {
            self.forward_ad
                .bind(tensor.py())
                .as_any()
                .get_item("unpack_dual")?
                .call1((tensor,))?
                .getattr("tangent")
        };
        Ok(self.has_forward_mode(tensor.py())? && !tangent()?.is_none())
    }

    /// Whether `value` is a tensor, and of no subclass that could change what an op does.
    #[inline]
    pub(super) fn is_ordinary_tensor(&self, value: &Bound<'_, PyAny>) -> bool {
        self.ordinary.iter().any(|class| class.as_ptr() == value.get_type_ptr().cast())
    }

    /// The dtype that `value` is, if it is one of PyTorch's.
    pub(super) fn dtype_of(&self, value: &Bound<'_, PyAny>) -> Option<DType> {
        zip(DType::ALL, &self.dtypes).find(|(_, own)| value.is(*own)).map(|(dtype, _)| dtype)
    }

    pub(super) fn is_grad_enabled(&self, py: Python<'_>) -> PyResult<bool> {
        self.is_grad_enabled.bind(py).call0()?.is_truthy()
    }

    /// Shows `read` DLPack's description of `tensor`, with its dims and its strides.
    #[inline]
    pub(super) fn describe<R>(
        &self,
        tensor: &Bound<'_, PyAny>,
        read: impl FnOnce(&DLTensor, &[i64], &[i64]) -> R,
    ) -> PyResult<R> {
        if !self.is_ordinary_tensor(tensor) && !TORCH_TENSOR.has_instance(tensor)? {
            return Err(PyTypeError::new_err("expected a tensor"));
        }
        let (mut slot, managed) = (MaybeUninit::uninit(), OnceCell::new());
        let described = match self.describe {
            // SAFETY: the function takes a tensor, and fills the slot unless it raises.
            Some(describe) => unsafe {
                if describe(tensor.as_ptr().cast(), slot.as_mut_ptr()) != 0 {
                    return Err(PyErr::fetch(tensor.py()));
                }
                slot.assume_init_ref()
            },
            None => {
                let exported = self.export(tensor)?;
                // SAFETY: PyTorch has made the description, and `managed` keeps it.
                unsafe { managed.get_or_init(|| exported).tensor() }
            }
        };
        let rank = described.ndim as usize;
        let [dims, strides] = [described.shape, described.strides].map(|sizes| {
            // SAFETY: PyTorch gives a dim and a stride for each axis, which stay valid until Python runs again.
            if rank == 0 { &[] } else { unsafe { slice::from_raw_parts(sizes, rank) } }
        });
        Ok(read(described, dims, strides))
    }

    fn export(&self, tensor: &Bound<'_, PyAny>) -> PyResult<Managed<DLManagedTensor>> {
        let py = tensor.py();
        let capsule = self.native(py).call_method1(intern!(py, "_to_dlpack"), (tensor,))?;
        match from_dlpack(capsule.as_borrowed(), None, None)? {
            ImportedDlpack::Legacy(managed) => Ok(managed),
            ImportedDlpack::Versioned(_) => {
                Err(PyTypeError::new_err("expected a capsule without a version"))
            }
        }
    }

    /// A tensor of the runtime over the memory of PyTorch's `tensor`. Nothing orders it with any stream.
    pub(super) fn borrow(&self, tensor: &Bound<'_, PyAny>) -> Result<Tensor> {
        // SAFETY: PyTorch keeps the memory for as long as the tensor lives, unless another thread resizes it.
        unsafe { self.memory(tensor)?.into_tensor(Box::new(tensor.clone().unbind())) }
    }

    fn memory(&self, tensor: &Bound<'_, PyAny>) -> Result<Memory> {
        let refusal =
            |error| Failure::expected("a tensor that is not sparse and has memory", tensor, error);
        let read = |described: &DLTensor, _: &_, _: &_| {
            // SAFETY: the description stays valid until this closure returns.
            Memory::of(unsafe { TensorRef::from_raw(described) })
        };
        self.describe(tensor, read).map_err(refusal)?
    }

    /// The arguments that ask for a new tensor. `strides` leave no gaps.
    pub(super) fn request<'py>(
        &self,
        py: Python<'py>,
        meta: &Meta,
        strides: &[isize],
    ) -> PyResult<Bound<'py, PyTuple>> {
        let dtype = &self.dtypes[meta.dtype() as usize];
        (PyTuple::new(py, meta.dims())?, PyTuple::new(py, strides)?, dtype).into_pyobject(py)
    }

    #[inline]
    pub(super) fn empty_on_cpu<'py>(
        &self,
        request: &Bound<'py, PyTuple>,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.empty_on_cpu.bind(request.py()).call1(request)
    }

    /// Allocates a tensor on the CPU, or for the current stream of a GPU.
    pub(super) fn empty<'py>(
        &self,
        gpu: Option<u16>,
        request: &Bound<'py, PyTuple>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, Some(gpu)) = (request.py(), gpu) else { return self.empty_on_cpu(request) };
        let outer = self.native(py).call_method1(intern!(py, "_cuda_exchangeDevice"), (gpu,))?;
        let tensor = self.empty_on_gpu.bind(py).call1(request);
        self.native(py).call_method1(intern!(py, "_cuda_maybeExchangeDevice"), (outer,)).and(tensor)
    }

    /// One element, expanded to stand for a tensor with this shape, dtype and device.
    pub(super) fn placeholder<'py>(
        &self,
        description: &Bound<'py, PyTuple>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = description.py();
        let (shape, dtype, device): (Vec<usize>, Bound<'_, PyAny>, Bound<'_, PyAny>) =
            description.extract()?;
        let request =
            (PyTuple::new(py, &shape)?, PyTuple::new(py, shape.iter().map(|_| 0))?, dtype);
        self.empty(device.getattr(intern!(py, "index"))?.extract()?, &request.into_pyobject(py)?)
    }

    /// A holder of all the memory of `tensor`, which has come from [`Torch::empty`].
    pub(super) fn holder(&self, py: Python<'_>, tensor: Arc<Py<PyAny>>) -> Result<(Holder, usize)> {
        let memory = self.memory(tensor.bind(py))?;
        // SAFETY: PyTorch keeps the memory for as long as the tensor lives, and nothing else has the tensor.
        Ok((unsafe { memory.holder(Box::new(tensor)) }?, memory.address().unwrap_or(0)))
    }

    /// Borrows the stream that PyTorch's ops on `gpu` are queued on. The result must not outlast the call that asks.
    pub(super) fn current_stream(&self, py: Python<'_>, gpu: u16) -> Result<Stream> {
        let handle =
            self.native(py).call_method1(intern!(py, "_cuda_getCurrentRawStream"), (gpu,))?;
        let handle = std::ptr::with_exposed_provenance_mut(handle.extract()?);
        // SAFETY: a stream lives for as long as it is PyTorch's current one, and is of the GPU's primary context.
        Ok(unsafe { device::get::<Cuda>(gpu)?.borrow_stream(handle) }?)
    }

    /// Runs `body` with its parallel loops on PyTorch's threads, if this version lends them.
    #[inline]
    pub(super) fn on_its_threads<R>(&self, body: impl FnOnce() -> R) -> R {
        type Job<'a> = &'a (dyn Fn(usize) + Sync);

        extern "C" fn chunk(begin: i64, end: i64, job: *mut c_void) {
            // SAFETY: `run` passes a pointer to its job, and waits for every chunk.
            (begin as usize..end as usize).for_each(unsafe { *job.cast::<Job<'_>>() });
        }

        fn run(count: usize, mut job: Job<'_>) {
            // SAFETY: the function calls `chunk` with the pointer, on any threads, and returns when they are done. It
            // fails only by a C++ exception from a chunk.
            unsafe { PARALLEL_FOR.wait()(0, count as i64, 1, chunk, (&raw mut job).cast()) };
        }

        if PARALLEL_FOR.get().is_some() { on_pool(run, body) } else { body() }
    }
}
