//! The numbers that were chosen by measurement. None of them changes a result.

use gatherix_kernels::params::{BLOCK_THREADS, max_tile_depth};

use super::Target;
use super::lanes::Lane;

pub(super) const MIN_SCALAR_ENTRIES: usize = BLOCK_THREADS as usize;

/// The lanes that each thread moves, of `total_lanes` in the launch.
pub(super) fn tile_depth(lane: Lane, total_lanes: u64, target: &Target) -> u32 {
    let blocks = 4 * u64::from(target.multiprocessors);
    let spread = total_lanes / (blocks * u64::from(BLOCK_THREADS));
    spread.clamp(1, max_tile_depth(lane.bytes()).into()) as u32
}

/// The slabs that a block walks, of `work` pairs of a slab and a chunk of the index.
pub(super) fn slabs_per_block(work: u64, target: &Target) -> u64 {
    (work / (8 * u64::from(target.multiprocessors))).clamp(1, 8)
}
