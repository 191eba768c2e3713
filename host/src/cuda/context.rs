//! What the streams of one CUDA context share: its kernels and its memory pool.

use std::ptr::null_mut;
use std::sync::{Mutex, OnceLock};
use std::thread::ThreadId;

use cust::device::{Device, DeviceAttribute};
use cust::module::Module;
use cust::sys::*;
use gatherix_kernels::catalog::Kernel;

use super::device::{
    compute_capability, driver_version, open_device, require_served, start_driver,
};
use super::failure::Outcome;
use super::handle::Handle;
use super::launch::{OLDEST_OVERLAPPING_DRIVER, OLDEST_OVERLAPPING_GPU};
use super::ptx;
use crate::error::Result;
use crate::process::lock;
use crate::runtime::queue::ErrorSlot;

/// Freed memory up to this share of the card stays in our pool over a synchronisation. The default,
/// none, would make a loop that allocates and waits map its memory anew each time round.
const POOL_KEEPS_ONE_IN: usize = 16;

/// Never dropped, so that no handle, module or error slot can dangle.
pub(super) struct Context {
    pub(super) handle: Handle<CUctx_st>,
    pub(super) ordinal: usize,
    pub(super) name: String,
    pub(super) multiprocessors: u32,
    pub(super) cache_bytes: u64,
    pub(super) memory: usize,
    /// Whether a kernel may start before its predecessor has ended.
    pub(super) overlaps: bool,
    pub(super) pool: Handle<CUmemPoolHandle_st>,
    pub(super) streams: Mutex<Streams>,
    /// The stream on which graphs are captured, once there is one. Nothing ever runs on it.
    pub(super) capturing: Mutex<Option<Handle<CUstream_st>>>,
    kernels: [OnceLock<(Module, Handle<CUfunc_st>)>; Kernel::SLOTS],
}

/// The streams that a context remembers. Error slots are never freed: dropping a queue must not
/// wait for its kernels, and a borrowed stream's slot may be named by graphs that we never see.
#[derive(Default)]
pub(super) struct Streams {
    /// Our own, dropped but perhaps still working. Each is used again once it is idle.
    pub(super) retired: Vec<(Handle<CUstream_st>, ErrorSlot)>,
    /// By handle, so that borrowing a stream twice finds the same error.
    pub(super) borrowed: Vec<((usize, Option<ThreadId>), ErrorSlot)>,
}

impl Context {
    /// The primary context of a GPU. It stays retained, and its flags are left as they are.
    pub(super) fn primary(ordinal: usize) -> Result<&'static Self> {
        let (device, mut handle) = (open_device(ordinal)?, null_mut());
        // SAFETY: `device` is the driver's own, and the context that it yields is never released.
        unsafe {
            cuDevicePrimaryCtxRetain(&mut handle, device.as_raw()).context("create a context")?;
            Self::adopt(handle)
        }
    }

    /// # Safety
    ///
    /// `handle` must be a context that is never destroyed while gatherix is in use.
    pub(super) unsafe fn adopt(handle: CUcontext) -> Result<&'static Self> {
        static CONTEXTS: Mutex<Vec<&Context>> = Mutex::new(Vec::new());

        let mut contexts = lock(&CONTEXTS);
        if let Some(known) = contexts.iter().find(|context| context.handle.0 == handle) {
            return Ok(known);
        }
        start_driver()?;
        // SAFETY: passed on to the caller.
        let _bound = unsafe { Bound::new(handle)? };
        let context = Box::leak(Box::new(outside_capture(|| Self::of_current(handle))?));
        contexts.push(context);
        Ok(context)
    }

    fn of_current(handle: CUcontext) -> Result<Self> {
        let mut ordinal = 0;
        // SAFETY: writes one integer. A `CUdevice` is the device's ordinal.
        unsafe { cuCtxGetDevice(&mut ordinal) }.context("find the context's GPU")?;
        let device = Device::get_device(ordinal as u32).context("open the GPU")?;
        let attribute = |which| device.get_attribute(which).context("query the GPU");
        let name = device.name().context("query the GPU")?;
        require_served(device)?;
        let memory = device.total_memory().context("query the GPU")?;
        Ok(Self {
            handle: Handle(handle),
            ordinal: ordinal as usize,
            name,
            multiprocessors: attribute(DeviceAttribute::MultiprocessorCount)? as u32,
            cache_bytes: attribute(DeviceAttribute::L2CacheSize)? as u64,
            memory,
            overlaps: compute_capability(device)? >= OLDEST_OVERLAPPING_GPU
                && driver_version()? >= OLDEST_OVERLAPPING_DRIVER,
            pool: create_pool(ordinal, (memory / POOL_KEEPS_ONE_IN) as u64)?,
            streams: Mutex::default(),
            capturing: Mutex::default(),
            kernels: [const { OnceLock::new() }; _],
        })
    }

    /// Makes this the thread's current context until the result is dropped.
    pub(super) fn bind(&self) -> Result<Bound> {
        // SAFETY: `adopt` was promised that the context stays alive.
        unsafe { Bound::new(self.handle.0) }
    }

    /// The function of `kernel`, which is loaded on its first use.
    pub(super) fn function(&self, kernel: Kernel, _: &Bound) -> Result<CUfunction> {
        let slot = &self.kernels[kernel.slot()];
        if let Some((_, function)) = slot.get() {
            return Ok(function.0);
        }
        let name = kernel.entry().name;
        outside_capture(|| {
            let module = ptx::load(name, self.overlaps)?;
            let function = module.get_function(name).context("find a kernel")?.to_raw();
            Ok(slot.get_or_init(|| (module, Handle(function))).1.0)
        })
    }
}

/// A pool of our own, so that its settings change nothing for other libraries.
fn create_pool(ordinal: CUdevice, mut keep_bytes: u64) -> Result<Handle<CUmemPoolHandle_st>> {
    let properties = CUmemPoolProps {
        allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        handleTypes: CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
        location: CUmemLocation {
            type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
            id: ordinal,
        },
        win32SecurityAttributes: null_mut(),
        reserved: [0; _],
    };
    let threshold = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
    let mut pool = null_mut();
    // SAFETY: the pointers are to locals, and the threshold is a `u64`.
    unsafe {
        cuMemPoolCreate(&mut pool, &properties).context("create a memory pool")?;
        cuMemPoolSetAttribute(pool, threshold, (&raw mut keep_bytes).cast())
            .context("set up the memory pool")?;
    }
    Ok(Handle(pool))
}

/// Runs work that belongs to no graph. While anyone captures one, the driver would otherwise refuse
/// such calls, and spoil that capture too.
pub(super) fn outside_capture<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: exchanges a local with the thread's mode.
    let mut exchange = || unsafe { cuThreadExchangeStreamCaptureMode(&mut mode) };
    exchange().context("leave capture mode")?;
    let result = work();
    exchange().context("restore capture mode").and(result)
}

/// Proof that a context is current on this thread. Dropping it restores the caller's.
pub(super) struct Bound {
    /// Null if the context was current already. As a pointer it also keeps this on its thread.
    pushed: CUcontext,
}

impl Bound {
    /// # Safety
    ///
    /// `context` must be alive.
    unsafe fn new(context: CUcontext) -> Result<Self> {
        let mut current = null_mut();
        // SAFETY: passed on to the caller.
        unsafe {
            cuCtxGetCurrent(&mut current).context("read the current context")?;
            if current == context {
                return Ok(Self { pushed: null_mut() });
            }
            cuCtxPushCurrent_v2(context).context("bind the context")?;
        }
        Ok(Self { pushed: context })
    }
}

impl Drop for Bound {
    fn drop(&mut self) {
        if !self.pushed.is_null() {
            // SAFETY: undoes this thread's own push.
            unsafe { cuCtxPopCurrent_v2(&mut self.pushed) };
        }
    }
}
