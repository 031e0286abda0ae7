//! Collectives on MPI.
//!
//! One background thread makes all calls of MPI, in the order that the collectives were started in, so they go on while
//! the rank computes. MPI hangs or aborts if ranks disagree, so they first compare a hash of their calls.

use std::collections::HashMap;
use std::mem::ManuallyDrop;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use bytemuck::Pod;
use mpi::collective::{CommunicatorCollectives, Root, SystemOperation};
use mpi::datatype::Equivalence;
use mpi::topology::{Communicator as _, Group as _, SimpleCommunicator};

use super::{Collective, Communicator, Group, Pending, disagreement, signature};
use crate::dtype::DType;
use crate::ensure;
use crate::error::{Error, Result};
use crate::intercept::untracked;
use crate::place::Place;
use crate::shape::Layout;
use crate::tensor::{Buffer, Tensor};

/// A rank that has finished sends this instead of its next collective's hash. Hashes are positive, so none equals it.
const FAREWELL: i64 = 0;

pub(super) struct Mpi {
    position: Position,
    jobs: Sender<Job>,
}

/// This process's rank in the MPI job, the job's size, and the process's number among those on its machine.
struct Position {
    rank: usize,
    ranks: usize,
    local_rank: usize,
}

enum Job {
    /// Makes a collective. The reply is its result, or `None` if the ranks disagree.
    Exchange {
        collective: Collective,
        group: Group,
        signature: i64,
        x: Tensor,
        reply: Sender<Result<Option<Tensor>>>,
    },
    /// Ends this rank's use of MPI. The reply is false if another rank makes a collective instead of finishing too.
    Finish(Sender<bool>),
}

impl Mpi {
    pub(super) fn start() -> Result<Self> {
        let ((jobs, queue), (reply, started)) = (mpsc::channel(), mpsc::channel());
        let thread =
            thread::Builder::new().name("opwright-mpi".into()).spawn(move || serve(&reply, &queue));
        thread.map_err(|error| Error::unsupported(format!("cannot start a thread: {error}")))?;
        let position = started
            .recv()
            .map_err(|_| Error::unsupported("MPI has been started before in this process"))?;
        Ok(Self { position, jobs })
    }

    pub(super) fn finish(&self) -> Result<()> {
        let (reply, finished) = mpsc::channel();
        self.jobs.send(Job::Finish(reply)).map_err(|_| out_of_step())?;
        if finished.recv() == Ok(true) {
            return Ok(());
        }
        let rank = self.rank();
        Err(Error::invalid(format!("rank {rank} has ended, but another makes a collective")))
    }
}

fn out_of_step() -> Error {
    Error::invalid("the ranks are out of step since an earlier collective failed")
}

impl Communicator for Mpi {
    fn rank(&self) -> usize {
        self.position.rank
    }

    fn ranks(&self) -> usize {
        self.position.ranks
    }

    fn local_rank(&self) -> usize {
        self.position.local_rank
    }

    fn start(&self, collective: Collective, group: &Group, x: Tensor) -> Result<Pending> {
        let (place, meta) = (x.known_holder().place(), x.meta().clone());
        let elements = meta.numel().max(collective.result(&meta, group.size())?.numel());
        let words = elements * meta.dtype().size() / meta.dtype().alignment();
        let most = i32::MAX as usize;
        ensure!(words <= most, "x", "MPI takes at most {most} numbers at a time, found {words}");
        // MPI cannot add 16-bit floats or bools, so those are widened for a sum.
        let wire = match meta.dtype() {
            DType::F16 | DType::BF16 if collective.sums() => DType::F32,
            DType::Bool if collective.sums() => DType::I32,
            dtype => dtype,
        };
        let (x, (reply, result)) = (x.moved(Place::Cpu)?.to_dtype(wire)?, mpsc::channel());
        let (group, signature) = (group.clone(), signature(collective, &meta));
        let job = Job::Exchange { collective, group, signature, x, reply };
        self.jobs.send(job).map_err(|_| out_of_step())?;
        Ok(Pending::new(move || {
            let result = result.recv().map_err(|_| out_of_step())??;
            let result = result.ok_or_else(|| disagreement(collective, &meta))?;
            untracked(|| result.to_dtype(meta.dtype())?.moved(place))
        }))
    }
}

/// The main loop of the background thread that makes all MPI calls. After a failure it returns without finalising MPI,
/// which would wait for every rank. The launcher, such as `mpirun`, then ends the job.
fn serve(started: &Sender<Position>, jobs: &Receiver<Job>) {
    let Some((universe, _)) = mpi::initialize_with_threading(mpi::Threading::Funneled) else {
        return;
    };
    let (world, universe) = (universe.world(), ManuallyDrop::new(universe));
    let all = Group::of_distinct(0..world.size() as usize);
    let local_rank = world.split_shared(world.rank()).rank() as usize;
    let _ = started.send(Position { rank: world.rank() as usize, ranks: all.size(), local_rank });
    let mut communicators = ManuallyDrop::new(HashMap::from([(all, universe.world())]));

    for job in jobs {
        match job {
            Job::Exchange { collective, group, signature, x, reply } => {
                let communicator = communicators.entry(group).or_insert_with_key(|group| {
                    let ranks: Vec<_> = group.ranks().iter().map(|&rank| rank as i32).collect();
                    let members = world.group().include(&ranks);
                    world.split_by_subgroup(&members).expect("this rank is a member")
                });
                let agree = all_agree(vec![communicator], signature);
                let result = agree.then(|| exchange(communicator, collective, &x)).transpose();
                let has_failed = result.is_err();
                let _ = reply.send(result);
                if has_failed {
                    return;
                }
            }
            Job::Finish(reply) => {
                let have_finished = all_agree(communicators.values().collect(), FAREWELL);
                if have_finished {
                    drop(ManuallyDrop::into_inner(communicators));
                    drop(ManuallyDrop::into_inner(universe));
                }
                let _ = reply.send(have_finished);
                return;
            }
        }
    }
}

/// Whether all ranks of each communicator passed the same `signature`, the hash of their next collective. All
/// communicators are asked at the same time, so ranks that list them in different orders do not deadlock.
fn all_agree(communicators: Vec<&SimpleCommunicator>, signature: i64) -> bool {
    let own = [signature, -signature];
    let mut largest: Vec<_> = communicators.into_iter().map(|it| (it, [0i64; 2])).collect();
    mpi::request::multiple_scope(largest.len(), |scope, requests| {
        for (communicator, largest) in &mut largest {
            let (own, largest, max) = (&own[..], &mut largest[..], SystemOperation::max());
            requests.add(communicator.immediate_all_reduce_into(scope, own, largest, max));
        }
        requests.wait_all(&mut Vec::new());
    });
    largest.iter().all(|it| it.1 == own)
}

fn exchange(ranks: &SimpleCommunicator, collective: Collective, x: &Tensor) -> Result<Tensor> {
    let meta = collective.result(x.meta(), ranks.size() as usize)?;
    let mut result = Buffer::new(meta, Layout::RowMajor)?;
    let typed = match x.dtype() {
        DType::Bool | DType::U8 => exchange_as::<u8>,
        DType::I8 => exchange_as::<i8>,
        DType::I16 | DType::F16 | DType::BF16 => exchange_as::<i16>,
        DType::I32 => exchange_as::<i32>,
        DType::I64 => exchange_as::<i64>,
        DType::F32 | DType::C64 => exchange_as::<f32>,
        DType::F64 | DType::C128 => exchange_as::<f64>,
    };
    if x.numel() > 0 {
        x.read(|x| {
            typed(ranks, collective, x.bytes, result.bytes_mut());
            Ok(())
        })?;
    }
    Ok(result.into_tensor())
}

fn exchange_as<T: Equivalence + Pod>(
    ranks: &SimpleCommunicator,
    collective: Collective,
    x: &[u8],
    result: &mut [u8],
) {
    let (x, result): (&[T], &mut [T]) = (bytemuck::cast_slice(x), bytemuck::cast_slice_mut(result));
    let sum = SystemOperation::sum();
    match collective {
        Collective::AllReduce => ranks.all_reduce_into(x, result, sum),
        Collective::AllGather => ranks.all_gather_into(x, result),
        Collective::ReduceScatter => ranks.reduce_scatter_block_into(x, result, sum),
        Collective::AllToAll => ranks.all_to_all_into(x, result),
        Collective::Broadcast(root) => {
            result.copy_from_slice(x);
            ranks.process_at_rank(root as i32).broadcast_into(result);
        }
    }
}
