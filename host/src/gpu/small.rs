//! Launches the calls that are so small that only their latency counts.

use gatherix_kernels::catalog::{ADD_SMALL, GATHER_SMALL, SUM_SHORT};
use gatherix_kernels::params::{
    Divisor, NumberKind, SELF_CHECKED_ENTRIES, SMALL_ADD_ITEMS, SMALL_GATHER_ITEMS, Selection,
    ShortSumParams, SmallAddParams, SmallGatherParams, Subgroups, WARP, Width,
};

use super::lists::{blocks_for, lookup};
use super::operands::{finishing, widest_kernel};
use super::tuning;
use crate::error::Result;
use crate::problem::{Coalesced, Columns, IndexMap, Reduce};
use crate::recorder::Launcher;

/// Keeps the threads of `add_small` below 2^31.
const MAX_ADDED_COLUMNS: usize = 1 << 20;

/// Whether the index is short, and the rows are contiguous accumulators.
pub(super) fn is_small_add(kind: NumberKind, map: &IndexMap, columns: &Columns) -> bool {
    let (strides, bytes) = (columns.axes[0].strides, kind.accumulator().bytes() as i64);
    let is_contiguous = columns.len() == 1
        || (columns.axes.len() == 1 && [strides.source, strides.target] == [bytes; 2]);
    is_contiguous && map.len() <= SELF_CHECKED_ENTRIES && columns.len() <= MAX_ADDED_COLUMNS
}

/// The subgroups for `entries` rows of `row_vectors`, and their blocks.
fn subgroups(entries: usize, row_vectors: u64, items: usize) -> (Subgroups, u64) {
    let threads = row_vectors.div_ceil(items as u64).max(row_vectors.min(WARP.into()));
    let bits = threads.next_power_of_two().ilog2();
    (Subgroups { bits, row_vectors: row_vectors as u32 }, blocks_for((entries as u64) << bits))
}

impl Launcher<'_, '_> {
    /// The `layout` must have one axis, and [few vectors](super::tuning::is_small).
    pub(super) fn gather_small(
        &mut self,
        layout: &Coalesced,
        width: Width,
        rows: Selection,
    ) -> Result<()> {
        let row_vectors = width.count_in(layout.run_bytes);
        let (subgroups, blocks) = subgroups(layout.axes[0].extent, row_vectors, SMALL_GATHER_ITEMS);
        self.launch(GATHER_SMALL.of(width), blocks, &SmallGatherParams { subgroups, rows })
    }

    pub(super) fn add_small(
        &mut self,
        kind: NumberKind,
        map: &IndexMap,
        columns: &Columns,
    ) -> Result<()> {
        let (subgroups, blocks) = subgroups(map.len(), columns.len() as u64, SMALL_ADD_ITEMS);
        let params = SmallAddParams {
            subgroups,
            index: lookup(map).index,
            source: columns.source.bits(),
            source_stride: columns.row_strides.source,
            target: columns.target.bits(),
            target_stride: columns.row_strides.target,
            reporter: self.reporter(map),
        };
        self.launch(ADD_SMALL.of(kind), blocks, &params)
    }

    /// The index must be bare and short, and the terms plain floats. Tells whether the rows suit.
    pub(super) fn sum_short(
        &mut self,
        reduce: &Reduce,
        kind: NumberKind,
        map: &IndexMap,
        columns: &Columns,
    ) -> Result<bool> {
        let (kernel, per_vector) = widest_kernel(&SUM_SHORT, kind, columns);
        let chunks = ((columns.len() / per_vector) as u64).div_ceil(WARP.into());
        let tiles = blocks_for(map.len() as u64 * u64::from(WARP));
        let blocks = tiles.saturating_mul(chunks);
        if blocks > tuning::MAX_SHORT_SUM_BLOCKS {
            return Ok(false);
        }
        let params = ShortSumParams {
            tiles: Divisor::new(tiles),
            index: lookup(map).index,
            chunks: Divisor::new(chunks),
            operands: finishing(columns, per_vector, reduce),
            reporter: self.reporter(map),
        };
        self.launch(kernel, blocks, &params).map(|()| true)
    }
}
