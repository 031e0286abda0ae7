//! The back ends of the program, and the open device behind each place.

use std::any::Any;
use std::sync::OnceLock;
use std::{fmt, ptr};

use linkme::distributed_slice;
use parking_lot::{Mutex, ReentrantMutex, RwLock};

use super::driver::Driver;
use super::{Device, Queue, report_failed_writes};
use crate::error::{Error, Result, in_op};
use crate::place::{DeviceKind, IntoPlace, Place};
use crate::process;
use crate::sort::sorted_by_key;

/// Every back end of the program.
#[distributed_slice]
pub static BACKENDS: [Backend];

/// The kinds of device whose back end is left out because the Cargo feature of `opwright` with that name is turned off.
/// The error for such a device can then name the feature.
#[distributed_slice]
pub static LEFT_OUT: [&str];

/// A back end's name and how to open its devices. [`register_device!`](crate::register_device) adds one to the program.
#[derive(Debug)]
pub struct Backend {
    kind: DeviceKind,
    is_plug_in: bool,
    type_name: fn() -> &'static str,
    count: fn() -> u16,
    open: fn(u16) -> Result<Box<dyn Driver>>,
}

impl Backend {
    /// Describes the back end `D`.
    pub const fn of<D: Device>() -> Self {
        Self {
            kind: kind_of::<D>(),
            is_plug_in: D::IS_PLUG_IN,
            type_name: std::any::type_name::<D>,
            count: D::count,
            open: |index| Ok(Box::new(D::open(index)?)),
        }
    }

    fn named(kind: DeviceKind) -> Result<&'static Self> {
        let name = kind.as_str();
        let mut found = BACKENDS.iter().filter(|backend| backend.kind == kind);
        match (found.next(), found.next()) {
            (Some(only), None) => Ok(only),
            (Some(first), Some(second)) => Err(Error::unsupported(format!(
                "two back ends are named `{name}`: {} and {}",
                (first.type_name)(),
                (second.type_name)()
            ))),
            (None, _) if LEFT_OUT.contains(&name) => Err(Error::unsupported(format!(
                "there is no back end for `{name}`; turn on the feature `{name}` of opwright"
            ))),
            (None, _) => {
                let mut known = vec!["cpu"];
                known.extend(backends_by_name().iter().map(|it| it.kind.as_str()));
                Err(Error::unsupported(format!(
                    "there is no back end for `{name}`, only for {}; \
                     link a crate that has one with `use that_crate as _`",
                    known.join(", ")
                )))
            }
        }
    }
}

/// Makes a [`Device`] known to the program, under its `KIND`.
#[macro_export]
macro_rules! register_device {
    ($device:ty) => {
        const _: () = {
            #[$crate::generated::linkme::distributed_slice($crate::device::BACKENDS)]
            #[linkme(crate = $crate::generated::linkme)]
            static BACKEND: $crate::device::Backend = $crate::device::Backend::of::<$device>();
        };
    };
}

const fn kind_of<D: Device>() -> DeviceKind {
    const {
        DeviceKind::new(D::KIND).expect(
            "a device's `KIND` is 1 to 13 lower-case letters, digits and underscores, \
             and none of `cpu`, `pinned` and `plugin`",
        )
    }
}

/// The place of device `index` of the back end `D`.
pub const fn place_of<D: Device>(index: u16) -> Place {
    Place::Device(kind_of::<D>(), index)
}

/// Returns device `index` of the back end `D`, and opens it if this is its first use.
pub fn get<D: Device>(index: u16) -> Result<&'static D> {
    Context::of(place_of::<D>(index))?.typed()
}

/// Whether `place` is a device that runs the kernels declared with `place = plugin`, which name no particular device.
pub(crate) fn is_plug_in(place: Place) -> bool {
    let Place::Device(kind, _) = place else { return false };
    BACKENDS.iter().all(|backend| backend.kind != kind || backend.is_plug_in)
}

/// Lists the devices that are present, in order of name and index.
pub fn present() -> Vec<Place> {
    let places = |&Backend { kind, count, .. }| (0..count()).map(move |at| Place::Device(kind, at));
    backends_by_name().into_iter().flat_map(places).collect()
}

fn backends_by_name() -> Vec<&'static Backend> {
    sorted_by_key(&BACKENDS.iter().collect::<Vec<_>>(), |backend| backend.kind.as_str())
}

/// Whether `place` is a device that runs the formulas of element-wise kernels.
pub fn runs_formulas(place: Place) -> bool {
    Context::of(place).is_ok_and(|device| device.driver.runs_formulas())
}

/// Whether `place` is a device that runs every row kernel, by compiling its formula.
pub fn runs_rows(place: Place) -> bool {
    Context::of(place).is_ok_and(|device| device.driver.runs_rows())
}

/// Blocks until all work that is queued on a device, on any stream, is done. For the host it returns at once.
///
/// It returns an error if one of this thread's in-place writes on the device failed or wrote a failed result, unless a
/// read has already returned that error. The failure of any other kernel goes only to the readers of its result.
pub fn synchronize(place: impl IntoPlace) -> Result<()> {
    let place = place.into_place()?;
    if place.is_host() {
        return Ok(());
    }
    let queues = Context::of(place)?.queues.lock().all.clone();
    queues.into_iter().try_for_each(Queue::synchronize)?;
    in_op("synchronize", || report_failed_writes(place))
}

/// The runtime's state for one open device: its back end and its streams.
pub(crate) struct Context {
    pub(crate) place: Place,
    pub(crate) driver: Box<dyn Driver>,
    /// The id of the process that opened the device, by which a forked child is recognised and refused.
    process: u32,
    default_queue: OnceLock<&'static Queue>,
    queues: Mutex<Queues>,
}

/// The queues of one device. Tensors remember the queues that used them, so a queue is recycled and never destroyed.
#[derive(Default)]
struct Queues {
    all: Vec<&'static Queue>,
    unused: Vec<&'static Queue>,
    /// Queues that earlier recordings of plans have given back, for reuse. They are not in `all`, as they run no work.
    unused_for_recording: Vec<&'static Queue>,
    /// Queues that have stood for other libraries' streams, for reuse. They are not in `all`, as those may be gone.
    unused_for_borrowing: Vec<&'static Queue>,
    /// How many queues have been made for other libraries' streams.
    borrowed: usize,
}

impl Queues {
    fn count(&self) -> usize {
        self.all.len() + self.borrowed
    }
}

impl Context {
    pub(crate) fn of(place: Place) -> Result<&'static Self> {
        // A program has few devices, so searching a list is faster than hashing a place.
        static OPEN: RwLock<Vec<&Context>> = RwLock::new(Vec::new());
        // Opening a device has a lock of its own, since it is slow and the open devices must stay usable meanwhile. The
        // lock is reentrant, for a back end whose `open` opens a device of another back end.
        static OPENING: ReentrantMutex<()> = ReentrantMutex::new(());

        let Place::Device(kind, index) = place else {
            return Err(Error::invalid(format!("{place} is not a device")));
        };
        let find = || OPEN.read().iter().find(|open| open.place == place).copied();
        if let Some(context) = find() {
            return Ok(context);
        }
        let _opening = OPENING.lock();
        if let Some(context) = find() {
            return Ok(context);
        }
        let driver = (Backend::named(kind)?.open)(index)?;
        let native = driver.create_default_stream()?;
        let (process, (default_queue, queues)) = (process::id(), Default::default());
        let context = &*Box::leak(Box::new(Self { place, driver, process, default_queue, queues }));
        context.default_queue.get_or_init(|| context.add_queue(native));
        OPEN.write().push(context);
        Ok(context)
    }

    pub(crate) fn typed<D: Device>(&self) -> Result<&D> {
        (&*self.driver as &dyn Any).downcast_ref().ok_or_else(|| {
            Error::faulty(format!("{} is not a {}", self.place, std::any::type_name::<D>()))
        })
    }

    /// Whether this device's streams can use the memory and the events of `other`.
    pub(crate) fn reaches(&self, other: &Self) -> bool {
        self == other || self.driver.reaches(&*other.driver)
    }

    pub(super) fn default_queue(&self) -> &'static Queue {
        self.default_queue.wait()
    }

    /// Returns a queue for a new `Stream`: a dropped stream's, if all its work is done, or else a new one.
    pub(super) fn take_queue(&'static self) -> Result<&'static Queue> {
        let mut queues = self.queues.lock();
        let is_idle = |queue: &&'static Queue| queue.end().is_reached().unwrap_or(false);
        if let Some(index) = queues.unused.iter().position(is_idle) {
            return Ok(queues.unused.swap_remove(index));
        }
        drop(queues);
        Ok(self.add_queue(self.driver.create_stream()?))
    }

    /// Returns a queue to record a plan on, for the caller's sole use. A device may forbid any other use of a stream
    /// that is recording, even a poll, so the queue stays out of access histories, where other threads could find it.
    pub(super) fn take_recording_queue(&'static self) -> Result<&'static Queue> {
        let unused = self.queues.lock().unused_for_recording.pop();
        let new = || Ok(&*Box::leak(Box::new(Queue::new(self, 0, self.driver.create_stream()?))));
        unused.map_or_else(new, Ok)
    }

    /// Returns a queue to stand for another library's stream. If a new one is needed, `native` makes its stream.
    pub(super) fn take_borrowing_queue(
        &'static self,
        native: impl FnOnce() -> Box<super::Native>,
    ) -> &'static Queue {
        let mut queues = self.queues.lock();
        queues.unused_for_borrowing.pop().unwrap_or_else(|| {
            let index = queues.count();
            queues.borrowed += 1;
            Box::leak(Box::new(Queue::borrowed(self, index, native())))
        })
    }

    /// Refuses work in a forked child. The threads that serve a device stay with the parent, so a child's work would
    /// never be done.
    pub(crate) fn check_process(&self) -> Result<()> {
        if self.process == process::id() {
            return Ok(());
        }
        let cause = "it was opened before this process was forked, and only the parent can use it";
        Err(Error::device(self.place, cause))
    }

    pub(super) fn give_back(&self, queue: &'static Queue) {
        self.queues.lock().unused.push(queue);
    }

    pub(super) fn give_back_recording_queue(&self, queue: &'static Queue) {
        self.queues.lock().unused_for_recording.push(queue);
    }

    pub(super) fn give_back_borrowing_queue(&self, queue: &'static Queue) {
        // The readers of failed results get their errors anyway.
        let _ = queue.leave_stream();
        self.queues.lock().unused_for_borrowing.push(queue);
    }

    fn add_queue(&'static self, native: Box<super::Native>) -> &'static Queue {
        let mut queues = self.queues.lock();
        let queue = Box::leak(Box::new(Queue::new(self, queues.count(), native)));
        queues.all.push(queue);
        queue
    }
}

impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self, other)
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.place)
    }
}
