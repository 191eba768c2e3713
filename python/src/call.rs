//! One call: PyTorch's current stream, a workspace from its allocator, and the GIL released.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::with_exposed_provenance_mut;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use gatherix::unstable::{with_allocator, with_threads};
use gatherix::{Device, Stream, TensorViewMut, Workspace};
use pyo3::prelude::*;

use crate::fault::Result;
use crate::torch::{DType, Torch, TorchAllocator, address_of};

/// Each of PyTorch's streams that has been used, by device and handle.
fn streams() -> MutexGuard<'static, BTreeMap<(usize, usize), Stream>> {
    static STREAMS: Mutex<BTreeMap<(usize, usize), Stream>> = Mutex::new(BTreeMap::new());
    STREAMS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn borrow(ordinal: usize, handle: usize) -> gatherix::Result<Stream> {
    let mut streams = streams();
    if let Some(known) = streams.get(&(ordinal, handle)) {
        return Ok(known.clone());
    }
    let context = Stream::new(Device::Cuda(ordinal))?.raw_context().unwrap_or_default();
    // SAFETY: PyTorch uses the primary context, and never destroys a stream of its own. Another's
    // stream is used only while it is PyTorch's current one.
    let stream =
        unsafe { Stream::from_raw(context, with_exposed_provenance_mut::<c_void>(handle)) }?;
    Ok(streams.entry((ordinal, handle)).or_insert(stream).clone())
}

pub struct Call<'py> {
    py: Python<'py>,
    pub stream: Stream,
    /// PyTorch's number, on the CPU.
    threads: usize,
}

impl<'py> Call<'py> {
    /// Fails with a bad index that an earlier call on the current stream has recorded by now.
    pub fn on(py: Python<'py>, device: Device) -> Result<Self> {
        let call = Self::unpolled(py, device)?;
        call.stream.poll()?;
        Ok(call)
    }

    pub fn unpolled(py: Python<'py>, device: Device) -> Result<Self> {
        let torch = Torch::get(py)?;
        Ok(match device {
            Device::Cuda(ordinal) => Self {
                py,
                stream: borrow(ordinal, torch.current_stream(py, ordinal)?)?,
                threads: 1,
            },
            _ => Self { py, stream: Stream::cpu(), threads: torch.threads(py)? },
        })
    }

    pub fn detached<R: Send>(
        &self,
        work: impl FnOnce(&Stream) -> gatherix::Result<R> + Send,
    ) -> Result<R> {
        let (stream, threads) = (&self.stream, self.threads);
        Ok(self.py.detach(|| with_threads(threads, || work(stream)))?)
    }

    /// Runs `work` with a workspace of `bytes`.
    pub fn run(
        &self,
        bytes: usize,
        work: impl FnOnce(&Stream, Workspace) -> gatherix::Result<()> + Send,
    ) -> Result<()> {
        if bytes == 0 {
            return self.detached(|stream| work(stream, Workspace::none()));
        }
        let device = self.stream.device();
        let memory = Torch::get(self.py)?.allocate(self.py, &[bytes], DType::U8, device, false)?;
        let start = with_exposed_provenance_mut::<u8>(address_of(&memory)?);
        // SAFETY: the tensor outlives the call, and PyTorch frees it in the order of this stream.
        let view = unsafe { TensorViewMut::from_raw_parts(device, start, &[bytes], &[1]) }?;
        self.detached(|stream| work(stream, Workspace::new(view)))
    }

    /// Runs `work` on a stream whose new tensors are PyTorch's.
    pub fn allocating<R: Send>(
        mut self,
        zeroes_words: bool,
        work: impl FnOnce(&Stream) -> gatherix::Result<R> + Send,
    ) -> Result<R> {
        let (device, failure) = (self.stream.device(), Mutex::default());
        let allocator = Arc::new(TorchAllocator { device, zeroes_words, failure });
        self.stream = with_allocator(&self.stream, allocator.clone());
        let result = self.detached(work);
        let failure = allocator.failure.lock().ok().and_then(|mut failure| failure.take());
        failure.map_or(result, |failure| Err(failure.into()))
    }
}

/// Calls an operator's `_workspace` function and its `_into` form, on the device of the operand
/// `$like`. The arguments are passed to both.
macro_rules! launch {
    ($like:ident, $size:path, $into:path, ($($argument:expr),+) -> ($($out:expr),+), $options:expr) => {{
        let call = $crate::call::Call::on($like.py(), $like.device)?;
        let bytes = $size(&call.stream, $($argument,)+ $options)?;
        call.run(bytes, |stream, workspace| {
            $into(stream, $($argument,)+ $($out,)+ workspace, $options)
        })
    }};
}
pub(crate) use launch;

/// Waits for the current stream of a GPU, and raises its recorded error.
#[pyfunction]
pub fn synchronize(py: Python, ordinal: usize) -> Result<()> {
    Call::unpolled(py, Device::Cuda(ordinal))?.detached(Stream::synchronize)
}

/// The errors that any stream has recorded, after calling `wait` with each GPU that has been used.
#[pyfunction]
pub fn take_errors(wait: &Bound<PyAny>) -> PyResult<Vec<PyErr>> {
    let streams = streams().clone();
    let mut ordinals: Vec<usize> = streams.keys().map(|(ordinal, _)| *ordinal).collect();
    ordinals.dedup();
    ordinals.into_iter().try_for_each(|ordinal| wait.call1((ordinal,)).map(drop))?;
    let errors = streams.values().filter_map(|stream| stream.poll().err());
    Ok(errors.map(|error| crate::fault::Fault::from(error).into()).collect())
}
