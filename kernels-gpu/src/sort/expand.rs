//! Builds a plan from offsets, which need no sort: an entry's key is the group that it lies in.
//!
//! Work is cut by entries, as everywhere. A thread guesses the group of its first entry, and
//! gallops on from there, so neither one long group nor a million empty ones hold it up. The keys
//! then pass through shared memory, so that a warp reads and writes consecutive entries.

use crate::arch::{self, Params, Shared};
use crate::lookup::Row;
use crate::params::{
    BLOCK_THREADS, EXPAND_ITEMS, ExpandParams, IndexKind, IndexList, NO_ROW, OffsetList,
};
use crate::unroll::unrolled;

const TILE: u32 = EXPAND_ITEMS as u32 * BLOCK_THREADS;

/// A key for each entry, and a gap after every 32, which keeps both ways through it off one bank.
pub(crate) const EXPAND_SHARED_BYTES: usize = 4 * padded(TILE) as usize;

#[inline(always)]
const fn padded(place: u32) -> u32 {
    place + place / 32
}

/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn expand(params: Params<ExpandParams>, shared: Shared) {
    let (offsets, index, plan) = (&params.offsets, &params.lookup.index, &params.plan);
    let mut bad = false;
    // SAFETY: entries are within the plan, and every thread reaches the status.
    unsafe {
        for_each_entry(
            offsets,
            index,
            shared,
            #[inline(always)]
            |entry, mut key, value| {
                if index.kind != IndexKind::ABSENT {
                    let row = index.check_bounds(value);
                    bad |= row == Row::BAD;
                    key = if row.number().is_some() { key } else { NO_ROW };
                }
                plan.set_unsorted(entry, key);
            },
        );
        bad |= offsets.has_bad_share(params.blocks as u32);
        params.reporter.agree_on_status(bad, &params.lookup, offsets, plan.status);
    }
}

/// Calls `visit` with each of this thread's entries, its group or [`NO_ROW`], and its value in any
/// `index`.
///
/// # Safety
///
/// Every thread of the block must make this same call. Both lists must be readable, the index have
/// an item for each entry, and `shared` [`EXPAND_SHARED_BYTES`].
#[inline(always)]
pub(crate) unsafe fn for_each_entry(
    offsets: &OffsetList,
    index: &IndexList,
    shared: Shared,
    mut visit: impl FnMut(u64, u32, i64),
) {
    let (keys, len) = (shared.after::<u32>(0), offsets.entries.size);
    let start = u64::from(arch::block_id()) * u64::from(TILE);
    let place = |step: usize| arch::thread_id() + step as u32 * BLOCK_THREADS;
    if start >= len {
        return;
    }
    let mut values = [0; EXPAND_ITEMS];
    // SAFETY: positions are kept within their lists, and each thread writes its own keys before the
    // barrier.
    unsafe {
        if index.kind != IndexKind::ABSENT {
            values = index.read_many(|step| (start + u64::from(place(step))).min(len - 1));
        }
        find_groups(offsets, start, keys);
        arch::barrier();
        unrolled!(step in EXPAND_ITEMS => {
            let entry = start + u64::from(place(step));
            if entry < len {
                visit(entry, keys.get(padded(place(step))), values[step]);
            }
        });
    }
}

/// Writes the groups of this thread's consecutive entries of the tile at `start` to `keys`.
/// Whatever the offsets hold, each is a group or [`NO_ROW`].
///
/// # Safety
///
/// `offsets` must describe readable memory, and `keys` have [`EXPAND_SHARED_BYTES`].
#[inline(always)]
unsafe fn find_groups(offsets: &OffsetList, start: u64, keys: Shared<u32>) {
    let (groups, first) = (offsets.groups(), arch::thread_id() * EXPAND_ITEMS as u32);
    let mut entry = start as u32 + first;
    // SAFETY: every search stays within the offsets.
    unsafe {
        let read = |at: u32| offsets.get(at);
        let end_of = |group: u32| read((group + 1).min(groups));
        let mut group = offsets.group_before(entry);
        let (covered, mut end) = (read(0), end_of(group));
        for place in first..first + EXPAND_ITEMS as u32 {
            if entry >= end {
                group = offsets.group_from(group, entry);
                end = end_of(group);
            }
            let joins = (covered..end).contains(&entry) && group < groups;
            keys.set(padded(place), if joins { group } else { NO_ROW });
            entry = entry.wrapping_add(1);
        }
    }
}
