//! What the package asks of PyTorch. Each thing is looked up once, in whichever version the program has imported.
#![expect(unsafe_code, reason = "PyTorch gives memory, streams and functions as addresses")]

use std::ffi::{OsString, c_void};
use std::sync::{Arc, OnceLock};

use dlpark::TensorRef;
use dlpark::python::consumer::exchange::ExchangeApi;
use dlpark::python::from_dlpack;
use libloading::Library;
use opwright_cuda::Cuda;
use opwright_runtime::cpu::parallel::ExternalPool;
use opwright_runtime::device::{self, Stream};
use opwright_runtime::memory::Holder;
use opwright_runtime::{DType, Meta, Place, Tensor};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};

use crate::dlpack::{Memory, gpu_of};
use crate::error::{Failure, Result};

pub(super) struct Torch {
    module: Py<PyModule>,
    exchange: Option<Exchange>,
    empty_strided: Py<PyAny>,
    is_grad_enabled: Py<PyAny>,
    /// The keyword arguments that make a tensor of each dtype on the CPU, in the order of [`DType::ALL`].
    on_cpu: Vec<Py<PyDict>>,
}

/// DLPack's table of C functions, which PyTorch has from version 2.10.
struct Exchange(ExchangeApi);

// SAFETY: the table is constant and lives as long as the process. Its functions are called only with the GIL.
unsafe impl Send for Exchange {}
// SAFETY: as for `Send`.
unsafe impl Sync for Exchange {}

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
        let cpu = module.call_method1("device", ("cpu",))?;
        let options = |dtype: DType| {
            let options = PyDict::new(py);
            options.set_item(intern!(py, "dtype"), module.getattr(dtype.name())?)?;
            options.set_item(intern!(py, "device"), &cpu).map(|()| options.unbind())
        };
        let on_cpu = DType::ALL.into_iter().map(options).collect::<PyResult<Vec<_>>>()?;
        let empty_strided = module.getattr("empty_strided")?;
        let any_tensor = empty_strided.call(((), ()), Some(on_cpu[0].bind(py)))?;

        let extension: OsString = module.getattr("_C")?.getattr("__file__")?.extract()?;
        // SAFETY: the file is loaded already, and Python never unloads it. The type is that of PyTorch's stable header.
        let parallel_for = unsafe {
            Library::new(&extension)
                .and_then(|it| it.get::<ParallelFor>("torch_parallel_for").map(|it| *it))
        };
        parallel_for.into_iter().for_each(|it| _ = PARALLEL_FOR.set(it));

        Ok(Self {
            exchange: ExchangeApi::from_object(any_tensor.as_borrowed())?.map(Exchange),
            empty_strided: empty_strided.unbind(),
            is_grad_enabled: module.getattr("is_grad_enabled")?.unbind(),
            on_cpu,
            module: module.unbind(),
        })
    }

    pub(super) fn is_grad_enabled(&self, py: Python<'_>) -> PyResult<bool> {
        self.is_grad_enabled.bind(py).call0()?.is_truthy()
    }

    /// A tensor of the runtime over the memory of PyTorch's `tensor`. Nothing orders it with any stream.
    pub(super) fn borrow(&self, tensor: &Bound<'_, PyAny>) -> Result<Tensor> {
        Ok(self.borrow_if(tensor, |_, _| true)?.expect("every tensor is accepted"))
    }

    /// As [`Torch::borrow`], or `None` unless the tensor's place and dtype are `accepted`.
    #[inline]
    pub(super) fn borrow_if(
        &self,
        tensor: &Bound<'_, PyAny>,
        accepted: impl FnOnce(Place, DType) -> bool,
    ) -> Result<Option<Tensor>> {
        let memory = self.memory(tensor)?;
        let borrow = |memory: Memory| {
            // SAFETY: PyTorch keeps the memory for as long as the tensor lives, unless another thread resizes it.
            unsafe { memory.into_tensor(Box::new(tensor.clone().unbind())) }
        };
        accepted(memory.place, memory.meta.dtype()).then(|| borrow(memory)).transpose()
    }

    #[inline]
    fn memory(&self, tensor: &Bound<'_, PyAny>) -> Result<Memory> {
        let refusal = |error| Failure::expected("a dense tensor with memory", tensor, error);
        let Some(Exchange(exchange)) = &self.exchange else {
            let py = tensor.py();
            let native = self.module.bind(py).getattr(intern!(py, "_C"))?;
            let capsule = native.call_method1(intern!(py, "_to_dlpack"), (tensor,));
            let managed = from_dlpack(capsule.map_err(refusal)?.as_borrowed(), None, None)?;
            return Memory::of(managed.validate());
        };
        // SAFETY: PyTorch's description stays valid until the callback returns.
        let read = |described: &_, _| Memory::of(unsafe { TensorRef::from_raw(described) });
        exchange.with_tensor_view_no_sync(tensor.as_borrowed(), read).map_err(refusal)?
    }

    /// Allocates a tensor on the CPU, or on the current stream of a GPU. `strides` leave no gaps.
    pub(super) fn empty<'py>(
        &self,
        py: Python<'py>,
        place: Place,
        meta: &Meta,
        strides: &[isize],
    ) -> Result<Bound<'py, PyAny>> {
        let mut options = self.on_cpu[meta.dtype() as usize].bind(py).clone();
        if let Some(gpu) = gpu_of(place)? {
            options = options.copy()?;
            options.set_item(intern!(py, "device"), format!("cuda:{gpu}"))?;
        }
        let sizes = (PyTuple::new(py, meta.dims())?, PyTuple::new(py, strides)?);
        Ok(self.empty_strided.bind(py).call(sizes, Some(&options))?)
    }

    /// A holder of all the memory of `tensor`, which has come from [`Torch::empty`].
    pub(super) fn holder(&self, py: Python<'_>, tensor: Arc<Py<PyAny>>) -> Result<(Holder, usize)> {
        let memory = self.memory(tensor.bind(py))?;
        // SAFETY: PyTorch keeps the memory for as long as the tensor lives, and nothing else has the tensor.
        Ok((unsafe { memory.holder(Box::new(tensor)) }?, memory.address().unwrap_or(0)))
    }

    /// Borrows the stream that PyTorch's ops on `gpu` are queued on. The result must not outlast the call that asks.
    pub(super) fn current_stream(&self, py: Python<'_>, gpu: u16) -> Result<Stream> {
        let native = self.module.bind(py).getattr(intern!(py, "_C"))?;
        let handle = native.call_method1(intern!(py, "_cuda_getCurrentRawStream"), (gpu,))?;
        let handle = std::ptr::with_exposed_provenance_mut(handle.extract()?);
        // SAFETY: a stream lives for as long as it is PyTorch's current one, and is of the GPU's primary context.
        Ok(unsafe { device::get::<Cuda>(gpu)?.borrow_stream(handle) }?)
    }

    /// PyTorch's threads, if this version lends them.
    pub(super) fn pool(&self) -> Option<ExternalPool> {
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

        PARALLEL_FOR.get().map(|_| run as ExternalPool)
    }
}
