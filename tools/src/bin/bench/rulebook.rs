//! The rulebook of a 3x3x3 submanifold convolution on a point cloud.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

pub type Point = [f32; 3];

const VOXEL_METRES: f32 = 0.1;

pub fn read_points(path: &Path) -> Result<Vec<Point>> {
    let read = || {
        let bytes = std::fs::read(path)?;
        let file = npyz::NpyFile::new(bytes.as_slice())?;
        let (shape, order) = (file.shape().to_vec(), file.order());
        ensure!(matches!(shape[..], [rows, 3] if rows > 0), "its shape is {shape:?}, not [n, 3]");
        let (values, count) = (file.into_vec::<f32>()?, shape[0] as usize);
        ensure!(values.iter().all(|value| value.is_finite()), "a coordinate is not finite");
        Ok(match order {
            npyz::Order::C => values.as_chunks().0.to_vec(),
            npyz::Order::Fortran => {
                (0..count).map(|at| [0, 1, 2].map(|axis| values[axis * count + at])).collect()
            }
        })
    };
    read().with_context(|| format!("cannot read points from {}", path.display()))
}

/// Rolling ground, 40 metres square.
pub fn generate_points(rng: &mut Rng) -> Vec<Point> {
    let point = |_| {
        let (x, y) = (40.0 * rng.f32(), 40.0 * rng.f32());
        [x, y, (x / 3.0).sin() * (y / 5.0).cos()]
    };
    (0..200_000).map(point).collect()
}

/// For each offset in turn, the pairs of occupied voxels that lie so to one another.
#[derive(Debug, PartialEq)]
pub struct Rulebook {
    pub voxels: usize,
    pub inputs: Vec<i64>,
    pub outputs: Vec<i64>,
}

impl Rulebook {
    pub fn new(points: &[Point]) -> Self {
        let lowest =
            [0, 1, 2].map(|axis| points.iter().map(|point| point[axis]).fold(f32::MAX, f32::min));
        let voxel = |point: &Point| {
            [0, 1, 2].map(|axis| i64::from(((point[axis] - lowest[axis]) / VOXEL_METRES) as i32))
        };
        let mut voxels: Vec<[i64; 3]> = points.iter().map(voxel).collect();
        voxels.sort_unstable();
        voxels.dedup();

        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for offset in 0..27 {
            let (dx, dy, dz) = (offset / 9 - 1, offset / 3 % 3 - 1, offset % 3 - 1);
            for (output, [x, y, z]) in (0..).zip(&voxels) {
                if let Ok(input) = voxels.binary_search(&[x + dx, y + dy, z + dz]) {
                    inputs.push(input as i64);
                    outputs.push(output);
                }
            }
        }
        Self { voxels: voxels.len(), inputs, outputs }
    }
}

#[test]
fn two_neighbours_and_a_stray() {
    let points = [[0.0; 3], [0.01, 0.0, 0.0], [0.0, 0.0, 0.15], [5.0, 0.0, 0.0]];
    assert_eq!(
        Rulebook::new(&points),
        Rulebook { voxels: 3, inputs: vec![0, 0, 1, 2, 1], outputs: vec![1, 0, 1, 2, 0] }
    );
}
