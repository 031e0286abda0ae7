//! An `Executable` is a kernel specialised to its operands' dims and strides. A run supplies memory and attributes.
//!
//! This is the one place where kernels are run. An eager call, a step of a replay and a device's host thread each
//! gather [`Operands`] in their own way, and hand them over.

use std::iter::zip;
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::choice::Choice;
use super::device_program::DeviceProgram;
use super::op::Op;
use crate::device::{Context, Job};
use crate::dtype::DType;
use crate::error::{Error, Result, catching_panics};
use crate::kernel::elementwise::Walk;
use crate::kernel::erased::{
    Absent, Arguments, Attr, Body, Frame, Group, Slot, Strip, Unallocated,
};
use crate::kernel::interpreter::{Epilogue, Interpreter};
use crate::kernel::lookup::Table;
use crate::kernel::program::Program;
use crate::memory::{Use, Work};
use crate::meta::Meta;
use crate::place::Place;
use crate::profile::timeline::Label;
use crate::random::{self, Generator};
use crate::tensor::{Geometry, Parts, Source, Target, Tensor};

/// From this many elements, an element-wise call gains from a native loop, which widens, broadcasts and writes past the
/// cache as it computes. The loop that rustc has compiled needs a pass of its own for each of those.
const LEAST_NATIVE: usize = 3 << 20;

pub(super) type Few<T> = SmallVec<[T; 4]>;

pub(crate) struct Executable {
    name: &'static str,
    pub(super) choice: Choice,
    /// What to run, or `None` if there is nothing to compute. A run on a device then still queues empty work, so that
    /// an input whose computation failed marks the outputs as failed too.
    code: Option<Code>,
    /// The geometry and storage of each input, in the order of the kernel's parameters.
    inputs: Vec<Group<Parts<Operand>>>,
    pub(super) outputs: Vec<Group<Operand>>,
    absent: Absent,
    shape: LaunchShape,
}

pub(crate) enum Code {
    /// The kernel that was chosen for this op.
    Kernel(&'static Op),
    /// Generated kernels that a graph has fused.
    Fused(Arc<Program>),
}

/// Describes one dense input or output of the kernel: its dims and strides, and what sort of memory it is in.
pub(crate) struct Operand {
    pub(crate) geometry: Geometry,
    pub(crate) storage: Storage,
}

/// What sort of memory an operand is in, which tells in which list of [`Operands`] a run finds it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Storage {
    /// The kernel gets no memory: the operand is an input of which it reads only the meta, or an output that is a view.
    None,
    Host,
    Device,
    /// The input is one number on the host, and goes to the device in the launch, as this dtype.
    Constant(DType),
    /// An element-wise kernel overwrites this input in place, so it reads the input from its only output's memory.
    Output,
    /// The kernel decides the output's size, and allocates it.
    Unallocated,
}

/// How a run presents the operands to the kernel: as whole tensors, strip by strip, or through its formula.
enum LaunchShape {
    /// The kernel is a general one, and sees whole tensors.
    Whole,
    /// The kernel is a general one, whose result, with this meta, goes through an epilogue. The last so many inputs are
    /// the epilogue's, as all outputs are.
    Tiles(Box<(Epilogue, Meta)>, usize),
    /// The kernel is element-wise CPU code, called once for each strip. The `Walk` cuts the operands into strips.
    Strips(Walk),
    /// The kernel is element-wise CPU code, whose results are looked up.
    Lookup(Table),
    /// The kernel is generated, and the CPU runs its formula.
    Interpreted(Box<Interpreter>),
    /// The kernel is generated, and a device compiles it.
    Compiled(Box<DeviceProgram>),
}

/// The memory of the inputs and outputs for one run of a kernel. Each list is in the order of the kernel's parameters.
#[derive(Default)]
pub(crate) struct Operands<'l, 'a> {
    /// The bytes of each input on the host, from its lowest element to its highest.
    pub(crate) reads: &'l [&'a [u8]],
    pub(crate) writes: &'l mut [&'a mut [u8]],
    /// The inputs in device memory, locked by the caller. The run's stream waits for the work that last wrote them.
    pub(crate) tracked_reads: &'l [&'a Tensor],
    pub(crate) tracked_writes: &'l [&'a Tensor],
    pub(crate) unallocated: &'l mut [&'a mut Unallocated],
}

/// Owns the lists that [`Operands`] borrows, so that a caller can fill them before it runs a kernel.
#[derive(Default)]
pub(crate) struct OperandLists<'a> {
    pub(crate) reads: Few<&'a [u8]>,
    pub(crate) writes: Few<&'a mut [u8]>,
    pub(crate) tracked_reads: Few<&'a Tensor>,
    pub(crate) tracked_writes: Few<&'a Tensor>,
    pub(crate) unallocated: Vec<&'a mut Unallocated>,
}

impl<'a> OperandLists<'a> {
    #[inline]
    pub(crate) fn operands(&mut self) -> Operands<'_, 'a> {
        let Self { reads, writes, tracked_reads, tracked_writes, unallocated } = self;
        Operands { reads, writes, tracked_reads, tracked_writes, unallocated }
    }

    pub(crate) fn read(&mut self, source: Source<'a>) {
        match source {
            Source::Cpu(view) => self.reads.push(view.bytes),
            Source::Tracked(tensor) => self.tracked_reads.push(tensor),
        }
    }

    pub(crate) fn write(&mut self, target: Target<'a>) {
        match target {
            Target::Cpu(view) => self.writes.push(view.bytes),
            Target::Tracked(tensor) => self.tracked_writes.push(tensor),
        }
    }
}

impl Storage {
    pub(crate) fn in_place(place: Place) -> Self {
        if place.is_host() { Self::Host } else { Self::Device }
    }
}

impl Executable {
    /// Specialises `code` to the operands. A formula is also specialised to `attrs`, the op's attributes.
    pub(crate) fn new(
        name: &'static str,
        choice: Choice,
        code: Option<Code>,
        attrs: &[Attr<'_>],
        inputs: Vec<Group<Parts<Operand>>>,
        outputs: Vec<Group<Operand>>,
    ) -> Result<Self> {
        let operands: Vec<_> = inputs.iter().flat_map(Group::items).flat_map(Parts::all).collect();
        let reads =
            operands.iter().map(|it| (it.storage != Storage::Output).then_some(&it.geometry));
        let reads: Vec<_> = reads.collect();
        let writes: Vec<_> = outputs.iter().flat_map(Group::items).map(|it| &it.geometry).collect();
        let of_program = |program: &Program| {
            Ok::<_, Error>(if choice.runs_as_formula() {
                LaunchShape::Compiled(DeviceProgram::new(program, &operands, &writes)?.into())
            } else {
                LaunchShape::Interpreted(Interpreter::new(program, &reads, &writes)?.into())
            })
        };
        let traced = |op: &Op| {
            let dims = inputs
                .iter()
                .map(|group| group.as_ref().map(|it| it.all()[0].geometry.meta.dims()));
            op.program(choice.kernel, attrs, &dims.collect::<Vec<_>>())
        };
        let shape = match (&code, choice.kernel.body) {
            (Some(Code::Fused(program)), _) => of_program(program)?,
            (None, _) | (_, Body::General(_)) => LaunchShape::Whole,
            (Some(Code::Kernel(op)), Body::Elementwise(..)) if !choice.runs_as_formula() => {
                // A formula holds its attributes, but the cache may leave those out of this call's key, so it must have none.
                let program = || attrs.is_empty().then(|| traced(op).ok())?;
                let native = || {
                    let program = (writes[0].meta.numel() >= LEAST_NATIVE).then(program)??;
                    Interpreter::new(&program, &reads, &writes)
                        .ok()
                        .filter(Interpreter::is_one_native_loop)
                };
                match Table::of(choice.kernel, || Some(program()?.formula), &reads, &writes)? {
                    Some(table) => LaunchShape::Lookup(table),
                    None if let Some(interpreter) = native() => {
                        LaunchShape::Interpreted(interpreter.into())
                    }
                    None => LaunchShape::Strips(Walk::new(&reads, &writes)?),
                }
            }
            (Some(Code::Kernel(op)), _) => of_program(&traced(op)?)?,
        };
        Ok(Self { name, choice, code, absent: Absent::among(&inputs), inputs, outputs, shape })
    }

    /// Passes the tiles of the kernel's `result` through `program`, which takes that and then the last of the inputs.
    pub(crate) fn with_epilogue(self, program: &Program, result: &Meta) -> Result<Self> {
        let layout = self.choice.kernel.outputs[0].layout().expect("the output is tiled");
        let exact = result.with_dtype(result.dtype().compute())?;
        let exact = Geometry::packed(exact, layout.strides(result.dims()));
        let added = program.inputs.len() - 1;
        let inputs = self.inputs[self.inputs.len() - added..].iter().flat_map(Group::items);
        let inputs = [&exact].into_iter().chain(inputs.map(|it| &it.all()[0].geometry));
        let outputs = self.outputs.iter().flat_map(Group::items).map(|it| &it.geometry);
        let epilogue =
            Epilogue::new(program, layout, &Vec::from_iter(inputs), &Vec::from_iter(outputs))?;
        Ok(Self { shape: LaunchShape::Tiles((epilogue, result.clone()).into(), added), ..self })
    }

    /// Whether a run calls the kernel.
    pub(crate) fn has_work(&self) -> bool {
        self.code.is_some()
    }

    /// Runs the kernel, or on a device queues it. `attrs` are the op's attributes. A kernel that runs as a formula keeps
    /// those that it was specialised to. A random op uses `generator`, or if
    /// that is `None` draws a new one from this thread's state.
    #[inline(always)]
    pub(crate) fn run(
        self: &Arc<Self>,
        operands: Operands<'_, '_>,
        attrs: &[Attr<'_>],
        generator: Option<Generator>,
    ) -> Result<()> {
        let drawn;
        let mut arguments = Few::new();
        if let Some(Code::Kernel(op)) = self.code {
            op.kernel_params.push_attrs(attrs, &mut arguments);
            if op.is_random {
                drawn = Attr::Generator(generator.unwrap_or_else(random::draw));
                arguments.push(&drawn);
            }
        }
        match self.choice.device {
            None => self.call(operands, &arguments, None),
            Some(device) => self.queue(device, operands, &arguments),
        }
    }

    /// Calls the kernel on this thread. `work` is given only for a device's kernel, which uses it to queue launches.
    #[inline(always)]
    fn call(
        &self,
        operands: Operands<'_, '_>,
        attrs: &[&Attr<'_>],
        work: Option<&Work>,
    ) -> Result<()> {
        match (&self.code, self.choice.kernel.body, &self.shape) {
            (_, Body::Elementwise(body, _), LaunchShape::Strips(walk)) => {
                walk.run(operands.reads, operands.writes, |inputs, outputs, is_streamed| {
                    body(Strip::new(inputs, attrs, outputs, self.absent).prefetching(is_streamed))
                })
            }
            (_, _, LaunchShape::Lookup(table)) => {
                table.run(operands.reads, operands.writes);
                Ok(())
            }
            (_, _, LaunchShape::Interpreted(code)) => code.run(operands.reads, operands.writes),
            (Some(_), Body::General(body), _) => self.call_general(body, operands, attrs, work),
            (Some(_), ..) => unreachable!("a formula is queued, not called"),
            (None, ..) => Ok(()),
        }
    }

    #[inline(never)]
    fn call_general(
        &self,
        body: fn(Frame<'_, '_>) -> Result<()>,
        operands: Operands<'_, '_>,
        attrs: &[&Attr<'_>],
        work: Option<&Work>,
    ) -> Result<()> {
        const LISTED: &str = "each operand has its memory listed";
        let (mut reads, mut tracked) = (operands.reads.iter(), operands.tracked_reads.iter());
        let mut source = |operand| match operand {
            &Operand { storage: Storage::None, ref geometry } => Source::Cpu(geometry.view(&[])),
            // Only a kernel written for the device gets `work`, and so device tensors. A CPU kernel gets bytes.
            Operand { storage: Storage::Device, .. } if work.is_some() => {
                Source::Tracked(tracked.next().expect(LISTED))
            }
            Operand { geometry, .. } => Source::Cpu(geometry.view(reads.next().expect(LISTED))),
        };
        let mut inputs = Few::new();
        for group in &self.inputs {
            inputs.push(group.as_ref().map(|parts| parts.map(&mut source)));
        }
        if let LaunchShape::Tiles(tiles, added) = &self.shape {
            let (epilogue, result) = &**tiles;
            let reads = &operands.reads[operands.reads.len() - added..];
            let epilogue = epilogue.bind(reads, operands.writes);
            let outputs = &mut [Group::One(Slot::Epilogue(result, &epilogue))];
            return body(Frame::new(work, Arguments::new(&inputs, attrs), outputs));
        }

        let (mut writes, mut tracked) =
            (operands.writes.iter_mut(), operands.tracked_writes.iter());
        let mut unallocated = operands.unallocated.iter_mut();
        let mut slot = |operand| match operand {
            &Operand { storage: Storage::None, .. } => Slot::Alias,
            Operand { storage: Storage::Unallocated, .. } => {
                Slot::Unsized(unallocated.next().expect(LISTED))
            }
            _ if work.is_some() => Slot::Device(tracked.next().expect(LISTED)),
            Operand { geometry, .. } => {
                Slot::Memory(geometry.view_mut(writes.next().expect(LISTED)))
            }
        };
        let mut outputs = Few::new();
        for group in &self.outputs {
            outputs.push(group.as_ref().map(&mut slot));
        }
        body(Frame::new(work, Arguments::new(&inputs, attrs), &mut outputs))
    }

    #[inline(never)]
    fn queue(
        self: &Arc<Self>,
        device: &Context,
        operands: Operands<'_, '_>,
        attrs: &[&Attr<'_>],
    ) -> Result<()> {
        let work = Work::new(device, Label::Kernel(self.name));
        for tensor in operands.tracked_reads {
            work.uses(tensor.known_holder(), Use::Read)?;
        }
        for tensor in operands.tracked_writes {
            work.uses(tensor.known_holder(), Use::Update)?;
        }
        match (&self.code, &self.shape) {
            (None, _) => work.submit(|_| Ok(())),
            (_, LaunchShape::Compiled(program)) => {
                work.submit(|work| program.launch(work, &operands))
            }
            _ if self.choice.is_host_code() => self.queue_host_code(work, operands, attrs),
            _ => work.submit(|work| self.call(operands, attrs, Some(work))),
        }
    }

    /// Queues a CPU kernel on a device that runs host code, such as `sim`. If the kernel decides the size of an output,
    /// this waits for it to finish. Otherwise it returns at once.
    fn queue_host_code(
        self: &Arc<Self>,
        work: Work,
        operands: Operands<'_, '_>,
        attrs: &[&Attr<'_>],
    ) -> Result<()> {
        let waits = !operands.unallocated.is_empty();
        for tensor in operands.tracked_reads.iter().filter(|_| waits) {
            tensor.block().await_contents()?;
        }
        let executable = Arc::clone(self);
        let attrs: Vec<_> = attrs.iter().map(|attr| attr.to_static()).collect();
        // An output that the kernel sizes is allocated on the CPU, and delivery then moves it to the device.
        let mut results: Vec<_> = operands.unallocated.iter().map(|it| it.on_cpu()).collect();
        let finished = Arc::new(Mutex::new(None));
        let finished_in_job = Arc::clone(&finished);
        let [reads, writes] = [operands.tracked_reads, operands.tracked_writes]
            .map(|tensors| tensors.iter().map(|tensor| tensor.elements().span).collect());
        let job = Job::new(work.reporter(), reads, writes, move |reads, writes| {
            let origin = executable.choice.kernel.origin;
            let outcome = catching_panics(format_args!("the kernel {origin}"), || {
                let mut lists = OperandLists::default();
                lists.reads.extend_from_slice(reads);
                lists.writes.extend(writes.iter_mut().map(|bytes| &mut **bytes));
                lists.unallocated.extend(&mut results);
                executable.call(lists.operands(), &attrs.iter().collect::<Few<_>>(), None)
            });
            *finished_in_job.lock() = Some(outcome.clone().map(|()| results));
            outcome
        });
        let (driver, stream) = (&work.device().driver, work.stream());
        work.submit(|_| driver.launch(stream, job))?;
        if waits {
            driver.synchronize(&*driver.record(stream)?)?;
            let results = finished.lock().take();
            let results = results.ok_or_else(|| Error::faulty("the device dropped the kernel"));
            zip(operands.unallocated, results??).for_each(|(slot, result)| **slot = result);
        }
        Ok(())
    }
}
