//! [`scheduled`](super::scheduled) for sums of wide rows with few edges, such as a mixture of
//! experts has. A batch of edges would mostly be empty there, so a thread has several vectors in
//! flight instead.

use bytemuck::Zeroable;

use crate::arch::{self, Accumulator, Params, Quad, Shared, Word};
use crate::number::{Number, Sum};
use crate::params::{ScheduledParams, WIDE_ROW_ITEMS};
use crate::sort::Batch;
use crate::unroll::unrolled;

/// The columns lie along one axis, with at most one weight for each edge. A lone row without a
/// weight is moved as bytes.
///
/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn wide_rows<T: Number>(params: Params<ScheduledParams>, _: Shared) {
    let ScheduledParams { reduce, schedule, slicing, .. } = &*params;
    let (operands, (slice, place, turn)) = (&reduce.operands, slicing.own());
    let (threads, vectors) = (slicing.threads.value as u32, operands.vectors.value as u32);
    let vector =
        |item: usize| (slice as u32 * WIDE_ROW_ITEMS as u32 + item as u32) * threads + turn as u32;
    let skip = |item: usize| u64::from(vector(item).min(vectors - 1)) * u64::from(Quad::BYTES);
    // SAFETY: as for `scheduled`. A vector past the row's end reads its last, and is not stored.
    unsafe {
        if arch::global_thread() == 0 {
            reduce.reporter.check_status(reduce.plan.status);
        }
        let Some(listed) = schedule.leaf(place) else { return };
        let (row, len, has_weights) =
            (operands.first_column(), listed.leaf.len(), operands.start.weights != 0);
        let mut sums =
            [[if len == 0 { T::Sum::ZERO } else { T::Sum::IDENTITY }; 8]; WIDE_ROW_ITEMS];
        let mut words = [Quad::zeroed(); WIDE_ROW_ITEMS];
        let (mut next, mut done): (Batch<1>, _) =
            (listed.batch(schedule, &reduce.plan, 0, has_weights), 0);
        while done < len {
            let source = row.source(next.neighbours[0].into());
            unrolled!(item in WIDE_ROW_ITEMS => { words[item] = Quad::load(source + skip(item)); });
            let weight = row
                .weight(next.positions[0].into(), 0)
                .map(|it| reduce.transform.load_weight::<T>(it));
            done += 1;
            next = listed.batch(schedule, &reduce.plan, done, has_weights);
            let weight =
                weight.map_or(T::Sum::ONE, |bits| reduce.transform.widen_weight::<T>(bits));
            unrolled!(item in WIDE_ROW_ITEMS => {
                unrolled!(at in Quad::BYTES / T::Word::BYTES => {
                    sums[item][at] = sums[item][at].plus(weight.times(T::unpack(words[item], at)));
                });
            });
        }
        unrolled!(item in WIDE_ROW_ITEMS => {
            if vector(item) < vectors && listed.leaf.is_only() {
                let result = if len == 1 && !has_weights { words[item] } else { T::pack(|at| sums[item][at]) };
                result.store_evict_first(row.target(listed.row.into()) + skip(item));
            } else if vector(item) < vectors {
                reduce.keep::<T, Quad, T::Sum>(listed.leaf, listed.start, vector(item).into(), &sums[item]);
            }
        });
    }
}
