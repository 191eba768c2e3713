//! Checks a list of offsets, and finds groups in it.

use super::{Checked, Found, Row};
use crate::arch::{self, Word};
use crate::block::{gallop, offset};
use crate::params::{BLOCK_THREADS, IndexList, OffsetList};

impl Checked for OffsetList {
    #[inline(always)]
    fn len(&self) -> u64 {
        self.entries.len
    }

    #[inline(always)]
    unsafe fn check(&self, position: u64) -> Found {
        let IndexList { len, size, .. } = self.entries;
        // SAFETY: passed on to the caller.
        let [previous, value] =
            unsafe { self.entries.read_many(|step| (position + step as u64).saturating_sub(1)) };
        let previous = if position == 0 { 0 } else { previous };
        let covers = (position != 0 || value == 0) && (position != len - 1 || value as u64 == size);
        let good = previous <= value && value as u64 <= size && (covers || self.must_cover == 0);
        let row = if good { Row(value) } else { Row::BAD };
        Found { row, value, size, col_position: -1, list: self.name, previous }
    }
}

/// Each unsafe method needs `self` to describe readable memory, with fewer than 2^32 entries and
/// groups.
#[allow(clippy::missing_safety_doc)]
impl OffsetList {
    #[inline(always)]
    pub(crate) fn groups(&self) -> u32 {
        (self.entries.len - 1) as u32
    }

    /// The offset `at`, which must exist, if it is good. Of any type, that is its low word.
    #[inline(always)]
    pub(crate) unsafe fn get(&self, at: u32) -> u32 {
        // SAFETY: passed on to the caller.
        unsafe { u32::load(offset(self.entries.address, at.into(), self.entries.stride)) }
    }

    /// The ends of `group`, which must exist. Even bad offsets give a range within the entries.
    #[inline(always)]
    pub(crate) unsafe fn bounds(&self, group: u32) -> (u32, u32) {
        // SAFETY: passed on to the caller.
        let (begin, end) = unsafe { (self.get(group), self.get(group + 1)) };
        let end = end.min(self.entries.size as u32);
        (begin.min(end), end)
    }

    /// A group that begins no later than `entry`, or else the first. It is the entry's own where
    /// all have one size, for which a bisection would wait for 20 loads in a row.
    #[inline(always)]
    pub(crate) unsafe fn group_before(&self, entry: u32) -> u32 {
        let groups = u64::from(self.groups());
        let share = (u64::from(entry) * groups).checked_div(self.entries.size);
        let guess = share.unwrap_or(0).min(groups.saturating_sub(1));
        // SAFETY: the search stays within the offsets.
        let begins_later =
            |back| back <= guess && unsafe { self.get((guess + 1 - back) as u32) } > entry;
        (guess - gallop(begins_later)) as u32
    }

    /// The last from `group` on that begins no later than `entry`, or else that one.
    #[inline(always)]
    pub(crate) unsafe fn group_from(&self, group: u32, entry: u32) -> u32 {
        let later = u64::from(self.groups() - group);
        // SAFETY: the search stays within the offsets.
        group + gallop(|on| on < later && unsafe { self.get(group + on as u32) } <= entry) as u32
    }

    /// Checks this thread's share, in a launch of `blocks`.
    #[inline(always)]
    pub(crate) unsafe fn has_bad_share(&self, blocks: u32) -> bool {
        let (mut position, mut bad) = (arch::global_thread(), false);
        while position < self.len() {
            // SAFETY: the position is within the list.
            bad |= unsafe { self.check(position) }.row == Row::BAD;
            position += u64::from(blocks) * u64::from(BLOCK_THREADS);
        }
        bad
    }
}
