//! The first launch of a sort, and the only one that follows the caller's index. Later ones read
//! the keys that it stores, so an index that changes meanwhile cannot make them overrun a bin.

use core::mem::offset_of;

use super::rank::Digit;
use crate::arch::{self, Params, Shared, Word};
use crate::block::{WARPS, offset};
use crate::params::{
    BLOCK_THREADS, COUNT_ITEMS, MAX_BINS, MAX_PASSES, SortCounters, SortParams, WARP,
};
use crate::unroll::unrolled;

pub(crate) const COUNT_SHARED_BYTES: usize = 4 * (MAX_PASSES * MAX_BINS) as usize;

/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn count(params: Params<SortParams>, shared: Shared) {
    let (thread, lookup, len) = (arch::thread_id(), &params.lookup, params.lookup.index.len);
    let histograms = shared.after::<u32>(0);
    let own_bins =
        || (0..params.passes * (MAX_BINS / BLOCK_THREADS)).map(|n| n * BLOCK_THREADS + thread);
    // SAFETY: each thread clears its own words, and all reach the barrier.
    unsafe {
        for bin in own_bins() {
            histograms.set(bin, 0);
        }
        arch::barrier();
    }

    // A warp takes a stretch of the index at a time, 32 entries to a step.
    let (lane, stretch) = (thread % WARP, u64::from(WARP) * COUNT_ITEMS as u64);
    let mut start = arch::global_thread() / u64::from(WARP) * stretch;
    let (mut any_bad, mut unsorted) = (false, false);
    while start < len {
        let (first, last) = (start as u32, (len - 1 - start) as u32);
        let place = |step: usize| step as u32 * WARP + lane;
        // The entry before the stretch comes too, to see whether the index is sorted already.
        let position = |step: usize| match step {
            COUNT_ITEMS => first.saturating_sub(1).into(),
            _ => u64::from(first + place(step).min(last)),
        };
        // SAFETY: positions are clamped to the index, a digit is below the number of bins, and the
        // whole warp is here.
        unsafe {
            let found = lookup.keys(lookup.index.read_many::<{ COUNT_ITEMS + 1 }>(position));
            let keys = found.keys;
            any_bad |= found.any_bad;
            unrolled!(step in COUNT_ITEMS => {
                let (key, a_step_back) = (keys[step], keys[(step + COUNT_ITEMS) % keys.len()]);
                let passed_on = if lane == WARP - 1 { a_step_back } else { key };
                unsorted |= key < arch::shuffle(passed_on, lane + WARP - 1);
                if place(step) <= last && params.plan.keys != 0 {
                    key.store(offset(params.plan.keys, start + u64::from(place(step)), 4));
                }
            });
            for pass in 0..params.passes {
                unrolled!(step in COUNT_ITEMS => {
                    if place(step) <= last {
                        let digit = Digit::new(pass, params.bits).of(keys[step]);
                        histograms.fetch_add(pass * MAX_BINS + digit, 1);
                    }
                });
            }
        }
        start += u64::from(params.count_blocks * WARPS) * stretch;
    }

    // SAFETY: every thread is here, and the fields are within the counters.
    unsafe {
        if arch::barrier_or(any_bad) && thread == 0 {
            1u32.store(params.counters + offset_of!(SortCounters, any_bad) as u64);
        }
        if arch::barrier_or(unsorted) && thread == 0 {
            1u32.store(params.counters + offset_of!(SortCounters, unsorted) as u64);
        }
        let totals = params.counters + offset_of!(SortCounters, histograms) as u64;
        for bin in own_bins() {
            let keys = histograms.get(bin);
            if keys != 0 {
                arch::fetch_add(offset(totals, bin.into(), 4), keys);
            }
        }
    }
}
