//! A call on the CPU that is ready to be repeated on plain bytes, for a caller whose tensors are not the runtime's.

use std::fmt;
use std::iter::zip;
use std::sync::Arc;

use super::call::Call;
use super::executable::{Executable, Few, Operands};
use super::inputs::Preparation;
use crate::error::{Error, Result};
use crate::kernel::erased::Attr;
use crate::memory::UniqueHolder;
use crate::meta::Meta;
use crate::place::Place;
use crate::tensor::{Buffer, Geometry, InlineGeometry, Tensor};

/// A resolved call without its tensors. Running it takes no lock, and no interceptor sees it.
pub struct PreparedCall {
    op: &'static str,
    executable: Arc<Executable>,
    attrs: Vec<Attr<'static>>,
    reads: Vec<Geometry>,
    outputs: Vec<Geometry>,
    only_output: Option<InlineGeometry>,
}

impl<'a> Call<'a> {
    /// Prepares the call to be repeated on other memory with the same dims, strides and dtypes. Also returns the tensors
    /// whose bytes [`PreparedCall::run`] takes.
    ///
    /// It gives `None` unless the call is on the CPU, converts no input, and has only new outputs of known sizes.
    pub fn prepare(&self) -> Option<(PreparedCall, Vec<&'a Tensor>)> {
        let resolved = self.resolve().ok()?;
        let is_plain = resolved.choice().home == Place::Cpu
            && resolved
                .reads
                .iter()
                .all(|input| matches!(input.preparation, Preparation::BorrowCpu))
            && resolved.outputs.iter().all(|output| output.is_new());
        let prepared = is_plain.then(|| PreparedCall {
            op: self.op.name,
            executable: Arc::clone(&resolved.executable),
            attrs: self.attrs.iter().map(Attr::to_static).collect(),
            reads: resolved.reads.iter().map(|input| input.geometry.clone()).collect(),
            outputs: resolved.outputs.iter().map(|output| output.geometry.clone()).collect(),
            only_output: resolved.plain_output.clone(),
        })?;
        Some((prepared, resolved.reads.iter().map(|input| input.tensor(self)).collect()))
    }
}

impl PreparedCall {
    /// For each tensor that the call reads, the number of bytes from its lowest element to the end of its highest.
    #[inline]
    pub fn spans(&self) -> impl Iterator<Item = usize> {
        self.reads.iter().map(Geometry::span)
    }

    /// The meta and the strides of each output tensor. The strides leave no gaps.
    #[inline]
    pub fn outputs(&self) -> impl Iterator<Item = (&Meta, &[isize])> {
        self.outputs.iter().map(|output| (&output.meta, &output.strides[..]))
    }

    /// The number of elements in all its tensors, if the kernel is element-wise or a row kernel. The time of any other
    /// need not be in proportion to that.
    pub fn elements(&self) -> Option<usize> {
        let all = self.reads.iter().chain(&self.outputs).map(|it| it.meta.numel());
        self.executable.choice.kernel.is_generated().then(|| all.fold(0, usize::saturating_add))
    }

    /// Runs the kernel on the [span](PreparedCall::spans) of each tensor that it reads, and the bytes of each output.
    #[inline]
    pub fn run<'a>(&self, reads: &[&'a [u8]], writes: &mut [&'a mut [u8]]) -> Result<()> {
        let fits = (reads.len(), writes.len()) == (self.reads.len(), self.outputs.len())
            && zip(&self.reads, reads).all(|(geometry, bytes)| geometry.fits(bytes))
            && zip(&self.outputs, &*writes).all(|(geometry, bytes)| geometry.fits(bytes));
        let operands = Operands { reads, writes, ..Operands::default() };
        let result =
            if fits { self.executable.run(operands, &self.attrs, None) } else { Err(misfit()) };
        result.map_err(|error| error.in_op(self.op))
    }

    /// As [`PreparedCall::run`], but it allocates the outputs, and gives each to `found`.
    #[inline]
    pub fn run_allocating(&self, reads: &[&[u8]], mut found: impl FnMut(Tensor)) -> Result<()> {
        let in_op = |error: Error| error.in_op(self.op);
        // As in `bind_plain`, lists would take much of a small op's time.
        if let Some(geometry) = &self.only_output {
            let mut output = UniqueHolder::new(geometry.byte_size()).map_err(in_op)?;
            self.run(reads, &mut [output.bytes_mut()])?;
            found(geometry.tensor_in(output.share()));
            return Ok(());
        }
        let mut outputs = Few::new();
        for Geometry { meta, strides, .. } in &self.outputs {
            let buffer = Buffer::with_strides(meta.clone(), strides.clone());
            outputs.push(buffer.map_err(in_op)?);
        }
        self.run(reads, &mut outputs.iter_mut().map(Buffer::bytes_mut).collect::<Few<_>>())?;
        outputs.drain(..).for_each(|output| found(output.into_tensor()));
        Ok(())
    }
}

#[cold]
fn misfit() -> Error {
    Error::invalid("the bytes are not those of the tensors that the call was prepared for")
}

impl fmt::Debug for PreparedCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PreparedCall({} of {:?})", self.op, self.reads)
    }
}
