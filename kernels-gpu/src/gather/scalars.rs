//! Gathers rows of a single vector, or of a few.
//!
//! Nothing is shared between threads. Each looks up the rows of a few vectors itself, keeps them in
//! registers and uses them for several slabs, so a selection along an inner dimension reads its index
//! once in a block.

use super::origin::Origin;
use crate::arch::{self, Params, Shared, Word};
use crate::block::offset;
use crate::lookup::Row;
use crate::params::{BLOCK_THREADS, Lookup, ScalarsParams};
use crate::unroll::unrolled;

/// Moves one chunk of the index for one group of slabs.
///
/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn scalars<W: Word, const ITEMS: usize>(
    params: Params<ScalarsParams>,
    _: Shared,
) {
    let (index, span) = (&params.index, params.run_vectors);
    let (group, chunk) = params.chunks.div_rem(arch::block_id().into());
    let chunk_len = span.quotient(ITEMS as u32 * BLOCK_THREADS);
    let first = chunk * u64::from(chunk_len);
    let vectors = (index.len - first).min(chunk_len.into()) as u32 * span.value;

    // Threads past the end repeat the last vector, and store nothing.
    let place = |step: usize| (arch::thread_id() + step as u32 * BLOCK_THREADS).min(vectors - 1);
    let entry = |step: usize| span.quotient(place(step));
    // SAFETY: places are clamped to the chunk, which is not empty.
    let values = unsafe { index.read_many::<ITEMS>(|step| first + u64::from(entry(step))) };
    let mut origins = [Origin::ZEROS; ITEMS];
    let mut bad = false;
    unrolled!(step in ITEMS => {
        let row = index.check_bounds(values[step]);
        bad |= row == Row::BAD;
        let within = (place(step) - entry(step) * span.value) * W::BYTES;
        origins[step] = Origin::of(row, params.table + u64::from(within), params.row_stride);
    });

    let first_vector = first * u64::from(span.value) + u64::from(arch::thread_id());
    let first_out = offset(params.out, first_vector, params.out_stride);
    let remaining = vectors.saturating_sub(arch::thread_id());
    let mut slab = group * u64::from(params.slabs_per_block);
    let end = (slab + u64::from(params.slabs_per_block)).min(params.slabs);
    while slab < end {
        let skip = offset(0, slab, params.slab_table_stride);
        let mut out = offset(first_out, slab, params.slab_out_stride);
        let mut vectors = [W::zeroed(); ITEMS];
        // SAFETY: the rows and the slab are within the table.
        unsafe {
            if params.whole_lines != 0 {
                unrolled!(step in ITEMS => {
                    vectors[step] = origins[step].vector(skip, &params.fill, |at| W::load_line(at));
                });
            } else {
                unrolled!(step in ITEMS => {
                    vectors[step] = origins[step].vector(skip, &params.fill, |at| W::load(at));
                });
            }
        }
        unrolled!(step in ITEMS => {
            if step as u32 * BLOCK_THREADS < remaining {
                // SAFETY: the position and the slab are within the output.
                unsafe { vectors[step].store(out) };
            }
            out = offset(out, BLOCK_THREADS.into(), params.out_stride);
        });
        slab += 1;
    }

    // SAFETY: every thread is here, and gets the same answer.
    unsafe {
        if arch::barrier_or(bad) {
            params.reporter.report_first_bad(1, |_| Lookup::direct(*index));
        }
    }
}
