//! The building of a graph's plan.

use gatherix_kernels::params::NumberKind;

use super::edges::{Edges, Map};
use super::gather::Sddmm;
use super::index_map::IndexMap;
use crate::runtime::RawView;
use crate::tensor::End;

/// The edge list from `source` to `target`, which is an index or the offsets of a CSR matrix.
#[derive(Clone, Copy, Hash)]
pub struct ListEdges<'a> {
    pub source: IndexMap<'a>,
    pub target: Map<'a>,
    /// Whether given self-loops are skipped, and one for each node follows the given edges.
    pub with_loops: bool,
    /// A second output: those edges, sorted by target.
    pub by_target: RawView<'a>,
}

/// A list's edges, sorted by this end.
#[derive(Clone, Copy, Hash)]
pub struct SortEdges<'a>(pub End<'a>);

/// For each edge, one over the root of the product of its ends' degrees. A node's degree counts
/// the edges whose target it is.
#[derive(Clone, Copy, Hash)]
pub struct GcnWeights<'a> {
    pub kind: NumberKind,
    pub edges: Edges<'a>,
}

/// The edge list from each choice's place, once they are grouped by expert, to its token.
#[derive(Clone, Copy, Hash)]
pub struct Route<'a> {
    /// The choices of all tokens in turn, among the experts.
    pub choice: IndexMap<'a>,
    pub tokens: usize,
    /// Further outputs: where each expert's places start, and the edges sorted by each end.
    pub offsets: RawView<'a>,
    pub by_token: RawView<'a>,
    pub by_place: RawView<'a>,
}

/// For each place of a [`Route`]'s flipped edges, its token's row of `table`, moved as bytes. The
/// dropped ones come last, as zeros.
#[derive(Clone, Copy, Hash)]
pub struct Permute<'a> {
    pub table: RawView<'a>,
    pub dim: usize,
    pub edges: Edges<'a>,
}

/// The gradient of the rows that a weighted sum along a [`Route`]'s edges was given.
#[derive(Clone, Copy, Hash)]
pub struct UnpermuteGradient<'a> {
    /// The gradient of the weights: of those rows, and of the result's gradient.
    pub dots: Sddmm<'a>,
    pub weights: Option<RawView<'a>>,
    /// A second output, for the `dots`.
    pub of_weights: RawView<'a>,
}
