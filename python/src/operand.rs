//! A `torch.Tensor` as gatherix's views see it.

use gatherix::{Device, Element, Indices, TensorView, TensorViewMut};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{Borrowed, intern};
use smallvec::SmallVec;

use crate::fault::{Result, raise};
use crate::torch::{DType, Torch, address_of};

/// It keeps its tensor alive. PyTorch's rules for streams then keep the memory valid for the work
/// that is queued on the current one.
pub struct Operand<'py> {
    pub tensor: Bound<'py, PyAny>,
    pub dtype: Bound<'py, PyAny>,
    pub known_type: Option<DType>,
    pub element_bytes: usize,
    pub device: Device,
    pub address: usize,
    pub shape: SmallVec<[usize; 4]>,
    strides: SmallVec<[isize; 4]>,
}

impl<'py> FromPyObject<'_, 'py> for Operand<'py> {
    type Error = PyErr;

    fn extract(tensor: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let py = tensor.py();
        let device = if tensor.getattr(intern!(py, "is_cuda"))?.is_truthy()? {
            Device::Cuda(tensor.call_method0(intern!(py, "get_device"))?.extract()?)
        } else if tensor.getattr(intern!(py, "is_cpu"))?.is_truthy()? {
            Device::Cpu
        } else {
            raise!(
                PyValueError,
                "gatherix runs on cpu and cuda, not on {}",
                tensor.getattr("device")?
            );
        };
        let dtype = tensor.getattr(intern!(py, "dtype"))?;
        let (known_type, element_bytes) = Torch::get(py)?.identify(&dtype).unzip();
        let element_bytes =
            element_bytes.map_or_else(|| dtype.getattr(intern!(py, "itemsize"))?.extract(), Ok)?;
        let (shape, strides) =
            (tensor.getattr(intern!(py, "shape"))?, tensor.call_method0(intern!(py, "stride"))?);
        Ok(Self {
            shape: shape
                .cast::<PyTuple>()?
                .iter()
                .map(|it| it.extract())
                .collect::<PyResult<_>>()?,
            strides: strides
                .cast::<PyTuple>()?
                .iter()
                .map(|it| it.extract())
                .collect::<PyResult<_>>()?,
            address: address_of(&tensor)?,
            tensor: tensor.to_owned(),
            dtype,
            known_type,
            element_bytes,
            device,
        })
    }
}

impl<'py> Operand<'py> {
    pub fn py(&self) -> Python<'py> {
        self.tensor.py()
    }

    /// The extent along `dim`, or 0 if there is none, which the operator then reports.
    pub fn extent(&self, dim: isize) -> usize {
        self.shape.get(dim as usize).copied().unwrap_or(0)
    }

    /// Refuses an operand, called `name`, whose type is not that of `other`.
    pub fn like(&self, name: &str, other: &Operand) -> Result<&Self> {
        if !self.dtype.is(&other.dtype) {
            raise!(PyTypeError, "{name} has type {}, but {} is needed", self.dtype, other.dtype);
        }
        Ok(self)
    }

    fn data<T>(&self) -> Result<*mut T> {
        if self.element_bytes != size_of::<T>() {
            raise!(
                PyTypeError,
                "{} does not have the {} bytes that are needed",
                self.dtype,
                size_of::<T>()
            );
        }
        Ok(std::ptr::with_exposed_provenance_mut(self.address))
    }

    pub fn view<T: Element>(&self) -> Result<TensorView<'_, T>> {
        // SAFETY: see the type. As with PyTorch's own operators, nobody may write it meanwhile.
        Ok(unsafe {
            TensorView::from_raw_parts(self.device, self.data()?, &self.shape, &self.strides)
        }?)
    }

    pub fn view_mut<T: Element>(&self) -> Result<TensorViewMut<'_, T>> {
        // SAFETY: as for `view`; an operator refuses an output that overlaps another operand.
        Ok(unsafe {
            TensorViewMut::from_raw_parts(self.device, self.data()?, &self.shape, &self.strides)
        }?)
    }

    /// As an index or a list of offsets, called `name`.
    pub fn indices(&self, name: &str) -> Result<Indices<'_>> {
        Ok(match self.known_type {
            Some(DType::I64) => self.view::<i64>()?.into(),
            Some(DType::I32) => self.view::<i32>()?.into(),
            Some(DType::U32) => self.view::<u32>()?.into(),
            _ => raise!(
                PyTypeError,
                "{name} has type {}, but int32, int64 or uint32 is needed",
                self.dtype
            ),
        })
    }
}

/// Runs `$body` with `T` as a type of the size of the operand's elements.
macro_rules! as_bytes {
    ($operand:expr, $body:expr) => {
        match $operand.element_bytes {
            1 => $crate::operand::with_type!(u8, $body),
            2 => $crate::operand::with_type!(u16, $body),
            4 => $crate::operand::with_type!(u32, $body),
            8 => $crate::operand::with_type!(u64, $body),
            _ => $crate::operand::with_type!([u64; 2], $body),
        }
    };
}

/// Runs `$body` with `T` as the operand's type, which must be one that has gradients.
macro_rules! as_float {
    ($operand:expr, $body:expr) => {
        $crate::operand::as_float!($operand, $body, "float16, bfloat16, float32 or float64",)
    };
    ($operand:expr, $body:expr, $wanted:literal, $($more:ident: $type:ty),*) => {{
        use $crate::torch::DType;
        match $operand.known_type {
            Some(DType::F16) => $crate::operand::with_type!(gatherix::f16, $body),
            Some(DType::BF16) => $crate::operand::with_type!(gatherix::bf16, $body),
            Some(DType::F32) => $crate::operand::with_type!(f32, $body),
            Some(DType::F64) => $crate::operand::with_type!(f64, $body),
            $(Some(DType::$more) => $crate::operand::with_type!($type, $body),)*
            _ => $crate::fault::raise!(PyTypeError, "a reduction takes {}, not {}", $wanted, $operand.dtype),
        }
    }};
}

/// Runs `$body` with `T` as the operand's type, which must be one that reductions take.
macro_rules! as_number {
    ($operand:expr, $body:expr) => {
        $crate::operand::as_float!(
            $operand, $body, "float16, bfloat16, float32, float64, int32 or int64", I32: i32, I64: i64
        )
    };
}

macro_rules! with_type {
    ($type:ty, $body:expr) => {{
        type T = $type;
        $body
    }};
}

pub(crate) use {as_bytes, as_float, as_number, with_type};
