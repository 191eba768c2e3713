//! Plans a gather from a table in host memory.

use bytemuck::Zeroable;
use gatherix_kernels::Kernel::{fetch_rows, mark_leaders};
use gatherix_kernels::params::{
    BLOCK_THREADS, Divisor, FETCH_DEPTH, FETCH_LEAD, FetchParams, PlanParams,
};

use super::gather::axes;
use super::lanes::Lane;
use super::{Planner, Sort, Target, Work, tuning};
use crate::error::{Result, error};
use crate::problem::{Call, Fetch, Walk};
use crate::runtime::{Layout, RawView};
use crate::tensor::{Plan, Scratch};

/// The most that one request over the bus carries.
const LINE_BYTES: u64 = 128;

/// What one load reads.
const WORD_BYTES: u64 = 16;

/// `walk` is that of `fetch`, with its index on the GPU. With `is_filled`, the output holds the fill
/// value.
pub(crate) fn plan_fetch(
    call: &Call,
    fetch: &Fetch,
    walk: &Walk,
    is_filled: bool,
    mut scratch: Scratch,
    target: &Target,
) -> Result<Work> {
    Planner::collect(call, target, |planner| {
        let route = &walk.route;
        if walk.run_bytes == 0 {
            route.index.plan.map_or(Ok(()), |plan| planner.repeat_error(0, &plan))?;
            return planner.check(0, route);
        }
        let leaders = scratch.take(Layout::list(route.len(), size_of::<u32>()))?.address.bits();
        let plan =
            route.index.plan.map_or_else(|| Plan::within(&mut scratch, route, call.bounds), Ok)?;
        let any_leader = scratch.take_bytes(size_of::<u32>())?;
        planner.work.clear(&any_leader);
        let any_leader = any_leader.address.bits();
        if route.index.plan.is_none() {
            let sort = Sort::new(route, call.bounds, false, target);
            planner.sort(&sort, route, &plan, &mut scratch)?;
        }
        let marks = PlanParams { leaders, any_leader, ..planner.plan_params(&plan) };
        planner.push(mark_leaders, marks.len.div_ceil(BLOCK_THREADS.into()), &marks)?;

        let params = params(walk, &fetch.table, &marks)?;
        let tile = FETCH_DEPTH as u64 * u64::from(BLOCK_THREADS);
        let most = fetch.max_blocks.map_or(u64::MAX, |blocks| blocks as u64);
        let tiles = (FETCH_LEAD + params.total_slots).div_ceil(tile);
        let blocks = tiles.min(most).min(tuning::fetch_blocks(target));
        let params =
            FetchParams { zero_rowless: (!is_filled).into(), blocks: blocks as u32, ..params };
        planner.push(fetch_rows, blocks, &FetchParams { is_early: 1, ..params })?;
        planner.push(fetch_rows, blocks, &params)
    })
}

/// For moving the rows of `table` along `walk`, once the plan has its `marks`.
fn params(walk: &Walk, table: &RawView, marks: &PlanParams) -> Result<FetchParams> {
    let mut within = walk.axes.clone();
    let entries = within.remove(walk.indexed_axis());
    let run_bytes = walk.run_bytes as u64;
    let window = run_bytes.min(LINE_BYTES).next_power_of_two().max(WORD_BYTES);
    // A run is read from the table or from the output.
    let strides = within.iter().flat_map(|axis| [axis.table_stride, axis.out_stride]);
    let strides = strides.chain([walk.row_stride, entries.out_stride]);
    let bases = window | walk.table.bits() | walk.out.bits();
    let starts = strides.fold(bases, |bits, stride| bits | stride as u64);
    let greatest_skew = window - (1 << starts.trailing_zeros());
    let run_slots = (greatest_skew + run_bytes).next_multiple_of(window) / WORD_BYTES;
    let total_slots = run_slots.checked_mul(walk.runs() as u64).filter(|total| total >> 62 == 0);
    Ok(FetchParams {
        total_slots: total_slots.ok_or_else(|| error!(Shape, "the result's size overflows"))?,
        run_slots: Divisor::new(run_slots),
        run_bytes,
        window,
        lane_bytes: Lane::of(walk).bytes(),
        rank: within.len() as u32,
        plan: marks.plan,
        leaders: marks.leaders,
        any_leader: marks.any_leader,
        table: walk.table.bits(),
        row_stride: walk.row_stride as i64,
        span: [table.span().start, table.span().end],
        out: walk.out.bits(),
        out_stride: entries.out_stride as i64,
        axes: axes(&within),
        ..FetchParams::zeroed()
    })
}
