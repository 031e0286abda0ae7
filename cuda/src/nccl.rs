//! Collectives between GPUs, on NCCL. They are queued on the current stream, as kernels are.
#![expect(unsafe_code, reason = "NCCL is a C library")]

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::c_void;
use std::fmt;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::nccl::sys::{self, ncclDataType_t as Type};
use opwright_runtime::device::{Device, Elements};
use opwright_runtime::distributed::{
    Collective, Communicator, Group, Pending, check_agreement, queue_collective,
};
use opwright_runtime::memory::make_room;
use opwright_runtime::{DType, Place, Result, Tensor};
use parking_lot::Mutex;

use crate::arguments::address;
use crate::driver::{Context, Handle, Stream};
use crate::library::{Library, call};
use crate::{Cuda, CudaMemory};

const LIBRARY: Library = Library::Nccl;

opwright_runtime::register_communicator!(Nccl::beside);

/// A [`Communicator`] that takes tensors on GPUs. Each rank of a group has a GPU of its own.
pub struct Nccl {
    host: Arc<dyn Communicator>,
    /// NCCL's communicator for each group and GPU. None is ever destroyed, since queued work may use it.
    communicators: Mutex<HashMap<(Group, Place), Handle<sys::ncclComm>>>,
}

impl Nccl {
    /// Makes a communicator that leaves all tensors outside GPUs to `host`. The ranks also use `host` to connect, and
    /// to check that their calls agree.
    pub fn beside(host: Arc<dyn Communicator>) -> Self {
        Self { host, communicators: Mutex::default() }
    }

    fn connect(&self, group: &Group, context: &Context) -> Result<Handle<sys::ncclComm>> {
        let position = group.position(self.rank()).expect("the group has this rank");
        let (mut id, mut raw) = (sys::ncclUniqueId { internal: [0; 128] }, null_mut());
        if position == 0 {
            // SAFETY: the pointer is to a local.
            unsafe { call!(context, ncclGetUniqueId(&mut id)) }?;
        }
        let own =
            Tensor::from_slice::<u8>(bytemuck::cast_slice(&id.internal), &[id.internal.len()])?;
        let first =
            self.host.start(Collective::Broadcast(0), group, own)?.wait()?.to_vec::<u8>()?;
        id.internal.copy_from_slice(bytemuck::cast_slice(&first));
        // NCCL allocates its buffers now. One rank alone could not try again after a failure, so memory is freed first.
        make_room(context.place);
        // SAFETY: the pointer is to a local. All ranks make this call with the same id, each on its current context's
        // GPU.
        context.between_captures(|| unsafe {
            call!(context, ncclCommInitRank(&mut raw, group.size() as i32, id, position as i32))
        })?;
        Ok(Handle(raw))
    }
}

impl Communicator for Nccl {
    fn rank(&self) -> usize {
        self.host.rank()
    }

    fn ranks(&self) -> usize {
        self.host.ranks()
    }

    fn local_rank(&self) -> usize {
        self.host.local_rank()
    }

    fn start(&self, collective: Collective, group: &Group, x: Tensor) -> Result<Pending> {
        let (place, dtype) = (x.place()?, x.dtype());
        if place.kind() != Cuda::KIND {
            return self.host.start(collective, group, x);
        }
        LIBRARY.load()?;
        check_agreement(&*self.host, collective, group, x.meta())?;
        let needs_widening = collective.sums() && matches!(dtype, DType::Bool | DType::I16);
        let x = if needs_widening { x.to_dtype(DType::I32)? } else { x };
        let result = queue_collective::<Cuda>(collective, group, &x, |stream, elements| {
            let (mut communicators, key) = (self.communicators.lock(), (group.clone(), place));
            let communicator = match communicators.entry(key) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(self.connect(group, stream.raw.context)?),
            };
            enqueue(collective, communicator, group.size(), &stream.raw, elements)
        })?;
        result.to_dtype(dtype).map(Pending::ready)
    }
}

impl fmt::Debug for Nccl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Nccl(rank {} of {})", self.rank(), self.ranks())
    }
}

/// The type that NCCL is told the elements have, and the size of that type. A complex number is sent as two floats.
fn wire_type(dtype: DType) -> (Type, usize) {
    match dtype {
        DType::Bool | DType::U8 | DType::I16 => (Type::ncclUint8, 1),
        DType::I8 => (Type::ncclInt8, 1),
        DType::I32 => (Type::ncclInt32, 4),
        DType::I64 => (Type::ncclInt64, 8),
        DType::F16 => (Type::ncclFloat16, 2),
        DType::BF16 => (Type::ncclBfloat16, 2),
        DType::F32 | DType::C64 => (Type::ncclFloat32, 4),
        DType::F64 | DType::C128 => (Type::ncclFloat64, 8),
    }
}

/// Queues the collective on `stream`. `x` and `result` are contiguous, on the stream's GPU, and not empty.
fn enqueue(
    collective: Collective,
    communicator: &Handle<sys::ncclComm>,
    ranks: usize,
    stream: &Stream,
    [x, result]: [Elements<'_, CudaMemory>; 2],
) -> Result<()> {
    let ((ty, size), sum) = (wire_type(x.dtype), sys::ncclRedOp_t::ncclSum);
    let [from, to] = [&x, &result].map(|elements| address(elements) as *mut c_void);
    let count = x.span.range.len() / size;
    let (context, raw, stream, slice) =
        (stream.context, communicator.0, stream.raw().cast(), count / ranks);
    // SAFETY: the result has the size that the collective gives, and all ranks have agreed on the call. The
    // runtime keeps both tensors allocated until the stream is past it, and the caller's lock makes this the only
    // thread that uses the communicator.
    unsafe {
        match collective {
            Collective::AllReduce => {
                call!(context, ncclAllReduce(from, to, count, ty, sum, raw, stream))
            }
            Collective::AllGather => {
                call!(context, ncclAllGather(from, to, count, ty, raw, stream))
            }
            Collective::ReduceScatter => {
                call!(context, ncclReduceScatter(from, to, slice, ty, sum, raw, stream))
            }
            Collective::Broadcast(root) => {
                call!(context, ncclBroadcast(from, to, count, ty, root as i32, raw, stream))
            }
            Collective::AllToAll => {
                call!(context, ncclGroupStart())?;
                let queued = (0..ranks).try_for_each(|peer| {
                    let [from, to] = [from, to].map(|it| it.wrapping_byte_add(peer * slice * size));
                    call!(context, ncclSend(from, slice, ty, peer as i32, raw, stream))?;
                    call!(context, ncclRecv(to, slice, ty, peer as i32, raw, stream))
                });
                queued.and(call!(context, ncclGroupEnd()))
            }
        }
    }
}
