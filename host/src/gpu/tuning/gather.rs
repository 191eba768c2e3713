//! Gathers.

use gatherix_kernels::params::{BLOCK_THREADS, Width, max_items_per_thread};

use super::{RESIDENT_BLOCKS, blocks};
use crate::runtime::queue::Properties;

/// Whether each thread of a gather should look up the rows of its own `run_vectors`. A block is
/// spread over the index alone, so a short one would idle threads. Rows of three `f32` fall from 162
/// to 145, and in 1,024 slabs from 101 to 66; rows of three `f64` would rise from 180 to 200.
pub(crate) fn wants_scalars(width: Width, run_vectors: u64, entries: u64, has_slabs: bool) -> bool {
    let most = if has_slabs || width.bytes() <= 4 { 3 } else { 1 };
    run_vectors <= most && entries * run_vectors >= BLOCK_THREADS.into()
}

/// The vectors that each thread of a gather moves: few enough for 4 tiles on each multiprocessor.
/// `cat/64-small` takes 12.7 with 4 tiles, and 14.3 with 16.
pub(crate) fn gather_items(width: Width, vectors: u64, device: &Properties) -> u32 {
    let spread = vectors / (blocks(4, device) * u64::from(BLOCK_THREADS));
    spread.clamp(1, max_items_per_thread(width.bytes()).into()) as u32
}

/// The slabs that a block takes, of `work` pairs of a slab and a chunk of the index.
/// `select/last-dim` takes 271 with at most 4, and 261 with 16.
pub(crate) fn slabs_per_block(work: u64, device: &Properties) -> u32 {
    (work / blocks(RESIDENT_BLOCKS, device)).clamp(1, 16) as u32
}

/// Whether a block that reads `entries` scalars of a slab should fetch whole 128-byte lines.
/// `select/last-dim` falls from 284 to 263, but `select/scalar` would rise from 452 to 512.
pub(crate) fn wants_whole_lines(slab_bytes: usize, entries: usize) -> bool {
    slab_bytes <= 64 * entries
}

/// Whether a block that reads `entries` scalars of a slab should copy it to shared memory.
/// `select/last-dim` falls from 322 to 281; 1,024 entries or fewer gain nothing.
pub(crate) fn wants_slab_copies(slab_bytes: usize, entries: usize) -> bool {
    slab_bytes <= 32 * entries && entries >= 1024
}

/// The bands, fewer than the `rows`, in which a gather of `len` entries should take them, if any.
/// `repeat/512B` falls from 729 to 568 with bands of 8 MiB; narrower or distinct rows do not gain.
pub(crate) fn bands(len: u64, rows: u64, row_bytes: u64, device: &Properties) -> Option<u64> {
    let (table_bytes, cache_bytes) = (rows.saturating_mul(row_bytes), device.cache_bytes);
    let pays = row_bytes >= 512 && len / 2 >= rows && table_bytes > cache_bytes;
    let count =
        table_bytes.div_ceil(cache_bytes / 6 + 1).min(row_bytes / 32).min(rows.saturating_sub(1));
    (pays && table_bytes <= count.saturating_mul(cache_bytes / 3)).then_some(count)
}

/// The rows that a block of `gather_bands` moves.
/// `repeat/512B` takes 647, 639 and 663 with 10, 36 and 108 KiB, and `repeat/4KiB` 568, 597 and
/// 668.
pub(crate) fn band_share(row_bytes: u64) -> u64 {
    ((24 << 10) / row_bytes).max(1)
}

/// The blocks that read a host table, unless the caller wants fewer.
/// `host/400B` takes 7,730 with 16, 5,650 with 132 and 5,970 with 528; `host/400B-zipf` likes 264.
pub(crate) fn fetch_blocks(device: &Properties) -> u64 {
    blocks(2, device)
}

/// The blocks that read many tables in host memory. More only crowd the translation of addresses:
/// the lookup of `tables_in_host.py` takes 17,600 with 8, 12,900 with 33 and 16,700 with 132.
pub(crate) fn fetch_bags_blocks(device: &Properties) -> u64 {
    blocks(1, device).div_ceil(3)
}
