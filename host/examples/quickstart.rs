//! Picks rows of a table, on the GPU if there is one.

use gatherix::{GatherOptions, Stream, Tensor, index_select};

fn main() -> gatherix::Result<()> {
    let stream = Stream::gpu_or_cpu()?;
    let table = Tensor::from_vec(&stream, vec![1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], &[3, 2])?;
    let index = Tensor::from_vec(&stream, vec![2i64, 0], &[2])?;
    let rows = index_select(&stream, &table, 0, &index, GatherOptions::new())?;
    assert_eq!(rows.to_vec(&stream)?, [5.0, 6.0, 1.0, 2.0]);

    println!("gathered {:?} on {}", rows.shape(), stream.device_name());
    Ok(())
}
