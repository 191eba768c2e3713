//! One block's share of a gather.
//!
//! The output's lanes are numbered straight through, run after run, and cut into equal tiles with
//! no regard for where runs end. Work is thus even for runs of 2 bytes and of 2 GB alike.
//!
//! ```text
//! each of the first threads looks up one run, and leaves its two addresses in shared memory
//! barrier
//! each thread loads `depth` lanes, a block's width apart
//! each thread stores them
//! ```
//!
//! Index types, bounds policies and strides cost once for each run, and moving a lane costs one
//! multiplication to find its run.

use super::Origin;
use crate::arch::{self, Shared, Word};
use crate::block::{MAX_UNROLL, offset, unrolled};
use crate::lookup::Row;
use crate::params::{BLOCK_THREADS, FillPattern, SmallDivisor, max_tile_depth};

/// Two addresses for each thread.
pub(crate) const TILE_SHARED_BYTES: usize = 2 * size_of::<u64>() * BLOCK_THREADS as usize;

const _: () = assert!(BLOCK_THREADS * MAX_UNROLL as u32 <= SmallDivisor::MAX);

/// Where one run is read and written.
pub(super) struct Run {
    pub(super) row: Row,
    /// Where the run would start if `row` were 0.
    pub(super) table: u64,
    pub(super) row_stride: i64,
    pub(super) out: u64,
}

pub(super) struct Tile {
    /// The run that holds the tile's first lane.
    pub(super) first_run: u64,
    /// That lane's number within the run.
    pub(super) first_lane: u64,
    /// At least 1, and at most a block's width times both `run_lanes` and the greatest depth. If
    /// it is a block's width of whole runs, `first_lane` is 0, so a thread never has two runs.
    pub(super) lanes: u32,
    pub(super) run_lanes: u64,
    /// [`SmallDivisor::saturating`] of `run_lanes`.
    pub(super) span: SmallDivisor,
}

impl Tile {
    /// Moves the tile, and tells every thread whether it has a bad index.
    ///
    /// # Safety
    ///
    /// Every thread of the block must make this same call, with [`TILE_SHARED_BYTES`] of `shared`.
    /// For each run in the tile, `locate` must give addresses that are valid and aligned for
    /// `run_lanes` lanes of `W`.
    #[inline(always)]
    pub(super) unsafe fn gather<W: Word>(
        &self,
        shared: Shared,
        fill: &FillPattern,
        locate: impl FnOnce(u64) -> Run,
    ) -> bool {
        let thread = arch::thread_id();
        let lane_bytes = W::BYTES;
        let origins = shared.after::<u64>(0);
        let targets = origins.after::<u64>(BLOCK_THREADS);

        // The tile's lanes have the places `skew..end`, and place `p` is in its run `p / span`. A
        // run longer than a span can count as one span, because a tile sees at most one end of it.
        let span = self.span.value;
        let skew = span - (self.run_lanes - self.first_lane).min(span.into()) as u32;
        let end = skew + self.lanes;

        let mut bad = false;
        if thread * span < end {
            let run = locate(self.first_run + u64::from(thread));
            // Both addresses are moved to where place 0 would be, so a lane needs no remainder.
            let lanes_to_place_0 = match thread {
                0 => self.first_lane - u64::from(skew),
                _ => u64::from(thread * span).wrapping_neg(),
            };
            let shifted = |address| offset(address, lanes_to_place_0, lane_bytes.into());
            bad = run.row == Row::BAD;
            // SAFETY: each thread writes its own two items.
            unsafe {
                origins.set(thread, Origin::of(run.row, shifted(run.table), run.row_stride).0);
                targets.set(thread, shifted(run.out));
            }
        }
        // SAFETY: every thread is here.
        let any_bad = unsafe { arch::barrier_or(bad) };

        let first = skew + thread;
        let first_skip = u64::from(first * lane_bytes);
        // A bit for each step. Given comparisons instead, the compilers either keep a register for
        // each, or see that one implies the next and copy every lane at every way out.
        let steps = (1u32 << ((self.lanes + BLOCK_THREADS - 1 - thread) / BLOCK_THREADS)) - 1;
        let is_mine = |step: usize| steps & (1 << step) != 0;
        let run = |step: usize| self.span.quotient(first + step as u32 * BLOCK_THREADS);
        let skip = |step: usize| first_skip + step as u64 * u64::from(BLOCK_THREADS * lane_bytes);
        let mut lanes = [W::zeroed(); MAX_UNROLL];
        unrolled!(step in max_tile_depth(W::BYTES) => {
            if is_mine(step) {
                // SAFETY: the run was located before the barrier, and holds this place.
                lanes[step] = unsafe {
                    Origin(origins.get(run(step))).lane(skip(step), fill, |at| W::load(at))
                };
            }
        });
        unrolled!(step in max_tile_depth(W::BYTES) => {
            if is_mine(step) {
                // SAFETY: as for the load.
                unsafe { lanes[step].store(targets.get(run(step)) + skip(step)) };
            }
        });
        any_bad
    }
}
