use std::fmt;
use std::sync::{Arc, OnceLock};

use super::PlanOptions;
use super::prelude::*;
use crate::runtime::Device;
use crate::tensor::{Adjacency, EdgeList, End};

const NAME: &&str = &"EdgePlan";

/// A checked snapshot of a graph's edges, sorted by target, and by source when that is first
/// needed.
///
/// Edges may repeat. Whatever has an element for each edge stays in the order in which they were
/// given. Under [`Bounds::Fill`] an edge with an end out of range is skipped. A plan of bad edges
/// gives its error when it is built, and again on every use; its results are then zeros.
///
/// It takes 8 bytes an edge, and each sort about 17 bytes an edge and 20 a node. A clone shares
/// them, and may be used on any thread and stream.
///
/// ```
/// use gatherix::{EdgePlan, PlanOptions, Reduction, SpmmOptions, Stream, Tensor, spmm};
///
/// let stream = Stream::gpu_or_cpu()?;
/// let source = Tensor::from_vec(&stream, vec![0, 1, 2], &[3])?;
/// let target = Tensor::from_vec(&stream, vec![1, 1, 0], &[3])?;
/// let edges = EdgePlan::new(&stream, &source, &target, [3, 2], PlanOptions::new())?;
///
/// let x = Tensor::from_vec(&stream, vec![1.0, 2.0, 4.0], &[3])?;
/// let sums = spmm(&stream, &x, &edges, Reduction::Sum, SpmmOptions::new())?;
/// assert_eq!(sums.to_vec(&stream)?, [4.0, 3.0]);
/// let back = spmm(&stream, &sums, &edges.flip(&stream)?, Reduction::Sum, SpmmOptions::new())?;
/// assert_eq!(back.to_vec(&stream)?, [3.0, 3.0, 4.0]);
/// # Ok::<(), gatherix::Error>(())
/// ```
#[derive(Clone)]
pub struct EdgePlan {
    graph: Arc<Graph>,
    is_flipped: bool,
}

/// Its arrays have the source's end first.
struct Graph {
    list: Tensor<u64>,
    len: usize,
    bounds: Bounds,
    nodes: [usize; 2],
    sorted: [OnceLock<Tensor<u64>>; 2],
}

/// Memory for a part of a plan, which would be usable but unwritten until a captured graph ran.
pub(super) fn plan_memory(stream: &Stream, layout: Layout) -> Result<Tensor<u64>> {
    ensure!(
        !stream.is_capture(),
        Capture,
        "edges cannot be sorted within a graph; make the plan first, and flip it once for gradients"
    );
    Tensor::for_output(stream, layout)
}

impl EdgePlan {
    /// The plan of the edges from `source` to `target`, among `[sources, targets]` nodes. All must
    /// number under 2^32.
    pub fn new<'a>(
        stream: &Stream,
        source: impl Into<Indices<'a>>,
        target: impl Into<Indices<'a>>,
        [sources, targets]: [usize; 2],
        options: PlanOptions,
    ) -> Result<Self> {
        call(NAME, |operator| {
            let source = IndexMap::new(source.into().named("source"), sources, options.bounds)?;
            let target = IndexMap::new(target.into().named("target"), targets, options.bounds)?;
            Self::build(stream, operator, source, Map::Index(target))
        })
    }

    /// The plan in which target `i` has the edges `offsets[i]..offsets[i + 1]`, which needs no
    /// sort. The offsets must run from 0 to the length of `source`.
    pub fn from_csr<'a>(
        stream: &Stream,
        offsets: impl Into<Indices<'a>>,
        source: impl Into<Indices<'a>>,
        sources: usize,
        options: PlanOptions,
    ) -> Result<Self> {
        call(NAME, |operator| {
            let source = IndexMap::new(source.into().named("source"), sources, options.bounds)?;
            Self::build(
                stream,
                operator,
                source,
                Map::Offsets(Offsets::among(offsets.into(), source.len())?),
            )
        })
    }

    fn build(stream: &Stream, operator: Operator, source: IndexMap, target: Map) -> Result<Self> {
        let mut sorted =
            plan_memory(stream, Adjacency::layout(source.len(), target.rows(), stream.device())?)?;
        let by_target = sorted.view_mut().output("the sorted edges");
        let list = ListEdges { with_loops: false, source, target, by_target }
            .allocate(stream, operator)?;
        Ok(Self::of(list, &source, [source.rows, target.rows()], [None, Some(sorted)]))
    }

    /// `like` has its length and its policy.
    pub(super) fn of(
        list: Tensor<u64>,
        like: &IndexMap,
        nodes: [usize; 2],
        sorted: [Option<Tensor<u64>>; 2],
    ) -> Self {
        let sorted = sorted.map(|memory| memory.map_or_else(OnceLock::new, OnceLock::from));
        let graph = Graph { list, len: like.len(), bounds: like.bounds, nodes, sorted };
        Self { graph: Arc::new(graph), is_flipped: false }
    }

    /// The reversed edges, which share this plan's memory. The first call sorts them by source, as
    /// a gradient's first call or its `_workspace` function does.
    pub fn flip(&self, stream: &Stream) -> Result<Self> {
        call(NAME, |operator| {
            if self.graph.sorted[usize::from(self.is_flipped)].get().is_none() {
                let sort = SortEdges(self.end(false)?);
                let mut memory = plan_memory(stream, sort.result()?)?;
                sort.run(stream, operator, memory.view_mut().output("the sorted edges"), None)?;
                // Another thread may have been faster, with the same result.
                _ = self.graph.sorted[usize::from(self.is_flipped)].set(memory);
            }
            Ok(Self { graph: Arc::clone(&self.graph), is_flipped: !self.is_flipped })
        })
    }

    /// For each edge, the weight that a graph convolution gives it: `1 / sqrt(d[source] *
    /// d[target])`, where `d` counts the edges into a node. It is 0 where that product is, and for
    /// a skipped edge. There must be as many sources as targets.
    pub fn gcn_weights<T: Float<Accumulator = T>>(&self, stream: &Stream) -> Result<Tensor<T>> {
        call(&"gcn_weights", |operator| {
            let edges = self.edges(Transform::none())?;
            GcnWeights { kind: kind_of::<T>(), edges }.allocate(stream, operator)
        })
    }

    /// The number of edges.
    pub fn len(&self) -> usize {
        self.graph.len
    }

    /// Whether there are no edges.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The numbers of sources and of targets.
    pub fn size(&self) -> [usize; 2] {
        [self.is_flipped, !self.is_flipped].map(|side| self.graph.nodes[usize::from(side)])
    }

    /// Where the plan is.
    pub fn device(&self) -> Device {
        self.graph.list.device()
    }

    fn end(&self, of_targets: bool) -> Result<End<'_>> {
        let (Graph { list, len, bounds, nodes, sorted }, is_target) =
            (&*self.graph, of_targets != self.is_flipped);
        let list = EdgeList::new(list.view().input("edges"), *len, *bounds)?;
        let end = End { list, is_target, rows: nodes[usize::from(is_target)], sorted: None };
        match sorted[usize::from(is_target)].get() {
            Some(memory) => Ok(end.sorted_in(memory.view().input("edges"))?.0),
            None => Ok(end),
        }
    }

    pub(super) fn edges<'a>(&'a self, transform: Transform<'a>) -> Result<Edges<'a>> {
        Ok(Edges {
            transform,
            ..Edges::new(Map::End(self.end(false)?), Map::End(self.end(true)?))?
        })
    }

    /// The reversed edges, once they are sorted.
    pub(super) fn flipped<'a>(
        &'a self,
        stream: &Stream,
        transform: Transform<'a>,
    ) -> Result<Edges<'a>> {
        self.flip(stream)?;
        self.edges(transform).map(Edges::flipped)
    }
}

impl fmt::Debug for EdgePlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EdgePlan")
            .field("len", &self.len())
            .field("size", &self.size())
            .field("bounds", &self.graph.bounds)
            .field("device", &self.device())
            .finish()
    }
}
