//! Sums leaves. A block takes a tile of sorted entries and a chunk of each row's lanes.
//!
//! ```text
//! copy the tile's pairs, and a leaf's worth more, to shared memory
//! find where the group of the tile's first entry began
//! list the leaves that start in the tile
//! for each leaf and lane, some thread: sum the leaf; finish its group, or leave a partial sum
//! ```
//!
//! Work is cut by entries, so a hot row is shared by many blocks and an empty one costs nothing.

use super::number::{Number, Sum};
use crate::arch::{self, Accumulator, Params, Shared, Word};
use crate::block::{offset, unrolled};
use crate::params::{BLOCK_THREADS, FAN_IN, LEAF, MAX_TILE_ENTRIES, NO_ROW, ReduceParams};

const STAGED: u32 = MAX_TILE_ENTRIES + LEAF;

/// Keys, positions, the list of leaves and its length.
pub(crate) const LEAVES_SHARED_BYTES: usize = 4 * (2 * STAGED + MAX_TILE_ENTRIES + 1) as usize;

/// Rows that a thread has in flight.
const BATCH: usize = 4;

/// An entry of the list.
#[derive(Clone, Copy)]
struct Leaf {
    /// Its first entry within the tile.
    start: u32,
    len: u32,
    is_first: bool,
    /// Whether it is its whole group.
    is_only: bool,
}

impl Leaf {
    #[inline(always)]
    fn encode(self) -> u32 {
        self.start | self.len << 16 | u32::from(self.is_first) << 30 | u32::from(self.is_only) << 31
    }

    #[inline(always)]
    fn decode(word: u32) -> Self {
        Self {
            start: word & 0xFFFF,
            len: word >> 16 & 0xFF,
            is_first: word >> 30 & 1 != 0,
            is_only: word >> 31 != 0,
        }
    }
}

struct Tile<'a> {
    params: &'a ReduceParams,
    /// The first entry.
    start: u32,
    /// Entries in shared memory: the tile's, and up to a leaf more.
    staged: u32,
    keys: Shared<u32>,
    positions: Shared<u32>,
    list: Shared<u32>,
    list_len: Shared<u32>,
}

/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn leaves<T: Number, W: Word>(params: Params<ReduceParams>, shared: Shared) {
    let (number, chunk) = params.chunks.div_rem(arch::block_id().into());
    let start = number as u32 * u32::from(params.tile_entries);
    let words = |skip: u32| shared.after::<u32>(4 * skip);
    let tile = Tile {
        params: &params,
        start,
        staged: (params.len - start).min(u32::from(params.tile_entries) + LEAF),
        keys: words(0),
        positions: words(STAGED),
        list: words(2 * STAGED),
        list_len: words(2 * STAGED + MAX_TILE_ENTRIES),
    };
    // SAFETY: the tile is within the plan, which is built. Every thread gets the same verdict, and
    // each list entry and lane exists.
    unsafe {
        tile.stage();
        if !params.reporter.admits(params.plan.verdict) {
            return;
        }
        tile.list_leaves(tile.entries_before(), chunk == 0);
        arch::barrier();

        let width = params.chunk_lanes.value;
        let (mut item, items) = (arch::thread_id(), tile.list_len.get(0) * width);
        while item < items {
            let listed = params.chunk_lanes.quotient(item);
            let lane = chunk * u64::from(width) + u64::from(item - listed * width);
            if lane < params.operands.lanes.value {
                tile.sum::<T, W>(&params, Leaf::decode(tile.list.get(listed)), lane);
            }
            item += BLOCK_THREADS;
        }
    }
}

/// Each method needs the plan to be built, and every thread to call it in turn as [`leaves`] does.
#[allow(clippy::missing_safety_doc)]
impl Tile<'_> {
    #[inline(always)]
    unsafe fn stage(&self) {
        const STEPS: usize = STAGED.div_ceil(BLOCK_THREADS) as usize;
        let at = |step: usize| arch::thread_id() + step as u32 * BLOCK_THREADS;
        let mut pairs = [crate::sort::Pair(0); STEPS];
        // SAFETY: staged entries exist, and each thread writes its own words.
        unsafe {
            unrolled!(step in STEPS => {
                if at(step) < self.staged {
                    pairs[step] = self.params.plan.pair((self.start + at(step)).into());
                }
            });
            unrolled!(step in STEPS => {
                if at(step) < self.staged {
                    self.keys.set(at(step), pairs[step].key());
                    self.positions.set(at(step), pairs[step].position());
                }
            });
            if arch::thread_id() == 0 {
                self.list_len.set(0, 0);
            }
        }
    }

    /// How many entries before the tile belong to the group of its first. Each round is one probe
    /// from every thread, and a group shorter than a block takes one round.
    #[inline(always)]
    unsafe fn entries_before(&self) -> u32 {
        let (plan, start) = (&self.params.plan, u64::from(self.start));
        // SAFETY: `has_key` refuses an entry below 0, which wraps. All threads get the same counts.
        unsafe {
            let key = plan.pair(start).key();
            let probe = |back: u32, step: u32| {
                let distance = u64::from(back) + u64::from(arch::thread_id() + 1) * u64::from(step);
                arch::barrier_count(plan.has_key(start, start.wrapping_sub(distance), key))
            };
            let mut back = probe(0, 1);
            if back == BLOCK_THREADS {
                let mut step = 1 << ((31 - (self.start | 1).leading_zeros()) / 8 * 8);
                while step > 0 {
                    back += probe(back, step) * step;
                    step /= BLOCK_THREADS;
                }
            }
            back
        }
    }

    /// The list's order varies from run to run, and affects no sum.
    #[inline(always)]
    unsafe fn list_leaves(&self, entries_before: u32, announce_joins: bool) {
        let params = self.params;
        let mut at = arch::thread_id();
        // SAFETY: only staged keys are read, an entry is listed at most once, and a join only if
        // there is room.
        unsafe {
            while at < self.staged.min(u32::from(params.tile_entries)) {
                let key = self.keys.get(at);
                let matches = |other: u32| other < self.staged && self.keys.get(other) == key;
                // The entry's number within its group, where that may be a multiple of a leaf.
                let rank = if matches(0) {
                    entries_before + at
                } else if !matches(at - 1) {
                    0
                } else if matches(at.wrapping_sub(LEAF)) {
                    farthest(MAX_TILE_ENTRIES / 2, |back| matches(at.wrapping_sub(back)))
                } else {
                    1
                };
                if key != NO_ROW && rank % LEAF == 0 {
                    let len = if matches(at + 1) {
                        1 + farthest(LEAF / 2, |on| matches(at + on))
                    } else {
                        1
                    };
                    let is_only = rank == 0 && !matches(at + LEAF);
                    let leaf = Leaf { start: at, len, is_first: rank == 0, is_only };
                    self.list.set(self.list_len.fetch_add(0, 1), leaf.encode());
                    if announce_joins && !is_only && rank % (LEAF * FAN_IN) == 0 {
                        let slot = arch::fetch_add(params.join_count, 1);
                        if slot / 2 < params.len.div_ceil(LEAF) {
                            let join = u64::from(rank / LEAF) << 32 | u64::from(self.start + at);
                            join.store(offset(params.joins, slot.into(), 8));
                        }
                    }
                }
                at += BLOCK_THREADS;
            }
        }
    }

    #[inline(always)]
    unsafe fn sum<T: Number, W: Word>(&self, params: &Params<ReduceParams>, leaf: Leaf, lane: u64) {
        let mut sums = [T::Sum::NOTHING; 8];
        // SAFETY: the leaf's entries are staged. Keys are rows of the target, positions are rows of
        // the source, and every leaf has a row of partials.
        unsafe {
            let column = params.operands.column(params, lane);
            let key = u64::from(self.keys.get(leaf.start));
            let old: W = if leaf.is_only { column.old(key) } else { W::zeroed() };
            let (mut next, end) = (leaf.start, leaf.start + leaf.len);
            if params.prefetch != 0 {
                for later in next + BATCH as u32..end {
                    arch::prefetch(column.source(self.positions.get(later).into()));
                }
            }
            while next < end {
                let mut rows = [W::zeroed(); BATCH];
                unrolled!(step in BATCH => {
                    if next + (step as u32) < end {
                        let position = self.positions.get(next + step as u32);
                        rows[step] = W::load(column.source(position.into()));
                    }
                });
                unrolled!(step in BATCH => {
                    if next + (step as u32) < end {
                        add_lane::<T, W>(&mut sums, rows[step]);
                    }
                });
                next += BATCH as u32;
            }
            if leaf.is_only {
                return column.finish::<T, W>(key, old, &mut sums);
            }
            let sum_bytes = u64::from(<T::Sum as Number>::Word::BYTES);
            let lane_bytes = sum_bytes * u64::from(W::BYTES / T::Word::BYTES);
            let row_bytes = params.operands.lanes.value * lane_bytes;
            let row =
                params.partial_row((self.start + leaf.start).into(), leaf.is_first, row_bytes);
            unrolled!(at in W::BYTES / T::Word::BYTES => {
                let word: <T::Sum as Number>::Word = T::Sum::pack(|_| sums[at]);
                word.store(row + lane * lane_bytes + at as u64 * sum_bytes);
            });
        }
    }
}

#[inline(always)]
fn add_lane<T: Number, W: Word>(sums: &mut [T::Sum; 8], lane: W) {
    unrolled!(at in W::BYTES / T::Word::BYTES => {
        sums[at] = sums[at].plus(T::unpack(lane, at));
    });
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
