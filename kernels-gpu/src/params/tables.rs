//! Parameters of the kernels that look up and train many tables in one call.
//!
//! A call has a *bag* for each table and *sample*, table by table. Its *pooled* matrix, the result
//! or that result's gradient, has a row for each sample, with the tables' columns side by side.

use bytemuck::{Pod, Zeroable};

use super::{
    Divisor, IndexList, List, MAX_PARAMS_BYTES, OffsetList, PlanAddresses, ReduceParams, Reporter,
};

/// The most entries that a block sums. `tables/pooled` takes 999 µs with 512, and 992 with 384.
pub const TABLES_TILE: u32 = 384;

/// Where the elements of a matrix are.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Matrix {
    /// The first.
    pub address: u64,
    /// From one row to the next.
    pub stride: i64,
    /// From one column to the next.
    pub column_stride: i64,
    /// Aligns the next one.
    pub padding: u64,
}

/// A table's size, and its place among the others.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
#[allow(missing_docs)]
pub struct TableShape {
    pub rows: u32,
    pub width: u32,
    /// The rows of the tables before it, or `NO_ROW` if a sort by row is to skip its entries.
    pub first_key: u32,
    /// In the pooled matrix.
    pub first_column: u32,
}

/// One item of the list of tables, which lies in global memory because it may be long.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
#[allow(missing_docs)]
pub struct TableEntry {
    pub shape: TableShape,
    /// The table, and then as much of an optimizer's state as there is.
    pub arrays: [Matrix; 3],
}

/// The most words that one launch of `upload` writes.
pub const UPLOAD_WORDS: usize = MAX_PARAMS_BYTES / 8 - 2;

/// Parameters of `upload`. Unlike a copy from the host, a launch can be captured in a graph.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct UploadParams {
    /// Where the words go.
    pub to: u64,
    /// Their number.
    pub len: u64,
    /// The words.
    pub words: [u64; UPLOAD_WORDS],
}

impl List<u64> for UploadParams {
    const OFFSET: usize = core::mem::offset_of!(Self, words);
}

/// Parameters of `list_bags`, which checks one lookup, and gives each entry a key and a source.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ListBagsParams {
    /// The bags' ends.
    pub offsets: OffsetList,
    /// Its `size` is unused.
    pub index: IndexList,
    /// The list of tables.
    pub tables: u64,
    /// The lookup's samples, or 1 if it has none.
    pub batch: Divisor,
    /// The number of tables.
    pub table_count: u32,
    /// The samples of the lookups before this one.
    pub first_sample: u32,
    /// With 0, an entry's key is its bag, and its source its row, or else a number that is none.
    /// With 1, the key is its row among those of all tables, and the source
    /// `sample * table_count + table`.
    pub by_row: u32,
    /// The number of blocks in the launch.
    pub blocks: u32,
    /// What is written. The status starts out as zeros. A part whose address is 0 is left out.
    pub plan: PlanAddresses,
    /// A `u32` for each entry.
    pub sources: u64,
    /// Unless 0, a `u32` for each source by row, which goes from 0 to the size of that bag.
    pub counts: u64,
    /// Where a bad entry goes.
    pub reporter: Reporter,
}

/// What becomes of a row and its summed gradient; `gatherix::Optimizer` describes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Rule(u64);

#[allow(missing_docs)]
impl Rule {
    pub const SGD: Self = Self(0);
    pub const ADAGRAD: Self = Self(1);
    pub const ROW_WISE_ADAGRAD: Self = Self(2);
    pub const ADAM: Self = Self(3);
}

/// Parameters of `begin_step`, which counts a step on the device, so that a graph's replays do too.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct BeginStepParams {
    /// That of the lookups. If it is bad, the step does not count.
    pub status: u64,
    /// An `i64`: the steps so far.
    pub steps: u64,
    /// The learning rate.
    pub rate: f64,
    /// Unless 0, an `f64` that multiplies it.
    pub rate_factor: u64,
    /// For Adam's correction of the rate. Zeros change nothing.
    pub betas: [f64; 2],
    /// What is written: the step's number, and its rate as an `f64`.
    pub current: u64,
}

/// Parameters of the kernels that read the tables' rows.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct TablesParams {
    /// The groups. Their sources are `via`, and the operands only give the widest table's vectors.
    pub reduce: ReduceParams,
    /// The list of tables.
    pub tables: u64,
    /// The pooled matrix.
    pub pooled: Matrix,
    /// What parts a key into table and sample, or by row a source into sample and table.
    pub bags: Divisor,
    /// What a kernel writes beside the pooled matrix: dot products in a column, or fetched rows.
    pub out: Matrix,
    /// For `fetch_bags`: an `i64` for each entry, its row in `out` or -1.
    pub slots: u64,
    /// The sums of the groups of several leaves, a row for every `LEAF` entries.
    pub parked: Matrix,
    /// 1 to take those groups, after `join`. With 0 a launch takes all leaves.
    pub takes_parked: u32,
    /// 1 if the result is of accumulators, else 0.
    pub is_wide: u32,
    /// The logarithm of the threads that share a row.
    pub subgroup_bits: u32,
    /// The vectors of a row that each of them takes in turn.
    pub chunks: u32,
    /// For the kernels of no one type: the size of an element, and that of what one load moves.
    pub bytes: [u32; 2],
    /// The update.
    pub rule: Rule,
    /// What `begin_step` wrote.
    pub current: u64,
    /// The bits of accumulators: `1 - beta` for each of the two, and `eps`.
    pub constants: [u64; 3],
}
