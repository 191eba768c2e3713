//! The backward pass. With `p` an edge's softmax, `w` its weight and `g` its target's gradient:
//!
//! ```text
//! its value gets   p * w * g
//! its weight gets  p * (g . value)
//! its score gets   p * (w * (g . value) - g . result)
//! ```

use bytemuck::Zeroable;

use super::subgroup::{Thread, each};
use crate::arch::{Params, Quad, Shared, Word};
use crate::math::{Normalizer, Real, exp};
use crate::number::{Float, Number, Sum};
use crate::params::{AttentionParams, DOT, GAT, GATV2, WARP};
use crate::reduce::State;
use crate::unroll::unrolled;

/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn by_source<T: Number<Sum: Float>, const FORM: u32, const BATCH: usize>(
    params: Params<AttentionParams>,
    _: Shared,
) {
    // SAFETY: passed on to the caller. The whole launch takes one branch.
    unsafe {
        match params.vectors {
            ..=WARP => by_source_leaf::<T, FORM, BATCH, false>(&params),
            _ => by_source_leaf::<T, FORM, 1, true>(&params),
        }
    }
}

/// # Safety
///
/// As for [`by_source`].
#[inline(always)]
unsafe fn by_source_leaf<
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
        let value = thread.row(it.values, node);
        let key = if FORM == DOT { thread.row(it.keys, node) } else { value };
        let own_score =
            if FORM == GAT { thread.number(it.source_scores, node) } else { T::Sum::ZERO };
        let attention = if FORM == GATV2 { thread.attention() } else { [T::Sum::ZERO; 8] };
        let attention = (FORM == GATV2).then_some(&attention);
        let (mut first, mut second, mut done) = ([thread.nothing(); 8], [thread.nothing(); 8], 0);
        loop {
            let batch = thread.batch::<BATCH>(done, true);
            let (mut grads, mut queries) = ([Quad::zeroed(); BATCH], [Quad::zeroed(); BATCH]);
            let mut normalizers = [Normalizer::<T::Sum>::ZEROED; BATCH];
            let [mut sums, mut dots, mut deltas] = [[T::Sum::ZERO; BATCH]; 3];
            unrolled!(step in BATCH => {
                let target = batch.neighbours[step];
                grads[step] = thread.row(it.grad, target);
                match FORM {
                    GAT => sums[step] = thread.number(it.target_scores, target),
                    _ => queries[step] = thread.row(it.queries, target),
                }
                normalizers[step] = State::load(thread.item(it.normalizers, target, Normalizer::<T::Sum>::BYTES));
                deltas[step] = thread.number(it.deltas, target);
            });
            let bias = if FORM == GATV2 {
                [T::Sum::ZERO; BATCH]
            } else {
                thread.of_edges(it.bias, &batch, T::Sum::ZERO)
            };
            let weights = thread.of_edges(it.weights, &batch, T::Sum::ONE);
            unrolled!(step in BATCH => {
                let target = batch.neighbours[step];
                dots[step] = thread.share([(it.values, node, value), (it.grad, target, grads[step])], None);
                let rows = [(it.keys, node, key), (it.queries, target, queries[step])];
                sums[step] = if FORM == GAT { own_score.add(sums[step]) } else { thread.share(rows, attention) };
            });
            thread.combine(&mut dots);
            if FORM != GAT {
                thread.combine(&mut sums);
            }
            unrolled!(step in BATCH => {
                if batch.has(step) {
                    let [score, input] = thread.score::<FORM>(sums[step], bias[step]);
                    let Normalizer { peak, total: inverse } = normalizers[step];
                    let share = exp(score.sub(peak)).mul(inverse);
                    let of_score = share.mul(weights[step].mul(dots[step]).sub(deltas[step]));
                    let term = match FORM {
                        GAT => thread.sloped(of_score, input),
                        DOT => of_score.mul(thread.factor()),
                        _ => of_score,
                    };
                    let weight = share.mul(weights[step]);
                    unrolled!(at in Quad::BYTES / T::Word::BYTES => {
                        let (mut of_value, query) = (T::unpack(grads[step], at).mul(weight), T::unpack(queries[step], at));
                        if let Some(attention) = attention {
                            let input = T::unpack(key, at).add(query);
                            let of_input = thread.sloped(term, input);
                            of_value = of_value.add(of_input.mul(attention[at]));
                            second[at] = second[at].add(of_input.mul(input));
                        } else if FORM == DOT {
                            second[at] = second[at].add(query.mul(term));
                        }
                        first[at] = first[at].add(of_value);
                    });
                    if FORM == GAT {
                        second[0] = second[0].add(term);
                    }
                    let position = batch.positions[step];
                    thread.set(it.edge_terms, position, term);
                    if it.bias_grad | it.weights_grad != 0 {
                        thread.set(it.bias_grad, position, if FORM == GAT { term } else { of_score });
                        thread.set(it.weights_grad, position, share.mul(dots[step]));
                    }
                }
            });
            done += BATCH as u32;
            if !thread.warp_goes_on(done) {
                break;
            }
        }

        if thread.finishes(params.partials[0], &first) {
            thread.store(it.out, &first);
        }
        match FORM {
            GAT => thread.write_number(it.second, params.partials[1], second[0]),
            _ if !thread.finishes(params.partials[1], &second) => {}
            DOT => thread.store(it.second, &second),
            _ => thread.store_wide(it.second, &second),
        }
    }
}

/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn by_target<T: Number<Sum: Float>, const BATCH: usize>(
    params: Params<AttentionParams>,
    _: Shared,
) {
    let it = &params.operands;
    // SAFETY: a batch names only rows and edges that exist.
    unsafe {
        let thread = Thread::<T, false>::new(&params);
        let (query, attention) = (thread.row(it.queries, thread.node()), thread.attention());
        let (mut sums, mut done) = ([thread.nothing(); 8], 0);
        while done < thread.listed.leaf.len() {
            let batch = thread.batch::<BATCH>(done, true);
            let (mut keys, mut terms) = ([Quad::zeroed(); BATCH], [T::Sum::ZERO; BATCH]);
            unrolled!(step in BATCH => {
                keys[step] = thread.row(it.keys, batch.neighbours[step]);
                // A batch is filled up with edge 0, which has no term if it is skipped.
                if batch.has(step) {
                    terms[step] = thread.number(it.edge_terms, batch.positions[step]);
                }
            });
            unrolled!(step in BATCH => {
                if batch.has(step) {
                    sums = each::<T>(#[inline(always)] |at| {
                        let input = T::unpack(keys[step], at).add(T::unpack(query, at));
                        sums[at].add(thread.sloped(terms[step], input).mul(attention[at]))
                    });
                }
            });
            done += BATCH as u32;
        }
        if thread.finishes(params.partials[0], &sums) {
            thread.store(it.out, &sums);
        }
    }
}
