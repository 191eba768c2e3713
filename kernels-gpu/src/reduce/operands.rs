//! Finds a column in the operands, and writes a finished sum.

use super::number::Number;
use crate::arch::{Accumulator, Params, Word};
use crate::block::offset;
use crate::params::{ColumnAxis, List, Operands, Steps};

/// One lane of row 0 of each operand.
#[derive(Clone, Copy)]
pub(super) struct Column<'a> {
    operands: &'a Operands,
    at: Steps,
}

impl Operands {
    /// The first lane of a row of the source.
    #[inline(always)]
    pub(super) fn row_start(&self, row: u64) -> u64 {
        offset(self.start.source as u64, row, self.row_steps.source)
    }

    /// # Safety
    ///
    /// `self` must be the operands of `params`, and `lane` below their number of lanes.
    #[inline(always)]
    pub(super) unsafe fn column<P: List<ColumnAxis>>(
        &self,
        params: &Params<P>,
        mut lane: u64,
    ) -> Column<'_> {
        let mut at = self.start;
        for number in 0..self.inner_rank {
            // SAFETY: `number` is below the rank.
            let axis: ColumnAxis = unsafe { params.item(number) };
            let coordinate;
            (lane, coordinate) = axis.extent.div_rem(lane);
            at = at.advanced(coordinate, axis.steps);
        }
        Column { operands: self, at: at.advanced(lane, self.outer_steps) }
    }
}

impl Column<'_> {
    #[inline(always)]
    pub(super) fn source(&self, row: u64) -> u64 {
        offset(self.at.source as u64, row, self.operands.row_steps.source)
    }

    #[inline(always)]
    pub(super) fn target(&self, row: u64) -> u64 {
        offset(self.at.target as u64, row, self.operands.row_steps.target)
    }

    /// `None` if there is no scale.
    #[inline(always)]
    pub(super) fn scale(&self, row: u64) -> Option<u64> {
        let address = offset(self.at.scale as u64, row, self.operands.row_steps.scale);
        (self.operands.start.scale != 0).then_some(address)
    }

    /// Where element `at` of the lane has its tag; `None` if there are no tags.
    #[inline(always)]
    pub(super) fn tag(&self, row: u64, at: usize) -> Option<u64> {
        let Operands { row_steps, tag_step, start, .. } = self.operands;
        let lane = offset(self.at.tags as u64, row, row_steps.tags);
        (start.tags != 0).then_some(offset(lane, at as u64, *tag_step))
    }

    /// What [`finish`](Self::finish) adds to. It is apart so that it can be in flight early.
    ///
    /// # Safety
    ///
    /// `row` must be a row of the target.
    #[inline(always)]
    pub(super) unsafe fn old<W: Word>(&self, row: u64) -> W {
        if self.operands.accumulate != 0 {
            // SAFETY: passed on to the caller.
            unsafe { W::load(self.target(row)) }
        } else {
            W::zeroed()
        }
    }

    /// Writes `old + alpha * (scale * sum)` for each element of the lane, rounded to `T` once.
    ///
    /// # Safety
    ///
    /// `row` must be a row of the target.
    #[inline(always)]
    pub(super) unsafe fn finish<T: Number, W: Word>(
        &self,
        row: u64,
        old: W,
        sums: &mut [T::Sum; 8],
    ) {
        let Operands { alpha, accumulate, scale_step, .. } = *self.operands;
        if let Some(scale) = self.scale(row) {
            crate::unroll::unrolled!(at in W::BYTES / T::Word::BYTES => {
                // SAFETY: the scale has an element for each of the target's.
                sums[at] = unsafe { T::read(offset(scale, at as u64, scale_step)) }.times(sums[at]);
            });
        }
        let lane: W = T::pack(
            #[inline(always)]
            |at| {
                let change = T::Sum::widen(alpha).times(sums[at]);
                if accumulate != 0 { T::unpack(old, at).plus(change) } else { change }
            },
        );
        // SAFETY: passed on to the caller.
        unsafe { lane.store_once(self.target(row)) };
    }
}
