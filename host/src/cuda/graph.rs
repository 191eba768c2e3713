//! Batches as an executable CUDA graph.

use std::ptr::null_mut;

use cust::sys::*;

use super::context::outside_capture;
use super::failure::Outcome;
use super::handle::Handle;
use super::stream::RawStream;
use crate::error::Result;
use crate::runtime::queue::Replay;

pub(super) struct CudaGraph {
    stream: RawStream,
    exec: Handle<CUgraphExec_st>,
}

/// The graph, for `stream`, of what `submit` gives to the idle stream `captured`.
pub(super) fn instantiate(
    stream: RawStream,
    captured: RawStream,
    submit: impl FnOnce() -> Result<()>,
) -> Result<CudaGraph> {
    let (_bound, mut graph, mut exec) = (stream.context.bind()?, null_mut(), null_mut());
    // SAFETY: the capture is always ended, and the executable graph does not need the one that it
    // was made from.
    unsafe {
        cuStreamBeginCapture_v2(
            captured.handle.0,
            CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED,
        )
        .context("begin a capture")?;
        let submitted = submit();
        let ended = cuStreamEndCapture(captured.handle.0, &mut graph).context("end a capture");
        let built = submitted.and(ended).and_then(|()| {
            outside_capture(|| {
                cuGraphInstantiateWithFlags(&mut exec, graph, 0).context("instantiate a graph")
            })
        });
        if !graph.is_null() {
            let _ = outside_capture(|| cuGraphDestroy(graph).context("destroy a graph"));
        }
        built?;
    }
    Ok(CudaGraph { stream, exec: Handle(exec) })
}

impl CudaGraph {
    /// # Safety
    ///
    /// `stream` must be of the graph's context, and the memory that the graph names be valid until
    /// it has run.
    pub(super) unsafe fn launch_on(&mut self, stream: RawStream) -> Result<()> {
        let _bound = stream.context.bind()?;
        // SAFETY: passed on to the caller.
        unsafe { cuGraphLaunch(self.exec.0, stream.handle.0) }.context("launch a graph")
    }
}

impl Replay for CudaGraph {
    unsafe fn launch(&mut self) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.launch_on(self.stream) }
    }
}

impl Drop for CudaGraph {
    fn drop(&mut self) {
        // SAFETY: the graph is ours, and the driver lets a launch in flight finish.
        let _ = self.stream.call("destroy a graph", |_| unsafe { cuGraphExecDestroy(self.exec.0) });
    }
}
