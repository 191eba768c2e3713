//! A plan's entries, and the reading of them.

use crate::arch::Word;
use crate::block::{gallop, offset};
use crate::params::PlanAddresses;
use crate::unroll::unrolled;

/// A key with the position of its entry.
#[derive(Clone, Copy)]
pub(crate) struct Pair(pub(crate) u64);

impl Pair {
    /// Fills a tile up; a stable sort leaves it behind every real pair.
    pub(super) const PADDING: Self = Self(u64::MAX);

    #[inline(always)]
    pub(crate) fn new(key: u32, position: u32) -> Self {
        Self(u64::from(key) << 32 | u64::from(position))
    }

    /// # Safety
    ///
    /// The list at `pairs` must have more than `at` entries.
    #[inline(always)]
    pub(crate) unsafe fn load(pairs: u64, at: u64) -> Self {
        // SAFETY: passed on to the caller.
        Self(unsafe { u64::load(offset(pairs, at, 8)) })
    }

    #[inline(always)]
    pub(crate) fn key(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline(always)]
    pub(crate) fn position(self) -> u32 {
        self.0 as u32
    }
}

impl PlanAddresses {
    /// # Safety
    ///
    /// The plan must be built, and have more than `at` entries.
    #[inline(always)]
    pub(crate) unsafe fn pair(&self, at: u64) -> Pair {
        // SAFETY: passed on to the caller.
        unsafe { Pair::load(self.pairs, at) }
    }

    /// Gives `entry` its key, and a pair in its own place. A part whose address is 0 is left out.
    ///
    /// # Safety
    ///
    /// The plan must be writable, and have this entry.
    #[inline(always)]
    pub(crate) unsafe fn set_unsorted(&self, entry: u64, key: u32) {
        // SAFETY: passed on to the caller.
        unsafe {
            if self.keys != 0 {
                key.store(offset(self.keys, entry, 4));
            }
            if self.pairs != 0 {
                Pair::new(key, entry as u32).0.store(offset(self.pairs, entry, 8));
            }
        }
    }

    /// Whether the plan, of `len` entries, has an entry `at` with `key`.
    ///
    /// # Safety
    ///
    /// The plan must be built, and have `len` entries.
    #[inline(always)]
    pub(crate) unsafe fn has_key(&self, len: u64, at: u64, key: u32) -> bool {
        // SAFETY: the entry exists.
        at < len && unsafe { self.pair(at) }.key() == key
    }

    /// How many of the plan's first `len` entries are below each of the `keys`. The searches take
    /// their steps together, so that their loads overlap.
    ///
    /// # Safety
    ///
    /// The plan must be built, and have those entries.
    #[inline(always)]
    pub(crate) unsafe fn group_starts<const KEYS: usize>(
        &self,
        len: u32,
        keys: [u32; KEYS],
    ) -> [u32; KEYS] {
        let (mut starts, mut candidates) = ([0; KEYS], len);
        while candidates > 0 {
            let (half, mut found) = (candidates / 2, [0; KEYS]);
            // SAFETY: a start and its candidates stay within `len`.
            unrolled!(at in KEYS => { found[at] = unsafe { self.pair((starts[at] + half).into()) }.key(); });
            unrolled!(at in KEYS => { starts[at] += if found[at] < keys[at] { candidates - half } else { 0 }; });
            candidates = half;
        }
        starts
    }

    /// The size of the group that starts at entry `first`.
    ///
    /// # Safety
    ///
    /// The plan must be built, and have `len` entries, more than `first`.
    #[inline(always)]
    pub(crate) unsafe fn group_size(&self, len: u64, first: u64) -> u32 {
        // SAFETY: passed on to the caller.
        unsafe {
            let key = self.pair(first).key();
            gallop(|on| self.has_key(len, first + on, key)) as u32 + 1
        }
    }
}
