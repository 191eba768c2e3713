//! A 3x3x3 submanifold convolution on a point cloud, forward and backward, in two ways.
//!
//! ```sh
//! cargo run --release --features cuda --example sparse_convolution [POINTS.npy]
//! ```
//!
//! gatherix moves the rows, on the GPU if there is one. ndarray multiplies them on the CPU, where a
//! real network would call cuBLAS. Values are small whole numbers, so that every order is exact.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use fastrand::Rng;
use gatherix::{
    AddOptions, GatherOptions, IndexPlan, PlanOptions, Stream, Tensor, TensorView, Workspace,
    sparse_gather, sparse_gather_into, sparse_scatter_add,
};
use gatherix_inputs::{OFFSETS, Rulebook, generate_points, read_points};
use ndarray::{Array2, s};

const CHANNELS: usize = 8;

type Matrix = Array2<f32>;

struct Layer {
    rulebook: Rulebook,
    features: Matrix,
    weights: Vec<Matrix>,
    /// The gradient of the output.
    grad: Matrix,
}

#[derive(PartialEq)]
struct Results {
    output: Matrix,
    feature_grad: Matrix,
    weight_grads: Vec<Matrix>,
}

fn main() -> Result<()> {
    let mut rng = Rng::with_seed(0);
    let points = match std::env::args_os().nth(1) {
        Some(path) => read_points(path.as_ref())?,
        None => generate_points(&mut rng),
    };
    let rulebook = Rulebook::new(&points);
    let (voxels, pairs) = (rulebook.voxels.len(), rulebook.inputs.len());
    let mut draw = |rows| Matrix::from_shape_simple_fn((rows, CHANNELS), || rng.i8(-2..=2).into());
    let (features, grad) = (draw(voxels), draw(voxels));
    let layer =
        Layer { rulebook, features, weights: (0..OFFSETS).map(|_| draw(CHANNELS)).collect(), grad };

    let stream = Stream::gpu_or_cpu()?;
    println!(
        "{} points, {voxels} voxels, {pairs} pairs, on {}",
        points.len(),
        stream.device_name()
    );
    let expected = layer.voxel_by_voxel();
    ensure!(layer.offset_by_offset(&stream)? == expected, "offset by offset, the results differ");
    println!("offset by offset: the output and both gradients are right");
    ensure!(layer.with_one_plan(&stream)? == expected, "with one plan, the results differ");
    println!("with one plan:    the output and both gradients are right");
    Ok(())
}

impl Layer {
    /// As spconv does it: each offset's pairs stand at the front of two lists, padded with -1.
    fn offset_by_offset(&self, stream: &Stream) -> Result<Results> {
        let (rulebook, shape) = (&self.rulebook, self.features.shape());
        let (features, grad) = (upload(stream, &self.features)?, upload(stream, &self.grad)?);
        let zeros = || Tensor::zeros(stream, shape);
        let (mut buffer, mut output, mut feature_grad) = (zeros()?, zeros()?, zeros()?);
        let mut weight_grads = Vec::new();
        for (range, weights) in rulebook.ranges.iter().zip(&self.weights) {
            let padded = |list: &[i64]| {
                let mut list = list[range.clone()].to_vec();
                list.resize(shape[0], -1);
                Tensor::from_vec(stream, list, &shape[..1])
            };
            let (inputs, outputs) = (padded(&rulebook.inputs)?, padded(&rulebook.outputs)?);
            let count = Some(range.len());
            let mut gather = |from: &Tensor<f32>, index: &Tensor<i64>| {
                let (workspace, options) = (Workspace::none(), GatherOptions::new());
                sparse_gather_into(stream, from, index, count, &mut buffer, workspace, options)?;
                download(stream, buffer.view().narrow(0, 0, range.len())?)
            };
            let (rows, grad_rows) = (gather(&features, &inputs)?, gather(&grad, &outputs)?);

            // Within an offset no voxel occurs twice, which spares the sort.
            let unique = AddOptions::new().unique(true);
            let products = upload(stream, &rows.dot(weights))?;
            sparse_scatter_add(stream, &mut output, &outputs, &products, count, unique)?;
            let products = upload(stream, &grad_rows.dot(&weights.t()))?;
            sparse_scatter_add(stream, &mut feature_grad, &inputs, &products, count, unique)?;
            weight_grads.push(rows.t().dot(&grad_rows));
        }
        Results::download(stream, &output, &feature_grad, weight_grads)
    }

    /// One gather and one scatter each way. An offset's inputs are the opposite offset's outputs,
    /// so a single plan serves all four, and every other layer on these voxels.
    fn with_one_plan(&self, stream: &Stream) -> Result<Results> {
        let Rulebook { voxels, outputs, ranges, .. } = &self.rulebook;
        let index = Tensor::from_slice(stream, outputs, &[outputs.len()])?;
        let plan = IndexPlan::new(stream, &index, voxels.len(), PlanOptions::new())?;
        let gather = |from: &Matrix| {
            let from = upload(stream, from)?;
            download(
                stream,
                sparse_gather(stream, &from, &plan, None, GatherOptions::new())?.view(),
            )
        };
        let (rows, grad_rows) = (gather(&self.features)?, gather(&self.grad)?);

        let (mut forward, mut backward) = (Matrix::zeros(rows.dim()), Matrix::zeros(rows.dim()));
        let mut weight_grads = Vec::new();
        for (offset, weights) in self.weights.iter().enumerate() {
            let own = s![ranges[offset].clone(), ..];
            let opposite = s![ranges[OFFSETS - 1 - offset].clone(), ..];
            forward.slice_mut(own).assign(&rows.slice(opposite).dot(weights));
            backward.slice_mut(opposite).assign(&grad_rows.slice(own).dot(&weights.t()));
            weight_grads.push(rows.slice(opposite).t().dot(&grad_rows.slice(own)));
        }

        let scatter = |products: &Matrix| -> Result<Tensor<f32>> {
            let mut sums = Tensor::zeros(stream, self.features.shape())?;
            let products = upload(stream, products)?;
            sparse_scatter_add(stream, &mut sums, &plan, &products, None, AddOptions::new())?;
            Ok(sums)
        };
        Results::download(stream, &scatter(&forward)?, &scatter(&backward)?, weight_grads)
    }

    /// The definition, with neither gatherix nor the rulebook's pairs.
    fn voxel_by_voxel(&self) -> Results {
        let numbers: HashMap<[i64; 3], usize> =
            self.rulebook.voxels.iter().copied().zip(0..).collect();
        let zeros = Matrix::zeros(self.features.dim());
        let weight_grads = vec![Matrix::zeros((CHANNELS, CHANNELS)); OFFSETS];
        let mut results = Results { output: zeros.clone(), feature_grad: zeros, weight_grads };
        for (&[x, y, z], &to) in &numbers {
            for (offset, weights) in self.weights.iter().enumerate() {
                let [dx, dy, dz] = Rulebook::step(offset);
                let Some(&from) = numbers.get(&[x + dx, y + dy, z + dz]) else { continue };
                for ((i, o), weight) in weights.indexed_iter() {
                    let (feature, grad) = (self.features[[from, i]], self.grad[[to, o]]);
                    results.output[[to, o]] += feature * weight;
                    results.feature_grad[[from, i]] += grad * weight;
                    results.weight_grads[offset][[i, o]] += feature * grad;
                }
            }
        }
        results
    }
}

impl Results {
    fn download(
        stream: &Stream,
        output: &Tensor<f32>,
        feature_grad: &Tensor<f32>,
        weight_grads: Vec<Matrix>,
    ) -> Result<Self> {
        let output = download(stream, output.view())?;
        Ok(Self { output, feature_grad: download(stream, feature_grad.view())?, weight_grads })
    }
}

fn upload(stream: &Stream, matrix: &Matrix) -> Result<Tensor<f32>> {
    Ok(Tensor::from_vec(stream, matrix.iter().copied().collect(), matrix.shape())?)
}

fn download(stream: &Stream, rows: TensorView<f32>) -> Result<Matrix> {
    Ok(Matrix::from_shape_vec((rows.shape()[0], CHANNELS), rows.to_vec(stream)?)?)
}
