//! Indices, their bounds policies, and the slot through which a bad one reaches the host.

use bytemuck::{Pod, Zeroable};

/// The type of an index's entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct IndexKind(u32);

#[allow(missing_docs)]
impl IndexKind {
    /// There is no such index.
    pub const ABSENT: Self = Self(0);
    pub const I32: Self = Self(1);
    pub const U32: Self = Self(2);
    pub const I64: Self = Self(3);
}

/// What an index outside `0..rows` means; `gatherix::Bounds` describes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Policy(u32);

#[allow(missing_docs)]
impl Policy {
    pub const ERROR: Self = Self(0);
    pub const WRAP: Self = Self(1);
    pub const CLAMP: Self = Self(2);
    pub const FILL: Self = Self(3);
}

/// A one-dimensional index, and the range that its entries should lie in.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct IndexList {
    /// The first entry.
    pub address: u64,
    /// From one entry to the next.
    pub stride: i64,
    /// The number of entries.
    pub len: u64,
    /// Entries should be below this.
    pub size: u64,
    /// The type of the entries.
    pub kind: IndexKind,
    /// What to do with the others.
    pub policy: Policy,
}

/// A one-dimensional output.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct OutList {
    /// The first element.
    pub address: u64,
    /// From one element to the next.
    pub stride: i64,
}

/// The way from a position to a table row: `index[position]`, or `col[index[position]]`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Lookup {
    /// Read first.
    pub index: IndexList,
    /// Read second, unless absent. With it, -1 in `index` is padding.
    pub col: IndexList,
}

/// Which of an operator's lists has a bad entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct ListName(pub(crate) u64);

#[allow(missing_docs)]
impl ListName {
    pub const INDEX: Self = Self(0);
    pub const OFFSETS: Self = Self(1);
    pub const ROWPTR: Self = Self(2);
    pub const BINPTR: Self = Self(3);
    /// The result `offset` of `padded_index`, whose last entry must fit the capacity.
    pub const PADDED_OFFSET: Self = Self(4);
    /// No list, but a plan that was made for `size` rows, where the call has `value`.
    pub const PLAN: Self = Self(5);
    pub const SOURCE: Self = Self(6);
    pub const TARGET: Self = Self(7);
    /// The index and the offsets of many tables. The record has the table in `col_position`.
    pub const TABLES_INDEX: Self = Self(8);
    pub const TABLES_OFFSETS: Self = Self(9);
    const ELEMENTS: u64 = 10;

    /// An index of several dimensions, which may have a `number` among others. Its record has a
    /// `PackedShape` in the place of `col_position` and `previous`.
    #[inline]
    pub fn of_elements(number: Option<usize>) -> Self {
        Self(Self::ELEMENTS + number.map_or(0, |number| 1 + number as u64))
    }

    /// What [`of_elements`](Self::of_elements) was given, if this is such a name.
    #[inline]
    pub fn as_elements(self) -> Option<Option<usize>> {
        self.0.checked_sub(Self::ELEMENTS).map(|past| (past as usize).checked_sub(1))
    }

    /// What errors call the list.
    #[inline]
    pub fn text(self) -> &'static str {
        match self {
            Self::ROWPTR => "rowptr",
            Self::BINPTR => "binptr",
            Self::SOURCE => "source",
            Self::TARGET => "target",
            Self::INDEX => "the index",
            _ => "offsets",
        }
    }
}

/// A list of at least one offset. They should not decrease, and should lie in `0..=entries.size`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct OffsetList {
    /// No policy applies to them.
    pub entries: IndexList,
    /// What an error calls the list.
    pub name: ListName,
    /// 1 if they must also start at 0 and end at `entries.size`, else 0.
    pub must_cover: u64,
}

/// Where a launch reports a bad index, and what it says of itself.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Reporter {
    /// A `u32` in device memory, 0 while the stream has no error. Whoever sets it owns `record`.
    pub claim: u64,
    /// An [`ErrorRecord`] in mapped host memory.
    pub record: u64,
    /// The host's code for the call, copied to the record.
    pub call: u64,
    /// The number, within the call, of the launch's first source, or [`Self::ONLY_SOURCE`].
    pub first_source: u64,
    /// The rows that the launch's plan must have been made for, or [`Self::ANY_ROWS`].
    pub plan_rows: u64,
}

impl Reporter {
    /// The host knows what the plan was made for.
    pub const ANY_ROWS: u64 = u64::MAX;
    /// The call does not number its sources.
    pub const ONLY_SOURCE: u64 = u64::MAX;
}

/// The first bad index that a stream met.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ErrorRecord {
    /// Set to 1, with release order, after the other fields.
    pub published: u64,
    /// [`Reporter::call`].
    pub call: u64,
    /// Which of the call's sources has the bad index.
    pub source: u64,
    /// The position in the index.
    pub position: u64,
    /// The position in `col` if the bad value stands there, else -1.
    pub col_position: i64,
    /// The bad value.
    pub value: i64,
    /// The end of the range that it missed.
    pub size: u64,
    /// The list that it stands in.
    pub list: ListName,
    /// For an offset, the one before it, or 0.
    pub previous: i64,
}

/// What a call or a plan has found out about its lists, for later launches to read.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Status {
    /// The first bad entry, unpublished if there is none. A sort sets its `size` either way.
    pub record: ErrorRecord,
    /// Where many blocks check, the first that sets this from 0 writes `record`.
    pub claim: u64,
}

/// Parameters of `check_index`, which looks entries up and moves nothing.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CheckParams {
    /// The entries, one for each thread.
    pub lookup: Lookup,
    /// Where a bad one goes.
    pub reporter: Reporter,
}
