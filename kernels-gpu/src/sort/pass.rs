//! One pass of the sort, in one sweep over the pairs.
//!
//! ```text
//! rank the pairs of this block's tile
//! post how many fall in each bin
//! add up what earlier tiles posted, back to one that knows its whole prefix; post our own prefix
//! write each pair to its bin's start + that prefix + its rank
//! ```

use core::mem::offset_of;

use super::input;
use super::pairs::Pair;
use super::posts::Posts;
use super::rank::{Digit, Tile, both, starts};
use crate::arch::{self, Params, Shared, Word};
use crate::block::{exclusive_sum, offset};
use crate::params::{BLOCK_THREADS, MAX_BINS, SortParams, SortTally, WARP};
use crate::unroll::{unrolled, unrolled_far};

/// A digit has at most `BITS`.
///
/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn pass<const DEPTH: usize, const BITS: u32>(
    params: Params<SortParams>,
    shared: Shared,
) {
    let (thread, digit) = (arch::thread_id(), Digit::new(params.pass, params.bits));
    let tally = |field: usize| params.tally + field as u64;
    let mut tile = Tile::<DEPTH>::new(shared);
    // What a thread knows of its two bins waits here, as the tile leaves it no registers.
    let (bins, scan) = (tile.spare(), tile.spare().after::<u64>(BLOCK_THREADS));

    // SAFETY: there is a block for each tile, whose pairs are within the lists. The histogram
    // counted these same keys, so every place is too. Whole blocks take each branch that has a
    // barrier.
    unsafe {
        // These travel together, though a sorted index has no use for the second.
        let is_sorted = u32::load(tally(offset_of!(SortTally, unsorted))) == 0;
        let histogram = offset_of!(SortTally, histograms) + 4 * (params.pass * MAX_BINS) as usize;
        let in_all = u64::load(offset(tally(histogram), thread.into(), 8));
        bins.set(thread, in_all);
        if params.pass == 0 && arch::block_id() == 0 {
            let any_bad = u32::load(tally(offset_of!(SortTally, any_bad))) != 0;
            params.reporter.give_verdict(&params.lookup, any_bad, params.plan.verdict);
        }
        if is_sorted || params.passes == 0 {
            if params.pass + 1 >= params.passes {
                pair_in_order::<DEPTH>(&params);
            }
            return;
        }
        // This tells ptxas that the warps are whole. It would else guard each ballot, and spill.
        arch::barrier();

        let (number, first) = (arch::block_id(), Tile::<DEPTH>::place(0));
        let start = number * Tile::<DEPTH>::LEN;
        let len = params.lookup.index.len as u32 - start;
        let left = len.saturating_sub(first);
        tile.pairs = input::pairs(&params, u64::from(start) + u64::from(first), left);
        input::anticipate::<DEPTH>(&params, u64::from(number) + params.lookahead);

        let (posts, in_tile) = (Posts::<DEPTH>::new(&params), tile.rank::<BITS>(digit));
        if digit.owns_bins() {
            posts.post_counts(number, in_tile);
        }
        let in_all = bins.get(thread);
        let before = exclusive_sum(u64::from(both(in_all)) << 32 | u64::from(both(in_tile)), scan);
        let tile_starts = starts(before as u32, in_tile);
        bins.set(thread, starts((before >> 32) as u32, in_all));
        tile.scatter(digit, tile_starts);
        if digit.owns_bins() {
            let recount = |tile| input::recount::<DEPTH>(&params, tile);
            let global = bins.get(thread) + posts.look_back(number, in_tile, recount);
            let shift =
                |half: u32| ((global >> half) as u32).wrapping_sub((tile_starts >> half) as u32);
            bins.set(thread, u64::from(shift(32)) << 32 | u64::from(shift(0)));
        }
        arch::barrier();
        write(&params, &tile, len, bins.after(0));
    }
}

/// Writes the sorted `tile`, or its first `len` pairs, each as far on as its bin's `shifts` says.
///
/// # Safety
///
/// `params` must be valid, and a barrier must have followed the writing of both.
#[inline(always)]
unsafe fn write<const DEPTH: usize>(
    params: &SortParams,
    tile: &Tile<DEPTH>,
    len: u32,
    shifts: Shared<u32>,
) {
    let (thread, digit) = (arch::thread_id(), Digit::new(params.pass, params.bits));
    // SAFETY: passed on to the caller. Padding is sorted to the end of the tile, and left there.
    let write = |place: u32| unsafe {
        let pair = Pair(tile.sorted().get(place));
        let to = place.wrapping_add(shifts.get(digit.of(pair.key())));
        pair.0.store(offset(params.to, to.into(), 8));
    };
    if len >= Tile::<DEPTH>::LEN {
        unrolled_far!(step in DEPTH => { write(thread + step as u32 * BLOCK_THREADS); });
    } else {
        (thread..len).step_by(BLOCK_THREADS as usize).for_each(write);
    }
}

/// Writes a tile of an index that needs no sorting.
///
/// # Safety
///
/// `params` must be valid.
#[inline(always)]
unsafe fn pair_in_order<const DEPTH: usize>(params: &SortParams) {
    const BATCH: usize = 8;
    let first =
        u64::from(arch::block_id() * Tile::<DEPTH>::LEN) + u64::from(Tile::<DEPTH>::place(0));
    let (mut entry, end) =
        (first, (first + DEPTH as u64 * u64::from(WARP)).min(params.lookup.index.len));
    while entry < end {
        let (left, to) = ((end - entry) as u32, offset(params.to, entry, 8));
        // SAFETY: only entries that exist are read and written.
        unsafe {
            let pairs = input::unsorted::<BATCH>(params, entry, left);
            unrolled!(step in BATCH => {
                if step as u32 * WARP < left {
                    pairs[step].0.store(offset(to, step as u64, 8 * i64::from(WARP)));
                }
            });
        }
        entry += BATCH as u64 * u64::from(WARP);
    }
}
