//! A `torch.Tensor` as gatherix's views see it.

use gatherix::unstable::{NumberKind, RawView, raw_view};
use gatherix::{Device, Element, Indices, TensorView, TensorViewMut};
use pyo3::prelude::*;
use pyo3::{Borrowed, intern};
use smallvec::SmallVec;

use crate::dlpack::Placement;
use crate::dtype::DType;
use crate::fault::{Result, raise};
use crate::torch::Torch;

/// An argument that has not been looked at yet.
pub type Object<'py> = Bound<'py, PyAny>;

/// It keeps its tensor alive. PyTorch's rules for streams then keep the memory valid for the work
/// that is queued on the current one.
#[derive(Clone)]
pub struct Operand<'py> {
    pub tensor: Bound<'py, PyAny>,
    pub dtype: Bound<'py, PyAny>,
    pub known_type: Option<DType>,
    pub element_bytes: usize,
    pub device: Device,
    pub address: usize,
    pub shape: SmallVec<[usize; 4]>,
    pub strides: SmallVec<[isize; 4]>,
}

impl<'py> FromPyObject<'_, 'py> for Operand<'py> {
    type Error = PyErr;

    fn extract(tensor: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let torch = Torch::get(tensor.py())?;
        let placement = torch.placement(&tensor).or_else(|error| {
            let integers = torch.placement(&torch.as_integers(&tensor).map_err(|_| error)?);
            integers.map(|it| Placement { common_type: None, ..it })
        })?;
        Self::placed(&tensor, placement)
    }
}

impl<'py> Operand<'py> {
    /// For a `tensor` whose placement has been read already.
    pub fn placed(tensor: &Bound<'py, PyAny>, placement: Placement) -> PyResult<Self> {
        let (py, torch) = (tensor.py(), Torch::get(tensor.py())?);
        let Placement { device, address, element_bytes, common_type, shape, strides, .. } =
            placement;
        let Some(device) = device else {
            raise!(
                PyValueError,
                "gatherix runs on cpu and cuda, not on {}",
                tensor.getattr("device")?
            );
        };
        let dtype = match common_type {
            Some(known) => torch.dtype(py, known).clone(),
            None => tensor.getattr(intern!(py, "dtype"))?,
        };
        let (tensor, known_type) = (tensor.clone(), common_type.or_else(|| torch.identify(&dtype)));
        Ok(Self { tensor, dtype, known_type, element_bytes, device, address, shape, strides })
    }

    /// A new contiguous tensor.
    pub fn empty(shape: &[usize], dtype: &Bound<'py, PyAny>, device: Device) -> PyResult<Self> {
        Torch::get(dtype.py())?.empty(shape, dtype, device)?.extract()
    }

    pub fn py(&self) -> Python<'py> {
        self.tensor.py()
    }

    /// Refuses an operand, called `name`, whose type is not that of `other`.
    pub fn like(&self, name: &str, other: &Operand) -> Result<&Self> {
        if !self.dtype.is(&other.dtype) {
            raise!(PyTypeError, "{name} has type {}, but {} is needed", self.dtype, other.dtype);
        }
        Ok(self)
    }

    /// The list along `dim` that it repeats, if its other dimensions are those of `whole`.
    pub fn unexpanded(self, whole: &[usize], dim: usize) -> Option<Self> {
        let repeats =
            |at: usize| self.shape[at] == whole[at] && (self.strides[at] == 0 || whole[at] == 1);
        let fits =
            self.shape.len() == whole.len() && (0..whole.len()).all(|at| at == dim || repeats(at));
        fits.then(|| Self {
            shape: self.shape[dim..=dim].into(),
            strides: self.strides[dim..=dim].into(),
            ..self
        })
    }

    /// A tensor of no dimensions becomes a list of one.
    pub fn into_list(mut self) -> Self {
        if self.shape.is_empty() {
            self.shape.push(1);
            self.strides.push(1);
        }
        self
    }

    /// Both rows of a matrix that has two.
    pub fn two_rows(self) -> Result<[Self; 2]> {
        let (&[2, len], &[between, stride]) = (&self.shape[..], &self.strides[..]) else {
            raise!(PyValueError, "two rows are needed, not the shape {:?}", self.shape)
        };
        let first = Self { shape: [len][..].into(), strides: [stride][..].into(), ..self };
        let address = first.address.wrapping_add_signed(between * first.element_bytes as isize);
        Ok([first.clone(), Self { address, ..first }])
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

    /// The type, which must be one that reductions take.
    pub fn kind(&self) -> Result<NumberKind> {
        Ok(match self.known_type {
            Some(DType::F16) => NumberKind::F16,
            Some(DType::BF16) => NumberKind::BF16,
            Some(DType::F32) => NumberKind::F32,
            Some(DType::F64) => NumberKind::F64,
            Some(DType::I32) => NumberKind::I32,
            Some(DType::I64) => NumberKind::I64,
            _ => raise!(
                PyTypeError,
                "a reduction takes float16, bfloat16, float32, float64, int32 or int64, not {}",
                self.dtype
            ),
        })
    }

    pub fn raw(&self, name: &'static str, is_output: bool) -> Result<RawView<'_>> {
        let data = std::ptr::with_exposed_provenance_mut(self.address);
        let layout = (&self.shape[..], &self.strides[..]);
        // SAFETY: as for `view` and `view_mut`.
        Ok(unsafe { raw_view(self.device, data, layout, self.element_bytes, is_output) }?
            .named(name))
    }

    pub fn input(&self, name: &'static str) -> Result<RawView<'_>> {
        self.raw(name, false)
    }

    /// An input that must have the type of `other`.
    pub fn input_like(&self, name: &'static str, other: &Operand) -> Result<RawView<'_>> {
        self.like(name, other)?.input(name)
    }

    /// An input that multiplies `rows`, and has their type or their accumulator's.
    pub fn factor_of(&self, name: &'static str, rows: &Operand) -> Result<RawView<'_>> {
        let is_wide =
            self.kind().is_ok_and(|own| rows.kind().is_ok_and(|it| it.accumulator() == own));
        if is_wide { self.input(name) } else { self.input_like(name, rows) }
    }

    pub fn output(&self, name: &'static str) -> Result<RawView<'_>> {
        self.raw(name, true)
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

macro_rules! with_type {
    ($type:ty, $body:expr) => {{
        type T = $type;
        $body
    }};
}

pub(crate) use {as_bytes, with_type};
