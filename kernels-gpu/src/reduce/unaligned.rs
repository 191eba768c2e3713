//! Sums of contiguous rows that cannot be read in vectors, such as those of an odd width.
//!
//! A thread takes as many elements as a vector has, so that it has as many bytes in flight, and
//! finds each leaf and row as seldom. Its elements lie apart, so that a warp's are adjacent.

use core::marker::PhantomData;

use bytemuck::Zeroable;

use super::fold::{Add, Finished, Fold};
use super::front_end::PlanOrOffsets;
use super::tile::{Leaf, Tile};
use crate::arch::{self, Accumulator, Params, Quad, Shared, Word};
use crate::lookup::Caching;
use crate::number::{Number, Sum};
use crate::operands::Column;
use crate::params::{BLOCK_THREADS, ReduceParams, ScheduledParams};
use crate::sort::Batch;
use crate::unroll::unrolled;

/// Rows that a thread has in flight.
const BATCH: usize = 4;

/// [`leaves`](super::leaves), without an edge transform.
///
/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn unaligned_leaves<T: Number>(params: Params<ReduceParams>, shared: Shared) {
    // SAFETY: every thread makes the list. A leaf's entries have rows in the source, and its key is
    // a row of the target.
    unsafe {
        let Some((tile, chunk)) = Tile::listed::<T, PlanOrOffsets, false>(&params, shared) else {
            return;
        };
        let threads = params.chunk_vectors.value;
        let (mut item, items) = (arch::thread_id(), tile.leaves() * threads);
        while item < items {
            let listed = params.chunk_vectors.quotient(item);
            let (leaf, row) = (tile.leaf(listed), tile.target_row(listed));
            let share = Share::<T>::new(&params, chunk as u32, threads, item - listed * threads);
            let old = share.old(leaf, row);
            let (mut sums, mut next) = (Share::<T>::start(leaf), leaf.start());
            let end = next + leaf.len();
            while next < end {
                let mut words = [[T::Word::zeroed(); 8]; BATCH];
                let mut load = |caching| {
                    unrolled!(step in BATCH => {
                        if next + (step as u32) < end {
                            words[step] = share.load(tile.source_row::<false>(next + step as u32), caching);
                        }
                    });
                };
                // A segment's rows are read once: 30,000 of 2,408 bytes fall from 51 to 47 µs.
                if tile.stages_rows() {
                    load(Caching::Usual)
                } else {
                    load(Caching::EvictFirst)
                }
                unrolled!(step in BATCH => {
                    if next + (step as u32) < end {
                        Share::<T>::add(&mut sums, &words[step], None);
                    }
                });
                next += BATCH as u32;
            }
            share.finish(leaf, tile.start + leaf.start(), row, &old, &sums);
            item += BLOCK_THREADS;
        }
    }
}

/// [`scheduled`](super::scheduled), with at most one weight for each edge.
///
/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn unaligned_spmm<T: Number>(params: Params<ScheduledParams>, _: Shared) {
    let ScheduledParams { reduce, schedule, slicing, .. } = &*params;
    let (slice, place, turn) = slicing.own();
    let share = Share::<T>::new(reduce, slice as u32, slicing.threads.value as u32, turn as u32);
    let (first, has_weights) = (reduce.operands.first_column(), reduce.operands.start.weights != 0);
    // SAFETY: as for `scheduled`.
    unsafe {
        if arch::global_thread() == 0 {
            reduce.reporter.check_status(reduce.plan.status);
        }
        let Some(listed) = schedule.leaf(place) else { return };
        let (mut sums, mut done) = (Share::<T>::start(listed.leaf), 0);
        let mut next: Batch<BATCH> = listed.batch(schedule, &reduce.plan, 0, has_weights);
        while done < listed.leaf.len() {
            let (batch, mut words, mut weights) =
                (next, [[T::Word::zeroed(); 8]; BATCH], [0; BATCH]);
            unrolled!(step in BATCH => {
                if batch.has(step) {
                    words[step] = share.load(batch.neighbours[step], Caching::Usual);
                    if let Some(weight) = first.weight(batch.positions[step].into(), 0) {
                        weights[step] = reduce.transform.load_weight::<T>(weight);
                    }
                }
            });
            done += BATCH as u32;
            next = listed.batch(schedule, &reduce.plan, done, has_weights);
            unrolled!(step in BATCH => {
                if batch.has(step) {
                    let weight = reduce.transform.widen_weight::<T>(weights[step]);
                    let weight = if has_weights { weight } else { T::Sum::ONE };
                    Share::<T>::add(&mut sums, &words[step], Some(weight));
                }
            });
        }
        share.finish(listed.leaf, listed.start, listed.row, &[T::Word::zeroed(); 8], &sums);
    }
}

/// A thread's columns. One beyond the row's end reads the last, and is not stored.
struct Share<'a, T> {
    params: &'a ReduceParams,
    first: u32,
    apart: u32,
    number: PhantomData<T>,
}

/// Each unsafe method needs its rows to exist, and the leaf to be this thread's.
#[allow(clippy::missing_safety_doc)]
impl<'a, T: Number> Share<'a, T> {
    const LEN: u32 = Quad::BYTES / T::Word::BYTES;

    /// That of thread `turn`, of the `threads` that take this `chunk` of a row.
    #[inline(always)]
    fn new(params: &'a ReduceParams, chunk: u32, threads: u32, turn: u32) -> Self {
        let first = chunk * threads * Self::LEN + turn;
        Self { params, first, apart: threads, number: PhantomData }
    }

    #[inline(always)]
    fn start(leaf: Leaf) -> [T::Sum; 8] {
        [if leaf.len() == 0 { T::Sum::ZERO } else { T::Sum::IDENTITY }; 8]
    }

    #[inline(always)]
    fn column_number(&self, at: usize) -> u32 {
        self.first + at as u32 * self.apart
    }

    #[inline(always)]
    fn column(&self, number: u32) -> Column<'a> {
        let operands = &self.params.operands;
        operands.first_column().advanced(number.into(), operands.outer_strides)
    }

    /// The elements of the row at `address`.
    #[inline(always)]
    unsafe fn load_from(&self, address: u64, caching: Caching) -> [T::Word; 8] {
        let (mut words, last) =
            ([T::Word::zeroed(); 8], self.params.operands.vectors.value as u32 - 1);
        unrolled!(at in Self::LEN => {
            let skip = self.column_number(at).min(last) * T::Word::BYTES;
            // SAFETY: the column is within the row.
            words[at] = unsafe { caching.load(address + u64::from(skip)) };
        });
        words
    }

    #[inline(always)]
    unsafe fn load(&self, row: u32, caching: Caching) -> [T::Word; 8] {
        // SAFETY: passed on to the caller.
        unsafe { self.load_from(self.params.operands.row_start(row.into()), caching) }
    }

    /// What [`finish`](Self::finish) adds to.
    #[inline(always)]
    unsafe fn old(&self, leaf: Leaf, row: u32) -> [T::Word; 8] {
        match leaf.is_only() && self.params.operands.accumulate != 0 {
            // SAFETY: passed on to the caller.
            true => unsafe { self.load_from(self.column(0).target(row.into()), Caching::Usual) },
            false => [T::Word::zeroed(); 8],
        }
    }

    #[inline(always)]
    fn add(sums: &mut [T::Sum; 8], words: &[T::Word; 8], weight: Option<T::Sum>) {
        unrolled!(at in Self::LEN => {
            let value = T::unpack(words[at], 0);
            sums[at] = sums[at].plus(weight.map_or(value, |weight| weight.times(value)));
        });
    }

    /// Finishes the group of the `leaf` at `entry`, or leaves its partial sums.
    #[inline(always)]
    unsafe fn finish(
        &self,
        leaf: Leaf,
        entry: u32,
        row: u32,
        old: &[T::Word; 8],
        sums: &[T::Sum; 8],
    ) {
        let (params, row) = (self.params, row.into());
        unrolled!(at in Self::LEN => {
            let (number, sum) = (self.column_number(at), [sums[at]; 8]);
            let exists = u64::from(number) < params.operands.vectors.value;
            // SAFETY: the column exists, and is this thread's alone.
            unsafe {
                if exists && leaf.is_only() {
                    let element = Finished { params, column: self.column(number), row, old: old[at] };
                    Add::finish::<T, T::Word>(element, &sum, || leaf.len().max(1));
                } else if exists {
                    params.keep::<T, T::Word, T::Sum>(leaf, entry, number.into(), &sum);
                }
            }
        });
    }
}
