//! The few parts of PyTorch that the native side calls.

use gatherix::Device;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};
use smallvec::{SmallVec, smallvec};

use crate::dlpack::{Exchange, Placement};
use crate::dtype::{DTYPES, DType};
use crate::fault::raise;
use crate::torch_cuda::TorchCuda;

pub struct Torch {
    module: Py<PyModule>,
    dtypes: Vec<Py<PyAny>>,
    tensor: Py<PyAny>,
    parameter: Py<PyAny>,
    exchange: Exchange,
    /// The allocators that compiled code calls.
    empty_on_cpu: Py<PyAny>,
    empty_on_gpu: Py<PyAny>,
}

impl Torch {
    pub fn get(py: Python<'_>) -> PyResult<&'static Self> {
        static TORCH: PyOnceLock<Torch> = PyOnceLock::new();
        TORCH.get_or_try_init(py, || {
            let module = py.import("torch")?;
            let guards = module.getattr("_C")?.getattr("_dynamo")?.getattr("guards")?;
            let dtypes = DTYPES.iter().map(|(_, name)| Ok(module.getattr(*name)?.unbind()));
            Ok(Self {
                dtypes: dtypes.collect::<PyResult<_>>()?,
                tensor: module.getattr("Tensor")?.unbind(),
                parameter: module.getattr("nn")?.getattr("Parameter")?.unbind(),
                exchange: Exchange::of(&module.getattr("Tensor")?)?,
                empty_on_cpu: guards.getattr("_empty_strided_cpu")?.unbind(),
                empty_on_gpu: guards.getattr("_empty_strided_cuda")?.unbind(),
                module: module.unbind(),
            })
        })
    }

    /// Which of ours `dtype` is.
    pub fn identify(&self, dtype: &Bound<PyAny>) -> Option<DType> {
        self.dtypes.iter().position(|known| dtype.is(known)).map(|at| DTYPES[at].0)
    }

    pub fn placement(&self, tensor: &Bound<PyAny>) -> PyResult<Placement> {
        if !self.is_tensor(tensor) {
            raise!(PyTypeError, "a tensor is needed, not {}", tensor.get_type().name()?);
        }
        // SAFETY: it is a tensor.
        unsafe { self.exchange.placement(tensor) }
    }

    /// The same memory as integers, for a type that DLPack lacks, such as `bits16`.
    pub fn as_integers<'py>(&self, tensor: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let bytes: usize = tensor.getattr("itemsize")?.extract()?;
        let dtype = self.module.bind(tensor.py()).getattr(format!("int{}", 8 * bytes))?;
        tensor.call_method1("view", (dtype,))
    }

    /// Goes by the type alone, which is far cheaper than `isinstance` is for a number.
    pub fn is_tensor(&self, object: &Bound<PyAny>) -> bool {
        // SAFETY: both are live type objects.
        unsafe { pyo3::ffi::PyObject_TypeCheck(object.as_ptr(), self.tensor.as_ptr().cast()) != 0 }
    }

    /// Whether it is a tensor of no subclass that could change what an operator means.
    pub fn is_ordinary(&self, tensor: &Bound<PyAny>) -> bool {
        let class = tensor.get_type();
        class.is(&self.tensor) || class.is(&self.parameter)
    }

    pub fn is_parameter(&self, tensor: &Bound<PyAny>) -> bool {
        tensor.get_type().is(&self.parameter)
    }

    pub fn threads(&self, py: Python) -> PyResult<usize> {
        self.module.bind(py).call_method0(intern!(py, "get_num_threads"))?.extract()
    }

    /// Waits for all streams of a GPU.
    pub fn synchronize(&self, py: Python, ordinal: usize) -> PyResult<()> {
        self.module.bind(py).getattr("cuda")?.call_method1("synchronize", (ordinal,)).map(drop)
    }

    /// Whether this thread is in the derivative of one of PyTorch's operators or ours, whose index
    /// the forward pass has been given already.
    pub fn is_repeating_an_index(&self, py: Python) -> PyResult<bool> {
        let inner = self.module.bind(py).getattr(intern!(py, "_C"))?;
        let node = inner.call_method0(intern!(py, "_current_autograd_node"))?;
        if node.is_none() {
            return Ok(false);
        }
        let function = node.getattr_opt(intern!(py, "_forward_cls"))?;
        function.map_or(Ok(true), |function| function.hasattr(intern!(py, "repeats_its_index")))
    }

    pub fn dtype<'py>(&self, py: Python<'py>, dtype: DType) -> &Bound<'py, PyAny> {
        self.dtypes[dtype as usize].bind(py)
    }

    /// A new contiguous tensor, from below the dispatcher, which would cost as much again.
    pub fn empty<'py>(
        &self,
        shape: &[usize],
        dtype: &Bound<'py, PyAny>,
        device: Device,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, mut strides): (_, SmallVec<[usize; 4]>) = (dtype.py(), smallvec![1; shape.len()]);
        for dim in (1..shape.len()).rev() {
            strides[dim - 1] = strides[dim].saturating_mul(shape[dim].max(1));
        }
        let args = (PyTuple::new(py, shape)?, PyTuple::new(py, strides)?, dtype);
        match device {
            Device::Cuda(ordinal) => {
                TorchCuda::get(py)?.on_gpu(py, ordinal, || self.empty_on_gpu.bind(py).call1(args))
            }
            _ => self.empty_on_cpu.bind(py).call1(args),
        }
    }

    /// A new tensor from `torch.empty`, or from `torch.zeros` if it is to be `zeroed`.
    pub fn allocate<'py>(
        &self,
        py: Python<'py>,
        shape: &[usize],
        dtype: DType,
        device: Device,
        zeroed: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let options = PyDict::new(py);
        options.set_item(intern!(py, "dtype"), &self.dtypes[dtype as usize])?;
        match device {
            Device::Cuda(ordinal) => options.set_item(intern!(py, "device"), ordinal)?,
            _ => options.set_item(intern!(py, "device"), intern!(py, "cpu"))?,
        }
        let function = if zeroed { intern!(py, "zeros") } else { intern!(py, "empty") };
        self.module.bind(py).call_method(function, (shape,), Some(&options))
    }
}

pub fn address_of(tensor: &Bound<PyAny>) -> PyResult<usize> {
    Ok(Torch::get(tensor.py())?.placement(tensor)?.address)
}
