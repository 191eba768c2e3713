//! Lookups in many tables, and the sums of their gradients.

use std::ops::Range;

use bytemuck::Zeroable;
use gatherix_kernels::params::{ErrorRecord, LEAF, NO_ROW, SDDMM_CHAINS};

use super::arithmetic::{Accumulator, Arithmetic, for_float, pairwise};
use super::lookup::{List, Outcome};
use super::parallel::{any_of_pieces, sort};
use super::plan::{groups, position_of, whole_groups};
use super::prefetch::prefetch;
use super::reduce::fill;
use super::simd::vectorised;
use super::status::{error_of, offsets_status};
use super::strip::{PREFETCHED_BYTES, TASK_ELEMENTS, item, load};
use crate::error::Result;
use crate::problem::{IndexMap, Lookups};
use crate::runtime::RawView;
use crate::tensor::zeroed_vec;

/// How many entries ahead their rows are asked for.
const LOOKAHEAD: usize = 8;

/// Some adjacent columns of a matrix. Each unsafe method needs them to exist in the row, as `T`.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a>(pub(super) &'a RawView<'a>, pub(super) usize);

#[allow(clippy::missing_safety_doc)]
impl Rows<'_> {
    #[inline(always)]
    fn at<T>(self, row: usize, column: usize) -> *mut T {
        item::<T>(self.0, row)
            .wrapping_byte_offset((self.1 + column) as isize * self.0.layout.byte_stride(1))
    }

    #[inline(always)]
    pub(super) unsafe fn read<T: Arithmetic>(self, row: usize, values: &mut [T::Sum]) {
        // SAFETY: passed on to the caller.
        unsafe { load::<T>(self.0.layout.byte_stride(1) as i64, |at| self.at(row, at), values) }
    }

    /// The row must also be this thread's alone.
    #[inline(always)]
    pub(super) unsafe fn write<T: Arithmetic>(self, row: usize, values: &[T::Sum]) {
        // SAFETY: passed on to the caller.
        unsafe {
            if self.0.layout.byte_stride(1) == size_of::<T>() as isize {
                T::narrow_all(
                    values,
                    std::slice::from_raw_parts_mut(self.at(row, 0), values.len()),
                );
            } else {
                (0..).zip(values).for_each(|(at, value)| *self.at(row, at) = T::narrow(*value));
            }
        }
    }

    #[inline(always)]
    fn prefetch(self, row: usize, width: usize) {
        prefetch(self.at(row, 0), (width * self.0.layout.element_bytes()).min(PREFETCHED_BYTES));
    }
}

/// A checked entry.
#[derive(Clone, Copy, bytemuck::Pod, Zeroable)]
#[repr(C)]
pub(super) struct Entry {
    pub(super) table: u32,
    sample: u32,
    /// [`NO_ROW`] if it is skipped.
    pub(super) row: u32,
    /// The entries of its bag that are not.
    count: u32,
}

/// The checked entries of all lookups.
pub(super) struct Terms<'a> {
    lookups: &'a Lookups<'a>,
    entries: Vec<Entry>,
    /// For each table, the rows and the columns of those before it.
    places: Vec<(usize, usize)>,
}

impl<'a> Terms<'a> {
    /// # Safety
    ///
    /// The lists must be on the CPU.
    pub(super) unsafe fn new(lookups: &'a Lookups<'a>) -> Result<Self> {
        let (tables, mut entries) = (&lookups.tables, zeroed_vec::<Entry>(lookups.len())?);
        let (mut rest, mut samples) = (&mut entries[..], 0);
        for (index, offsets) in &lookups.lists {
            let (ends, batch) = (List::new(&offsets.list, 0), offsets.groups() / tables.list.len());
            let (own, map) = (
                rest.split_off_mut(..index.len()).unwrap_or_default(),
                IndexMap::new(*index, 0, tables.bounds)?,
            );
            // SAFETY: passed on to the caller.
            let status = unsafe { offsets_status(offsets) };
            let of_status = (status.position as usize / batch.max(1)).min(tables.list.len() - 1);
            error_of(None, status).map_err(|error| error.in_table(of_status))?;
            // SAFETY: the offset exists.
            let offset = |at: usize| (unsafe { ends.read(at) } as usize).min(index.len());
            for bag in 0..offsets.groups() {
                let (table, sample, positions) =
                    (bag / batch, samples + bag % batch, offset(bag)..offset(bag + 1));
                let (list, mut count) = (List::new(index, tables.list[table].len()), 0);
                for position in positions.clone() {
                    // SAFETY: the position is within the index.
                    let row = match list.check_bounds(
                        unsafe { list.read(position) },
                        tables.bounds,
                        None,
                    ) {
                        Outcome::Row(row) => row as u32,
                        Outcome::Fill => NO_ROW,
                        Outcome::Bad { value, size, .. } => {
                            let (position, size) = (position as u64, size as u64);
                            let bad = ErrorRecord {
                                published: 1,
                                position,
                                col_position: -1,
                                value,
                                size,
                                ..ErrorRecord::zeroed()
                            };
                            return Err(error_of(Some(&map), bad)
                                .expect_err("it is published")
                                .in_table(table));
                        }
                    };
                    own[position] =
                        Entry { table: table as u32, sample: sample as u32, row, count: 0 };
                    count += u32::from(row != NO_ROW);
                }
                positions.for_each(|position| own[position].count = count);
            }
            samples += batch;
        }
        Ok(Self {
            lookups,
            entries,
            places: tables.placed().map(|(rows, columns, _)| (rows, columns)).collect(),
        })
    }

    fn width(&self, entry: Entry) -> usize {
        self.lookups.tables.list[entry.table as usize].width()
    }

    /// The entry's row in its table, or else its bag's in the pooled matrix.
    #[inline(always)]
    fn row(&self, entry: Entry, in_table: bool) -> (Rows<'a>, usize) {
        match in_table {
            true => {
                (Rows(&self.lookups.tables.list[entry.table as usize].rows, 0), entry.row as usize)
            }
            false => (
                Rows(&self.lookups.pooled, self.places[entry.table as usize].1),
                entry.sample as usize,
            ),
        }
    }

    /// The sorted pairs of the entries that have something to add, `by_row` or else by bag.
    pub(super) fn pairs(&self, by_row: bool) -> Result<Vec<u64>> {
        let (tables, batch) = (&self.lookups.tables.list, self.lookups.pooled.shape()[0]);
        let (mut pairs, mut len) = (zeroed_vec(self.entries.len())?, 0);
        for (position, entry) in (0u64..).zip(&self.entries) {
            let table = entry.table as usize;
            if entry.row != NO_ROW && self.width(*entry) > 0 && !tables[table].is_frozen {
                let key = if by_row {
                    self.places[table].0 + entry.row as usize
                } else {
                    table * batch + entry.sample as usize
                };
                (pairs[len], len) = ((key as u64) << 32 | position, len + 1);
            }
        }
        pairs.truncate(len);
        if by_row {
            sort(&mut pairs);
        }
        Ok(pairs)
    }

    /// Calls `finish` with an entry of each group of `pairs`, the group's sum, and room for two
    /// more rows.
    ///
    /// # Safety
    ///
    /// The operands must be on the CPU and of `T`, and the pairs be those that are `by_row` or not.
    pub(super) unsafe fn fold<T: Arithmetic>(
        &self,
        pairs: &[u64],
        by_row: bool,
        finish: impl Fn(Entry, &mut [T::Sum], [&mut [T::Sum]; 2]) + Sync,
    ) {
        let widest = if pairs.is_empty() { 1 } else { self.lookups.tables.widest() };
        any_of_pieces(pairs.len(), TASK_ELEMENTS.div_ceil(widest), |piece| {
            let Range { mut start, end } = whole_groups(pairs, piece);
            let mut room = vec![T::Sum::ZERO; 3 * widest];
            for group in groups(&pairs[start..end]) {
                let entry = self.entries[position_of(group[0])];
                let (sums, rest) = room[..3 * self.width(entry)].split_at_mut(self.width(entry));
                let (values, spare) = rest.split_at_mut(sums.len());
                // SAFETY: passed on to the caller.
                unsafe { self.tree::<T>(pairs, start..start + group.len(), by_row, values, sums) };
                vectorised(
                    #[inline(always)]
                    || finish(entry, sums, [values, spare]),
                );
                start += group.len();
            }
            false
        });
    }

    /// Sums the `range` of the pairs in the order of the contract. `values` is room for one term.
    ///
    /// # Safety
    ///
    /// As for [`fold`](Self::fold).
    unsafe fn tree<T: Arithmetic>(
        &self,
        pairs: &[u64],
        range: Range<usize>,
        by_row: bool,
        values: &mut [T::Sum],
        sums: &mut [T::Sum],
    ) {
        // SAFETY: passed on to the caller.
        unsafe {
            if range.len() > LEAF as usize {
                let (middle, mut others) =
                    (range.start + range.len().next_power_of_two() / 2, sums.to_vec());
                self.tree::<T>(pairs, range.start..middle, by_row, values, sums);
                self.tree::<T>(pairs, middle..range.end, by_row, values, &mut others);
                return add(sums, &others);
            }
            vectorised(
                #[inline(always)]
                || {
                    sums.fill(T::Sum::IDENTITY);
                    for at in range {
                        pairs.get(at + LOOKAHEAD).inspect(|later| self.prefetch(**later));
                        self.term::<T>(position_of(pairs[at]), by_row, values);
                        add(sums, values);
                    }
                },
            )
        }
    }

    #[inline(always)]
    fn prefetch(&self, pair: u64) {
        let entry = self.entries[position_of(pair)];
        for in_table in [true, false] {
            let (rows, row) = self.row(entry, in_table);
            rows.prefetch(row, self.width(entry));
        }
    }

    /// # Safety
    ///
    /// As for [`fold`](Self::fold), and the entry must have a row.
    #[inline(always)]
    unsafe fn term<T: Arithmetic>(&self, position: usize, by_row: bool, values: &mut [T::Sum]) {
        let entry = self.entries[position];
        let (rows, row) = self.row(entry, !by_row);
        // SAFETY: passed on to the caller.
        unsafe {
            rows.read::<T>(row, values);
            if let Some(weights) = &self.lookups.weights {
                let is_wide = weights.layout.element_bytes() != size_of::<T>();
                let weight = if is_wide {
                    *item(weights, position)
                } else {
                    (*item::<T>(weights, position)).widen()
                };
                values.iter_mut().for_each(|value| *value = weight.times(*value));
            } else if by_row && self.lookups.tables.is_mean {
                divide(values, entry.count);
            }
        }
    }
}

#[inline(always)]
fn add<S: Accumulator>(sums: &mut [S], values: &[S]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum = sum.plus(*value));
}

#[inline(always)]
fn divide<S: Accumulator>(values: &mut [S], count: u32) {
    values.iter_mut().for_each(|value| *value = S::mean((*value).into(), count as usize));
}

/// # Safety
///
/// The operands must be on the CPU, and the pooled matrix writable and overlapping nothing. So
/// must any `checked` be, with a `u32` for each entry.
pub(crate) unsafe fn pool(lookups: &Lookups, checked: Option<RawView>) -> Result<()> {
    // SAFETY: passed on to the caller.
    unsafe {
        let terms = Terms::new(lookups).inspect_err(|_| fill(&lookups.pooled, 0))?;
        if let Some(checked) = checked {
            (0..).zip(&terms.entries).for_each(|(at, entry)| *item(&checked, at) = entry.row);
        }
        for_float!(lookups.tables.kind, pool_as)(&terms)
    }
}

/// # Safety
///
/// As for [`pool`], with tables of `T`.
unsafe fn pool_as<T: Arithmetic<Sum: Arithmetic<Sum = T::Sum>>>(terms: &Terms) -> Result<()> {
    let lookups = terms.lookups;
    let is_wide = lookups.pooled.layout.element_bytes() != size_of::<T>();
    // SAFETY: passed on to the caller; each bag is one group.
    unsafe {
        let pairs = terms.pairs(false)?;
        if groups(&pairs).count() < lookups.bags() {
            fill(&lookups.pooled, 0);
        }
        terms.fold::<T>(
            &pairs,
            false,
            #[inline(always)]
            |entry, sums, _| {
                if lookups.tables.is_mean {
                    divide(sums, entry.count);
                }
                let (rows, row) = terms.row(entry, false);
                if is_wide { rows.write::<T::Sum>(row, sums) } else { rows.write::<T>(row, sums) }
            },
        );
    }
    Ok(())
}

/// # Safety
///
/// The operands must be on the CPU, and `out` writable and overlapping nothing.
pub(crate) unsafe fn bag_dots(lookups: &Lookups, out: &RawView) -> Result<()> {
    // SAFETY: passed on to the caller.
    unsafe { for_float!(lookups.tables.kind, dots_as)(lookups, out) }
}

/// # Safety
///
/// As for [`bag_dots`], with tables of `T`.
unsafe fn dots_as<T: Arithmetic>(lookups: &Lookups, out: &RawView) -> Result<()> {
    const CHAINS: usize = SDDMM_CHAINS as usize;
    // SAFETY: passed on to the caller; the pieces are disjoint.
    unsafe {
        let terms = Terms::new(lookups).inspect_err(|_| fill(out, 0))?;
        let grain = TASK_ELEMENTS.div_ceil(lookups.tables.widest().max(1));
        any_of_pieces(terms.entries.len(), grain, |positions| {
            let (mut left, mut right) = ([T::Sum::ZERO; CHAINS], [T::Sum::ZERO; CHAINS]);
            for (position, entry) in positions.map(|position| (position, terms.entries[position])) {
                let width = if entry.row == NO_ROW { 0 } else { terms.width(entry) };
                let mut chains = [if width > 0 { T::Sum::IDENTITY } else { T::Sum::ZERO }; CHAINS];
                for start in (0..width).step_by(CHAINS) {
                    let len = CHAINS.min(width - start);
                    for (values, in_table) in [(&mut left, true), (&mut right, false)] {
                        let (Rows(view, first), row) = terms.row(entry, in_table);
                        Rows(view, first + start).read::<T>(row, &mut values[..len]);
                    }
                    (0..len).for_each(|at| chains[at] = chains[at].plus(left[at].times(right[at])));
                }
                match out.layout.element_bytes() == size_of::<T>() {
                    true => *item(out, position) = T::narrow(pairwise(&mut chains)),
                    false => *item(out, position) = pairwise(&mut chains),
                }
            }
            false
        });
    }
    Ok(())
}
