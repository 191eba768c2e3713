//! A stream of the driver's, with its context.

use std::ptr::null_mut;

use cust::sys::*;

use super::context::{Context, outside_capture};
use super::failure::Outcome;
use super::handle::Handle;
use super::launch::launch;
use crate::error::Result;
use crate::runtime::{Step, Work};

#[derive(Clone, Copy)]
pub(super) struct RawStream {
    pub(super) context: &'static Context,
    pub(super) handle: Handle<CUstream_st>,
}

impl RawStream {
    /// Makes one driver call on this stream, with its context current.
    pub(super) fn call(
        self,
        doing: impl std::fmt::Display,
        call: impl FnOnce(CUstream) -> CUresult,
    ) -> Result<()> {
        let _bound = self.context.bind()?;
        outside_capture(|| call(self.handle.0).context(doing))
    }

    pub(super) fn is_being_captured(self) -> Result<bool> {
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the stream is alive.
        self.call("query the stream", |stream| unsafe {
            cuStreamIsCapturing(stream, &mut status)
        })?;
        Ok(status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
    }

    /// # Safety
    ///
    /// The bytes must be valid until the stream has cleared them.
    pub(super) unsafe fn zero(self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.call("clear memory", |stream| unsafe { cuMemsetD8Async(address, 0, bytes, stream) })
    }

    /// Queues the steps one by one.
    ///
    /// # Safety
    ///
    /// The memory that they name must be valid until they have run.
    pub(super) unsafe fn submit(self, work: &Work) -> Result<()> {
        let Self { context, handle } = self;
        // Only a kernel of this call may be overlapped: what came before may be another library's.
        let (bound, mut overlaps) = (context.bind()?, false);
        for step in work {
            // SAFETY: the context loaded the kernel, and the memory is the caller's obligation.
            unsafe {
                match step {
                    Step::Clear(bytes) => {
                        self.zero(bytes.start, (bytes.end - bytes.start) as usize)?
                    }
                    Step::Launch(it) => {
                        launch(context.function(it.kernel, &bound)?, it, handle.0, overlaps)?
                    }
                }
            }
            overlaps = context.overlaps && matches!(step, Step::Launch(_));
        }
        Ok(())
    }
}

pub(super) fn create_stream() -> Result<Handle<CUstream_st>> {
    let mut stream = null_mut();
    // SAFETY: writes one pointer.
    unsafe { cuStreamCreate(&mut stream, CUstream_flags::CU_STREAM_NON_BLOCKING as u32) }
        .context("create a stream")?;
    Ok(Handle(stream))
}
