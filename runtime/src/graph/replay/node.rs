//! One node of a plan, ready to be bound to the memory of a run. It runs the same kernels and copies as an eager call.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::dispatch::{Code, Executable, KernelOperand, OperandLists, Storage};
use crate::distributed::{self, Pending};
use crate::dtype::DType;
use crate::error::{Result, in_op};
use crate::graph::ir::{Action, Node, Operand};
use crate::kernel::erased::Group;
use crate::memory::{Access, DisjointBorrows, Holder, Loans, Locks};
use crate::place::Place;
use crate::profile;
use crate::shape::Layout;
use crate::tensor::{Geometry, NewTensor, Parts, Source, Target, Tensor, transfer};

/// For a buffer's number, gives the buffer's holder in this run and the byte in that where it starts.
pub(super) type Locate<'a> = dyn Fn(usize) -> (&'a Holder, usize) + 'a;

/// What a node needs to run, apart from memory.
///
/// The passes may change the strides of a captured call's operands, and fuse it with others. So the kernel that the
/// capture has resolved is specialised here, once the operands are final.
pub(super) struct ReadyNode {
    name: &'static str,
    action: Action,
    /// The node's kernel, specialised to its operands. It is `None` for a copy, a collective or a mark.
    executable: Option<Arc<Executable>>,
    /// The inputs that each run finds memory for, in the order of the kernel's parameters. It omits an input without
    /// data, and one that an element-wise kernel reads from its own output.
    reads: Box<[Binding]>,
    writes: Box<[Binding]>,
}

/// One operand of a node, with its buffer's number and its byte range in that, from which a run finds its memory.
struct Binding {
    /// The operand as a view of only the bytes in `window`.
    operand: Tensor,
    buffer: usize,
    window: Range<usize>,
}

/// Runs `node` outside any plan, for constant folding. `holder` maps a buffer's number to the holder that it fills.
pub(in crate::graph) fn run_alone<'a>(
    node: &Node,
    holder: impl Fn(usize) -> &'a Holder + 'a,
) -> Result<()> {
    let claim = |(operand, is_written): (&Tensor, bool)| {
        (holder(operand.buffer()), if is_written { Access::Write } else { Access::Read })
    };
    let mut locks = Locks::acquire(node.accesses().map(claim));
    ReadyNode::of(node)?.run(&move |number| (holder(number), 0), &mut locks.lend())
}

impl ReadyNode {
    pub(super) fn of(node: &Node) -> Result<Self> {
        let (mut reads, mut writes) = (Vec::new(), Vec::new());
        let mut input = |tensor: &Tensor| {
            if node.is_elementwise() && node.writes().any(|output| output.is_shared_with(tensor)) {
                let operand =
                    KernelOperand { geometry: Geometry::of(tensor), storage: Storage::Output };
                return Parts::Dense(operand);
            }
            tensor.parts().map(|part| list(part, &mut reads))
        };
        let parameters: Vec<&Group<Tensor>> = match node.call() {
            Some(call) => {
                let added = call.epilogue.as_ref().map_or(0, |it| it.program.inputs.len() - 1);
                let own = call.op.kernel_inputs().into_iter().map(|it| &node.inputs[it]);
                own.chain(&node.inputs[node.inputs.len() - added..]).collect()
            }
            None => node.inputs.iter().collect(),
        };
        let inputs = parameters.into_iter().map(|group| group.as_ref().map(&mut input)).collect();
        let mut output = |tensor: &Tensor| list(tensor, &mut writes);
        let outputs = node.outputs.iter().map(|group| group.as_ref().map(&mut output)).collect();

        let kernel = match &node.action {
            Action::Call(it) => Some((it.choice, it.has_work.then_some(Code::Kernel(it.op)))),
            Action::Fused(it) => Some((it.choice, Some(Code::Fused(Arc::clone(&it.program))))),
            Action::Copy | Action::AddressCopy | Action::Collective(..) | Action::Mark(_) => None,
        };
        let (name, attrs) = (node.name(), node.call().map_or(&[][..], |call| &call.attrs));
        let executable = kernel.map(|(choice, code)| {
            let plain = Executable::new(name, choice, code, attrs, inputs, outputs)?;
            node.epilogue().into_iter().try_fold(plain, |plain, epilogue| {
                plain.with_epilogue(&epilogue.program, &epilogue.result)
            })
        });
        let executable = in_op(name, || executable.transpose())?.map(Arc::new);
        let (reads, writes) = (reads.into(), writes.into());
        Ok(Self { name, action: node.action.clone(), executable, reads, writes })
    }

    pub(super) fn run(&self, locate: &Locate<'_>, loans: &mut Loans<'_>) -> Result<()> {
        if let Action::Collective(..) = self.action {
            return self.finish_collective(self.start_collective(locate, loans)?, locate, loans);
        }
        self.timed(|| {
            self.bind(locate, loans, |mut lists| match (&self.executable, &self.action) {
                (Some(executable), Action::Call(call)) => (call.choice.policy)
                    .scope(|| executable.run(lists.operands(), &call.attrs, call.generator)),
                (Some(executable), _) => executable.run(lists.operands(), &[], None),
                (None, _) => transfer(&self.source(&mut lists), self.target(&mut lists)),
            })
        })
    }

    /// Starts this node's collective on a copy of its input, since other ranks may still be reading the input after
    /// this rank has reused its bytes in the arena.
    pub(super) fn start_collective(
        &self,
        locate: &Locate<'_>,
        loans: &mut Loans<'_>,
    ) -> Result<Pending> {
        let Action::Collective(collective, group) = &self.action else {
            unreachable!("the step is a collective")
        };
        let x = &self.reads[0].operand;
        in_op(self.name, || {
            let own = self.copy_of_input(x.site(), x.dtype(), locate, loans)?;
            distributed::start(*collective, group, own)
        })
    }

    /// Waits for a collective, and writes its result.
    pub(super) fn finish_collective(
        &self,
        pending: Pending,
        locate: &Locate<'_>,
        loans: &mut Loans<'_>,
    ) -> Result<()> {
        self.timed(|| {
            let result = pending.wait()?;
            let locks = Locks::acquire([(result.known_holder(), Access::Read)]);
            self.bind(locate, loans, |mut lists| {
                transfer(&result.source_in(&locks), self.target(&mut lists))
            })
        })
    }

    /// Reads the bool that this `If` or `While` mark branches on. The host waits until that has been computed.
    pub(super) fn condition(&self, locate: &Locate<'_>, loans: &mut Loans<'_>) -> Result<bool> {
        self.copy_of_input(Place::Cpu, DType::Bool, locate, loans)?.to_scalar()
    }

    fn copy_of_input(
        &self,
        place: Place,
        dtype: DType,
        locate: &Locate<'_>,
        loans: &mut Loans<'_>,
    ) -> Result<Tensor> {
        let strides = Layout::RowMajor.strides(self.reads[0].operand.dims());
        self.bind(locate, loans, |mut lists| {
            NewTensor::copy_of(&self.source(&mut lists), place, dtype, strides)
                .map(NewTensor::into_tensor)
        })
    }

    fn timed(&self, body: impl FnOnce() -> Result<()>) -> Result<()> {
        let last = self.writes.last().or(self.reads.last());
        let place = last.map_or(Place::Cpu, |binding| binding.operand.site());
        in_op(self.name, || profile::timed_step(self.name, place, body))
    }

    /// Calls `body` with the memory that each operand has in this run.
    fn bind<R>(
        &self,
        locate: &Locate<'_>,
        loans: &mut Loans<'_>,
        body: impl FnOnce(OperandLists<'_>) -> R,
    ) -> R {
        enum Memory {
            /// An operand on the CPU: its holder's id and its byte range, by which its bytes are borrowed below.
            Cpu(usize, Range<usize>),
            Tracked(Tensor),
        }

        let find = |Binding { operand, buffer, window }: &Binding| {
            let (holder, start) = locate(*buffer);
            let bytes = start + window.start..start + window.end;
            match holder.is_on_cpu() {
                true => Memory::Cpu(holder.id(), bytes),
                false => Memory::Tracked(operand.rebased(holder, bytes.start as isize)),
            }
        };
        let memories: SmallVec<[_; 8]> = self.reads.iter().chain(&self.writes).map(find).collect();
        let (reads, writes) = memories.split_at(self.reads.len());
        let written = writes.iter().filter_map(|memory| match memory {
            Memory::Cpu(id, bytes) => Some((*id, bytes.clone())),
            Memory::Tracked(_) => None,
        });
        let (mut borrows, mut lists) =
            (DisjointBorrows::new(loans, written), OperandLists::default());
        for memory in reads {
            match memory {
                Memory::Cpu(id, bytes) => lists.reads.push(borrows.read(*id, bytes.clone())),
                Memory::Tracked(tensor) => lists.tracked_reads.push(tensor),
            }
        }
        for memory in writes {
            match memory {
                Memory::Cpu(id, bytes) => lists.writes.push(borrows.write(*id, bytes.clone())),
                Memory::Tracked(tensor) => lists.tracked_writes.push(tensor),
            }
        }
        body(lists)
    }

    /// Returns this node's only input as the source of a copy. `lists` has its memory in this run, as `bind` found it.
    fn source<'a: 's, 's>(&'s self, lists: &mut OperandLists<'a>) -> Source<'s> {
        match lists.reads.pop() {
            Some(bytes) => Source::Cpu(self.reads[0].operand.view_of(bytes)),
            None => Source::Tracked(lists.tracked_reads[0]),
        }
    }

    /// Returns this node's only output as the target of a copy. `lists` has its memory in this run, as `bind` found it.
    fn target<'a: 's, 's>(&'s self, lists: &mut OperandLists<'a>) -> Target<'s> {
        match lists.writes.pop() {
            Some(bytes) => Target::Cpu(self.writes[0].operand.view_mut_of(bytes)),
            None => Target::Tracked(lists.tracked_writes[0]),
        }
    }
}

/// Describes a dense `operand`'s layout and kind of memory, for specialising a kernel to it. If the operand has data,
/// this also adds it to `bindings`, so that each run finds its memory.
fn list(operand: &Tensor, bindings: &mut Vec<Binding>) -> KernelOperand {
    if !operand.is_initialized() {
        let geometry = Geometry::of_meta(operand.meta().clone());
        return KernelOperand { geometry, storage: Storage::None };
    }
    let (buffer, window) = (operand.buffer(), operand.window().0);
    let in_window = operand.rebased(operand.known_holder(), -(window.start as isize));
    bindings.push(Binding { operand: in_window, buffer, window });
    KernelOperand { geometry: Geometry::of(operand), storage: Storage::in_place(operand.site()) }
}
