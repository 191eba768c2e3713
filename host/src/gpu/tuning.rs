//! The numbers that were chosen by measurement. None of them changes a result.
//!
//! Times are µs for the workloads of `cargo xtask bench`, on an H100 or an H200, and compare only
//! within one comment. A few more are compiled into the kernels, in their
//! `params`.

use gatherix_kernels::Kernel::{
    self, sort_pass_8_7, sort_pass_8_9, sort_pass_22_7, sort_pass_22_9,
};
use gatherix_kernels::params::{BLOCK_THREADS, LEAF, MAX_CHUNK_LANES, max_tile_depth};

use super::Target;
use super::fold::Chunks;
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

/// Whether the GPU could hold a thread for each of `total_lanes` at once.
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

/// Whether a block that reads `entries` scalars of a slab should copy it to shared memory.
/// `select/last-dim` falls from 322 to 281; with 1,024 entries or fewer nothing is gained.
pub(super) fn wants_slab_copies(slab_bytes: usize, entries: usize) -> bool {
    slab_bytes <= 32 * entries && entries >= 1024
}

/// Whether an output of `bytes` should be the first to leave the cache. `repeat/512B-zipf` falls
/// from 529 to 507. A smaller output is worth keeping there, for whoever reads it next.
pub(super) fn outgrows_cache(bytes: usize, target: &Target) -> bool {
    bytes as u64 > target.cache_bytes
}

/// The bands, fewer than the `rows`, in which a gather of `len` entries should take them, if any.
///
/// `repeat/512B` takes 729 with none, and 647, 592 and 568 with bands of 32, 16 and 8 MiB. Rows of
/// 256 bytes gain nothing, as each band reads the index again, and distinct rows lose 5%.
pub(super) fn bands(len: u64, rows: u64, row_bytes: u64, target: &Target) -> Option<u64> {
    let table_bytes = rows.saturating_mul(row_bytes);
    let pays = row_bytes >= 512 && len / 2 >= rows && table_bytes > target.cache_bytes;
    let count = table_bytes
        .div_ceil(target.cache_bytes / 6 + 1)
        .min(row_bytes / 32)
        .min(rows.saturating_sub(1));
    (pays && table_bytes <= count.saturating_mul(target.cache_bytes / 3)).then_some(count)
}

/// The rows that a block of `gather_bands` moves. `repeat/4KiB`: 568 with 10 KiB, 597 with 36 and
/// 668 with 108. `repeat/512B`: 647, 639 and 663.
pub(super) fn band_share(row_bytes: u64) -> u64 {
    ((24 << 10) / row_bytes).max(1)
}

/// Where any order is allowed, whether `len` entries for `rows` of `row_bytes` should be added with
/// atomics, one for each element. `add/scalar` takes 178 that way and 477 sorted. Wider rows, or
/// many entries for few rows, queue up at the same addresses.
pub(super) fn wants_atomics(len: usize, rows: usize, row_bytes: usize) -> bool {
    row_bytes <= 32 && (rows >= 1 << 15 || len <= 1024 * rows.min(32))
}

/// Whether a trial's sums cost less than reading the index once more. `add/scalar`: 178 against 221.
pub(super) fn wants_trial(len: usize, rows: usize, row_bytes: usize) -> bool {
    rows.saturating_mul(row_bytes) <= 2 * len
}

/// The kernel that sorts by digits of `bits`, and the pairs in each of its threads. A longer tile
/// writes longer stretches of each bin: `plan/16M` takes about 450 with 12, 416 with 20 and 408 with
/// 22, which fills shared memory. An index that would leave most multiprocessors without a tile
/// takes 8: `plan/32K` falls from 21 to 18.
pub(super) fn sort_pass(len: usize, bits: u32, target: &Target) -> (Kernel, usize) {
    let tiles = len as u64 / u64::from(22 * BLOCK_THREADS);
    let is_short = 2 * tiles < target.multiprocessors.into();
    match (is_short, bits) {
        (true, ..=7) => (sort_pass_8_7, 8),
        (true, _) => (sort_pass_8_9, 8),
        (false, ..=7) => (sort_pass_22_7, 22),
        (false, _) => (sort_pass_22_9, 22),
    }
}

/// How many of its `tiles` ahead a sorting pass asks for its input. `plan/16M`: 415 without, 408 with
/// one for each multiprocessor and 419 with two. Tiles that all start at about once gain nothing.
pub(super) fn sort_lookahead(tiles: u64, target: &Target) -> u64 {
    let multiprocessors = target.multiprocessors.into();
    if tiles > 4 * multiprocessors { multiprocessors } else { tiles }
}

/// The blocks of `sort_count` for `tiles` of work. Each adds its histograms to the totals, so it
/// should have several tiles: `plan/2M` takes 69 with 4 each, and 71 with 2.
pub(super) fn count_blocks(tiles: u32, target: &Target) -> u32 {
    (tiles / 4).clamp(target.multiprocessors, 4 * target.multiprocessors).min(tiles)
}

/// The fewest and the most lanes in a block of `leaves`. `add-exact/small`: 18.4 with at least 256,
/// 19 to 21 with 512 or 1,024. `add-exact/zipf-f32`: 703 with at most 4,096, 679 with 8,192.
/// `segment/one`: 466 with 8,192, 446 with 16,384.
const LEAVES_TILE_LANES: [u64; 2] = [256, 16_384];

/// Between those, tiles shrink until each multiprocessor has this many, because their work is
/// uneven. `conv/scatter-add`: 91 with 4, 81 with 16.
const LEAVES_TILES_PER_MULTIPROCESSOR: u64 = 16;

/// The most tiles into which [`tile_len`] cuts `len` entries, whatever the rows.
pub(super) fn most_tiles(len: usize, target: &Target) -> usize {
    let [shortest, longest] =
        LEAVES_TILE_LANES.map(|lanes| lanes as usize / MAX_CHUNK_LANES as usize);
    let spread = 2 * LEAVES_TILES_PER_MULTIPROCESSOR as usize * target.multiprocessors as usize;
    spread.clamp(len / longest.min(LINE_TILE as usize), len / shortest) + 1
}

/// What a block of `leaves` takes of `len` entries, which are in at most `groups`.
pub(super) fn tile_len(len: u64, groups: u64, chunks: Chunks, target: &Target) -> u32 {
    // Rounded so that no few blocks are left over for a wave of their own.
    let share = |blocks: u64| {
        len.div_ceil((blocks * u64::from(target.multiprocessors) / chunks.count).max(1))
    };
    let [fewest, most] = LEAVES_TILE_LANES.map(|lanes| lanes / chunks.lanes);
    // A shorter tile than this has fewer leaves than its threads could take.
    let full =
        (len / groups.max(1)).clamp(1, LEAF.into()) * (u64::from(BLOCK_THREADS) / chunks.lanes);
    share(LEAVES_TILES_PER_MULTIPROCESSOR).max(full.min(share(2))).clamp(fewest, most) as u32
}

/// What `leaves` asks for before it needs it, with a plan.
pub(super) struct Prefetching {
    /// All rows of a leaf that is no longer than this.
    pub(super) leaf_len: u32,
    /// The short leaf that is this far on in the list, unless 0.
    pub(super) later_leaf: u32,
    /// All rows of a tile, which is then no longer than this.
    pub(super) whole_tile: Option<u32>,
}

impl Prefetching {
    pub(super) const NONE: Self = Self { leaf_len: 0, later_leaf: 0, whole_tile: None };
}

pub(super) fn prefetching(
    len: u64,
    row_bytes: usize,
    chunks: Chunks,
    target: &Target,
) -> Prefetching {
    // With few lanes the longest leaf decides the time: `add-exact/small` falls from 21.1 to 18.7.
    // Otherwise `add-exact/zipf-f32` takes 615 with none, 612 up to 32 and 701 with all; rows under
    // 256 bytes lose up to 6%.
    let is_short = is_small(len.saturating_mul(chunks.count * chunks.lanes) / 4, target);
    let leaf_len = if is_short { LEAF } else { LEAF / 2 * u32::from(chunks.lanes >= 16) };
    // `add-exact/unique-f16` falls from 439 to 408, and `add-exact/tokens-bf16` from 218 to 211.
    let later_leaf = BLOCK_THREADS.div_ceil(chunks.lanes as u32);
    // `conv/scatter-add` falls from 81 to 70, and 2^20 random rows of 128 bytes from 133 to 126.
    // Four times as many of those would lose 5%, and narrower rows gain nothing.
    let is_a_line = (65..=128).contains(&row_bytes);
    let whole_tile = (is_a_line && len * 128 <= 3 * target.cache_bytes).then_some(LINE_TILE);
    Prefetching { leaf_len, later_leaf, whole_tile }
}

/// The entries in a tile that is asked for whole. `conv/scatter-add`: 74 with 430, 68 with 290.
const LINE_TILE: u32 = 256;

/// The elements of a row that a block of `join` takes.
pub(super) const JOIN_CHUNK_ELEMENTS: u32 = 64;

/// The slots in which a block of `join` looks for twigs: enough to make one wave of blocks.
/// `add-exact/zipf-f32` takes 625, and 633 with a third of those blocks.
pub(super) fn join_slots(slots: u64, chunks: Chunks, target: &Target) -> u32 {
    let share = slots.saturating_mul(chunks.count).div_ceil(3 * u64::from(target.multiprocessors));
    share.max(u64::from(BLOCK_THREADS) / chunks.lanes).clamp(1, BLOCK_THREADS.into()) as u32
}

/// The blocks that read a host table, unless the caller wants fewer. `host/400B`: 9,880 with 8,
/// 7,730 with 16, 5,740 with 33, 5,650 with 132 and 5,970 with 528. They also copy the repeated rows,
/// so on another bus `host/400B-zipf` takes 1,745 with 66, 1,680 with 132 and 1,667 with 264.
pub(super) fn fetch_blocks(target: &Target) -> u64 {
    2 * u64::from(target.multiprocessors)
}

/// The blocks of `bin_rows`, each of which adds its counts to the bins'.
pub(super) fn bin_blocks(target: &Target) -> u64 {
    5 * u64::from(target.multiprocessors)
}
