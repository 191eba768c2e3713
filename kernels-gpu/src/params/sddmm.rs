//! Parameters of `sddmm`.

use bytemuck::{Pod, Zeroable};

use super::{
    Divisor, EdgeTransform, IndexList, Operands, OutList, Reporter, Strides, have_operands,
};

/// The sums into which the products of a row are dealt in turn. It decides bits, so never changes.
pub const SDDMM_CHAINS: u32 = 32;

/// The edges that each thread takes, if a vector has so many elements.
pub const fn sddmm_items(per_vector: usize) -> usize {
    if per_vector > 4 { 2 } else { 4 }
}

/// The same for `sddmm_long`.
pub const fn long_sddmm_items(per_vector: usize) -> usize {
    if per_vector > 1 { 1 } else { 4 }
}

/// The vectors of each of those edges that it has in flight.
pub const fn long_sddmm_steps(per_vector: usize) -> usize {
    if per_vector > 1 { 4 } else { 2 }
}

/// Whether several of the threads that share a sum may each look up edges for them all. The other
/// kernels lack the registers.
pub const fn sddmm_has_owners(per_vector: usize, is_long: bool) -> bool {
    (per_vector > 1) != is_long
}

/// For each edge and head, the sum over the columns of `source[row] * scale[group]`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct SddmmParams {
    /// The columns of one head. A row of the target is an edge, and has no columns. The others have
    /// at least one row.
    pub operands: Operands,
    /// The number of heads.
    pub heads: Divisor,
    /// From one head to the next.
    pub head_strides: Strides,
    /// Each edge's row in the source. There is at least one.
    pub rows: IndexList,
    /// Unless 0, the `rows` are a schedule's neighbours, and these its pairs: of a group and a
    /// position.
    pub pairs: u64,
    /// Else a `u32` for each edge: its group, or `NO_ROW`. With 0 too, each edge is its own group.
    pub groups: u64,
    /// A `Status` that covers both, and makes every result zero if it is bad.
    pub status: u64,
    /// What the kernel for single elements does to the scale's row first.
    pub transform: EdgeTransform,
    /// The logarithm of the threads that share a sum.
    pub chain_bits: u32,
    /// One of the constants below.
    pub output: u32,
    /// How many of those threads look edges up: at least one.
    pub owners: u64,
    /// Unless its address is 0, the results of shuffled edges go here in the order of the pairs, for
    /// `unsort`.
    pub sorted: OutList,
    /// For `sddmm_spreading`: a row for each edge, like those of the source. In the edge's source row it
    /// gets its group's, times its weight in the `transform`; a skipped one gets zeros in its own.
    pub spread: OutList,
    /// Where a bad index goes.
    pub reporter: Reporter,
}

impl SddmmParams {
    /// A sum is rounded to the element type.
    pub const ROUNDED: u32 = 0;
    /// It is stored as an accumulator.
    pub const WIDE: u32 = 1;
    /// Each element of a vector is a head of its own, so nothing is summed.
    pub const PRODUCTS: u32 = 2;
}

have_operands!(SddmmParams);

/// The edges that each thread of `unsort` looks at.
pub const UNSORT_ITEMS: usize = 8;

/// Parameters of `unsort`. The grid takes one *band* of the target after another.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct UnsortParams {
    /// The sorted edges.
    pub pairs: u64,
    /// Their number, which is at least 1.
    pub len: u64,
    /// An element for each, in their order.
    pub source: u64,
    /// An element for each position.
    pub target: OutList,
    /// The blocks for each band.
    pub blocks: Divisor,
    /// The positions in each band.
    pub band_len: u64,
}
