//! From a position in an index to a row, under a bounds policy.

use std::mem::MaybeUninit;
use std::ops::Range;

use gatherix_kernels::params::IndexKind;

use super::simd::vectorised;
use crate::problem::IndexMap;
use crate::runtime::Address;
use crate::tensor::{Bounds, Entries, Indices};

#[derive(Clone, Copy)]
pub(super) enum Outcome {
    Row(usize),
    Fill,
    Bad { value: i64, size: usize, col_position: Option<usize> },
}

/// An index's entries, and the number of things that they choose from.
#[derive(Clone, Copy)]
pub(super) struct List {
    address: Address,
    stride: isize,
    kind: IndexKind,
    size: usize,
}

impl List {
    pub(super) fn new(index: &Indices, size: usize) -> Self {
        let Entries { address, stride, kind, .. } = index.entries();
        Self { address, stride, kind, size }
    }

    /// Another line of the same index, so many `bytes` further on.
    pub(super) fn moved(self, bytes: isize, stride: isize) -> Self {
        Self { address: self.address.offset(bytes), stride, ..self }
    }

    /// # Safety
    ///
    /// The index must be on the CPU, and `position` below its length.
    #[inline(always)]
    pub(super) unsafe fn read(&self, position: usize) -> i64 {
        let entry = self.address.offset(position as isize * self.stride).0;
        // SAFETY: the entry is within the index, whose type `kind` names.
        unsafe {
            match self.kind {
                IndexKind::I32 => entry.cast::<i32>().read().into(),
                IndexKind::U32 => entry.cast::<u32>().read().into(),
                _ => entry.cast::<i64>().read(),
            }
        }
    }

    #[inline(always)]
    pub(super) fn check_bounds(
        &self,
        value: i64,
        bounds: Bounds,
        col_position: Option<usize>,
    ) -> Outcome {
        let size = self.size as i64;
        match bounds {
            _ if (0..size).contains(&value) => Outcome::Row(value as usize),
            Bounds::Wrap if (-size..0).contains(&value) => Outcome::Row((value + size) as usize),
            Bounds::Clamp if size > 0 => Outcome::Row(value.clamp(0, size - 1) as usize),
            Bounds::Fill => Outcome::Fill,
            _ => Outcome::Bad { value, size: self.size, col_position },
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Lookup {
    index: List,
    col: Option<List>,
    bounds: Bounds,
}

impl Lookup {
    pub(super) fn new(map: &IndexMap) -> Self {
        let (col, bounds) = (map.col.map(|col| List::new(&col, map.rows)), map.lookup_bounds());
        Self { index: List::new(&map.index, map.index_range()), col, bounds }
    }

    /// # Safety
    ///
    /// The map's indices must be on the CPU, and `position` below the length of its index.
    #[inline(always)]
    pub(super) unsafe fn find(&self, position: usize) -> Outcome {
        // SAFETY: passed on to the caller.
        let value = unsafe { self.index.read(position) };
        match (&self.col, self.index.check_bounds(value, self.bounds, None)) {
            (Some(_), _) if value == -1 => Outcome::Fill,
            (Some(col), Outcome::Row(at)) => {
                // SAFETY: `check_bounds` yields only numbers below the length of `col`.
                col.check_bounds(unsafe { col.read(at) }, self.bounds, Some(at))
            }
            (_, outcome) => outcome,
        }
    }
}

/// Entries that are looked up together.
const BATCH: usize = 256;

/// Marks an entry of a batch that takes a second look, as it is not plainly a row.
const UNUSUAL: usize = usize::MAX;

impl Lookup {
    /// Calls `visit` with each position and its outcome. A few positions earlier, `prefetch_row` is
    /// told of its row, so that the cache misses of several overlap.
    ///
    /// # Safety
    ///
    /// As for [`find`](Self::find), for each position.
    #[inline(always)]
    pub(super) unsafe fn for_each(
        &self,
        positions: Range<usize>,
        lookahead: usize,
        prefetch_row: impl Fn(usize),
        mut visit: impl FnMut(usize, Outcome),
    ) {
        let mut rows = [MaybeUninit::uninit(); BATCH];
        for start in positions.clone().step_by(BATCH) {
            // SAFETY: passed on to the caller.
            let rows =
                unsafe { self.plain_rows(start, &mut rows[..BATCH.min(positions.end - start)]) };
            let prefetch_row = |row: &usize| {
                if *row != UNUSUAL {
                    prefetch_row(*row)
                }
            };
            rows.iter().take(lookahead).for_each(prefetch_row);
            for (at, &row) in rows.iter().enumerate() {
                rows.get(at + lookahead).inspect(|row| prefetch_row(row));
                let outcome = if row != UNUSUAL {
                    Outcome::Row(row)
                } else {
                    // SAFETY: passed on to the caller.
                    unsafe { self.find(start + at) }
                };
                visit(start + at, outcome);
            }
        }
    }

    /// # Safety
    ///
    /// As for [`find`](Self::find), for a position from `start` on for each of `rows`.
    #[inline(always)]
    unsafe fn plain_rows<'r>(
        &self,
        start: usize,
        rows: &'r mut [MaybeUninit<usize>],
    ) -> &'r [usize] {
        // SAFETY: passed on to the caller. Every row is written.
        unsafe {
            let positions = (start..).zip(&mut *rows);
            if self.col.is_some() {
                for (position, row) in positions {
                    row.write(if let Outcome::Row(row) = self.find(position) {
                        row
                    } else {
                        UNUSUAL
                    });
                }
            } else {
                let plain = |index: List| {
                    for (position, row) in positions {
                        let value = index.read(position) as u64;
                        row.write(if value < index.size as u64 { value as usize } else { UNUSUAL });
                    }
                };
                // As constants, the usual type and stride let the loop take vectors.
                match self.index {
                    index @ List { kind: IndexKind::I64, stride: 8, .. } => vectorised(
                        #[inline(always)]
                        || plain(List { kind: IndexKind::I64, stride: 8, ..index }),
                    ),
                    index => plain(index),
                }
            }
            rows.assume_init_ref()
        }
    }
}
