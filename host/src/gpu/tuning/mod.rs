//! The numbers that were chosen by measurement, each with its evidence. None changes a result.
//!
//! Times are µs for workloads of `cargo xtask bench` on an H100 or an H200, and compare only within
//! one comment. A few more numbers are compiled into the kernels, in their `params`.

mod gather;
mod graph;
mod reduce;
mod sort;

use gatherix_kernels::catalog::Kernel;
use gatherix_kernels::params::BLOCK_THREADS;

pub(super) use gather::*;
pub(super) use graph::*;
pub(super) use reduce::*;
pub(super) use sort::*;

use crate::runtime::queue::Properties;

/// The most blocks that a multiprocessor holds.
const RESIDENT_BLOCKS: u64 = 8;

/// So many blocks for each multiprocessor.
fn blocks(each: u64, device: &Properties) -> u64 {
    each * u64::from(device.multiprocessors)
}

/// The threads of `kernel` that the GPU holds at once. Its catalog line must say.
pub(crate) fn resident_threads<P>(kernel: Kernel<P>, device: &Properties) -> u64 {
    blocks(kernel.untyped().entry().resident_blocks.into(), device) * u64::from(BLOCK_THREADS)
}

/// Whether the GPU could hold a thread for each of `vectors` at once.
pub(crate) fn is_small(vectors: u64, device: &Properties) -> bool {
    vectors <= blocks(RESIDENT_BLOCKS, device) * u64::from(BLOCK_THREADS)
}

/// Whether an output is stored with an evict-first hint, so that the table stays in L2.
/// `repeat/512B-zipf` falls from 529 to 507.
pub(crate) fn outgrows_cache(bytes: usize, device: &Properties) -> bool {
    bytes as u64 > device.cache_bytes
}

/// A row's vectors, cut evenly among blocks.
#[derive(Clone, Copy)]
pub(crate) struct Chunks {
    pub(crate) count: u64,
    pub(crate) vectors: u64,
}

impl Chunks {
    pub(crate) fn of(vectors: usize, most: u32) -> Self {
        let count = (vectors as u64).div_ceil(most.into());
        Self { count, vectors: (vectors as u64).div_ceil(count) }
    }
}
