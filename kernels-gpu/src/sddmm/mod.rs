//! The sddmm primitive: a dot product for each edge and head.
//!
//! Each element of a thread's vector is one chain of columns, summed left to right, and the chains
//! combine in adjacent pairs. A short row has fewer threads, as the chains that it lacks would add
//! nothing.
//!
//! ```text
//! a subgroup's first threads each look up a few consecutive edges, which mostly share a group
//! for each of those owners: all threads multiply its edges' rows, and it keeps the sums
//! the owners store them
//! ```

mod edges;
mod unsort;

use edges::Edges;
pub(crate) use unsort::unsort;

use crate::arch::{self, Accumulator, Params, Shared, Word};
use crate::block::offset;
use crate::number::{Number, Sum, pairwise};
use crate::params::{NO_ROW, SDDMM_CHAINS, SddmmParams, TransformKind, sddmm_has_owners};
use crate::reduce::State;
use crate::unroll::unrolled;

/// A thread has `STEPS` vectors of `ITEMS` edges in flight. More than one step needs the columns to
/// be adjacent, and takes no transform. A kernel that `SPREADS` also writes [`SddmmParams::spread`].
///
/// # Safety
///
/// The parameters must describe memory that is valid for the whole launch.
#[inline(always)]
pub(crate) unsafe fn sddmm<
    T: Number,
    W: Word,
    const ITEMS: usize,
    const STEPS: usize,
    const SPREADS: bool,
>(
    params: Params<SddmmParams>,
    _: Shared,
) {
    let (batch, head) = params.heads.div_rem(arch::global_thread() >> params.chain_bits);
    let has_owners = sddmm_has_owners((W::BYTES / T::Word::BYTES) as usize, STEPS > 1);
    let owners = if has_owners { params.owners as u32 } else { 1 };
    let turn = arch::thread_id() % (1 << params.chain_bits);
    let first = (batch * u64::from(owners) + u64::from(turn.min(owners - 1))) * ITEMS as u64;
    let stores = turn < owners && first < params.rows.len;
    // SAFETY: passed on to the caller. Whole warps reach each shuffle.
    unsafe {
        let edges = Edges::<ITEMS>::new(&params, first.min(params.rows.len - 1) as u32);
        let kept = |item: usize, sum| if edges.rows[item] == NO_ROW { T::Sum::ZERO } else { sum };
        let (mut sums, mut owner) = ([T::Sum::ZERO; ITEMS], 0);
        while owner < owners {
            let theirs =
                if has_owners { edges.of_thread(arch::thread_id() - turn + owner) } else { edges };
            let spread =
                (SPREADS && first < params.rows.len).then(|| Spread::<T>::new(&params, &theirs));
            let chains = theirs.chains::<T, W, STEPS>(&params, head, turn, spread);
            if params.output == SddmmParams::PRODUCTS && W::BYTES > T::Word::BYTES && STEPS == 1 {
                if stores {
                    let targets = edges.targets(&params, head);
                    unrolled!(item in ITEMS => { T::pack::<W>(|at| kept(item, chains[item][at])).store_once(targets[item]); });
                }
                return;
            }
            let totals = totals::<T, W, ITEMS>(chains, params.chain_bits);
            unrolled!(item in ITEMS => { sums[item] = if owner == turn || !has_owners { totals[item] } else { sums[item] }; });
            owner += 1;
        }
        if !stores {
            return;
        }
        let targets = edges.targets(&params, head);
        if params.output == SddmmParams::WIDE && T::DROPS > 0 {
            unrolled!(item in ITEMS => { State::store(kept(item, sums[item]), targets[item]); });
        } else {
            unrolled!(item in ITEMS => { T::pack::<T::Word>(|_| kept(item, sums[item])).store(targets[item]); });
        }
    }
}

/// Gives each of the `1 << bits` threads that share some edges the sums of all their `chains`.
///
/// # Safety
///
/// The whole warp must make this same call.
#[inline(always)]
unsafe fn totals<T: Number, W: Word, const ITEMS: usize>(
    chains: [[T::Sum; 8]; ITEMS],
    bits: u32,
) -> [T::Sum; ITEMS] {
    let mut sums = [T::Sum::ZERO; ITEMS];
    unrolled!(item in ITEMS => { sums[item] = pairwise::<T, W>(chains[item]); });
    unrolled!(round in (SDDMM_CHAINS * T::Word::BYTES / W::BYTES).ilog2() => {
        if (round as u32) < bits {
            unrolled!(item in ITEMS => {
                // SAFETY: passed on to the caller.
                sums[item] = sums[item].plus(unsafe { sums[item].shuffled(arch::thread_id() ^ 1 << round) });
            });
        }
    });
    sums
}

impl<const ITEMS: usize> Edges<ITEMS> {
    /// For each edge, the sums of the products in the chains of the thread that has this `turn`. A
    /// skipped edge reads row 0 of both operands, so that no load needs a test.
    ///
    /// # Safety
    ///
    /// `params` must be valid.
    #[inline(always)]
    unsafe fn chains<T: Number, W: Word, const STEPS: usize>(
        &self,
        params: &Params<SddmmParams>,
        head: u64,
        turn: u32,
        spread: Option<Spread<T>>,
    ) -> [[T::Sum; 8]; ITEMS] {
        let (operands, transform) = (&params.operands, &params.transform);
        let (mut chains, mut starts) = ([[T::Sum::IDENTITY; 8]; ITEMS], [[0; 2]; ITEMS]);
        unrolled!(item in ITEMS => {
            let own = |row: u32| if self.rows[item] == NO_ROW { 0 } else { row.into() };
            starts[item] = [
                offset(0, own(self.rows[item]), operands.row_strides.source),
                offset(0, own(self.groups[item]), operands.row_strides.scale),
            ];
        });
        let (mut vector, threads) =
            (u64::from(turn), u64::from(SDDMM_CHAINS * T::Word::BYTES / W::BYTES));
        while vector < operands.vectors.value {
            let exists = |step: usize| vector + step as u64 * threads < operands.vectors.value;
            let mut words = [[[W::zeroed(); 2]; STEPS]; ITEMS];
            // SAFETY: the vectors exist, and so do the rows.
            unsafe {
                let column = match STEPS {
                    1 => operands.column(params, vector),
                    _ => operands.first_column().advanced(vector, operands.outer_strides),
                }
                .advanced(head, params.head_strides);
                unrolled!(item in ITEMS => {
                    let source = column.source(0).wrapping_add(starts[item][0]);
                    let scale = column.scale_of(0).wrapping_add(starts[item][1]);
                    unrolled!(step in STEPS => {
                        if exists(step) {
                            let skip = step as u64 * threads * u64::from(W::BYTES);
                            words[item][step] = [W::load(source + skip), W::load(scale + skip)];
                        }
                    });
                });
                unrolled!(item in ITEMS => {
                    unrolled!(step in STEPS => {
                        let (left, mut right) = (T::unpack_all(words[item][step][0]), T::unpack_all(words[item][step][1]));
                        let may_transform = STEPS == 1 && W::BYTES == T::Word::BYTES;
                        if may_transform && transform.kind != TransformKind::NONE && self.rows[item] != NO_ROW {
                            let (group, position) = (self.groups[item].into(), self.position(params, item));
                            let edge_value = transform.edge_value::<T>(position.into(), group);
                            transform.apply::<T, W>(&column, group, edge_value, &mut right);
                        }
                        if exists(step) {
                            add_products::<T, W>(&mut chains[item], &left, &right);
                        }
                        if exists(step) && let Some(spread) = &spread {
                            spread.store::<W>(vector + step as u64 * threads, &right);
                        }
                    });
                });
            }
            vector += STEPS as u64 * threads;
        }
        chains
    }
}

/// The row to which a thread's one edge sends its group's row, times its weight.
struct Spread<T: Number> {
    row: u64,
    /// `None` for a skipped edge, which writes zeros.
    weight: Option<T::Sum>,
}

/// Each method needs `params` to be valid, and to have a `spread`.
#[allow(clippy::missing_safety_doc)]
impl<T: Number> Spread<T> {
    #[inline(always)]
    unsafe fn new<const ITEMS: usize>(params: &SddmmParams, edges: &Edges<ITEMS>) -> Self {
        let is_skipped = edges.rows[0] == NO_ROW;
        let row = if is_skipped { edges.first } else { edges.rows[0] };
        // SAFETY: the edge has a weight.
        let weight = unsafe {
            let weights = &params.transform;
            let address = offset(weights.list, edges.position(params, 0).into(), weights.stride);
            weights.widen_weight::<T>(weights.load_weight::<T>(address))
        };
        Self {
            row: offset(params.spread.address, row.into(), params.spread.stride),
            weight: (!is_skipped).then_some(weight),
        }
    }

    #[inline(always)]
    unsafe fn store<W: Word>(&self, vector: u64, values: &[T::Sum; 8]) {
        let word =
            self.weight.map_or(W::zeroed(), |weight| T::pack::<W>(|at| weight.times(values[at])));
        // SAFETY: the row has the vectors of the others.
        unsafe { word.store_once(self.row + vector * u64::from(W::BYTES)) }
    }
}

#[inline(always)]
fn add_products<T: Number, W: Word>(
    sums: &mut [T::Sum; 8],
    left: &[T::Sum; 8],
    right: &[T::Sum; 8],
) {
    unrolled!(at in W::BYTES / T::Word::BYTES => { sums[at] = sums[at].plus(left[at].times(right[at])); });
}
