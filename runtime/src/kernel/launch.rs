//! `Launch`, the handle through which a device's kernel gets its stream and scratch memory, and queues its work.

use std::borrow::Cow;
use std::fmt;

use super::placed::{DeviceTensor, OnDevice, ToAllocate};
use crate::device::{Device, Elements, Reporter, Span};
use crate::dtype::{Element, Scalar, Value};
use crate::error::{Error, Result};
use crate::memory::{Use, Work, spoil_recording};
use crate::meta::Meta;
use crate::place::Place;
use crate::shape::Layout;
use crate::tensor::{NewTensor, Source, Target, Tensor, transfer};
use crate::transform::View;

/// The first parameter of a kernel for a device, through which it queues work. Its stream already waits for earlier
/// conflicting uses of the call's tensors, and they stay allocated until the work that the kernel queues is done.
///
/// `Launch<D>` gives the stream and memory types of the back end `D`. A plain `Launch` offers only what every device
/// can do, such as copies, and is what a kernel that is registered with `place = plugin` takes.
pub struct Launch<'a, D = AnyDevice> {
    work: &'a Work,
    device: &'a D,
}

/// The default for `D` in [`Launch`]. It stands for any back end, so a kernel that takes it works on every device.
#[derive(Debug)]
pub struct AnyDevice(());

/// A type that a device's kernel can take as its first parameter: a [`Launch`] for one back end, or for any.
pub trait LaunchParam<'a>: Sized {
    /// The kind of device that the launch is for, or `None` for any.
    const KIND: Option<&'static str>;

    /// Makes the `Launch` for one kernel call. `work` is the piece of stream work that the kernel's launches belong to.
    fn from_work(work: &'a Work) -> Result<Self>;
}

/// Whether `P`, a `Launch` type, is for the device kind `place` or for any device. `#[kernel]` asserts this.
pub const fn suits<'a, P: LaunchParam<'a>>(place: &str) -> bool {
    match P::KIND {
        Some(kind) => kind.eq_ignore_ascii_case(place),
        None => true,
    }
}

impl<'a> LaunchParam<'a> for Launch<'a> {
    const KIND: Option<&'static str> = None;

    fn from_work(work: &'a Work) -> Result<Self> {
        Ok(Self { work, device: &AnyDevice(()) })
    }
}

impl<'a, D: Device> LaunchParam<'a> for Launch<'a, D> {
    const KIND: Option<&'static str> = Some(D::KIND);

    fn from_work(work: &'a Work) -> Result<Self> {
        Ok(Self { work, device: work.device().typed()? })
    }
}

impl<'a, D: Device> Launch<'a, D> {
    /// The device that the call runs on.
    pub fn device(&self) -> &'a D {
        self.device
    }

    /// The stream to queue on.
    pub fn stream(&self) -> &'a D::Stream {
        self.work.stream().downcast_ref().expect("the device made its stream")
    }

    /// Returns the range of device memory that `tensor` occupies, from its lowest address to its highest.
    pub fn span<'t, P>(&self, tensor: &'t OnDevice<'_, P>) -> Span<'t, D::Memory> {
        self.elements(tensor).span
    }

    /// The device memory that `tensor` spans, with the dtype and strides that locate its elements there.
    pub fn elements<'t, P>(&self, tensor: &'t OnDevice<'_, P>) -> Elements<'t, D::Memory> {
        tensor.elements().typed()
    }
}

impl<'a, D> Launch<'a, D> {
    /// The device's place.
    pub fn place(&self) -> Place {
        self.work.device().place
    }

    /// Whether the call is [external](crate::device::Stream::borrowed). Using a [`Reporter`]'s `check_when_done` would
    /// then make the host wait for the work, so a back end may have another way to report a failure.
    pub fn is_external(&self) -> bool {
        self.work.is_external()
    }

    /// Returns the reporter through which queued work says that it has failed. A kernel that sees an error at once
    /// simply returns it.
    pub fn reporter(&self) -> Reporter {
        // Stop the device from recording this kernel. A recording, such as a CUDA graph, repeats the work without
        // calling the kernel, so its later runs would get no reporter for their failures.
        spoil_recording("a kernel takes `launch.reporter()`");
        self.work.reporter()
    }

    /// As `reporter`, which stops a device from [recording](Device::record_work) the kernel, as into a CUDA graph, but
    /// this allows it. A recording repeats the work without calling the kernel. So the back end must keep this reporter
    /// with it, and report each run's failure through [`Reporter::in_run`].
    pub fn recordable_reporter(&self) -> Reporter {
        self.work.reporter()
    }

    /// Allocates contiguous memory that lasts for the call. Its elements are initialised, but arbitrary.
    pub fn scratch(&self, meta: Meta) -> Result<OnDevice<'a>> {
        let strides = Layout::RowMajor.strides(meta.dims());
        let tensor = match self.work.spare(meta.byte_size()) {
            Some(holder) => Tensor::packed_in(holder, meta, strides),
            None => NewTensor::new(self.place(), meta, strides)?.into_tensor(),
        };
        self.adopt(Cow::Owned(tensor))
    }

    /// Allocates an output whose size the kernel decides. `len` is the size of its unknown dim or, if it is sparse, its
    /// number of entries. Returns the output's tensors: first any indices, as int64, and last the values.
    pub fn allocate<'t, P>(
        &self,
        output: ToAllocate<'t, P>,
        len: usize,
    ) -> Result<Vec<OnDevice<'t>>> {
        let parts = output.output.allocate(len, output.sparse_rank)?.iter_mut();
        let adopt = |part: &'t mut NewTensor| match part.target() {
            Target::Tracked(tensor) => self.adopt(Cow::Borrowed(tensor)),
            Target::Cpu(_) => unreachable!("a device's kernel has its outputs on the device"),
        };
        parts.map(adopt).collect()
    }

    /// Queues a copy of `from` into `to`, which broadcasts and casts as needed. The two must not overlap.
    pub fn copy(&self, from: &DeviceTensor<'_>, to: &DeviceTensor<'_>) -> Result<()> {
        if from.tensor.overlaps(&to.tensor) {
            return Err(Error::faulty("the kernel copies within one tensor"));
        }
        self.write(&Source::Tracked(&from.tensor), to)
    }

    /// Queues a copy of `values` from the host into `to`. They are all of its elements, in row-major order.
    pub fn upload<T: Element>(&self, values: &[T], to: &DeviceTensor<'_>) -> Result<()> {
        View::of_slice(values, to.dims(), |view| self.write(&Source::Cpu(view.clone()), to))
    }

    /// Queues setting every element of `to`.
    pub fn fill(&self, value: impl Into<Scalar>, to: &DeviceTensor<'_>) -> Result<()> {
        View::of_scalar(value.into(), to.meta().dtype(), |view| {
            self.write(&Source::Cpu(view.clone()), to)
        })
    }

    /// Waits for the work queued so far, and returns the elements of `from` on the host, row-major and cast to `T`.
    pub fn read<T: Value>(&self, from: &DeviceTensor<'_>) -> Result<Vec<T>> {
        let (source, strides) =
            (Source::Tracked(&from.tensor), Layout::RowMajor.strides(from.dims()));
        NewTensor::copy_of(&source, Place::Cpu, T::Element::DTYPE, strides)?.into_tensor().to_vec()
    }

    fn write(&self, from: &Source<'_>, to: &DeviceTensor<'_>) -> Result<()> {
        if !to.is_writable() {
            return Err(Error::faulty("the kernel writes to an input"));
        }
        transfer(from, Target::Tracked(&to.tensor))
    }

    fn adopt<'t>(&self, tensor: Cow<'t, Tensor>) -> Result<OnDevice<'t>> {
        self.work.uses(tensor.known_holder(), Use::Update)?;
        Ok(OnDevice::writable(tensor))
    }
}

impl<D> fmt::Debug for Launch<'_, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Launch({})", self.place())
    }
}
