//! Small tools for the threads of a block.

use crate::arch::{self, Byte, Half, Quad, Shared, Word};
use crate::params::{BLOCK_THREADS, Divisor, OutList, SmallDivisor, Subgroups, WARP};
use crate::unroll::unrolled;

/// Warps in a block.
pub(crate) const WARPS: u32 = BLOCK_THREADS / WARP;

/// What [`exclusive_sum`] needs.
pub(crate) const SCAN_SHARED_BYTES: usize = 8 * WARPS as usize;

/// `base + steps * stride`, for a stride of either sign.
#[inline(always)]
pub(crate) fn offset(base: u64, steps: u64, stride: i64) -> u64 {
    base.wrapping_add(steps.wrapping_mul(stride as u64))
}

/// This thread's `item` in a list, of which its block takes this `tile`: `ITEMS` for each thread.
#[inline(always)]
pub(crate) fn own_item<const ITEMS: usize>(tile: u64, item: usize) -> u64 {
    (tile * ITEMS as u64 + item as u64) * u64::from(BLOCK_THREADS) + u64::from(arch::thread_id())
}

impl OutList {
    /// # Safety
    ///
    /// The list must have an element `at`, of the size of `value`.
    #[inline(always)]
    pub(crate) unsafe fn set(self, at: u64, value: impl Word) {
        // SAFETY: passed on to the caller.
        unsafe { value.store(offset(self.address, at, self.stride)) }
    }
}

impl Divisor {
    /// Quotient and remainder of a `dividend` below 2^63.
    #[inline(always)]
    pub(crate) fn div_rem(self, dividend: u64) -> (u64, u64) {
        debug_assert!(dividend < 1 << 63);
        let quotient = arch::mul_high_64(dividend << 1, self.magic) >> self.shift;
        (quotient, dividend - quotient * self.value)
    }
}

impl SmallDivisor {
    /// The quotient of a `dividend` below twice [`Self::MAX`].
    #[inline(always)]
    pub(crate) fn quotient(self, dividend: u32) -> u32 {
        debug_assert!(dividend < 2 * Self::MAX);
        arch::mul_high_32(dividend << 1, self.magic)
    }
}

/// A thread's part in a small launch.
#[derive(Clone, Copy)]
pub(crate) struct ThreadMapping {
    /// That of its entry, which may be past the end of the index.
    pub(crate) position: u32,
    first_vector: u32,
    /// From there to the end of the row.
    vectors_left: i32,
}

impl ThreadMapping {
    #[inline(always)]
    pub(crate) fn new(subgroups: Subgroups, items: usize) -> Self {
        let thread = arch::global_thread() as u32;
        let within = thread % (1 << subgroups.bits);
        let first_vector = within / WARP * WARP * items as u32 + within % WARP;
        let vectors_left = subgroups.row_vectors as i32 - first_vector as i32;
        Self { position: thread >> subgroups.bits, first_vector, vectors_left }
    }

    /// The same, but with no vectors unless it `is_needed`.
    #[inline(always)]
    pub(crate) fn only_if(self, is_needed: bool) -> Self {
        Self { vectors_left: if is_needed { self.vectors_left } else { 0 }, ..self }
    }

    #[inline(always)]
    pub(crate) fn has_vector(self, step: usize) -> bool {
        step as i32 * (WARP as i32) < self.vectors_left
    }

    /// The address of its vector for `step`, in the row that starts at `row`.
    #[inline(always)]
    pub(crate) fn vector<W: Word>(self, row: u64, step: usize) -> u64 {
        let first = offset(row, self.first_vector.into(), W::BYTES.into());
        offset(first, step as u64, (WARP * W::BYTES).into())
    }
}

/// The greatest distance up to which `holds` is true; it is taken to be so at 0. A short distance
/// costs a few probes, and a long one a few dozen.
#[inline(always)]
pub(crate) fn gallop(holds: impl Fn(u64) -> bool) -> u64 {
    let (mut distance, mut step, mut growing) = (0, 1, true);
    while step > 0 {
        let inside = holds(distance + step);
        distance += if inside { step } else { 0 };
        growing &= inside;
        step = if growing { step * 2 } else { step / 2 };
    }
    distance
}

/// The greatest number below `end` up to which `holds` is true; it is taken to be so at 0.
#[inline(always)]
pub(crate) fn bisect(end: u32, holds: impl Fn(u32) -> bool) -> u32 {
    let (mut last, mut candidates) = (0, end);
    while candidates > 1 {
        let half = candidates / 2;
        last += if holds(last + half) { half } else { 0 };
        candidates -= half;
    }
    last
}

/// The first step of a search in which each thread probes once a round, and that is to reach
/// `distance`. Each later step is a block's width shorter.
#[inline(always)]
pub(crate) fn first_search_step(distance: u32) -> u32 {
    const BITS: u32 = BLOCK_THREADS.ilog2();
    1 << ((31 - (distance | 1).leading_zeros()) / BITS * BITS)
}

/// Stores the first `bytes` of `vector`, for kernels to which one store is not worth five forms.
///
/// # Safety
///
/// `bytes` must be the size of a [`Word`], and `address` be fit for storing one.
#[inline(always)]
pub(crate) unsafe fn store_first(vector: Quad, bytes: u32, address: u64) {
    // SAFETY: passed on to the caller.
    unsafe {
        if bytes == 16 {
            vector.store(address);
        } else if bytes == 8 {
            (u64::from(vector.1) << 32 | u64::from(vector.0)).store(address);
        } else if bytes == 4 {
            vector.0.store(address);
        } else if bytes == 2 {
            Half(vector.0).store(address);
        } else {
            Byte(vector.0).store(address);
        }
    }
}

/// The sum of `value` over the lower threads of the block.
///
/// # Safety
///
/// Every thread of the block must make this same call, with a barrier since `shared`, which has
/// [`SCAN_SHARED_BYTES`], was last read.
#[inline(always)]
pub(crate) unsafe fn exclusive_sum(value: u64, shared: Shared<u64>) -> u64 {
    let (warp, lane) = (arch::thread_id() / WARP, arch::thread_id() % WARP);
    let mut sum = value;
    // SAFETY: every thread is here, and each warp writes its own word before the barrier.
    unsafe {
        unrolled!(round in WARP.ilog2() => {
            let from = lane.wrapping_sub(1 << round);
            let low = arch::shuffle(sum as u32, from);
            let high = arch::shuffle((sum >> 32) as u32, from);
            sum += if from < WARP { u64::from(high) << 32 | u64::from(low) } else { 0 };
        });
        if lane == WARP - 1 {
            shared.set(warp, sum);
        }
        arch::barrier();
        unrolled!(lower in WARPS - 1 => {
            let total = shared.get(lower as u32);
            sum += if (lower as u32) < warp { total } else { 0 };
        });
    }
    sum - value
}

/// Whether this is the lowest thread of the block that passes `true`. It bisects with barriers,
/// which is slow but needs no shared memory.
///
/// # Safety
///
/// Every thread of the block must make this same call.
#[inline(always)]
pub(crate) unsafe fn is_first_to(vote: bool) -> bool {
    let thread = arch::thread_id();
    let (mut first, mut step) = (0, BLOCK_THREADS / 2);
    while step > 0 {
        // SAFETY: every thread is here, and takes the same steps.
        if !unsafe { arch::barrier_or(vote && thread < first + step) } {
            first += step;
        }
        step /= 2;
    }
    vote && thread == first
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn divisor_is_exact_around_multiples_and_at_the_limit() {
        const LIMIT: u64 = (1 << 63) - 1;
        let near_powers = (1..63).flat_map(|bit| [(1 << bit) - 1, 1 << bit, (1 << bit) + 1]);
        for value in near_powers.chain([7, 641, 1_000_003, LIMIT]) {
            let last = LIMIT / value * value;
            for dividend in [0, 1, value - 1, value, last - 1, last, LIMIT] {
                let expected = (dividend / value, dividend % value);
                assert_eq!(Divisor::new(value).div_rem(dividend), expected, "{dividend} / {value}");
            }
        }
    }

    #[test]
    fn small_divisor_is_exact_on_both_sides_of_every_multiple() {
        for value in 1..=SmallDivisor::MAX {
            let divisor = SmallDivisor::saturating(value.into());
            for multiple in (value..2 * SmallDivisor::MAX).step_by(value as usize) {
                assert_eq!(divisor.quotient(multiple - 1), multiple / value - 1);
                assert_eq!(divisor.quotient(multiple), multiple / value);
            }
        }
    }
}
