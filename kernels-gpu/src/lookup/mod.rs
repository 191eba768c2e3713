//! From a position in an index to a row, under a bounds policy.
//!
//! An entry is read once and bounds-checked as a full 64-bit value, so neither a narrowing nor a
//! racing writer can lead a kernel outside its table.

mod offsets;

use bytemuck::Zeroable;

use crate::arch::{self, Word};
use crate::block::offset;
use crate::params::{
    BLOCK_THREADS, DIRECT_ITEMS, IndexKind, IndexList, ListName, Lookup, NO_ROW, Policy,
};
use crate::unroll::unrolled_far;

/// A row of the table, or the reason why there is none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Row(i64);

impl Row {
    /// The output takes the fill value.
    pub(crate) const FILL: Self = Self(-1);
    /// The output takes zeros, and the error is reported.
    pub(crate) const BAD: Self = Self(-2);

    #[inline(always)]
    pub(crate) fn number(self) -> Option<u64> {
        (self.0 >= 0).then_some(self.0 as u64)
    }

    /// For a table of fewer than 2^32 rows.
    #[inline(always)]
    pub(crate) fn key(self) -> u32 {
        self.number().map_or(NO_ROW, |number| number as u32)
    }
}

/// A row, with the last entry that was read on the way to it.
#[derive(Clone, Copy)]
pub(crate) struct Found {
    pub(crate) row: Row,
    pub(crate) value: i64,
    /// The end of the range that `value` should lie in.
    pub(crate) size: u64,
    /// Where `value` stands in `col`, or -1 if it stands in the index.
    pub(crate) col_position: i64,
    pub(crate) list: ListName,
    /// For an offset, the one before it.
    pub(crate) previous: i64,
}

/// The rows of a few entries, in a table of fewer than 2^32.
pub(crate) struct Keys<const LEN: usize> {
    /// [`NO_ROW`] for an entry that is skipped or bad.
    pub(crate) keys: [u32; LEN],
    pub(crate) any_missing: bool,
    pub(crate) any_bad: bool,
}

impl<const LEN: usize> Keys<LEN> {
    /// `row` is asked only if the `values` are not all rows themselves, so the usual case has one
    /// branch for them all.
    #[inline(always)]
    fn new(values: [i64; LEN], are_rows: bool, row: impl Fn(i64) -> Row) -> Self {
        let mut found = Self { keys: [0; LEN], any_missing: false, any_bad: false };
        unrolled_far!(at in LEN => { found.keys[at] = values[at] as u32; });
        if !are_rows {
            core::hint::cold_path();
            unrolled_far!(at in LEN => {
                let row = row(values[at]);
                found.keys[at] = row.key();
                found.any_missing |= row.number().is_none();
                found.any_bad |= row == Row::BAD;
            });
        }
        found
    }
}

/// What becomes of a cache line once it has been read.
#[derive(Clone, Copy)]
pub(crate) enum Caching {
    Usual,
    /// It takes no room in L1.
    Once,
    /// It is the first to leave L2.
    EvictFirst,
}

impl Caching {
    /// # Safety
    ///
    /// As for [`Word::load`].
    #[inline(always)]
    pub(crate) unsafe fn load<W: Word>(self, address: u64) -> W {
        // SAFETY: passed on to the caller.
        unsafe {
            match self {
                Self::Usual => W::load(address),
                Self::Once => W::load_once(address),
                Self::EvictFirst => W::load_evict_first(address),
            }
        }
    }
}

/// A list whose entries can be bad.
pub(crate) trait Checked {
    fn len(&self) -> u64;

    /// Reads and checks an entry.
    ///
    /// # Safety
    ///
    /// `self` must describe readable memory, and `position` must be below its length.
    unsafe fn check(&self, position: u64) -> Found;
}

impl Checked for Lookup {
    #[inline(always)]
    fn len(&self) -> u64 {
        self.index.len
    }

    #[inline(always)]
    unsafe fn check(&self, position: u64) -> Found {
        // SAFETY: passed on to the caller.
        unsafe { self.find(position) }
    }
}

/// An index that errors call by another name.
pub(crate) struct Named<'a>(pub(crate) &'a IndexList, pub(crate) ListName);

impl Checked for Named<'_> {
    #[inline(always)]
    fn len(&self) -> u64 {
        self.0.len
    }

    #[inline(always)]
    unsafe fn check(&self, position: u64) -> Found {
        // SAFETY: passed on to the caller.
        Found { list: self.1, ..self.0.found(unsafe { self.0.read(position) }, -1) }
    }
}

impl IndexList {
    /// Reads the entries at `position(0)` to `position(ITEMS - 1)`, all in flight at once.
    ///
    /// # Safety
    ///
    /// `self` must describe readable memory, and each position must be below `self.len`.
    #[inline(always)]
    pub(crate) unsafe fn read_many<const ITEMS: usize>(
        &self,
        position: impl Fn(usize) -> u64,
    ) -> [i64; ITEMS] {
        // SAFETY: passed on to the caller.
        unsafe { self.read_all(Caching::Usual, position) }
    }

    /// The same, with a hint for the caches.
    ///
    /// # Safety
    ///
    /// As for [`read_many`](Self::read_many).
    #[inline(always)]
    pub(crate) unsafe fn read_all<const ITEMS: usize>(
        &self,
        caching: Caching,
        position: impl Fn(usize) -> u64,
    ) -> [i64; ITEMS] {
        let address = |at| {
            debug_assert!(position(at) < self.len);
            offset(self.address, position(at), self.stride)
        };
        let mut values = [0; ITEMS];
        if self.kind == IndexKind::I64 {
            unrolled_far!(at in ITEMS => {
                // SAFETY: the position is below `self.len`.
                values[at] = unsafe { caching.load::<u64>(address(at)) } as i64;
            });
        } else {
            let mask = if self.kind == IndexKind::U32 { u32::MAX.into() } else { -1 };
            unrolled_far!(at in ITEMS => {
                // SAFETY: the position is below `self.len`.
                values[at] = i64::from(unsafe { caching.load::<u32>(address(at)) } as i32) & mask;
            });
        }
        values
    }

    /// # Safety
    ///
    /// As for [`read_many`](Self::read_many).
    #[inline(always)]
    pub(crate) unsafe fn read(&self, position: u64) -> i64 {
        // SAFETY: passed on to the caller.
        unsafe { self.read_many::<1>(|_| position)[0] }
    }

    /// Reads this thread's share, where one block is to see every entry.
    ///
    /// # Safety
    ///
    /// `self` must describe readable memory, of 1 to `SELF_CHECKED_ENTRIES` entries.
    #[inline(always)]
    pub(crate) unsafe fn read_share(&self) -> [i64; DIRECT_ITEMS] {
        let place = |step: usize| arch::thread_id() + step as u32 * BLOCK_THREADS;
        // SAFETY: positions are clamped to the index.
        unsafe { self.read_many(|step| place(step).min(self.len as u32 - 1).into()) }
    }

    #[inline(always)]
    pub(crate) fn is_any_bad(&self, share: [i64; DIRECT_ITEMS]) -> bool {
        self.keys(share).any_bad
    }

    /// Whether each of the `values` is a row as it stands, and below 2^32.
    #[inline(always)]
    pub(crate) fn are_rows<const LEN: usize>(&self, values: [i64; LEN]) -> bool {
        let (mut high, mut low) = (0, 0);
        unrolled_far!(at in LEN => { (high, low) = (high | (values[at] >> 32) as u32, low.max(values[at] as u32)); });
        (high == 0) & (u64::from(low) < self.size)
    }

    /// [`check_bounds`](Self::check_bounds) for several entries.
    #[inline(always)]
    pub(crate) fn keys<const LEN: usize>(&self, values: [i64; LEN]) -> Keys<LEN> {
        Keys::new(
            values,
            self.are_rows(values),
            #[inline(always)]
            |value| self.check_bounds(value),
        )
    }

    /// The row that the entry `value` stands for.
    #[inline(always)]
    pub(crate) fn check_bounds(&self, value: i64) -> Row {
        if (value as u64) < self.size {
            return Row(value);
        }
        core::hint::cold_path();
        let size = self.size as i64;
        match self.policy {
            Policy::WRAP if value < 0 && value + size >= 0 => Row(value + size),
            Policy::CLAMP if size > 0 => Row(if value < 0 { 0 } else { size - 1 }),
            Policy::FILL => Row::FILL,
            _ => Row::BAD,
        }
    }

    #[inline(always)]
    fn found(&self, value: i64, col_position: i64) -> Found {
        let (row, size) = (self.check_bounds(value), self.size);
        Found { row, value, size, col_position, list: ListName::INDEX, previous: 0 }
    }
}

impl Lookup {
    /// The lookup that reads `index` alone.
    #[inline(always)]
    pub(crate) fn direct(index: IndexList) -> Self {
        Self { index, col: IndexList::zeroed() }
    }

    /// The row for `position`.
    ///
    /// # Safety
    ///
    /// Both lists must describe readable memory, `position` must be below `self.index.len`, and
    /// `self.index.size` must be the length of `self.col` if that is present.
    #[inline(always)]
    pub(crate) unsafe fn find(&self, position: u64) -> Found {
        // SAFETY: passed on to the caller.
        unsafe { self.follow(self.index.read(position)) }
    }

    /// [`follow`](Self::follow) for several entries.
    ///
    /// # Safety
    ///
    /// As for [`find`](Self::find).
    #[inline(always)]
    pub(crate) unsafe fn keys<const LEN: usize>(&self, values: [i64; LEN]) -> Keys<LEN> {
        Keys::new(
            values,
            (self.col.kind == IndexKind::ABSENT) & self.index.are_rows(values),
            // SAFETY: passed on to the caller.
            #[inline(always)]
            |value| unsafe { self.follow(value) }.row,
        )
    }

    /// The row for the index entry `value`.
    ///
    /// # Safety
    ///
    /// As for [`find`](Self::find).
    #[inline(always)]
    pub(crate) unsafe fn follow(&self, value: i64) -> Found {
        let found = self.index.found(value, -1);
        if self.col.kind == IndexKind::ABSENT {
            return found;
        }
        match found.row.number() {
            _ if value == -1 => Found { row: Row::FILL, ..found },
            // SAFETY: `check_bounds` yields only numbers below `self.index.size`.
            Some(at) => self.col.found(unsafe { self.col.read(at) }, at as i64),
            None => found,
        }
    }
}
