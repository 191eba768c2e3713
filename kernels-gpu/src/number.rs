//! Element types, and the accumulators that they are summed in.

use bytemuck::Zeroable;

use crate::arch::{self, Accumulator, F32, F64, Half, I32, I64, Word};
use crate::math::Real;
use crate::rounding::{BF16_DROPS, F16_DROPS};
use crate::scaled_product::ScaledProduct;

/// An element type of a reduction.
pub(crate) trait Number {
    /// One element in memory.
    type Word: Word;
    /// The accumulator.
    type Sum: Sum;
    /// The bits of the accumulator's fraction that it lacks.
    const DROPS: u32 = 0;

    /// From an element in the low bits.
    fn widen(bits: u64) -> Self::Sum;
    /// Rounds to nearest, ties to even, into the low bits.
    fn narrow(sum: Self::Sum) -> u64;

    /// Element `at` of `vector`.
    #[inline(always)]
    fn unpack<W: Word>(vector: W, at: usize) -> Self::Sum {
        let bit = at as u32 * 8 * Self::Word::BYTES;
        Self::widen(halves(vector)[bit as usize / 64] >> (bit % 64))
    }

    /// The same element, as it is stored.
    #[inline(always)]
    fn element<W: Word>(vector: W, at: usize) -> Self::Word {
        let bit = at as u32 * 8 * Self::Word::BYTES;
        // SAFETY: no element is wider than 8 bytes, and any bits are a valid word.
        unsafe { core::mem::transmute_copy(&(halves(vector)[bit as usize / 64] >> (bit % 64))) }
    }

    /// The elements of `vector`, and then unused ones.
    #[inline(always)]
    fn unpack_all<W: Word>(vector: W) -> [Self::Sum; 8] {
        let mut values = [Self::Sum::ZERO; 8];
        crate::unroll::unrolled!(at in W::BYTES / Self::Word::BYTES => {
            values[at] = Self::unpack(vector, at);
        });
        values
    }

    /// The vector whose element `at` is `element(at)`.
    #[inline(always)]
    fn pack<W: Word>(element: impl Fn(usize) -> Self::Sum) -> W {
        let mut halves = [0u64; 2];
        crate::unroll::unrolled!(at in W::BYTES / Self::Word::BYTES => {
            let bit = at as u32 * 8 * Self::Word::BYTES;
            halves[bit as usize / 64] |= Self::narrow(element(at)) << (bit % 64);
        });
        // SAFETY: no word is wider than 16 bytes, and any bits are a valid word.
        unsafe { core::mem::transmute_copy(&halves) }
    }

    /// # Safety
    ///
    /// An element that nothing writes during the launch must be at `address`.
    #[inline(always)]
    unsafe fn read(address: u64) -> Self::Sum {
        // SAFETY: passed on to the caller.
        Self::unpack(unsafe { Self::Word::load(address) }, 0)
    }
}

#[inline(always)]
fn halves<W: Word>(vector: W) -> [u64; 2] {
    let mut halves = <[u64; 2]>::zeroed();
    // SAFETY: no word is wider than 16 bytes, or more strictly aligned than a `u64`.
    unsafe { (&raw mut halves).cast::<W>().write(vector) };
    halves
}

/// An accumulator, which is an element type too.
pub(crate) trait Sum: Accumulator + Number<Sum = Self> {
    /// Adding it changes no bit of any number.
    const IDENTITY: Self;
    const ZERO: Self;
    const ONE: Self;
    /// No number is below it.
    const LOWEST: Self;
    /// The bits whose inversion reverses the order of the numbers.
    const REVERSING: u64;
    /// Gradients are taken only of these.
    const IS_FLOAT: bool;

    /// Whether this is the greater, where NaN is greater than any number and zeros are equal.
    fn beats(self, other: Self) -> bool;
    /// The quotient by a `count` above 0; only for a float.
    fn over(self, count: u32) -> Self;
    /// The product of `self` and all factors of `product` but `own`; only for a float.
    fn times_others(self, product: Tagged<Self>, own: Self) -> Self;

    /// That of thread `from % 32` of the warp.
    ///
    /// # Safety
    ///
    /// All threads of the warp must make this same call.
    #[inline(always)]
    unsafe fn shuffled(self, from: u32) -> Self {
        // SAFETY: passed on to the caller.
        let half =
            |shift: u32| unsafe { arch::shuffle((Self::narrow(self) >> shift) as u32, from) };
        let high = if Self::Word::BYTES == 8 { half(32) } else { 0 };
        Self::widen(u64::from(high) << 32 | u64::from(half(0)))
    }
}

/// Combines the elements of a vector `W` of `T` in adjacent pairs, level by level.
#[inline(always)]
pub(crate) fn pairwise<T: Number, W: Word>(mut sums: [T::Sum; 8]) -> T::Sum {
    crate::unroll::unrolled!(level in (W::BYTES / T::Word::BYTES).ilog2() => {
        crate::unroll::unrolled!(at in 4 => {
            if at < 4 >> level {
                sums[at] = sums[2 * at].plus(sums[2 * at + 1]);
            }
        });
    });
    sums[0]
}

/// Combines the values of each aligned `1 << bits` threads likewise, and gives all of them the sum.
///
/// # Safety
///
/// All threads of the warp must make this same call, for at most a warp of them.
#[inline(always)]
pub(crate) unsafe fn subgroup_sum<S: Sum>(mut sum: S, bits: u32) -> S {
    crate::unroll::unrolled!(round in crate::params::WARP.ilog2() => {
        if (round as u32) < bits {
            // SAFETY: passed on to the caller.
            sum = sum.plus(unsafe { sum.shuffled(arch::thread_id() ^ 1 << round) });
        }
    });
    sum
}

/// An accumulator, and a word that says more of it.
#[derive(Clone, Copy)]
pub(crate) struct Tagged<S> {
    pub(crate) value: S,
    pub(crate) tag: u32,
}

/// An accumulator in one of IEEE 754's binary formats.
pub(crate) trait Float: Sum + Real {
    const FRACTION_BITS: u32;
    const BIAS: i32;

    fn sqrt(self) -> Self;

    #[inline(always)]
    fn fraction(self) -> u64 {
        Self::narrow(self) & ((1 << Self::FRACTION_BITS) - 1)
    }

    #[inline(always)]
    fn exponent_field(self) -> i32 {
        (Self::narrow(self) >> Self::FRACTION_BITS) as i32 & (2 * Self::BIAS + 1)
    }

    /// Of a normal number.
    #[inline(always)]
    fn exponent(self) -> i32 {
        self.exponent_field() - Self::BIAS
    }

    /// The same sign and fraction, with an exponent of 0.
    #[inline(always)]
    fn mantissa(self) -> Self {
        Self::widen(
            Self::narrow(self) & Self::REVERSING | Self::narrow(Self::ONE) | self.fraction(),
        )
    }

    /// For the exponent of a normal number; one more than the greatest gives infinity.
    #[inline(always)]
    fn power_of_two(exponent: i32) -> Self {
        Self::widen(((exponent + Self::BIAS) as u64) << Self::FRACTION_BITS)
    }
}

macro_rules! accumulators {
    ($($type:ident($word:ty)),+) => {$(
        impl Number for $type {
            type Word = $word;
            type Sum = Self;

            #[inline(always)]
            fn widen(bits: u64) -> Self {
                Self(bits as $word)
            }

            #[inline(always)]
            fn narrow(sum: Self) -> u64 {
                sum.0.into()
            }
        }
    )+};
}

accumulators!(F32(u32), F64(u64), I32(u32), I64(u64));

macro_rules! floats {
    ($($type:ident($float:ident), $subtract:path, $divide:path, $sqrt:path;)+) => {$(
        impl Sum for $type {
            const IDENTITY: Self = Self($float::to_bits(-0.0));
            const ZERO: Self = Self(0);
            const ONE: Self = Self($float::to_bits(1.0));
            const LOWEST: Self = Self($float::NEG_INFINITY.to_bits());
            const REVERSING: u64 = Self::IDENTITY.0 as u64;
            const IS_FLOAT: bool = true;

            #[inline(always)]
            fn beats(self, other: Self) -> bool {
                let (own, other) = ($float::from_bits(self.0), $float::from_bits(other.0));
                (own > other) | (own.is_nan() & !other.is_nan())
            }

            #[inline(always)]
            fn over(self, count: u32) -> Self {
                self.div(Self((count as $float).to_bits()))
            }

            #[inline(always)]
            fn times_others(self, product: Tagged<Self>, own: Self) -> Self {
                ScaledProduct::unpack(product).without(own).times(self)
            }
        }

        impl Float for $type {
            const FRACTION_BITS: u32 = $float::MANTISSA_DIGITS - 1;
            const BIAS: i32 = $float::MAX_EXP - 1;

            #[inline(always)]
            fn sqrt(self) -> Self { Self($sqrt(self.0)) }
        }

        impl Real for $type {
            const IS_DOUBLE: bool = <$float as Real>::IS_DOUBLE;

            #[inline(always)]
            fn of(value: f64) -> Self { Self((value as $float).to_bits()) }
            #[inline(always)]
            fn with_bits(bits: u64) -> Self { Self::widen(bits) }
            #[inline(always)]
            fn bits(self) -> u64 { self.0.into() }
            #[inline(always)]
            fn add(self, other: Self) -> Self { self.plus(other) }
            #[inline(always)]
            fn sub(self, other: Self) -> Self { Self($subtract(self.0, other.0)) }
            #[inline(always)]
            fn mul(self, other: Self) -> Self { self.times(other) }
            #[inline(always)]
            fn div(self, other: Self) -> Self { Self($divide(self.0, other.0)) }
            #[inline(always)]
            fn is_below(self, other: Self) -> bool {
                $float::from_bits(self.0) < $float::from_bits(other.0)
            }
        }
    )+};
}

floats! {
    F32(f32), arch::subtract_f32, arch::divide_f32, arch::sqrt_f32;
    F64(f64), arch::subtract_f64, arch::divide_f64, arch::sqrt_f64;
}

macro_rules! integers {
    ($($type:ident($signed:ident, $word:ident);)+) => {$(
        impl Sum for $type {
            const IDENTITY: Self = Self(0);
            const ZERO: Self = Self(0);
            const ONE: Self = Self(1);
            const LOWEST: Self = Self($signed::MIN as $word);
            const REVERSING: u64 = u64::MAX;
            const IS_FLOAT: bool = false;

            #[inline(always)]
            fn beats(self, other: Self) -> bool {
                self.0 as $signed > other.0 as $signed
            }

            #[inline(always)]
            fn over(self, _: u32) -> Self {
                self
            }

            #[inline(always)]
            fn times_others(self, _: Tagged<Self>, _: Self) -> Self {
                self
            }
        }
    )+};
}

integers! {
    I32(i32, u32);
    I64(i64, u64);
}

pub(crate) struct F16;

impl Number for F16 {
    type Word = Half;
    type Sum = F32;
    const DROPS: u32 = F16_DROPS;

    #[inline(always)]
    fn widen(bits: u64) -> F32 {
        F32(arch::f16_to_f32(bits as u16))
    }

    #[inline(always)]
    fn narrow(sum: F32) -> u64 {
        arch::f32_to_f16(sum.0).into()
    }
}

pub(crate) struct BF16;

impl Number for BF16 {
    type Word = Half;
    type Sum = F32;
    const DROPS: u32 = BF16_DROPS;

    #[inline(always)]
    fn widen(bits: u64) -> F32 {
        F32((bits as u32) << 16)
    }

    /// In integers, because Turing has no instruction for it.
    #[inline(always)]
    fn narrow(F32(bits): F32) -> u64 {
        let is_nan = bits & 0x7FFF_FFFF > 0x7F80_0000;
        let rounded = bits.wrapping_add(0x7FFF + (bits >> 16 & 1)) >> 16;
        if is_nan { 0x7FFF } else { rounded.into() }
    }
}
