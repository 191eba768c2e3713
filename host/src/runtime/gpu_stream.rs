//! A queue with its error slot: waiting, and collecting a recorded error.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use gatherix_kernels::params::ErrorRecord;

use super::device::Device;
use super::queue::Queue;
use crate::error::{Error, Operator, Result};
use crate::process::lock;

static SYNC_EVERY_CALL: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("GATHERIX_SYNC").is_some_and(|value| value == "1"));

/// Lives as long as work can be queued through it. Its queue may live longer, for the sake of
/// memory that has yet to be freed behind that work.
pub(crate) struct GpuStream {
    pub(crate) queue: Arc<dyn Queue>,
}

impl GpuStream {
    pub(crate) fn device(&self) -> Device {
        Device::Cuda(self.queue.properties().ordinal)
    }

    pub(crate) fn is_being_captured(&self) -> Result<bool> {
        self.queue.is_being_captured()
    }

    pub(super) fn synchronize(&self) -> Result<()> {
        self.queue.synchronize()?;
        self.collect_error()
    }

    /// What follows every call that queued kernels.
    pub(crate) fn finish_call(&self) -> Result<()> {
        if *SYNC_EVERY_CALL && !self.queue.is_being_captured()? {
            self.synchronize()
        } else {
            Ok(())
        }
    }

    /// Returns the recorded error, once.
    ///
    /// The claim is freed in stream order, not at once. A kernel that is still running thus cannot
    /// report a second time, and one error stands for all calls queued before it was collected.
    pub(super) fn collect_error(&self) -> Result<()> {
        // One lock for all, because several handles may borrow the same stream and its slot.
        static COLLECTING: Mutex<()> = Mutex::new(());

        let slot = self.queue.properties().error_slot;
        let record = std::ptr::with_exposed_provenance_mut::<ErrorRecord>(slot.record as usize);
        // SAFETY: the record outlives the queue, and the host touches this field only atomically.
        let published = unsafe { AtomicU64::from_ptr(&raw mut (*record).published) };
        // During a capture, freeing the claim would become part of the graph.
        if published.load(Ordering::Acquire) == 0 || self.queue.is_being_captured()? {
            return Ok(());
        }
        let _collecting = lock(&COLLECTING);
        if published.swap(0, Ordering::Acquire) == 0 {
            return Ok(());
        }
        // SAFETY: the device leaves the record alone until the claim, which is live, is freed.
        // Kernels copy the call's code to it.
        unsafe {
            let record = record.read_volatile();
            self.queue.zero(slot.claim, size_of::<u32>())?;
            Err(Error::from_record(&record).during(Operator::from_code(record.call).name()))
        }
    }
}
