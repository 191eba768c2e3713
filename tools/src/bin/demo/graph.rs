//! A graph, as the index that gathers its edges' neighbours.

use fastrand::Rng;
use gatherix_tools::Spread;

pub struct Graph {
    pub nodes: usize,
    /// For each edge, the number of the node that it leads to.
    pub neighbours: Vec<i64>,
}

impl Graph {
    /// Numbers the nodes from 0, in the order of their ids.
    pub fn from_edges(edges: &[[i128; 2]]) -> Self {
        let mut ids = edges.as_flattened().to_vec();
        ids.sort_unstable();
        ids.dedup();
        let number = |[_, to]: &[i128; 2]| ids.partition_point(|id| id < to) as i64;
        Self { nodes: ids.len(), neighbours: edges.iter().map(number).collect() }
    }

    pub fn power_law(rng: &mut Rng) -> Self {
        let (nodes, edges) = (100_000, 1_000_000);
        Self { nodes, neighbours: Spread::Zipf.draw(rng, edges, nodes) }
    }
}

#[test]
fn sparse_ids_become_row_numbers() {
    let graph = Graph::from_edges(&[[35, 1_050_679], [1033, 35], [-4, 1033]]);
    assert_eq!((graph.nodes, graph.neighbours), (4, vec![3, 1, 2]));
}
