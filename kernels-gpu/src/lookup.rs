//! From a position in an index to a row, under a bounds policy.
//!
//! An entry is read once and judged as a full 64-bit value, so neither a narrowing nor a racing
//! writer can lead a kernel outside its table.

use bytemuck::Zeroable;

use crate::arch::Word;
use crate::block::{offset, unrolled};
use crate::params::{IndexKind, IndexList, Lookup, Policy};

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
}

impl IndexList {
    /// Reads the entries at `position(0)` to `position(DEPTH - 1)`, all in flight at once.
    ///
    /// # Safety
    ///
    /// `self` must describe readable memory, and each position must be below `self.len`.
    #[inline(always)]
    pub(crate) unsafe fn read_many<const DEPTH: usize>(
        &self,
        position: impl Fn(usize) -> u64,
    ) -> [i64; DEPTH] {
        let address = |at| {
            debug_assert!(position(at) < self.len);
            offset(self.address, position(at), self.stride)
        };
        let mut values = [0; DEPTH];
        if self.kind == IndexKind::I64 {
            unrolled!(at in DEPTH => {
                // SAFETY: the position is below `self.len`.
                values[at] = unsafe { u64::load(address(at)) } as i64;
            });
        } else {
            let mask = if self.kind == IndexKind::U32 { u32::MAX.into() } else { -1 };
            unrolled!(at in DEPTH => {
                // SAFETY: the position is below `self.len`.
                values[at] = i64::from(unsafe { u32::load(address(at)) } as i32) & mask;
            });
        }
        values
    }

    /// The row that the entry `value` stands for.
    #[inline(always)]
    pub(crate) fn judge(&self, value: i64) -> Row {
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
        Found { row: self.judge(value), value, size: self.size, col_position }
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
        unsafe { self.follow(self.index.read_many::<1>(|_| position)[0]) }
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
            // SAFETY: `judge` yields only numbers below `self.index.size`.
            Some(at) => self.col.found(unsafe { self.col.read_many::<1>(|_| at) }[0], at as i64),
            None => found,
        }
    }
}
