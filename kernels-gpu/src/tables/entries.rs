//! The kernels in which a subgroup takes one entry.

use super::rows::Table;
use crate::arch::{self, Accumulator, Half, Params, Quad, Shared, Word};
use crate::block::{gallop, offset};
use crate::number::{Number, Sum, subgroup_sum};
use crate::params::{BLOCK_THREADS, NO_ROW, SDDMM_CHAINS, TablesParams};
use crate::reduce::State;
use crate::sort::Pair;

/// The dot product of each entry's row and its bag's gradient, in the order of `sddmm`. The plan is
/// by bag, and need not be sorted.
///
/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn bag_dots<T: Number>(params: Params<TablesParams>, _: Shared) {
    let (reduce, entry) = (&params.reduce, arch::global_thread() >> params.subgroup_bits);
    let (exists, mut chain) = (entry < reduce.len.into(), T::Sum::ZERO);
    // SAFETY: an entry with a key has a row in that bag's table. Whole warps reach the sum.
    unsafe {
        let is_good = reduce.reporter.check_status(reduce.plan.status) && exists;
        let key = if is_good { u32::load(offset(reduce.plan.keys, entry, 4)) } else { NO_ROW };
        if key != NO_ROW {
            let (number, sample) = params.bags.div_rem(key.into());
            let (table, row) = (Table::new(params.tables, number), reduce.via.read(entry) as u32);
            let (shape, rows, mut column) = (table.shape(), table.array(0), params.lane());
            chain = if shape.width > 0 { T::Sum::IDENTITY } else { chain };
            while column < shape.width {
                let grad = T::read(params.pooled_of(shape).at(sample as u32, column));
                chain = chain.plus(T::read(rows.at(row, column)).times(grad));
                column += SDDMM_CHAINS;
            }
        }
        let (sum, target) =
            (subgroup_sum(chain, params.subgroup_bits), params.out.at(entry as u32, 0));
        match params.is_wide {
            _ if !exists || params.lane() != 0 => {}
            0 => T::pack::<T::Word>(|_| sum).store(target),
            _ => State::store(sum, target),
        }
    }
}

/// The row and the table of each of a block's entries.
pub(crate) const FETCH_SHARED_BYTES: usize = 8 * BLOCK_THREADS as usize;

/// Copies each distinct row to the row of `out` at which its group starts in the plan, which is by
/// row. Requests thus walk through the tables' pages in order. The few blocks take turns, in which
/// a thread looks at one entry, and then a subgroup copies one row.
///
/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn fetch_bags(params: Params<TablesParams>, shared: Shared) {
    let (wanted, thread) = (shared.after::<u64>(0), arch::thread_id());
    let mut first = u64::from(arch::block_id()) * u64::from(BLOCK_THREADS);
    // SAFETY: every thread takes the same turns, and barriers part the list's writes from its reads.
    unsafe {
        while first < params.reduce.len.into() {
            wanted.set(thread, params.assign_slot(first + u64::from(thread)).0);
            arch::barrier();
            let mut at = thread >> params.subgroup_bits;
            while at < BLOCK_THREADS {
                params.copy_row(Pair(wanted.get(at)), first as u32 + at);
                at += BLOCK_THREADS >> params.subgroup_bits;
            }
            arch::barrier();
            first += u64::from(params.reduce.blocks) * u64::from(BLOCK_THREADS);
        }
    }
}

/// Each method needs the plan to be built.
#[allow(clippy::missing_safety_doc)]
impl TablesParams {
    /// Writes the entry's slot. If it starts a group, returns its key and table, and else no key.
    #[inline(always)]
    unsafe fn assign_slot(&self, entry: u64) -> Pair {
        let (reduce, len, none) = (&self.reduce, self.reduce.len.into(), Pair::new(NO_ROW, 0));
        if entry >= len {
            return none;
        }
        // SAFETY: the entry exists. `has_key` refuses one below 0, which wraps.
        unsafe {
            let pair = reduce.plan.pair(entry);
            let has_row = reduce.reporter.check_status(reduce.plan.status) && pair.key() != NO_ROW;
            let repeats =
                |back: u64| reduce.plan.has_key(len, entry.wrapping_sub(back), pair.key());
            let slot = if has_row { entry - gallop(repeats) } else { u64::MAX };
            slot.store(offset(self.slots, pair.position().into(), 8));
            if slot != entry {
                return none;
            }
            let source = reduce.via.read(pair.position().into());
            Pair::new(pair.key(), self.bags.div_rem(source as u64).1 as u32)
        }
    }

    /// This thread's share of the row that [`assign_slot`](Self::assign_slot) named, if any.
    #[inline(always)]
    unsafe fn copy_row(&self, wanted: Pair, slot: u32) {
        if wanted.key() == NO_ROW {
            return;
        }
        let ([element_bytes, bytes], table) =
            (self.bytes, Table::new(self.tables, wanted.position().into()));
        let columns = bytes >> element_bytes.trailing_zeros();
        // SAFETY: an entry with a key has that row in its source's table.
        unsafe {
            let (shape, rows, mut column) = (table.shape(), table.array(0), self.lane() * columns);
            while column < shape.width {
                let (from, to) =
                    (rows.at(wanted.key() - shape.first_key, column), self.out.at(slot, column));
                match bytes {
                    16 => Quad::load(from).store(to),
                    8 => u64::load(from).store(to),
                    4 => u32::load(from).store(to),
                    _ => Half::load(from).store(to),
                }
                column += columns << self.subgroup_bits;
            }
        }
    }
}
