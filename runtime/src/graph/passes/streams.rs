//! Assigns nodes to streams, and places the fewest events that keep them in order.
//!
//! The schedule is plain data, made without a driver. Each stream has a vector clock that says how far it knows every
//! stream to have come, and a node waits only for what its clock does not cover yet. Host memory needs no event: the
//! host runs its nodes in the order of the list.

use std::fmt;

use smallvec::SmallVec;

use crate::graph::ir::{Action, Graph, Home, Mark, Node, Operand};
use crate::kernel::erased::Site;
use crate::place::Place;

/// The number of streams, beside a device's compute stream, that independent work may take.
const BRANCHES: u8 = 3;

/// A node that touches fewer bytes than this takes less time than an event, so it does not start work on a side stream.
const MIN_BRANCH_BYTES: usize = 32 << 10;

/// One stream of a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StreamName {
    /// The stream's device.
    pub place: Place,
    /// The kind of work that the plan puts on the stream, such as kernels or uploads.
    pub role: Role,
}

/// What a stream of a plan is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// The stream for most kernels. On the plan's first device it is the caller's stream, where a run starts and ends.
    Compute,
    /// A numbered side stream, for kernels that do not depend on what the other streams are doing.
    Branch(u8),
    /// The stream for copies from the host, and from other devices.
    Upload,
    /// The stream for copies to the host.
    Download,
    /// The stream for all collectives, which run in the order of the graph.
    Collectives,
}

impl fmt::Display for StreamName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.role {
            Role::Branch(number) => write!(f, "{} branch {number}", self.place),
            role => write!(f, "{} {}", self.place, format!("{role:?}").to_lowercase()),
        }
    }
}

#[derive(Default)]
pub(in crate::graph) struct Schedule {
    /// The plan's streams, of which the first is the compute stream. A plan for the host alone has none.
    pub(in crate::graph) streams: Vec<StreamName>,
    pub(in crate::graph) slots: Vec<Slot>,
}

/// Where one node runs, and what it waits for.
#[derive(Clone, Default)]
pub(in crate::graph) struct Slot {
    /// The node's stream, or `None` if the host runs it.
    pub(in crate::graph) stream: Option<usize>,
    /// The nodes whose events this node waits for.
    pub(in crate::graph) waits: SmallVec<[usize; 2]>,
    /// Whether a node on another stream waits for this one, so that an event must be recorded after it.
    pub(in crate::graph) is_awaited: bool,
    /// A vector clock: for each stream, 1 + the index of its last node that is sure to be done when this node is.
    clock: SmallVec<[usize; 4]>,
}

impl Slot {
    /// Whether this node is ordered after node `node` of stream `stream`, or is that node.
    pub(in crate::graph) fn follows(&self, stream: usize, node: usize) -> bool {
        self.clock.get(stream).is_some_and(|&reached| reached > node)
    }
}

/// The nodes that a new access to a buffer may have to wait for.
#[derive(Clone, Default)]
struct History {
    write: Option<usize>,
    /// The index of the last node on each stream that has read the buffer since `write`. The next write waits for them.
    reads: SmallVec<[usize; 2]>,
}

#[derive(Default)]
struct Planner {
    schedule: Schedule,
    /// For each stream, the index of the last node that has been put on it so far.
    tails: Vec<Option<usize>>,
}

pub(super) fn assign(graph: &mut Graph) -> Schedule {
    graph.nodes.insert(0, Node::mark(Mark::Start, None));
    graph.nodes.push(Node::mark(Mark::End, None));
    let Some(home) = graph.nodes.iter().find_map(device_of) else {
        return Schedule { streams: Vec::new(), slots: vec![Slot::default(); graph.nodes.len()] };
    };
    let mut planner = Planner::default();
    let compute = planner.stream(StreamName { place: home, role: Role::Compute });
    let (mut histories, mut last_mark) = (vec![History::default(); graph.buffers.len()], None);
    for (index, node) in graph.nodes.iter().enumerate() {
        let accesses =
            node.accesses().filter(|(operand, _)| !operand.site().is_host() && operand.numel() > 0);
        let mut after: SmallVec<[usize; 8]> = last_mark.into_iter().collect();
        for (operand, is_written) in accesses.clone() {
            let History { write, reads } = &histories[operand.buffer()];
            after.extend(write.iter().chain(reads.iter().filter(|_| is_written)).copied());
        }
        let stream = if node.as_mark().is_some() {
            after.extend(planner.tails.iter().flatten().copied());
            last_mark = Some(index);
            Some(compute)
        } else {
            let copies_out = matches!(node.action, Action::AddressCopy)
                && matches!(graph.buffers.home(node.ends().1), Home::Output(_));
            let source = copies_out.then(|| histories[node.ends().0.buffer()].write).flatten();
            let source = source.filter(|&it| Some(it) > last_mark);
            let of_source = source.and_then(|source| planner.schedule.slots[source].stream);
            of_source.or_else(|| planner.choose(node, &after))
        };
        planner.add(stream, &after);
        for (operand, is_written) in accesses {
            let history = &mut histories[operand.buffer()];
            if is_written {
                *history = History { write: Some(index), reads: SmallVec::new() };
            } else {
                history.reads.retain(|read| planner.schedule.slots[*read].stream != stream);
                history.reads.push(index);
            }
        }
    }
    planner.schedule
}

/// The device whose stream does the work of `node`, or `None` if the host does that work.
fn device_of(node: &Node) -> Option<Place> {
    match &node.action {
        Action::Call(call) => call.choice.device.map(|device| device.place),
        _ => node.writes().chain(node.reads()).map(Operand::site).find(|place| !place.is_host()),
    }
}

/// Whether the node has no side effect and uses only one device's memory, so it can be recorded or on a side stream.
pub(in crate::graph) fn is_self_contained(node: &Node) -> bool {
    let mut needs = node.call().into_iter().flat_map(|call| call.choice.kernel.inputs);
    device_of(node).is_some_and(|place| node.operands().all(|operand| operand.site() == place))
        && needs.all(|need| need.site == Site::Own)
        && !node.has_effects()
}

impl Planner {
    fn stream(&mut self, name: StreamName) -> usize {
        self.schedule.streams.iter().position(|&other| other == name).unwrap_or_else(|| {
            self.schedule.streams.push(name);
            self.tails.push(None);
            self.tails.len() - 1
        })
    }

    fn choose(&mut self, node: &Node, after: &[usize]) -> Option<usize> {
        let place = device_of(node)?;
        let role = match node.as_copy() {
            _ if node.is_collective() => Role::Collectives,
            Some((_, target)) if target.site().is_host() => Role::Download,
            Some((source, _)) if source.site() != place => Role::Upload,
            _ if is_self_contained(node) => self.role_of_kernel(node, place, after),
            _ => Role::Compute,
        };
        Some(self.stream(StreamName { place, role }))
    }

    /// Picks the stream for a kernel that must follow the nodes `after`. It prefers a stream whose last node is one of
    /// them. Failing that, a large kernel takes a stream with no unrelated work pending. The default is compute.
    fn role_of_kernel(&self, node: &Node, place: Place, after: &[usize]) -> Role {
        let Schedule { streams, slots } = &self.schedule;
        let tail = |role| {
            let stream = streams.iter().position(|&name| name == StreamName { place, role })?;
            Some((stream, self.tails[stream]?))
        };
        let mut roles = [Role::Compute].into_iter().chain((1..=BRANCHES).map(Role::Branch));
        let continued =
            roles.clone().find(|&role| tail(role).is_some_and(|(_, tail)| after.contains(&tail)));
        let is_behind = |(stream, tail)| after.iter().any(|&it| slots[it].follows(stream, tail));
        let bytes = node.operands().map(|it| it.meta().byte_size()).fold(0, usize::saturating_add);
        let free = || roles.find(|&it| bytes >= MIN_BRANCH_BYTES && tail(it).is_none_or(is_behind));
        continued.or_else(free).unwrap_or(Role::Compute)
    }

    /// Puts the next node on `stream`, with the events that order it after the nodes `after`.
    fn add(&mut self, stream: Option<usize>, after: &[usize]) {
        let slots = &mut self.schedule.slots;
        let Some(stream) = stream else { return slots.push(Slot::default()) };
        let previous = self.tails[stream].replace(slots.len());
        let clock = previous.map(|it| slots[it].clock.clone()).unwrap_or_default();
        let mut slot = Slot { stream: Some(stream), clock, ..Slot::default() };
        slot.clock.resize(self.tails.len(), 0);

        // The latest dependency is waited for first, since that may make the waits for earlier ones needless.
        let mut after: SmallVec<[_; 8]> = after.into();
        after.sort_unstable();
        for source in after.into_iter().rev() {
            if slots[source].stream.is_some_and(|other| !slot.follows(other, source)) {
                slot.waits.insert(0, source);
                slots[source].is_awaited = true;
                let clocks = slot.clock.iter_mut().zip(&slots[source].clock);
                clocks.for_each(|(own, &other)| *own = other.max(*own));
            }
        }
        slot.clock[stream] = slots.len() + 1;
        slots.push(slot);
    }
}
