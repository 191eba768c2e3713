//! A thread's share of one head of one leaf, and what its subgroup computes together.

use core::marker::PhantomData;

use crate::arch::{self, Quad, Word};
use crate::math::Real;
use crate::number::{Float, Number, Sum, pairwise};
use crate::params::{AttentionParams, DOT, GAT, NO_ROW, WARP};
use crate::reduce::{Partials, State};
use crate::sort::{Batch, ListedLeaf};
use crate::unroll::unrolled;

/// The elements of a vector, and then unused ones.
pub(super) type Vector<T> = [<T as Number>::Sum; 8];

/// The vector whose element `at` is `element(at)`.
#[inline(always)]
pub(super) fn each<T: Number>(element: impl Fn(usize) -> T::Sum) -> Vector<T> {
    let mut vector = [T::Sum::ZERO; 8];
    unrolled!(at in Quad::BYTES / T::Word::BYTES => { vector[at] = element(at); });
    vector
}

/// A thread without a leaf or a vector goes along with its warp, and writes nothing. A `WIDE` head
/// has more vectors than a warp has threads.
pub(super) struct Thread<'a, T, const WIDE: bool> {
    pub(super) params: &'a AttentionParams,
    pub(super) listed: ListedLeaf,
    head: u32,
    /// Within the head. It may not exist.
    vector: u32,
    number: PhantomData<T>,
}

/// Each unsafe method needs valid parameters, and its operands to have the rows that it names.
#[allow(clippy::missing_safety_doc)]
impl<'a, T: Number<Sum: Float>, const WIDE: bool> Thread<'a, T, WIDE> {
    const ELEMENTS: u32 = Quad::BYTES / T::Word::BYTES;
    const SUM_BYTES: u32 = <T::Sum as State>::BYTES;

    #[inline(always)]
    pub(super) unsafe fn new(params: &'a AttentionParams) -> Self {
        let (place, within) =
            params.subgroups.div_rem(arch::global_thread() >> params.subgroup_bits);
        let (head, chunk) = params.chunks.div_rem(within);
        let vector = chunk as u32 * WARP + arch::thread_id() % (1 << params.subgroup_bits);
        // SAFETY: passed on to the caller.
        let listed = unsafe {
            if arch::global_thread() == 0 {
                params.reporter.check_status(params.plan.status);
            }
            params.schedule.leaf(place).unwrap_or(ListedLeaf::UNUSED)
        };
        Self { params, listed, head: head as u32, vector, number: PhantomData }
    }

    /// The leaf's node, or else one that can be read.
    #[inline(always)]
    pub(super) fn node(&self) -> u32 {
        if self.listed.row == NO_ROW { 0 } else { self.listed.row }
    }

    /// Whether it writes what there is one of for each head.
    #[inline(always)]
    pub(super) fn leads(&self) -> bool {
        self.vector == 0
    }

    #[inline(always)]
    fn has_vector(&self) -> bool {
        self.vector < self.params.vectors
    }

    /// Its vector, or else one that can be read.
    #[inline(always)]
    fn readable(&self) -> u32 {
        self.vector.min(self.params.vectors - 1)
    }

    /// Where a row's item for this head is, in a list of such `bytes`.
    #[inline(always)]
    pub(super) fn item(&self, list: u64, row: u32, bytes: u32) -> u64 {
        list + (u64::from(row) * u64::from(self.params.heads) + u64::from(self.head))
            * u64::from(bytes)
    }

    #[inline(always)]
    pub(super) unsafe fn number(&self, list: u64, row: u32) -> T::Sum {
        // SAFETY: passed on to the caller.
        unsafe { T::Sum::read(self.item(list, row, Self::SUM_BYTES)) }
    }

    /// Where this head's `vector` of a row is, in a list of vectors of such `bytes`.
    #[inline(always)]
    fn place(&self, list: u64, row: u32, vector: u32, bytes: u32) -> u64 {
        let within = self.head * self.params.vectors + vector;
        list + (u64::from(row) * u64::from(self.params.row_vectors) + u64::from(within))
            * u64::from(bytes)
    }

    #[inline(always)]
    unsafe fn vector_at(&self, list: u64, row: u32, vector: u32) -> Quad {
        // SAFETY: passed on to the caller.
        unsafe { Quad::load(self.place(list, row, vector, Quad::BYTES)) }
    }

    #[inline(always)]
    pub(super) unsafe fn row(&self, list: u64, row: u32) -> Quad {
        // SAFETY: passed on to the caller.
        unsafe { self.vector_at(list, row, self.readable()) }
    }

    #[inline(always)]
    unsafe fn attention_at(&self, vector: u32) -> Vector<T> {
        let first =
            self.place(self.params.operands.attention, 0, vector, Self::ELEMENTS * Self::SUM_BYTES);
        // SAFETY: passed on to the caller.
        each::<T>(
            #[inline(always)]
            |at| unsafe { T::Sum::read(first + at as u64 * u64::from(Self::SUM_BYTES)) },
        )
    }

    #[inline(always)]
    pub(super) unsafe fn attention(&self) -> Vector<T> {
        // SAFETY: passed on to the caller.
        unsafe { self.attention_at(self.readable()) }
    }

    #[inline(always)]
    pub(super) unsafe fn batch<const LEN: usize>(
        &self,
        done: u32,
        needs_positions: bool,
    ) -> Batch<LEN> {
        // SAFETY: passed on to the caller.
        unsafe {
            self.listed.batch(&self.params.schedule, &self.params.plan, done, needs_positions)
        }
    }

    /// A number for each edge of `batch`, or the `default` if there are none.
    #[inline(always)]
    pub(super) unsafe fn of_edges<const LEN: usize>(
        &self,
        list: u64,
        batch: &Batch<LEN>,
        default: T::Sum,
    ) -> [T::Sum; LEN] {
        let mut numbers = [default; LEN];
        if list != 0 {
            // SAFETY: passed on to the caller.
            unrolled!(step in LEN => { numbers[step] = unsafe { self.number(list, batch.positions[step]) }; });
        }
        numbers
    }

    #[inline(always)]
    pub(super) fn factor(&self) -> T::Sum {
        T::Sum::widen(self.params.factor)
    }

    /// `value`, times the slope of the leaky ReLU at `input`.
    #[inline(always)]
    pub(super) fn sloped(&self, value: T::Sum, input: T::Sum) -> T::Sum {
        if T::Sum::ZERO.is_below(input) { value } else { value.mul(self.factor()) }
    }

    #[inline(always)]
    fn sum_of(&self, a: Quad, b: Quad, attention: Option<&Vector<T>>) -> T::Sum {
        pairwise::<T, Quad>(each::<T>(
            #[inline(always)]
            |at| {
                let (a, b) = (T::unpack(a, at), T::unpack(b, at));
                attention.map_or(a.mul(b), |it| it[at].mul(self.sloped(a.add(b), a.add(b))))
            },
        ))
    }

    /// Writes a row's `number`, if there is such an output.
    #[inline(always)]
    pub(super) unsafe fn set(&self, list: u64, row: u32, number: T::Sum) {
        if self.leads() && list != 0 {
            // SAFETY: passed on to the caller.
            unsafe { number.store(self.item(list, row, Self::SUM_BYTES)) };
        }
    }

    /// This thread's share of the sum over a head's two rows: of their products, or given the
    /// vector of `attention`, of GATv2's terms. A row is its operand, its node, and this thread's
    /// vector.
    #[inline(always)]
    pub(super) unsafe fn share(
        &self,
        rows: [(u64, u32, Quad); 2],
        attention: Option<&Vector<T>>,
    ) -> T::Sum {
        if !WIDE {
            return if self.has_vector() {
                self.sum_of(rows[0].2, rows[1].2, attention)
            } else {
                T::Sum::ZERO
            };
        }
        // Each chunk of a wider head needs the whole sum, and reads the others' vectors for it.
        let (mut share, mut vector) = (T::Sum::ZERO, self.vector % WARP);
        while vector < self.params.vectors {
            // SAFETY: the vector exists.
            unsafe {
                let (a, b) = (
                    self.vector_at(rows[0].0, rows[0].1, vector),
                    self.vector_at(rows[1].0, rows[1].1, vector),
                );
                share = share.add(match attention {
                    Some(_) => self.sum_of(a, b, Some(&self.attention_at(vector))),
                    None => self.sum_of(a, b, None),
                });
            }
            vector += WARP;
        }
        share
    }

    /// Gives every thread the subgroup's sums of `shares`. The whole warp must make this same call.
    #[inline(always)]
    pub(super) unsafe fn combine<const LEN: usize>(&self, shares: &mut [T::Sum; LEN]) {
        unrolled!(round in WARP.ilog2() => {
            if (round as u32) < self.params.subgroup_bits {
                unrolled!(step in LEN => {
                    // SAFETY: passed on to the caller.
                    shares[step] = shares[step].add(unsafe { shares[step].shuffled(arch::thread_id() ^ (1 << round)) });
                });
            }
        });
        // The sign of a zero would otherwise depend on the threads that have no vector.
        unrolled!(step in LEN => { shares[step] = shares[step].add(T::Sum::ZERO); });
    }

    /// An edge's score, from the sum over its rows or of its ends' scores; and for GAT the ReLU's
    /// input.
    #[inline(always)]
    pub(super) fn score<const FORM: u32>(&self, sum: T::Sum, bias: T::Sum) -> [T::Sum; 2] {
        match FORM {
            GAT => [self.sloped(sum.add(bias), sum.add(bias)), sum.add(bias)],
            DOT => [sum.mul(self.factor()).add(bias); 2],
            _ => [sum; 2],
        }
    }

    /// Whether a leaf of the warp has edges after the first `done`. All its threads must ask.
    #[inline(always)]
    pub(super) unsafe fn warp_goes_on(&self, done: u32) -> bool {
        let own = done < self.listed.leaf.len();
        // SAFETY: passed on to the caller.
        own | (unsafe { arch::ballot_same(own.into()) } != u32::MAX)
    }

    /// What a sum over the leaf starts from.
    #[inline(always)]
    pub(super) fn nothing(&self) -> T::Sum {
        if self.listed.leaf.len() == 0 { T::Sum::ZERO } else { T::Sum::IDENTITY }
    }

    /// Whether it has a vector of a whole row, which it can finish. If it has one of part of a row,
    /// it keeps the `states` in those `partials` instead.
    #[inline(always)]
    pub(super) unsafe fn finishes<S: State>(&self, partials: u64, states: &[S; 8]) -> bool {
        let (ListedLeaf { row, leaf, start, .. }, bytes) = (self.listed, Self::ELEMENTS * S::BYTES);
        let writes = row != NO_ROW && self.has_vector();
        if writes && !leaf.is_only() {
            let first = self.place(partials, 0, self.vector, bytes);
            let row_bytes = u64::from(self.params.row_vectors) * u64::from(bytes);
            // SAFETY: passed on to the caller.
            unsafe { Partials { first, row_bytes }.keep::<T::Word, Quad, S>(leaf, start, states) };
        }
        writes && leaf.is_only()
    }

    /// Stores its vector of the node's row, once it [`finishes`](Self::finishes).
    #[inline(always)]
    pub(super) unsafe fn store(&self, list: u64, vector: &Vector<T>) {
        let address = self.place(list, self.listed.row, self.vector, Quad::BYTES);
        // SAFETY: passed on to the caller.
        unsafe { T::pack::<Quad>(|at| vector[at]).store_once(address) }
    }

    /// The same for a list of accumulators.
    #[inline(always)]
    pub(super) unsafe fn store_wide(&self, list: u64, vector: &Vector<T>) {
        let address =
            self.place(list, self.listed.row, self.vector, Self::ELEMENTS * Self::SUM_BYTES);
        // SAFETY: passed on to the caller.
        unsafe { State::store_vector::<T::Word, Quad>(vector, address) }
    }

    /// Stores the head's `sum` for the node, or keeps it in those `partials`.
    #[inline(always)]
    pub(super) unsafe fn write_number(&self, list: u64, partials: u64, sum: T::Sum) {
        let ListedLeaf { row, leaf, start, .. } = self.listed;
        let (first, row_bytes) = (
            self.item(partials, 0, Self::SUM_BYTES),
            u64::from(self.params.heads * Self::SUM_BYTES),
        );
        // SAFETY: passed on to the caller.
        unsafe {
            if row != NO_ROW && leaf.is_only() {
                self.set(list, row, sum);
            } else if row != NO_ROW && self.leads() {
                Partials { first, row_bytes }.keep::<u32, u32, T::Sum>(leaf, start, &[sum; 8]);
            }
        }
    }
}
