//! What a subgroup does with one leaf: it sums it, and then pools or updates a row.

use bytemuck::Zeroable;

use crate::arch::{self, Accumulator, Quad, Shared, Word};
use crate::number::{Float, Number, Sum};
use crate::params::{LEAF, Matrix, Rule, TablesParams, TransformKind};
use crate::reduce::tile::{Leaf, Tile};
use crate::tables::{Step, Table, Vector};
use crate::unroll::unrolled;

/// Rows that a thread has in flight, as in `leaves`.
const BATCH: usize = 4;

/// A listed leaf, and the row to which its group's sum goes.
#[derive(Clone, Copy)]
pub(super) struct Group<'a, const ALIGNED: bool, const UPDATES: bool> {
    pub(super) params: &'a TablesParams,
    pub(super) tile: &'a Tile<'a>,
    pub(super) sources: Shared<u64>,
    pub(super) state: Shared<u64>,
    pub(super) leaf: Leaf,
    pub(super) target: u64,
    pub(super) width: u32,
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
    pub(super) unsafe fn prefetch<T: Number>(self) {
        let vector = self.vector::<T>(0);
        // SAFETY: passed on to the caller.
        unsafe {
            if vector.left > 0 {
                arch::prefetch(vector.address::<T>(self.source(self.leaf.start()), 0, 0));
                if UPDATES && self.leaf.is_only() {
                    arch::prefetch(vector.address::<T>(self.target(), 0, 0));
                    if self.params.rule == Rule::ROW_WISE_ADAGRAD && vector.column == 0 {
                        arch::prefetch(self.state.get(0));
                    }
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
    pub(super) unsafe fn pool<T: Number>(self) {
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

    /// Under row-wise Adagrad, the row's state. Read any earlier, its sector would leave L2 before
    /// it is written, and be fetched twice.
    #[inline(always)]
    unsafe fn old_state<S: Float>(self, is_whole: bool) -> S {
        let has_state = is_whole && self.params.rule == Rule::ROW_WISE_ADAGRAD;
        // SAFETY: passed on to the caller.
        if has_state { unsafe { S::read(self.state.get(0)) } } else { S::ZERO }
    }

    /// Row-wise Adagrad's step for this row. All threads of the warp must make this call.
    #[inline(always)]
    unsafe fn row_wise<S: Float>(
        self,
        step: Step<S>,
        [old, squares]: [S; 2],
        is_whole: bool,
    ) -> Step<S> {
        // SAFETY: the row is this subgroup's alone, and the barrier follows all reads of its state.
        unsafe {
            arch::warp_barrier();
            let state = (is_whole && self.params.lane() == 0).then_some(self.state.get(0));
            step.for_row(squares, self.width, old, state)
        }
    }

    /// [`update`](Self::update) in half the instructions, for a row of one chunk whose elements
    /// have no state.
    #[inline(always)]
    pub(super) unsafe fn update_short_row<T: Number<Sum: Float>>(
        self,
        mut step: Step<T::Sum>,
        exists: bool,
    ) {
        let (vector, is_whole) = (self.vector::<T>(0), exists && self.leaf.is_only());
        let (has_terms, writes) = (exists && vector.left > 0, is_whole && vector.left > 0);
        // SAFETY: the row is this subgroup's alone, and the rule is the same for the whole launch.
        unsafe {
            let old = if writes { vector.load::<T>(self.target(), 0) } else { Quad::zeroed() };
            let state = self.old_state(is_whole);
            let sums = if has_terms { self.sum::<T>(vector) } else { [T::Sum::ZERO; 8] };
            if exists && !is_whole {
                self.keep::<T>(0, &sums);
            }
            if self.params.rule == Rule::ROW_WISE_ADAGRAD {
                step = self.row_wise(
                    step,
                    [state, Step::squares::<T, ALIGNED>(vector, &sums)],
                    is_whole,
                );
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
    pub(super) unsafe fn update<T: Number<Sum: Float>>(self, mut step: Step<T::Sum>, exists: bool) {
        let (params, is_whole) = (self.params, exists && self.leaf.is_only());
        let is_row_wise = params.rule == Rule::ROW_WISE_ADAGRAD;
        let first_write = if is_row_wise { params.chunks - 1 } else { 0 };
        // SAFETY: the row is this subgroup's alone, and the turns are the same for the whole
        // launch.
        unsafe {
            let ((table, row), mut squares) = (self.table(), T::Sum::ZERO);
            let state = self.old_state(is_whole);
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
                    step = self.row_wise(step, [state, squares], is_whole);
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
