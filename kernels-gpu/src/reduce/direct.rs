//! Kernels in which a thread takes one lane of one entry, and no group is summed. Each is unsafe as
//! those of [`super`] are.

#![allow(clippy::missing_safety_doc)]

use bytemuck::Zeroable;

use super::number::{Number, Sum};
use super::operands::Column;
use crate::arch::{self, Accumulator, Params, Quad, Shared, Word};
use crate::block::store_first;
use crate::lookup::Row;
use crate::params::{BlankParams, DIRECT_DEPTH, DirectParams, NO_ROW, ReduceParams};
use crate::unroll::unrolled;

/// Copies the last row of each group to the target.
#[inline(always)]
pub(crate) unsafe fn copy_last<W: Word>(params: Params<ReduceParams>, _: Shared) {
    let (entry, lane) = params.operands.lanes.div_rem(arch::global_thread());
    let len = u64::from(params.len);
    // SAFETY: the plan is built; its keys are rows of the target, and its positions of the source.
    unsafe {
        if params.reporter.admits(params.plan.verdict) && entry < len {
            let pair = params.plan.pair(entry);
            if pair.key() != NO_ROW && !params.plan.has_key(len, entry + 1, pair.key()) {
                let column = params.operands.column(&params, lane);
                W::load(column.source(pair.position().into()))
                    .store(column.target(pair.key().into()));
            }
        }
    }
}

/// A thread's part of an addition: one column of entries that are spread evenly over the index,
/// which has fewer than 2^32 entries and rows.
struct Part<'a, W> {
    column: Column<'a>,
    /// [`NO_ROW`] for an entry that is skipped, bad or past the end.
    rows: [u32; DIRECT_DEPTH],
    words: [W; DIRECT_DEPTH],
    any_bad: bool,
}

impl<'a, W: Word> Part<'a, W> {
    /// Reading `ONCE`, past L1, gains `add/scalar` 0.5%.
    #[inline(always)]
    unsafe fn load<const ONCE: bool>(params: &'a Params<DirectParams>) -> Self {
        let index = &params.lookup.index;
        let (first, lane) = params.operands.lanes.div_rem(arch::global_thread());
        let (len, first) = (index.len as u32, first as u32);
        let apart = len.div_ceil(DIRECT_DEPTH as u32);
        let exists = |step: usize| first < apart && first + step as u32 * apart < len;
        let position =
            |step: usize| if exists(step) { first + step as u32 * apart } else { 0 }.into();
        // SAFETY: the lane is within a row, and each position within the index and the source.
        unsafe {
            let entries = index.read_all::<DIRECT_DEPTH, ONCE>(position);
            let column = params.operands.column(params, lane);
            let (mut words, mut rows) = ([W::zeroed(); DIRECT_DEPTH], [NO_ROW; DIRECT_DEPTH]);
            let mut any_bad = false;
            unrolled!(step in DIRECT_DEPTH => {
                let at = column.source(position(step));
                words[step] = if ONCE { W::load_once(at) } else { W::load(at) };
            });
            unrolled!(step in DIRECT_DEPTH => {
                let row = index.judge(entries[step]);
                any_bad |= row == Row::BAD;
                if exists(step) && let Some(number) = row.number() {
                    rows[step] = number as u32;
                }
            });
            Self { column, rows, words, any_bad }
        }
    }
}

/// Tells every thread whether the index has a bad entry.
#[inline(always)]
unsafe fn is_bad(params: &DirectParams) -> bool {
    let index = &params.lookup.index;
    // SAFETY: without that word the index is short, and every thread takes the same branch.
    unsafe {
        match params.any_bad {
            0 => arch::barrier_or(index.is_any_bad(index.read_share())),
            any_bad => u32::load(any_bad) == 1,
        }
    }
}

/// Every thread must call it.
#[inline(always)]
unsafe fn report(params: &DirectParams) {
    if arch::block_id() == 0 {
        // SAFETY: the whole block is here.
        unsafe { params.reporter.report_first_bad(1, |_| params.lookup) };
    }
}

/// Adds each element to a target of accumulators with an atomic, unless the index has a bad entry.
#[inline(always)]
pub(crate) unsafe fn add_atomic<T: Number>(params: Params<DirectParams>, _: Shared) {
    // SAFETY: each entry was judged as it was read, so its row is one of the target's.
    unsafe {
        let Part { column, rows, words, any_bad } = Part::<T::Word>::load::<true>(&params);
        if params.is_trial == 0 {
            if is_bad(&params) {
                return report(&params);
            }
        } else if any_bad {
            1u32.store(params.any_bad);
        }
        unrolled!(step in DIRECT_DEPTH => {
            if rows[step] != NO_ROW {
                T::unpack(words[step], 0).add_atomically(column.target(rows[step].into()));
            }
        });
    }
}

/// Adds the accumulators of a trial to the target, unless it met a bad entry. Those that it never
/// touched still hold [`Sum::NOTHING`].
#[inline(always)]
pub(crate) unsafe fn deposit<T: Number>(params: Params<DirectParams>, _: Shared) {
    let (row, element) = params.operands.lanes.div_rem(arch::global_thread());
    // SAFETY: source and target both have the rows that the index chooses from.
    unsafe {
        if u32::load(params.any_bad) == 1 {
            report(&params);
        } else if row < params.lookup.index.size {
            let column = params.operands.column(&params, element);
            let (sum, old) = (T::Sum::read(column.source(row)), column.old::<T::Word>(row));
            if T::Sum::narrow(sum) != T::Sum::narrow(T::Sum::NOTHING) {
                column.finish::<T, _>(row, old, &mut [sum; 8]);
            }
        }
    }
}

/// Finishes each entry as a group of its own, unless the index has a bad one.
#[inline(always)]
pub(crate) unsafe fn add_distinct<T: Number>(params: Params<DirectParams>, _: Shared) {
    // SAFETY: each entry was judged as it was read, so its row is one of the target's.
    unsafe {
        let Part { column, rows, words, .. } = Part::<Quad>::load::<false>(&params);
        if is_bad(&params) {
            return report(&params);
        }
        let mut old = [Quad::zeroed(); DIRECT_DEPTH];
        unrolled!(step in DIRECT_DEPTH => {
            if rows[step] != NO_ROW {
                old[step] = column.old(rows[step].into());
            }
        });
        unrolled!(step in DIRECT_DEPTH => {
            if rows[step] != NO_ROW {
                column.finish::<T, _>(rows[step].into(), old[step], &mut T::unpack_all(words[step]));
            }
        });
    }
}

/// Sets one lane of the target in each thread.
#[inline(always)]
pub(crate) unsafe fn blank(params: Params<BlankParams>, _: Shared) {
    let (number, [a, b, c, d]) = (arch::global_thread(), params.value);
    let (row, lane) = params.operands.lanes.div_rem(number);
    // SAFETY: the lane is within the target.
    unsafe {
        let good = params.verdict == 0 || params.reporter.admits(params.verdict);
        if good && number < params.total_lanes {
            let target = params.operands.column(&params, lane).target(row);
            store_first(Quad(a, b, c, d), params.lane_bytes as u32, target);
        }
    }
}
