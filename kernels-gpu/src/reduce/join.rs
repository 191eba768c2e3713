//! Combines the partial sums of long groups. Each launch is eight levels of the tree.
//!
//! A thread takes one element of up to [`FAN_IN`] partial sums that are a whole subtree. It
//! finishes the group if they are all that it has, and otherwise leaves their sum in place of the
//! first.

use super::fold::{Finished, Fold, Partial};
use super::number::{Number, Sum};
use crate::arch::{self, Params, Shared, Word};
use crate::block::{offset, unrolled};
use crate::params::{FAN_IN, LEAF, ReduceParams};

/// Partial sums that a thread has in flight.
const BATCH: usize = 16;

/// Levels of the tree above a batch, and its root.
const LEVELS: usize = (FAN_IN as usize / BATCH).ilog2() as usize + 1;

/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn join<T: Number, F: Fold>(params: Params<ReduceParams>, _: Shared) {
    // SAFETY: only joins that were written are read, and each element is within a row.
    unsafe {
        let joins = u32::load(params.join_count).min(2 * params.len.div_ceil(LEAF));
        let mut item = arch::global_thread();
        while item < u64::from(joins) * params.operands.lanes.value {
            let (number, element) = params.operands.lanes.div_rem(item);
            let join = u64::load(offset(params.joins, number, 8));
            join_element::<T, F>(&params, join & 0xFFFF_FFFF, join >> 32, element);
            item += params.join_threads;
        }
    }
}

/// # Safety
///
/// Leaf number `leaf` of a group of several must start at `entry`, and `element` be within a row.
#[inline(always)]
unsafe fn join_element<T: Number, F: Fold>(
    params: &Params<ReduceParams>,
    entry: u64,
    leaf: u64,
    element: u64,
) {
    let (span, sum_bytes) = (params.join_span, F::bytes::<T::Sum>());
    let entry_of = |child: u64| entry + child * span * u64::from(LEAF);
    let row_bytes = params.operands.lanes.value * sum_bytes;
    let partial = |is_first| params.partial_row(entry, is_first, row_bytes) + element * sum_bytes;
    // Each later leaf has its partial sums two rows on from the one before.
    let (own, later_leaves) = (partial(leaf == 0), partial(false));
    // SAFETY: a child is read only if its entry exists, and so has a row of partials. A listed
    // entry's key is a row of the target.
    unsafe {
        let key = params.plan.pair(entry).key();
        let last = u64::from(params.len) - 1;
        // With no branch, so that the probes need not wait for one another.
        let exists = |child: u64| {
            (entry_of(child) <= last) & (params.plan.pair(entry_of(child).min(last)).key() == key)
        };
        // A subtree with one child has its sum in place, or its group is finished already.
        if leaf & (span * u64::from(FAN_IN) - 1) != 0 || !exists(1) {
            return;
        }
        let children = count_children(exists);

        // A binary counter: `waiting[level]` is a left subtree whose right one is still to come.
        let mut waiting = [F::nothing(); LEVELS];
        let (mut first, mut next) = (0, later_leaves);
        while first < children.min(FAN_IN) {
            let mut sums = [F::nothing(); BATCH];
            unrolled!(at in BATCH => {
                if first + (at as u32) < children {
                    let address = if at == 0 && first == 0 { own } else { next };
                    sums[at] = F::load(address);
                }
                next = next.wrapping_add(2 * span * row_bytes);
            });
            let (mut carry, mut rising) = (tree::<T::Sum, F>(sums), true);
            unrolled!(level in LEVELS => {
                if rising {
                    rising = first & ((BATCH as u32) << level) != 0;
                    carry = F::merge(waiting[level], carry);
                    waiting[level] = if rising { F::nothing() } else { carry };
                }
            });
            first += BATCH as u32;
        }
        let mut total = [F::nothing(); 8];
        unrolled!(level in LEVELS => { total[0] = F::merge(waiting[level], total[0]); });

        if leaf == 0 && children <= FAN_IN {
            let (column, row) = (params.operands.column(params, element), key.into());
            let lane = Finished { params, column, row, old: column.old(row) };
            F::finish::<T, T::Word>(lane, &total, || {
                params.plan.group_size(params.len.into(), entry)
            });
        } else {
            F::store(total[0], own);
        }
    }
}

/// How many of the children from 0 to [`FAN_IN`] exist, given that the first does. Its probes are
/// in flight 16 at a time, where a search would wait for each.
#[inline(always)]
fn count_children(exists: impl Fn(u64) -> bool) -> u32 {
    const PROBES: u32 = FAN_IN.isqrt();
    let (mut last, mut step) = (0, 1);
    // Most groups end within the first round. A longer one takes a coarse round and a fine one.
    loop {
        let mut found = 0;
        unrolled!(probe in PROBES => {
            found += u32::from(exists((last + (probe as u32 + 1) * step).into()));
        });
        let is_first_round = last == 0;
        last += found * step;
        step = match step {
            1 if is_first_round && found == PROBES => PROBES,
            1 => return last.min(FAN_IN) + 1,
            _ => 1,
        };
    }
}

#[inline(always)]
fn tree<S: Sum, F: Fold>(mut sums: [Partial<S>; BATCH]) -> Partial<S> {
    // Node `n` of the tree takes the place of its left child once both children are done.
    unrolled!(at in BATCH / 2 => { sums[at] = F::merge(sums[2 * at], sums[2 * at + 1]); });
    unrolled!(at in BATCH / 4 => { sums[at] = F::merge(sums[2 * at], sums[2 * at + 1]); });
    F::merge(F::merge(sums[0], sums[1]), F::merge(sums[2], sums[3]))
}
