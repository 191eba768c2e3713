//! The operands of the kernels that compute, and the transform of an edge's row.
//!
//! A *column* is a place within a row, counted through all dimensions but the indexed one.

use bytemuck::{Pod, Zeroable};

use super::{Divisor, MAX_AXES};

/// A byte offset or stride in each of the operands.
///
/// `aux` is an `arg` of `i64`, a softmax's normalizers, or scaled products of two `u64`: the
/// mantissa, and then the exponent with the numbers of zeros, infinities and NaNs. `weights` has a
/// row for each edge.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Strides {
    pub source: i64,
    pub target: i64,
    pub scale: i64,
    pub aux: i64,
    pub weights: i64,
}

impl Strides {
    /// `count` of these strides.
    #[inline]
    pub fn times(self, count: usize) -> Self {
        Self::default().advanced(count as u64, self)
    }

    /// These offsets, after `count` steps of `by`.
    #[inline(always)]
    pub fn advanced(self, count: u64, by: Self) -> Self {
        let step = |from: i64, by: i64| from.wrapping_add(by.wrapping_mul(count as i64));
        Self {
            source: step(self.source, by.source),
            target: step(self.target, by.target),
            scale: step(self.scale, by.scale),
            aux: step(self.aux, by.aux),
            weights: step(self.weights, by.weights),
        }
    }
}

/// One dimension of the columns.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ColumnAxis {
    /// Its length.
    pub extent: Divisor,
    /// A step along it.
    pub strides: Strides,
}

/// Where the operands' rows and columns are.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Operands {
    /// Each one's first element. That of an absent one is 0.
    pub start: Strides,
    /// From one row to the next. The scale moves with the rows that the index names.
    pub row_strides: Strides,
    /// A step along the outermost axis of the columns.
    pub outer_strides: Strides,
    /// The number of columns, in the kernel's vectors.
    pub vectors: Divisor,
    /// From one element of a vector to the next, in the scale.
    pub scale_stride: i64,
    /// Likewise in `aux`.
    pub aux_stride: i64,
    /// Likewise in the weights.
    pub weight_stride: i64,
    /// The bits of the last factor, in the accumulator's type.
    pub alpha: u64,
    /// 1 to combine with what the target holds, 0 to overwrite it.
    pub accumulate: u32,
    /// How many of `inner_axes` are in use.
    pub inner_rank: u32,
    /// The other axes of the columns, innermost first.
    pub inner_axes: [ColumnAxis; MAX_AXES - 1],
}

/// What becomes of an edge's source row before it is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct TransformKind(u64);

impl TransformKind {
    /// Nothing.
    pub const NONE: Self = Self(0);
    /// It is multiplied by the edge's element of the list.
    pub const WEIGHT: Self = Self(1);
    /// It is divided by the row's `u32` in the list.
    pub const DIVIDE_BY_COUNT: Self = Self(2);
    /// An element becomes zero unless its `arg` in `aux` is this edge.
    pub const MASK_BY_ARG: Self = Self(3);
    /// It is multiplied by the row's product in `aux`, without the edge's own factor, which is the
    /// scale. Only `gather_scaled` does this, one element at a time.
    pub const OTHER_FACTORS: Self = Self(4);
    /// Each element is multiplied by its own in the edge's row of the weights.
    pub const COLUMN_WEIGHTS: Self = Self(5);
}

/// A [`TransformKind`] with its list.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct EdgeTransform {
    /// Which transform it is.
    pub kind: TransformKind,
    /// The list's first element.
    pub list: u64,
    /// From one element to the next.
    pub stride: i64,
    /// 1 if the weights are accumulators, 0 if they are like the rows.
    pub has_wide_weights: u64,
}

/// Lets kernels index the axes of the `operands` of these parameters.
macro_rules! have_operands {
    ($($params:ty),+) => {$(
        impl $crate::params::List<$crate::params::ColumnAxis> for $params {
            const OFFSET: usize = core::mem::offset_of!(Self, operands.inner_axes);
        }
    )+};
}
pub(super) use have_operands;
