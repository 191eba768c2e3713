//! The operators whose results gatherix sizes itself: plans, their distinct rows, and padding.

use gatherix::unstable::{into_owner, into_plan_memory};
use gatherix::{Element, IndexPlan, PaddedIndex, PaddingOptions, PlanOptions, Tensor, Unique};
use pyo3::prelude::*;

use crate::allocator::Wanted;
use crate::call::Call;
use crate::edges::Map;
use crate::fault::Result;
use crate::operand::Operand;

/// The `torch.Tensor` that holds a result of [`Call::allocating`].
fn of_torch<T: Element>(tensor: Tensor<T>) -> Option<Py<PyAny>> {
    Some(*into_owner(tensor)?.downcast().ok()?)
}

type List = Option<Py<PyAny>>;

#[pyfunction]
pub fn plan_words(len: usize) -> Result<usize> {
    Ok(gatherix::unstable::plan_words(len)?)
}

/// The plan's memory. It has gaps, so equal plans are equal tensors only if they are `zeroed`.
#[pyfunction]
pub fn index_plan(map: Map, zeroed: bool) -> Result<List> {
    let (call, size) = (Call::on(map.entries.py(), map.entries.device)?, map.size);
    let (entries, options) = (map.indices()?, PlanOptions::new().bounds(map.bounds()?));
    let wanted = if zeroed { Wanted::ZeroedResults } else { Wanted::Results };
    let plan = call.allocating(wanted, |stream| IndexPlan::new(stream, entries, size, options))?;
    Ok(of_torch(into_plan_memory(plan)))
}

#[pyfunction]
pub fn unique(map: Map) -> Result<(List, List, List)> {
    let (call, plan) = (Call::on(map.entries.py(), map.entries.device)?, map.indices()?);
    let Unique { rows, inverse, counts, .. } =
        call.allocating(Wanted::Results, |stream| gatherix::unstable::unique(stream, plan))?;
    Ok((of_torch(rows), of_torch(inverse), of_torch(counts)))
}

/// The mask is of bytes.
#[pyfunction]
pub fn padded_index(
    rowptr: Operand,
    binptr: Operand,
    capacity: Option<usize>,
) -> Result<[List; 6]> {
    let (ends, limits) = (rowptr.indices("rowptr")?, binptr.indices("binptr")?);
    let options =
        capacity.map_or(PaddingOptions::new(), |slots| PaddingOptions::new().capacity(slots));
    let call = Call::on(rowptr.py(), rowptr.device)?;
    let PaddedIndex { index, mask, rows, size, length, offset } = call
        .allocating(Wanted::Results, |stream| {
            gatherix::padded_index(stream, ends, limits, options)
        })?;
    let [index, rows, size, length, offset] = [index, rows, size, length, offset].map(of_torch);
    Ok([index, of_torch(mask), rows, size, length, offset])
}
