//! The problems that have a result for each edge.

use gatherix_kernels::params::NumberKind;

use super::columns::{ColumnAxis, Columns};
use super::edges::{Edges, Factors, Map, Transform};
use super::index_map::IndexMap;
use crate::runtime::RawView;
use crate::tensor::Plan;

/// `out[.., edge, ..] = table[.., map(edge), ..]`, moved as bytes.
#[derive(Clone, Copy, Hash)]
pub struct Gather<'a> {
    pub table: RawView<'a>,
    /// With `None` the whole table is the only row, and there is one edge.
    pub dim: Option<usize>,
    pub map: IndexMap<'a>,
    /// The element for an edge without a row; zeros if it is empty.
    pub fill: &'a [u8],
}

/// `out[.., edge, ..] = alpha * (scale * transform(table[.., map(edge), ..]))`, or else zeros.
#[derive(Clone, Copy, Hash)]
pub struct ScaledGather<'a> {
    pub table: RawView<'a>,
    pub dim: usize,
    pub map: Map<'a>,
    /// With `Some`, this is a reduction's gradient, which is all zeros after a bad entry.
    pub transform: Option<Transform<'a>>,
    pub factors: Factors<'a>,
    /// Whether the scale broadcasts to the output, and not to the table.
    pub scales_edges: bool,
    /// Whether the output is left in the accumulator's type.
    pub keeps_accumulators: bool,
}

/// `out[edge]` is the sum of `of_sources[source(edge)] * of_targets[target(edge)]`, or zero for a
/// skipped edge and after a bad one. A graph's transform applies to the target's row.
#[derive(Clone, Copy, Hash)]
pub struct Sddmm<'a> {
    pub kind: NumberKind,
    pub of_sources: RawView<'a>,
    pub of_targets: RawView<'a>,
    pub edges: Edges<'a>,
    /// The dimensions that the result keeps, the edges' among them. Later ones are summed.
    pub kept: usize,
    /// Whether the result is left in the accumulator's type.
    pub is_wide: bool,
}

/// An [`Sddmm`] with some edges, heads and columns, as the devices take it.
#[derive(Clone)]
pub(crate) struct Dots<'a> {
    pub(crate) kind: NumberKind,
    pub(crate) len: usize,
    /// To the rows of the columns' source, and a plan of those of their scale, whose status covers
    /// both. Without them each edge has its own rows.
    pub(crate) maps: Option<(IndexMap<'a>, Plan<'a>)>,
    /// Whether the edges are those of the plan's pairs, and not of its keys.
    pub(crate) is_sorted: bool,
    /// Of the scale's rows.
    pub(crate) transform: Transform<'a>,
    pub(crate) is_wide: bool,
    /// Those of one head, in row-major order. The target is the output.
    pub(crate) columns: Columns,
    pub(crate) heads: ColumnAxis,
    /// Only a GPU is given one.
    pub(crate) spread: Option<Spread<'a>>,
}

/// A second result of the dot products of a routing's edges: for each place its token's row, times
/// the edge's weight.
#[derive(Clone, Copy)]
pub(crate) struct Spread<'a> {
    pub(crate) weights: RawView<'a>,
    pub(crate) out: RawView<'a>,
}
