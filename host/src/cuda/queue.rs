//! A CUDA stream as a [`Queue`].

use std::any::Any;
use std::ptr::null_mut;
use std::thread;

use cust::sys::*;
use gatherix_kernels::catalog::Kernel;
use gatherix_kernels::params::ErrorRecord;

use super::context::{Context, Streams, outside_capture};
use super::event::Event;
use super::failure::Outcome;
use super::handle::Handle;
use super::stream::{RawStream, create_stream};
use super::{graph, pinned, staging};
use crate::error::{Result, ensure, error};
use crate::process::lock;
use crate::runtime::queue::{Batch, ErrorSlot, Pinned, Properties, Queue, Replay};

/// `CU_STREAM_PER_THREAD`, which is another stream on each thread.
const PER_THREAD_STREAM: usize = 2;

pub(crate) struct CudaQueue {
    pub(super) stream: RawStream,
    properties: Properties,
    borrowed: bool,
}

impl CudaQueue {
    pub(crate) fn new(ordinal: usize) -> Result<Self> {
        Self::create(Context::primary(ordinal)?)
    }

    /// An idle stream of our own, with a clear error slot.
    pub(super) fn create(context: &'static Context) -> Result<Self> {
        let _bound = context.bind()?;
        outside_capture(|| {
            let (stream, slot) = match take_idle(context) {
                Some(retired) => retired,
                None => (create_stream()?, create_slot()?),
            };
            let queue = Self::assemble(context, stream, slot, false);
            queue.clear_slot(slot)?;
            Ok(queue)
        })
    }

    /// # Safety
    ///
    /// `stream` must belong to `context`, and outlive the queue.
    pub(super) unsafe fn borrow(context: &'static Context, stream: CUstream) -> Result<Self> {
        let thread = (stream.addr() == PER_THREAD_STREAM).then(|| thread::current().id());
        let key = (stream.addr(), thread);
        let find = |streams: &Streams| {
            streams.borrowed.iter().find(|(known, _)| *known == key).map(|(_, slot)| *slot)
        };
        let known = find(&lock(&context.streams));
        let slot = match known {
            Some(slot) => slot,
            None => {
                // The borrowed stream may be busy or capturing, so another one clears the slot.
                let helper = Self::create(context)?;
                let slot = context.bind().and_then(|_bound| outside_capture(create_slot))?;
                helper.clear_slot(slot)?;
                let mut streams = lock(&context.streams);
                find(&streams).unwrap_or_else(|| {
                    streams.borrowed.push((key, slot));
                    slot
                })
            }
        };
        Ok(Self::assemble(context, Handle(stream), slot, true))
    }

    pub(super) fn assemble(
        context: &'static Context,
        handle: Handle<CUstream_st>,
        error_slot: ErrorSlot,
        borrowed: bool,
    ) -> Self {
        let Context { ordinal, multiprocessors, cache_bytes, memory, .. } = *context;
        let name = context.name.clone();
        let properties =
            Properties { ordinal, name, multiprocessors, cache_bytes, memory, error_slot };
        Self { stream: RawStream { context, handle }, properties, borrowed }
    }

    /// Clears a slot that no queued work names, and waits.
    fn clear_slot(&self, slot: ErrorSlot) -> Result<()> {
        let record = std::ptr::with_exposed_provenance_mut::<ErrorRecord>(slot.record as usize);
        // SAFETY: slots are never freed, and nothing else is using this one.
        unsafe {
            record.write_bytes(0, 1);
            self.zero(slot.claim, size_of::<u32>())?;
        }
        self.synchronize()
    }
}

fn take_idle(context: &Context) -> Option<(Handle<CUstream_st>, ErrorSlot)> {
    let retired = &mut lock(&context.streams).retired;
    // SAFETY: our streams are never destroyed.
    let is_idle = |stream| unsafe { cuStreamQuery(stream) } == CUresult::CUDA_SUCCESS;
    let at = retired.iter().position(|(stream, _)| is_idle(stream.0))?;
    Some(retired.swap_remove(at))
}

/// With unified addressing, which every supported GPU has, pinned memory has one address for all.
fn create_slot() -> Result<ErrorSlot> {
    let (mut claim, mut record) = (0, null_mut());
    // SAFETY: each call writes one address.
    unsafe {
        cuMemAlloc_v2(&mut claim, size_of::<u32>()).context("allocate an error slot")?;
        cuMemHostAlloc(&mut record, size_of::<ErrorRecord>(), CU_MEMHOSTALLOC_DEVICEMAP)
            .context("pin an error slot")?;
    }
    Ok(ErrorSlot { claim, record: record.expose_provenance() as u64 })
}

impl Drop for CudaQueue {
    fn drop(&mut self) {
        if !self.borrowed {
            lock(&self.stream.context.streams)
                .retired
                .push((self.stream.handle, self.properties.error_slot));
        }
    }
}

// SAFETY: each method is the driver call that does what the trait asks, on a stream that is alive.
unsafe impl Queue for CudaQueue {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn allocate(&self, bytes: usize) -> Result<u64> {
        let (mut address, Context { pool, ordinal, .. }) = (0, self.stream.context);
        self.stream.call(format_args!("allocate {bytes} bytes on cuda:{ordinal}"), |stream| {
            // SAFETY: writes one address; the pool is never destroyed.
            unsafe { cuMemAllocFromPoolAsync(&mut address, bytes, pool.0, stream) }
        })?;
        Ok(address)
    }

    unsafe fn free(&self, address: u64) -> Result<()> {
        // In a capture the driver frees only that graph's own memory.
        ensure!(!self.is_being_captured()?, Capture, "memory cannot be freed during a capture");
        // SAFETY: passed on to the caller.
        self.stream.call("free memory", |stream| unsafe { cuMemFreeAsync(address, stream) })
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Pinned> {
        pinned::allocate(self.stream.context, bytes)
    }

    unsafe fn pin(&self, host: *mut u8, bytes: usize) -> Result<Pinned> {
        // SAFETY: passed on to the caller.
        unsafe { pinned::pin(self.stream.context, host, bytes) }
    }

    unsafe fn zero(&self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.stream.zero(address, bytes) }
    }

    unsafe fn upload(&self, address: u64, from: &[u8]) -> Result<()> {
        // SAFETY: passed on to the caller; `from` stays borrowed until the copy is done.
        self.stream.call("copy to the GPU", |stream| unsafe {
            cuMemcpyHtoDAsync_v2(address, from.as_ptr().cast(), from.len(), stream)
        })?;
        self.synchronize()
    }

    unsafe fn stage(&self, address: u64, from: &[u8]) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { staging::stage(self.stream, address, from) }
    }

    unsafe fn download(&self, address: u64, into: &mut [u8]) -> Result<()> {
        // SAFETY: passed on to the caller; `into` stays borrowed until the copy is done.
        self.stream.call("copy from the GPU", |stream| unsafe {
            cuMemcpyDtoHAsync_v2(into.as_mut_ptr().cast(), address, into.len(), stream)
        })?;
        self.synchronize()
    }

    unsafe fn submit(&self, batch: &Batch) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.stream.submit(&batch.work) }
    }

    fn instantiate(&self, batches: &[Batch]) -> Result<Box<dyn Replay>> {
        Ok(Box::new(graph::instantiate(self.stream, batches)?))
    }

    fn wait_for(&self, other: &dyn Queue) -> Result<()> {
        let other: &Self = (other as &dyn Any)
            .downcast_ref()
            .ok_or_else(|| error!(Device, "the tensor belongs to a GPU of another driver"))?;
        // A wait into or out of a capture would spoil it.
        let is_captured = self.is_being_captured()? || other.is_being_captured()?;
        ensure!(
            !is_captured || self.stream.handle.0 == other.stream.handle.0,
            Capture,
            "the tensor has been used on two streams, of which one is now being captured"
        );
        let event = Event::new(other.stream)?;
        event.record_on(other.stream)?;
        event.hold_back(self.stream)
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        self.stream.call("wait for the stream", |stream| unsafe { cuStreamSynchronize(stream) })
    }

    fn is_being_captured(&self) -> Result<bool> {
        self.stream.is_being_captured()
    }

    fn preload(&self) -> Result<()> {
        let bound = self.stream.context.bind()?;
        Kernel::all().try_for_each(|kernel| self.stream.context.function(kernel, &bound).map(drop))
    }
}
