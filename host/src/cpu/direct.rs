//! Adds in the order of the index, with no sort, where any order will do. Each thread reads the
//! whole index, and takes the entries of its own rows.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use gatherix_kernels::params::Strides;

use super::arithmetic::{Accumulator, Arithmetic, for_kind};
use super::lookup::{Lookup, Outcome};
use super::parallel::{any_of_pieces, on_each_thread};
use super::prefetch::{lookahead, prefetch};
use super::simd::vectorised;
use super::status::first_bad;
use super::strip::{PREFETCHED_BYTES, TASK_ELEMENTS};
use crate::error::Result;
use crate::problem::{Columns, Fold, IndexMap, Reduce};

/// A cache line. Threads would fight over narrower rows, and spend their time on the index.
const WIDE_ROW_BYTES: usize = 64;

/// `None` if the reduction is not one for this way.
///
/// # Safety
///
/// As for [`reduce`](super::reduce).
pub(super) unsafe fn add_directly(
    reduce: &Reduce,
    map: &IndexMap,
    columns: &Columns,
) -> Option<Result<()>> {
    let (Fold::Sum(factors), [axis]) = (reduce.fold, &columns.axes[..]) else { return None };
    let bytes = factors.kind.bytes();
    let suits = reduce.hints.any_order
        && reduce.accumulates()
        && factors.change_nothing()
        && factors.kind == factors.kind.accumulator()
        && reduce.has_plain_terms()
        && map.plan().is_none()
        && (axis.extent == 1 || [axis.strides.source, axis.strides.target] == [bytes as i64; 2]);
    let lookup = Lookup::new(map);
    // SAFETY: positions are within the index, and the rest is passed on to the caller.
    suits.then(|| unsafe {
        let has_bad = |positions| {
            let mut any_bad = false;
            lookup.for_each(positions, 0, drop, |_, outcome| {
                any_bad |= matches!(outcome, Outcome::Bad { .. })
            });
            any_bad
        };
        if any_of_pieces(map.len(), TASK_ELEMENTS, has_bad) {
            first_bad(map)?;
        }
        for_kind!(factors.kind, add_each)(lookup, map.len(), columns);
        Ok(())
    })
}

/// # Safety
///
/// The columns must be adjacent `T`, and the source have the `len` rows that `lookup` has entries.
unsafe fn add_each<T: Arithmetic>(lookup: Lookup, len: usize, columns: &Columns) {
    let (Strides { source, target, .. }, width) = (columns.row_strides, columns.len());
    let (first_term, first_sum) = (columns.source, columns.target);
    let terms = move |position: usize| first_term.offset(position as isize * source as isize).0;
    let sums = move |row: usize| first_sum.offset(row as isize * target as isize).0;
    let add = move |position: usize, row: usize, width: usize| {
        // SAFETY: passed on to the caller; only one thread adds to this row.
        let (terms, sums) = unsafe {
            (
                from_raw_parts(terms(position).cast::<T>(), width),
                from_raw_parts_mut(sums(row).cast::<T>(), width),
            )
        };
        for (sum, term) in sums.iter_mut().zip(terms) {
            *sum = T::narrow(sum.widen().plus(term.widen()));
        }
    };
    let bytes = (width * size_of::<T>()).min(PREFETCHED_BYTES);
    let is_shared = bytes >= WIDE_ROW_BYTES && len.saturating_mul(width) > TASK_ELEMENTS;
    on_each_thread(is_shared, |thread, threads| {
        // A hash, so that no stride in the index leaves a thread idle.
        let is_own = |row: usize| {
            (u64::from((row as u32).wrapping_mul(0x9E37_79B9)) * threads as u64) >> 32
                == thread as u64
        };
        let prefetch_row = |row| {
            if is_own(row) {
                prefetch(sums(row), bytes)
            }
        };
        // SAFETY: passed on to the caller.
        unsafe {
            if width == 1 {
                // The loop is short enough for the processor to overlap its cache misses.
                return lookup.for_each(0..len, 0, drop, move |position, outcome| {
                    if let Outcome::Row(row) = outcome {
                        add(position, row, 1)
                    }
                });
            }
            vectorised(
                #[inline(always)]
                || {
                    lookup.for_each(
                        0..len,
                        lookahead(bytes) * threads,
                        prefetch_row,
                        |position, outcome| {
                            if let Outcome::Row(row) = outcome
                                && is_own(row)
                            {
                                add(position, row, width)
                            }
                        },
                    )
                },
            )
        }
    });
}
