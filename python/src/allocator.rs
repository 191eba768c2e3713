//! PyTorch's allocator, for what gatherix has to allocate within a call.

use std::sync::Mutex;

use gatherix::Device;
use gatherix::unstable::{Allocator, Lent};
use pyo3::prelude::*;

use crate::dtype::DType;
use crate::torch::{Torch, address_of};
use crate::torch_cuda::TorchCuda;

/// What a call allocates.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    /// Only memory that it is done with when it returns.
    Workspace,
    /// Tensors, which it may return.
    Results,
    /// The same, where lists of 64-bit words start out as zeros.
    ZeroedResults,
}

pub struct TorchAllocator {
    device: Device,
    wanted: Wanted,
    /// The addresses of the memory that no tensor owns.
    bare: Mutex<Vec<usize>>,
    /// PyTorch's account of a failure, which says more than gatherix could.
    failure: Mutex<Option<PyErr>>,
}

impl TorchAllocator {
    pub fn new(device: Device, wanted: Wanted) -> Self {
        Self { device, wanted, bare: Mutex::default(), failure: Mutex::default() }
    }

    /// Frees the workspace, and raises the reason why an allocation failed, if one did.
    pub fn finish(&self, py: Python) -> PyResult<()> {
        let bare = self.bare.lock().map(|mut it| std::mem::take(&mut *it)).unwrap_or_default();
        for address in bare {
            TorchCuda::get(py)?.free(py, address)?;
        }
        self.failure.lock().ok().and_then(|mut failure| failure.take()).map_or(Ok(()), Err)
    }

    fn lend(&self, py: Python, shape: &[usize], dtype: DType) -> PyResult<Lent> {
        if let (Device::Cuda(ordinal), Wanted::Workspace, &[bytes], DType::U8) =
            (self.device, self.wanted, shape, dtype)
        {
            let address = TorchCuda::get(py)?.allocate(py, ordinal, bytes)?;
            let _ = self.bare.lock().map(|mut bare| bare.push(address));
            return Ok(Lent { address, owner: Box::new(()) });
        }
        let zeroed = self.wanted == Wanted::ZeroedResults && dtype == DType::I64;
        let tensor = Torch::get(py)?.allocate(py, shape, dtype, self.device, zeroed)?;
        Ok(Lent { address: address_of(&tensor)?, owner: Box::new(tensor.unbind()) })
    }
}

// SAFETY: PyTorch aligns to 64 bytes at least, and frees memory in the order of the stream that was
// current when it was allocated, which is the call's. A workspace is freed only by `finish`, which
// follows the call.
unsafe impl Allocator for TorchAllocator {
    fn allocate(&self, shape: &[usize], element_bytes: usize) -> Option<Lent> {
        let dtype = [(1, DType::U8), (4, DType::I32), (8, DType::I64)];
        let (_, dtype) = dtype.into_iter().find(|(bytes, _)| *bytes == element_bytes)?;
        Python::attach(|py| self.lend(py, shape, dtype))
            .map_err(|error| self.failure.lock().map(|mut it| *it = Some(error)).ok())
            .ok()
    }
}
