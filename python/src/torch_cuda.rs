//! The functions of PyTorch's CUDA side that nearly every call needs, each looked up once.
//!
//! Their public forms build Python objects, which would cost a small call as much as its launch.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

pub struct TorchCuda {
    current_stream: Py<PyAny>,
    exchange_device: Py<PyAny>,
    restore_device: Py<PyAny>,
    allocate: Py<PyAny>,
    free: Py<PyAny>,
    has_one_gpu: bool,
}

impl TorchCuda {
    /// Only once there is a tensor on a GPU.
    pub fn get(py: Python<'_>) -> PyResult<&'static Self> {
        static CUDA: PyOnceLock<TorchCuda> = PyOnceLock::new();
        CUDA.get_or_try_init(py, || {
            let inner = py.import("torch._C")?;
            let function = |name| inner.getattr(name).map(Bound::unbind);
            Ok(Self {
                current_stream: function("_cuda_getCurrentRawStream")?,
                exchange_device: function("_cuda_exchangeDevice")?,
                restore_device: function("_cuda_maybeExchangeDevice")?,
                allocate: function("_cuda_cudaCachingAllocator_raw_alloc")?,
                free: function("_cuda_cudaCachingAllocator_raw_delete")?,
                has_one_gpu: inner.call_method0("_cuda_getDeviceCount")?.extract::<usize>()? == 1,
            })
        })
    }

    /// The `CUstream`.
    pub fn current_stream(&self, py: Python, ordinal: usize) -> PyResult<usize> {
        self.current_stream.call1(py, (ordinal,))?.extract(py)
    }

    /// Runs `work` with that GPU as the current one.
    pub fn on_gpu<R>(
        &self,
        py: Python,
        ordinal: usize,
        work: impl FnOnce() -> PyResult<R>,
    ) -> PyResult<R> {
        if self.has_one_gpu {
            return work();
        }
        let before = self.exchange_device.call1(py, (ordinal,))?;
        let result = work();
        self.restore_device.call1(py, (before,))?;
        result
    }

    /// The address of memory for the current stream, which no tensor owns.
    pub fn allocate(&self, py: Python, ordinal: usize, bytes: usize) -> PyResult<usize> {
        let stream = self.current_stream(py, ordinal)?;
        self.on_gpu(py, ordinal, || self.allocate.call1(py, (bytes, stream))?.extract(py))
    }

    pub fn free(&self, py: Python, address: usize) -> PyResult<()> {
        self.free.call1(py, (address,)).map(drop)
    }
}
