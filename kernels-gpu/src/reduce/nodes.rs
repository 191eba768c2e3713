//! Sums by offsets whose groups are long and narrow, or so few that only latency counts.
//!
//! A warp takes one vector of a first-level node of the tree, which is nearly always a whole group.
//! So nothing is listed, all rows of a round are in flight at once, and `join` has nothing to do.
//!
//! ```text
//! find the node: a group's first has that group's place, a later one that of the stretch in which it starts
//! for each round of four leaves:
//!     the threads load its entries in turn, and stage them in shared memory
//!     a thread sums one element of one leaf; shuffles combine the four
//! finish the group; or, if it has more nodes, leave each leaf's sum for `join`
//! ```

use super::fold::{Add, Finished, Fold};
use super::segments::publish_findings;
use super::tile::Leaf;
use crate::arch::{self, Accumulator, Params, Quad, Shared, Word};
use crate::block::WARPS;
use crate::number::{Number, Sum};
use crate::params::{FAN_IN, IndexKind, LEAF, NODE_ENTRIES, ReduceParams, WARP};
use crate::unroll::unrolled;

/// The threads that sum a leaf: one for each element of the widest vector.
const LEAF_THREADS: u32 = 8;

/// The entries that a warp has in flight.
const ROUND: u32 = WARP / LEAF_THREADS * LEAF;

const STEPS: usize = (ROUND / WARP) as usize;

/// A staged leaf. The gap keeps the threads of different leaves off one bank.
const fn leaf_bytes(vector_bytes: u32) -> u32 {
    LEAF * vector_bytes + Quad::BYTES
}

/// A round for each warp.
pub(crate) const fn nodes_shared_bytes(vector_bytes: u32) -> usize {
    (WARPS * ROUND / LEAF * leaf_bytes(vector_bytes)) as usize
}

/// The operands are single elements, and the `chunks` are the vectors of a row.
///
/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn nodes<T: Number, W: Word>(params: Params<ReduceParams>, shared: Shared) {
    let (place, vector) = params.chunks.div_rem(arch::global_thread() / u64::from(WARP));
    let own_bytes = nodes_shared_bytes(W::BYTES) as u32 / WARPS;
    let staged: Shared = shared.after(arch::thread_id() / WARP * own_bytes);
    // SAFETY: a warp's threads find the same node, and all threads reach the findings.
    unsafe {
        let mut bad = params.offsets.has_bad_share(params.blocks);
        let node = Stretch::at(&params, place);
        if let Some(node) = node {
            bad |= node.sum::<T, W>(&params, vector, staged);
        }
        publish_findings(&params, bad, node.is_some_and(|it| !it.is_whole_group()));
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

/// Each unsafe method needs `params` to be valid, and the whole warp to make the same call.
#[allow(clippy::missing_safety_doc)]
impl Stretch {
    #[inline(always)]
    unsafe fn at(params: &ReduceParams, place: u64) -> Option<Self> {
        let (offsets, groups) = (&params.offsets, u64::from(params.offsets.groups()));
        let entry = (place + 1).saturating_sub(groups) * u64::from(NODE_ENTRIES);
        if entry > 0 && entry >= params.len.into() {
            return None;
        }
        // SAFETY: the group exists.
        unsafe {
            let (entry, mut group) = (entry as u32, place as u32);
            if entry > 0 {
                group = offsets.group_from(offsets.group_before(entry), entry);
            }
            let (begin, end) = offsets.bounds(group);
            let before =
                u64::from(entry.saturating_sub(begin)).next_multiple_of(NODE_ENTRIES.into());
            let node = Self { group, begin, size: end - begin, before: before as u32 };
            (entry == 0 || (1..node.size.into()).contains(&before)).then_some(node)
        }
    }

    #[inline(always)]
    fn is_whole_group(self) -> bool {
        self.size <= NODE_ENTRIES
    }

    /// Tells whether this thread met a bad entry.
    #[inline(always)]
    unsafe fn sum<T: Number, W: Word>(
        self,
        params: &Params<ReduceParams>,
        vector: u64,
        staged: Shared,
    ) -> bool {
        const { assert!(FAN_IN * LEAF == 4 * ROUND) };
        let (lane, elements) = (arch::thread_id() % WARP, W::BYTES / T::Word::BYTES);
        let (own_leaf, at) = (lane / LEAF_THREADS, lane % LEAF_THREADS);
        let (first, len) =
            (vector * u64::from(elements), (self.size - self.before).min(NODE_ENTRIES));
        let own: Shared<T::Word> =
            staged.after(own_leaf * leaf_bytes(W::BYTES) + at % elements * T::Word::BYTES);
        // The sums of the node's first two rounds, once both are done, and of those that follow.
        let ([mut left, mut right], mut done, mut bad) = ([T::Sum::IDENTITY; 2], 0, false);
        // SAFETY: the warp's barriers part the staging of a round from its sums.
        unsafe {
            while done < len {
                let rank = self.before + done;
                bad |= stage::<T, W>(params, first, self.begin + rank, len - done, staged);
                arch::warp_barrier();
                let (mut sum, mut entry) = (T::Sum::IDENTITY, 0);
                while entry < LEAF.min(len - done) {
                    unrolled!(step in 8 => { sum = sum.plus(T::unpack(own.get((entry + step as u32) * elements), 0)); });
                    entry += 8;
                }
                arch::warp_barrier();
                if !self.is_whole_group() && at < elements && own_leaf * LEAF < len - done {
                    let rank = rank + own_leaf * LEAF;
                    let leaf = Leaf::new(0, 0, rank / LEAF, self.size - rank <= LEAF);
                    let element = first + u64::from(at);
                    params.keep::<T, T::Word, T::Sum>(leaf, self.begin + rank, element, &[sum; 8]);
                }
                sum = sum.plus(sum.shuffled(lane ^ LEAF_THREADS));
                right = right.plus(sum.plus(sum.shuffled(lane ^ (2 * LEAF_THREADS))));
                done += ROUND;
                if done == 2 * ROUND {
                    (left, right) = (right, left);
                }
            }
            if self.is_whole_group() && lane < elements {
                let column = params.operands.column(params, first + u64::from(lane));
                let (row, old) = (self.group.into(), bytemuck::Zeroable::zeroed());
                let sums = [if len == 0 { T::Sum::ZERO } else { left.plus(right) }; 8];
                Add::finish::<T, T::Word>(Finished { params, column, row, old }, &sums, || {
                    len.max(1)
                });
            }
        }
        bad
    }
}

/// Stages the vector at `element` for a round of entries from `start`, with the identity for those
/// beyond the `left` that there are. Tells whether this thread met a bad one.
///
/// # Safety
///
/// Those entries and the vector must exist, and no other thread be reading what is `staged`.
#[inline(always)]
unsafe fn stage<T: Number, W: Word>(
    params: &Params<ReduceParams>,
    element: u64,
    start: u32,
    left: u32,
    staged: Shared,
) -> bool {
    let (via, lane) = (&params.via, arch::thread_id() % WARP);
    let place = |step: usize| step as u32 * WARP + lane;
    let position = |step: usize| start + place(step).min(left - 1);
    let (mut words, mut bad) = ([T::pack::<W>(|_| T::Sum::IDENTITY); STEPS], false);
    // SAFETY: positions are clamped to the entries, and only a good one's row is read.
    unsafe {
        let mut rows = [0; STEPS];
        if via.kind == IndexKind::ABSENT {
            unrolled!(step in STEPS => { rows[step] = position(step); });
        } else {
            let found = via.keys(via.read_many::<STEPS>(|step| position(step).into()));
            (rows, bad) = (found.keys, found.any_missing);
        }
        let column = params.operands.column(params, element);
        // After a bad entry no sum counts.
        let left = if bad { 0 } else { left };
        unrolled!(step in STEPS => {
            if place(step) < left {
                words[step] = W::load(column.source(rows[step].into()));
            }
        });
        unrolled!(step in STEPS => {
            let leaf = staged.after::<W>(step as u32 * WARP / LEAF * leaf_bytes(W::BYTES));
            leaf.set(step as u32 * WARP % LEAF + lane, words[step]);
        });
    }
    bad
}
