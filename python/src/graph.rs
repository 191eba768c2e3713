//! The entries that build a graph's plan, and the gather in its order.

use gatherix::unstable::{GcnWeights, ListEdges, Permute, Route, SortEdges};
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
