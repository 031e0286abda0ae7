//! A [`Device`] with its types erased, so that the runtime is compiled once for all back ends.

use std::any::Any;
use std::time::Duration;

use smallvec::SmallVec;

use super::{Device, Elements, HostSpan, Job, Reporter, Span};
use crate::error::Result;
use crate::kernel::erased::LaunchParam;
use crate::kernel::{Launch, Rows};
use crate::math::Formula;
use crate::memory::Work;

/// The inputs and then the outputs of one launch of an element-wise kernel's formula.
pub(crate) type Operands<'a> = SmallVec<[Elements<'a, Native>; 4]>;

/// A back end's own memory, stream or event, with its type erased.
pub(crate) type Native = dyn Any + Send + Sync;

/// A [`Recording`](super::Recording) with its types erased: a closure that does what its `launch` method does.
pub(crate) type Recorded =
    Box<dyn FnMut(&dyn Driver, &Native, Vec<Span<'_, Native>>, &Reporter) -> Result<()> + Send>;

fn own<T: Any>(native: &Native) -> &T {
    native.downcast_ref().expect("a back end is handed only what one of its kind made")
}

fn typed<M: Any>(spans: Vec<Span<'_, Native>>) -> Vec<Span<'_, M>> {
    spans.into_iter().map(Span::typed).collect()
}

impl<'a> Span<'a, Native> {
    /// Downcasts the span's memory to `M`, the back end's own type for it. Panics if it has another type.
    pub(crate) fn typed<M: Any>(self) -> Span<'a, M> {
        Span { memory: own(self.memory), range: self.range }
    }
}

impl<'a> Elements<'a, Native> {
    pub(crate) fn typed<M: Any>(self) -> Elements<'a, M> {
        let Self { span, dtype, strides, origin } = self;
        Elements { span: span.typed(), dtype, strides, origin }
    }

    /// Downcasts the elements' memory to `M`, a back end's type for it. Returns `None` if it is another back end's.
    pub(crate) fn downcast<M: Any>(self) -> Option<Elements<'a, M>> {
        self.span.memory.is::<M>().then(|| self.typed())
    }
}

/// Declares [`Driver`] and implements it for every [`Device`] `D`, from one list of methods.
macro_rules! driver {
    ($(fn $name:ident $parameters:tt $(-> $output:ty)? $body:block)*) => {
        /// The object-safe form of [`Device`]. Each method forwards to the method or constant of the same name there.
        pub(crate) trait Driver: Any + Send + Sync {
            $(fn $name $parameters $(-> $output)?;)*
        }

        impl<D: Device> Driver for D {
            $(fn $name $parameters $(-> $output)? $body)*
        }
    };
}

driver! {
    fn has_strided_copy(&self) -> bool {
        D::HAS_STRIDED_COPY
    }

    fn runs_formulas(&self) -> bool {
        D::RUNS_FORMULAS
    }

    fn runs_rows(&self) -> bool {
        D::RUNS_ROWS
    }

    fn records_work(&self) -> bool {
        D::RECORDS_WORK
    }

    fn allocate(&self, bytes: usize) -> Result<Option<Box<Native>>> {
        Ok(D::allocate(self, bytes)?.map(|memory| Box::new(memory) as _))
    }

    fn pin(&self, pages: &[u8]) -> Result<()> {
        D::pin(self, pages)
    }

    fn unpin(&self, pages: &[u8]) {
        D::unpin(self, pages);
    }

    fn create_stream(&self) -> Result<Box<Native>> {
        Ok(Box::new(D::create_stream(self)?))
    }

    fn create_default_stream(&self) -> Result<Box<Native>> {
        Ok(Box::new(D::create_default_stream(self)?))
    }

    fn upload(&self, stream: &Native, from: HostSpan, to: Span<'_, Native>) -> Result<()> {
        D::upload(self, own(stream), from, to.typed())
    }

    fn download(&self, stream: &Native, from: Span<'_, Native>, to: HostSpan) -> Result<()> {
        D::download(self, own(stream), from.typed(), to)
    }

    fn copy(&self, stream: &Native, from: Span<'_, Native>, to: Span<'_, Native>) -> Result<()> {
        D::copy(self, own(stream), from.typed(), to.typed())
    }

    fn copy_strided(
        &self,
        stream: &Native,
        dims: &[usize],
        from: Elements<'_, Native>,
        to: Elements<'_, Native>,
    ) -> Result<()> {
        D::copy_strided(self, own(stream), dims, from.typed(), to.typed())
    }

    fn reaches(&self, peer: &dyn Driver) -> bool {
        (peer as &dyn Any).downcast_ref().is_some_and(|peer| D::reaches(self, peer))
    }

    fn record(&self, stream: &Native) -> Result<Box<Native>> {
        Ok(Box::new(D::record(self, own(stream))?))
    }

    fn wait(&self, stream: &Native, event: &Native) -> Result<()> {
        D::wait(self, own(stream), own(event))
    }

    fn is_reached(&self, event: &Native) -> Result<bool> {
        D::is_reached(self, own(event))
    }

    fn synchronize(&self, event: &Native) -> Result<()> {
        D::synchronize(self, own(event))
    }

    fn elapsed(&self, start: &Native, end: &Native) -> Result<Duration> {
        D::elapsed(self, own(start), own(end))
    }

    fn launch_formula(
        &self,
        stream: &Native,
        formula: &Formula,
        dims: &[usize],
        operands: Operands<'_>,
    ) -> Result<()> {
        let operands: SmallVec<[_; 4]> = operands.into_iter().map(Elements::typed).collect();
        D::launch_formula(self, own(stream), formula, dims, &operands)
    }

    fn launch_rows(&self, work: &Work, formula: &Formula, rows: &Rows, operands: Operands<'_>) -> Result<()> {
        let operands: SmallVec<[_; 4]> = operands.into_iter().map(Elements::typed).collect();
        D::launch_rows(&Launch::from_work(work)?, formula, rows, &operands)
    }

    fn runs_reference(&self, kernel: &str) -> bool {
        D::runs_reference(self, kernel)
    }

    fn launch(&self, stream: &Native, job: Job<'_, Native>) -> Result<()> {
        let Job { op, reads, writes, code } = job;
        D::launch(self, own(stream), Job { op, reads: typed(reads), writes: typed(writes), code })
    }

    fn record_work(
        &self,
        streams: &[&Native],
        moving: Vec<Span<'_, Native>>,
        has_vendor_kernels: bool,
        issue: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Recorded> {
        let streams: Vec<_> = streams.iter().map(|&stream| own(stream)).collect();
        let mut recording =
            D::record_work(self, &streams, &typed(moving), has_vendor_kernels, issue)?;
        Ok(Box::new(move |device, stream, moving, reporter| {
            recording.launch(own(device), own(stream), &typed(moving), reporter)
        }))
    }
}
