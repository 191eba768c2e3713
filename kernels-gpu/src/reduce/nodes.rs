//! Sums by offsets whose groups are long and narrow, or so few that only latency counts.
//!
//! A warp takes up to 16 bytes of the rows of a few first-level nodes of the tree, each of which is
//! nearly always a whole group. So nothing is listed, all rows of a round are in flight at once, and
//! `join` has nothing to do.
//!
//! ```text
//! a thread finds each node: a group's first has a place of its own, and a later one that of the
//!     stretch of entries in which it starts
//! for as many nodes at a time as fill those bytes, and each round of four leaves:
//!     for each node, the threads load its entries in turn, and stage them in shared memory
//!     a thread sums one element of one leaf of one node; shuffles combine the four
//!     after the last, finish the group; or, if it has more nodes, leave each leaf's sum for `join`
//! ```

use super::fold::{Add, Finished, Fold};
use super::segments::publish_findings;
use super::tile::Leaf;
use crate::arch::{self, Accumulator, Params, Quad, Shared, Word};
use crate::block::WARPS;
use crate::lookup::Caching;
use crate::number::{Number, Sum};
use crate::params::{
    FAN_IN, IndexKind, LEAF, MAX_WARP_NODES, NO_ROW, NODE_ENTRIES, ReduceParams, WARP,
};
use crate::unroll::{unrolled, unrolled_far};

/// The threads that sum a leaf: one for each element of the widest vector.
const LEAF_THREADS: u32 = 8;

/// The entries that a warp has in flight.
const ROUND: u32 = WARP / LEAF_THREADS * LEAF;

const STEPS: usize = (ROUND / WARP) as usize;

/// One element of each entry of a staged leaf. The gap keeps the threads that sum off one bank.
const fn line_bytes(element_bytes: u32) -> u32 {
    LEAF * element_bytes + Quad::BYTES
}

/// The lines of a round.
const fn round_bytes(element_bytes: u32) -> u32 {
    ROUND / LEAF * Quad::BYTES / element_bytes * line_bytes(element_bytes)
}

/// Each warp's list of nodes, and then each warp's round.
pub(crate) const fn nodes_shared_bytes(element_bytes: usize) -> usize {
    (WARPS * (MAX_WARP_NODES * Quad::BYTES + round_bytes(element_bytes as u32))) as usize
}

/// The operands are single elements, fewer than 2^32 in a row. A warp takes `chunk_vectors` of those,
/// which are loaded as one if `W` is a vector, and `tile_len` places.
///
/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn nodes<T: Number, W: Word>(params: Params<ReduceParams>, shared: Shared) {
    let (tile, chunk) = params.chunks.div_rem(arch::global_thread() / u64::from(WARP));
    let (warp, lane) = (arch::thread_id() / WARP, arch::thread_id() % WARP);
    let nodes = shared.after::<Quad>(warp * MAX_WARP_NODES * Quad::BYTES);
    let lines =
        shared.after(WARPS * MAX_WARP_NODES * Quad::BYTES + warp * round_bytes(T::Word::BYTES));
    // SAFETY: a warp's threads take the same nodes, and all threads reach the findings.
    unsafe {
        if lane < params.tile_len {
            // Warps take places in turn, so that together they read one stretch of the entries.
            let (block, turn) = (tile / u64::from(WARPS), tile % u64::from(WARPS));
            let listed = block * u64::from(params.tile_len) + u64::from(lane);
            let own = Stretch::at(&params, listed * u64::from(WARPS) + turn);
            nodes.set(lane, own.encode());
        }
        let mut bad = params.offsets.has_bad_share(params.blocks);
        let chunk = Chunk::new::<T, W>(&params, chunk as u32, lines);
        arch::warp_barrier();
        let mut listed = 0;
        while listed < params.tile_len {
            // It is never 0, but libNVVM would give that case barriers of its own.
            let count = chunk.nodes::<T>().min(params.tile_len - listed).max(1);
            bad |= chunk.sum::<T, W>(nodes.after(listed), count);
            listed += count;
        }
        let own = Stretch::decode(nodes.get(lane.min(params.tile_len - 1)));
        publish_findings(&params, bad, !own.is_whole_group());
    }
}

/// The entries of a first-level node. Whatever the offsets hold, they exist, and so does the group.
#[derive(Clone, Copy)]
struct Stretch {
    group: u32,
    /// The group's first entry, and its number of them.
    begin: u32,
    size: u32,
    /// Those of the group's entries that come before the node's.
    before: u32,
}

impl Stretch {
    const NONE: Self = Self { group: NO_ROW, begin: 0, size: 0, before: 0 };

    /// # Safety
    ///
    /// `params` must be valid.
    #[inline(always)]
    unsafe fn at(params: &ReduceParams, place: u64) -> Self {
        // Later nodes come first, as each takes a search.
        let (offsets, later) = (&params.offsets, params.len.saturating_sub(1) / NODE_ENTRIES);
        if place >= u64::from(later) + u64::from(offsets.groups()) {
            return Self::NONE;
        }
        // SAFETY: the group exists.
        unsafe {
            let (mut entry, mut group) = (0, (place as u32).wrapping_sub(later));
            if place < later.into() {
                entry = (place as u32 + 1) * NODE_ENTRIES;
                group = offsets.group_from(offsets.group_before(entry), entry);
            }
            let (begin, end) = offsets.bounds(group);
            let before =
                u64::from(entry.saturating_sub(begin)).next_multiple_of(NODE_ENTRIES.into());
            let node = Self { group, begin, size: end - begin, before: before as u32 };
            if entry == 0 || (1..node.size.into()).contains(&before) { node } else { Self::NONE }
        }
    }

    #[inline(always)]
    fn encode(self) -> Quad {
        Quad(self.group, self.begin, self.size, self.before)
    }

    #[inline(always)]
    fn decode(Quad(group, begin, size, before): Quad) -> Self {
        Self { group, begin, size, before }
    }

    #[inline(always)]
    fn len(self) -> u32 {
        (self.size - self.before).min(NODE_ENTRIES)
    }

    #[inline(always)]
    fn is_whole_group(self) -> bool {
        self.size <= NODE_ENTRIES
    }
}

/// The logarithm of the lines that a leaf of so many `elements` takes.
#[inline(always)]
fn line_bits(elements: u32) -> u32 {
    u32::BITS - (elements - 1).leading_zeros()
}

/// The elements of each row that a warp takes.
struct Chunk<'a> {
    params: &'a Params<'a, ReduceParams>,
    first: u32,
    elements: u32,
    lines: Shared,
}

/// Each unsafe method needs `params` to be valid, and the whole warp to make the same call.
#[allow(clippy::missing_safety_doc)]
impl<'a> Chunk<'a> {
    #[inline(always)]
    fn new<T: Number, W: Word>(
        params: &'a Params<ReduceParams>,
        number: u32,
        lines: Shared,
    ) -> Self {
        let first = number * params.chunk_vectors.value;
        let elements = match W::BYTES {
            Quad::BYTES => Quad::BYTES / T::Word::BYTES,
            _ => params.chunk_vectors.value.min(params.operands.vectors.value as u32 - first),
        };
        Self { params, first, elements, lines }
    }

    /// How many nodes can be staged side by side.
    #[inline(always)]
    fn nodes<T: Number>(&self) -> u32 {
        (Quad::BYTES / T::Word::BYTES) >> line_bits(self.elements)
    }

    #[inline(always)]
    fn line<T: Number>(&self, leaf: u32, number: u32) -> Shared<T::Word> {
        self.lines
            .after((leaf * (Quad::BYTES / T::Word::BYTES) + number) * line_bytes(T::Word::BYTES))
    }

    /// Sums the first `count` of the `nodes`, and tells whether this thread met a bad entry.
    #[inline(always)]
    unsafe fn sum<T: Number, W: Word>(&self, nodes: Shared<Quad>, count: u32) -> bool {
        const { assert!(FAN_IN * LEAF == 4 * ROUND) };
        let (params, lane) = (self.params, arch::thread_id() % WARP);
        let (own_leaf, line) = (lane / LEAF_THREADS, lane % LEAF_THREADS);
        let (listed, at) =
            (line >> line_bits(self.elements), line % (1 << line_bits(self.elements)));
        let (is_used, element) = (listed < count && at < self.elements, u64::from(self.first + at));
        // The sums of the node's first two rounds, once both are done, and of those that follow.
        let ([mut left, mut right], mut done, mut bad) = ([T::Sum::IDENTITY; 2], 0, false);
        // SAFETY: the warp's barriers part the staging of a round from its sums, and a thread reads
        // only a line that is staged.
        unsafe {
            let own = || if is_used { Stretch::decode(nodes.get(listed)) } else { Stretch::NONE };
            loop {
                let mut goes_on = false;
                for other in 0..count {
                    let node = Stretch::decode(nodes.get(other));
                    if done < node.len() {
                        let start = node.begin + node.before + done;
                        bad |= self.stage::<T, W>(
                            other << line_bits(self.elements),
                            start,
                            node.len() - done,
                        );
                    }
                    goes_on |= done + ROUND < node.len();
                }
                arch::warp_barrier();
                let (node, mut sum) = (own(), T::Sum::IDENTITY);
                if done + own_leaf * LEAF < node.len() {
                    sum = sum_line::<T>(self.line::<T>(own_leaf, line).after(0));
                    if !node.is_whole_group() {
                        let rank = node.before + done + own_leaf * LEAF;
                        let leaf = Leaf::new(0, 0, rank / LEAF, node.size - rank <= LEAF);
                        params.keep::<T, T::Word, T::Sum>(
                            leaf,
                            node.begin + rank,
                            element,
                            &[sum; 8],
                        );
                    }
                }
                arch::warp_barrier();
                sum = sum.plus(sum.shuffled(lane ^ LEAF_THREADS));
                right = right.plus(sum.plus(sum.shuffled(lane ^ (2 * LEAF_THREADS))));
                done += ROUND;
                if done == 2 * ROUND {
                    (left, right) = (right, left);
                }
                if !goes_on {
                    break;
                }
            }
            let node = own();
            if node.group != NO_ROW && node.is_whole_group() && own_leaf == 0 {
                let column = params.operands.column(params, element);
                let (row, old) = (node.group.into(), bytemuck::Zeroable::zeroed());
                let sums = [if node.size == 0 { T::Sum::ZERO } else { left.plus(right) }; 8];
                Add::finish::<T, T::Word>(Finished { params, column, row, old }, &sums, || {
                    node.size.max(1)
                });
            }
        }
        bad
    }

    /// Stages a round of entries from `start`, in the lines from `first_line` on, with the identity
    /// for those beyond the `left` that there are. Tells whether this thread met a bad one.
    #[inline(always)]
    unsafe fn stage<T: Number, W: Word>(&self, first_line: u32, start: u32, left: u32) -> bool {
        let (via, lane) = (&self.params.via, arch::thread_id() % WARP);
        // From this thread's first entry to the last of all, which may come before it.
        let ahead = (left - 1) as i32 - lane as i32;
        let position = |step: usize| {
            start.wrapping_add(lane).wrapping_add_signed(ahead.min(step as i32 * WARP as i32))
        };
        let (mut rows, mut bad, mut at) = ([0; STEPS], false, 0);
        // SAFETY: positions are clamped to the entries, and only a good one's row is read. Nobody
        // reads the lines until the next barrier.
        unsafe {
            if via.kind == IndexKind::ABSENT {
                unrolled!(step in STEPS => { rows[step] = position(step); });
            } else {
                // 80,000 bags of 200 fall from 65 to 59 µs, and from 264 to 243 with a large table.
                let found = via
                    .keys(via.read_all::<STEPS>(Caching::EvictFirst, |step| position(step).into()));
                (rows, bad) = (found.keys, found.any_missing);
            }
            // After a bad entry no sum counts.
            let ahead = if bad { -1 } else { ahead };
            while at < self.elements {
                let column = self.params.operands.column(self.params, (self.first + at).into());
                let mut words = [T::pack::<W>(|_| T::Sum::IDENTITY); STEPS];
                unrolled!(step in STEPS => {
                    if step as i32 * WARP as i32 <= ahead {
                        words[step] = W::load(column.source(rows[step].into()));
                    }
                });
                unrolled!(step in STEPS => {
                    unrolled!(later in W::BYTES / T::Word::BYTES => {
                        let line = self.line::<T>(step as u32 * WARP / LEAF, first_line + at + later as u32);
                        line.set(step as u32 * WARP % LEAF + lane, T::element(words[step], later));
                    });
                });
                at += W::BYTES / T::Word::BYTES;
            }
        }
        bad
    }
}

/// Sums a `line`, left to right.
///
/// # Safety
///
/// The line must be staged.
#[inline(always)]
unsafe fn sum_line<T: Number>(line: Shared<Quad>) -> T::Sum {
    let mut sum = T::Sum::IDENTITY;
    for half in 0..2 {
        let quads = LEAF / 2 * T::Word::BYTES / Quad::BYTES;
        unrolled_far!(step in LEAF / 2 * T::Word::BYTES / Quad::BYTES => {
            // SAFETY: passed on to the caller.
            let quad = unsafe { line.get(half * quads + step as u32) };
            unrolled!(at in Quad::BYTES / T::Word::BYTES => { sum = sum.plus(T::unpack(quad, at)); });
        });
    }
    sum
}
