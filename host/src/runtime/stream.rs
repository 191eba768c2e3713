//! The handle that every call takes.

use std::{fmt, sync::Arc};

use super::allocation::{Access, hold_replays};
use super::capture::Capture;
use super::device::Device;
use super::gpu_stream::GpuStream;
use super::queue::{Batch, Extent, Queue};
use super::view::{Allocator, RawView};
use super::work::{Step, Work};
use crate::error::{Result, ensure, named};

/// Where calls run: the CPU, or an ordered queue of work on one GPU.
///
/// On the CPU a call has finished when it returns. It runs in the current rayon pool, or, in a
/// process forked after gatherix was first used, on the calling thread.
///
/// On a GPU an operator only queues its work. A bad index is recorded on the device and belongs to
/// this stream: [`synchronize`](Self::synchronize), [`poll`](Self::poll) or a download returns it,
/// once, and later calls work. Of several calls with bad indices that were queued before then, the
/// first is reported.
///
/// A clone is another handle to the same queue, and any thread may use one.
#[derive(Clone)]
pub struct Stream {
    pub(super) gpu: Option<Arc<GpuStream>>,
    /// Set on the handle that [`Stream::capture`] lends out.
    pub(super) capture: Option<Capture>,
    /// Takes the place of gatherix's own memory.
    pub(crate) allocator: Option<Arc<dyn Allocator>>,
    pub(crate) observer: Option<&'static dyn Observer>,
}

/// Someone who wants to wait for a GPU's bounds checks, but not for the work behind them.
pub trait Observer: Sync {
    /// Each call that queues work makes this one, once all its checks are queued.
    fn checks_are_queued(&self) -> Result<()>;
}

impl Stream {
    /// The CPU.
    pub fn cpu() -> Self {
        crate::process::note_process();
        Self { gpu: None, capture: None, allocator: None, observer: None }
    }

    pub(crate) fn on(queue: impl Queue) -> Self {
        let gpu = Some(Arc::new(GpuStream { queue: Arc::new(queue) }));
        Self { gpu, capture: None, allocator: None, observer: None }
    }

    /// A stream on a stand-in for the driver, for gatherix's own tests.
    #[cfg(feature = "unstable-queue")]
    #[doc(hidden)]
    pub fn from_queue(queue: impl Queue) -> Self {
        Self::on(queue)
    }

    #[cfg(feature = "unstable-binding")]
    pub(crate) fn with_allocator(&self, allocator: Arc<dyn Allocator>) -> Self {
        Self { allocator: Some(allocator), ..self.clone() }
    }

    #[cfg(feature = "unstable-binding")]
    pub(crate) fn observed_by(self, observer: &'static dyn Observer) -> Self {
        Self { observer: Some(observer), ..self }
    }

    /// The device that this stream's calls run on.
    pub fn device(&self) -> Device {
        self.gpu.as_ref().map_or(Device::Cpu, |gpu| gpu.device())
    }

    /// The GPU's product name, or `CPU`.
    pub fn device_name(&self) -> &str {
        self.queue().map_or("CPU", |queue| &queue.properties().name)
    }

    /// Waits for all work queued so far, and returns a recorded bad index.
    pub fn synchronize(&self) -> Result<()> {
        named("synchronize", || {
            self.require_no_capture()?;
            self.gpu.as_ref().map_or(Ok(()), |gpu| gpu.synchronize())
        })
    }

    /// Returns a bad index that has been recorded by now, without waiting.
    pub fn poll(&self) -> Result<()> {
        named("poll", || self.gpu.as_ref().map_or(Ok(()), |gpu| gpu.collect_error()))
    }

    /// Loads every kernel now. Otherwise each is loaded by the first call that needs it, and that
    /// call waits while the driver compiles it.
    pub fn preload(&self) -> Result<()> {
        named("preload", || self.queue().map_or(Ok(()), Queue::preload))
    }

    pub(crate) fn gpu(&self) -> Option<&Arc<GpuStream>> {
        self.gpu.as_ref()
    }

    pub(crate) fn queue(&self) -> Option<&dyn Queue> {
        self.gpu.as_ref().map(|gpu| &*gpu.queue)
    }

    pub(crate) fn is_capture(&self) -> bool {
        self.capture.is_some()
    }

    pub(crate) fn require_no_capture(&self) -> Result<()> {
        ensure!(!self.is_capture(), Capture, "only operators can be captured in a graph");
        Ok(())
    }

    pub(crate) fn require_device(&self, operand: impl fmt::Display, device: Device) -> Result<()> {
        let own = self.device();
        ensure!(device == own, Device, "{operand} is on {device}, but the stream is on {own}");
        Ok(())
    }

    /// Sets `view` to zeros.
    ///
    /// # Safety
    ///
    /// It must be contiguous, writable and on this stream's device.
    pub(crate) unsafe fn clear(&self, view: &RawView) -> Result<()> {
        let (work, bytes) = ([Step::Clear(view.span())].into(), view.layout.bytes());
        // SAFETY: passed on to the caller.
        unsafe {
            match self.gpu() {
                _ if bytes == 0 => {}
                None => view.address.0.write_bytes(0, bytes),
                Some(_) => self.submit(work, [(view, Access::Write)].into_iter(), || Ok(()))?,
            }
        }
        Ok(())
    }

    /// Queues `work` on this stream, which must be a GPU's, or adds it to its capture. `upload` may
    /// queue copies to the operands ahead of it, but is not captured.
    ///
    /// # Safety
    ///
    /// The work may touch only this stream's error slot and the `operands`, each as it says.
    pub(crate) unsafe fn submit<'a>(
        &self,
        work: Work,
        operands: impl Iterator<Item = (&'a RawView<'a>, Access)> + Clone,
        upload: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let gpu = self.gpu().expect("only a GPU is given work");
        let batch = Batch::new(work, operands.clone());
        let mut owned = operands.filter_map(|(view, access)| Some((view.allocation?, access)));
        if let Some(capture) = &self.capture {
            return capture.add(batch, owned.map(|(it, access)| (it.share_with_graph(), access)));
        }
        let replays = hold_replays(owned.clone().map(|(allocation, _)| allocation));
        owned.try_for_each(|(allocation, access)| allocation.acquire(gpu, access))?;
        upload()?;
        // SAFETY: our own memory is now freed only behind this stream's work, and other memory was
        // lent on that condition.
        unsafe { gpu.queue.submit(&batch)? };
        drop(replays);
        gpu.finish_call()
    }
}

impl Batch {
    pub(crate) fn new<'a>(
        work: Work,
        operands: impl Iterator<Item = (&'a RawView<'a>, Access)>,
    ) -> Self {
        let extent = |(view, access): (&RawView, _)| Extent {
            bytes: view.span(),
            writable: access == Access::Write,
        };
        Self { work, extents: operands.map(extent).collect() }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("device", &self.device()).finish_non_exhaustive()
    }
}
