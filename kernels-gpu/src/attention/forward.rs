//! The forward pass: an online softmax that carries the weighted sum of the values.

use bytemuck::Zeroable;

use super::subgroup::{Thread, each};
use crate::arch::{Params, Quad, Shared, Word};
use crate::math::{Normalizer, Real};
use crate::number::{Float, Number, Sum};
use crate::params::{AttentionParams, DOT, GAT, GATV2, ReduceParams, WARP};
use crate::reduce::{Finished, Fold, State};
use crate::unroll::unrolled;

/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn attend<T: Number<Sum: Float>, const FORM: u32, const BATCH: usize>(
    params: Params<AttentionParams>,
    _: Shared,
) {
    // SAFETY: passed on to the caller. The whole launch takes one branch.
    unsafe {
        match params.vectors {
            ..=WARP => attend_leaf::<T, FORM, BATCH, false>(&params),
            _ => attend_leaf::<T, FORM, 1, true>(&params),
        }
    }
}

/// # Safety
///
/// As for [`attend`].
#[inline(always)]
unsafe fn attend_leaf<
    T: Number<Sum: Float>,
    const FORM: u32,
    const BATCH: usize,
    const WIDE: bool,
>(
    params: &AttentionParams,
) {
    let it = &params.operands;
    // SAFETY: a batch names only rows and edges that exist, and whole warps reach each shuffle.
    unsafe {
        let thread = Thread::<T, WIDE>::new(params);
        let node = thread.node();
        let query = if FORM == GAT { Quad::zeroed() } else { thread.row(it.queries, node) };
        let own_score =
            if FORM == GAT { thread.number(it.target_scores, node) } else { T::Sum::ZERO };
        // rust-cuda would keep an `Option` of the vector itself in local memory.
        let attention = if FORM == GATV2 { thread.attention() } else { [T::Sum::ZERO; 8] };
        let attention = (FORM == GATV2).then_some(&attention);
        let (mut normalizer, mut sums) =
            (Attend::init::<T::Sum>().normalizer, [T::Sum::IDENTITY; 8]);
        let mut done = 0;
        loop {
            let batch = thread.batch::<BATCH>(done, it.bias | it.weights != 0);
            let (mut keys, mut values, mut shares) =
                ([Quad::zeroed(); BATCH], [Quad::zeroed(); BATCH], [T::Sum::ZERO; BATCH]);
            unrolled!(step in BATCH => {
                let source = batch.neighbours[step];
                values[step] = thread.row(it.values, source);
                match FORM {
                    GAT => shares[step] = thread.number(it.source_scores, source),
                    DOT => keys[step] = thread.row(it.keys, source),
                    _ => keys[step] = values[step],
                }
            });
            let bias = if FORM == GATV2 {
                [T::Sum::ZERO; BATCH]
            } else {
                thread.of_edges(it.bias, &batch, T::Sum::ZERO)
            };
            let weights = thread.of_edges(it.weights, &batch, T::Sum::ONE);
            unrolled!(step in BATCH => {
                let rows = [(it.keys, batch.neighbours[step], keys[step]), (it.queries, node, query)];
                shares[step] = if FORM == GAT { shares[step].add(own_score) } else { thread.share(rows, attention) };
            });
            if FORM != GAT {
                thread.combine(&mut shares);
            }
            unrolled!(step in BATCH => {
                if batch.has(step) {
                    let [score, _] = thread.score::<FORM>(shares[step], bias[step]);
                    let (merged, [kept, added]) = normalizer.merge(Normalizer::of(score));
                    let weight = added.mul(weights[step]);
                    sums = each::<T>(#[inline(always)] |at| sums[at].mul(kept).add(T::unpack(values[step], at).mul(weight)));
                    normalizer = merged;
                }
            });
            done += BATCH as u32;
            if !thread.warp_goes_on(done) {
                break;
            }
        }

        let mut states = [Attend::init(); 8];
        unrolled!(at in Quad::BYTES / T::Word::BYTES => { states[at] = Attended { normalizer, sum: sums[at] }; });
        if thread.finishes(params.partials[0], &states) {
            thread.store(
                it.out,
                &each::<T>(
                    #[inline(always)]
                    |at| normalizer.average(sums[at]),
                ),
            );
            if thread.leads() {
                store_inverted(
                    normalizer,
                    thread.item(it.normalizers, node, Normalizer::<T::Sum>::BYTES),
                );
            }
        }
    }
}

/// # Safety
///
/// There must be room for two accumulators at `address`.
#[inline(always)]
unsafe fn store_inverted<S: Float>(normalizer: Normalizer<S>, address: u64) {
    let [peak, total] = normalizer.inverted();
    // SAFETY: passed on to the caller.
    unsafe { Normalizer { peak, total }.store(address) }
}

/// One element of what some edges come to: their sum is at the scale of the normalizer's peak.
#[derive(Clone, Copy)]
pub(crate) struct Attended<S> {
    normalizer: Normalizer<S>,
    sum: S,
}

impl<S: Sum> State for Attended<S> {
    const BYTES: u32 = 3 * S::Word::BYTES;
    const IS_SMALL: bool = false;
    const ZEROED: Self = Self { normalizer: State::ZEROED, sum: S::ZERO };

    #[inline(always)]
    unsafe fn store(self, address: u64) {
        // SAFETY: passed on to the caller.
        unsafe {
            self.sum.store(address);
            self.normalizer.store(address + u64::from(S::Word::BYTES));
        }
    }

    #[inline(always)]
    unsafe fn load(address: u64) -> Self {
        // SAFETY: passed on to the caller.
        unsafe {
            Self {
                sum: S::load(address),
                normalizer: State::load(address + u64::from(S::Word::BYTES)),
            }
        }
    }
}

/// The fold with which `join` goes on from the leaves. The normalizers are `aux`.
pub(crate) struct Attend;

impl Attend {
    const fn init<S: Float>() -> Attended<S> {
        Attended { normalizer: Normalizer { peak: S::LOWEST, total: S::ZERO }, sum: S::IDENTITY }
    }
}

impl<S: Float> Fold<S> for Attend {
    type State = Attended<S>;

    const INIT: Self::State = Self::init();

    /// That of an edge whose score is 0.
    #[inline(always)]
    fn term(_: &ReduceParams, value: S, _: u32) -> Self::State {
        Attended { normalizer: Normalizer::of(S::ZERO), sum: value }
    }

    #[inline(always)]
    fn merge(left: Self::State, right: Self::State) -> Self::State {
        let (normalizer, factors) = left.normalizer.merge(right.normalizer);
        Attended { normalizer, sum: left.sum.mul(factors[0]).add(right.sum.mul(factors[1])) }
    }

    #[inline(always)]
    unsafe fn finish<T: Number<Sum = S>, W: Word>(
        Finished { column, row, .. }: Finished<W>,
        states: &[Self::State; 8],
        _: impl FnOnce() -> u32,
    ) {
        const { assert!(W::BYTES == T::Word::BYTES) };
        let Attended { normalizer, sum } = states[0];
        // SAFETY: passed on to the caller. All elements of a head store the same normalizer.
        unsafe {
            T::pack::<W>(|_| normalizer.average(sum)).store(column.target(row));
            column.aux(row, 0).inspect(|address| store_inverted(normalizer, *address));
        }
    }
}
