//! The parameters of a kernel for a device. Each wraps the type that a CPU kernel would take, and adds where the tensor
//! must be.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::ops::Deref;

use super::inputs::{Argument, InputParam, MEETS_REQUIREMENT};
use super::outputs::{OutputParam, Slot};
use super::requirement::{Form, Requirement, Site};
use super::unallocated::Unallocated;
use crate::device::{Device, Elements, Native};
use crate::error::{Error, Result};
use crate::meta::Meta;
use crate::place::Place;
use crate::tensor::{Parts, Source, Sparse, Tensor};

/// A tensor on some device, as the methods of [`Launch`](super::Launch) take it. For a sparse input, this is the dense
/// tensor of its stored values.
#[derive(Clone, Debug)]
pub struct DeviceTensor<'a> {
    pub(super) tensor: Cow<'a, Tensor>,
    is_writable: bool,
    /// For the values of a sparse input, this is the whole input: its dense meta, and its indices and values.
    whole: Option<&'a (Meta, Sparse<Source<'a>>)>,
}

impl<'a> DeviceTensor<'a> {
    fn of_part(part: &Source<'a>) -> Self {
        let Source::Tracked(tensor) = *part else { unreachable!("{MEETS_REQUIREMENT}") };
        Self { tensor: Cow::Borrowed(tensor), is_writable: false, whole: None }
    }

    fn of(argument: &'a Argument<'a>) -> Self {
        match argument {
            Parts::Dense(part) => Self::of_part(part),
            Parts::Sparse(whole) => Self { whole: Some(whole), ..Self::of_part(whole.1.values()) },
        }
    }

    /// The dims, dtype and LoD.
    pub fn meta(&self) -> &Meta {
        self.tensor.meta()
    }

    /// The size of each axis.
    pub fn dims(&self) -> &[usize] {
        self.tensor.dims()
    }

    /// How many elements apart the neighbours along each axis are.
    pub fn strides(&self) -> &[isize] {
        self.tensor.strides()
    }

    /// The place of the tensor's device.
    pub fn place(&self) -> Place {
        self.tensor.known_holder().place()
    }

    /// Returns a view of the elements whose index on axis `axis` is in `start..start + len`.
    pub fn narrow(&self, axis: usize, start: usize, len: usize) -> Result<Self> {
        self.tensor.narrow(axis, start, len).map(|view| self.seen_as(view))
    }

    /// Returns a view of the elements at `index` on axis `axis`, without that axis.
    pub fn select(&self, axis: usize, index: usize) -> Result<Self> {
        self.tensor.select(axis, index).map(|view| self.seen_as(view))
    }

    /// Returns a view with reordered axes: its axis `i` is axis `axes[i]` of this tensor.
    pub fn permute(&self, axes: &[usize]) -> Result<Self> {
        self.tensor.permute(axes).map(|view| self.seen_as(view))
    }

    /// Returns a view with other dims. It is an error if the strides do not allow that without a copy.
    pub fn reshape(&self, dims: &[usize]) -> Result<Self> {
        let misfit = || {
            Error::faulty(format!("strides {:?} allow no view of shape {dims:?}", self.strides()))
        };
        self.tensor.reshaped_view(dims)?.map(|view| self.seen_as(view)).ok_or_else(misfit)
    }

    /// Returns a view that may only be read, like an input. With it, scratch memory that an earlier launch has filled
    /// can be passed to a GPU function as a `const` pointer.
    pub fn read_only(&self) -> Self {
        Self { is_writable: false, ..self.clone() }
    }

    /// Whether the kernel may write the tensor, which holds for outputs and scratch memory but not for inputs.
    pub fn is_writable(&self) -> bool {
        self.is_writable
    }

    /// Returns where the elements are in the memory of the back end `D`, or an error if the tensor is on another kind
    /// of device.
    pub fn elements_on<D: Device>(&self) -> Result<Elements<'_, D::Memory>> {
        self.elements().downcast().ok_or_else(|| {
            Error::faulty(format!("the kernel hands {} a tensor on {}", D::KIND, self.place()))
        })
    }

    pub(crate) fn elements(&self) -> Elements<'_, Native> {
        self.tensor.elements()
    }

    fn seen_as(&self, view: Tensor) -> Self {
        Self { tensor: Cow::Owned(view), whole: None, ..*self }
    }

    /// The meta of the dense tensor that a sparse input stands for. For a dense tensor this is its own meta.
    pub fn complete_meta(&self) -> &Meta {
        self.whole.map_or(self.meta(), |(meta, _)| meta)
    }

    /// A sparse input's contiguous index tensors: row numbers, COO coordinates, or CSR row offsets and columns.
    pub fn indices(&self) -> Vec<Self> {
        self.whole.iter().flat_map(|(_, sparse)| sparse.indices()).map(Self::of_part).collect()
    }

    /// Whether a sparse input is known to hold its entries in order, and none twice. A dense tensor counts as
    /// coalesced.
    pub fn is_coalesced(&self) -> bool {
        self.whole.is_none_or(|(_, sparse)| sparse.is_coalesced)
    }
}

/// An input or output on the kernel's device, in the form that `P` asks for: `OnDevice<In<f32>>` is contiguous float32.
#[derive(Debug)]
pub struct OnDevice<'a, P = ()> {
    elements: DeviceTensor<'a>,
    requirement: PhantomData<P>,
}

impl<'a, P> OnDevice<'a, P> {
    fn new(elements: DeviceTensor<'a>) -> Self {
        Self { elements, requirement: PhantomData }
    }

    pub(super) fn writable(tensor: Cow<'a, Tensor>) -> Self {
        Self::new(DeviceTensor { tensor, is_writable: true, whole: None })
    }

    /// The [indices](DeviceTensor::indices) of a sparse input, which are on the kernel's device too.
    pub fn indices(&self) -> Vec<OnDevice<'a>> {
        self.elements.indices().into_iter().map(OnDevice::new).collect()
    }
}

impl<'a, P> Deref for OnDevice<'a, P> {
    type Target = DeviceTensor<'a>;

    fn deref(&self) -> &DeviceTensor<'a> {
        &self.elements
    }
}

impl<'a, P: InputParam<'a>> InputParam<'a> for OnDevice<'a, P> {
    const REQUIREMENT: Requirement = P::REQUIREMENT;

    fn from_argument(argument: &'a Argument<'a>, _: Option<Place>) -> Self {
        Self::new(DeviceTensor::of(argument))
    }
}

impl<'a, P: OutputParam<'a>> OutputParam<'a> for OnDevice<'a, P> {
    const REQUIREMENT: Requirement = P::REQUIREMENT;

    fn from_slot(slot: Slot<'a>) -> Self {
        let Slot::Device(tensor) = slot else { unreachable!("{MEETS_REQUIREMENT}") };
        Self::writable(Cow::Borrowed(tensor))
    }
}

/// An input that the kernel reads on the host. If it is on a device, the call waits for it.
#[derive(Clone, Copy, Debug)]
pub struct OnHost<P>(pub P);

impl<P> Deref for OnHost<P> {
    type Target = P;

    fn deref(&self) -> &P {
        &self.0
    }
}

impl<'a, P: InputParam<'a>> InputParam<'a> for OnHost<P> {
    const REQUIREMENT: Requirement = Requirement { site: Site::Host, ..P::REQUIREMENT };

    fn from_argument(argument: &'a Argument<'a>, device: Option<Place>) -> Self {
        Self(P::from_argument(argument, device))
    }
}

/// An input that a device's kernel takes wherever it is, on the host or on any device. Pinned memory is the exception:
/// it is copied to the kernel's device if the spec and the policy allow a move, and else counts as on the host.
#[derive(Debug)]
pub enum Anywhere<'a, P> {
    /// The input is on the host.
    Host(P),
    /// The input is on the kernel's device.
    Device(OnDevice<'a, P>),
    /// The input is on another device.
    OtherDevice(DeviceTensor<'a>),
}

impl<'a, P: InputParam<'a>> InputParam<'a> for Anywhere<'a, P> {
    const REQUIREMENT: Requirement = Requirement { site: Site::Any, ..P::REQUIREMENT };

    fn from_argument(argument: &'a Argument<'a>, device: Option<Place>) -> Self {
        match &argument.all()[0] {
            Source::Cpu(_) => Self::Host(P::from_argument(argument, device)),
            Source::Tracked(tensor) if tensor.location() == device => {
                Self::Device(OnDevice::from_argument(argument, device))
            }
            Source::Tracked(_) => Self::OtherDevice(DeviceTensor::of(argument)),
        }
    }
}

/// An output on the kernel's device whose size the kernel decides: `P` is `Unsized<T>`, or the type
/// of a sparse output. The kernel must pass it to [`Launch::allocate`](super::Launch::allocate).
#[derive(Debug)]
pub struct ToAllocate<'a, P> {
    pub(super) output: &'a mut Unallocated,
    pub(super) sparse_rank: usize,
    requirement: PhantomData<P>,
}

impl<P> ToAllocate<'_, P> {
    /// The output's dims as the op's shape rule gave them. A dim that the rule left unknown is 0.
    pub fn dims(&self) -> &[usize] {
        self.output.meta.dims()
    }

    /// Sets how many leading axes the coordinates of a COO output cover. By default they cover all axes.
    #[must_use]
    pub fn sparse_rank(self, sparse_rank: usize) -> Self {
        Self { sparse_rank, ..self }
    }
}

impl<'a, P: OutputParam<'a>> OutputParam<'a> for ToAllocate<'a, P> {
    const REQUIREMENT: Requirement = Requirement { form: Form::Unsized, ..P::REQUIREMENT };

    fn from_slot(slot: Slot<'a>) -> Self {
        let Slot::Unsized(output) = slot else { unreachable!("{MEETS_REQUIREMENT}") };
        Self { sparse_rank: output.meta.rank(), output, requirement: PhantomData }
    }
}
