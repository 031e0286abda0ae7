//! The strided copy between any two places.
//!
//! A *link*, between the host and a device or between two devices, carries plain bytes. So a cast or a reordering runs
//! on one side of it: the side that lets fewer bytes cross. Only the last step of a transfer writes its target.

use std::borrow::Cow;
use std::iter::zip;

use smallvec::smallvec;

use super::{NewTensor, Source, Target, Tensor};
use crate::device::{Context, Elements, Native};
use crate::dtype::Scalar;
use crate::error::Result;
use crate::math::Formula;
use crate::memory::{Holder, Locks, Use, Work, spoil_recording};
use crate::meta::Meta;
use crate::place::Place;
use crate::profile::timeline::Label;
use crate::shape::{Dims, Strides, broadcast_strides, is_nested, strides_without_gaps};
use crate::transform::View;

/// Copies `source` into `target`, broadcast to the target's dims and cast to its dtype. The two must not overlap.
#[inline]
pub(crate) fn transfer(source: &Source<'_>, mut target: Target<'_>) -> Result<()> {
    match (source.device(), target.device()) {
        (None, None) => source.on_host(|source| target.on_host(|target| target.copy_from(source))),
        _ => transfer_with_device(source, target),
    }
}

fn transfer_with_device(source: &Source<'_>, target: Target<'_>) -> Result<()> {
    let ((meta, strides), dims) = (source.geometry(), target.geometry().0.dims());
    let strides = broadcast_strides(meta.dims(), strides, dims)?;
    if dims.contains(&0) {
        return pass_on_failure(source, &target);
    }
    match (source, &target) {
        (Source::Tracked(from), Target::Tracked(to)) if is_plain_copy(from, &strides, to) => {
            copy_bytes(from, to)
        }
        (Source::Cpu(from), Target::Tracked(to))
            if from.meta().numel() == 1
                && target.device().is_some_and(|it| it.driver.runs_formulas()) =>
        {
            fill(from.first(), to)
        }
        (Source::Tracked(from), _) if from.lacks_strided_copy() => {
            transfer(&Source::Tracked(&mirror(from, Place::Pinned)?), target)
        }
        (_, Target::Tracked(to)) if to.lacks_strided_copy() => {
            let staged =
                if has_gaps(to) { mirror(to, Place::Pinned) } else { blank(to, Place::Pinned) }?;
            transfer(source, Target::Tracked(&staged))?;
            copy_bytes(&staged, to)
        }
        (Source::Tracked(from), Target::Tracked(to)) if source.device() == target.device() => {
            copy_strided(from, &strides, to)
        }
        _ => cross_link(source, &strides, target),
    }
}

/// Makes `target` fail if the work that computes `source` does, without copying any element. A copy of an empty tensor
/// needs this too, since a kernel with an empty result can still fail.
pub(super) fn pass_on_failure(source: &Source<'_>, target: &Target<'_>) -> Result<()> {
    match (source, target, target.device().or(source.device())) {
        (Source::Tracked(from), Target::Tracked(to), Some(device)) => {
            let work = Work::new(device, Label::Copy("copy", 0));
            work.uses(from.known_holder(), Use::Read)?;
            work.uses(to.known_holder(), Use::Update)?;
            work.submit(|_| Ok(()))
        }
        (Source::Tracked(from), ..) => from.block().await_contents(),
        (Source::Cpu(_), ..) => Ok(()),
    }
}

/// Copies between the host and a device, or two devices. `strides` are the source's, broadcast to the target's dims.
fn cross_link(source: &Source<'_>, strides: &[isize], target: Target<'_>) -> Result<()> {
    let ((from, _), (to, target_strides)) = (source.geometry(), target.geometry());
    // A broadcast source is sent with its repeated axes at size 1 and expanded on arrival, so no element goes twice.
    let dims: Dims =
        zip(to.dims(), strides).map(|(&dim, &by)| if by == 0 { 1 } else { dim }).collect();
    let distinct = Meta::new(&dims, from.dtype())?;
    let widens = from.dtype().size() < to.dtype().size();
    let wire = if widens { distinct.clone() } else { distinct.with_dtype(to.dtype())? };

    let stage = |source: &Source<'_>| {
        let is_final = !widens && *dims == *to.dims();
        let order = strides_without_gaps(&dims, if is_final { target_strides } else { strides });
        let staged = Tensor::tracked(side(source.device()), wire.clone(), order)?;
        transfer(source, Target::Tracked(&staged)).map(|()| staged)
    };
    let mut sent = match source {
        Source::Cpu(view) => {
            stage(&Source::Cpu(View { meta: Cow::Borrowed(&distinct), strides, ..*view }))?
        }
        Source::Tracked(tensor) => match tensor.restrided(distinct, Strides::from_slice(strides)) {
            ready if ready.dtype() == wire.dtype() && !has_gaps(&ready) => ready,
            other => stage(&Source::Tracked(&other))?,
        },
    };
    if !are_linked(source.device(), target.device()) {
        sent = mirror(&sent, Place::Pinned)?;
    }
    match target {
        Target::Tracked(to)
            if sent.dims() == to.dims() && is_plain_copy(&sent, sent.strides(), to) =>
        {
            copy_bytes(&sent, to)
        }
        _ => transfer(&Source::Tracked(&mirror(&sent, side(target.device()))?), target),
    }
}

/// Copies each new tensor in `writes` into the target paired with it. If a copy fails, earlier targets are restored.
pub(crate) fn write_all(locks: &mut Locks<'_>, writes: &mut [(NewTensor, Tensor)]) -> Result<()> {
    let is_on_cpu = |(result, target): &(NewTensor, Tensor)| {
        matches!(result, NewTensor::Cpu(_)) && target.known_holder().is_on_cpu()
    };
    // Only a target that is written before a copy which can fail needs a backup. A copy on the CPU cannot fail.
    let at_risk = if writes.iter().all(is_on_cpu) { 0 } else { writes.len() - 1 };
    let backups = writes[..at_risk].iter().map(|(_, target)| {
        let (place, strides) = (target.known_holder().place(), target.strides_without_gaps());
        NewTensor::copy_of(&target.source_in(locks), place, target.dtype(), strides)
    });
    let mut backups = backups.collect::<Result<Vec<_>>>()?;

    for index in 0..writes.len() {
        let (result, target) = &mut writes[index];
        if let Err(error) = transfer(&result.source(), target.target_in(locks)) {
            for (backup, (_, target)) in zip(&mut backups, &writes[..index]) {
                transfer(&backup.source(), target.target_in(locks))?;
            }
            return Err(error);
        }
    }
    Ok(())
}

/// The place for temporary tensors at one end of a copy: `device`, or pinned memory if that end is the host (`None`).
fn side(device: Option<&Context>) -> Place {
    device.map_or(Place::Pinned, |device| device.place)
}

fn are_linked(from: Option<&Context>, to: Option<&Context>) -> bool {
    to.zip(from).is_none_or(|(to, from)| to.reaches(from))
}

fn has_gaps(tensor: &Tensor) -> bool {
    tensor.window().0.len() != tensor.meta.byte_size()
        || !is_nested(tensor.dims(), tensor.strides())
}

/// Whether a raw copy of bytes is enough to copy `from` into `to`. `strides` are those of `from`, broadcast to `to`.
fn is_plain_copy(from: &Tensor, strides: &[isize], to: &Tensor) -> bool {
    let mut axes = zip(to.dims(), zip(strides, to.strides()));
    from.dtype() == to.dtype()
        && axes.all(|(&dim, (from, to))| dim == 1 || from == to)
        && !has_gaps(to)
        && are_linked(from.block().device(), to.block().device())
}

/// Allocates a tensor in `place` with the meta and strides of `model`, gaps included. Its contents are arbitrary.
fn blank(model: &Tensor, place: Place) -> Result<Tensor> {
    let (extent, origin) = model.window();
    let mut blank = model.clone();
    let span = Meta::new(&[extent.len() / model.dtype().size()], model.dtype())?;
    blank.holder = Tensor::tracked(place, span, smallvec![1])?.holder.take();
    blank.offset = origin * model.dtype().size();
    Ok(blank)
}

fn mirror(tensor: &Tensor, place: Place) -> Result<Tensor> {
    let copy = blank(tensor, place)?;
    copy_bytes(tensor, &copy).map(|()| copy)
}

/// Queues a raw copy of all the bytes that `from` spans, gaps included, to those of `to`. At least one is on a device.
fn copy_bytes(from: &Tensor, to: &Tensor) -> Result<()> {
    let ((source, _), (target, _)) = (from.window(), to.window());
    let (direction, device) = match (from.block().device(), to.block().device()) {
        (None, Some(device)) => ("upload", device),
        (Some(device), None) => ("download", device),
        (_, device) => ("copy", device.expect("the host copies for itself")),
    };
    if to.block().device().is_none() {
        spoil_recording("a kernel reads memory of the device on the host");
    }
    let work = Work::new(device, Label::Copy(direction, source.len()));
    work.uses(from.known_holder(), Use::Read)?;
    let replaces = target.len() == to.capacity();
    work.uses(to.known_holder(), if replaces { Use::Replace } else { Use::Update })?;

    let (from, to, driver) = (from.block(), to.block(), &device.driver);
    work.submit(|work| match (from.device(), to.device()) {
        (None, _) => driver.upload(work.stream(), from.host_span(device, source)?, to.span(target)),
        (_, None) => {
            driver.download(work.stream(), from.span(source), to.host_span(device, target)?)
        }
        _ => driver.copy(work.stream(), from.span(source), to.span(target)),
    })
}

fn copy_strided(from: &Tensor, strides: &[isize], to: &Tensor) -> Result<()> {
    let device = to.block().device().expect("both are on one device");
    let work = Work::new(device, Label::Copy("strided copy", to.meta.byte_size()));
    work.uses(from.known_holder(), Use::Read)?;
    work.uses(to.known_holder(), to.overwrite())?;
    let from = Elements { strides, ..from.elements() };
    work.submit(|work| device.driver.copy_strided(work.stream(), to.dims(), from, to.elements()))
}

/// Sets every element of `to` to `value` with an element-wise kernel, whose launch carries `value` without an upload.
fn fill(value: Scalar, to: &Tensor) -> Result<()> {
    let device = to.block().device().expect("it is on a device");
    let work = Work::new(device, Label::Copy("fill", to.meta.byte_size()));
    work.uses(to.known_holder(), to.overwrite())?;
    let formula = Formula::constant(value, to.dtype());
    work.submit(|work| {
        device.driver.launch_formula(work.stream(), &formula, to.dims(), smallvec![to.elements()])
    })
}

impl Tensor {
    /// Whether the tensor is on a device that can only copy plain bytes, and cannot cast or reorder them as it does.
    pub(crate) fn lacks_strided_copy(&self) -> bool {
        let device = self.holder().and_then(Holder::tracked).and_then(|block| block.device());
        device.is_some_and(|device| !device.driver.has_strided_copy())
    }

    /// Describes a tensor on a device as its back end takes it: its bytes in the allocation, its dtype and its strides.
    pub(crate) fn elements(&self) -> Elements<'_, Native> {
        let (extent, origin) = self.window();
        Elements {
            span: self.block().span(extent),
            dtype: self.dtype(),
            strides: &self.strides,
            origin,
        }
    }

    /// Queues a copy of this device tensor to pinned memory, and returns the copy. The caller must have locked the
    /// holder. An element that a broadcast repeats is downloaded only once.
    pub(super) fn downloaded(&self) -> Result<Self> {
        let axes = || zip(self.dims(), self.strides());
        let dims: Dims = axes().map(|(&dim, &by)| if by == 0 { dim.min(1) } else { dim }).collect();
        let distinct = self.restrided(self.meta.with_dims(&dims)?, self.strides.clone());
        let copy =
            Self::tracked(Place::Pinned, distinct.meta.clone(), distinct.strides_without_gaps())?;
        transfer(&Source::Tracked(&distinct), Target::Tracked(&copy))?;
        Ok(copy
            .restrided(self.meta.clone(), broadcast_strides(&dims, copy.strides(), self.dims())?))
    }
}
