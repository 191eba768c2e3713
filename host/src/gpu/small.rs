//! Plans the calls that are so small that only their latency counts.

use gatherix_kernels::Kernel::{self, *};
use gatherix_kernels::params::{
    BLOCK_THREADS, FillPattern, SELF_CHECKED_ENTRIES, SMALL_ADD_DEPTH, SMALL_GATHER_DEPTH,
    SmallAddParams, SmallGatherParams, Teams, WARP,
};

use super::Planner;
use super::lanes::Lane;
use crate::error::Result;
use crate::problem::{Columns, Route, Walk};
use crate::tensor::NumberKind;

const GATHER: [Kernel; 5] =
    [gather_small_1, gather_small_2, gather_small_4, gather_small_8, gather_small_16];

/// Keeps the threads of `add_small` below 2^31.
const MAX_ADDED_COLUMNS: usize = 1 << 20;

/// The kernel for adding in place with atomics, if the index is short and the rows contiguous.
pub(super) fn add_small_kernel(
    kind: NumberKind,
    route: &Route,
    columns: &Columns,
) -> Option<Kernel> {
    let (steps, bytes) = (columns.axes[0].steps, kind.accumulator_bytes() as i64);
    let is_contiguous = columns.len() == 1
        || (columns.axes.len() == 1 && [steps.source, steps.target] == [bytes; 2]);
    let is_small = route.len() <= SELF_CHECKED_ENTRIES && columns.len() <= MAX_ADDED_COLUMNS;
    let kernel = match kind {
        NumberKind::F16 | NumberKind::BF16 => return None,
        NumberKind::F32 => add_small_f32,
        NumberKind::F64 => add_small_f64,
        NumberKind::I32 => add_small_i32,
        NumberKind::I64 => add_small_i64,
    };
    (is_contiguous && is_small).then_some(kernel)
}

/// The teams for `entries` rows of `row_lanes`, and their blocks.
fn teams(entries: usize, row_lanes: u64, depth: usize) -> (Teams, u64) {
    let threads = row_lanes.div_ceil(depth as u64).max(row_lanes.min(WARP.into()));
    let bits = threads.next_power_of_two().ilog2();
    let blocks = ((entries as u64) << bits).div_ceil(BLOCK_THREADS.into());
    (Teams { bits, row_lanes: row_lanes as u32 }, blocks)
}

impl Planner<'_> {
    /// The `walk` must have one axis, and [few lanes](super::tuning::is_small).
    pub(super) fn gather_small(
        &mut self,
        source: usize,
        walk: &Walk,
        lane: Lane,
        fill: FillPattern,
    ) -> Result<()> {
        let row_lanes = lane.count_in(walk.run_bytes);
        let (teams, blocks) = teams(walk.axes[0].extent, row_lanes, SMALL_GATHER_DEPTH);
        let params = SmallGatherParams { teams, rows: self.selection(source, walk, fill) };
        self.push(lane.kernel(GATHER), blocks, &params)
    }

    pub(super) fn add_small(
        &mut self,
        kernel: Kernel,
        route: &Route,
        columns: &Columns,
    ) -> Result<()> {
        let (teams, blocks) = teams(route.len(), columns.len() as u64, SMALL_ADD_DEPTH);
        let params = SmallAddParams {
            teams,
            index: self.lookup(route).index,
            source: columns.source.bits(),
            source_stride: columns.row_steps.source,
            target: columns.target.bits(),
            target_stride: columns.row_steps.target,
            reporter: self.reporter(0),
        };
        self.push(kernel, blocks, &params)
    }
}
