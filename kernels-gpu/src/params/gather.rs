//! Parameters of the gather kernels.
//!
//! A *run* is a stretch of vectors that is contiguous in both table and output, typically a row. A
//! *tile* is one block's share of the output's vectors.

use core::mem::offset_of;

use bytemuck::{Pod, Zeroable};

use super::{
    BLOCK_THREADS, Divisor, EdgeTransform, IndexKind, IndexList, List, Lookup, MAX_PARAMS_BYTES,
    Operands, PlanAddresses, Policy, Reporter, SmallDivisor, have_operands,
};

/// The most vectors that a thread moves. Narrow ones need more loads to keep as many bytes in
/// flight: `select/odd-66B` takes 371 µs with 8 and 271 with 16, and `select/reddit-2408B` 402 with
/// 2 and 339 with 6. `padded/256B`, in 16-byte vectors, takes 488 with 2 and 457 with 3.
#[inline(always)]
pub const fn max_items_per_thread(vector_bytes: u32) -> u32 {
    match vector_bytes {
        16 => 3,
        8 => 6,
        _ => 16,
    }
}

/// The vectors of a slab that each thread of `gather_scalars` moves.
#[inline(always)]
pub const fn scalars_items(vector_bytes: u32) -> usize {
    match vector_bytes {
        16 | 8 => 4,
        _ => 8,
    }
}

/// The number of index entries that each thread of `gather_slabs` holds.
pub const SLABS_ITEMS: usize = 16;

/// The largest slab that `gather_slabs` takes.
pub const MAX_SLAB_BYTES: u32 = 32 << 10;

/// A vector's worth of the fill value, repeated to 16 bytes.
pub type FillPattern = [u32; 4];

/// The most axes that runs are laid out along: every dimension of a tensor, and one added.
pub const MAX_AXES: usize = 9;

/// One dimension of the grid of runs.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Axis {
    /// Its length.
    pub extent: Divisor,
    /// A step along it in the table; 0 for the indexed axis.
    pub table_stride: i64,
    /// A step along it in the output.
    pub out_stride: i64,
}

/// Parameters of `gather_rows`, which serves any shape and strides.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct RowsParams {
    /// Vectors in the whole output.
    pub total_vectors: u64,
    /// Vectors in a run.
    pub run_vectors: Divisor,
    /// [`SmallDivisor::saturating`] of the vectors in a run.
    pub span: SmallDivisor,
    /// At most [`max_items_per_thread`] and at most the vectors in a run.
    pub items_per_thread: u16,
    /// 1 if the output cannot stay in the L2 cache, else 0.
    pub outgrows_cache: u16,
    /// How many of `inner_axes` are in use.
    pub inner_rank: u16,
    /// The axis whose coordinate is a position in the index; `inner_rank` for the outermost.
    pub indexed_axis: u16,
    /// The table's first element.
    pub table: u64,
    /// From one table row to the next.
    pub row_stride: i64,
    /// The output's first element.
    pub out: u64,
    /// A step along the outermost axis in the table; 0 if that is the indexed one.
    pub outer_table_stride: i64,
    /// A step along the outermost axis in the output.
    pub outer_out_stride: i64,
    /// Written where the lookup yields no row.
    pub fill: FillPattern,
    /// Finds the rows.
    pub lookup: Lookup,
    /// The other axes, innermost first. A plain selection of rows has none.
    pub inner_axes: [Axis; MAX_AXES - 1],
    /// Where a bad index goes.
    pub reporter: Reporter,
}

impl List<Axis> for RowsParams {
    const OFFSET: usize = offset_of!(Self, inner_axes);
}

/// Parameters of `gather_scalars` and `gather_slabs`: `out[slab, j] = table[slab, index[j]]`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ScalarsParams {
    /// The number of blocks that it takes to hold the index once.
    pub chunks: Divisor,
    /// Finds the rows.
    pub index: IndexList,
    /// The table's first element.
    pub table: u64,
    /// From one table row to the next.
    pub row_stride: i64,
    /// The output's first element.
    pub out: u64,
    /// From one vector of the output to the next, within a row and between rows.
    pub out_stride: i64,
    /// The vectors in a row. `gather_slabs` takes only 1.
    pub run_vectors: SmallDivisor,
    /// The number of slabs.
    pub slabs: u64,
    /// How many of them a block walks with its share of the index.
    pub slabs_per_block: u32,
    /// 1 if a load that misses should fetch its whole cache line, else 0.
    pub whole_lines: u32,
    /// From one slab of the table to the next.
    pub slab_table_stride: i64,
    /// From one slab of the output to the next.
    pub slab_out_stride: i64,
    /// Written where the lookup yields no row.
    pub fill: FillPattern,
    /// Where a bad index goes.
    pub reporter: Reporter,
}

/// `out[j] = table[index[j]]`, where each row is one run.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Selection {
    /// Finds the rows.
    pub index: IndexList,
    /// The table's first element.
    pub table: u64,
    /// From one table row to the next.
    pub row_stride: i64,
    /// The output's first element.
    pub out: u64,
    /// From one output row to the next.
    pub out_stride: i64,
    /// Written where the lookup yields no row.
    pub fill: FillPattern,
    /// Where a bad index goes.
    pub reporter: Reporter,
}

/// The most index entries that each thread of `gather_bands` reads.
pub const BANDS_ITEMS: usize = 4;

/// The most index entries that each block of `gather_bands` reads.
pub const MAX_STRETCH: u32 = BANDS_ITEMS as u32 * BLOCK_THREADS;

/// Parameters of `gather_bands`, which has a block for each band and each stretch of the index.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct BandsParams {
    /// The number of stretches.
    pub stretches: Divisor,
    /// Entries in each but the last: `share` for each band, and at most [`MAX_STRETCH`].
    pub stretch_len: u64,
    /// The entries that a block moves, on average.
    pub share: u32,
    /// A row, times this and over 2^32, is its band.
    pub band_factor: u32,
    /// Vectors in a row, which are no fewer than a thread moves.
    pub run_vectors: Divisor,
    /// [`SmallDivisor::saturating`] of those.
    pub span: SmallDivisor,
    /// What is moved where.
    pub rows: Selection,
}

/// The most sources in one launch of `gather_cat`.
pub const MAX_CAT_SOURCES: usize = 64;

/// One table of `gather_cat`, with contiguous rows and a contiguous output. Four fields have 32
/// bits so that [`MAX_CAT_SOURCES`] of these fit in [`MAX_PARAMS_BYTES`].
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CatSource {
    /// The table's first element.
    pub table: u64,
    /// From one table row to the next.
    pub row_stride: i64,
    /// The number of table rows.
    pub rows: u64,
    /// Where this source's share of the output starts.
    pub out: u64,
    /// The first index entry.
    pub index: u64,
    /// From one index entry to the next.
    pub index_stride: i32,
    /// The type of the entries.
    pub index_kind: IndexKind,
    /// The number of entries.
    pub entries: u32,
    /// Vectors in a row. With 0 the entries are only checked, one in each thread.
    pub run_vectors: u32,
}

/// Parameters of `gather_cat`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CatParams {
    /// How many of `sources` are in use; at least 1.
    pub count: u32,
    /// At most [`max_items_per_thread`]. A source with fewer vectors in a row uses that number.
    pub items_per_thread: u32,
    /// Written where the lookup yields no row.
    pub fill: FillPattern,
    /// Every source's policy.
    pub policy: Policy,
    /// Aligns `sources`.
    pub padding: u32,
    /// The first block of each source, not decreasing.
    pub first_tiles: [u32; MAX_CAT_SOURCES],
    /// The tables, in the order of the call.
    pub sources: [CatSource; MAX_CAT_SOURCES],
    /// Where a bad index goes.
    pub reporter: Reporter,
}

impl List<u32> for CatParams {
    const OFFSET: usize = offset_of!(Self, first_tiles);
}

impl List<CatSource> for CatParams {
    const OFFSET: usize = offset_of!(Self, sources);
}

const _: () = assert!(size_of::<CatParams>() <= MAX_PARAMS_BYTES);

/// The 16-byte words that each thread of `fetch_rows` has in flight.
pub const FETCH_ITEMS: usize = 4;

/// The threads of `fetch_rows` before the one with slot 0. Rows that would end with a warp then end
/// within one, and the line that two neighbours share is one request: `host/400B` gains 2 to 3%.
pub const FETCH_LEAD: u64 = 16;

/// Parameters of `fetch_rows`: `out[position(j)] = table[key(j)]` for each sorted entry `j`.
///
/// A run is read as the aligned 16-byte words that it touches. Each run has as many *slots* as
/// there can be such words from the start of its first window to the end of its last.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct FetchParams {
    /// Slots in all runs.
    pub total_slots: u64,
    /// Slots in a run.
    pub run_slots: Divisor,
    /// Bytes in a run.
    pub run_bytes: u64,
    /// Bytes in a window: a power of two from 16 to a cache line.
    pub window: u64,
    /// The size of the stores, to which every run is aligned on both sides.
    pub vector_bytes: u32,
    /// 1 to write zeros for the entries that have no key, 0 to leave them.
    pub zero_rowless: u32,
    /// The number of blocks.
    pub blocks: u32,
    /// How many of `axes` are in use.
    pub rank: u32,
    /// 1 for the launch that moves the leaders, 0 for the one that moves all other entries.
    pub is_early: u64,
    /// The plan.
    pub plan: PlanAddresses,
    /// See [`PlanParams::leaders`](super::PlanParams::leaders).
    pub leaders: u64,
    /// A `u32` that is 0 if there is no leader.
    pub any_leader: u64,
    /// The table's first element.
    pub table: u64,
    /// From one table row to the next.
    pub row_stride: i64,
    /// The table's lowest byte, and the one past its highest. Nothing beyond them is read.
    pub span: [u64; 2],
    /// The output's first element.
    pub out: u64,
    /// From one output row to the next.
    pub out_stride: i64,
    /// The axes within a row, innermost first.
    pub axes: [Axis; MAX_AXES - 1],
}

impl List<Axis> for FetchParams {
    const OFFSET: usize = offset_of!(Self, axes);
}

/// Parameters of `gather_scaled`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ScaledGatherParams {
    /// The source is the table, and the target has a row for each entry.
    pub operands: Operands,
    /// Finds the rows.
    pub lookup: Lookup,
    /// The step in the scale from one entry to the next.
    pub scale_entry_stride: i64,
    /// 1 to store accumulators, 0 to round to the element type.
    pub keeps_accumulators: u64,
    /// What is done to a row before it is scaled.
    pub transform: EdgeTransform,
    /// Unless 0, a `Status` that makes every result zero if it is bad.
    pub status: u64,
    /// Where a bad index goes.
    pub reporter: Reporter,
}

have_operands!(ScaledGatherParams);
