//! Sums the leaves that a graph's schedule lists: SpMM.
//!
//! ```text
//! for each slice of the columns, for each leaf, a few threads:
//!     read a batch of neighbours, then their rows and weights, and fold them in order
//!     finish the row, or leave a partial sum for `join`
//! ```
//!
//! The list is made once, so a block needs no search, no shared memory and no barrier.

use super::fold::{Finished, Fold};
use crate::arch::{self, Accumulator, Params, Shared, Word};
use crate::number::{Number, Sum};
use crate::operands::Column;
use crate::params::{EdgeTransform, ScheduledParams, TransformKind};
use crate::sort::{Batch, ListedLeaf};
use crate::unroll::unrolled;

/// Rows that a thread has in flight. `spmm/hubs-f32` takes 254, 245 and 281 µs with 2, 4 and 8.
const BATCH: usize = 4;

/// A `MODE`: there are no weights, or one for each vector.
pub(crate) const VECTOR_WEIGHTS: u32 = 0;
/// The weights are vectors, like the rows.
pub(crate) const ELEMENT_WEIGHTS: u32 = 1;
/// As the first, but before that a row may be divided by its count, or masked by its `arg`.
pub(crate) const GRADIENT: u32 = 2;

/// With `AHEAD`, the next batch's neighbours are in flight beside this one's rows, which gains 9%
/// where there are registers for it.
///
/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn scheduled<
    T: Number,
    W: Word,
    F: Fold<T::Sum>,
    const MODE: u32,
    const AHEAD: bool,
>(
    params: Params<ScheduledParams>,
    _: Shared,
) {
    let ScheduledParams { reduce, schedule, slicing, .. } = &*params;
    let (slice, place, turn) = slicing.own();
    let vector = slice * slicing.threads.value + turn;
    // SAFETY: a listed leaf lies within the plan and names a row of the target, and its neighbours
    // are rows of the source. A bad plan has only empty leaves.
    unsafe {
        if arch::global_thread() == 0 {
            reduce.reporter.check_status(reduce.plan.status);
        }
        let Some(listed) = schedule.leaf(place).filter(|_| vector < reduce.operands.vectors.value)
        else {
            return;
        };
        let column = reduce.operands.column(&params, vector);
        let states = if MODE == ELEMENT_WEIGHTS || column.weight(0, 0).is_some() {
            fold::<T, W, F, MODE, AHEAD, true>(&params, &column, listed)
        } else {
            fold::<T, W, F, MODE, AHEAD, false>(&params, &column, listed)
        };
        listed.finish::<T, W, F>(&params, vector, &states);
    }
}

impl ListedLeaf {
    /// Finishes one `vector` of its row, or leaves that of its partial sums.
    ///
    /// # Safety
    ///
    /// It must be one of the schedule's, and the vector exist and be this thread's alone.
    #[inline(always)]
    pub(super) unsafe fn finish<T: Number, W: Word, F: Fold<T::Sum>>(
        self,
        params: &Params<ScheduledParams>,
        vector: u64,
        states: &[F::State; 8],
    ) {
        let reduce = &params.reduce;
        // SAFETY: passed on to the caller.
        unsafe {
            if self.leaf.is_only() {
                // Finding the column again keeps the target's addresses out of the loop's registers.
                let column = reduce.operands.column(params, vector);
                let row =
                    Finished { params: reduce, column, row: self.row.into(), old: W::zeroed() };
                F::finish::<T, W>(row, states, || self.leaf.len().max(1));
            } else {
                reduce.keep::<T, W, F::State>(self.leaf, self.start, vector, states);
            }
        }
    }
}

/// # Safety
///
/// The leaf must be one of the schedule's, and the column one of the operands'.
#[inline(always)]
unsafe fn fold<
    T: Number,
    W: Word,
    F: Fold<T::Sum>,
    const MODE: u32,
    const AHEAD: bool,
    const WEIGHTED: bool,
>(
    ScheduledParams { reduce, schedule, .. }: &ScheduledParams,
    column: &Column,
    listed: ListedLeaf,
) -> [F::State; 8] {
    let transform = &reduce.transform;
    let masks = MODE == GRADIENT && transform.kind == TransformKind::MASK_BY_ARG;
    let mut states = [if listed.leaf.len() == 0 { F::of_empty(reduce) } else { F::INIT }; 8];
    let mut done = 0;
    // SAFETY: a batch names only rows and edges that exist.
    unsafe {
        let mut next: Batch<BATCH> = listed.batch(schedule, &reduce.plan, 0, WEIGHTED || masks);
        while done < listed.leaf.len() {
            let batch = next;
            let (mut rows, mut filters, mut weights) =
                ([W::zeroed(); BATCH], [W::zeroed(); BATCH], [0; BATCH]);
            unrolled!(step in BATCH => {
                rows[step] = W::load(column.source(batch.neighbours[step].into()));
                let weight = column.weight_of(batch.positions[step].into());
                if MODE == ELEMENT_WEIGHTS {
                    filters[step] = W::load(weight);
                } else if WEIGHTED {
                    weights[step] = transform.load_weight::<T>(weight);
                }
            });
            let changes = if MODE == GRADIENT {
                changes::<T, W>(transform, column, &batch)
            } else {
                [0; BATCH]
            };
            if AHEAD {
                next = listed.batch(schedule, &reduce.plan, done + BATCH as u32, WEIGHTED || masks);
            }
            unrolled!(step in BATCH => {
                if batch.has(step) {
                    let weight = if WEIGHTED { transform.widen_weight::<T>(weights[step]) } else { T::Sum::ONE };
                    let mut values = T::unpack_all(rows[step]);
                    if MODE == GRADIENT && transform.kind == TransformKind::DIVIDE_BY_COUNT {
                        unrolled!(at in W::BYTES / T::Word::BYTES => { values[at] = values[at].over(changes[step]); });
                    }
                    unrolled!(at in W::BYTES / T::Word::BYTES => {
                        let value = if masks && changes[step] >> at & 1 == 0 { T::Sum::ZERO } else { values[at] };
                        let weight = if MODE == ELEMENT_WEIGHTS { T::unpack(filters[step], at) } else { weight };
                        let value = if WEIGHTED { weight.times(value) } else { value };
                        let term = F::term(reduce, value, listed.start + done + step as u32);
                        states[at] = F::merge(states[at], term);
                    });
                }
            });
            done += BATCH as u32;
            if !AHEAD {
                next = listed.batch(schedule, &reduce.plan, done, WEIGHTED || masks);
            }
        }
    }
    states
}

/// For each edge of `batch`, its neighbour's count, or a bit for each element that the edge has
/// won.
///
/// # Safety
///
/// As for [`fold`].
#[inline(always)]
unsafe fn changes<T: Number, W: Word>(
    transform: &EdgeTransform,
    column: &Column,
    batch: &Batch<BATCH>,
) -> [u32; BATCH] {
    let mut changes = [0; BATCH];
    // SAFETY: the list and `arg` have a row for each neighbour.
    unsafe {
        if transform.kind == TransformKind::DIVIDE_BY_COUNT {
            unrolled!(step in BATCH => {
                changes[step] = u32::load(transform.list + 4 * u64::from(batch.neighbours[step]));
            });
        } else if column.aux(0, 0).is_some() {
            unrolled!(step in BATCH => {
                unrolled!(at in W::BYTES / T::Word::BYTES => {
                    let winner = column.aux(batch.neighbours[step].into(), at).map(|it| u64::load(it));
                    changes[step] |= u32::from(winner == Some(batch.positions[step].into())) << at;
                });
            });
        }
    }
    changes
}
