//! Gathers every edge's neighbour features, on the GPU if there is one.

mod edge_list;
mod graph;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use fastrand::Rng;
use gatherix::{Device, ErrorKind, GatherOptions, Stream, Tensor, Workspace, index_select_into};
use gatherix_tools::median;

use graph::Graph;

const FEATURES: usize = 128;
const TIMED_RUNS: usize = 7;

#[derive(Parser)]
#[command(
    name = "demo",
    about = "Gathers every edge's neighbour features, on the GPU if there is one."
)]
struct Arguments {
    /// A text file with an edge on each line: two node ids, then any other columns
    /// [default: a generated power-law graph]
    edge_list: Option<PathBuf>,
}

fn main() -> ExitCode {
    gatherix_tools::exit(run(&Arguments::parse()))
}

fn run(arguments: &Arguments) -> Result<()> {
    let mut rng = Rng::with_seed(0);
    let (graph, origin) = match &arguments.edge_list {
        Some(path) => {
            let edges = edge_list::read(path).with_context(|| path.display().to_string())?;
            (Graph::from_edges(&edges), path.display().to_string())
        }
        None => (Graph::power_law(&mut rng), "generated, with power-law degrees".into()),
    };
    println!("graph    {} nodes, {} edges ({origin})", graph.nodes, graph.neighbours.len());
    let features: Vec<f32> = (0..graph.nodes * FEATURES).map(|_| rng.f32() - 0.5).collect();

    let on_gpu = match Stream::new(Device::Cuda(0)) {
        Ok(gpu) => {
            println!("device   {}, with PTX from {}", gpu.device_name(), gatherix::ptx_compiler()?);
            Some(gather("GPU", &gpu, &graph, &features)?)
        }
        Err(error) if error.kind() == ErrorKind::NoGpu => {
            println!("device   CPU ({error})");
            None
        }
        Err(error) => return Err(error.into()),
    };
    let on_cpu = gather("CPU", &Stream::cpu(), &graph, &features)?;
    println!("checksum {:016x}", checksum(&on_cpu));

    let Some(on_gpu) = on_gpu else {
        println!("bits     not compared, as there is no GPU");
        return Ok(());
    };
    require_same_bits(&on_gpu, &on_cpu)?;
    println!("bits     GPU and CPU agree bit for bit");
    Ok(())
}

/// Prints the median time of a call and the wait for it, and returns the gathered rows.
fn gather(label: &str, stream: &Stream, graph: &Graph, features: &[f32]) -> Result<Vec<f32>> {
    let edges = graph.neighbours.len();
    let table = Tensor::from_slice(stream, features, &[graph.nodes, FEATURES])?;
    let index = Tensor::from_slice(stream, &graph.neighbours, &[edges])?;
    let mut out = Tensor::zeros(stream, &[edges, FEATURES])?;
    let mut time_once = || -> Result<f64> {
        let start = Instant::now();
        index_select_into(
            stream,
            &table,
            0,
            &index,
            &mut out,
            Workspace::none(),
            GatherOptions::new(),
        )?;
        stream.synchronize()?;
        Ok(start.elapsed().as_secs_f64())
    };
    // The first call loads a kernel, or faults the output's pages in.
    time_once()?;
    let seconds = median((0..TIMED_RUNS).map(|_| time_once()).collect::<Result<_>>()?);
    let bytes = edges * (2 * FEATURES * size_of::<f32>() + size_of::<i64>());
    println!(
        "{label}      {:.3} ms, {:.1} GB/s read and written ({FEATURES} f32 features an edge)",
        seconds * 1e3,
        bytes as f64 / seconds / 1e9
    );
    Ok(out.to_vec(stream)?)
}

/// Depends on every bit and its place, and on nothing about the machine.
fn checksum(values: &[f32]) -> u64 {
    values
        .iter()
        .fold(0, |sum, value| sum.wrapping_mul(1_000_003).wrapping_add(value.to_bits().into()))
}

fn require_same_bits(on_gpu: &[f32], on_cpu: &[f32]) -> Result<()> {
    for (at, (gpu, cpu)) in on_gpu.iter().zip(on_cpu).enumerate() {
        let (edge, feature) = (at / FEATURES, at % FEATURES);
        ensure!(
            gpu.to_bits() == cpu.to_bits(),
            "GPU and CPU disagree: feature {feature} of edge {edge} is {gpu} and {cpu}"
        );
    }
    Ok(())
}

#[test]
fn a_single_differing_bit_is_an_error() {
    let (zeros, mut one_negative) = ([0.0; 200], [0.0; 200]);
    one_negative[130] = -0.0;
    assert!(require_same_bits(&zeros, &zeros).is_ok());
    let error = require_same_bits(&one_negative, &zeros).unwrap_err();
    assert_eq!(error.to_string(), "GPU and CPU disagree: feature 2 of edge 1 is -0 and 0");
}
