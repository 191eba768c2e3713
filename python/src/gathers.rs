//! The gathers and their gradients.

use gatherix::{GatherOptions, ScatterOptions};
use pyo3::prelude::*;

use crate::call::{Call, launch};
use crate::fault::{Result, raise};
use crate::index::Index;
use crate::operand::{Operand, as_bytes, as_number};

/// `index_select`, `padded_index_select` if there is a `col`, or else `sparse_gather` if it is
/// `for_convolution`. `fill` is the bytes of an element.
#[pyfunction]
pub fn select(
    out: Operand,
    input: Operand,
    dim: isize,
    index: Index,
    col: Option<Operand>,
    fill: Option<&[u8]>,
    for_convolution: bool,
) -> Result<()> {
    let (call, entries) = (Call::on(input.py(), input.device)?, index.of(input.extent(dim))?);
    let col = col.as_ref().map(|col| col.indices("col")).transpose()?;
    as_bytes!(input, {
        let (out, table) = (out.like("out", &input)?.view_mut::<T>()?, input.view::<T>()?);
        let Ok(fill) = fill.map_or(Ok(T::default()), bytemuck::try_pod_read_unaligned) else {
            raise!(PyValueError, "fill does not have the size of an element");
        };
        let options = GatherOptions::new().bounds(index.bounds()?).fill(fill);
        call.run(0, |stream, none| match col {
            Some(col) => {
                gatherix::padded_index_select_into(stream, table, col, entries, out, none, options)
            }
            None if for_convolution => {
                gatherix::sparse_gather_into(stream, table, entries, None, out, none, options)
            }
            None => gatherix::index_select_into(stream, table, dim, entries, out, none, options),
        })
    })
}

#[pyfunction]
pub fn select_backward(
    out: Operand,
    grad: Operand,
    dim: isize,
    index: Index,
    col: Option<Operand>,
) -> Result<()> {
    use gatherix::{
        index_select_backward_into, index_select_backward_workspace,
        padded_index_select_backward_into, padded_index_select_backward_workspace,
    };

    let (size, options) = (out.extent(dim), ScatterOptions::new().bounds(index.bounds()?));
    let (entries, col) = (index.of(size)?, col.as_ref().map(|col| col.indices("col")).transpose()?);
    as_number!(grad, {
        let (rows, sums) = (grad.view::<T>()?, out.like("out", &grad)?.view_mut()?);
        match col {
            Some(col) => launch!(
                grad, padded_index_select_backward_workspace, padded_index_select_backward_into,
                (rows, col, entries, size) -> (sums), options
            ),
            None => launch!(
                grad, index_select_backward_workspace, index_select_backward_into,
                (rows, dim, entries, size) -> (sums), options
            ),
        }
    })
}

/// Each index for its table, and the policy of the bare ones, which is the same for all.
fn of_tables<'a>(
    indices: &'a [Index],
    tables: &[Operand],
) -> Result<(Vec<gatherix::Indices<'a>>, gatherix::Bounds)> {
    let bare = indices.iter().find(|index| !index.is_planned());
    let lists = indices.iter().zip(tables).map(|(index, table)| index.of(table.extent(0)));
    Ok((lists.collect::<Result<_>>()?, bare.map_or(Ok(Default::default()), Index::bounds)?))
}

#[pyfunction]
pub fn select_cat(out: Operand, sources: Vec<Operand>, indices: Vec<Index>) -> Result<()> {
    let (call, (indices, bounds)) =
        (Call::on(out.py(), out.device)?, of_tables(&indices, &sources)?);
    as_bytes!(out, {
        let tables = sources.iter().map(|source| source.like("a source", &out)?.view::<T>());
        let (tables, out) = (tables.collect::<Result<Vec<_>>>()?, out.view_mut()?);
        let options = GatherOptions::new().bounds(bounds);
        call.run(0, |stream, none| {
            gatherix::index_select_cat_into(stream, tables, indices, out, none, options)
        })
    })
}

#[pyfunction]
pub fn select_cat_backward(outs: Vec<Operand>, grad: Operand, indices: Vec<Index>) -> Result<()> {
    let (call, (indices, bounds)) =
        (Call::on(grad.py(), grad.device)?, of_tables(&indices, &outs)?);
    let (shapes, options) =
        (outs.iter().map(|out| &out.shape), ScatterOptions::new().bounds(bounds));
    as_number!(grad, {
        let sums = outs.iter().map(|out| out.like("an output", &grad)?.view_mut::<T>());
        let (sums, grad) = (sums.collect::<Result<Vec<_>>>()?, grad.view::<T>()?);
        let bytes = gatherix::index_select_cat_backward_workspace(
            &call.stream,
            grad,
            shapes,
            &indices,
            options,
        )?;
        call.run(bytes, |stream, workspace| {
            gatherix::index_select_cat_backward_into(
                stream, grad, indices, sums, workspace, options,
            )
        })
    })
}
