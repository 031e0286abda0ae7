//! What a back end implements.

use std::ops::Range;
use std::time::Duration;

use super::{HostSpan, Reporter};
use crate::dtype::DType;
use crate::error::{Error, Result, catching_panics};
use crate::kernel::{Launch, Rows};
use crate::math::Formula;

/// A back end: memory, copies, streams, events and launches.
///
/// A method that takes a stream only queues its work, behind all that the stream has already. The runtime caches
/// memory, waits for events where streams share a tensor, and drops no memory that queued work may touch. The runtime
/// calls these methods from any thread. A copy is never empty, and its two sides never overlap, though in a graph they
/// may be in one allocation.
#[expect(unused_variables, reason = "the names document the methods that have defaults")]
pub trait Device: Sized + Send + Sync + 'static {
    /// The name that the places of these devices start with: `"npu"` gives `npu:0`.
    const KIND: &'static str;

    /// Whether these devices run the kernels that are declared with `place = plugin`, which name no particular device.
    const IS_PLUG_IN: bool = true;

    /// Whether the back end implements [`Device::copy_strided`]. If not, casts and reorderings run on the host.
    const HAS_STRIDED_COPY: bool = false;

    /// Whether the back end implements [`Device::launch_formula`], and so runs every element-wise kernel.
    const RUNS_FORMULAS: bool = false;

    /// Whether the back end implements [`Device::launch_rows`], and so runs every row kernel.
    const RUNS_ROWS: bool = false;

    /// Whether the back end implements [`Device::record_work`]. If not, a graph queues its steps on every run.
    const RECORDS_WORK: bool = false;

    /// One allocation of the device's memory. Dropping it frees it.
    type Memory: Send + Sync + 'static;

    /// A queue whose work runs in order.
    type Stream: Send + Sync + 'static;

    /// A position in a stream, which another stream or the host can wait for.
    type Event: Send + Sync + 'static;

    /// How many devices of this kind are present.
    fn count() -> u16;

    /// Opens device `index`. The runtime calls this on the device's first use, and keeps the device as long as the
    /// process lasts.
    fn open(index: u16) -> Result<Self>;

    /// Allocates zeroed memory that is aligned for every dtype. Returns `None` if there is no room.
    fn allocate(&self, bytes: usize) -> Result<Option<Self::Memory>>;

    /// Page-locks host memory, before a device of this kind first copies from or to it. The runtime calls this on only
    /// one device of the kind, so the pages must then be pinned for all of them.
    fn pin(&self, pages: &[u8]) -> Result<()> {
        Ok(())
    }

    /// Undoes [`Device::pin`], just before the pages are freed.
    fn unpin(&self, pages: &[u8]) {}

    /// Creates a stream that does not wait for any other.
    fn create_stream(&self) -> Result<Self::Stream>;

    /// Creates the stream that ops are queued on outside any [scope](super::Stream::scope). It may keep order with
    /// the stream that other libraries use by default.
    fn create_default_stream(&self) -> Result<Self::Stream> {
        self.create_stream()
    }

    /// Queues a copy from pinned host memory to this device. `from` and `to` are equally long.
    fn upload(
        &self,
        stream: &Self::Stream,
        from: HostSpan,
        to: Span<'_, Self::Memory>,
    ) -> Result<()>;

    /// Queues a copy from this device to pinned host memory.
    fn download(
        &self,
        stream: &Self::Stream,
        from: Span<'_, Self::Memory>,
        to: HostSpan,
    ) -> Result<()>;

    /// Queues a copy into this device, from itself or from one that it [reaches](Device::reaches).
    fn copy(
        &self,
        stream: &Self::Stream,
        from: Span<'_, Self::Memory>,
        to: Span<'_, Self::Memory>,
    ) -> Result<()>;

    /// Queues a copy within this device that casts and reorders elements of shape `dims`. It must
    /// give what [`Tensor::copy_from`](crate::Tensor::copy_from) gives on the host.
    fn copy_strided(
        &self,
        stream: &Self::Stream,
        dims: &[usize],
        from: Elements<'_, Self::Memory>,
        to: Elements<'_, Self::Memory>,
    ) -> Result<()> {
        Err(Error::unsupported(format!("{} does not implement `copy_strided`", Self::KIND)))
    }

    /// Whether this device's streams can copy from the memory of `peer`, and wait for its events. If not, copies
    /// between the two go through the host.
    fn reaches(&self, peer: &Self) -> bool {
        false
    }

    /// Returns an event that is reached once the work now on `stream` is done.
    fn record(&self, stream: &Self::Stream) -> Result<Self::Event>;

    /// Makes later work on `stream` wait for `event`, without blocking the host.
    fn wait(&self, stream: &Self::Stream, event: &Self::Event) -> Result<()>;

    /// Whether the work that was queued before `event` is done. The call does not block.
    fn is_reached(&self, event: &Self::Event) -> Result<bool>;

    /// Blocks until `event` is reached.
    fn synchronize(&self, event: &Self::Event) -> Result<()>;

    /// Returns the time from one event to a later one of the same stream. Both events have been reached.
    fn elapsed(&self, start: &Self::Event, end: &Self::Event) -> Result<Duration>;

    /// Queues `formula` for each element of shape `dims`, which has no zero. `operands` are the formula's inputs and
    /// then its outputs, with strides for `dims`. An input may be the very same memory as an output.
    ///
    /// The runtime launches one `Formula` value only on one device, and always with the same dims, dtypes and strides.
    /// So what the back end compiles and plans from those can stay in [`Formula::compiled`]. The addresses, their
    /// alignment, the stream and the values of the constants vary from launch to launch.
    fn launch_formula(
        &self,
        stream: &Self::Stream,
        formula: &Formula,
        dims: &[usize],
        operands: &[Elements<'_, Self::Memory>],
    ) -> Result<()> {
        Err(Error::unsupported(format!("{} does not implement `launch_formula`", Self::KIND)))
    }

    /// As [`Device::launch_formula`], for a formula that reduces along `rows`, of which there may be none, or only
    /// empty ones. No input shares memory with an output. An output with a value for each row has no strides along a
    /// row, and one with a total for each column has none between rows.
    fn launch_rows(
        launch: &Launch<'_, Self>,
        formula: &Formula,
        rows: &Rows,
        operands: &[Elements<'_, Self::Memory>],
    ) -> Result<()> {
        Err(Error::unsupported(format!("{} does not implement `launch_rows`", Self::KIND)))
    }

    /// Whether the runtime may run the *reference* (plain CPU) kernel of this name here, through [`Device::launch`].
    /// That suits a device whose memory the host's threads can address. Kernels written for the device need neither
    /// this method nor `launch`, since they queue their work on the stream themselves.
    fn runs_reference(&self, kernel: &str) -> bool {
        false
    }

    /// Queues host code that works on this device's memory.
    fn launch(&self, stream: &Self::Stream, job: Job<'_, Self::Memory>) -> Result<()> {
        Err(Error::unsupported(format!("{} does not implement `launch`", Self::KIND)))
    }

    /// Records the kernels, copies and waits that `issue` queues on `streams`, as into a CUDA graph, and runs none of
    /// them. The work starts and ends on the first stream.
    ///
    /// `moving` is the memory of the graph's inputs and outputs, whose addresses change from run to run. A kernel of
    /// `tier = vendor` (a call of a library such as cuBLAS) is never given that memory, since its addresses cannot be
    /// patched. `has_vendor_kernels` says whether the work has such a kernel.
    ///
    /// The runtime uses `streams` only for recording. If recording fails, it queues the graph's steps one by one.
    fn record_work(
        &self,
        streams: &[&Self::Stream],
        moving: &[Span<'_, Self::Memory>],
        has_vendor_kernels: bool,
        issue: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Box<dyn Recording<Self>>> {
        Err(Error::unsupported(format!("{} does not implement `record_work`", Self::KIND)))
    }
}

/// Work that [`Device::record_work`] has recorded. The runtime drops a recording only once its runs are done.
pub trait Recording<D: Device>: Send {
    /// Queues one run of the recorded work. `moving` is where the caller's tensors are in this run, and replaces the
    /// `moving` spans that the work was recorded with. Each span starts at a multiple of 16 bytes. The runtime makes
    /// each run wait for the one before on the device, but may call this before that earlier run is done.
    fn launch(
        &mut self,
        device: &D,
        stream: &D::Stream,
        moving: &[Span<'_, D::Memory>],
        reporter: &Reporter,
    ) -> Result<()>;
}

/// A range of bytes in one allocation of a device's memory.
#[derive(Debug)]
pub struct Span<'a, M: ?Sized> {
    /// The allocation that the bytes are in.
    pub memory: &'a M,
    /// The range of bytes in the allocation.
    pub range: Range<usize>,
}

/// A tensor's elements in a device's memory: one side of a strided copy, or an operand of a formula.
#[derive(Debug)]
pub struct Elements<'a, M: ?Sized> {
    /// The bytes from the element at the lowest address to the end of the one at the highest.
    pub span: Span<'a, M>,
    /// The element type.
    pub dtype: DType,
    /// The strides, in elements. They may be negative, and zero where a tensor that is read is broadcast.
    pub strides: &'a [isize],
    /// The offset in `span`, in elements, of the element at index 0. Only negative strides make it more than 0.
    pub origin: usize,
}

/// A function of the bytes that a [`Job`] reads and of those that it writes. It does not panic.
pub type HostCode = Box<dyn FnOnce(&[&[u8]], &mut [&mut [u8]]) + Send>;

/// CPU code that a stream is to run on a device's memory. No span that is written overlaps another span.
#[non_exhaustive]
pub struct Job<'a, M: ?Sized> {
    /// The name of the op whose kernel the job runs.
    pub op: &'static str,
    /// The memory that the code reads.
    pub reads: Vec<Span<'a, M>>,
    /// The memory that the code writes.
    pub writes: Vec<Span<'a, M>>,
    /// The code to run. It takes the bytes of `reads` and those of `writes`.
    pub code: HostCode,
}

impl<'a, M: ?Sized> Job<'a, M> {
    /// Makes a job of `code`, whose error or panic goes to `reporter`.
    pub fn new(
        reporter: Reporter,
        reads: Vec<Span<'a, M>>,
        writes: Vec<Span<'a, M>>,
        code: impl FnOnce(&[&[u8]], &mut [&mut [u8]]) -> Result<()> + Send + 'static,
    ) -> Self {
        let op = reporter.op;
        let code: HostCode = Box::new(move |reads, writes| {
            catching_panics("the kernel", || code(reads, writes))
                .unwrap_or_else(|error| reporter.fail(error));
        });
        Self { op, reads, writes, code }
    }
}
