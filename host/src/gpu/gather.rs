//! Chooses and sizes the kernels of a gather.

use bytemuck::Zeroable;
use gatherix_kernels::Kernel::{self, *};
use gatherix_kernels::params::{
    self, BLOCK_THREADS, CheckParams, Divisor, FillPattern, MAX_AXES, MAX_SLAB_BYTES, RowsParams,
    SLABS_DEPTH, ScalarsParams, Selection, SmallDivisor, scalars_depth,
};

use super::bands::band_count;
use super::lanes::Lane;
use super::{Planner, Target, Work, tuning};
use crate::error::Result;
use crate::problem::{Axis, Call, Route, Walk};

const ROWS: [Kernel; 5] =
    [gather_rows_1, gather_rows_2, gather_rows_4, gather_rows_8, gather_rows_16];
const SCALARS: [Kernel; 5] =
    [gather_scalars_1, gather_scalars_2, gather_scalars_4, gather_scalars_8, gather_scalars_16];
const SLABS: [Kernel; 4] = [gather_slabs_1, gather_slabs_2, gather_slabs_4, gather_slabs_8];

/// The launches that run `walks`. They are in the order of the walks, so that the first bad index
/// to be reported is the first of the call.
pub(crate) fn plan_gather(call: &Call, walks: &[Walk], target: &Target) -> Result<Work> {
    Planner::collect(call, target, |planner| {
        let mut source = 0;
        while source < walks.len() {
            source += match planner.concatenate(source, &walks[source..])? {
                0 => planner.alone(source, &walks[source]).map(|()| 1)?,
                joined => joined,
            };
        }
        Ok(())
    })
}

impl Planner<'_> {
    fn alone(&mut self, source: usize, walk: &Walk) -> Result<()> {
        // A plan's keys no longer hold a bad value, so the plan reports it before they can.
        walk.route.index.plan.map_or(Ok(()), |plan| self.repeat_error(source, &plan))?;
        if walk.run_bytes == 0 {
            return self.check(source, &walk.route);
        }
        let lane = Lane::of(walk);
        if let Some(fill) = self.fill_pattern(lane, walk.route.can_skip(self.call.bounds)) {
            return self.in_lanes(source, walk, lane, fill);
        }
        let pieces = self.pieces(walk);
        pieces.iter().try_for_each(|(piece, lane, fill)| self.in_lanes(source, piece, *lane, *fill))
    }

    /// Looks for a bad entry, and moves nothing.
    pub(super) fn check(&mut self, source: usize, route: &Route) -> Result<()> {
        let mut lookup = self.lookup(route);
        lookup.index.len = route.index.stored_len() as u64;
        let blocks = lookup.index.len.div_ceil(BLOCK_THREADS.into());
        if blocks == 0 {
            return Ok(());
        }
        self.push(check_index, blocks, &CheckParams { lookup, reporter: self.reporter(source) })
    }

    fn in_lanes(
        &mut self,
        source: usize,
        walk: &Walk,
        lane: Lane,
        fill: FillPattern,
    ) -> Result<()> {
        let run_lanes = lane.count_in(walk.run_bytes);
        let plan = match walk.axes[..] {
            _ if walk.route.col.is_some() => Self::rows,
            [entries] if tuning::is_small(run_lanes * entries.extent as u64, self.target) => {
                Self::gather_small
            }
            [_] if let Some(count) = band_count(walk, lane, self.target) => {
                return self.bands(count, walk, self.selection(source, walk, fill));
            }
            [entries] | [entries, _]
                if run_lanes == 1
                    && entries.indexed
                    && entries.extent >= tuning::MIN_SCALAR_ENTRIES =>
            {
                Self::scalars
            }
            _ => Self::rows,
        };
        plan(self, source, walk, lane, fill)
    }

    /// For a `walk` with one axis.
    pub(super) fn selection(&self, source: usize, walk: &Walk, fill: FillPattern) -> Selection {
        Selection {
            index: self.lookup(&walk.route).index,
            table: walk.table.bits(),
            row_stride: walk.row_stride as i64,
            out: walk.out.bits(),
            out_stride: walk.axes[0].out_stride as i64,
            fill,
            reporter: self.reporter(source),
        }
    }

    fn rows(&mut self, source: usize, walk: &Walk, lane: Lane, fill: FillPattern) -> Result<()> {
        let run_lanes = lane.count_in(walk.run_bytes);
        let total_lanes = run_lanes * walk.runs() as u64;
        let depth = u64::from(tuning::tile_depth(lane, total_lanes, self.target)).min(run_lanes);
        let (inner, outer) = (&walk.axes[..walk.axes.len() - 1], walk.axes[walk.axes.len() - 1]);
        let params = RowsParams {
            total_lanes,
            run_lanes: Divisor::new(run_lanes),
            span: SmallDivisor::saturating(run_lanes),
            depth: depth as u16,
            outgrows_cache: tuning::outgrows_cache(
                walk.runs().saturating_mul(walk.run_bytes),
                self.target,
            )
            .into(),
            inner_rank: inner.len() as u16,
            indexed_axis: walk.indexed_axis() as u16,
            table: walk.table.bits(),
            row_stride: walk.row_stride as i64,
            out: walk.out.bits(),
            outer_table_stride: outer.table_stride as i64,
            outer_out_stride: outer.out_stride as i64,
            fill,
            lookup: self.lookup(&walk.route),
            inner_axes: axes(inner),
            reporter: self.reporter(source),
        };
        let blocks = total_lanes.div_ceil(depth * u64::from(BLOCK_THREADS));
        self.push(lane.kernel(ROWS), blocks, &params)
    }

    fn scalars(&mut self, source: usize, walk: &Walk, lane: Lane, fill: FillPattern) -> Result<()> {
        const ONE_SLAB: Axis = Axis { extent: 1, table_stride: 0, out_stride: 0, indexed: false };
        let (entries, slabs) = (&walk.axes[0], walk.axes.get(1).unwrap_or(&ONE_SLAB));
        let (kernel, depth) = match slabs_kernel(walk, lane) {
            Some(kernel) => (kernel, SLABS_DEPTH),
            None => (lane.kernel(SCALARS), scalars_depth(lane.bytes())),
        };
        let chunk_entries = depth * BLOCK_THREADS as usize;
        let chunks = entries.extent.div_ceil(chunk_entries) as u64;
        let slabs_per_block = tuning::slabs_per_block(chunks * slabs.extent as u64, self.target);
        let slab_bytes = walk.route.rows.saturating_mul(walk.row_stride.unsigned_abs());
        let params = ScalarsParams {
            chunks: Divisor::new(chunks),
            index: self.lookup(&walk.route).index,
            table: walk.table.bits(),
            row_stride: walk.row_stride as i64,
            out: walk.out.bits(),
            out_stride: entries.out_stride as i64,
            slabs: slabs.extent as u64,
            slabs_per_block,
            whole_lines: tuning::wants_whole_lines(slab_bytes, chunk_entries.min(entries.extent))
                .into(),
            slab_table_stride: slabs.table_stride as i64,
            slab_out_stride: slabs.out_stride as i64,
            fill,
            reporter: self.reporter(source),
        };
        self.push(kernel, chunks * params.slabs.div_ceil(slabs_per_block.into()), &params)
    }
}

/// The kernel that picks from a copy of each slab, if the slabs allow that and it pays.
fn slabs_kernel(walk: &Walk, lane: Lane) -> Option<Kernel> {
    let [entries, slabs] = walk.axes[..] else { return None };
    let lane_bytes = lane.bytes() as isize;
    let slab_bytes = walk.route.rows.saturating_mul(lane_bytes as usize);
    let suits = [walk.row_stride, entries.out_stride] == [lane_bytes; 2]
        && slab_bytes <= MAX_SLAB_BYTES as usize
        && Lane::dividing([walk.table.bits(), slabs.table_stride as u64, slab_bytes as u64])
            == Lane::WIDEST
        && tuning::wants_slab_copies(slab_bytes, entries.extent);
    SLABS.get(lane.bytes().ilog2() as usize).copied().filter(|_| suits)
}

pub(super) fn axes(axes: &[Axis]) -> [params::Axis; MAX_AXES - 1] {
    std::array::from_fn(|number| {
        axes.get(number).map_or(params::Axis::zeroed(), |axis| params::Axis {
            extent: Divisor::new(axis.extent as u64),
            table_stride: axis.table_stride as i64,
            out_stride: axis.out_stride as i64,
        })
    })
}
