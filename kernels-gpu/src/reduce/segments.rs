//! Finds the leaves of a tile straight from offsets, with no plan.
//!
//! Tiles are equal stretches of a *path*, on which entry `e` of group `g` lies at
//! `e + g * group_weight`. So neither one long group nor a million empty ones hold a block up, and
//! an empty group is a leaf like any other, which saves clearing the output.
//!
//! ```text
//! find the group in which the tile starts
//! list the leaves that start in the tile
//! for bags, copy the tile's source rows, and a leaf's worth more, to shared memory
//! check a share of the offsets, and tell `join` what was seen
//! ```
//!
//! Bad offsets are thus followed before anyone knows of them. Whatever they hold, a listed leaf
//! lies within the entries and names a group; `join` then wipes the output.

use super::tile::{Leaf, STEPS, Tile};
use crate::arch::{self, Byte, Word};
use crate::block::first_search_step;
use crate::lookup::Caching;
use crate::number::Number;
use crate::params::{BLOCK_THREADS, GROUP_RATE_UNIT, LEAF, MAX_FINDINGS, ReduceParams};
use crate::unroll::unrolled;

/// The bits of a block's byte of findings.
pub(super) const FOUND_BAD: u32 = 1;
pub(super) const FOUND_LONG_GROUP: u32 = 2;

/// Each method needs the offsets and `via` to be readable, and every thread to call it.
#[allow(clippy::missing_safety_doc)]
impl Tile<'_> {
    /// Makes this tile `number`, and tells every thread whether all that the block saw is good.
    #[inline(always)]
    pub(super) unsafe fn list_segments<T: Number, const WEIGHTED: bool>(
        &mut self,
        number: u32,
    ) -> bool {
        let (params, via) = (self.params, &self.params.via);
        let from = u64::from(number) * u64::from(params.tile_len);
        // SAFETY: positions are clamped to `via`, or kept within the offsets. Each thread stages
        // its own places, and all reach the barriers.
        unsafe {
            let guess = u64::from(number) * params.group_rate / GROUP_RATE_UNIT;
            let group = group_at(params, from, guess as u32);
            let earliest = (from + 1).saturating_sub(params.path(group + 1, 0));
            self.start = earliest.min(params.len.into()) as u32;

            let staged = if self.stages_rows() { self.staged() } else { 0 };
            let position = |step: usize| self.start + Self::place(step).min(staged - 1);
            let mut values = [0; STEPS];
            if staged > 0 {
                // Reading past L1 keeps the hot rows there: `bag/zipf-f16` gains 0.6%.
                values = via.read_all(Caching::Once, |step| position(step).into());
            }
            let has_long_group = self.list_groups(group, from);
            let mut bad = params.offsets.has_bad_share(params.blocks);
            unrolled!(step in STEPS => {
                if Self::place(step) < staged {
                    match via.check_bounds(values[step]).number() {
                        Some(row) => {
                            self.stage::<T, WEIGHTED>(Self::place(step), position(step), row as u32)
                        }
                        None => bad = true,
                    }
                }
            });

            !publish_findings(params, bad, has_long_group)
        }
    }

    /// Tells whether this thread met a group of several leaves. The threads share the leaves of
    /// the `first` group, which may fill many tiles, and then take a group each.
    #[inline(always)]
    unsafe fn list_groups(&self, first: u32, from: u64) -> bool {
        let (params, thread) = (self.params, arch::thread_id());
        let (leaf, to) = (u64::from(LEAF), from + u64::from(params.tile_len));
        let groups = (params.offsets.groups() - first).min(params.tile_groups);
        let (mut skip, mut stride) = (u64::from(thread), u64::from(BLOCK_THREADS));
        let (mut later, mut any_long) = (0, false);
        while later < groups {
            let group = first + later;
            // SAFETY: the group exists.
            let (begin, end) = unsafe { params.offsets.bounds(group) };
            let (begins_at, size) = (params.path(group, begin), end - begin);
            if begins_at >= to {
                break;
            }
            // Entries of the group, up to the leaf.
            let mut rank = from.saturating_sub(begins_at).next_multiple_of(leaf) + skip * leaf;
            while rank < (to - begins_at).min(size.max(1).into()) {
                let (left, number) = (size - rank as u32, rank as u32 / LEAF);
                if let Some(start) = (begin + rank as u32).checked_sub(self.start) {
                    let leaf = Leaf::new(start, left.min(LEAF), number, left <= LEAF);
                    // SAFETY: the search had a barrier, and the place is this thread's alone.
                    unsafe { self.push(leaf).inspect(|listed| self.keys.set(*listed, group)) };
                }
                rank += stride * leaf;
            }
            any_long |= size > LEAF;
            later += if later == 0 { thread + 1 } else { BLOCK_THREADS };
            (skip, stride) = (0, 1);
        }
        any_long
    }
}

impl ReduceParams {
    #[inline(always)]
    fn path(&self, group: u32, entry: u32) -> u64 {
        u64::from(entry) + u64::from(group) * u64::from(self.group_weight)
    }
}

/// The last group that begins no later than `place` on the path, or else 0. Each round is one probe
/// from every thread. The first is around `guess`, and is the only one where groups are of about
/// one size: `bag/zipf-f16` gains 2% by that, and `segment/zipf-f32` loses 0.2%.
///
/// # Safety
///
/// Every thread of the block must make this same call, and the offsets be readable.
#[inline(always)]
unsafe fn group_at(params: &ReduceParams, place: u64, guess: u32) -> u32 {
    let groups = params.offsets.groups();
    // How many of the groups that follow `from`, `step` apart, begin no later than the place.
    let count = |from: u32, step: u32| {
        let probe = u64::from(from) + u64::from(arch::thread_id() + 1) * u64::from(step);
        // SAFETY: only a group that exists is read, and all threads get the same count.
        unsafe {
            let begins_at = |group| params.path(group, params.offsets.get(group));
            arch::barrier_count(probe < groups.into() && begins_at(probe as u32) <= place)
        }
    };
    let near = guess.saturating_sub(BLOCK_THREADS / 2);
    let beyond = count(near, 1);
    if (beyond > 0 || near == 0) && beyond < BLOCK_THREADS {
        return near + beyond;
    }
    let (mut group, mut step) = (0, first_search_step(groups - 1));
    while step > 0 {
        group += step * count(group, step);
        step /= BLOCK_THREADS;
    }
    group
}

/// Tells `join` what the block's threads have met, and them whether anything was bad.
///
/// Where there is a byte for each block, nobody has to clear them first. Where blocks are too many,
/// they share bytes that were cleared, each value having its own.
///
/// # Safety
///
/// `params` must be valid, and every thread of the block make this same call.
#[inline(always)]
pub(super) unsafe fn publish_findings(params: &ReduceParams, bad: bool, long_group: bool) -> bool {
    // SAFETY: passed on to the caller.
    unsafe {
        let bad = arch::barrier_or(bad);
        let long = if arch::barrier_or(long_group) { FOUND_LONG_GROUP } else { 0 };
        let (findings, has_own) =
            (if bad { FOUND_BAD } else { long }, params.blocks <= MAX_FINDINGS);
        if arch::thread_id() == 0 && (has_own || findings != 0) {
            let at = if has_own { arch::block_id() } else { findings };
            Byte(findings).store(params.findings + u64::from(at));
        }
        bad
    }
}
