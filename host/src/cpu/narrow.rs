//! Sums narrow rows in the contract's order with no sort, which would triple the time. Each
//! row fills a leaf as its entries come by, and sets it aside when it is full.

use std::array::from_fn;

use gatherix_kernels::params::LEAF;

use super::arithmetic::{Accumulator, Arithmetic, for_kind, pairwise};
use super::lookup::{Lookup, Outcome};
use super::prefetch::{lookahead, prefetch_line};
use super::status::first_bad;
use super::strip::Strip;
use crate::error::Result;
use crate::problem::{Columns, Fold, IndexMap, Reduce};
use crate::tensor::zeroed_vec;

/// The most bytes of accumulators in a row. Wider rows repay a sort, and its several threads.
const NARROW_BYTES: usize = 32;

const MAX_WIDTH: usize = NARROW_BYTES / size_of::<f32>();

/// Every row costs its share, so there may be at most so many for each entry.
const ROWS_PER_ENTRY: usize = 2;

/// `None` if the reduction is not one for this way.
///
/// # Safety
///
/// As for [`reduce`](super::reduce).
pub(super) unsafe fn sum_narrow_rows(
    reduce: &Reduce,
    map: &IndexMap,
    columns: &Columns,
) -> Option<Result<()>> {
    let Fold::Sum(factors) = reduce.fold else { return None };
    let suits = factors.change_nothing()
        && reduce.has_plain_terms()
        && map.plan().is_none()
        && (1..=NARROW_BYTES / factors.kind.accumulator().bytes()).contains(&columns.len())
        && map.rows / ROWS_PER_ENTRY <= map.len();
    // SAFETY: passed on to the caller.
    suits.then(|| unsafe { for_kind!(factors.kind, sum)(map, columns, reduce.accumulates()) })
}

/// # Safety
///
/// As for [`sum_narrow_rows`]. The columns must be `T`, and one strip.
unsafe fn sum<T: Arithmetic>(map: &IndexMap, columns: &Columns, accumulates: bool) -> Result<()> {
    let strip = Strip::new(columns, 0);
    // SAFETY: passed on to the caller.
    unsafe {
        // As a constant, the commonest width needs no loops.
        match strip.len() {
            1 => sum_of_width::<T>(map, &strip, accumulates, 1),
            width => sum_of_width::<T>(map, &strip, accumulates, width),
        }
    }
}

/// # Safety
///
/// As for [`sum`].
#[inline(always)]
unsafe fn sum_of_width<T: Arithmetic>(
    map: &IndexMap,
    strip: &Strip,
    accumulates: bool,
    width: usize,
) -> Result<()> {
    // The sums of each row's last leaf, and its length.
    let (mut open, mut lens) =
        (zeroed_vec::<T::Sum>(map.rows * width)?, zeroed_vec::<u8>(map.rows)?);
    let (open, lens, mut any_bad) = (&mut open[..], &mut lens[..], false);
    open.fill(T::Sum::IDENTITY);
    let (mut full, first_sum) = (FullLeaves { sums: vec![], places: vec![] }, open.as_ptr());
    // Copies, which the loops need not read anew after each store.
    let (strides, column) = (strip.row_strides(), |at: usize| at.min(width - 1));
    let terms: [*mut T; MAX_WIDTH] = from_fn(|at| strip.source(0, column(at)));
    let targets: [*mut T; MAX_WIDTH] = from_fn(|at| strip.target(0, column(at)));
    let in_row = |first: *mut T, row: usize, stride: i64| {
        first.wrapping_byte_offset(row as isize * stride as isize)
    };
    // SAFETY: positions are within the index, and rows within the target.
    unsafe {
        Lookup::new(map).for_each(
            0..map.len(),
            // A scalar's loop is short enough for the processor to overlap its cache misses.
            if width > 1 { lookahead(1) } else { 0 },
            |row| {
                if width > 1 {
                    prefetch_line(first_sum.wrapping_add(row * width).cast())
                }
            },
            #[inline(always)]
            |position, outcome| match outcome {
                Outcome::Row(row) => {
                    let sums = open.get_unchecked_mut(row * width..(row + 1) * width);
                    let len = lens.get_unchecked_mut(row);
                    if u32::from(*len) == LEAF {
                        full.set_aside(row, sums);
                        *len = 0;
                    }
                    *len += 1;
                    for (sum, first) in sums.iter_mut().zip(terms) {
                        *sum = sum.plus((*in_row(first, position, strides.source)).widen());
                    }
                }
                Outcome::Fill => {}
                Outcome::Bad { .. } => any_bad = true,
            },
        );
        if any_bad {
            first_bad(map)?;
        }
        full.join(open, width);
        let rows = open.chunks_exact(width).zip(&*lens).enumerate();
        for (row, (sums, _)) in rows.filter(|(_, (_, len))| **len > 0) {
            for (&sum, first) in sums.iter().zip(targets) {
                let target = in_row(first, row, strides.target);
                *target = T::narrow(if accumulates { (*target).widen().plus(sum) } else { sum });
            }
        }
    }
    Ok(())
}

/// The sums of the leaves that are not their row's last.
struct FullLeaves<S> {
    sums: Vec<S>,
    /// For each leaf its row, and where it starts among the sums.
    places: Vec<(usize, usize)>,
}

impl<S: Accumulator> FullLeaves<S> {
    /// Takes the `sums` of a row's leaf, and starts the next.
    #[inline(never)]
    fn set_aside(&mut self, row: usize, sums: &mut [S]) {
        self.places.push((row, self.sums.len()));
        self.sums.extend_from_slice(sums);
        sums.fill(S::IDENTITY);
    }

    /// Leaves each row's whole sums in `open`.
    fn join(mut self, open: &mut [S], width: usize) {
        self.places.sort_unstable();
        let mut level = vec![];
        for places in self.places.chunk_by(|a, b| a.0 == b.0) {
            for (at, last) in open[places[0].0 * width..][..width].iter_mut().enumerate() {
                level.clear();
                level.extend(places.iter().map(|(_, start)| self.sums[start + at]).chain([*last]));
                level.resize(level.len().next_power_of_two(), S::IDENTITY);
                *last = pairwise(&mut level);
            }
        }
    }
}
