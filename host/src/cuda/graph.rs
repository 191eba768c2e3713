//! Batches as an executable CUDA graph.

use std::ptr::null_mut;

use cust::sys::*;

use super::context::outside_capture;
use super::failure::Outcome;
use super::handle::Handle;
use super::stream::{RawStream, create_stream};
use crate::error::Result;
use crate::process::lock;
use crate::runtime::queue::{Batch, Replay};

pub(super) struct CudaGraph {
    stream: RawStream,
    exec: Handle<CUgraphExec_st>,
}

/// The graph of `batches`, for `stream`, which other threads can keep using meanwhile.
pub(super) fn instantiate(stream: RawStream, batches: &[Batch]) -> Result<CudaGraph> {
    let (_bound, mut graph, mut exec) = (stream.context.bind()?, null_mut(), null_mut());
    let mut idle = lock(&stream.context.capturing);
    let handle = match *idle {
        Some(handle) => handle,
        None => *idle.insert(outside_capture(create_stream)?),
    };
    let captured = RawStream { handle, ..stream };
    // SAFETY: captured work does not run, so it touches no memory. The capture is always ended, and
    // the executable graph does not need the one that it was made from.
    unsafe {
        cuStreamBeginCapture_v2(
            captured.handle.0,
            CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED,
        )
        .context("begin a capture")?;
        let submitted = batches.iter().try_for_each(|batch| captured.submit(&batch.work));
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

impl Replay for CudaGraph {
    unsafe fn launch(&mut self) -> Result<()> {
        let _bound = self.stream.context.bind()?;
        // SAFETY: passed on to the caller.
        unsafe { cuGraphLaunch(self.exec.0, self.stream.handle.0) }.context("launch a graph")
    }
}

impl Drop for CudaGraph {
    fn drop(&mut self) {
        // SAFETY: the graph is ours, and the driver lets a launch in flight finish.
        let _ = self.stream.call("destroy a graph", |_| unsafe { cuGraphExecDestroy(self.exec.0) });
    }
}
