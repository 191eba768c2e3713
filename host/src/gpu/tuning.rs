//! The numbers that were chosen by measurement. None of them changes a result.
//!
//! Times are µs for the workloads of `cargo xtask bench`, the gathers' on an H200 and the rest on
//! an H100, and compare only within one comment. A few more are compiled into the kernels, in their
//! `params`.

use gatherix_kernels::params::{BLOCK_THREADS, MAX_TILE_ENTRIES, max_tile_depth};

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

/// Where any order is allowed, rows up to this size are added with atomics, one for each element.
/// `add/scalar` takes 217 that way, and 643 sorted.
pub(super) const MAX_ATOMIC_ROW_BYTES: usize = 8;

/// Pairs in each thread of a sorting pass. `plan/16M`: 530 with 8, 519 with 10, 488 with 12, 517
/// with 14, 505 with 16; beyond 12 the registers allow only two blocks on a multiprocessor. An
/// index that would leave some without a tile takes 8: `plan/32K` then takes 22, and 24 with 16.
pub(super) fn sort_depth(len: usize, target: &Target) -> usize {
    let tiles = len as u64 / u64::from(12 * BLOCK_THREADS);
    if tiles < target.multiprocessors.into() { 8 } else { 12 }
}

/// The blocks of `sort_count` for `tiles` of work. Each adds its histograms to the totals, so it
/// should have several tiles: `plan/2M` takes 82 with 8 each, 84 with 4 and 87 with 2.6.
pub(super) fn count_blocks(tiles: u32, target: &Target) -> u32 {
    (tiles / 8).clamp(target.multiprocessors, 6 * target.multiprocessors).min(tiles)
}

/// The fewest and the most lanes in a block of `leaves`. `add-exact/small`: 23 with at least 256 or
/// 512, 25 with 1,024. `add-exact/zipf-f32`: 703 with at most 4,096, 679 with 8,192. `segment/one`:
/// 466 with 8,192, 446 with 16,384.
const LEAVES_TILE_LANES: [u64; 2] = [512, 16_384];

/// Between those, tiles shrink until each multiprocessor has this many, because their work is
/// uneven. `conv/scatter-add`: 91 with 4, 81 with 16.
const LEAVES_TILES_PER_MULTIPROCESSOR: u64 = 16;

/// Entries in a block of `leaves`, of `len` that each have `chunks` of `chunk_lanes`.
pub(super) fn tile_entries(len: u64, chunks: u64, chunk_lanes: u32, target: &Target) -> u16 {
    let tiles = LEAVES_TILES_PER_MULTIPROCESSOR * u64::from(target.multiprocessors);
    let [fewest, most] = LEAVES_TILE_LANES.map(|lanes| lanes / u64::from(chunk_lanes));
    (len.saturating_mul(chunks) / tiles).clamp(fewest, most).min(MAX_TILE_ENTRIES.into()) as u16
}

/// Whether `total_lanes` are so few that the longest leaf, not the traffic, decides the time.
/// Prefetching takes `add-exact/small` from 28 to 23, but `add-exact/zipf-f32` from 679 to 771.
pub(super) fn wants_prefetch(total_lanes: u64, target: &Target) -> bool {
    is_small(total_lanes / 4, target)
}

/// The blocks that share the joins, whose number only the GPU knows. From 2 to 8 on each
/// multiprocessor made no clear difference.
pub(super) fn join_blocks(target: &Target) -> u64 {
    4 * u64::from(target.multiprocessors)
}

/// The blocks that read a host table, unless the caller wants fewer. `host/400B`: 9,880 with 8,
/// 7,730 with 16, 5,740 with 33, 5,650 with 132 and 5,970 with 528.
pub(super) fn fetch_blocks(target: &Target) -> u64 {
    target.multiprocessors.into()
}

/// The blocks that then copy the repeated rows within the GPU's memory.
pub(super) fn repeat_blocks(target: &Target) -> u64 {
    RESIDENT_BLOCKS * u64::from(target.multiprocessors)
}

/// The blocks of `bin_rows`, each of which adds its counts to the bins'.
pub(super) fn bin_blocks(target: &Target) -> u64 {
    5 * u64::from(target.multiprocessors)
}
