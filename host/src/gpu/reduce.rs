//! Chooses and sizes the kernels of a reduction.

use bytemuck::Zeroable;
use gatherix_kernels::Kernel::{self, *};
use gatherix_kernels::params::{
    self, ATOMIC_DEPTH, BLOCK_THREADS, DirectParams, Divisor, FAN_IN, LEAF, MAX_CHUNK_LANES,
    Operands, ReduceParams, SmallDivisor, SortParams, SortTally, Steps,
};

use super::lanes::Lane;
use super::{Planner, Sort, Target, Work, tuning};
use crate::engine::{Bounds, Call, Columns, Combine, Factors, Plan, Reduce, Route, Weigh};
use crate::error::Result;
use crate::tensor::{NumberKind, Scratch};

/// In the order of [`NumberKind`].
const LEAVES: [Kernel; 6] =
    [leaves_f16, leaves_bf16, leaves_f32, leaves_f64, leaves_i32, leaves_i64];
const WIDE_LEAVES: [Kernel; 6] =
    [leaves_f16_16, leaves_bf16_16, leaves_f32_16, leaves_f64_16, leaves_i32_16, leaves_i64_16];
const JOIN: [Kernel; 6] = [join_f16, join_bf16, join_f32, join_f64, join_i32, join_i64];
const WEIGH: [Kernel; 6] = [weigh_f16, weigh_bf16, weigh_f32, weigh_f64, weigh_i32, weigh_i64];
const COPY_LAST: [Kernel; 5] = [copy_last_1, copy_last_2, copy_last_4, copy_last_8, copy_last_16];

/// The most entries that each block of `add_atomic` checks for itself.
const SELF_CHECKED_ENTRIES: usize = ATOMIC_DEPTH * BLOCK_THREADS as usize;

/// The kernel that adds in any order, if that is allowed and is the faster way.
fn atomic_kernel(reduce: &Reduce) -> Option<Kernel> {
    let Combine::Add(factors) = reduce.combine else { return None };
    let route = &reduce.route;
    let row_bytes = reduce.row_len() * reduce.source.layout.element_bytes();
    let suits = reduce.hints.any_order
        && factors.change_nothing()
        && route.index.plan.is_none()
        && route.col.is_none()
        && row_bytes > 0
        && (route.len() <= SELF_CHECKED_ENTRIES || row_bytes <= tuning::MAX_ATOMIC_ROW_BYTES);
    match factors.kind {
        _ if !suits => None,
        NumberKind::F16 | NumberKind::BF16 => None,
        NumberKind::F32 => Some(add_atomic_f32),
        NumberKind::F64 => Some(add_atomic_f64),
        NumberKind::I32 => Some(add_atomic_i32),
        NumberKind::I64 => Some(add_atomic_i64),
    }
}

/// The bytes of the partial sums, the list of joins and its counter; none if no group can be long.
fn join_pieces(reduce: &Reduce) -> [usize; 3] {
    match reduce.factors() {
        Some(factors) if reduce.route.len() > LEAF as usize && reduce.row_len() > 0 => {
            let rows = 2 * reduce.route.len().div_ceil(LEAF as usize);
            let row_bytes = reduce.row_len().saturating_mul(factors.kind.accumulator_bytes());
            [rows.saturating_mul(row_bytes), rows * size_of::<u64>(), size_of::<u32>()]
        }
        _ => [0; 3],
    }
}

pub(crate) fn reduce_workspace(reduce: &Reduce, bounds: Bounds, target: &Target) -> Result<usize> {
    let route = &reduce.route;
    if atomic_kernel(reduce).is_some() {
        return Ok(Scratch::room(size_of::<SortTally>()));
    }
    let sort = Sort::new(route, bounds, reduce.hints.unique, target);
    let sorting = Plan::room(route, sort.workspace())?;
    Ok(join_pieces(reduce).map(Scratch::room).into_iter().fold(sorting, usize::saturating_add))
}

pub(crate) fn plan_reduce(
    call: &Call,
    reduce: &Reduce,
    columns: &Columns,
    mut scratch: Scratch,
    target: &Target,
) -> Result<Work> {
    Planner::collect(call, target, |planner| match atomic_kernel(reduce) {
        _ if reduce.route.len() == 0 => Ok(()),
        Some(kernel) => planner.add_atomically(kernel, reduce, columns, &mut scratch),
        None => planner.reduce(reduce, columns, &mut scratch),
    })
}

pub(crate) fn plan_weigh(
    call: &Call,
    weigh: &Weigh,
    columns: &Columns,
    keep_wide: bool,
    target: &Target,
) -> Result<Work> {
    Planner::collect(call, target, |planner| {
        let route = &weigh.route;
        route.index.plan.map_or(Ok(()), |plan| planner.repeat_error(0, &plan))?;
        if route.len() == 0 || columns.len() == 0 {
            return planner.check(0, route);
        }
        let mut params = planner.direct_params(route, operands(columns, Some(&weigh.factors)));
        params.keep_wide = keep_wide.into();
        if weigh.scale_by_entry {
            params.scale_entry_step = std::mem::take(&mut params.operands.row_steps.scale);
        }
        let threads = route.len() as u64 * columns.len() as u64;
        planner.push(
            WEIGH[weigh.factors.kind as usize],
            threads.div_ceil(BLOCK_THREADS.into()),
            &params,
        )
    })
}

impl Planner<'_> {
    fn reduce(&mut self, reduce: &Reduce, columns: &Columns, scratch: &mut Scratch) -> Result<()> {
        let route = &reduce.route;
        let plan =
            route.index.plan.map_or_else(|| Plan::within(scratch, route, self.call.bounds), Ok)?;
        let [partials, joins, counter] = join_pieces(reduce);
        let (partials, joins) = (scratch.take_bytes(partials)?, scratch.take_bytes(joins)?);
        let counter = (counter > 0).then(|| scratch.take_bytes(counter)).transpose()?;
        if route.index.plan.is_some() {
            counter.iter().for_each(|counter| self.work.clear(counter));
        } else {
            let sort = Sort::new(route, self.call.bounds, reduce.hints.unique, self.target);
            self.sort(&sort, route, &plan, scratch, counter.as_ref())?;
        }
        if columns.len() == 0 {
            return self.repeat_error(0, &plan);
        }
        let params = ReduceParams {
            plan: plan.addresses(),
            len: plan.len as u32,
            partials: partials.address.bits(),
            joins: joins.address.bits(),
            join_count: counter.map_or(0, |counter| counter.address.bits()),
            reporter: self.plan_reporter(0, &plan),
            ..ReduceParams::zeroed()
        };
        match reduce.factors() {
            Some(factors) => self.sum(reduce, columns, factors, params),
            None => {
                let lane = widest_lane(columns, 1);
                let lanes = in_lanes(columns, lane.bytes() as usize);
                let threads = plan.len as u64 * lanes.len() as u64;
                let params = ReduceParams { operands: operands(&lanes, None), ..params };
                self.push(lane.kernel(COPY_LAST), threads.div_ceil(BLOCK_THREADS.into()), &params)
            }
        }
    }

    fn sum(
        &mut self,
        reduce: &Reduce,
        columns: &Columns,
        factors: &Factors,
        mut params: ReduceParams,
    ) -> Result<()> {
        let (kind, len) = (factors.kind as usize, u64::from(params.len));
        let operands = |lanes: &Columns| Operands {
            accumulate: matches!(reduce.combine, Combine::Add(_)).into(),
            scale_step: columns.axes[0].steps.scale,
            ..operands(lanes, Some(factors))
        };
        let element_bytes = reduce.source.layout.element_bytes();
        let (kernel, lanes) = match widest_lane(columns, element_bytes) {
            Lane::WIDEST => (WIDE_LEAVES[kind], in_lanes(columns, 16 / element_bytes)),
            _ => (LEAVES[kind], columns.clone()),
        };
        let chunks = lanes.len().div_ceil(MAX_CHUNK_LANES as usize);
        let chunk_lanes = lanes.len().div_ceil(chunks) as u32;
        params.operands = operands(&lanes);
        params.prefetch = tuning::wants_prefetch(len * lanes.len() as u64, self.target).into();
        params.chunks = Divisor::new(chunks as u64);
        params.chunk_lanes = SmallDivisor::saturating(chunk_lanes.into());
        params.tile_entries = tuning::tile_entries(len, chunks as u64, chunk_lanes, self.target);
        self.push(
            kernel,
            len.div_ceil(params.tile_entries.into()).saturating_mul(chunks as u64),
            &params,
        )?;

        // A true hint leaves nothing to join, and a false one has no right answer.
        let leaves = if reduce.hints.unique { 1 } else { len.div_ceil(LEAF.into()) };
        let most_items = leaves.saturating_mul(columns.len() as u64);
        let blocks =
            most_items.div_ceil(BLOCK_THREADS.into()).min(tuning::join_blocks(self.target));
        params.operands = operands(columns);
        params.join_threads = blocks * u64::from(BLOCK_THREADS);
        params.join_span = 1;
        while params.join_span < leaves {
            self.push(JOIN[kind], blocks, &params)?;
            params.join_span *= u64::from(FAN_IN);
        }
        Ok(())
    }

    fn add_atomically(
        &mut self,
        kernel: Kernel,
        reduce: &Reduce,
        columns: &Columns,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let route = &reduce.route;
        let mut params = self.direct_params(route, operands(columns, None));
        if route.len() > SELF_CHECKED_ENTRIES {
            let tally = scratch.take_bytes(size_of::<SortTally>())?;
            self.work.clear(&tally);
            let check = SortParams { tally: tally.address.bits(), ..self.sort_params(route) };
            self.push(sort_count, check.count_blocks.into(), &check)?;
            params.any_bad = check.tally + std::mem::offset_of!(SortTally, any_bad) as u64;
        }
        let threads = route.len().div_ceil(ATOMIC_DEPTH) as u64 * columns.len() as u64;
        self.push(kernel, threads.div_ceil(BLOCK_THREADS.into()), &params)
    }

    fn direct_params(&self, route: &Route, operands: Operands) -> DirectParams {
        DirectParams {
            operands,
            lookup: self.lookup(route),
            reporter: self.reporter(0),
            ..DirectParams::zeroed()
        }
    }
}

/// The widest lane of adjacent columns, each of `unit` bytes, that source and target both allow.
fn widest_lane(columns: &Columns, unit: usize) -> Lane {
    let inner = columns.axes[0];
    let adjacent = inner.steps.source == unit as i64 && inner.steps.target == unit as i64;
    let run_bytes = if adjacent { inner.extent * unit } else { unit };
    let steps = columns.axes[1..].iter().map(|axis| axis.steps).chain([columns.row_steps]);
    let strides = steps.flat_map(|steps| [steps.source as u64, steps.target as u64]);
    Lane::dividing(strides.chain([run_bytes as u64, columns.source.bits(), columns.target.bits()]))
}

/// The same columns, taken `count` at a time.
fn in_lanes(columns: &Columns, count: usize) -> Columns {
    let mut lanes = columns.clone();
    lanes.axes[0].extent /= count;
    lanes.axes[0].steps = lanes.axes[0].steps.times(count);
    if lanes.axes[0].extent == 1 && lanes.axes.len() > 1 {
        lanes.axes.remove(0);
    }
    lanes
}

fn operands(lanes: &Columns, factors: Option<&Factors>) -> Operands {
    let (inner, outer) = (&lanes.axes[..lanes.axes.len() - 1], lanes.axes[lanes.axes.len() - 1]);
    let mut operands = Operands {
        start: Steps {
            source: lanes.source.bits() as i64,
            target: lanes.target.bits() as i64,
            scale: lanes.scale.map_or(0, |scale| scale.bits() as i64),
        },
        row_steps: lanes.row_steps,
        outer_steps: outer.steps,
        lanes: Divisor::new(lanes.len() as u64),
        alpha: factors.map_or(0, Factors::alpha_bits),
        inner_rank: inner.len() as u32,
        ..Operands::zeroed()
    };
    for (to, axis) in operands.inner_axes.iter_mut().zip(inner) {
        *to = params::ColumnAxis { extent: Divisor::new(axis.extent as u64), steps: axis.steps };
    }
    operands
}
