//! Combines the partial sums of long groups, all levels of the tree in one launch.
//!
//! A node of the tree has up to [`FAN_IN`] children; those of a first-level node are leaves. Above
//! that level it is a last-block reduction, with a thread in the place of a block.
//!
//! ```text
//! each thread looks in one slot for a first-level node, and the block lists those that it finds
//! for each node and element, some thread:
//!     sum the node's children; if it is the root, finish the group
//!     else leave the sum in place of the first child's, and count it in at the parent
//!     whoever completes that count goes on with the parent
//! ```
//!
//! Nobody waits, and it makes no difference to the bits who arrives last.

use super::Partials;
use super::fold::{Finished, Fold};
use super::front_end::FrontEnd;
use super::segments::{FOUND_BAD, FOUND_LONG_GROUP};
use super::state::State;
use crate::arch::{self, Params, Quad, Shared, Word};
use crate::block::offset;
use crate::number::{Number, Sum};
use crate::params::{BLOCK_THREADS, FAN_IN, LEAF, Lookup, NO_ROW, ReduceParams};
use crate::unroll::{unrolled, unrolled_far};

/// A node for each thread, and their number.
pub(crate) const JOIN_SHARED_BYTES: usize = size_of::<Quad>() * (BLOCK_THREADS as usize + 1);

const LEVEL_BITS: u32 = FAN_IN.ilog2();

/// A first-level node.
#[derive(Clone, Copy)]
pub(crate) struct Node {
    pub(super) row: u32,
    /// The first entry of the group.
    pub(super) group_start: u32,
    /// The number of its last leaf within the group.
    last_leaf: u32,
    pub(super) ends_group: bool,
}

impl Node {
    pub(crate) const NONE: Self = Self::decode(Quad(NO_ROW, 0, 0, 0));

    /// The node whose last leaf this is, if any. That is never a group's first, so such leaves are
    /// at least [`LEAF`] entries apart, and a slot for each such stretch is enough.
    #[inline(always)]
    pub(crate) fn ending(row: u32, group_start: u32, leaf: u32, ends_group: bool) -> Option<Self> {
        let ends_node = leaf > 0 && (ends_group || leaf % FAN_IN == FAN_IN - 1);
        ends_node.then_some(Self { row, group_start, last_leaf: leaf, ends_group })
    }

    #[inline(always)]
    fn encode(self) -> Quad {
        Quad(self.row, self.group_start, self.last_leaf, self.ends_group.into())
    }

    #[inline(always)]
    const fn decode(Quad(row, group_start, last_leaf, ends_group): Quad) -> Self {
        Self { row, group_start, last_leaf, ends_group: ends_group != 0 }
    }

    /// # Safety
    ///
    /// The slot must exist.
    #[inline(always)]
    pub(crate) unsafe fn store(self, nodes: u64, slot: u32) {
        // SAFETY: passed on to the caller.
        unsafe { self.encode().store(offset(nodes, slot.into(), 16)) }
    }

    /// What `leaves` left in a plan's `slot`, or what the offsets say of that stretch of entries.
    ///
    /// # Safety
    ///
    /// The slot must exist.
    #[inline(always)]
    pub(super) unsafe fn find<G: FrontEnd>(params: &ReduceParams, slot: u32) -> Option<Self> {
        // SAFETY: passed on to the caller. The search stays within the offsets.
        unsafe {
            if !G::has_offsets(params) {
                let node = Self::decode(Quad::load(offset(params.nodes, slot.into(), 16)));
                return (node.row != NO_ROW).then_some(node);
            }
            let (offsets, entry) = (&params.offsets, slot * LEAF);
            let group = offsets.group_from(offsets.group_before(entry), entry);
            let (begin, end) = offsets.bounds(group);
            let (leaf, leaves) =
                (entry.checked_sub(begin)?.div_ceil(LEAF), (end - begin).div_ceil(LEAF));
            let is_open = leaf < leaves && u64::from(end - begin) > params.finished_len;
            Self::ending(group, begin, leaf, leaf + 1 == leaves).filter(|_| is_open)
        }
    }
}

/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn join<T: Number, F: Fold<T::Sum>, G: FrontEnd>(
    params: Params<ReduceParams>,
    shared: Shared,
) {
    // SAFETY: every thread takes the same branches to the barriers.
    unsafe {
        if G::has_offsets(&params) {
            let findings = own_findings(&params);
            if arch::barrier_or(findings & FOUND_BAD != 0) {
                return wipe::<T>(&params);
            } else if !arch::barrier_or(findings & FOUND_LONG_GROUP != 0) {
                return;
            }
        }
        let mut tile = u64::from(arch::block_id());
        loop {
            join_tile::<T, F, G>(&params, tile, shared);
            tile += u64::from(params.blocks);
            let next = params.chunks.div_rem(tile).0 * u64::from(params.tile_len);
            if !G::MAY_LACK_BLOCKS || next >= params.slots.into() {
                return;
            }
            arch::barrier();
        }
    }
}

/// Takes one chunk of the nodes in one tile of slots.
///
/// # Safety
///
/// Every thread must make this same call, with a barrier since `shared` was last used.
#[inline(always)]
unsafe fn join_tile<T: Number, F: Fold<T::Sum>, G: FrontEnd>(
    params: &Params<ReduceParams>,
    tile: u64,
    shared: Shared,
) {
    let (thread, (number, chunk)) = (arch::thread_id(), params.chunks.div_rem(tile));
    let (list, first) = (shared.after::<Quad>(0), number * u64::from(params.tile_len));
    let list_len = list.after::<u32>(BLOCK_THREADS);
    // SAFETY: only slots that exist are searched, and each listed node and element exists.
    unsafe {
        let slot = first + u64::from(thread);
        let has_slot = thread < params.tile_len && slot < params.slots.into();
        let node = if has_slot { Node::find::<G>(params, slot as u32) } else { None };
        if thread == 0 {
            list_len.set(0, 0);
        }
        let width = params.chunk_vectors.value;
        let (mut item, items) = (thread, arch::barrier_count(node.is_some()) * width);
        if let Some(node) = node {
            list.set(list_len.fetch_add(0, 1), node.encode());
        }
        arch::barrier();
        while item < items {
            let listed = params.chunk_vectors.quotient(item);
            let element = chunk * u64::from(width) + u64::from(item - listed * width);
            if element < params.operands.vectors.value {
                reduce_upwards::<T, F, G>(params, Node::decode(list.get(listed)), element);
            }
            item += BLOCK_THREADS;
        }
    }
}

/// Sums one element of `node`, and of each node above it that this thread completes.
///
/// # Safety
///
/// The node must lie within the entries and name a row of the target, and `element` be within it.
#[inline(always)]
unsafe fn reduce_upwards<T: Number, F: Fold<T::Sum>, G: FrontEnd>(
    params: &Params<ReduceParams>,
    node: Node,
    element: u64,
) {
    let sum_bytes = u64::from(F::State::BYTES);
    let row_bytes = params.operands.vectors.value * sum_bytes;
    let partials = Partials { first: params.partials + element * sum_bytes, row_bytes };
    // Counts are right unless someone changes the offsets meanwhile; even then no access strays.
    let last_leaf = (params.len - 1 - node.group_start) / LEAF;
    let entry_of = |leaf: u32| u64::from(node.group_start + leaf.min(last_leaf) * LEAF);

    // The node: its first leaf, the logarithm of the leaves in each child, and its children.
    let (mut first, mut shift) = (node.last_leaf / FAN_IN * FAN_IN, 0);
    let (mut children, mut ends_group) = (node.last_leaf % FAN_IN + 1, node.ends_group);
    // SAFETY: every leaf up to `last_leaf` has a row of partials, and one of counters. A child's
    // sum is stored before it is counted, and the count orders the two for whoever reads it.
    unsafe {
        if first == 0 && ends_group && params.operands.accumulate != 0 {
            arch::prefetch(params.operands.column(params, element).target(node.row.into()));
        }
        loop {
            let own = partials.of_leaf(entry_of(first), first == 0);
            // Each later leaf has its partial sums two rows on from the one before.
            let later = partials.of_leaf(entry_of(first), false);
            let stride = ((2 * row_bytes) << shift) as i64;
            let stored = children.min(((last_leaf - first) >> shift) + 1);
            let mut sums = [F::INIT; FAN_IN as usize];
            unrolled_far!(child in FAN_IN => {
                if (child as u32) < stored {
                    sums[child] = F::State::load(if child == 0 { own } else { offset(later, child as u64, stride) });
                }
            });
            let sum = tree::<T::Sum, F>(sums);
            if first == 0 && ends_group {
                return finish::<T, F, G>(params, node, element, sum);
            }
            sum.store(own);

            // An only child stands for its parent.
            shift += LEVEL_BITS;
            while ends_group && (first >> shift) % FAN_IN == 0 {
                shift += LEVEL_BITS;
            }
            let child = (first >> shift) % FAN_IN;
            first -= child << shift;
            // The group's last child counts for those that are missing, and says how many are not.
            let count = if ends_group { (child + 1) << 8 | (FAN_IN - child) } else { 1 };
            let counter = partials.counter(entry_of(first + (1 << shift) - 1));
            let total = arch::arrive(counter, count).wrapping_add(count);
            if total & 0xFF != FAN_IN || shift + LEVEL_BITS >= u32::BITS {
                return;
            }
            ends_group = total >> 8 != 0;
            children = if ends_group { total >> 8 } else { FAN_IN };
        }
    }
}

/// # Safety
///
/// As for [`reduce_upwards`].
#[inline(always)]
unsafe fn finish<T: Number, F: Fold<T::Sum>, G: FrontEnd>(
    params: &Params<ReduceParams>,
    Node { row, group_start, .. }: Node,
    element: u64,
    sum: F::State,
) {
    let row = if G::PARKS { group_start / LEAF } else { row };
    // SAFETY: passed on to the caller.
    unsafe {
        let column = params.operands.column(params, element);
        let vector = Finished { params, column, row: row.into(), old: column.old(row.into()) };
        F::finish::<T, T::Word>(vector, &[sum; 8], || {
            if G::has_offsets(params) {
                params.offsets.get(row + 1).wrapping_sub(group_start)
            } else {
                params.plan.group_size(params.len.into(), group_start.into())
            }
        });
    }
}

#[inline(always)]
fn tree<S: Sum, F: Fold<S>>(mut sums: [F::State; FAN_IN as usize]) -> F::State {
    const { assert!(FAN_IN == 16) };
    // Node `n` of the tree takes the place of its left child once both children are done.
    unrolled!(at in 8 => { sums[at] = F::merge(sums[2 * at], sums[2 * at + 1]); });
    unrolled!(at in 4 => { sums[at] = F::merge(sums[2 * at], sums[2 * at + 1]); });
    F::merge(F::merge(sums[0], sums[1]), F::merge(sums[2], sums[3]))
}

/// What some of the blocks of `leaves` found in the offsets and the index. The threads of a block
/// cover them all.
///
/// # Safety
///
/// `params` must be valid, and have offsets.
#[inline(always)]
unsafe fn own_findings(params: &ReduceParams) -> u32 {
    let (mut at, mut found) = (arch::thread_id() * Quad::BYTES, 0);
    while at < params.findings_len {
        // SAFETY: their number is a multiple of the word's size.
        let Quad(a, b, c, d) = unsafe { Quad::load(params.findings + u64::from(at)) };
        found |= a | b | c | d;
        at += BLOCK_THREADS * Quad::BYTES;
    }
    found | found >> 8 | found >> 16 | found >> 24
}

/// Reports the first bad entry of the index, or else of the offsets, and writes the result of that.
///
/// # Safety
///
/// Every thread of the launch must make this same call. `params` must be valid, and have offsets.
#[inline(always)]
unsafe fn wipe<T: Number>(params: &Params<ReduceParams>) {
    let elements = u64::from(params.offsets.groups()) * params.operands.vectors.value;
    let mut number = arch::global_thread();
    // SAFETY: each element is within the target, and the whole of one block reports.
    unsafe {
        if arch::block_id() == 0 {
            params.reporter.report_first_of(&Lookup::direct(params.via), &params.offsets, 0);
        }
        while number < elements {
            let (row, element) = params.operands.vectors.div_rem(number);
            let column = params.operands.column(params, element);
            T::pack::<T::Word>(|_| T::Sum::ZERO).store(column.target(row));
            column.aux(row, 0).inspect(|arg| u64::MAX.store(*arg));
            number += u64::from(params.blocks) * u64::from(BLOCK_THREADS);
        }
    }
}
