//! A PyG layer's messages, each way in one call that also builds the plan it needs.

use std::hash::Hash;

use gatherix::Bounds;
use gatherix::unstable::{
    Edges, Factors, Fold, GcnWeights, IndexMap, ListEdges, Map, Operation, RawView, Reduce,
    Sequence, Transform, borrow_end, named,
};
use pyo3::prelude::*;

use crate::attention::Scores;
use crate::call::run;
use crate::fault::Result;
use crate::operand::Operand;

/// The memory of an edge list and of that sorted by target, the numbers of sources and of targets,
/// and whether the list has self-loops in the place of the given ones.
#[derive(FromPyObject)]
pub struct Graph<'py>(Operand<'py>, Operand<'py>, usize, usize, bool);

impl Graph<'_> {
    /// A call that `builds` the graph writes this memory before it reads it.
    fn memory(&self, builds: bool) -> Result<[RawView<'_>; 2]> {
        Ok([self.0.raw("the edges", builds)?, self.1.raw("the sorted edges", builds)?])
    }

    /// The maps to the sources and to the targets.
    fn ends(&self, builds: bool) -> Result<[Map<'_>; 2]> {
        let ([list, sorted], &Self(_, _, sources, targets, has_loops)) =
            (self.memory(builds)?, self);
        let bounds = if has_loops { Bounds::Fill } else { Bounds::Error };
        // SAFETY: `built_before` writes the memory for these sizes, either within this call or in
        // the one whose gradient this is.
        unsafe {
            Ok([
                Map::End(borrow_end((list, None), false, sources, bounds)?),
                Map::End(borrow_end((list, Some(sorted)), true, targets, bounds)?),
            ])
        }
    }

    fn edges(&self, builds: bool) -> Result<Edges<'_>> {
        let [sources, targets] = self.ends(builds)?;
        Ok(Edges::new(sources, targets)?)
    }

    /// Builds the graph of the two rows of an `edge_index`, and then runs `operation`.
    fn built_before<'a>(
        &'a self,
        [source, target]: &'a [Operand; 2],
        operation: impl Operation + Hash,
    ) -> Result<impl Operation + Hash> {
        let index = |list: &'a Operand, name, nodes| -> Result<_> {
            Ok(IndexMap::new(named(list.indices(name)?, name), nodes, Bounds::Error)?)
        };
        let [list, by_target] = self.memory(true)?;
        let listing = ListEdges {
            source: index(source, "source", self.2)?,
            target: Map::Index(index(target, "target", self.3)?),
            with_loops: self.4,
            by_target,
        };
        Ok(Sequence(Some((listing, list)), operation))
    }
}

/// Any `weights` are filled in too, with those of a GCN.
#[pyfunction]
pub fn layer_sum(
    out: Operand,
    x: Operand,
    edge_index: Operand,
    graph: Graph,
    weights: Option<Operand>,
    is_mean: bool,
) -> Result<()> {
    let ends = edge_index.two_rows()?;
    run("spmm", &out, out.output("out"), || {
        let (kind, mut edges) = (out.kind()?, graph.edges(true)?);
        let weights = weights.as_ref().map(|it| it.output("weights")).transpose()?;
        let weighing = weights.map(|view| (GcnWeights { kind: kind.accumulator(), edges }, view));
        edges.transform = Transform::none().weighted(weights);
        let fold = if is_mean { Fold::Mean(kind) } else { Fold::Sum(Factors::one(kind)) };
        let sum = Reduce::new(x.input_like("x", &out)?, 0, edges, fold);
        graph.built_before(&ends, Sequence(weighing, sum))
    })
}

#[pyfunction]
pub fn layer_sum_gradient(
    out: Operand,
    grad: Operand,
    graph: Graph,
    weights: Option<Operand>,
    is_mean: bool,
) -> Result<()> {
    run("spmm", &out, out.output("out"), || {
        let [sources, targets] = graph.ends(false)?;
        let mut edges = Edges::new(targets, sources)?;
        let weights = weights.as_ref().map(|it| it.factor_of("weights", &grad)).transpose()?;
        let transform = if is_mean { Transform::divide_by_count() } else { Transform::none() };
        edges.transform = transform.weighted(weights);
        let fold = Fold::Sum(Factors::one(out.kind()?));
        Ok(Reduce::new(grad.input_like("grad", &out)?, 0, edges, fold))
    })
}

#[pyfunction]
pub fn layer_attention(
    scores: Scores,
    edge_index: Operand,
    graph: Graph,
    out: Operand,
    normalizers: Operand,
) -> Result<()> {
    let ends = edge_index.two_rows()?;
    run(scores.name(), &out, out.output("out"), || {
        let attention =
            scores.over(graph.edges(true)?, normalizers.output("normalizers")?, &out)?;
        graph.built_before(&ends, attention)
    })
}

#[pyfunction]
pub fn layer_attention_gradient(
    scores: Scores,
    graph: Graph,
    saved: [Operand; 3],
    of_inputs: [Operand; 3],
) -> Result<()> {
    scores.gradient(graph.edges(false)?, &saved, &of_inputs, &[None, None])
}
