//! Minibatches of neighbour features from a table in host memory. While one stream works on a
//! batch, another gathers the next.
//!
//! ```sh
//! cargo run --release --features cuda --example host_minibatches [EDGE_LIST]
//! ```

use std::ops::Range;
use std::time::Instant;

use anyhow::{Result, ensure};
use fastrand::Rng;
use gatherix::{AddOptions, HostOptions, HostTable, Stream, Tensor, TensorView, index_add};
use gatherix_inputs::Graph;

const FEATURES: usize = 128;
const BATCH_NODES: usize = 4096;

/// Enough to keep the bus busy; the rest of the GPU is the trainer's.
const LOADER_BLOCKS: usize = 32;

fn main() -> Result<()> {
    let mut rng = Rng::with_seed(0);
    let graph = match std::env::args_os().nth(1) {
        Some(path) => Graph::read(path.as_ref())?,
        None => Graph::power_law(&mut rng),
    };
    // Small whole numbers, so that every order of summation is exact.
    let features: Vec<f32> = (0..graph.nodes * FEATURES).map(|_| rng.i8(-4..=4).into()).collect();
    let mut expected = vec![0.0; features.len()];
    for (&to, &from) in graph.receivers.iter().zip(&graph.neighbours) {
        for column in 0..FEATURES {
            expected[to as usize * FEATURES + column] +=
                features[from as usize * FEATURES + column];
        }
    }

    let (loader, trainer) = (Stream::gpu_or_cpu()?, Stream::gpu_or_cpu()?);
    let table = HostTable::from_vec(&loader, features, &[graph.nodes, FEATURES])?;
    let epoch = Epoch::shuffled(&graph, &mut rng);
    let (nodes, batches) = (graph.nodes, epoch.batches.len());
    println!("{nodes} nodes in {batches} batches, on {}", loader.device_name());
    // The first epoch loads the kernels.
    for number in 1..=2 {
        let start = Instant::now();
        let sums = epoch.run(&table, &loader, &trainer)?;
        let time = start.elapsed();
        ensure!(sums.to_vec(&trainer)? == expected, "the sums of epoch {number} differ");
        println!(
            "epoch {number}: {time:.1?}, and every node has the sum of its neighbours' features"
        );
    }
    Ok(())
}

/// Every edge, grouped into batches of receivers.
#[derive(Default)]
struct Epoch {
    receivers: Vec<i64>,
    neighbours: Vec<i64>,
    batches: Vec<Range<usize>>,
}

impl Epoch {
    fn shuffled(graph: &Graph, rng: &mut Rng) -> Self {
        let mut lists: Vec<(i64, Vec<i64>)> = (0..).zip(graph.adjacency()).collect();
        rng.shuffle(&mut lists);
        let mut epoch = Self::default();
        for batch in lists.chunks(BATCH_NODES) {
            let start = epoch.neighbours.len();
            for (node, neighbours) in batch {
                epoch.neighbours.extend(neighbours);
                epoch.receivers.resize(epoch.neighbours.len(), *node);
            }
            epoch.batches.push(start..epoch.neighbours.len());
        }
        epoch
    }

    fn run(
        &self,
        table: &HostTable<f32>,
        loader: &Stream,
        trainer: &Stream,
    ) -> Result<Tensor<f32>> {
        let receivers = Tensor::from_slice(trainer, &self.receivers, &[self.receivers.len()])?;
        let mut sums = Tensor::zeros(trainer, table.shape())?;
        // The index stays on the CPU, where a sampler would make it.
        let load = |batch: &Range<usize>| {
            let index = TensorView::from_slice(&self.neighbours[batch.clone()], &[batch.len()])?;
            table.select(loader, index, HostOptions::new().max_blocks(LOADER_BLOCKS))
        };

        // A stream that uses another's tensor waits for all that the other has queued. So a batch
        // is put to work before the next is asked for, and is dropped only after that.
        let mut loaded = self.batches.first().map(load).transpose()?;
        for (number, batch) in self.batches.iter().enumerate() {
            let Some(rows) = loaded.take() else { break };
            let index = receivers.view().narrow(0, batch.start, batch.len())?;
            index_add(trainer, &mut sums, 0, index, &rows, AddOptions::new())?;
            loaded = self.batches.get(number + 1).map(load).transpose()?;
        }
        loader.synchronize()?;
        trainer.synchronize()?;
        Ok(sums)
    }
}
