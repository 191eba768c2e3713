//! The operators that work in place, and their gradients.

use gatherix::{AddOptions, Number, ScatterOptions};
use gatherix::{
    index_add_backward_into, index_add_backward_workspace, index_add_into,
    index_add_scale_backward_into, index_add_scale_backward_workspace, index_add_workspace,
    index_copy_backward_into, index_copy_backward_workspace, index_copy_into,
    index_copy_target_backward_into, index_copy_target_backward_workspace, index_copy_workspace,
    sparse_scatter_add_into,
};
use pyo3::prelude::*;

use crate::call::{Call, launch};
use crate::fault::Result;
use crate::index::Index;
use crate::operand::{Operand, as_bytes, as_number};

/// `alpha` and `scale`.
#[derive(FromPyObject)]
pub struct Factors<'py>(Bound<'py, PyAny>, Option<Operand<'py>>);

impl<'py> Factors<'py> {
    fn options<T>(&self, like: &Operand, index: &Index) -> Result<AddOptions<'_, T>>
    where
        T: Number<Accumulator: FromPyObjectOwned<'py>>,
    {
        let alpha = self.0.extract().map_err(Into::<PyErr>::into)?;
        let options = AddOptions::new().bounds(index.bounds()?).alpha(alpha);
        let Some(scale) = &self.1 else { return Ok(options) };
        Ok(options.scale(scale.like("scale", like)?.view()?))
    }
}

/// `index_add`, or `sparse_scatter_add` if it is `for_convolution`. The `hints` are `unique` and
/// `deterministic`.
#[pyfunction]
pub fn add(
    target: Operand,
    dim: isize,
    index: Index,
    source: Operand,
    factors: Factors,
    hints: (bool, bool),
    for_convolution: bool,
) -> Result<()> {
    let (call, entries) = (Call::on(target.py(), target.device)?, index.of(target.extent(dim))?);
    as_number!(target, {
        let (rows, sums) = (source.like("source", &target)?.view::<T>()?, target.view_mut::<T>()?);
        let options = factors.options(&target, &index)?.unique(hints.0).deterministic(hints.1);
        if for_convolution {
            let bytes = gatherix::sparse_scatter_add_workspace(
                &call.stream,
                sums.view(),
                entries,
                rows,
                None,
                options,
            )?;
            return call.run(bytes, |stream, workspace| {
                sparse_scatter_add_into(stream, sums, entries, rows, None, workspace, options)
            });
        }
        let bytes = index_add_workspace(&call.stream, sums.view(), dim, entries, rows, options)?;
        call.run(bytes, |stream, workspace| {
            index_add_into(stream, sums, dim, entries, rows, workspace, options)
        })
    })
}

#[pyfunction]
pub fn add_backward(
    out: Operand,
    grad: Operand,
    dim: isize,
    index: Index,
    factors: Factors,
) -> Result<()> {
    let entries = index.of(grad.extent(dim))?;
    as_number!(grad, {
        let (rows, parts) = (grad.view::<T>()?, out.like("out", &grad)?.view_mut()?);
        let options = factors.options(&grad, &index)?;
        launch!(
            grad, index_add_backward_workspace, index_add_backward_into,
            (rows, dim, entries) -> (parts), options
        )
    })
}

#[pyfunction]
pub fn add_scale_backward(
    out: Operand,
    grad: Operand,
    dim: isize,
    index: Index,
    source: Operand,
    factors: Factors,
) -> Result<()> {
    let entries = index.of(grad.extent(dim))?;
    as_number!(grad, {
        let (rows, source) = (grad.view::<T>()?, source.like("source", &grad)?.view()?);
        let (sums, options) = (out.view_mut()?, factors.options(&grad, &index)?);
        launch!(
            grad, index_add_scale_backward_workspace, index_add_scale_backward_into,
            (rows, dim, entries, source) -> (sums), options
        )
    })
}

#[pyfunction]
pub fn copy(target: Operand, dim: isize, index: Index, source: Operand) -> Result<()> {
    let (call, entries) = (Call::on(target.py(), target.device)?, index.of(target.extent(dim))?);
    let options = ScatterOptions::new().bounds(index.bounds()?);
    as_bytes!(target, {
        let (rows, to) = (source.like("source", &target)?.view::<T>()?, target.view_mut::<T>()?);
        let bytes = index_copy_workspace(&call.stream, to.view(), dim, entries, rows, options)?;
        call.run(bytes, |stream, workspace| {
            index_copy_into(stream, to, dim, entries, rows, workspace, options)
        })
    })
}

macro_rules! copy_gradient {
    ($name:ident, $size:path, $into:path) => {
        #[pyfunction]
        pub fn $name(out: Operand, grad: Operand, dim: isize, index: Index) -> Result<()> {
            let entries = index.of(grad.extent(dim))?;
            let options = ScatterOptions::new().bounds(index.bounds()?);
            as_number!(grad, {
                let (rows, parts) = (grad.view::<T>()?, out.like("out", &grad)?.view_mut()?);
                launch!(grad, $size, $into, (rows, dim, entries) -> (parts), options)
            })
        }
    };
}

copy_gradient!(copy_backward, index_copy_backward_workspace, index_copy_backward_into);
copy_gradient!(
    copy_target_backward,
    index_copy_target_backward_workspace,
    index_copy_target_backward_into
);
