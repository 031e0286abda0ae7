//! CUDA graphs, and the driver's stream capture that records them.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::{null, null_mut};

use cudarc::driver::sys::{self, CUstreamCaptureStatus as Capture};
use opwright_runtime::{Error, Result};

use super::{Context, Function, Handle, LIBRARY, Shape, Stream};
use crate::library::{allocating, call};

/// A node of a CUDA graph. It is valid for as long as the graph lives.
pub(crate) struct GraphNode(Handle<sys::CUgraphNode_st>);

/// A graph that is ready to launch.
pub(crate) struct Executable {
    context: &'static Context,
    /// The graph that `raw` was instantiated from. It is kept because the driver names a node to patch by its node
    /// here.
    graph: Handle<sys::CUgraph_st>,
    /// The executable graph, which is null until it has been instantiated.
    raw: Handle<sys::CUgraphExec_st>,
}

impl Stream {
    /// Records as a graph what `issue` queues on this stream, and on any stream that waits for this one meanwhile.
    pub(crate) fn capture(&self, issue: &mut dyn FnMut() -> Result<()>) -> Result<Executable> {
        // Kernels are compiled and memory is allocated on the way, which only this mode allows.
        let context = self.context;
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        let _captures = context.captures.lock();
        // SAFETY: the stream is alive.
        unsafe { call!(context, cuStreamBeginCapture_v2(self.raw(), mode)) }?;
        let issued = catch_unwind(AssertUnwindSafe(issue));
        let (graph, raw) = Default::default();
        let mut executable = Executable { context, graph, raw };
        // SAFETY: the pointer is to a field. The capture ends here whatever has happened.
        let ended =
            unsafe { call!(context, cuStreamEndCapture(self.raw(), &mut executable.graph.0)) };
        issued.unwrap_or_else(|payload| resume_unwind(payload)).and(ended)?;
        // cuBLAS may have recorded allocations of its own.
        let flags =
            sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH.0.into();
        let Executable { graph, raw, .. } = &mut executable;
        // SAFETY: the graph is alive, and the pointer is to a field.
        unsafe { allocating!(context, cuGraphInstantiateWithFlags(&mut raw.0, graph.0, flags)) }?;
        Ok(executable)
    }

    /// The node of the launch that has just been captured here.
    pub(crate) fn last_captured(&self) -> Result<GraphNode> {
        let (context, stream) = (self.context, self.raw());
        let (mut state, id, graph) =
            (Capture::CU_STREAM_CAPTURE_STATUS_NONE, null_mut(), null_mut());
        let (mut nodes, mut edges, mut count) = (null(), null(), 0);
        // SAFETY: the pointers are to locals or may be null. While the capture is active, `nodes` has
        // `count` items until the next call on the stream.
        unsafe {
            call!(
                context,
                cuStreamGetCaptureInfo_v3(
                    stream, &mut state, id, graph, &mut nodes, &mut edges, &mut count
                )
            )?;
            match (state, count) {
                (Capture::CU_STREAM_CAPTURE_STATUS_ACTIVE, 1) => Ok(GraphNode(Handle(*nodes))),
                _ => Err(Error::device(context.place, "a launch was not captured")),
            }
        }
    }
}

impl Executable {
    /// Changes a kernel's parameters for later launches of the graph. Launches that are already queued keep their
    /// parameters.
    ///
    /// # Safety
    /// `node` is of this graph. Each of `parameters` points to a value of the type that `function` declares.
    pub(crate) unsafe fn patch(
        &mut self,
        node: &GraphNode,
        function: &Function,
        shape: Shape,
        parameters: &mut [*mut c_void],
    ) -> Result<()> {
        let Shape { blocks, threads, shared_bytes } = shape;
        let launch = sys::CUDA_KERNEL_NODE_PARAMS {
            func: function.0.0,
            gridDimX: blocks[0],
            gridDimY: blocks[1],
            gridDimZ: blocks[2],
            blockDimX: threads[0],
            blockDimY: threads[1],
            blockDimZ: threads[2],
            sharedMemBytes: shared_bytes,
            kernelParams: parameters.as_mut_ptr(),
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        };
        // SAFETY: the driver copies the parameters before it returns.
        unsafe {
            call!(self.context, cuGraphExecKernelNodeSetParams_v2(self.raw.0, node.0.0, &launch))
        }
    }

    pub(crate) fn launch(&mut self, stream: &Stream) -> Result<()> {
        // SAFETY: the graph and the stream are alive, and `&mut self` keeps other threads from the graph, as the driver
        // asks.
        unsafe { allocating!(self.context, cuGraphLaunch(self.raw.0, stream.raw())) }
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        let Self { context, graph: Handle(graph), raw: Handle(raw) } = *self;
        // SAFETY: each graph is destroyed once, and only if it was made.
        unsafe {
            let _ = (!raw.is_null()).then(|| call!(context, cuGraphExecDestroy(raw)));
            let _ = (!graph.is_null()).then(|| call!(context, cuGraphDestroy(graph)));
        }
    }
}
