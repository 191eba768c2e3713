//! Sorts in one launch: an index that fits a tile, or one whose runs each stay within their own
//! rows.

use super::input::unsorted;
use super::pairs::Pair;
use super::rank::Tile;
use crate::arch::{self, Params, Shared, Word};
use crate::block::offset;
use crate::lookup::Keys;
use crate::params::{MAX_DIGIT_BITS, NO_ROW, RUN_DIGIT_BITS, SortParams};
use crate::unroll::unrolled_far;

/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn block<const ITEMS: usize>(params: Params<SortParams>, shared: Shared) {
    let (lookup, plan, place) = (&params.lookup, &params.plan, Tile::<ITEMS>::place);
    let len = lookup.index.len as u32;
    let mut tile = Tile::<ITEMS>::new(shared);
    // SAFETY: only places below `len` are read or written, and every thread takes the same steps.
    unsafe {
        let values = lookup.index.read_many::<ITEMS>(|step| place(step).min(len - 1).into());
        let Keys { keys, any_bad, .. } = lookup.keys(values);
        unrolled_far!(step in ITEMS => {
            if place(step) < len {
                tile.pairs[step] = Pair::new(keys[step], place(step));
                keys[step].store(offset(plan.keys, place(step).into(), 4));
            }
        });
        tile.sort::<MAX_DIGIT_BITS>(params.passes, params.bits);
        unrolled_far!(step in ITEMS => {
            if place(step) < len {
                tile.pairs[step].0.store(offset(plan.pairs, place(step).into(), 8));
            }
        });
        params.reporter.write_status(lookup, arch::barrier_or(any_bad), plan.status);
    }
}

/// A block sorts one run, by the few bits in which its rows differ. The index stands in the place
/// of the plan's keys, and an entry outside its run's rows is skipped. Each run ends with its own
/// skipped entries.
///
/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn runs<const ITEMS: usize>(params: Params<SortParams>, shared: Shared) {
    let (place, [run_len, run_rows]) = (Tile::<ITEMS>::place, params.run);
    let (start, base) = (arch::block_id() * run_len, arch::block_id() * run_rows);
    let len = run_len.min(params.lookup.index.len as u32 - start);
    let rows = run_rows.min(params.lookup.index.size as u32 - base);
    let mut tile = Tile::<ITEMS>::new(shared);
    // SAFETY: only places below `len` are read or written, and every thread takes the same steps.
    unsafe {
        let first = u64::from(start) + u64::from(place(0));
        let pairs = unsorted::<ITEMS>(&params, first, len.saturating_sub(place(0)));
        unrolled_far!(step in ITEMS => {
            let within = pairs[step].key().wrapping_sub(base);
            tile.pairs[step] = Pair::new(if within < rows { within } else { NO_ROW }, pairs[step].position());
        });
        tile.sort::<RUN_DIGIT_BITS>(params.passes, params.bits);
        unrolled_far!(step in ITEMS => {
            if place(step) < len {
                let pair = Pair::new(tile.pairs[step].key().saturating_add(base), tile.pairs[step].position());
                pair.0.store(offset(params.plan.pairs, (start + place(step)).into(), 8));
            }
        });
        params.reporter.write_status(
            &params.lookup,
            false,
            if start == 0 { params.plan.status } else { 0 },
        );
    }
}
