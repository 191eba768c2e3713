//! Plans the building and reading of an index plan.

use bytemuck::Zeroable;
use gatherix_kernels::Kernel::{self, *};
use gatherix_kernels::params::{
    BLOCK_THREADS, COUNT_DEPTH, Carried, EXPAND_DEPTH, ExpandParams, Lookup, MAX_DIGIT_BITS,
    PlanAddresses, PlanParams, SortParams, SortTally, UNIQUE_DEPTH, Verdict,
};

use super::{Planner, Target, Work, offset_list, tuning};
use crate::error::Result;
use crate::problem::{Call, Expand, Needs, Reading, Route};
use crate::runtime::RawView;
use crate::tensor::{Bounds, Plan, Scratch};

/// The most entries that one block sorts alone.
const BLOCK_SORT_ENTRIES: usize = 16 * BLOCK_THREADS as usize;

/// The shape of a sort.
pub(crate) struct Sort {
    len: usize,
    passes: u32,
    bits: u32,
    /// That of a pass.
    kernel: Kernel,
    /// Pairs in each of its threads.
    depth: usize,
    carried: Carried,
}

impl Sort {
    /// With `keep_order` the index is only checked and paired.
    pub(crate) fn new(route: &Route, bounds: Bounds, keep_order: bool, target: &Target) -> Self {
        // An entry without a row must sort behind the last row.
        let largest = route.rows.saturating_sub(usize::from(!route.can_skip(bounds)));
        let key_bits = if keep_order { 0 } else { usize::BITS - largest.leading_zeros() };
        let passes = key_bits.div_ceil(MAX_DIGIT_BITS);
        let (len, bits) = (route.len(), key_bits.div_ceil(passes.max(1)).max(1));
        let (kernel, depth) = tuning::sort_pass(len, bits, target);
        Self { len, passes, bits, kernel, depth, carried: Carried::zeroed() }
    }

    /// Has the pairs hold `list`'s elements in the place of positions, and tells if they will.
    pub(super) fn carry(&mut self, list: Carried) -> bool {
        self.carried = list;
        self.len > BLOCK_SORT_ENTRIES
    }

    fn tiles(&self) -> usize {
        self.len.div_ceil(self.depth * BLOCK_THREADS as usize)
    }

    fn progress_bytes(&self) -> usize {
        self.tiles() * (size_of::<u32>() << self.bits)
    }

    /// The bytes that start out as zeros, and those of the spare pairs.
    fn pieces(&self) -> [usize; 2] {
        let zeroed = size_of::<SortTally>() + self.passes as usize * self.progress_bytes();
        let spare = if self.passes > 1 { self.len * size_of::<u64>() } else { 0 };
        if self.len <= BLOCK_SORT_ENTRIES { [0, 0] } else { [zeroed, spare] }
    }

    pub(crate) fn workspace(&self) -> usize {
        self.pieces().map(Scratch::room).iter().sum()
    }
}

impl Plan<'_> {
    pub(super) fn addresses(&self) -> PlanAddresses {
        PlanAddresses {
            verdict: self.memory.address.bits(),
            pairs: self.pairs().bits(),
            keys: self.keys().bits(),
        }
    }
}

pub(crate) fn plan_sort(
    call: &Call,
    route: &Route,
    plan: &Plan,
    needs: Needs,
    mut scratch: Scratch,
    target: &Target,
) -> Result<Work> {
    let sort = Sort::new(route, call.bounds, needs == Needs::Keys, target);
    Planner::collect(call, target, |planner| planner.sort(&sort, route, plan, &mut scratch))
}

pub(crate) fn plan_expand(
    call: &Call,
    &Expand { offsets, route, plan, needs, sorts }: &Expand,
    mut scratch: Scratch,
    target: &Target,
) -> Result<Work> {
    Planner::collect(call, target, |planner| {
        let of_index = route.and_then(|route| route.index.plan);
        of_index.map_or(Ok(()), |plan| planner.repeat_error(0, &plan))?;
        let verdict = plan.memory.address.bits();
        planner.work.clears.push(verdict..verdict + size_of::<Verdict>() as u64);
        let items = plan.len.max(offsets.list.len());
        let blocks = items.div_ceil(EXPAND_DEPTH * BLOCK_THREADS as usize) as u64;
        let mut params = ExpandParams {
            offsets: offset_list(offsets),
            lookup: route.map_or(Lookup::zeroed(), |route| planner.lookup(&route)),
            plan: plan.addresses(),
            blocks,
            reporter: planner.reporter(0),
        };
        match needs {
            _ if sorts => params.plan.pairs = 0,
            Needs::Keys => params.plan.pairs = 0,
            Needs::Pairs => params.plan.keys = 0,
            Needs::Both => {}
        }
        planner.push(expand_offsets, blocks, &params)?;
        if !sorts || plan.len == 0 {
            return Ok(());
        }
        // The sort writes each key back as it found it, and leaves the verdict alone.
        let keys = Route { index: &plan.as_index(), col: None, rows: plan.size };
        let sort = Sort::new(&keys, plan.bounds, false, target);
        let addresses = PlanAddresses { verdict: 0, ..plan.addresses() };
        planner.sort_into(&sort, &keys, addresses, &mut scratch)
    })
}

pub(crate) fn plan_reading(
    call: &Call,
    plan: &Plan,
    what: Reading,
    out: &RawView,
    target: &Target,
) -> Result<Work> {
    Planner::collect(call, target, |planner| {
        let (params, out) = (planner.plan_params(plan), out.address.bits());
        let (kernel, params) = match what {
            Reading::Winners => (mark_winners, PlanParams { by_position: out, ..params }),
            Reading::GroupSizes => (group_sizes, PlanParams { counts: out, ..params }),
        };
        planner.push(kernel, params.len.div_ceil(BLOCK_THREADS.into()).max(1), &params)
    })
}

/// The number of blocks of the `unique_` kernels, each of which has a `u32`.
pub(crate) fn unique_tiles(plan: &Plan) -> usize {
    plan.len.div_ceil(UNIQUE_DEPTH * BLOCK_THREADS as usize).max(1)
}

/// Counts each tile's groups or, given the `outputs` (rows, inverse, counts), writes them.
pub(crate) fn plan_unique(
    call: &Call,
    plan: &Plan,
    tiles: &RawView,
    outputs: Option<[&RawView; 3]>,
    target: &Target,
) -> Result<Work> {
    Planner::collect(call, target, |planner| {
        let [rows, by_position, counts] =
            outputs.map_or([0; 3], |views| views.map(|view| view.address.bits()));
        let params = PlanParams {
            tiles: tiles.address.bits(),
            rows,
            by_position,
            counts,
            ..planner.plan_params(plan)
        };
        let kernel = if outputs.is_some() { unique_fill } else { unique_count };
        planner.push(kernel, unique_tiles(plan) as u64, &params)
    })
}

impl Planner<'_> {
    pub(super) fn sort(
        &mut self,
        sort: &Sort,
        route: &Route,
        plan: &Plan,
        scratch: &mut Scratch,
    ) -> Result<()> {
        if sort.len == 0 {
            self.work.clear(&plan.memory);
            return Ok(());
        }
        self.sort_into(sort, route, plan.addresses(), scratch)
    }

    /// For an index that is not empty.
    fn sort_into(
        &mut self,
        sort: &Sort,
        route: &Route,
        plan: PlanAddresses,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let mut params = SortParams {
            plan,
            bits: sort.bits,
            passes: sort.passes,
            carried: sort.carried,
            lookahead: tuning::sort_lookahead(sort.tiles() as u64, self.target),
            ..self.sort_params(route)
        };
        if sort.len <= BLOCK_SORT_ENTRIES {
            let kernel =
                if sort.len <= 4 * BLOCK_THREADS as usize { sort_block_4 } else { sort_block_16 };
            return self.push(kernel, 1, &params);
        }
        let [zeroed, spare] = sort.pieces();
        let (zeroed, spare) = (scratch.take_bytes(zeroed)?, scratch.take_bytes(spare)?);
        self.work.clear(&zeroed);
        params.tally = zeroed.address.bits();
        self.push(sort_count, params.count_blocks.into(), &params)?;

        let launches = sort.passes.max(1);
        for pass in 0..launches {
            // The lists take turns, so that the last pass writes the plan's own.
            let to =
                if (launches - pass) % 2 == 1 { params.plan.pairs } else { spare.address.bits() };
            let progress = params.tally
                + (size_of::<SortTally>() + pass as usize * sort.progress_bytes()) as u64;
            params = SortParams { pass, from: params.to, to, progress, ..params };
            self.push(sort.kernel, sort.tiles() as u64, &params)?;
        }
        Ok(())
    }

    /// Parameters with which `sort_count` only checks the index, once they have a tally.
    pub(super) fn sort_params(&self, route: &Route) -> SortParams {
        let needed = route.len().div_ceil(COUNT_DEPTH * BLOCK_THREADS as usize) as u32;
        SortParams {
            lookup: self.lookup(route),
            count_blocks: tuning::count_blocks(needed, self.target),
            reporter: self.reporter(0),
            ..SortParams::zeroed()
        }
    }

    /// Has a bad plan record its error again.
    pub(super) fn repeat_error(&mut self, source: usize, plan: &Plan) -> Result<()> {
        let params =
            PlanParams { reporter: self.plan_reporter(source, plan), ..self.plan_params(plan) };
        self.push(plan_repeat_error, 1, &params)
    }

    pub(super) fn plan_params(&self, plan: &Plan) -> PlanParams {
        let (len, reporter) = (plan.len as u64, self.plan_reporter(0, plan));
        PlanParams { plan: plan.addresses(), len, reporter, ..PlanParams::zeroed() }
    }
}
