//! Sums leaves. A block takes a tile of sorted entries and a chunk of each row's lanes.
//!
//! ```text
//! copy the tile's keys and source rows, and a leaf's worth more, to shared memory
//! find where the group of the tile's first entry began
//! list the leaves that start in the tile
//! for each leaf and lane, some thread: sum the leaf; finish its group, or leave a partial sum
//! ```
//!
//! Work is cut by entries, so a hot row is shared by many blocks and an empty one costs nothing.

use super::fold::{Finished, Fold, Partials};
use super::number::Number;
use super::operands::Column;
use crate::arch::{self, Params, Shared, Word};
use crate::block::{offset, unrolled};
use crate::params::{
    BLOCK_THREADS, FAN_IN, IndexKind, LEAF, MAX_TILE_ENTRIES, NO_ROW, ReduceParams,
};

const STAGED: u32 = MAX_TILE_ENTRIES + LEAF;

/// Keys, source rows, the list of leaves and its length.
pub(crate) const LEAVES_SHARED_BYTES: usize = 4 * (2 * STAGED + MAX_TILE_ENTRIES + 2) as usize;

/// Those, and each entry's note for its share.
pub(crate) const WEIGHTED_SHARED_BYTES: usize = LEAVES_SHARED_BYTES + 8 * STAGED as usize;

/// Rows that a thread has in flight while some of them may not exist. Each needs a predicate, of
/// which there are few.
const BATCH: usize = 4;

/// Rows in flight while all of them exist, for a plain sum in wide lanes.
const FULL_BATCH: usize = 8;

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
    rows: Shared<u32>,
    list: Shared<u32>,
    list_len: Shared<u32>,
    /// Only if the terms are weighted.
    notes: Shared<u64>,
}

/// With `WEIGHTED`, a term is the entry's share of its row.
///
/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn leaves<T: Number, W: Word, F: Fold, const WEIGHTED: bool>(
    params: Params<ReduceParams>,
    shared: Shared,
) {
    let (number, chunk) = params.chunks.div_rem(arch::block_id().into());
    let start = number as u32 * u32::from(params.tile_entries);
    let words = |skip: u32| shared.after::<u32>(4 * skip);
    let tile = Tile {
        params: &params,
        start,
        staged: (params.len - start).min(u32::from(params.tile_entries) + LEAF),
        keys: words(0),
        rows: words(STAGED),
        list: words(2 * STAGED),
        list_len: words(2 * STAGED + MAX_TILE_ENTRIES),
        notes: shared.after(LEAVES_SHARED_BYTES as u32),
    };
    // SAFETY: the tile is within the plan, which is built. Every thread gets the same verdict, and
    // each list entry and lane exists.
    unsafe {
        if !tile.stage::<T, WEIGHTED>() {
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
                tile.fold::<T, W, F, WEIGHTED>(&params, Leaf::decode(tile.list.get(listed)), lane);
            }
            item += BLOCK_THREADS;
        }
    }
}

/// Each method needs the plan to be built, and every thread to call it in turn as [`leaves`] does.
#[allow(clippy::missing_safety_doc)]
impl Tile<'_> {
    /// Tells whether the plan is good, and does nothing if it is not.
    #[inline(always)]
    unsafe fn stage<T: Number, const WEIGHTED: bool>(&self) -> bool {
        const STEPS: usize = STAGED.div_ceil(BLOCK_THREADS) as usize;
        let (params, via) = (self.params, &self.params.via);
        let at = |step: usize| arch::thread_id() + step as u32 * BLOCK_THREADS;
        let mut pairs = [crate::sort::Pair(0); STEPS];
        // SAFETY: staged entries exist, and so do their positions in `via`, which has position 0
        // too. Each thread writes its own words.
        unsafe {
            unrolled!(step in STEPS => {
                if at(step) < self.staged {
                    pairs[step] = params.plan.pair((self.start + at(step)).into());
                }
            });
            if !params.reporter.admits(params.plan.verdict) {
                return false;
            }
            let (mut keys, mut rows) = ([0; STEPS], [0; STEPS]);
            unrolled!(step in STEPS => {
                (keys[step], rows[step]) = (pairs[step].key(), pairs[step].position());
            });
            if via.kind != IndexKind::ABSENT {
                let values = via.read_many::<STEPS>(|step| rows[step].into());
                unrolled!(step in STEPS => {
                    match via.judge(values[step]).number() {
                        Some(row) => rows[step] = row as u32,
                        None => keys[step] = NO_ROW,
                    }
                });
            }
            unrolled!(step in STEPS => {
                if at(step) < self.staged {
                    self.keys.set(at(step), keys[step]);
                    self.rows.set(at(step), rows[step]);
                    if WEIGHTED && keys[step] != NO_ROW {
                        let (position, row) = (pairs[step].position().into(), rows[step].into());
                        self.notes.set(at(step), params.share.note::<T>(position, row));
                    }
                }
            });
            if arch::thread_id() == 0 {
                self.list_len.set(0, 0);
            }
        }
        true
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
    unsafe fn fold<T: Number, W: Word, F: Fold, const WEIGHTED: bool>(
        &self,
        params: &Params<ReduceParams>,
        leaf: Leaf,
        lane: u64,
    ) {
        let mut partials = [F::nothing(); 8];
        // SAFETY: the leaf's entries are staged. Keys are rows of the target, staged rows are rows
        // of the source, and every leaf has a row of partials.
        unsafe {
            let column = params.operands.column(params, lane);
            let row = u64::from(self.keys.get(leaf.start));
            let old: W = if leaf.is_only && !F::TAGGED { column.old(row) } else { W::zeroed() };
            let (mut next, end) = (leaf.start, leaf.start + leaf.len);
            if params.prefetch != 0 {
                for later in next + BATCH as u32..end {
                    arch::prefetch(column.source(self.rows.get(later).into()));
                }
            }
            let load = |at: u32| W::load(column.source(self.rows.get(at).into()));
            while W::BYTES == 16 && !F::TAGGED && !WEIGHTED && end - next >= FULL_BATCH as u32 {
                let mut words = [W::zeroed(); FULL_BATCH];
                unrolled!(step in FULL_BATCH => { words[step] = load(next + step as u32); });
                unrolled!(step in FULL_BATCH => {
                    let at = next + step as u32;
                    self.absorb::<T, W, F, WEIGHTED>(&mut partials, &column, at, words[step]);
                });
                next += FULL_BATCH as u32;
            }
            while next < end {
                let mut words = [W::zeroed(); BATCH];
                unrolled!(step in BATCH => {
                    if next + (step as u32) < end {
                        words[step] = load(next + step as u32);
                    }
                });
                unrolled!(step in BATCH => {
                    if next + (step as u32) < end {
                        let at = next + step as u32;
                        self.absorb::<T, W, F, WEIGHTED>(&mut partials, &column, at, words[step]);
                    }
                });
                next += BATCH as u32;
            }
            if leaf.is_only {
                return F::finish::<T, W>(Finished { params, column, row, old }, &partials, || {
                    leaf.len
                });
            }
            let lane_bytes = F::bytes::<T::Sum>() * u64::from(W::BYTES / T::Word::BYTES);
            let row_bytes = params.operands.lanes.value * lane_bytes;
            let row =
                params.partial_row((self.start + leaf.start).into(), leaf.is_first, row_bytes);
            unrolled!(at in W::BYTES / T::Word::BYTES => {
                F::store(partials[at], row + lane * lane_bytes + at as u64 * F::bytes::<T::Sum>());
            });
        }
    }

    /// Merges `word`, which is a lane of the row of the staged entry `at`, into `partials`.
    #[inline(always)]
    unsafe fn absorb<T: Number, W: Word, F: Fold, const WEIGHTED: bool>(
        &self,
        partials: &mut Partials<T>,
        column: &Column,
        at: u32,
        word: W,
    ) {
        let mut values = T::unpack_all(word);
        if WEIGHTED {
            // SAFETY: the entry is staged, with its row and its note.
            unsafe {
                let (row, note) = (self.rows.get(at).into(), self.notes.get(at));
                self.params.share.take::<T, W>(column, row, note, &mut values);
            }
        }
        unrolled!(element in W::BYTES / T::Word::BYTES => {
            let term = F::term(self.params, values[element], self.start + at);
            partials[element] = F::merge(partials[element], term);
        });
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
