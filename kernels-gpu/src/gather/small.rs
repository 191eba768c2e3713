//! A selection of rows that is too small to fill the GPU, so that only its latency counts.
//!
//! Each thread looks up its own row. That repeats the lookup, but spares a barrier, and most of the
//! code and parameters that a cold multiprocessor would have to fetch.

use super::origin::Origin;
use crate::arch::{self, Params, Shared, Word};
use crate::block::{ThreadMapping, offset};
use crate::lookup::Row;
use crate::params::{Lookup, SMALL_GATHER_ITEMS, SmallGatherParams};
use crate::unroll::unrolled;

/// Moves a few vectors of one row in each thread.
///
/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn small<W: Word>(params: Params<SmallGatherParams>, _: Shared) {
    let (mapping, rows) = (ThreadMapping::new(params.subgroups, SMALL_GATHER_ITEMS), &params.rows);
    let (lookup, position) = (Lookup::direct(rows.index), mapping.position.into());
    let mut bad = false;
    // SAFETY: a position within the index has a run in the output, the row is within the table, and
    // each vector within both. Every thread reaches the barrier, and gets the same answer.
    unsafe {
        if position < rows.index.len {
            let row = lookup.find(position).row;
            let origin = Origin::of(row, rows.table, rows.row_stride);
            let out = offset(rows.out, position, rows.out_stride);
            let mut words = [origin.constant(&rows.fill); SMALL_GATHER_ITEMS];
            unrolled!(step in SMALL_GATHER_ITEMS => {
                if mapping.only_if(origin.is_address()).has_vector(step) {
                    // `select/small` falls from 7.3 to 7.0 µs with the hint.
                    words[step] = W::load_once(mapping.vector::<W>(origin.0, step));
                }
            });
            unrolled!(step in SMALL_GATHER_ITEMS => {
                if mapping.has_vector(step) {
                    words[step].store(mapping.vector::<W>(out, step));
                }
            });
            bad = row == Row::BAD;
        }
        if arch::barrier_or(bad) {
            rows.reporter.report_first_bad(1, |_| lookup);
        }
    }
}
