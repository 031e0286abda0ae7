//! A function of one 16-bit float has only 65,536 arguments. Looking its results up is faster than computing them, if
//! that takes a function such as `erf`, and gives the same bits.

use std::iter::zip;
use std::ptr;
use std::sync::Arc;

use bytemuck::{cast, cast_slice, cast_slice_mut};
use parking_lot::Mutex;

use super::elementwise::Walk;
use super::erased::{Absent, Body, Kernel, Strip};
use crate::cpu::parallel;
use crate::dtype::DType;
use crate::error::Result;
use crate::math::{Formula, Function, Operation};
use crate::meta::Meta;
use crate::shape::{Layout, strides_agree};
use crate::tensor::Geometry;

const ARGUMENTS: usize = 1 << u16::BITS;

/// With fewer elements, the lines of the table that a call needs may well have left the cache.
const LEAST_ELEMENTS: usize = 16 << 10;

/// The table of each kernel that has needed one.
static TABLES: Mutex<Vec<(&'static Kernel, Table)>> = Mutex::new(Vec::new());

/// The bits of a kernel's result for those of each argument.
#[derive(Clone)]
pub(crate) struct Table(Arc<[u16; ARGUMENTS]>);

impl Table {
    /// The table of `kernel`, which has no attributes, if it suits a call on these operands. An input is `None` if the
    /// output overwrites it.
    pub(crate) fn of(
        kernel: &'static Kernel,
        formula: impl FnOnce() -> Option<Formula>,
        inputs: &[Option<&Geometry>],
        outputs: &[&Geometry],
    ) -> Result<Option<Self>> {
        let (&[input], &[output], Body::Elementwise(body, _)) = (inputs, outputs, kernel.body)
        else {
            return Ok(None);
        };
        let (input, dtype) = (input.unwrap_or(output), output.meta.dtype());
        let suits = matches!(dtype, DType::F16 | DType::BF16)
            && (kernel.inputs.len(), kernel.dtype) == (1, Some(dtype))
            && output.meta.numel() >= LEAST_ELEMENTS
            && (input.meta.dtype(), input.meta.dims()) == (dtype, output.meta.dims())
            && strides_agree(input.meta.dims(), &input.strides, &output.strides)
            && (output.origin, output.span()) == (0, output.meta.byte_size());
        if !suits || !formula().is_some_and(|it| is_costly(&it)) {
            return Ok(None);
        }
        if let Some((_, table)) = TABLES.lock().iter().find(|it| ptr::eq(it.0, kernel)) {
            return Ok(Some(table.clone()));
        }

        let all = Geometry::packed(
            Meta::new(&[ARGUMENTS], dtype)?,
            Layout::RowMajor.strides(&[ARGUMENTS]),
        );
        let (arguments, mut results) = (Vec::from_iter(0..=u16::MAX), vec![0u16; ARGUMENTS]);
        let (reads, writes) = (&[cast_slice(&arguments)], &mut [cast_slice_mut(&mut results)]);
        Walk::new(&[Some(&all)], &[&all])?.run(reads, writes, |inputs, outputs, _| {
            body(Strip::new(inputs, &[], outputs, Absent::default()))
        })?;
        let table = Self(Arc::<[_]>::from(results).try_into().expect("each argument has a result"));
        TABLES.lock().push((kernel, table.clone()));
        Ok(Some(table))
    }

    /// Looks up each element of the only input, which is the output's if `reads` is empty.
    pub(crate) fn run(&self, reads: &[&[u8]], writes: &mut [&mut [u8]]) {
        let input = reads.first().map(|bytes| cast_slice::<_, u16>(bytes));
        parallel::for_each_rows(cast_slice_mut::<_, u16>(writes[0]), 1, 1, |first, out| {
            let Some(input) = input.map(|all| &all[first..][..out.len()]) else {
                return out.iter_mut().for_each(|bits| *bits = self.0[usize::from(*bits)]);
            };
            let ((fours, rest), (input_fours, input_rest)) =
                (out.as_chunks_mut(), input.as_chunks());
            zip(fours, input_fours).for_each(|(out, bits)| *out = self.four(bits));
            zip(rest, input_rest).for_each(|(out, &bits)| *out = self.0[usize::from(bits)]);
        });
    }

    /// Joins four results in a word, since a store for each would take longer than the loads.
    #[inline(always)]
    fn four(&self, arguments: &[u16; 4]) -> [u16; 4] {
        let shifts: [u16; 4] = cast(0x0030_0020_0010_0000u64);
        let results = zip(arguments, shifts)
            .map(|(&bits, shift)| u64::from(self.0[usize::from(bits)]) << shift);
        cast(results.fold(0, |word, result| word | result))
    }
}

/// Whether the formula has a function that takes more than an instruction or two.
fn is_costly(formula: &Formula) -> bool {
    use Function::{Ceil, Clamp, Copysign, Div, Floor, MulAdd, Round, RoundTiesEven, Sqrt, Trunc};
    formula.steps.iter().any(|step| match step.operation {
        Operation::Apply(Div | Sqrt | MulAdd | Clamp | Copysign, _) => false,
        Operation::Apply(Floor | Ceil | Round | RoundTiesEven | Trunc, _) => false,
        Operation::Apply(function, _) => super::interpreter::is_costly(function),
        _ => false,
    })
}
