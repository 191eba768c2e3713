//! The entries that build a graph's plan, and those that follow a routing's.

use gatherix::unstable::{
    GcnWeights, ListEdges, Permute, Route, Sddmm, SortEdges, UnpermuteGradient,
};
use pyo3::prelude::*;

use crate::call::run;
use crate::edges::{Edges, Map};
use crate::fault::Result;
use crate::operand::Operand;

#[pyfunction]
pub fn list_edges(
    out: Operand,
    by_target: Operand,
    source: Map,
    target: Map,
    with_loops: bool,
) -> Result<()> {
    run("EdgePlan", &out, out.output("the edges"), || {
        let by_target = by_target.output("the sorted edges")?;
        Ok(ListEdges {
            source: source.bare("source")?,
            target: target.named("target")?,
            with_loops,
            by_target,
        })
    })
}

#[pyfunction]
pub fn sort_edges(out: Operand, end: Map) -> Result<()> {
    run("EdgePlan", &out, out.output("the sorted edges"), || Ok(SortEdges(end.end()?)))
}

#[pyfunction]
pub fn gcn_weights(out: Operand, edges: Edges) -> Result<()> {
    run("gcn_weights", &out, out.output("out"), || {
        Ok(GcnWeights { kind: out.kind()?, edges: edges.edges()? })
    })
}

#[pyfunction]
pub fn route(
    out: Operand,
    by_token: Operand,
    by_place: Operand,
    offsets: Operand,
    choice: Map,
    tokens: usize,
) -> Result<()> {
    run("Routing", &out, out.output("the edges"), || {
        Ok(Route {
            choice: choice.bare("choice")?,
            tokens,
            offsets: offsets.output("offsets")?,
            by_token: by_token.output("the tokens' edges")?,
            by_place: by_place.output("the places' edges")?,
        })
    })
}

#[pyfunction]
pub fn permute(name: &str, out: Operand, table: Operand, dim: usize, edges: Edges) -> Result<()> {
    run(name, &table, out.like("out", &table)?.output("out"), || {
        Ok(Permute { table: table.input("x")?, dim, edges: edges.edges()? })
    })
}

/// `out` is for the gradients of what was `given`: the rows and the weights.
#[pyfunction]
pub fn unpermute_gradient(
    name: &str,
    out: [Operand; 2],
    given: [Operand; 2],
    grad: Operand,
    edges: Edges,
) -> Result<()> {
    let ([of_y, of_weights], [y, weights]) = (&out, &given);
    run(name, y, of_y.like("out", y)?.output("out"), || {
        let dots = Sddmm {
            kind: y.kind()?,
            of_sources: y.input("y")?,
            of_targets: grad.input_like("grad", y)?,
            edges: edges.edges()?,
            kept: 1,
            is_wide: weights.element_bytes != y.element_bytes,
        };
        let of_weights = of_weights.output("the weights' gradient")?;
        Ok(UnpermuteGradient { dots, weights: Some(weights.factor_of("weights", y)?), of_weights })
    })
}
