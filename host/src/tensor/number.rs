//! The element types that can be summed.

use std::convert::identity;
use std::ops::{Add, Mul};

use half::{bf16, f16};

use super::Element;

/// A type that reductions take: `f16`, `bf16`, `f32`, `f64`, `i32` or `i64`. Integers wrap.
pub trait Number: Element + Sealed {
    /// The type in which sums and products are rounded: `f32` for the 16-bit types, else `Self`.
    type Accumulator: Number<Accumulator = Self::Accumulator>;
}

/// Which [`Number`] a type is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NumberKind {
    F16,
    BF16,
    F32,
    F64,
    I32,
    I64,
}

impl NumberKind {
    pub(crate) fn accumulator_bytes(self) -> usize {
        if matches!(self, Self::F64 | Self::I64) { 8 } else { 4 }
    }
}

/// Public, but not exported, so that no other crate can implement [`Number`].
pub trait Sealed: Sized {
    const KIND: NumberKind;
    const ONE: Self;
}

/// The arithmetic of the CPU path. Rust never fuses or reorders it.
pub(crate) trait Arithmetic: Element {
    type Sum: Element;
    /// Adding it changes no bit of any number.
    const NOTHING: Self::Sum;

    fn widen(self) -> Self::Sum;
    fn narrow(sum: Self::Sum) -> Self;
    fn plus(a: Self::Sum, b: Self::Sum) -> Self::Sum;
    fn times(a: Self::Sum, b: Self::Sum) -> Self::Sum;
}

macro_rules! numbers {
    ($(
        $type:ty: $kind:ident, $one:expr,
        $sum:ty, $nothing:expr, $narrow:expr, $plus:expr, $times:expr;
    )+) => {$(
        impl Number for $type {
            type Accumulator = $sum;
        }

        impl Sealed for $type {
            const KIND: NumberKind = NumberKind::$kind;
            const ONE: Self = $one;
        }

        impl Arithmetic for $type {
            type Sum = $sum;
            const NOTHING: $sum = $nothing;

            #[inline(always)]
            fn widen(self) -> $sum {
                self.into()
            }

            #[inline(always)]
            fn narrow(sum: $sum) -> Self {
                $narrow(sum)
            }

            #[inline(always)]
            fn plus(a: $sum, b: $sum) -> $sum {
                $plus(a, b)
            }

            #[inline(always)]
            fn times(a: $sum, b: $sum) -> $sum {
                $times(a, b)
            }
        }
    )+};
}

numbers! {
    f16: F16, f16::ONE, f32, -0.0, f16::from_f32, f32::add, f32::mul;
    bf16: BF16, bf16::ONE, f32, -0.0, bf16::from_f32, f32::add, f32::mul;
    f32: F32, 1.0, f32, -0.0, identity, f32::add, f32::mul;
    f64: F64, 1.0, f64, -0.0, identity, f64::add, f64::mul;
    i32: I32, 1, i32, 0, identity, i32::wrapping_add, i32::wrapping_mul;
    i64: I64, 1, i64, 0, identity, i64::wrapping_add, i64::wrapping_mul;
}
