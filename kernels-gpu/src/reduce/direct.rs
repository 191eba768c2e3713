//! Kernels in which a thread takes one vector of one entry, and no group is summed. Each is unsafe
//! as those of [`super`] are.

#![allow(clippy::missing_safety_doc)]

use bytemuck::Zeroable;

use crate::arch::{self, Accumulator, Params, Quad, Shared, Word};
use crate::block::store_first;
use crate::lookup::Caching;
use crate::lookup::Row;
use crate::number::{Number, Sum};
use crate::operands::Column;
use crate::params::{AddParams, DIRECT_ITEMS, FillParams, NO_ROW, ReduceParams};
use crate::unroll::unrolled;

/// Copies the last row of each group to the target.
#[inline(always)]
pub(crate) unsafe fn copy_last<W: Word>(params: Params<ReduceParams>, _: Shared) {
    let (entry, vector) = params.operands.vectors.div_rem(arch::global_thread());
    let len = u64::from(params.len);
    // SAFETY: the plan is built; its keys are rows of the target, and its positions of the source.
    unsafe {
        if params.reporter.check_status(params.plan.status) && entry < len {
            let pair = params.plan.pair(entry);
            if pair.key() != NO_ROW && !params.plan.has_key(len, entry + 1, pair.key()) {
                let column = params.operands.column(&params, vector);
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
    rows: [u32; DIRECT_ITEMS],
    words: [W; DIRECT_ITEMS],
    any_bad: bool,
}

impl<'a, W: Word> Part<'a, W> {
    /// Reading `ONCE`, past L1, gains `add/scalar` 0.5%.
    #[inline(always)]
    unsafe fn load<const ONCE: bool>(params: &'a Params<AddParams>) -> Self {
        let index = &params.lookup.index;
        let (first, vector) = params.operands.vectors.div_rem(arch::global_thread());
        let (len, first) = (index.len as u32, first as u32);
        let apart = len.div_ceil(DIRECT_ITEMS as u32);
        let exists = |step: usize| first < apart && first + step as u32 * apart < len;
        let position =
            |step: usize| if exists(step) { first + step as u32 * apart } else { 0 }.into();
        // SAFETY: the vector is within a row, and each position within the index and the source.
        unsafe {
            let entries = index.read_all::<DIRECT_ITEMS>(
                if ONCE { Caching::Once } else { Caching::Usual },
                position,
            );
            let column = params.operands.column(params, vector);
            let (mut words, mut rows) = ([W::zeroed(); DIRECT_ITEMS], [NO_ROW; DIRECT_ITEMS]);
            let mut any_bad = false;
            unrolled!(step in DIRECT_ITEMS => {
                let at = column.source(position(step));
                words[step] = if ONCE { W::load_once(at) } else { W::load(at) };
            });
            unrolled!(step in DIRECT_ITEMS => {
                let row = index.check_bounds(entries[step]);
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
unsafe fn is_bad(params: &AddParams) -> bool {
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
unsafe fn report(params: &AddParams) {
    if arch::block_id() == 0 {
        // SAFETY: the whole block is here.
        unsafe { params.reporter.report_first_bad(1, |_| params.lookup) };
    }
}

/// Adds each element to a target of accumulators with an atomic, unless the index has a bad entry.
#[inline(always)]
pub(crate) unsafe fn add_atomic<T: Number>(params: Params<AddParams>, _: Shared) {
    // SAFETY: each entry was bounds-checked as it was read, so its row is one of the target's.
    unsafe {
        let Part { column, rows, words, any_bad } = Part::<T::Word>::load::<true>(&params);
        if params.is_scratch == 0 {
            if is_bad(&params) {
                return report(&params);
            }
        } else if any_bad {
            1u32.store(params.any_bad);
        }
        unrolled!(step in DIRECT_ITEMS => {
            if rows[step] != NO_ROW {
                T::unpack(words[step], 0).add_atomically(column.target(rows[step].into()));
            }
        });
    }
}

/// Adds the scratch sums to the target, unless the index had a bad entry. Those that no entry
/// touched still hold [`Sum::IDENTITY`].
#[inline(always)]
pub(crate) unsafe fn commit<T: Number>(params: Params<AddParams>, _: Shared) {
    let (row, element) = params.operands.vectors.div_rem(arch::global_thread());
    // SAFETY: source and target both have the rows that the index chooses from.
    unsafe {
        if u32::load(params.any_bad) == 1 {
            report(&params);
        } else if row < params.lookup.index.size {
            let column = params.operands.column(&params, element);
            let (sum, old) = (T::Sum::read(column.source(row)), column.old::<T::Word>(row));
            if T::Sum::narrow(sum) != T::Sum::narrow(T::Sum::IDENTITY) {
                column.finish::<T, _>(row, old, &mut [sum; 8]);
            }
        }
    }
}

/// Finishes each entry as a group of its own, unless the index has a bad one.
#[inline(always)]
pub(crate) unsafe fn add_distinct<T: Number>(params: Params<AddParams>, _: Shared) {
    // SAFETY: each entry was bounds-checked as it was read, so its row is one of the target's.
    unsafe {
        let Part { column, rows, words, .. } = Part::<Quad>::load::<false>(&params);
        if is_bad(&params) {
            return report(&params);
        }
        let mut old = [Quad::zeroed(); DIRECT_ITEMS];
        unrolled!(step in DIRECT_ITEMS => {
            if rows[step] != NO_ROW {
                old[step] = column.old(rows[step].into());
            }
        });
        unrolled!(step in DIRECT_ITEMS => {
            if rows[step] != NO_ROW {
                column.finish::<T, _>(rows[step].into(), old[step], &mut T::unpack_all(words[step]));
            }
        });
    }
}

/// Sets one vector of the target in each thread.
#[inline(always)]
pub(crate) unsafe fn fill(params: Params<FillParams>, _: Shared) {
    let (number, [a, b, c, d]) = (arch::global_thread(), params.value);
    let (row, vector) = params.operands.vectors.div_rem(number);
    // SAFETY: the vector is within the target.
    unsafe {
        let good = params.status == 0 || params.reporter.check_status(params.status);
        if good && number < params.total_vectors {
            let target = params.operands.column(&params, vector).target(row);
            store_first(Quad(a, b, c, d), params.vector_bytes as u32, target);
        }
    }
}
