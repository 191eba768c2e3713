//! What gatherix needs of a driver. CUDA provides it, and so does the tests' emulator.

use std::{any::Any, ops::Range};

use smallvec::SmallVec;

use super::work::Work;
use crate::error::Result;

/// The facts about a queue that never change.
#[derive(Clone, Debug)]
pub struct Properties {
    /// The number of the GPU.
    pub ordinal: usize,
    /// Its product name.
    pub name: String,
    /// Its number of multiprocessors.
    pub multiprocessors: u32,
    /// The bytes of its L2 cache.
    pub cache_bytes: u64,
    /// The bytes of memory that it has.
    pub memory: usize,
    /// Where the queue's kernels report a bad index.
    pub error_slot: ErrorSlot,
}

/// The addresses of a `Reporter`. Both start out as zeros, and outlive all work that names them.
#[derive(Clone, Copy, Debug)]
pub struct ErrorSlot {
    /// A `u32` in device memory.
    pub claim: u64,
    /// An `ErrorRecord` that has this address on both host and device, with exposed provenance.
    pub record: u64,
}

/// Memory that a batch may touch. The emulator holds kernels to it.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "unstable-queue"), allow(dead_code))]
pub struct Extent {
    /// The addresses.
    pub bytes: Range<u64>,
    /// Whether the batch may write them.
    pub writable: bool,
}

/// The work of one operator call.
#[derive(Clone)]
#[cfg_attr(not(feature = "unstable-queue"), allow(dead_code))]
pub struct Batch {
    /// What is done.
    pub work: Work,
    /// The spans of the operands.
    pub extents: SmallVec<[Extent; 4]>,
}

/// Host memory that the GPU can read.
pub struct Pinned {
    /// Its first byte on the host.
    pub host: *mut u8,
    /// The same byte's address on the GPU, which lies as far into a cache line.
    pub device: u64,
    /// Keeps it so. It must not be dropped while queued work names the memory.
    pub guard: Box<dyn Send + Sync>,
}

/// An ordered queue of work on one GPU. A method queues its work and returns, unless it says that
/// it waits.
///
/// Each unsafe method needs the memory that it names to be valid until its work has run.
///
/// # Safety
///
/// An implementation must do what each method says: the rest of the crate frees memory, and reads
/// the error slot, on its word.
#[allow(clippy::missing_safety_doc)]
pub unsafe trait Queue: Any + Send + Sync {
    /// The same answer every time.
    fn properties(&self) -> &Properties;
    /// Memory for work queued from now on; `bytes` is not 0. It lies above the first MiB.
    fn allocate(&self, bytes: usize) -> Result<u64>;
    /// Frees what any queue of this GPU allocated.
    unsafe fn free(&self, address: u64) -> Result<()>;
    /// New host memory, not initialised, which its guard frees; `bytes` is not 0.
    fn allocate_pinned(&self, bytes: usize) -> Result<Pinned>;
    /// Page-locks whatever is not yet of `bytes` at `host`, which must outlive the guard.
    unsafe fn pin(&self, host: *mut u8, bytes: usize) -> Result<Pinned>;
    /// Sets bytes to zero.
    unsafe fn zero(&self, address: u64, bytes: usize) -> Result<()>;
    /// Copies from the host, and waits.
    unsafe fn upload(&self, address: u64, from: &[u8]) -> Result<()>;
    /// Copies from the host what `from` holds now.
    unsafe fn stage(&self, address: u64, from: &[u8]) -> Result<()>;
    /// Copies to the host, and waits.
    unsafe fn download(&self, address: u64, into: &mut [u8]) -> Result<()>;
    /// Runs the steps of a call.
    unsafe fn submit(&self, batch: &Batch) -> Result<()>;
    /// Prepares batches to be launched on this queue any number of times.
    fn instantiate(&self, batches: &[Batch]) -> Result<Box<dyn Replay>>;
    /// Holds back later work until what is now on `other` has run.
    fn wait_for(&self, other: &dyn Queue) -> Result<()>;
    /// Waits.
    fn synchronize(&self) -> Result<()>;
    /// Whether someone is recording this queue's work into a graph of their own.
    fn is_being_captured(&self) -> Result<bool>;
    /// Loads every kernel.
    fn preload(&self) -> Result<()>;
}

/// Prepared batches. Dropping them while they run is harmless.
pub trait Replay: Send + Sync {
    /// Queues the batches.
    ///
    /// # Safety
    ///
    /// As for [`Queue::submit`], and the queue that made this must still exist.
    unsafe fn launch(&mut self) -> Result<()>;
}
