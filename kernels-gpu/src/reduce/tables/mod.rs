//! [`leaves`](super::leaves) for many tables, whose rows differ in their width and their place. It
//! sums each bag's rows, or each row's gradients, with an optimizer's update as the epilogue.
//!
//! ```text
//! list the leaves that start in the tile
//! find the address of each entry's source row, and of each leaf's target row
//! for each leaf, a subgroup: sum it; finish its group, or leave a partial sum
//! `join` parks the sums of longer groups, and a second launch finishes those
//! ```
//!
//! `join` cannot finish them itself, because an update may need the whole row.

mod group;

use self::group::Group;
use super::front_end::PlanOnly;
use super::join::Node;
use super::tile::{Leaf, Tile, WEIGHTED_SHARED_BYTES};
use crate::arch::{self, Params, Quad, Shared, Word};
use crate::number::{Float, Number};
use crate::params::{BLOCK_THREADS, IndexKind, LEAF, NO_ROW, Rule, TABLES_TILE, TablesParams};
use crate::tables::{Step, Table};

/// The tile, a target for each leaf, and a source for each staged entry.
pub(crate) const TABLES_SHARED_BYTES: usize = WEIGHTED_SHARED_BYTES.next_multiple_of(16)
    + (16 * TABLES_TILE + 8 * (TABLES_TILE + LEAF)) as usize;

/// Those, and for each leaf the address of its row's state.
pub(crate) const UPDATE_SHARED_BYTES: usize = TABLES_SHARED_BYTES + 8 * TABLES_TILE as usize;

/// # Safety
///
/// See the documentation of [`super`]. With `UPDATES` the plan is by row, and else by bag.
#[inline(always)]
pub(crate) unsafe fn tables<T: Number<Sum: Float>, W: Word, const UPDATES: bool>(
    params: Params<TablesParams>,
    shared: Shared,
) {
    // SAFETY: passed on to the caller.
    unsafe {
        match W::BYTES {
            Quad::BYTES => fold_tile::<T, true, UPDATES>(&params, shared),
            _ => fold_tile::<T, false, UPDATES>(&params, shared),
        }
    }
}

/// # Safety
///
/// As for [`tables`].
#[inline(always)]
unsafe fn fold_tile<T: Number<Sum: Float>, const ALIGNED: bool, const UPDATES: bool>(
    params: &TablesParams,
    shared: Shared,
) {
    // SAFETY: every thread takes the same branches and turns. One beyond the list's end follows the
    // last leaf, but touches no row.
    unsafe {
        let mut tile = Tile::new(&params.reduce, false, shared);
        if params.takes_parked != 0 {
            tile.list_parked();
        } else if !tile.list_planned::<T, true>(arch::block_id(), true) {
            return;
        }
        let targets = shared.after(WEIGHTED_SHARED_BYTES.next_multiple_of(16) as u32);
        let located = Located::<UPDATES> {
            params,
            tile: &tile,
            targets,
            sources: targets.after(TABLES_TILE),
            states: shared.after(TABLES_SHARED_BYTES as u32),
        };
        located.find_sources();
        arch::barrier();
        located.find_targets();
        arch::barrier();

        if !UPDATES {
            return located.for_each_leaf::<T, ALIGNED>(
                #[inline(always)]
                |group, exists| {
                    if exists {
                        group.pool::<T>()
                    }
                },
            );
        }
        let step = Step::new(params);
        if ALIGNED && params.chunks == 1 && !params.rule.has_element_states() {
            located.for_each_leaf::<T, ALIGNED>(
                #[inline(always)]
                |group, exists| group.update_short_row::<T>(step, exists),
            );
        } else {
            located.for_each_leaf::<T, ALIGNED>(
                #[inline(always)]
                |group, exists| group.update::<T>(step, exists),
            );
        }
    }
}

impl Tile<'_> {
    /// Lists each group whose last node is in one of the block's slots as a leaf without entries.
    /// Its edge value is the group's start.
    ///
    /// # Safety
    ///
    /// Every thread must make this same call, after `join`.
    #[inline(always)]
    unsafe fn list_parked(&self) {
        let (params, thread) = (self.params, arch::thread_id());
        let slot = arch::block_id() * params.tile_len + thread;
        // SAFETY: the slot exists, its node lies within the plan, and each thread stages its own
        // place.
        unsafe {
            arch::barrier();
            if thread < params.tile_len
                && slot < params.slots
                && let Some(node) = Node::find::<PlanOnly>(params, slot).filter(|it| it.ends_group)
            {
                let position = params.plan.pair(node.group_start.into()).position();
                let source = match params.via.kind {
                    IndexKind::ABSENT => position,
                    _ => params.via.read(position.into()) as u32,
                };
                self.keys.set(thread, node.row);
                self.rows.set(thread, source);
                self.edge_values.set(thread, node.group_start.into());
                self.push(Leaf::new(thread, 0, 0, true));
            }
            arch::barrier();
        }
    }
}

/// Where a tile's rows are. A thread finds each, as a whole subgroup would take as long over it.
#[derive(Clone, Copy)]
struct Located<'a, const UPDATES: bool> {
    params: &'a TablesParams,
    /// Once the targets are found, a leaf's first key is its target row, and its first row its
    /// table.
    tile: &'a Tile<'a>,
    /// For each leaf, the address of its target row, that row's width, and the leaf itself.
    targets: Shared<Quad>,
    /// For each staged entry, the address of its source row.
    sources: Shared<u64>,
    /// Under row-wise Adagrad, for each leaf the address of its row's state.
    states: Shared<u64>,
}

/// Each method needs the list to be complete, and a barrier after the method before it.
#[allow(clippy::missing_safety_doc)]
impl<'a, const UPDATES: bool> Located<'a, UPDATES> {
    /// The staged entry's table, its row there, and its sample.
    #[inline(always)]
    unsafe fn entry(self, at: u32) -> (u32, u32, u32) {
        // SAFETY: keys and sources were made of checked entries.
        unsafe {
            let (key, source) = (self.tile.keys.get(at), self.tile.rows.get(at));
            let (high, low) = self.params.bags.div_rem(if UPDATES { source } else { key }.into());
            match UPDATES {
                true => (
                    low as u32,
                    key - Table::new(self.params.tables, low).shape().first_key,
                    high as u32,
                ),
                false => (high as u32, source, low as u32),
            }
        }
    }

    /// The address of the entry's row in its table, or else of its bag's in the pooled matrix.
    #[inline(always)]
    unsafe fn address(self, (table, row, sample): (u32, u32, u32), in_table: bool) -> u64 {
        let table = Table::new(self.params.tables, table.into());
        // SAFETY: passed on to the caller.
        unsafe {
            if in_table {
                table.array(0).at(row, 0)
            } else {
                self.params.pooled_of(table.shape()).at(sample, 0)
            }
        }
    }

    #[inline(always)]
    unsafe fn find_sources(self) {
        let (mut at, staged) =
            (arch::thread_id(), if self.params.takes_parked == 0 { self.tile.staged() } else { 0 });
        while at < staged {
            // SAFETY: the entry is staged, and this thread's.
            unsafe {
                if self.tile.keys.get(at) != NO_ROW {
                    self.sources.set(at, self.address(self.entry(at), !UPDATES));
                }
            }
            at += BLOCK_THREADS;
        }
    }

    #[inline(always)]
    unsafe fn find_targets(self) {
        let (params, mut listed) = (self.params, arch::thread_id());
        // SAFETY: the leaf is listed, and it and its first entry are this thread's.
        unsafe {
            while listed < self.tile.leaves() {
                let leaf = self.tile.leaf(listed);
                let entry @ (number, row, _) = self.entry(leaf.start());
                let (table, address) =
                    (Table::new(params.tables, number.into()), self.address(entry, UPDATES));
                self.targets.set(
                    listed,
                    Quad(address as u32, (address >> 32) as u32, table.shape().width, leaf.0),
                );
                self.tile.keys.set(leaf.start(), row);
                self.tile.rows.set(leaf.start(), number);
                if UPDATES && params.rule == Rule::ROW_WISE_ADAGRAD {
                    self.states.set(listed, table.array(1).at(row, 0));
                }
                listed += BLOCK_THREADS;
            }
        }
    }

    #[inline(always)]
    unsafe fn group<const ALIGNED: bool>(self, listed: u32) -> Group<'a, ALIGNED, UPDATES> {
        // SAFETY: passed on to the caller.
        let words @ Quad(_, _, width, leaf) = unsafe { self.targets.get(listed) };
        let Self { params, tile, sources, states, .. } = self;
        Group {
            params,
            tile,
            sources,
            state: states.after(listed),
            leaf: Leaf(leaf),
            target: words.halves().0,
            width,
        }
    }

    /// Gives each subgroup a leaf in each turn. One beyond the list's end gets the last leaf, and
    /// is told that it does not exist.
    #[inline(always)]
    unsafe fn for_each_leaf<T: Number, const ALIGNED: bool>(
        self,
        take: impl Fn(Group<'a, ALIGNED, UPDATES>, bool),
    ) {
        let (params, lookahead) = (self.params, self.params.reduce.lookahead);
        let (own, mut first) = (arch::thread_id() >> params.subgroup_bits, 0);
        // SAFETY: only listed leaves are taken.
        unsafe {
            let leaves = self.tile.leaves();
            while first < leaves {
                let listed = first + own;
                if lookahead != 0 && listed + lookahead < leaves {
                    self.group::<ALIGNED>(listed + lookahead).prefetch::<T>();
                }
                take(self.group(listed.min(leaves - 1)), listed < leaves);
                first += BLOCK_THREADS >> params.subgroup_bits;
            }
        }
    }
}
