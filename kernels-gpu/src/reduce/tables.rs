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

use bytemuck::Zeroable;

use super::front_end::PlanOnly;
use super::join::Node;
use super::tile::{Leaf, Tile, WEIGHTED_SHARED_BYTES};
use crate::arch::{self, Accumulator, Params, Quad, Shared, Word};
use crate::number::{Float, Number, Sum};
use crate::params::{
    BLOCK_THREADS, LEAF, Matrix, NO_ROW, Rule, TABLES_TILE, TablesParams, TransformKind,
};
use crate::tables::{Step, Table, Vector};
use crate::unroll::unrolled;

/// The tile, a target for each leaf, and a source for each staged entry.
pub(crate) const TABLES_SHARED_BYTES: usize = WEIGHTED_SHARED_BYTES.next_multiple_of(16)
    + (16 * TABLES_TILE + 8 * (TABLES_TILE + LEAF)) as usize;

/// Those, and for each leaf its row's state.
pub(crate) const UPDATE_SHARED_BYTES: usize = TABLES_SHARED_BYTES + 16 * TABLES_TILE as usize;

/// Rows that a thread has in flight, as in `leaves`.
const BATCH: usize = 4;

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
        located.find_targets::<T>();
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
                self.keys.set(thread, node.row);
                self.rows.set(thread, params.via.read(position.into()) as u32);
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
    /// Under row-wise Adagrad, for each leaf that is a whole group the address and the bits of its
    /// row's state.
    states: Shared<Quad>,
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
    unsafe fn find_targets<T: Number>(self) {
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
                    let address = table.array(1).at(row, 0);
                    let state = if leaf.is_only() { T::Sum::read(address) } else { T::Sum::ZERO };
                    self.states.set(listed, Quad::of_halves(address, T::Sum::narrow(state)));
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

/// A listed leaf, and the row to which its group's sum goes.
#[derive(Clone, Copy)]
struct Group<'a, const ALIGNED: bool, const UPDATES: bool> {
    params: &'a TablesParams,
    tile: &'a Tile<'a>,
    sources: Shared<u64>,
    state: Shared<Quad>,
    leaf: Leaf,
    target: u64,
    width: u32,
}

/// Each method needs the tile's rows to be located.
#[allow(clippy::missing_safety_doc)]
impl<const ALIGNED: bool, const UPDATES: bool> Group<'_, ALIGNED, UPDATES> {
    #[inline(always)]
    fn number(self, chunk: u32) -> u32 {
        chunk << self.params.subgroup_bits | self.params.lane()
    }

    #[inline(always)]
    fn vector<T: Number>(self, chunk: u32) -> Vector<ALIGNED> {
        Vector::new::<T>(self.number(chunk), self.width)
    }

    /// The table, and if that is updated the row there.
    #[inline(always)]
    unsafe fn table(self) -> (Table, u32) {
        // SAFETY: passed on to the caller.
        let [number, row] = unsafe {
            [self.tile.rows.get(self.leaf.start()), self.tile.keys.get(self.leaf.start())]
        };
        (Table::new(self.params.tables, number.into()), row)
    }

    /// The row at `address`, of the table or else of the pooled matrix, as a matrix of its own.
    #[inline(always)]
    unsafe fn row_at(self, address: u64, in_table: bool) -> Matrix {
        let whole = match in_table && !ALIGNED {
            // SAFETY: passed on to the caller.
            true => unsafe { self.table().0.array(0) },
            false => self.params.pooled,
        };
        Matrix { address, stride: 0, ..whole }
    }

    #[inline(always)]
    unsafe fn source(self, at: u32) -> Matrix {
        // SAFETY: the entry is staged.
        unsafe { self.row_at(self.sources.get(at), !UPDATES) }
    }

    #[inline(always)]
    unsafe fn target(self) -> Matrix {
        // SAFETY: passed on to the caller.
        unsafe { self.row_at(self.target, UPDATES) }
    }

    /// Only for a parked group.
    #[inline(always)]
    unsafe fn group_start(self) -> u32 {
        // SAFETY: passed on to the caller.
        unsafe { self.tile.edge_values.get(self.leaf.start()) as u32 }
    }

    /// A short leaf has few loads in flight, so its first rows are asked for early.
    #[inline(always)]
    unsafe fn prefetch<T: Number>(self) {
        let vector = self.vector::<T>(0);
        // SAFETY: passed on to the caller.
        unsafe {
            if vector.left > 0 {
                arch::prefetch(vector.address::<T>(self.source(self.leaf.start()), 0, 0));
                if UPDATES && self.leaf.is_only() {
                    arch::prefetch(vector.address::<T>(self.target(), 0, 0));
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn sum<T: Number>(self, vector: Vector<ALIGNED>) -> [T::Sum; 8] {
        let (mut next, end) = (self.leaf.start(), self.leaf.start() + self.leaf.len());
        let mut sums = [T::Sum::IDENTITY; 8];
        // SAFETY: the leaf's entries are staged, and have rows in the source.
        unsafe {
            if self.leaf.len() == 0 {
                return vector.load_wide::<T>(self.params.parked, self.group_start() / LEAF);
            }
            let load = |at: u32| vector.load::<T>(self.source(at), 0);
            // Most rows of a large table are used once, and a division dwarfs the wait for a load.
            let divides = self.params.reduce.transform.kind == TransformKind::DIVIDE_BY_COUNT;
            while UPDATES && (divides || self.leaf.len() == 1) && next < end {
                let mut values = T::unpack_all(load(next));
                if divides {
                    divide::<T>(&mut values, self.tile.edge_values.get(next) as u32);
                }
                self.add::<T>(&mut sums, next, values);
                next += 1;
            }
            while next < end {
                let mut words = [Quad::zeroed(); BATCH];
                unrolled!(step in BATCH => {
                    if next + (step as u32) < end {
                        words[step] = load(next + step as u32);
                    }
                });
                unrolled!(step in BATCH => {
                    if next + (step as u32) < end {
                        self.add::<T>(&mut sums, next + step as u32, T::unpack_all(words[step]));
                    }
                });
                next += BATCH as u32;
            }
        }
        sums
    }

    /// Adds `values`, which are a vector of the row of the entry `at`, to `sums`.
    #[inline(always)]
    unsafe fn add<T: Number>(self, sums: &mut [T::Sum; 8], at: u32, mut values: [T::Sum; 8]) {
        if self.params.reduce.transform.kind == TransformKind::WEIGHT {
            // SAFETY: the entry is staged.
            let weight = T::Sum::widen(unsafe { self.tile.edge_values.get(at) });
            unrolled!(at in Quad::BYTES / T::Word::BYTES => { values[at] = weight.times(values[at]); });
        }
        unrolled!(at in Quad::BYTES / T::Word::BYTES => { sums[at] = sums[at].plus(values[at]); });
    }

    /// `join` takes every row for as wide as the widest, so a narrower one's partial sums are too.
    #[inline(always)]
    unsafe fn keep<T: Number>(self, chunk: u32, sums: &[T::Sum; 8]) {
        let (reduce, number) = (&self.params.reduce, self.number(chunk).into());
        if number < reduce.operands.vectors.value {
            // SAFETY: the leaf is one of several, and the rows of partial sums have this vector.
            unsafe {
                reduce.keep::<T, Quad, T::Sum>(
                    self.leaf,
                    self.tile.start + self.leaf.start(),
                    number,
                    sums,
                )
            }
        }
    }

    #[inline(always)]
    unsafe fn pool<T: Number>(self) {
        let (params, reduce) = (self.params, &self.params.reduce);
        for chunk in 0..params.chunks {
            let vector = self.vector::<T>(chunk);
            // SAFETY: the bag's columns of its sample are this subgroup's alone.
            unsafe {
                let mut sums =
                    if vector.left > 0 { self.sum::<T>(vector) } else { [T::Sum::ZERO; 8] };
                if !self.leaf.is_only() {
                    self.keep::<T>(chunk, &sums);
                } else if vector.left > 0 {
                    if reduce.variant != 0 {
                        let size = match self.leaf.len() {
                            0 => {
                                reduce.plan.group_size(reduce.len.into(), self.group_start().into())
                            }
                            len => len,
                        };
                        divide::<T>(&mut sums, size);
                    }
                    if T::DROPS > 0 && params.is_wide != 0 {
                        vector.store_wide::<T>(self.target(), 0, &sums);
                    } else {
                        vector.store::<T>(self.target(), 0, &sums);
                    }
                }
            }
        }
    }

    /// Row-wise Adagrad's step for this row. All threads of the warp must make this call.
    #[inline(always)]
    unsafe fn row_wise<S: Float>(self, step: Step<S>, squares: S, is_whole: bool) -> Step<S> {
        // SAFETY: the state is staged, and the row is this subgroup's alone.
        unsafe {
            let (address, old) = self.state.get(0).halves();
            let state = (is_whole && self.params.lane() == 0).then_some(address);
            step.for_row(squares, self.width, S::widen(old), state)
        }
    }

    /// [`update`](Self::update) in half the instructions, for a row of one chunk whose elements
    /// have no state.
    #[inline(always)]
    unsafe fn update_short_row<T: Number<Sum: Float>>(self, mut step: Step<T::Sum>, exists: bool) {
        let (vector, is_whole) = (self.vector::<T>(0), exists && self.leaf.is_only());
        let (has_terms, writes) = (exists && vector.left > 0, is_whole && vector.left > 0);
        // SAFETY: the row is this subgroup's alone, and the rule is the same for the whole launch.
        unsafe {
            let old = if writes { vector.load::<T>(self.target(), 0) } else { Quad::zeroed() };
            let sums = if has_terms { self.sum::<T>(vector) } else { [T::Sum::ZERO; 8] };
            if exists && !is_whole {
                self.keep::<T>(0, &sums);
            }
            if self.params.rule == Rule::ROW_WISE_ADAGRAD {
                step = self.row_wise(step, Step::squares::<T, ALIGNED>(vector, &sums), is_whole);
            }
            if writes {
                let values = step.moved::<T>((self.table().1, vector.column), old, &sums);
                vector.store::<T>(self.target(), 0, &values);
            }
        }
    }

    /// All threads of the warp must make this call. Row-wise Adagrad can write no chunk before it
    /// has seen them all, so it then sums all but the last again.
    #[inline(always)]
    unsafe fn update<T: Number<Sum: Float>>(self, mut step: Step<T::Sum>, exists: bool) {
        let (params, is_whole) = (self.params, exists && self.leaf.is_only());
        let is_row_wise = params.rule == Rule::ROW_WISE_ADAGRAD;
        let first_write = if is_row_wise { params.chunks - 1 } else { 0 };
        // SAFETY: the row is this subgroup's alone, and the turns are the same for the whole
        // launch.
        unsafe {
            let ((table, row), mut squares) = (self.table(), T::Sum::ZERO);
            for turn in 0..params.chunks + first_write {
                let is_first = turn < params.chunks;
                let chunk = if is_first { turn } else { turn - params.chunks };
                let vector = self.vector::<T>(chunk);
                let has_terms = exists && vector.left > 0 && (is_first || is_whole);
                let writes = has_terms && is_whole && turn >= first_write;
                let old = if writes { vector.load::<T>(self.target(), 0) } else { Quad::zeroed() };
                let sums = if has_terms { self.sum::<T>(vector) } else { [T::Sum::ZERO; 8] };
                if exists && !is_whole && is_first {
                    self.keep::<T>(chunk, &sums);
                }
                squares = squares.plus(Step::squares::<T, ALIGNED>(vector, &sums));
                if is_row_wise && turn == first_write {
                    step = self.row_wise(step, squares, is_whole);
                }
                if writes {
                    let direction = step.direction::<T, ALIGNED>((table, row, vector), &sums);
                    let values = step.moved::<T>((row, vector.column), old, &direction);
                    vector.store::<T>(self.target(), 0, &values);
                }
            }
        }
    }
}

#[inline(always)]
fn divide<T: Number>(values: &mut [T::Sum; 8], count: u32) {
    unrolled!(at in Quad::BYTES / T::Word::BYTES => { values[at] = values[at].over(count); });
}
