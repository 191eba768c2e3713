//! Combines the partial sums of long groups. Each launch is eight levels of the tree.
//!
//! A thread takes one element of up to [`FAN_IN`] partial sums that are a whole subtree. It
//! finishes the group if they are all that it has, and otherwise leaves their sum in place of the
//! first.

use super::number::{Number, Sum};
use crate::arch::{self, Accumulator, Params, Shared, Word};
use crate::block::{gallop, offset, unrolled};
use crate::params::{FAN_IN, LEAF, ReduceParams};

/// Partial sums that a thread has in flight.
const BATCH: usize = 16;

/// Levels of the tree above a batch, and its root.
const LEVELS: usize = (FAN_IN as usize / BATCH).ilog2() as usize + 1;

/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn join<T: Number>(params: Params<ReduceParams>, _: Shared) {
    // SAFETY: only joins that were written are read, and each element is within a row.
    unsafe {
        let joins = u32::load(params.join_count).min(2 * params.len.div_ceil(LEAF));
        let mut item = arch::global_thread();
        while item < u64::from(joins) * params.operands.lanes.value {
            let (number, element) = params.operands.lanes.div_rem(item);
            let join = u64::load(offset(params.joins, number, 8));
            join_element::<T>(&params, join & 0xFFFF_FFFF, join >> 32, element);
            item += params.join_threads;
        }
    }
}

/// # Safety
///
/// Leaf number `leaf` of a group of several must start at `entry`, and `element` be within a row.
#[inline(always)]
unsafe fn join_element<T: Number>(
    params: &Params<ReduceParams>,
    entry: u64,
    leaf: u64,
    element: u64,
) {
    type Partial<T> = <<T as Number>::Sum as Number>::Word;
    let (span, sum_bytes) = (params.join_span, u64::from(Partial::<T>::BYTES));
    let entry_of = |child: u64| entry + child * span * u64::from(LEAF);
    let row_bytes = params.operands.lanes.value * sum_bytes;
    let partial = |is_first| params.partial_row(entry, is_first, row_bytes) + element * sum_bytes;
    // Each later leaf has its partial sums two rows on from the one before.
    let (own, later_leaves) = (partial(leaf == 0), partial(false));
    // SAFETY: a child is read only if its entry exists, and so has a row of partials. A listed
    // entry's key is a row of the target.
    unsafe {
        let key = params.plan.pair(entry).key();
        let exists = |child: u64| params.plan.has_key(params.len.into(), entry_of(child), key);
        if leaf & (span * u64::from(FAN_IN) - 1) != 0 {
            return;
        }
        let children = gallop(|child| child <= FAN_IN.into() && exists(child)) as u32 + 1;
        // A subtree with one child has its sum in place, or its group is finished already.
        if children == 1 {
            return;
        }

        // A binary counter: `waiting[level]` is a left subtree whose right one is still to come.
        let mut waiting = [T::Sum::NOTHING; LEVELS];
        let (mut first, mut next) = (0, later_leaves);
        while first < children.min(FAN_IN) {
            let mut sums = [T::Sum::NOTHING; BATCH];
            unrolled!(at in BATCH => {
                if first + (at as u32) < children {
                    let address = if at == 0 && first == 0 { own } else { next };
                    sums[at] = T::Sum::unpack(Partial::<T>::load_mutable(address), 0);
                }
                next = next.wrapping_add(2 * span * row_bytes);
            });
            let (mut carry, mut rising) = (tree(sums), true);
            unrolled!(level in LEVELS => {
                if rising {
                    rising = first & ((BATCH as u32) << level) != 0;
                    carry = waiting[level].plus(carry);
                    waiting[level] = if rising { T::Sum::NOTHING } else { carry };
                }
            });
            first += BATCH as u32;
        }
        let mut total = [T::Sum::NOTHING; 8];
        unrolled!(level in LEVELS => { total[0] = waiting[level].plus(total[0]); });

        if leaf == 0 && children <= FAN_IN {
            let column = params.operands.column(params, element);
            column.finish::<T, T::Word>(key.into(), column.old(key.into()), &mut total);
        } else {
            T::Sum::pack::<Partial<T>>(|_| total[0]).store(own);
        }
    }
}

#[inline(always)]
fn tree<S: Sum>(mut sums: [S; BATCH]) -> S {
    // Node `n` of the tree takes the place of its left child once both children are done.
    unrolled!(at in BATCH / 2 => { sums[at] = sums[2 * at].plus(sums[2 * at + 1]); });
    unrolled!(at in BATCH / 4 => { sums[at] = sums[2 * at].plus(sums[2 * at + 1]); });
    sums[0].plus(sums[1]).plus(sums[2].plus(sums[3]))
}
