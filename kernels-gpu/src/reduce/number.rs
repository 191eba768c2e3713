//! Element types, and the accumulators that they are summed in.

use bytemuck::Zeroable;

use crate::arch::{self, Accumulator, F32, F64, Half, I32, I64, Word};

/// An element type of a reduction.
pub(crate) trait Number {
    /// One element in memory.
    type Word: Word;
    /// The accumulator.
    type Sum: Sum;

    /// From an element in the low bits.
    fn widen(bits: u64) -> Self::Sum;
    /// Rounds to nearest, ties to even, into the low bits.
    fn narrow(sum: Self::Sum) -> u64;

    /// Element `at` of `lane`.
    #[inline(always)]
    fn unpack<W: Word>(lane: W, at: usize) -> Self::Sum {
        let bit = at as u32 * 8 * Self::Word::BYTES;
        Self::widen(halves(lane)[bit as usize / 64] >> (bit % 64))
    }

    /// The lane whose element `at` is `element(at)`.
    #[inline(always)]
    fn pack<W: Word>(element: impl Fn(usize) -> Self::Sum) -> W {
        let mut halves = [0u64; 2];
        crate::block::unrolled!(at in W::BYTES / Self::Word::BYTES => {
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
fn halves<W: Word>(lane: W) -> [u64; 2] {
    let mut halves = <[u64; 2]>::zeroed();
    // SAFETY: no word is wider than 16 bytes, or more strictly aligned than a `u64`.
    unsafe { (&raw mut halves).cast::<W>().write(lane) };
    halves
}

/// An accumulator, which is an element type too.
pub(crate) trait Sum: Accumulator + Number<Sum = Self> {
    /// Adding it changes no bit of any number.
    const NOTHING: Self;
}

macro_rules! sums {
    ($($type:ident($word:ty), $nothing:expr;)+) => {$(
        impl Sum for $type {
            const NOTHING: Self = Self($nothing);
        }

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

sums! {
    F32(u32), (-0.0f32).to_bits();
    F64(u64), (-0.0f64).to_bits();
    I32(u32), 0;
    I64(u64), 0;
}

pub(crate) struct F16;

impl Number for F16 {
    type Word = Half;
    type Sum = F32;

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
