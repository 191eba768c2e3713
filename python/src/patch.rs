//! The kernels that a patch installs for the commonest calls, which then run no Python.

use gatherix::{Device, ErrorKind};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyList, PyString, PyTuple};
use smallvec::SmallVec;

use crate::fault::{Fault, Result};
use crate::shortcuts::{reduce_slices, select};
use crate::torch::{DType, Torch};

type Object<'py> = Bound<'py, PyAny>;
type Keywords<'a, 'py> = Option<&'a Bound<'py, PyDict>>;

/// One of ATen's kernels.
#[pyclass(frozen)]
pub struct PatchedKernel {
    /// The operator, without its overload.
    call: Py<PyString>,
    /// By the number of each GPU that is served, or -1 for the CPU, the list of its patches.
    patches: Py<PyDict>,
    /// It takes every call that this one does not.
    general: Py<PyAny>,
    /// PyTorch's, which keeps `x[mask]`, and the key under which a patch counts that.
    original: Py<PyAny>,
    fallback: Py<PyAny>,
}

#[pymethods]
impl PatchedKernel {
    #[new]
    fn new(
        call: Py<PyString>,
        patches: Py<PyDict>,
        general: Py<PyAny>,
        original: Py<PyAny>,
        fallback: Py<PyAny>,
    ) -> Self {
        Self { call, patches, general, original, fallback }
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> Result<Object<'py>> {
        match self.serve(args, kwargs.filter(|it| !it.is_empty()))? {
            Some(result) => Ok(result),
            None => Ok(self.general.bind(args.py()).call(args, kwargs)?),
        }
    }
}

impl PatchedKernel {
    fn serve<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Keywords<'_, 'py>,
    ) -> Result<Option<Object<'py>>> {
        let (py, call) = (args.py(), self.call.bind(args.py()));
        let Ok(first) = Torch::get(py)?.placement(&args.get_item(0)?) else { return Ok(None) };
        let ordinal = match first.device {
            Some(Device::Cuda(ordinal)) => ordinal as isize,
            _ => -1,
        };
        let Some(patches) = self.patches.bind(py).get_item(ordinal)? else { return Ok(None) };
        if call == "index" && has_only_masks(&args.get_item(1)?)? {
            count(&patches, intern!(py, "fallbacks"), self.fallback.bind(py))?;
            return Ok(Some(self.original.bind(py).call1(args)?));
        }
        let result = match shortcut(call.to_str()?, args, kwargs, &first.strides) {
            // On the CPU a bad index is this call's own, and PyTorch is to raise it in its own way.
            Err(Fault::Ours(error)) if ordinal < 0 && error.kind() == ErrorKind::Index => None,
            result => result?,
        };
        if result.is_some() {
            count(&patches, intern!(py, "served"), call)?;
        }
        Ok(result)
    }
}

/// Adds 1 under `key` to that counter of each patch.
fn count(patches: &Object, counter: &Bound<PyString>, key: &Object) -> PyResult<()> {
    for patch in patches.cast::<PyList>()? {
        let counts = patch.getattr(counter)?.cast_into::<PyDict>()?;
        let before = counts.get_item(key)?.map_or(Ok(0u64), |it| it.extract())?;
        counts.set_item(key, before + 1)?;
    }
    Ok(())
}

fn has_only_masks(subscripts: &Object) -> PyResult<bool> {
    let py = subscripts.py();
    let mask = Torch::get(py)?.dtype(py, DType::Bool);
    for index in subscripts.cast::<PyList>()? {
        if !index.is_none() && !index.getattr(intern!(py, "dtype"))?.is(mask) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// `strides` are those of the first argument. PyTorch passes no keyword that has its default.
fn shortcut<'py>(
    call: &str,
    args: &Bound<'py, PyTuple>,
    kwargs: Keywords<'_, 'py>,
    strides: &[isize],
) -> Result<Option<Object<'py>>> {
    let (py, name) = (args.py(), call.trim_end_matches('_'));
    let args: SmallVec<[_; 5]> = args.iter().collect();
    match (call, &args[..], kwargs) {
        ("index_select" | "gather", [input, dim, index], None) => {
            select(name, input, dim, index, None)
        }
        // Only with such strides is PyTorch's result sure to be contiguous.
        ("index", [input, subscripts], None)
            if subscripts.len()? == 1 && matches!(strides, [_] | [(2..), 1]) =>
        {
            select(name, input, &PyInt::new(py, 0), &subscripts.get_item(0)?, None)
        }
        ("index_add_" | "scatter_add_", [target, dim, index, source], None) => {
            reduce_slices(name, target, dim, index, source, "sum", true)
        }
        ("scatter_reduce_", [target, dim, index, source, fold], kwargs) => {
            let given = kwargs.map(|it| it.get_item(intern!(py, "include_self"))).transpose()?;
            let include_self = given.flatten().map_or(Ok(true), |it| it.is_truthy())?;
            reduce_slices(name, target, dim, index, source, fold.extract()?, include_self)
        }
        _ => Ok(None),
    }
}
