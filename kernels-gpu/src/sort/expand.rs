//! Builds a plan from offsets, which need no sort: an entry's key is the group that it lies in.
//!
//! Work is cut by entries, as everywhere. A thread bisects the offsets for its first entry, and
//! gallops on from there, so neither one long group nor a million empty ones hold it up.

use crate::arch::{self, Params, Quad, Shared, Word};
use crate::block::{bisect, gallop, offset, unrolled};
use crate::lookup::{Checked, Row};
use crate::params::{BLOCK_THREADS, EXPAND_DEPTH, ExpandParams, IndexKind, NO_ROW};

/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn expand(params: Params<ExpandParams>, _: Shared) {
    let (offsets, index, plan) = (&params.offsets.entries, &params.lookup.index, &params.plan);
    let (len, groups) = (offsets.size, offsets.len - 1);
    let first = arch::global_thread() * EXPAND_DEPTH as u64;
    let mut bad = false;
    // SAFETY: every search stays within the offsets whatever they hold, positions are clamped to the
    // index, and the plan has room for whole groups of four. Every thread reaches the verdict.
    unsafe {
        if first < len {
            let mut values = [0; EXPAND_DEPTH];
            if index.kind != IndexKind::ABSENT {
                values = index.read_many(|step| (first + step as u64).min(len - 1));
            }
            let end_of = |group: u64| offsets.read((group + 1).min(groups));
            let mut group = bisect(groups, |group| offsets.read(group) <= first as i64);
            let (start, mut end) = (offsets.read(0), end_of(group));
            let mut keys = [NO_ROW; EXPAND_DEPTH];
            unrolled!(step in EXPAND_DEPTH => {
                let entry = (first + step as u64) as i64;
                if entry >= end {
                    group += gallop(|on| group + on < groups && offsets.read(group + on) <= entry);
                    end = end_of(group);
                }
                let mut joins = (start..end).contains(&entry) && group < groups;
                if index.kind != IndexKind::ABSENT {
                    let row = index.judge(values[step]);
                    bad |= row == Row::BAD;
                    joins &= row.number().is_some();
                }
                keys[step] = if joins { group as u32 } else { NO_ROW };
            });
            unrolled!(four in EXPAND_DEPTH / 4 => {
                let (entry, at) = (first + 4 * four as u64, 4 * four);
                let [a, b, c, d] = [keys[at], keys[at + 1], keys[at + 2], keys[at + 3]];
                if entry < len {
                    Quad(a, b, c, d).store(offset(plan.keys, entry, 4));
                }
                if entry < len && plan.pairs != 0 {
                    let (pairs, position) = (offset(plan.pairs, entry, 8), entry as u32);
                    Quad(position, a, position + 1, b).store(pairs);
                    Quad(position + 2, c, position + 3, d).store(pairs + 16);
                }
            });
        }

        let tile = u64::from(arch::block_id()) * u64::from(BLOCK_THREADS) * EXPAND_DEPTH as u64;
        let end = offsets.len.min(tile + u64::from(BLOCK_THREADS) * EXPAND_DEPTH as u64);
        let mut position = tile + u64::from(arch::thread_id());
        while position < end {
            bad |= params.offsets.check(position).row == Row::BAD;
            position += u64::from(BLOCK_THREADS);
        }
        params.reporter.share_verdict(bad, &params.lookup, &params.offsets, plan.verdict);
    }
}
