//! What holds for a whole call: its operator, bounds policy and fill value.

use gatherix_kernels::params::ErrorRecord;

use crate::error::{BadIndex, Error};

/// What an index outside `0..n` means. Nothing is ever accessed out of range.
///
/// Where the answer is an error, a gather still writes its other rows, and zeros for the bad ones.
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
    /// A gather writes the fill value.
    Fill,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operator {
    IndexSelect,
    IndexSelectCat,
    SparseGather,
    PaddedIndexSelect,
    /// A strided transfer, whose index is our own.
    Copy,
}

impl Operator {
    const ALL: [Self; 5] = [
        Self::IndexSelect,
        Self::IndexSelectCat,
        Self::SparseGather,
        Self::PaddedIndexSelect,
        Self::Copy,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::IndexSelect => "index_select",
            Self::IndexSelectCat => "index_select_cat",
            Self::SparseGather => "sparse_gather",
            Self::PaddedIndexSelect => "padded_index_select",
            Self::Copy => "copy",
        }
    }

    /// What the operator's signature calls the table and the index of its gather number `source`.
    pub(crate) fn operand_names(self, source: usize) -> (String, String) {
        let table = match self {
            Self::IndexSelectCat => {
                return (format!("sources[{source}]"), format!("indices[{source}]"));
            }
            Self::IndexSelect | Self::Copy => "input",
            Self::SparseGather => "features",
            Self::PaddedIndexSelect => "table",
        };
        (table.into(), "index".into())
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub(crate) operator: Operator,
    pub(crate) bounds: Bounds,
    /// One element.
    pub(crate) fill: &'a [u8],
}

impl Call<'_> {
    /// A call that never fills.
    pub(crate) fn plain(operator: Operator) -> Self {
        Self { operator, bounds: Bounds::Error, fill: &[] }
    }

    /// All that an error message needs of the call, for a kernel to copy to its [`ErrorRecord`].
    pub(crate) fn code(&self) -> u64 {
        (self.operator as u64) << 1 | u64::from(self.bounds == Bounds::Wrap)
    }
}

impl Error {
    /// The error for a bad index, whichever device found it.
    pub(crate) fn from_record(record: &ErrorRecord) -> Self {
        let operator = Operator::ALL[(record.call >> 1) as usize];
        let bad = BadIndex {
            position: record.position as usize,
            value: record.value,
            size: record.size as usize,
            source: (operator == Operator::IndexSelectCat).then_some(record.source as usize),
            col_position: record.col_position.try_into().ok(),
        };
        Self::from_bad_index(bad, record.call & 1 == 1).during(operator.name())
    }
}
