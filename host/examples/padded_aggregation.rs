//! Sums each node's neighbours as dense, padded blocks, and compares that with the unpadded sum.
//!
//! ```sh
//! cargo run --release --features cuda --example padded_aggregation [EDGE_LIST]
//! ```
//!
//! The blocks are what an aggregator that needs equal lengths, such as attention, would take.

use anyhow::{Result, ensure};
use fastrand::Rng;
use gatherix::{GatherOptions, PaddingOptions, Stream, Tensor, padded_index, padded_index_select};
use gatherix_inputs::Graph;
use ndarray::{Array2, Array3, Axis};

const FEATURES: usize = 32;

/// Doubling limits keep the padding under half of each bin but the last.
const BINPTR: [i64; 11] = [0, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024];

fn main() -> Result<()> {
    let mut rng = Rng::with_seed(0);
    let graph = match std::env::args_os().nth(1) {
        Some(path) => Graph::read(path.as_ref())?,
        None => Graph::power_law(&mut rng),
    };
    // Small whole numbers, so that every order of summation is exact.
    let shape = [graph.nodes, FEATURES];
    let features = Array2::from_shape_simple_fn(shape, || f32::from(rng.i8(-4..=4)));
    let (mut rowptr, mut col) = (vec![0], Vec::new());
    for neighbours in graph.adjacency() {
        col.extend(neighbours);
        rowptr.push(col.len() as i64);
    }

    let stream = Stream::gpu_or_cpu()?;
    println!("{} nodes, {} edges, on {}", graph.nodes, col.len(), stream.device_name());
    let list = |values: &[i64]| Tensor::from_slice(&stream, values, &[values.len()]);
    let table = Tensor::from_vec(&stream, features.iter().copied().collect(), &shape)?;
    let padded = padded_index(&stream, &list(&rowptr)?, &list(&BINPTR)?, PaddingOptions::new())?;
    let slots =
        padded_index_select(&stream, &table, &list(&col)?, &padded.index, GatherOptions::new())?;

    let counts = |list: &Tensor<i64>| -> Result<Vec<usize>> {
        Ok(list.to_vec(&stream)?.into_iter().map(|count| count as usize).collect())
    };
    let (sizes, lengths) = (counts(&padded.size)?, counts(&padded.length)?);
    let (mut nodes, mut sums) = (counts(&padded.rows)?.into_iter(), Array2::zeros(shape));
    for ((size, length), start) in sizes.into_iter().zip(lengths).zip(counts(&padded.offset)?) {
        let block = slots.view().narrow(0, start, size * length)?.to_vec(&stream)?;
        let block = Array3::from_shape_vec([size, length, FEATURES], block)?;
        for (sum, node) in block.sum_axis(Axis(1)).rows().into_iter().zip(&mut nodes) {
            sums.row_mut(node).assign(&sum);
        }
        if size > 0 {
            println!("{size:8} nodes padded to {length} neighbours");
        }
    }

    let mut expected = Array2::zeros(shape);
    for (&to, &from) in graph.receivers.iter().zip(&graph.neighbours) {
        expected.row_mut(to as usize).scaled_add(1.0, &features.row(from as usize));
    }
    ensure!(sums == expected, "the padded sums differ from the unpadded ones");
    let padding = 100.0 * (1.0 - col.len() as f64 / padded.index.len() as f64);
    println!("{padding:.0}% of the slots are padding, and the sums equal the unpadded ones");
    Ok(())
}
