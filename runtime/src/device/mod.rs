//! Devices and their streams.
//!
//! An op on a device queues its work on the thread's current [`Stream`] and returns at once. The
//! host waits only when it reads. The runtime orders every use of a tensor after the earlier ones
//! that it conflicts with, on whichever stream or thread they were queued.
//!
//! A back end implements [`Device`], and names it in [`register_device!`](crate::register_device).

mod driver;
mod failures;
mod host_span;
mod interface;
mod queue;
mod registry;
mod status;
mod stream;

pub(crate) use driver::{Native, Recorded};
pub(crate) use failures::{Thread, report_failed_writes};
pub use host_span::HostSpan;
pub(crate) use host_span::Pages;
pub use interface::{Device, Elements, HostCode, Job, Recording, Span};
pub(crate) use queue::{Point, Queue};
#[doc(hidden)]
pub use registry::{BACKENDS, Backend, LEFT_OUT};
pub(crate) use registry::{Context, is_plug_in};
pub use registry::{get, place_of, present, runs_formulas, runs_rows, synchronize};
pub use status::Reporter;
pub(crate) use status::{Alarm, CompletionStatus};
pub use stream::Stream;
