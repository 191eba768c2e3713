//! An addition in any order, by an index so short that only its latency counts.
//!
//! Every block checks the whole index, so there is one launch. A thread keeps to one entry, and
//! rows are contiguous, which spares most of the instructions of `add_atomic`.

use bytemuck::Zeroable;

use super::number::Number;
use crate::arch::{self, Accumulator, Params, Shared, Word};
use crate::block::{Seat, offset};
use crate::params::{Lookup, SMALL_ADD_DEPTH, SmallAddParams};
use crate::unroll::unrolled;

/// Adds a few elements of one entry in each thread, unless the index has a bad entry.
///
/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn add_small<T: Number>(params: Params<SmallAddParams>, _: Shared) {
    let (seat, index) = (Seat::new(params.teams, SMALL_ADD_DEPTH), &params.index);
    let position = seat.position.min(index.len as u32 - 1);
    let seat = seat.only_if(position == seat.position);
    // SAFETY: the position is clamped to the index, the entry is judged as it was read, and each
    // lane is within a row. Every thread reaches the barrier, and gets the same answer.
    unsafe {
        let (entry, share) = (index.read(position.into()), index.read_share());
        let source = offset(params.source, position.into(), params.source_stride);
        let mut words = [T::Word::zeroed(); SMALL_ADD_DEPTH];
        unrolled!(step in SMALL_ADD_DEPTH => {
            if seat.has_lane(step) {
                words[step] = T::Word::load(seat.lane::<T::Word>(source, step));
            }
        });
        let row = index.judge(entry).number();
        let target = offset(params.target, row.unwrap_or(0), params.target_stride);
        let seat = seat.only_if(row.is_some());
        // The target's row travels while the block waits for its verdict.
        unrolled!(step in SMALL_ADD_DEPTH => {
            if seat.has_lane(step) {
                arch::prefetch(seat.lane::<T::Word>(target, step));
            }
        });
        if arch::barrier_or(index.is_any_bad(share)) {
            return params.reporter.report_first_bad(1, |_| Lookup::direct(*index));
        }
        unrolled!(step in SMALL_ADD_DEPTH => {
            if seat.has_lane(step) {
                T::unpack(words[step], 0).add_atomically(seat.lane::<T::Word>(target, step));
            }
        });
    }
}
