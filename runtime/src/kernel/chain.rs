//! Runs element-wise kernels that a graph has fused. The CPU runs them all on a few elements at a time, so that
//! intermediate results stay in the cache, and a GPU runs them as one formula. Each intermediate result is rounded to
//! its dtype, as it would be without fusion.

use smallvec::SmallVec;

use super::attr::Attr;
use super::registry::{Body, Kernel};
use super::strip::Strip;
use crate::dtype::DType;
use crate::error::Result;
use crate::math::{Formula, Step};
use crate::memory::Scratch;
use crate::transform::convert;

/// How many elements go through all the fused kernels at a time, few enough for their results to stay in the cache.
const PIECE: usize = 512;

/// Fused element-wise kernels, the *links*, in order. The last link gives the outputs, and each other has one result.
#[derive(Debug)]
pub(crate) struct Chain(pub(crate) Vec<Link>);

#[derive(Debug)]
pub(crate) struct Link {
    pub(crate) op: &'static str,
    pub(crate) kernel: &'static Kernel,
    pub(crate) attrs: Vec<Attr<'static>>,
    pub(crate) inputs: SmallVec<[Wire; 3]>,
}

/// Where an input of one fused kernel (a link) comes from: an input of the whole chain, or an earlier link.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Wire {
    Input(usize),
    /// The result of the earlier link with this index.
    Link(usize),
}

impl Link {
    fn dtype(&self) -> DType {
        self.kernel.outputs[0].dtype.expect("an element-wise kernel states its dtypes")
    }

    fn run(&self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let Body::Elementwise(body, _) = self.kernel.body else {
            unreachable!("a link is element-wise")
        };
        let attrs: SmallVec<[_; 4]> = self.attrs.iter().collect();
        body(Strip::new(inputs, &attrs, outputs)).map_err(|error| error.in_op(self.op))
    }
}

impl Chain {
    /// Runs all the fused kernels on one strip. The operands are in their compute types, such as float32 for float16.
    pub(crate) fn run_strip(&self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let (last, others) = self.0.split_last().expect("a chain has links");
        let len = outputs[0].len() / last.dtype().compute().size();
        let room =
            PIECE * others.iter().map(|link| link.dtype().compute().size()).max().unwrap_or(1);
        let mut memory = Scratch::<u8>::new(self.0.len() * room)?;
        let (stored, results) = memory.split_at_mut(room);

        for start in (0..len).step_by(PIECE) {
            let count = PIECE.min(len - start);
            let piece = |bytes: usize| start * (bytes / len)..(start + count) * (bytes / len);
            let bytes_of = |link: &Link| count * link.dtype().compute().size();
            for (index, link) in self.0.iter().enumerate() {
                let (earlier, own) = results.split_at_mut(index * room);
                let read = |wire: &Wire| match *wire {
                    Wire::Input(input) => &inputs[input][piece(inputs[input].len())],
                    Wire::Link(link) => &earlier[link * room..][..bytes_of(&others[link])],
                };
                let arguments: SmallVec<[_; 3]> = link.inputs.iter().map(read).collect();
                if index == others.len() {
                    let outputs = outputs.iter_mut().map(|output| {
                        let piece = piece(output.len());
                        &mut output[piece]
                    });
                    link.run(&arguments, &mut outputs.collect::<SmallVec<[_; 2]>>())?;
                    break;
                }
                let (own, dtype) = (&mut own[..bytes_of(link)], link.dtype());
                link.run(&arguments, &mut [own])?;
                if dtype != dtype.compute() {
                    let stored = &mut stored[..count * dtype.size()];
                    convert(own, dtype.compute(), stored, dtype);
                    convert(stored, dtype, own, dtype.compute());
                }
            }
        }
        Ok(())
    }

    pub(crate) fn formula(&self) -> Result<Formula> {
        let (mut whole, mut results) = (Formula::default(), Vec::new());
        for link in &self.0 {
            let part = link
                .kernel
                .formula(&link.attrs.iter().collect::<Vec<_>>())
                .map_err(|error| error.in_op(link.op))?;
            let (steps, constants) = (whole.steps.len(), whole.constants.len());
            whole.steps.extend(part.steps.into_iter().map(|step| match step {
                Step::Input(input) => match link.inputs[input] {
                    Wire::Input(input) => Step::Input(input),
                    Wire::Link(link) => Step::Stored(self.0[link].dtype(), results[link]),
                },
                Step::Constant(index) => Step::Constant(constants + index),
                Step::Stored(dtype, step) => Step::Stored(dtype, steps + step),
                Step::Apply(function, arguments) => Step::Apply(
                    function,
                    arguments.iter().map(|step| steps as u32 + step).collect(),
                ),
            }));
            whole.constants.extend(part.constants);
            whole.outputs = part.outputs.iter().map(|step| steps + step).collect();
            results.push(whole.outputs[0]);
        }
        Ok(whole)
    }
}
