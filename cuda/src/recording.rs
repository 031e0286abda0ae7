//! Records work as a CUDA graph. The caller's tensors are elsewhere in each run, so the graph is patched before each
//! launch.
//!
//! A pointer that one of our own kernels takes is patched in its node. A plain copy is recorded as a small kernel that
//! reads the addresses of its source and target from a table on the GPU, which another kernel sets in stream order.
//! Either way, a launch that is still queued keeps its own addresses.
#![expect(unsafe_code, reason = "the driver takes a kernel's parameters untyped")]

use std::cell::RefCell;
use std::iter::zip;
use std::ops::Range;
use std::sync::Arc;

use opwright_runtime::device::{Recording, Reporter, Span};
use opwright_runtime::{DType, Error, Result};

use crate::arguments::{CType, Parameters};
use crate::driver::{Executable, GraphNode, Shape, Stream};
use crate::failure::Check;
use crate::launch::{Code, Kernel};
use crate::library::Library;
use crate::{Cuda, CudaMemory, CudaStream, Grid, Source};

// SAFETY: the table has an entry for each span, and a copy keeps within the bytes of the two spans that it is given.
static ADDRESSES: Source = unsafe { Source::new("addresses.cu", include_str!("c/addresses.cu")) };

/// The number of the table's entries that one launch of `set_addresses` sets.
const ENTRIES: usize = 32;

/// What a thread notes about the launches that it records, in order to patch them later.
#[derive(Default)]
struct Notes {
    /// The address ranges that stand for the caller's tensors, sorted. Each has its index among the moving spans.
    moving: Vec<(Range<u64>, usize)>,
    table: Option<CudaMemory>,
    nodes: Vec<Patched>,
    checks: Vec<Check>,
    /// What owns the code of the libraries' kernels in the graph.
    owners: Vec<Arc<dyn Send + Sync>>,
    /// Whether an address in `moving` has gone to code that cannot be patched.
    has_escaped: bool,
}

/// A recorded launch with parameters that change from run to run.
struct Patched {
    node: GraphNode,
    kernel: &'static Kernel,
    shape: Shape,
    /// The parameters that the node has now.
    parameters: Parameters,
    /// The parameters that change, each with its position.
    patches: Vec<(usize, Patch)>,
}

enum Patch {
    /// An address in a caller's tensor: the index of its span, and the offset in bytes.
    Address((usize, u64)),
    /// The address of the slot that the check with this index has in this run.
    Failure(usize),
}

struct Graph {
    executable: Executable,
    notes: Notes,
    /// The addresses that the table on the GPU holds now.
    addresses: Vec<u64>,
}

thread_local! {
    static NOTES: RefCell<Option<Notes>> = const { RefCell::new(None) };
}

fn noting<R>(body: impl FnOnce(&mut Notes) -> Option<R>) -> Option<R> {
    NOTES.try_with(|notes| body(notes.borrow_mut().as_mut()?)).ok().flatten()
}

impl Notes {
    /// Returns the index of the moving span that holds `address`, and the offset in that span.
    fn find(&self, address: u64) -> Option<(usize, u64)> {
        let (span, number) =
            self.moving.get(self.moving.partition_point(|it| it.0.end <= address))?;
        span.contains(&address).then(|| (*number, address - span.start))
    }
}

fn addresses(span: &Span<'_, CudaMemory>) -> Range<u64> {
    span.memory.start + span.range.start as u64..span.memory.start + span.range.end as u64
}

pub(crate) fn record(
    streams: &[&CudaStream],
    moving: &[Span<'_, CudaMemory>],
    has_vendor_kernels: bool,
    issue: &mut dyn FnMut() -> Result<()>,
) -> Result<Box<dyn Recording<Cuda>>> {
    /// Ends the thread's note-taking when it is dropped, even after a panic.
    struct Stop;

    impl Drop for Stop {
        fn drop(&mut self) {
            NOTES.take();
        }
    }

    // A library may wait for the whole GPU while it makes a handle, which a stream capture does not allow. So the
    // handles are made first.
    for stream in streams.iter().filter(|_| has_vendor_kernels) {
        let mut present = [Library::Blas, Library::Dnn].into_iter().filter(|it| it.is_present());
        present.try_for_each(|library| stream.open(library))?;
    }
    let _stop = Stop;
    let mut moving: Vec<_> = moving.iter().map(addresses).zip(0..).collect();
    moving.sort_unstable_by_key(|it| it.0.start);
    NOTES.set(Some(Notes { moving, ..Notes::default() }));
    let executable = streams[0].raw.capture(&mut || {
        issue()?;
        match noting(|notes| Some(notes.has_escaped)) {
            Some(true) => Err(Error::unsupported(
                "a kernel without `tier = vendor` takes the address of an input or an output",
            )),
            _ => Ok(()),
        }
    })?;
    let notes = NOTES.take().unwrap_or_default();
    Ok(Box::new(Graph { executable, notes, addresses: Vec::new() }))
}

/// Notes the launch that `stream` has just been given, if it is recorded and needs patching.
pub(crate) fn note_launch(
    stream: &Stream,
    kernel: &'static Kernel,
    shape: Shape,
    parameters: &Parameters,
) -> Result<()> {
    let patches = noting(|notes| {
        let patch = |(position, ty): (usize, &CType)| {
            let word = || parameters.words(position)[0];
            let patch = match ty {
                CType::Pointer { .. } => notes.find(word() as u64).map(Patch::Address)?,
                CType::Failure => Patch::Failure(word() as usize),
                _ => return None,
            };
            Some((position, patch))
        };
        Some(parameters.types().iter().enumerate().filter_map(patch).collect::<Vec<_>>())
    });
    if let Some(patches) = patches.filter(|patches| !patches.is_empty()) {
        let (node, parameters) = (stream.last_captured()?, parameters.clone());
        let patched = Patched { node, kernel, shape, parameters, patches };
        noting(|notes| {
            notes.nodes.push(patched);
            Some(())
        });
    }
    Ok(())
}

/// If this thread is recording, keeps `check` for every run to arm, and returns its index.
pub(crate) fn note_check(check: &Check) -> Option<usize> {
    noting(|notes| {
        notes.checks.push(check.clone());
        Some(notes.checks.len() - 1)
    })
}

/// If this thread is recording, keeps `owner` for as long as the recording.
pub(crate) fn keep_alive(owner: &Arc<impl Send + Sync + 'static>) {
    noting(|notes| {
        notes.owners.push(Arc::clone(owner) as _);
        Some(())
    });
}

/// Notes that `address` goes to code that cannot be patched. If the address is in a caller's tensor, the recording
/// fails.
pub(crate) fn note_escape(address: u64) {
    note_escape_of(address..address + 1);
}

/// As [`note_escape`], for code that may reach any of `addresses`, such as those of an allocation that several tensors share.
pub(crate) fn note_escape_of(addresses: Range<u64>) {
    let is_reached = |span: &Range<u64>| span.start < addresses.end && addresses.start < span.end;
    noting(|notes| {
        notes.moving.iter().any(|it| is_reached(&it.0)).then(|| notes.has_escaped = true)
    });
}

/// Records a copy as a kernel that reads the table, if this thread is recording and the source or the target is a
/// caller's tensor. Returns `None` for any other copy.
pub(crate) fn copy_through_table(
    device: &Cuda,
    stream: &Stream,
    from: &Span<'_, CudaMemory>,
    to: &Span<'_, CudaMemory>,
) -> Option<Result<()>> {
    let (source, target, entries) = noting(|notes| {
        let [source, target] = [from, to].map(|span| {
            let address = addresses(span).start;
            let entry =
                notes.find(address).map(|(entry, offset)| [entry as isize, offset as isize]);
            entry.unwrap_or([-1, address as isize])
        });
        (source[0] >= 0 || target[0] >= 0).then_some((source, target, notes.moving.len()))
    })?;
    let launch = || {
        let table = match noting(|notes| notes.table.as_ref().map(|table| table.start)) {
            Some(table) => table,
            None => {
                let bytes = entries.next_multiple_of(ENTRIES) * size_of::<u64>();
                let table = device.allocate_outside_pool(bytes)?;
                noting(|notes| Some(notes.table.insert(table).start)).unwrap_or_default()
            }
        };
        let (bytes, code) = (to.range.len(), Code::Function(&ADDRESSES, "address_copy"));
        let mut parameters = starting_with_table(table, true);
        parameters.push_all(&[&source, &target, &bytes])?;
        device.kernels.launch(stream, code, Grid::per_element(bytes.div_ceil(16)), &mut parameters)
    };
    Some(launch())
}

fn starting_with_table(address: u64, is_const: bool) -> Parameters {
    let mut parameters = Parameters::default();
    parameters.push(CType::Pointer { dtype: DType::I64, is_const }, &[address as i64]);
    parameters
}

impl Recording<Cuda> for Graph {
    fn launch(
        &mut self,
        device: &Cuda,
        stream: &CudaStream,
        moving: &[Span<'_, CudaMemory>],
        reporter: &Reporter,
    ) -> Result<()> {
        let starts: Vec<_> = moving.iter().map(|span| addresses(span).start).collect();
        let slots = self.notes.checks.iter().map(|check| check.arm(device, reporter));
        let slots = slots.collect::<Result<Vec<_>>>()?;
        self.set_table(device, &stream.raw, &starts)?;
        for Patched { node, kernel, shape, parameters, patches } in &mut self.notes.nodes {
            let value = |patch: &Patch| match *patch {
                Patch::Address((span, offset)) => (starts[span] + offset) as i64,
                Patch::Failure(check) => slots[check] as i64,
            };
            if patches.iter().any(|(at, patch)| parameters.words(*at)[0] != value(patch)) {
                let mut patched = parameters.clone();
                for (position, patch) in patches {
                    patched.words_mut(*position)[0] = value(patch);
                }
                let pointers = &mut patched.pointers();
                // SAFETY: the node is of this graph, and the parameters have the types that it was launched with.
                unsafe { self.executable.patch(node, &kernel.function, *shape, pointers) }?;
                *parameters = patched;
            }
        }
        self.executable.launch(&stream.raw)
    }
}

impl Graph {
    fn set_table(&mut self, device: &Cuda, stream: &Stream, starts: &[u64]) -> Result<()> {
        let Some(table) = self.notes.table.as_ref().filter(|_| self.addresses != starts) else {
            return Ok(());
        };
        self.addresses.clear();
        let firsts = (table.start..).step_by(ENTRIES * size_of::<u64>());
        for (first, chunk) in zip(firsts, starts.chunks(ENTRIES)) {
            let entries: [usize; ENTRIES] =
                std::array::from_fn(|index| chunk.get(index).map_or(0, |&it| it as usize));
            let code = Code::Function(&ADDRESSES, "set_addresses");
            let mut parameters = starting_with_table(first, false);
            parameters.push_all(&[&entries])?;
            device.kernels.launch(stream, code, Grid::new(1, chunk.len()), &mut parameters)?;
        }
        self.addresses.extend(starts);
        Ok(())
    }
}
