//! Division by multiplication, prepared on the host.

use core::num::NonZero;

use bytemuck::{Pod, Zeroable};

/// A divisor for dividends below 2^63: `n / value == mul_high(2 * n, magic) >> shift`.
///
/// `magic` is `2^(63 + shift) / value` rounded up, so it errs by less than `2^shift` parts in
/// `2^(63 + shift)`, which no such dividend can raise to a whole step.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Divisor {
    pub(crate) value: u64,
    pub(crate) magic: u64,
    pub(crate) shift: u64,
}

impl Divisor {
    /// Prepares division by `value`, which must lie in `1..=2^63`.
    #[inline]
    pub fn new(value: u64) -> Self {
        debug_assert!((1..=1 << 63).contains(&value));
        let shift = u64::BITS - (value - 1).leading_zeros();
        let magic = (1u128 << (63 + shift)).div_ceil(value.into()) as u64;
        Self { value, magic, shift: shift.into() }
    }
}

/// A divisor of at most [`Self::MAX`], for dividends below twice that: one 32-bit multiplication.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct SmallDivisor {
    pub(crate) value: u32,
    pub(crate) magic: u32,
}

impl SmallDivisor {
    /// The largest divisor.
    pub const MAX: u32 = 1 << 14;

    /// Prepares division by `value`, brought into the range from 1 to [`Self::MAX`].
    #[inline(always)]
    pub fn saturating(value: u64) -> Self {
        let value = NonZero::new(value.min(Self::MAX.into()) as u32).unwrap_or(NonZero::<u32>::MIN);
        Self { value: value.get(), magic: (u32::MAX >> 1) / value + 1 }
    }
}
