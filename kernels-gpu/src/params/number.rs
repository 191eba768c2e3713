//! What picks a kernel within its family: the number type, and the width of a vector.

/// An element type of a reduction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum NumberKind {
    F16,
    BF16,
    F32,
    F64,
    I32,
    I64,
}

impl NumberKind {
    /// Whether it has fractions.
    #[inline]
    pub fn is_float(self) -> bool {
        !matches!(self, Self::I32 | Self::I64)
    }

    /// The size of an element.
    #[inline]
    pub const fn bytes(self) -> usize {
        match self {
            Self::F16 | Self::BF16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::F64 | Self::I64 => 8,
        }
    }

    /// The type in which it is summed.
    #[inline]
    pub fn accumulator(self) -> Self {
        if self.bytes() == 2 { Self::F32 } else { self }
    }

    /// The bits of the accumulator of floats that is nearest to `value`.
    #[inline]
    pub fn accumulator_bits(self, value: f64) -> u64 {
        if self == Self::F64 { value.to_bits() } else { (value as f32).to_bits().into() }
    }

    /// The bits of the number whose addition changes nothing, which for a float is -0.
    #[inline]
    pub fn sum_identity(self) -> u64 {
        u64::from(self.is_float()) << (8 * self.bytes() - 1)
    }

    /// The bits of the number 1.
    #[inline]
    pub fn one(self) -> u64 {
        match self {
            Self::F16 => 0x3C00,
            Self::BF16 => 0x3F80,
            Self::F32 => 1f32.to_bits().into(),
            Self::F64 => 1f64.to_bits(),
            Self::I32 | Self::I64 => 1,
        }
    }
}

/// The bytes of a *vector*, which is what one load moves: 1, 2, 4, 8 or 16.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Width(u32);

impl Width {
    /// 16 bytes.
    pub const WIDEST: Self = Self(16);

    /// The widest that divides every one of `quantities`.
    pub fn dividing(quantities: impl IntoIterator<Item = u64>) -> Self {
        let bits = quantities.into_iter().fold(Self::WIDEST.0.into(), |bits: u64, it| bits | it);
        Self(1 << bits.trailing_zeros())
    }

    /// The width as a number.
    #[inline]
    pub fn bytes(self) -> u32 {
        self.0
    }

    /// The vectors in `bytes`.
    #[inline]
    pub fn count_in(self, bytes: usize) -> u64 {
        bytes as u64 >> self.0.trailing_zeros()
    }
}
