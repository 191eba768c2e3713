//! Finds the leaves of a tile of a plan.
//!
//! ```text
//! copy the tile's keys and source rows, and a leaf's worth more, to shared memory
//! find where the group of the tile's first entry began
//! list the entries that start a leaf
//! for each of those, some thread: measure the leaf, and record the first-level node that it ends
//! ```

use super::join::Node;
use super::tile::{Leaf, STEPS, Tile};
use crate::arch;
use crate::block::first_search_step;
use crate::number::Number;
use crate::params::{BLOCK_THREADS, IndexKind, LEAF, MAX_TILE_ENTRIES, NO_ROW};
use crate::sort::Pair;
use crate::unroll::unrolled;

/// Each method needs the plan to be built, the tile to be within it, and every thread to call it.
#[allow(clippy::missing_safety_doc)]
impl Tile<'_> {
    /// Makes this tile `number`, and tells every thread whether the plan is good.
    #[inline(always)]
    pub(super) unsafe fn list_planned<T: Number, const WEIGHTED: bool>(
        &mut self,
        number: u32,
        is_first_chunk: bool,
    ) -> bool {
        let (params, thread) = (self.params, arch::thread_id());
        self.start = number * params.tile_len;
        let slots = (is_first_chunk && params.nodes != 0).then_some(number * params.tile_slots);
        // SAFETY: the slots are this block's, and barriers part their clearing from their filling.
        unsafe {
            if let Some(first) = slots
                && thread < params.tile_slots
            {
                Node::NONE.store(params.nodes, first + thread);
            }
            // Asked for first, so that it is in flight with the tile's own pairs.
            let earlier =
                (thread < self.start).then(|| params.plan.pair((self.start - thread - 1).into()));
            let first = params.plan.pair(self.start.into());
            if !self.stage_pairs::<T, WEIGHTED>() {
                return false;
            }
            let nearby = arch::barrier_count(earlier.is_some_and(|pair| pair.key() == first.key()));
            let before =
                if nearby < BLOCK_THREADS { nearby } else { self.entries_before(first.key()) };
            self.list_starts(before);
            arch::barrier();
            self.complete_leaves(before, slots);
            arch::barrier();
        }
        true
    }

    /// Tells whether the plan is good, and does nothing if it is not.
    #[inline(always)]
    unsafe fn stage_pairs<T: Number, const WEIGHTED: bool>(&self) -> bool {
        let (params, via, staged) = (self.params, &self.params.via, self.staged());
        let mut pairs = [Pair(0); STEPS];
        // SAFETY: staged entries exist, and so do their positions in `via`, which has position 0
        // too. Each thread writes its own words.
        unsafe {
            unrolled!(step in STEPS => {
                if Self::place(step) < staged {
                    pairs[step] = params.plan.pair((self.start + Self::place(step)).into());
                }
            });
            if !params.reporter.check_status(params.plan.status) {
                return false;
            }
            let (mut keys, mut rows) = ([0; STEPS], [0; STEPS]);
            unrolled!(step in STEPS => {
                (keys[step], rows[step]) = (pairs[step].key(), pairs[step].position());
            });
            if via.kind != IndexKind::ABSENT {
                let found = via.keys(via.read_many::<STEPS>(|step| rows[step].into())).keys;
                unrolled!(step in STEPS => {
                    match found[step] {
                        NO_ROW => keys[step] = NO_ROW,
                        row => rows[step] = row,
                    }
                });
            }
            unrolled!(step in STEPS => {
                let at = Self::place(step);
                if at < staged {
                    self.keys.set(at, keys[step]);
                    if params.prefetches_tile != 0 && keys[step] != NO_ROW {
                        arch::prefetch(params.operands.row_start(rows[step].into()));
                    }
                    if !WEIGHTED || keys[step] != NO_ROW {
                        self.stage::<T, WEIGHTED>(at, pairs[step].position(), rows[step]);
                    }
                }
            });
        }
        true
    }

    /// How many entries before the tile have `key`, given that a block's width of them do. Each
    /// round is one probe from every thread.
    #[inline(always)]
    unsafe fn entries_before(&self, key: u32) -> u32 {
        let (plan, start) = (&self.params.plan, u64::from(self.start));
        let (mut back, mut step) = (BLOCK_THREADS, first_search_step(self.start));
        while step > 0 {
            let distance = u64::from(back) + u64::from(arch::thread_id() + 1) * u64::from(step);
            // SAFETY: `has_key` refuses an entry below 0, which wraps. All threads get one count.
            back += step
                * unsafe {
                    arch::barrier_count(plan.has_key(start, start.wrapping_sub(distance), key))
                };
            step /= BLOCK_THREADS;
        }
        back
    }

    /// Lists each with the number of entries of its group that precede it in the tile. A warp would
    /// wait for any one thread that went on to measure its leaf, so that is a step of its own.
    #[inline(always)]
    unsafe fn list_starts(&self, entries_before: u32) {
        let (mut at, end) = (arch::thread_id(), self.staged().min(self.params.tile_len));
        // SAFETY: only staged keys are read.
        unsafe {
            let first_key = self.keys.get(0);
            while at < end {
                let key = self.keys.get(at);
                let matches = |back: u32| back <= at && self.keys.get(at - back) == key;
                // Any number that is no multiple of a leaf will do for one.
                let (earlier, rank) = if key == first_key {
                    (at, entries_before + at)
                } else if matches(LEAF) {
                    let earlier = farthest(MAX_TILE_ENTRIES / 2, matches);
                    (earlier, earlier)
                } else {
                    (0, matches(1).into())
                };
                if key != NO_ROW && rank % LEAF == 0 {
                    self.push(Leaf::unmeasured(at, earlier));
                }
                at += BLOCK_THREADS;
            }
        }
    }

    /// `slots` is the first of the tile's, if this block is to fill them.
    #[inline(always)]
    unsafe fn complete_leaves(&self, entries_before: u32, slots: Option<u32>) {
        let (mut listed, staged) = (arch::thread_id(), self.staged());
        // SAFETY: only staged keys are read, and the tile has a slot for each leaf's worth of it.
        unsafe {
            while listed < self.leaves() {
                let (at, earlier) = self.leaf(listed).as_unmeasured();
                let key = self.keys.get(at);
                let matches = |on: u32| at + on < staged && self.keys.get(at + on) == key;
                let rank = if earlier == at { entries_before + at } else { earlier };
                let len = if matches(1) { 1 + farthest(LEAF / 2, matches) } else { 1 };
                let (number, is_last) = (rank / LEAF, !matches(LEAF));
                self.replace(listed, Leaf::new(at, len, number, is_last));
                if let Some(first) = slots
                    && let Some(node) = Node::ending(key, self.start + at - rank, number, is_last)
                {
                    node.store(self.params.nodes, first + at / LEAF);
                }
                listed += BLOCK_THREADS;
            }
        }
    }
}

/// The greatest distance below twice `step`, a power of two, up to which `holds` is true.
#[inline(always)]
fn farthest(mut step: u32, holds: impl Fn(u32) -> bool) -> u32 {
    let mut distance = 0;
    while step > 0 {
        distance += if holds(distance + step) { step } else { 0 };
        step /= 2;
    }
    distance
}
