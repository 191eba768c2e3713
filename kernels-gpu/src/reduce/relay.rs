//! SpMM on a graph so small and narrow that the wait for its longest leaves decides the time.
//!
//! A leaf must be summed left to right, but it need not be loaded so. A few adjacent threads each
//! load a share of it, and then pass the running sum from one to the next.
//!
//! ```text
//! each thread loads its share of the terms
//! for each thread in turn: all add their share to the running sum, and keep that thread's result
//! ```

use super::fold::Add;
use crate::arch::{self, Accumulator, Params, Shared, Word};
use crate::number::{Number, Sum};
use crate::operands::Column;
use crate::params::{RELAY_SHARE, ScheduledParams};
use crate::sort::{Batch, ListedLeaf};
use crate::unroll::unrolled;

/// A vector of each of a thread's consecutive entries.
type Terms<S> = [[S; 8]; RELAY_SHARE];

/// [`scheduled`](super::scheduled), with at most one weight for each vector.
///
/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn relayed_spmm<T: Number, W: Word>(params: Params<ScheduledParams>, _: Shared) {
    let ScheduledParams { reduce, schedule, slicing, relay_bits } = &*params;
    let (relay, vectors) = (Relay { bits: *relay_bits as u32 }, reduce.operands.vectors.value);
    let (slice, place, turn) = slicing.own();
    let vector = (slice * slicing.threads.value + turn) >> relay.bits;
    // SAFETY: as for `scheduled`. A thread without a leaf takes its warp's turns, but touches no
    // row.
    unsafe {
        if arch::global_thread() == 0 {
            reduce.reporter.check_status(reduce.plan.status);
        }
        let own = schedule.leaf(place).filter(|_| vector < vectors);
        let listed = own.unwrap_or(ListedLeaf::UNUSED);
        let column = reduce.operands.column(&params, vector.min(vectors - 1));
        let sums = relay.sum::<T, W>(
            listed.leaf.len(),
            #[inline(always)]
            |done| weighted_terms::<T, W>(&params, &column, listed, done),
        );
        if own.is_some() && relay.place() == 0 {
            listed.finish::<T, W, Add>(&params, vector, &sums);
        }
    }
}

/// # Safety
///
/// The leaf must be one of the schedule's, or unused, and the column one of the operands'.
#[inline(always)]
unsafe fn weighted_terms<T: Number, W: Word>(
    ScheduledParams { reduce, schedule, .. }: &ScheduledParams,
    column: &Column,
    listed: ListedLeaf,
    done: u32,
) -> Terms<T::Sum> {
    let (transform, has_weights) = (&reduce.transform, column.weight(0, 0).is_some());
    let mut words = [T::pack::<W>(|_| T::Sum::IDENTITY); RELAY_SHARE];
    let mut weights = [0; RELAY_SHARE];
    // SAFETY: only the leaf's edges are followed.
    let batch: Batch<RELAY_SHARE> =
        unsafe { listed.batch(schedule, &reduce.plan, done, has_weights) };
    unrolled!(step in RELAY_SHARE => {
        // SAFETY: the edge has a row, and a weight if any does.
        unsafe {
            if batch.has(step) {
                words[step] = W::load(column.source(batch.neighbours[step].into()));
            }
            if batch.has(step) & has_weights {
                weights[step] = transform.load_weight::<T>(column.weight_of(batch.positions[step].into()));
            }
        }
    });
    let mut terms = [[T::Sum::ZERO; 8]; RELAY_SHARE];
    unrolled!(step in RELAY_SHARE => {
        // The weight of a missing edge reads as zero, which leaves the identity as it is.
        let weight = if has_weights { transform.widen_weight::<T>(weights[step]) } else { T::Sum::ONE };
        unrolled!(at in W::BYTES / T::Word::BYTES => {
            terms[step][at] = weight.times(T::unpack(words[step], at));
        });
    });
    terms
}

/// The `1 << bits` adjacent threads that share one vector of a leaf.
#[derive(Clone, Copy)]
struct Relay {
    bits: u32,
}

impl Relay {
    /// This thread's, among the relay's.
    #[inline(always)]
    fn place(self) -> u32 {
        arch::thread_id() % (1 << self.bits)
    }

    /// The sums of a leaf of `len` entries. `load` gives the terms that follow so many of them, with
    /// the identity for those past the end.
    ///
    /// # Safety
    ///
    /// All threads of the warp must make this same call, and those of a relay with the same `len`.
    #[inline(always)]
    unsafe fn sum<T: Number, W: Word>(
        self,
        len: u32,
        load: impl Fn(u32) -> Terms<T::Sum>,
    ) -> [T::Sum; 8] {
        let (share, leader) = (RELAY_SHARE as u32, arch::thread_id() - self.place());
        let mut sums = [if len == 0 { T::Sum::ZERO } else { T::Sum::IDENTITY }; 8];
        let (mut terms, mut turn) = ([[T::Sum::ZERO; 8]; RELAY_SHARE], 0);
        // SAFETY: the vote keeps the warp together.
        unsafe {
            loop {
                let runner = turn % (1 << self.bits);
                if runner == 0 {
                    terms = load((turn + self.place()) * share);
                }
                unrolled!(at in W::BYTES / T::Word::BYTES => {
                    unrolled!(step in RELAY_SHARE => { sums[at] = sums[at].plus(terms[step][at]); });
                    sums[at] = sums[at].shuffled(leader + runner);
                });
                turn += 1;
                let goes_on = turn * share < len;
                if arch::ballot_same(goes_on.into()) == u32::MAX && !goes_on {
                    return sums;
                }
            }
        }
    }
}
