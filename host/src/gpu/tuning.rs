//! The numbers that were chosen by measurement, each with its evidence. None changes a result.
//!
//! Times are µs for workloads of `cargo xtask bench` on an H100 or an H200, and compare only within
//! one comment. A few more numbers are compiled into the kernels, in their `params`.

use std::sync::LazyLock;

use gatherix_kernels::catalog::{
    Kernel, SORT_PASS_8_7, SORT_PASS_8_9, SORT_PASS_22_7, SORT_PASS_22_9,
};
use gatherix_kernels::params::{
    BLOCK_THREADS, LEAF, MAX_CHUNK_VECTORS, MAX_RELAY_BITS, MAX_WARP_NODES, NODE_ENTRIES,
    SDDMM_CHAINS, SortParams, WARP, Width, max_items_per_thread,
};

use crate::runtime::queue::Properties;

/// Whether each thread of a gather should look up the rows of its own `run_vectors`. A block is
/// spread over the index alone, so a short one would idle threads. Rows of three `f32` fall from 162
/// to 145, and in 1,024 slabs from 101 to 66; rows of three `f64` would rise from 180 to 200.
pub(super) fn wants_scalars(width: Width, run_vectors: u64, entries: u64, has_slabs: bool) -> bool {
    let most = if has_slabs || width.bytes() <= 4 { 3 } else { 1 };
    run_vectors <= most && entries * run_vectors >= BLOCK_THREADS.into()
}

/// The most blocks that a multiprocessor holds.
const RESIDENT_BLOCKS: u64 = 8;

/// So many blocks for each multiprocessor.
fn blocks(each: u64, device: &Properties) -> u64 {
    each * u64::from(device.multiprocessors)
}

/// The threads of `kernel` that the GPU holds at once. Its catalog line must say.
pub(super) fn resident_threads<P>(kernel: Kernel<P>, device: &Properties) -> u64 {
    blocks(kernel.untyped().entry().resident_blocks.into(), device) * u64::from(BLOCK_THREADS)
}

/// Whether the GPU could hold a thread for each of `vectors` at once.
pub(super) fn is_small(vectors: u64, device: &Properties) -> bool {
    vectors <= blocks(RESIDENT_BLOCKS, device) * u64::from(BLOCK_THREADS)
}

/// The vectors that each thread of a gather moves: few enough for 4 tiles on each multiprocessor.
/// `cat/64-small` takes 12.7 with 4 tiles, and 14.3 with 16.
pub(super) fn gather_items(width: Width, vectors: u64, device: &Properties) -> u32 {
    let spread = vectors / (blocks(4, device) * u64::from(BLOCK_THREADS));
    spread.clamp(1, max_items_per_thread(width.bytes()).into()) as u32
}

/// The slabs that a block takes, of `work` pairs of a slab and a chunk of the index.
/// `select/last-dim` takes 271 with at most 4, and 261 with 16.
pub(super) fn slabs_per_block(work: u64, device: &Properties) -> u32 {
    (work / blocks(RESIDENT_BLOCKS, device)).clamp(1, 16) as u32
}

/// Whether a block that reads `entries` scalars of a slab should fetch whole 128-byte lines.
/// `select/last-dim` falls from 284 to 263, but `select/scalar` would rise from 452 to 512.
pub(super) fn wants_whole_lines(slab_bytes: usize, entries: usize) -> bool {
    slab_bytes <= 64 * entries
}

/// Whether a block that reads `entries` scalars of a slab should copy it to shared memory.
/// `select/last-dim` falls from 322 to 281; 1,024 entries or fewer gain nothing.
pub(super) fn wants_slab_copies(slab_bytes: usize, entries: usize) -> bool {
    slab_bytes <= 32 * entries && entries >= 1024
}

/// Whether an output is stored with an evict-first hint, so that the table stays in L2.
/// `repeat/512B-zipf` falls from 529 to 507.
pub(super) fn outgrows_cache(bytes: usize, device: &Properties) -> bool {
    bytes as u64 > device.cache_bytes
}

/// The bands, fewer than the `rows`, in which a gather of `len` entries should take them, if any.
/// `repeat/512B` falls from 729 to 568 with bands of 8 MiB; narrower or distinct rows do not gain.
pub(super) fn bands(len: u64, rows: u64, row_bytes: u64, device: &Properties) -> Option<u64> {
    let (table_bytes, cache_bytes) = (rows.saturating_mul(row_bytes), device.cache_bytes);
    let pays = row_bytes >= 512 && len / 2 >= rows && table_bytes > cache_bytes;
    let count =
        table_bytes.div_ceil(cache_bytes / 6 + 1).min(row_bytes / 32).min(rows.saturating_sub(1));
    (pays && table_bytes <= count.saturating_mul(cache_bytes / 3)).then_some(count)
}

/// The rows that a block of `gather_bands` moves.
/// `repeat/512B` takes 647, 639 and 663 with 10, 36 and 108 KiB, and `repeat/4KiB` 568, 597 and
/// 668.
pub(super) fn band_share(row_bytes: u64) -> u64 {
    ((24 << 10) / row_bytes).max(1)
}

/// Whether `len` entries for `rows` should be added with atomics, where any order is allowed.
/// `add/scalar` falls from 477 to 178; wider or hotter rows queue up at the same addresses.
pub(super) fn wants_atomics(len: usize, rows: usize, row_bytes: usize) -> bool {
    row_bytes <= 32 && (rows >= 1 << 15 || len <= 1024 * rows.min(32))
}

/// Whether scratch sums cost less than reading the index twice. `add/scalar` falls from 221 to 178.
pub(super) fn wants_scratch_sums(len: usize, rows: usize, row_bytes: usize) -> bool {
    rows.saturating_mul(row_bytes) <= 2 * len
}

/// The kernel that sorts by digits of `bits`, and its items per thread.
/// `plan/16M` takes 450 with 12 and 408 with 22, which fill shared memory; `plan/32K` 21, or 18
/// with 8. Two passes of 10 bits took 371 where three of 7 took 336.
pub(super) fn sort_pass(len: usize, bits: u32, device: &Properties) -> (Kernel<SortParams>, usize) {
    let is_short = 2 * (len as u64 / u64::from(22 * BLOCK_THREADS)) < blocks(1, device);
    match (is_short, bits) {
        (true, ..=7) => (SORT_PASS_8_7.kernel(), 8),
        (true, _) => (SORT_PASS_8_9.kernel(), 8),
        (false, ..=7) => (SORT_PASS_22_7.kernel(), 22),
        (false, _) => (SORT_PASS_22_9.kernel(), 22),
    }
}

/// How many of its `tiles` ahead a sorting pass prefetches, unless they all start at about once.
/// `plan/16M` takes 415 without, 408 with one for each multiprocessor and 419 with two.
pub(super) fn sort_lookahead(tiles: u32, device: &Properties) -> u32 {
    if tiles > 4 * device.multiprocessors { device.multiprocessors } else { tiles }
}

/// The looks at an earlier tile's status before a thread counts that tile itself. Tests lower it,
/// as an idle GPU seldom gets there. `plan/2M` takes over ten times as long with 1.
pub(super) static SORT_PATIENCE: LazyLock<u32> = LazyLock::new(|| {
    let for_tests = std::env::var("GATHERIX_TEST_SORT_PATIENCE")
        .ok()
        .filter(|_| cfg!(feature = "unstable-queue"));
    for_tests.and_then(|looks| looks.parse().ok()).unwrap_or(1000).max(1)
});

/// The blocks of `sort_count`, each of which adds its histograms to the totals.
/// `plan/2M` takes 69 with 4 tiles each, and 71 with 2.
pub(super) fn count_blocks(tiles: u32, device: &Properties) -> u32 {
    (tiles / 4).clamp(device.multiprocessors, 4 * device.multiprocessors).min(tiles)
}

/// A row's vectors, cut evenly among blocks.
#[derive(Clone, Copy)]
pub(super) struct Chunks {
    pub(super) count: u64,
    pub(super) vectors: u64,
}

impl Chunks {
    pub(super) fn of(vectors: usize, most: u32) -> Self {
        let count = (vectors as u64).div_ceil(most.into());
        Self { count, vectors: (vectors as u64).div_ceil(count) }
    }
}

/// The chunks of a sum of `len` entries along an inner dimension, whose rows start `row_stride` bytes
/// apart, if it should take few at a time. The sectors that rows share then stay in the cache. An add
/// along the middle of `[1024, 2048, 3]` falls from 285 to 157, and along the last of `[4096, 8192]`
/// from 748 to 274; but with 32 entries it would rise from 98 to 159.
pub(super) fn narrow_chunks(
    len: u64,
    row_stride: u64,
    (vectors, vector_bytes): (usize, u64),
    device: &Properties,
) -> Option<Chunks> {
    let run_vectors = row_stride.div_ceil(vector_bytes);
    let cached = device.cache_bytes / 2 / (len * vector_bytes).max(1);
    let pays = len >= 1024 && (1..=4).contains(&run_vectors) && run_vectors < vectors as u64;
    pays.then(|| Chunks::of(vectors, cached.clamp(run_vectors, 8) as u32))
}

/// The fewest vectors in a block of `leaves`. `add-exact/small` takes 18.4, and 19 to 21 with more.
const MIN_TILE_VECTORS: u64 = 256;

/// The most. `segment/one` takes 446, and 466 with half as many.
const MAX_TILE_VECTORS: u64 = 16_384;

/// Tiles have uneven work, so there should be many. `conv/scatter-add` takes 81, and 91 with 4.
const TILES_PER_MULTIPROCESSOR: u64 = 16;

/// The entries in a tile that is prefetched whole. `conv/scatter-add`: 74 with 430, 68 with 290.
const PREFETCHED_TILE: u32 = 256;

/// The most tiles into which [`tile_len`] cuts `len` entries, whatever the rows.
pub(super) fn most_tiles(len: usize, device: &Properties) -> usize {
    let [shortest, longest] =
        [MIN_TILE_VECTORS, MAX_TILE_VECTORS].map(|it| it as usize / MAX_CHUNK_VECTORS as usize);
    let spread = blocks(2 * TILES_PER_MULTIPROCESSOR, device) as usize;
    spread.clamp(len / longest.min(PREFETCHED_TILE as usize), len / shortest) + 1
}

/// What a block of `leaves` takes of `len` entries, which are in at most `groups`.
pub(super) fn tile_len(len: u64, groups: u64, chunks: Chunks, device: &Properties) -> u32 {
    // Rounded so that no few blocks are left over for a wave of their own.
    let share = |each: u64| len.div_ceil((blocks(each, device) / chunks.count).max(1));
    // A shorter tile than this has fewer leaves than its threads could take.
    let full =
        (len / groups.max(1)).clamp(1, LEAF.into()) * (u64::from(BLOCK_THREADS) / chunks.vectors);
    let wanted = share(TILES_PER_MULTIPROCESSOR).max(full.min(share(2)));
    wanted.clamp(MIN_TILE_VECTORS / chunks.vectors, MAX_TILE_VECTORS / chunks.vectors) as u32
}

/// What `leaves` prefetches, with a plan.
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
    device: &Properties,
) -> Prefetching {
    // `add-exact/small` falls from 21.1 to 18.7, as its longest leaf decides the time.
    let is_short = is_small(len.saturating_mul(chunks.count * chunks.vectors) / 4, device);
    // `add-exact/zipf-f32` takes 615 with none, 612 with half and 701 with all; narrow rows lose
    // 6%.
    let leaf_len = if is_short { LEAF } else { LEAF / 2 * u32::from(chunks.vectors >= 16) };
    // `add-exact/unique-f16` falls from 439 to 408.
    let later_leaf = BLOCK_THREADS.div_ceil(chunks.vectors as u32);
    // `conv/scatter-add` falls from 81 to 70; more rows lose 5%, and narrower ones gain nothing.
    let fits = (65..=128).contains(&row_bytes) && len * 128 <= 3 * device.cache_bytes;
    Prefetching { leaf_len, later_leaf, whole_tile: fits.then_some(PREFETCHED_TILE) }
}

/// The elements of a row that a block of `join` takes.
pub(super) const JOIN_CHUNK_ELEMENTS: u32 = 64;

/// The slots in which a block of `join` looks for first-level nodes: enough for one wave of blocks.
/// `add-exact/zipf-f32` takes 625, and 633 with a third of those blocks.
pub(super) fn join_slots(slots: u64, chunks: Chunks, device: &Properties) -> u32 {
    let share = slots.saturating_mul(chunks.count).div_ceil(blocks(3, device));
    share.max(u64::from(BLOCK_THREADS) / chunks.vectors).clamp(1, BLOCK_THREADS.into()) as u32
}

/// The most blocks of a `join` after `sum_nodes`. Mostly they only learn that nothing is left.
pub(super) fn most_join_blocks(device: &Properties) -> u64 {
    blocks(3, device)
}

/// The blocks that read a host table, unless the caller wants fewer.
/// `host/400B` takes 7,730 with 16, 5,650 with 132 and 5,970 with 528; `host/400B-zipf` likes 264.
pub(super) fn fetch_blocks(device: &Properties) -> u64 {
    blocks(2, device)
}

/// The blocks that read many tables in host memory. More only crowd the translation of addresses:
/// the lookup of `tables_in_host.py` takes 17,600 with 8, 12,900 with 33 and 16,700 with 132.
pub(super) fn fetch_bags_blocks(device: &Properties) -> u64 {
    blocks(1, device).div_ceil(3)
}

/// The blocks of `bin_rows`, each of which adds its counts to the bins'.
pub(super) fn bin_blocks(device: &Properties) -> u64 {
    blocks(5, device)
}

/// Whether a thread of `sddmm` should have several vectors of a row in flight. The dot products of
/// `experts/top-8` fall from 622 to 366, but rows of 256 would lose 5%. Without vectors, rows of 602
/// fall from 163 to 86, and of 33 from 668 to 491.
pub(super) fn is_long_dot(elements: usize, has_vectors: bool) -> bool {
    elements > if has_vectors { 256 } else { SDDMM_CHAINS as usize }
}

/// Whether a graph's threads should each take several vectors of a row, and one edge at a time.
/// The gradient of `experts/top-8`'s rows falls from 1,016 to 546; `hubs` would rise from 920 to
/// 1,042.
pub(super) fn wants_wide_rows(vectors: usize, edges: usize, targets: usize) -> bool {
    (128..1 << 30).contains(&vectors) && edges <= 4 * targets
}

/// Whether a thread should take several elements of rows that have no vectors. Bags of 101 `f16`
/// fall from 205 to 131, their `spmm` from 588 to 257, and an add of 33 from 238 to 195. But bags of
/// 17 would rise from 42 to 68.
pub(super) fn wants_several_elements(row_bytes: usize) -> bool {
    (64..1 << 30).contains(&row_bytes)
}

/// Whether `sddmm` should take edges in their given order, which reads both rows of each but writes
/// adjacent results. 50 million edges with rows of 64 bytes fall from 5,270 to 3,371; 132 lose 9%.
pub(super) fn wants_given_order(row_bytes: usize) -> bool {
    row_bytes <= 64
}

/// The slices in which a launch takes the `vectors` of rows, so that a slice of those that are read
/// again, if any, stays in L2. `spmm/hubs-f32` takes 338, 289 and 268 with 512, 256 and 128 bytes.
/// Rows that are not aligned share sectors between slices: 101 `f32` take 385 whole, and 449 in four.
pub(super) fn slices(
    reread_rows: Option<usize>,
    vectors: usize,
    (vector_bytes, is_aligned): (usize, bool),
    device: &Properties,
) -> Chunks {
    // Wide rows write far more than they read: `experts/top-8` takes 2,220 with half, and 2,128 so.
    let room = device.cache_bytes / if vector_bytes > 16 { 5 } else { 2 };
    let fits = |bytes: usize| reread_rows.is_some_and(|rows| (rows * bytes) as u64 <= room);
    let (mut most, least) =
        (MAX_CHUNK_VECTORS, if is_aligned { 8 } else { 16 } * vector_bytes.max(16));
    while fits(least) && !fits(vectors.min(most as usize) * vector_bytes) {
        most /= 2;
    }
    Chunks::of(vectors, most)
}

/// How many turns ahead a subgroup asks for the rows of a leaf of many tables.
/// `tables/one-hot` takes 816, 746 and 778 with 0, 1 and 4.
pub(super) const TABLES_LOOKAHEAD: u32 = 1;

/// A sum by offsets, which `sum_nodes` could take.
pub(super) struct NodeWork {
    pub(super) len: u64,
    pub(super) groups: u64,
    /// In a row.
    pub(super) elements: usize,
    pub(super) element_bytes: usize,
    pub(super) has_vectors: bool,
    /// `None` for segments.
    pub(super) table_rows: Option<usize>,
}

impl NodeWork {
    /// If it should: the chunks of a row, and the first-level nodes that a warp takes of one.
    pub(super) fn shares(&self, resident_threads: u64) -> Option<(Chunks, u32)> {
        let &Self { len, groups, elements, element_bytes, has_vectors, table_rows } = self;
        let (resident, rounds) = (resident_threads / u64::from(WARP), groups.max(len / 256));
        // Several elements are read in turn, so their rows should stay in L1: 1,250 bags with rows of
        // 66 bytes would rise from 37 to 70 otherwise.
        let is_cached = table_rows
            .is_some_and(|rows| rows.saturating_mul(elements * element_bytes) <= 32 << 10);
        let vector = Width::WIDEST.bytes() as usize / element_bytes;
        // As many chunks as fit the GPU at once. 150 bags with rows of 12 bytes take 9.2 in three and
        // 11.3 whole, but 1,250 with 28 take 16.1 in seven and 11.9 in two.
        let spread = elements.div_ceil((resident / rounds).max(1) as usize).next_power_of_two();
        let each =
            if has_vectors { vector } else { spread.min(if is_cached { vector } else { 2 }) };
        let chunks = Chunks::of(elements, each as u32);
        let warps = rounds.saturating_mul(chunks.count);
        // 150 bags of 200 fall from 18 to 9, but 1,500 of 20 with 66 bytes would rise from 12 to 17.
        // Many vectors are better read side by side: 150 bags with 32 would rise from 11 to 14.
        let is_wide = has_vectors && chunks.count >= 16;
        if warps <= resident * if len >= 64 * groups && !is_wide { 2 } else { 1 } {
            return Some((chunks, 1));
        }
        // 80,000 bags of 200 with one element fall from 140 to 58, but bags of 50 would rise from 98
        // to 139, and bags of 100 with seven from 168 to 229.
        let least = if has_vectors || elements == 1 { 96 } else { is_cached.then_some(160)? };
        // Whole waves: 80,000 bags take 59 with 4 for each warp, and 57 with 10.
        let nodes = groups.max(len / u64::from(NODE_ENTRIES));
        let waves = nodes.div_ceil(resident * u64::from(MAX_WARP_NODES));
        (chunks.count == 1 && len >= least * groups)
            .then(|| (chunks, nodes.div_ceil(resident * waves) as u32))
    }
}

/// How many of the `threads` that share each of so many `sums` should look edges up. 50 million edges
/// of width 64 take 2,922, 2,080 and 1,974 with 1, 4 and 8; 200,000 of width 602 take 80, 64 and 72.
pub(super) fn sddmm_owners(sums: u64, threads: u64, device: &Properties) -> u64 {
    let waves = sums.saturating_mul(threads) / (blocks(5, device) * u64::from(BLOCK_THREADS));
    waves.clamp(1, threads.min(if waves < 256 { 4 } else { 8 }))
}

/// The threads that should share the `batches` of a softmax's entries, for each of a row's `vectors`.
/// They come in whole waves: `message/softmax` takes 445, and 506 with a few blocks more than one.
pub(super) fn softmax_threads(batches: u64, vectors: u64, resident_threads: u64) -> u64 {
    let waves = batches.saturating_mul(vectors).div_ceil(16 * resident_threads);
    (waves * resident_threads / vectors).clamp(1, batches)
}

/// The logarithm of the threads that should share each of the `vectors` of a graph's `leaves`, if
/// several should. 10,000 edges of width 1 fall from 17.8 to 9.7, but of 32 vectors rise from 8.4 to 14.3.
/// 50 million of width 4 and degree 50 fall from 1,070 to 619, though they rise from 205 to 260
/// where they stay within blocks of nodes.
pub(super) fn relay_bits(
    edges: u64,
    leaves: u64,
    vectors: usize,
    device: &Properties,
) -> Option<u32> {
    let fits = |bits: &u32| vectors <= 4 && is_small((leaves * vectors as u64) << bits, device);
    let has_long_leaves = vectors == 1 && edges >= 24 * leaves;
    (1..=MAX_RELAY_BITS).rev().find(fits).max(has_long_leaves.then_some(2))
}

/// The bands in which `sddmm` should move its `bytes` of results to their places, if they would
/// not stay in L2 beside `source_bytes`. `sddmm/hubs` falls from 393 to 358, and `sddmm/large` from
/// 1,924 to 1,749, 1,529 and 1,557 with one, two and three.
pub(super) fn unsorting_bands(bytes: u64, source_bytes: u64, device: &Properties) -> Option<u64> {
    let (cache_bytes, bands) = (device.cache_bytes, bytes.div_ceil(device.cache_bytes / 2));
    let pays = bytes > cache_bytes / 16 && bytes.saturating_add(source_bytes) > cache_bytes;
    (pays && bands <= 8).then_some(bands)
}

/// The most blocks that should each search a short index, in the place of its sort.
/// `add-exact/small` falls from 18.2 to 12.6, but 1,000 rows of 16 KiB gain nothing.
pub(super) const MAX_SHORT_SUM_BLOCKS: u64 = 2048;

/// Whether the result for so many `groups` is better cleared at once, and their `len` entries reduced
/// by a plan. 250,000 in 10 million fall from 178 to 116, but 30,000 in a million would rise from
/// 29 to 68.
pub(super) fn are_mostly_empty(groups: u64, len: u64, device: &Properties) -> bool {
    groups / 16 > len && !is_small(groups / 16, device)
}
