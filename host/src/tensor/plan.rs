//! A plan, as the memory that stands in for an index, and the policy that it was made under.

use gatherix_kernels::params::Status;

use crate::error::{Result, ensure};
use crate::runtime::{Address, Layout, RawView};

/// What an index outside `0..n` means. Nothing is ever accessed out of range.
///
/// Where the answer is an error, a gather still writes its other rows, and zeros for the bad ones.
/// An operator that works in place leaves its target untouched, and a gather's gradient is zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Bounds {
    /// An error that names the first bad position, its value and the range.
    #[default]
    Error,
    /// `-n..0` counts from the end; anything beyond is an error.
    Wrap,
    /// The nearest row; an error if there are no rows.
    Clamp,
    /// A gather writes the fill value, and a reduction skips the entry.
    Fill,
}

/// The memory of a plan, on either device: its status, its sorted pairs, then its keys.
#[derive(Clone, Copy, Hash)]
pub(crate) struct Plan<'a> {
    /// [`Plan::layout`] or [`Plan::layout_of_keys`] of `len`, aligned to 16 bytes on a GPU.
    pub(crate) memory: RawView<'a>,
    pub(crate) len: usize,
    pub(crate) size: usize,
    pub(crate) bounds: Bounds,
    /// Whether `size` comes from outside, so that kernels check it against the plan's own.
    pub(crate) is_borrowed: bool,
}

const STATUS_WORDS: usize = size_of::<Status>().next_multiple_of(128) / 8;

/// The pairs are padded to whole sectors of memory, so that the keys start on one.
const SECTOR_PAIRS: usize = 4;

impl<'a> Plan<'a> {
    /// Refuses a `count` that a 32-bit key or position cannot hold.
    pub(crate) fn check_count(count: usize, what: &str) -> Result<()> {
        let fits = u32::try_from(count).is_ok();
        ensure!(fits, Shape, "there are {count} {what}, but a plan holds fewer than 2^32");
        Ok(())
    }

    pub(crate) fn new(memory: RawView<'a>, len: usize, size: usize, bounds: Bounds) -> Self {
        Self { memory, len, size, bounds, is_borrowed: false }
    }

    /// No two lengths have the same layout, so one plan's memory cannot pass for a longer one's.
    pub(crate) fn layout(len: usize) -> Result<Layout> {
        Self::check_count(len, "entries")?;
        Layout::list(STATUS_WORDS + len + len / 2 + 2 * SECTOR_PAIRS, size_of::<u64>())
    }

    /// For a plan whose pairs are never touched.
    pub(crate) fn layout_of_keys(len: usize) -> Result<Layout> {
        Self::check_count(len, "entries")?;
        Layout::list(STATUS_WORDS + len.next_multiple_of(SECTOR_PAIRS) / 2, size_of::<u64>())
    }

    pub(crate) fn pairs(&self) -> Address {
        self.memory.address.offset(8 * STATUS_WORDS as isize)
    }

    pub(crate) fn keys(&self) -> Address {
        let padded = self.len.next_multiple_of(SECTOR_PAIRS);
        let has_pairs = self.memory.layout.len() > STATUS_WORDS + padded;
        self.pairs().offset(if has_pairs { 8 * padded as isize } else { 0 })
    }
}
