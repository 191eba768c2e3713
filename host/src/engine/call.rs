//! What holds for a whole call: its operator, bounds policy and fill value.

use super::Operator;

/// What an index outside `0..n` means. Nothing is ever accessed out of range.
///
/// Where the answer is an error, a gather still writes its other rows, and zeros for the bad ones.
/// An operator that works in place leaves its target untouched, and a gather's gradient is zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Bounds {
    /// An error that names the first bad position, its value and the range.
    #[default]
    Error,
    /// `-n..0` counts from the end; anything beyond is an error.
    Wrap,
    /// The nearest row; an error if there are no rows.
    Clamp,
    /// A gather writes the fill value, and a reduction skips the entry.
    Fill,
}

#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub(crate) operator: Operator,
    pub(crate) bounds: Bounds,
    /// One element.
    pub(crate) fill: &'a [u8],
    /// The number that errors give to the first source, if the operator has several.
    pub(crate) first_source: usize,
}

impl Call<'_> {
    /// A call that never fills.
    pub(crate) fn plain(operator: Operator) -> Self {
        Self { operator, bounds: Bounds::Error, fill: &[], first_source: 0 }
    }

    /// All that an error message needs of the call, for a kernel to copy to its `ErrorRecord`.
    pub(crate) fn code(&self) -> u64 {
        (self.operator as u64) << 1 | u64::from(self.bounds == Bounds::Wrap)
    }
}
