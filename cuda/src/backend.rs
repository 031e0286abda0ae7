//! A GPU as a [`Device`].

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use opwright_runtime::device::{Device, Elements, HostSpan, Recording, Span, place_of};
use opwright_runtime::kernel::{Launch, Rows};
use opwright_runtime::math::Formula;
use opwright_runtime::memory::make_room;
use opwright_runtime::{Cause, Error, Place, Result};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use crate::driver::{self, Context, Stream};
use crate::failure::{Mailbox, Slots};
use crate::launch::Kernels;
use crate::library::Library;
use crate::vendor::{Blas, Dnn, Vendor};
use crate::{CudaEvent, CudaMemory, copy, elementwise, recording};

opwright_runtime::register_device!(Cuda);

/// One GPU.
pub struct Cuda {
    /// The stream that clears fresh memory and runs the libraries' trials, so that neither waits behind other kernels.
    pub(crate) chores: Stream,
    pub(crate) vendor: Vendor,
    pub(crate) kernels: Kernels,
    pub(crate) slots: Arc<Slots>,
    pub(crate) mailbox: Mailbox,
    /// The GPUs that this one has copied from, and so has tried to get direct access to.
    peers: Mutex<HashSet<Place>>,
}

/// A stream of a GPU.
#[derive(Debug)]
pub struct CudaStream {
    // With a handle for each stream, the libraries give the same bits however streams overlap.
    blas: Mutex<Option<Blas>>,
    dnn: Mutex<Option<Dnn>>,
    pub(crate) raw: Stream,
}

impl Cuda {
    /// The GPU's compute capability: 90 for `sm_90`.
    pub fn architecture(&self) -> u32 {
        self.context().architecture
    }

    pub(crate) fn context(&self) -> &'static Context {
        self.chores.context
    }

    /// Allocates memory that is the back end's own, and not the allocator's. That frees what it can if the GPU is full.
    pub(crate) fn allocate_outside_pool(&self, bytes: usize) -> Result<CudaMemory> {
        let place = self.context().place;
        let again = || {
            make_room(place);
            self.allocate(bytes).transpose()
        };
        self.allocate(bytes)
            .transpose()
            .or_else(again)
            .ok_or(Cause::OutOfMemory { place, bytes })?
    }
}

impl CudaStream {
    pub(crate) fn new(raw: Stream) -> Self {
        Self { raw, blas: Mutex::default(), dnn: Mutex::default() }
    }

    /// Returns the `CUstream`, for a library of your own, and makes the GPU's primary context current on the calling
    /// thread.
    pub fn handle(&self) -> Result<*mut std::ffi::c_void> {
        self.raw.context.bind()?.keep();
        Ok(self.raw.raw().cast())
    }

    pub(crate) fn blas(&self) -> Result<MappedMutexGuard<'_, Blas>> {
        self.handle_in(&self.blas, Blas::new)
    }

    pub(crate) fn dnn(&self) -> Result<MappedMutexGuard<'_, Dnn>> {
        self.handle_in(&self.dnn, Dnn::new)
    }

    /// Makes the handle of `library`, if it has one for each stream.
    pub(crate) fn open(&self, library: Library) -> Result<()> {
        match library {
            Library::Blas => self.blas().map(drop),
            Library::Dnn => self.dnn().map(drop),
            Library::Driver | Library::Nvrtc | Library::Nccl => Ok(()),
        }
    }

    /// Makes a library's handle on first use. The library may wait for the whole GPU while it does that.
    fn handle_in<'a, T>(
        &self,
        slot: &'a Mutex<Option<T>>,
        make: fn(&Stream) -> Result<T>,
    ) -> Result<MappedMutexGuard<'a, T>> {
        let mut slot = slot.lock();
        let made = || self.raw.context.between_captures(|| make(&self.raw));
        let handle = slot.take().map_or_else(made, Ok)?;
        Ok(MutexGuard::map(slot, |slot| slot.insert(handle)))
    }
}

impl Device for Cuda {
    const KIND: &'static str = "cuda";
    const IS_PLUG_IN: bool = false;
    const HAS_STRIDED_COPY: bool = true;
    const RUNS_FORMULAS: bool = true;
    const RUNS_ROWS: bool = true;
    const RECORDS_WORK: bool = true;

    type Memory = CudaMemory;
    type Stream = CudaStream;
    type Event = CudaEvent;

    /// Counts the GPUs only if the driver, NVRTC, cuBLAS and cuDNN are all installed, so that every op works on them.
    fn count() -> u16 {
        let is_complete = Library::FOR_OPS.into_iter().all(Library::is_present);
        if is_complete { driver::count(place_of::<Self>(0)).unwrap_or(0) } else { 0 }
    }

    fn open(index: u16) -> Result<Self> {
        let place = place_of::<Self>(index);
        let count = driver::count(place)?;
        if index >= count {
            let gpus = if count == 1 { "1 GPU".to_owned() } else { format!("{count} GPUs") };
            return Err(Error::device(place, format!("the driver shows {gpus}")));
        }
        Library::Nvrtc.load()?;
        let chores = Context::open(index)?.create_stream()?;
        let (vendor, kernels, slots, mailbox, peers) = Default::default();
        Ok(Self { chores, vendor, kernels, slots, mailbox, peers })
    }

    fn allocate(&self, bytes: usize) -> Result<Option<CudaMemory>> {
        let Some(memory) = self.chores.context.allocate(bytes)? else { return Ok(None) };
        self.chores.clear(&memory)?;
        self.chores.record()?.synchronize().map(|()| Some(memory))
    }

    fn pin(&self, pages: &[u8]) -> Result<()> {
        self.chores.context.pin(pages)
    }

    fn unpin(&self, pages: &[u8]) {
        self.chores.context.unpin(pages);
    }

    fn create_stream(&self) -> Result<CudaStream> {
        self.context().create_stream().map(CudaStream::new)
    }

    fn create_default_stream(&self) -> Result<CudaStream> {
        self.context().create_blocking_stream().map(CudaStream::new)
    }

    fn upload(&self, stream: &CudaStream, from: HostSpan, to: Span<'_, CudaMemory>) -> Result<()> {
        stream.raw.upload(&from, &to)
    }

    fn download(
        &self,
        stream: &CudaStream,
        from: Span<'_, CudaMemory>,
        to: HostSpan,
    ) -> Result<()> {
        stream.raw.download(&from, &to)
    }

    fn copy(
        &self,
        stream: &CudaStream,
        from: Span<'_, CudaMemory>,
        to: Span<'_, CudaMemory>,
    ) -> Result<()> {
        let (here, there) = (self.chores.context, from.memory.context);
        if there.place != here.place && self.peers.lock().insert(there.place) {
            here.try_direct_access(there);
            there.try_direct_access(here);
        }
        recording::copy_through_table(self, &stream.raw, &from, &to)
            .unwrap_or_else(|| stream.raw.copy(&from, &to))
    }

    fn copy_strided(
        &self,
        stream: &CudaStream,
        dims: &[usize],
        from: Elements<'_, CudaMemory>,
        to: Elements<'_, CudaMemory>,
    ) -> Result<()> {
        copy::launch(&self.kernels, &stream.raw, dims, from, to)
    }

    fn reaches(&self, _: &Self) -> bool {
        true
    }

    fn record(&self, stream: &CudaStream) -> Result<CudaEvent> {
        stream.raw.record()
    }

    fn wait(&self, stream: &CudaStream, event: &CudaEvent) -> Result<()> {
        stream.raw.wait(event)
    }

    fn is_reached(&self, event: &CudaEvent) -> Result<bool> {
        event.is_reached()
    }

    fn synchronize(&self, event: &CudaEvent) -> Result<()> {
        event.synchronize()
    }

    fn elapsed(&self, start: &CudaEvent, end: &CudaEvent) -> Result<Duration> {
        start.until(end)
    }

    fn launch_formula(
        &self,
        stream: &CudaStream,
        formula: &Formula,
        dims: &[usize],
        operands: &[Elements<'_, CudaMemory>],
    ) -> Result<()> {
        elementwise::launch(&self.kernels, &stream.raw, formula, dims, operands)
    }

    fn launch_rows(
        launch: &Launch<'_, Self>,
        formula: &Formula,
        rows: &Rows,
        operands: &[Elements<'_, CudaMemory>],
    ) -> Result<()> {
        crate::rows::launch(launch, formula, rows, operands)
    }

    fn record_work(
        &self,
        streams: &[&CudaStream],
        moving: &[Span<'_, CudaMemory>],
        has_vendor_kernels: bool,
        issue: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Box<dyn Recording<Self>>> {
        recording::record(streams, moving, has_vendor_kernels, issue)
    }
}

impl fmt::Debug for Cuda {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cuda({}, sm_{})", self.chores.context.place, self.architecture())
    }
}
