//! Checks a lookup, so that later kernels follow only what was checked.

use bytemuck::Zeroable;

use super::rows::Table;
use crate::arch::{self, Params, Quad, Shared, Word};
use crate::block::{bisect, offset, store_first};
use crate::lookup::{Checked, Found, Row};
use crate::params::{
    IndexList, ListBagsParams, ListName, NO_ROW, TablesParams, UploadParams, WARP,
};
use crate::sort::for_each_entry;

/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn upload(params: Params<UploadParams>, _: Shared) {
    let at = arch::global_thread();
    if at < params.len {
        // SAFETY: the word is within the parameter, and has a place.
        unsafe { params.item::<u64>(at as u32).store(offset(params.to, at, 8)) };
    }
}

/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn list_bags(params: Params<ListBagsParams>, shared: Shared) {
    let (params, mut bad) = (&*params, false);
    // SAFETY: an entry's bag exists, and so does its table. Every thread reaches the status.
    unsafe {
        for_each_entry(
            &params.offsets,
            &params.index,
            shared,
            #[inline(always)]
            |entry, bag, value| {
                let (row, key, source) =
                    if bag == NO_ROW { (Row::BAD, NO_ROW, 0) } else { params.place(bag, value) };
                bad |= row == Row::BAD;
                params.plan.set_unsorted(entry, key);
                source.store(offset(params.sources, entry, 4));
                if params.counts != 0 && bag != NO_ROW {
                    params.count(entry as u32, bag, source, row == Row::FILL);
                }
            },
        );
        bad |= params.offsets.has_bad_share(params.blocks);
        params.reporter.agree_on_status(bad, &Ends(params), &Entries(params), params.plan.status);
    }
}

/// Each method needs the parameters to be valid, and the bag to exist.
#[allow(clippy::missing_safety_doc)]
impl ListBagsParams {
    /// The row of an entry of `bag`, its key and its source.
    #[inline(always)]
    unsafe fn place(&self, bag: u32, value: i64) -> (Row, u32, u32) {
        let (table, sample) = self.batch.div_rem(bag.into());
        // SAFETY: passed on to the caller.
        let shape = unsafe { Table::new(self.tables, table).shape() };
        let row = IndexList { size: shape.rows.into(), ..self.index }.check_bounds(value);
        let number = row.number().map(|it| it as u32);
        if self.by_row == 0 {
            let source = number.unwrap_or(u32::try_from(value).unwrap_or(NO_ROW));
            return (row, number.map_or(NO_ROW, |_| bag), source);
        }
        let key = number.map_or(NO_ROW, |it| shape.first_key.saturating_add(it));
        (row, key, (self.first_sample + sample as u32) * self.table_count + table as u32)
    }

    /// A bag's first entry counts all of them, and a skipped one takes itself back.
    #[inline(always)]
    unsafe fn count(&self, entry: u32, bag: u32, source: u32, is_skipped: bool) {
        // SAFETY: passed on to the caller.
        unsafe {
            let (begin, end) = self.offsets.bounds(bag);
            let change =
                (if entry == begin { end - begin } else { 0 }).wrapping_sub(is_skipped.into());
            if change != 0 {
                arch::fetch_add(offset(self.counts, source.into(), 4), change);
            }
        }
    }
}

/// The offsets, whose errors name a table.
struct Ends<'a>(&'a ListBagsParams);

impl Checked for Ends<'_> {
    #[inline(always)]
    fn len(&self) -> u64 {
        self.0.offsets.len()
    }

    #[inline(always)]
    unsafe fn check(&self, position: u64) -> Found {
        let table = self.0.batch.div_rem(position).0.min(u64::from(self.0.table_count) - 1);
        // SAFETY: passed on to the caller.
        let found = unsafe { self.0.offsets.check(position) };
        Found { list: ListName::TABLES_OFFSETS, col_position: table as i64, ..found }
    }
}

/// Likewise the index.
struct Entries<'a>(&'a ListBagsParams);

impl Checked for Entries<'_> {
    #[inline(always)]
    fn len(&self) -> u64 {
        self.0.index.len
    }

    #[inline(always)]
    unsafe fn check(&self, position: u64) -> Found {
        let ListBagsParams { offsets, index, tables, batch, .. } = self.0;
        // SAFETY: passed on to the caller. The search stays within the offsets.
        unsafe {
            let bag = bisect(offsets.groups(), |bag| offsets.get(bag) <= position as u32);
            let table = batch.div_rem(bag.into()).0;
            let (size, value) =
                (Table::new(*tables, table).shape().rows.into(), index.read(position));
            let (row, list) =
                (IndexList { size, ..*index }.check_bounds(value), ListName::TABLES_INDEX);
            Found { row, value, size, col_position: table as i64, list, previous: 0 }
        }
    }
}

/// A thread looks at one bag, and its warp clears those that need it.
///
/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn clear_bags(params: Params<TablesParams>, _: Shared) {
    let (reduce, own, lane) = (&params.reduce, arch::global_thread(), arch::thread_id() % WARP);
    // SAFETY: only bags that exist are cleared, and whole blocks take the same branches to the
    // shuffle.
    unsafe {
        let is_good = reduce.reporter.check_status(reduce.plan.status);
        let is_empty = own < reduce.offsets.groups().into() && {
            let (begin, end) = reduce.offsets.bounds(own as u32);
            begin == end || !is_good
        };
        if !arch::barrier_or(is_empty) {
            return;
        }
        for other in 0..WARP {
            let (table, sample) = params.bags.div_rem(own - u64::from(lane) + u64::from(other));
            if arch::shuffle(is_empty.into(), other) != 0 {
                let (shape, mut column) = (Table::new(params.tables, table).shape(), lane);
                while column < shape.width {
                    let address = params.pooled_of(shape).at(sample as u32, column);
                    store_first(Quad::zeroed(), params.bytes[0], address);
                    column += WARP;
                }
            }
        }
    }
}
