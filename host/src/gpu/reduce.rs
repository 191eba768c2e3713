//! Chooses and sizes the kernels of a reduction.

use bytemuck::Zeroable;
use gatherix_kernels::Kernel::{self, *};
use gatherix_kernels::params::{
    ATOMIC_DEPTH, BLOCK_THREADS, BlankParams, Divisor, FAN_IN, IndexList, LEAF, MAX_CHUNK_LANES,
    Operands, PlanAddresses, ReduceParams, SmallDivisor, SortParams, SortTally,
};

use super::families::Fold;
use super::lanes::repeated;
use super::operands::{operands, share, widest_lane};
use super::{Planner, Sort, Target, Work, tuning};
use crate::engine::{Bounds, Call, Columns, Combine, Plan, Reduce};
use crate::error::Result;
use crate::tensor::{NumberKind, RawView, Scratch};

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

/// The bytes of the partial results, the list of joins and its counter; none if no group can be
/// long.
fn join_pieces(reduce: &Reduce) -> [usize; 3] {
    match reduce.combine.kind() {
        Some(kind) if reduce.route.len() > LEAF as usize && reduce.row_len() > 0 => {
            let rows = 2 * reduce.route.len().div_ceil(LEAF as usize);
            let bytes = kind.accumulator_bytes() << u32::from(Fold::of(reduce).0.is_tagged);
            let row_bytes = reduce.row_len().saturating_mul(bytes);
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
    out: &RawView,
    mut scratch: Scratch,
    target: &Target,
) -> Result<Work> {
    Planner::collect(call, target, |planner| match atomic_kernel(reduce) {
        _ if reduce.route.len() == 0 => planner.blank_empty_groups(
            reduce,
            out,
            reduce.terms.verdict.or(reduce.route.index.plan),
        ),
        Some(kernel) => planner.add_atomically(kernel, reduce, columns, &mut scratch),
        None => planner.reduce(reduce, columns, out, &mut scratch),
    })
}

impl Planner<'_> {
    fn reduce(
        &mut self,
        reduce: &Reduce,
        columns: &Columns,
        out: &RawView,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (route, terms) = (&reduce.route, &reduce.terms);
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
        let judge = terms.verdict.unwrap_or(plan);
        if columns.len() == 0 {
            return self.repeat_error(0, &judge);
        }
        self.blank_empty_groups(reduce, out, Some(judge))?;
        let params = ReduceParams {
            plan: PlanAddresses { verdict: judge.addresses().verdict, ..plan.addresses() },
            via: terms.via.map_or(IndexList::zeroed(), |via| self.lookup(&via).index),
            share: share(&terms.share),
            len: plan.len as u32,
            partials: partials.address.bits(),
            joins: joins.address.bits(),
            join_count: counter.map_or(0, |counter| counter.address.bits()),
            reporter: self.plan_reporter(0, &judge),
            ..ReduceParams::zeroed()
        };
        match reduce.combine.kind() {
            Some(kind) => self.fold(reduce, columns, kind, params),
            None => {
                let lane = widest_lane(columns, 1);
                let threads = plan.len as u64 * lane.count_in(columns.len());
                let operands = operands(columns, lane.bytes() as usize, None);
                let blocks = threads.div_ceil(BLOCK_THREADS.into());
                self.push(lane.kernel(COPY_LAST), blocks, &ReduceParams { operands, ..params })
            }
        }
    }

    /// Writes what an empty group gives, unless that is the zero that `out` holds already.
    fn blank_empty_groups(
        &mut self,
        reduce: &Reduce,
        out: &RawView,
        judge: Option<Plan>,
    ) -> Result<()> {
        let (view, value, judge) = match &reduce.combine {
            Combine::Product(kind) => (out, kind.one(), judge),
            Combine::Extreme { arg: Some(arg), .. } => (arg, bytemuck::bytes_of(&-1i64), None),
            _ => return Ok(()),
        };
        if view.layout.len() == 0 {
            return Ok(());
        }
        let columns = Columns::new(view, view, [None; 2], reduce.dim, true);
        let lane = widest_lane(&columns, 1);
        let params = BlankParams {
            operands: operands(&columns, lane.bytes() as usize, None),
            total_lanes: lane.count_in(view.layout.bytes()),
            lane_bytes: lane.bytes().into(),
            value: repeated(value),
            verdict: judge.map_or(0, |plan| plan.addresses().verdict),
            reporter: judge.map_or(self.reporter(0), |plan| self.plan_reporter(0, &plan)),
        };
        self.push(blank, params.total_lanes.div_ceil(BLOCK_THREADS.into()), &params)
    }

    fn fold(
        &mut self,
        reduce: &Reduce,
        columns: &Columns,
        kind: NumberKind,
        mut params: ReduceParams,
    ) -> Result<()> {
        let ((fold, variant), len) = (Fold::of(reduce), u64::from(params.len));
        let operands = |per_lane| Operands {
            accumulate: matches!(reduce.combine, Combine::Add(_)).into(),
            ..operands(columns, per_lane, reduce.combine.factors())
        };
        let (kernel, per_lane) =
            fold.leaves.widest(kind, reduce.source.layout.element_bytes(), columns);
        let lanes = columns.len() / per_lane;
        let chunks = lanes.div_ceil(MAX_CHUNK_LANES as usize);
        let chunk_lanes = lanes.div_ceil(chunks) as u32;
        params.operands = operands(per_lane);
        params.variant = variant.into();
        params.prefetch =
            tuning::wants_prefetch(len.saturating_mul(lanes as u64), self.target).into();
        params.chunks = Divisor::new(chunks as u64);
        params.chunk_lanes = SmallDivisor::saturating(chunk_lanes.into());
        params.tile_entries = tuning::tile_entries(len, chunks as u64, chunk_lanes, self.target);
        let tiles = len.div_ceil(params.tile_entries.into());
        self.push(kernel, tiles.saturating_mul(chunks as u64), &params)?;

        // A true hint leaves nothing to join, and a false one has no right answer.
        let leaves = if reduce.hints.unique { 1 } else { len.div_ceil(LEAF.into()) };
        let most_items = leaves.saturating_mul(columns.len() as u64);
        let blocks =
            most_items.div_ceil(BLOCK_THREADS.into()).min(tuning::join_blocks(self.target));
        params.operands = operands(1);
        params.join_threads = blocks * u64::from(BLOCK_THREADS);
        params.join_span = 1;
        while params.join_span < leaves {
            self.push(fold.joins[kind as usize], blocks, &params)?;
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
        let mut params = self.direct_params(route, operands(columns, 1, None));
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
}
