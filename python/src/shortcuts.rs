//! The commonest calls, each whole in one call from Python, as a small one is all host time.
//!
//! They work below autograd. Each gives `None`, having done nothing, if it would need the dispatcher
//! or if its arguments are at all unusual. The general path then serves it, or raises its error.

use gatherix::unstable::{Edges, Factors, Fold, Gather, IndexMap, Map, Reduce, Update};
use gatherix::{Bounds, ErrorKind};
use pyo3::prelude::*;
use smallvec::SmallVec;

use crate::call::run;
use crate::fault::{Fault, Result};
use crate::operand::Operand;
use crate::survey::survey_one;
use crate::torch::{DType, Torch};

type Object<'py> = Bound<'py, PyAny>;

pub fn plain<'py>(tensor: &Object<'py>) -> Result<Option<Operand<'py>>> {
    Ok(survey_one(Torch::get(tensor.py())?, tensor)?.map(|_| tensor.extract()).transpose()?)
}

/// A table, and a list that chooses whole slices of it.
struct Slices<'py> {
    table: Operand<'py>,
    dim: usize,
    list: Operand<'py>,
}

impl<'py> Slices<'py> {
    /// An index that `is_expanded` has the chosen shape, and repeats along all but `dim`.
    fn new([table, dim, index]: [&Object<'py>; 3], is_expanded: bool) -> Result<Option<Self>> {
        let (Ok(dim), Some(table), Some(index)) =
            (dim.extract::<isize>(), plain(table)?, plain(index)?)
        else {
            return Ok(None);
        };
        let rank = table.shape.len();
        let dim = (if dim < 0 { dim + rank as isize } else { dim }) as usize;
        let is_usual = dim < rank
            && rank <= gatherix::MAX_RANK
            && index.device == table.device
            && matches!(index.known_type, Some(DType::I32 | DType::I64));
        let list = match (is_usual, is_expanded) {
            (false, _) => None,
            (_, false) => Some(index).filter(|it| it.shape.len() == 1),
            (_, true) => index.unexpanded(&table.shape, dim),
        };
        Ok(list.map(|list| Self { table, dim, list }))
    }

    fn chosen(&self) -> impl Iterator<Item = usize> {
        let extent = |(dim, extent): (usize, &usize)| {
            if dim == self.dim { self.list.shape[0] } else { *extent }
        };
        self.table.shape.iter().enumerate().map(extent)
    }

    fn map(&self, bounds: Bounds) -> Result<IndexMap<'_>> {
        Ok(IndexMap::new(self.list.indices("index")?, self.table.shape[self.dim], bounds)?)
    }
}

/// `name` is `index_select`, `gather`, or `index` for a subscript. The version of an `out` is left
/// to the caller.
#[pyfunction]
#[pyo3(signature = (name, input, dim, index, out = None))]
pub fn select<'py>(
    name: &str,
    input: &Object<'py>,
    dim: &Object<'py>,
    index: &Object<'py>,
    out: Option<&Object<'py>>,
) -> Result<Option<Object<'py>>> {
    let Some(slices) = Slices::new([input, dim, index], name == "gather")? else {
        return Ok(None);
    };
    let fits = |out: &Operand| {
        out.dtype.is(&slices.table.dtype) && slices.chosen().eq(out.shape.iter().copied())
    };
    let out = match out {
        Some(out) => plain(out)?.filter(fits),
        None => {
            let shape: SmallVec<[_; 4]> = slices.chosen().collect();
            Some(Operand::empty(&shape, &slices.table.dtype, slices.table.device)?)
        }
    };
    let Some(out) = out else { return Ok(None) };
    run(name, &slices.table, out.output("out"), || {
        let map = slices.map(if name == "index" { Bounds::Wrap } else { Bounds::Error })?;
        Ok(Gather { table: slices.table.input("input")?, dim: Some(slices.dim), map, fill: &[] })
    })?;
    Ok(Some(out.tensor))
}

/// `index_add`, `scatter_add` or `scatter_reduce` in place. The last two arguments are
/// PyTorch's.
#[pyfunction]
#[pyo3(signature = (name, target, dim, index, source, fold = "sum", include_self = true))]
pub fn reduce_slices<'py>(
    name: &str,
    target: &Object<'py>,
    dim: &Object<'py>,
    index: &Object<'py>,
    source: &Object<'py>,
    fold: &str,
    include_self: bool,
) -> Result<Option<Object<'py>>> {
    let (Some(slices), Some(source)) =
        (Slices::new([target, dim, index], name != "index_add")?, plain(source)?)
    else {
        return Ok(None);
    };
    let (table, fits) = (&slices.table, slices.chosen().eq(source.shape.iter().copied()));
    let (Ok(kind), true) = (table.kind(), fits && source.dtype.is(&table.dtype)) else {
        return Ok(None);
    };
    let fold = match fold {
        "sum" => Fold::Sum(Factors::one(kind)),
        "amin" | "amax" => Fold::Extreme { kind, least: fold == "amin", arg: None },
        _ => return Ok(None),
    };
    let outcome = run(name, table, table.output("target"), || {
        let edges = Edges::onto(Map::Index(slices.map(Bounds::Error)?))?;
        let mut reduce = Reduce::new(source.input("source")?, slices.dim, edges, fold);
        reduce.update = if include_self { Update::Accumulate } else { Update::Replace };
        Ok(reduce)
    });
    match outcome {
        Err(Fault::Ours(error))
            if matches!(
                error.kind(),
                ErrorKind::Shape | ErrorKind::Device | ErrorKind::Overlap
            ) =>
        {
            Ok(None)
        }
        outcome => outcome.map(|()| Some(target.clone())),
    }
}
