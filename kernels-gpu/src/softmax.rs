//! The steps of a softmax that have a result for each entry. Its sums are reductions.

use crate::arch::{self, Params, Quad, Shared, Word};
use crate::block::offset;
use crate::math::{Normalizer, exp};
use crate::number::{Float, Number, Sum};
use crate::operands::Column;
use crate::params::{NO_ROW, SoftmaxParams, SoftmaxStep};
use crate::reduce::State;
use crate::unroll::unrolled;

/// A thread takes one vector of many entries, which lie far apart so that a warp's are adjacent. The
/// next `ITEMS` of them are in flight while it computes.
///
/// # Safety
///
/// The parameters must describe memory that is valid for the whole launch.
#[inline(always)]
pub(crate) unsafe fn normalize<T: Number<Sum: Float>, W: Word, const ITEMS: usize>(
    params: Params<SoftmaxParams>,
    _: Shared,
) {
    let (mut first, number) = params.operands.vectors.div_rem(arch::global_thread());
    if first >= params.apart {
        return;
    }
    // SAFETY: the column exists, only entries of the plan are written, and a good plan's keys are
    // rows of `aux` and the scale.
    unsafe {
        let column = params.operands.column(&params, number);
        let mut next = Entries::<W, ITEMS>::load(&params, &column, first);
        let is_good = params.reporter.check_status(params.plan.status);
        while first < params.len {
            let (mut entries, mut groups) = (next, [Group::NONE; ITEMS]);
            unrolled!(item in ITEMS => {
                entries.keys[item] = if is_good { entries.keys[item] } else { NO_ROW };
                if entries.keys[item] != NO_ROW {
                    groups[item] = Group::load::<T, W>(&column, entries.keys[item]);
                }
            });
            let following = first + ITEMS as u64 * params.apart;
            if following < params.len {
                next = Entries::load(&params, &column, following);
            }
            unrolled!(item in ITEMS => {
                let mut results = [T::Sum::ZERO; 8];
                if entries.keys[item] != NO_ROW {
                    results = groups[item].step::<T, W>(&params, entries.scores[item], entries.grads[item]);
                }
                let entry = first + item as u64 * params.apart;
                if entry < params.len && params.step == SoftmaxStep::TERMS && T::DROPS > 0 {
                    State::store_vector::<T::Word, W>(&results, column.target(entry));
                } else if entry < params.len {
                    T::pack::<W>(|at| results[at]).store(column.target(entry));
                }
            });
            first = following;
        }
    }
}

/// One vector of some of a thread's entries.
#[derive(Clone, Copy)]
struct Entries<W, const ITEMS: usize> {
    keys: [u32; ITEMS],
    scores: [W; ITEMS],
    grads: [W; ITEMS],
}

impl<W: Word, const ITEMS: usize> Entries<W, ITEMS> {
    /// # Safety
    ///
    /// The parameters must be valid, and the column be one of theirs.
    #[inline(always)]
    unsafe fn load(params: &SoftmaxParams, column: &Column, first: u64) -> Self {
        let words = [W::zeroed(); ITEMS];
        let mut entries = Self { keys: [0; ITEMS], scores: words, grads: words };
        unrolled!(item in ITEMS => {
            let entry = (first + item as u64 * params.apart).min(params.len - 1);
            // SAFETY: the entry is within the plan.
            unsafe {
                entries.keys[item] = u32::load(offset(params.plan.keys, entry, 4));
                entries.scores[item] = W::load_evict_first(column.source(entry));
                if let Some(grad) = column.weight(entry, 0) {
                    entries.grads[item] = W::load_evict_first(grad);
                }
            }
        });
        entries
    }
}

/// What is known of an entry's group, for each element of a vector.
#[derive(Clone, Copy)]
struct Group<S> {
    /// Peaks and totals, in turn.
    normalizers: [S; 16],
    /// Of the terms. Before their step they read as zeros.
    sums: [S; 16],
}

impl<S: Float> Group<S> {
    const NONE: Self = Self { normalizers: [S::ZERO; 16], sums: [S::ZERO; 16] };

    /// # Safety
    ///
    /// `key` must be a row of `aux`, and of any scale.
    #[inline(always)]
    unsafe fn load<T: Number<Sum = S>, W: Word>(column: &Column, key: u32) -> Self {
        let mut group = Self::NONE;
        // SAFETY: passed on to the caller.
        unsafe {
            if let Some(address) = column.aux(key.into(), 0) {
                group.normalizers = load_sums::<T, W, 2>(address);
            }
            if let Some(address) = column.scale(key.into()) {
                group.sums = load_sums::<T, W, 1>(address);
            }
        }
        group
    }

    /// The results for one of its entries.
    #[inline(always)]
    fn step<T: Number<Sum = S>, W: Word>(
        &self,
        params: &SoftmaxParams,
        scores: W,
        grads: W,
    ) -> [S; 8] {
        let (mut results, is_log) = ([S::ZERO; 8], params.is_log != 0);
        let normalizer = |at: usize| Normalizer {
            peak: self.normalizers[2 * at],
            total: self.normalizers[2 * at + 1],
        };
        if is_log && params.step == SoftmaxStep::RESULT {
            unrolled!(at in W::BYTES / T::Word::BYTES => { results[at] = normalizer(at).log_weight(T::unpack(scores, at)); });
            return results;
        }
        // All forms are computed, as a branch for each element would cost more.
        unrolled!(at in W::BYTES / T::Word::BYTES => {
            let Normalizer { peak, total } = normalizer(at);
            let (weight, grad, sum) = (exp(T::unpack(scores, at).sub(peak)).div(total), T::unpack(grads, at), self.sums[at]);
            let of_log = if params.step == SoftmaxStep::TERMS { grad } else { grad.sub(weight.mul(sum)) };
            let gradient = if is_log { of_log } else { weight.mul(grad.sub(sum)) };
            let result = if params.step == SoftmaxStep::RESULT { weight } else { gradient };
            results[at] = if normalizer(at).is_empty() { S::ZERO } else { result };
        });
        results
    }
}

/// `EACH` adjacent accumulators for each element of a vector `W`.
///
/// # Safety
///
/// They must be at `address`, and be aligned as the vector is.
#[inline(always)]
unsafe fn load_sums<T: Number, W: Word, const EACH: u32>(address: u64) -> [T::Sum; 16] {
    let (mut sums, bytes) = ([T::Sum::ZERO; 16], <T::Sum as State>::BYTES);
    // SAFETY: passed on to the caller.
    unsafe {
        if W::BYTES != Quad::BYTES {
            unrolled!(at in EACH => { sums[at] = T::Sum::read(address + at as u64 * u64::from(bytes)); });
            return sums;
        }
        unrolled!(word in EACH * <T::Sum as State>::BYTES / T::Word::BYTES => {
            let quad = Quad::load(address + word as u64 * u64::from(Quad::BYTES));
            unrolled!(at in Quad::BYTES / <T::Sum as State>::BYTES => {
                sums[word * (Quad::BYTES / bytes) as usize + at] = T::Sum::unpack(quad, at);
            });
        });
    }
    sums
}
