//! The numbers that were chosen by measurement. None of them changes a result.
//!
//! Times are µs on an H200, for the workloads of `cargo xtask bench`, and compare only within one
//! comment. Two more are compiled into the kernels: `max_tile_depth` and `scalars_depth`.

use gatherix_kernels::params::{BLOCK_THREADS, max_tile_depth};

use super::Target;
use super::lanes::Lane;

/// `gather_scalars` spreads a block over the index alone, so a shorter one would idle threads.
pub(super) const MIN_SCALAR_ENTRIES: usize = BLOCK_THREADS as usize;

/// A small gather takes shallower tiles, until each multiprocessor has this many.
/// `cat/64-small`: 12.6 with 1, 12.7 with 4, 13.1 with 8, 14.3 with 16.
const TILES_PER_MULTIPROCESSOR: u64 = 4;

/// `select/last-dim`: 271 with 4, 263 with 8, 261 with 16.
const MAX_SLABS_PER_BLOCK: u64 = 16;

/// The most blocks that a multiprocessor holds.
const RESIDENT_BLOCKS: u64 = 8;

/// Whether each of `total_lanes` can have a thread of its own, with all of them resident at once.
pub(super) fn is_small(total_lanes: u64, target: &Target) -> bool {
    total_lanes <= RESIDENT_BLOCKS * u64::from(target.multiprocessors * BLOCK_THREADS)
}

/// The lanes that each thread moves, of `total_lanes` in the launch.
pub(super) fn tile_depth(lane: Lane, total_lanes: u64, target: &Target) -> u32 {
    let tiles = TILES_PER_MULTIPROCESSOR * u64::from(target.multiprocessors);
    let spread = total_lanes / (tiles * u64::from(BLOCK_THREADS));
    spread.clamp(1, max_tile_depth(lane.bytes()).into()) as u32
}

/// The slabs that a block walks, of `work` pairs of a slab and a chunk of the index: fewer than the
/// most if that is what fills every multiprocessor.
pub(super) fn slabs_per_block(work: u64, target: &Target) -> u32 {
    let blocks = RESIDENT_BLOCKS * u64::from(target.multiprocessors);
    (work / blocks).clamp(1, MAX_SLABS_PER_BLOCK) as u32
}

/// Whether a block that reads `entries` scalars of a slab should fetch whole 128-byte lines. It
/// pays when most lines are wanted more than once: `select/last-dim` falls from 284 to 263.
/// Otherwise it wastes bandwidth: `select/scalar` would rise from 452 to 512.
pub(super) fn wants_whole_lines(slab_bytes: usize, entries: usize) -> bool {
    slab_bytes <= 64 * entries
}
