//! Reads where a tensor lies with one C call, through DLPack's exchange API.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::slice;

use gatherix::Device;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use smallvec::SmallVec;

use crate::dtype::DType;
use crate::fault::raise;

const MAJOR_VERSION: u32 = 1;
const CPU: i32 = 1;
const CUDA: i32 = 2;
const SIGNED: u8 = 0;
const UNSIGNED: u8 = 1;
const FLOAT: u8 = 2;
const BFLOAT: u8 = 4;
const COMPLEX: u8 = 5;

/// `DLTensor`.
#[repr(C)]
struct Description {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    rank: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

type Describe = unsafe extern "C" fn(*mut pyo3::ffi::PyObject, *mut Description) -> c_int;

/// The start of `DLPackExchangeAPI`.
#[repr(C)]
struct Table {
    version: [u32; 2],
    _earlier: [*const c_void; 4],
    dltensor_from_py_object_no_sync: Option<Describe>,
}

pub struct Exchange(Describe);

/// Where a tensor's elements are.
pub struct Placement {
    /// `None` for any but the CPU and a CUDA device.
    pub device: Option<Device>,
    pub address: usize,
    pub element_bytes: usize,
    /// Its type, if that is a common one.
    pub common_type: Option<DType>,
    /// Such a tensor has no gradient, and is no conjugate or negative view.
    pub is_integer: bool,
    pub is_complex: bool,
    pub shape: SmallVec<[usize; 4]>,
    pub strides: SmallVec<[isize; 4]>,
}

impl Exchange {
    /// That of the class `torch.Tensor`.
    pub fn of(class: &Bound<PyAny>) -> PyResult<Self> {
        let capsule = class.getattr("__dlpack_c_exchange_api__")?;
        let table = capsule.cast::<PyCapsule>()?.pointer_checked(Some(c"dlpack_exchange_api"))?;
        let table = table.cast::<Table>().as_ptr();
        // SAFETY: a capsule of this name holds a static table, whose version comes first and tells
        // the layout of the rest.
        let describe = unsafe {
            ((*table).version[0] == MAJOR_VERSION).then(|| (*table).dltensor_from_py_object_no_sync)
        };
        match describe.flatten() {
            Some(describe) => Ok(Self(describe)),
            None => raise!(PyRuntimeError, "this PyTorch has no DLPack {MAJOR_VERSION} exchange"),
        }
    }

    /// Fails for a tensor that has no memory, or a type that DLPack does not know.
    ///
    /// # Safety
    ///
    /// `tensor` must be an instance of the class.
    pub unsafe fn placement(&self, tensor: &Bound<PyAny>) -> PyResult<Placement> {
        let mut found = MaybeUninit::uninit();
        // SAFETY: the GIL is held. Success fills in the description, whose lists hold until Python
        // runs again.
        unsafe {
            if self.0(tensor.as_ptr(), found.as_mut_ptr()) != 0 {
                return Err(PyErr::fetch(tensor.py()));
            }
            let found = found.assume_init();
            let list = |start| match found.rank {
                0 => &[],
                rank => slice::from_raw_parts::<i64>(start, rank as usize),
            };
            Ok(Placement {
                device: match found.device_type {
                    CPU => Some(Device::Cpu),
                    CUDA => Some(Device::Cuda(found.device_id as usize)),
                    _ => None,
                },
                address: found.data as usize + found.byte_offset as usize,
                element_bytes: (usize::from(found.bits) * usize::from(found.lanes)).div_ceil(8),
                common_type: match (found.type_code, found.bits) {
                    (FLOAT, 32) => Some(DType::F32),
                    (FLOAT, 16) => Some(DType::F16),
                    (BFLOAT, 16) => Some(DType::BF16),
                    (SIGNED, 64) => Some(DType::I64),
                    (SIGNED, 32) => Some(DType::I32),
                    _ => None,
                },
                is_integer: found.type_code <= UNSIGNED,
                is_complex: found.type_code == COMPLEX,
                shape: list(found.shape).iter().map(|&it| it as usize).collect(),
                strides: list(found.strides).iter().map(|&it| it as isize).collect(),
            })
        }
    }
}
