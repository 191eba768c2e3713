//! The building and the reading of plans.

use super::index_map::IndexMap;
use super::offsets::Offsets;
use crate::tensor::Plan;

/// What is needed of a plan, beside its status.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Needs {
    Keys,
    Pairs,
    Both,
}

/// The building of a plan from offsets.
#[derive(Clone, Copy)]
pub(crate) struct Expand<'a> {
    pub(crate) offsets: Offsets<'a>,
    /// The other end of the edges. It is checked first, and an edge that it skips joins no group.
    pub(crate) other_end: Option<IndexMap<'a>>,
    pub(crate) plan: Plan<'a>,
    pub(crate) needs: Needs,
}

/// A list that can be read off a plan's pairs.
#[derive(Clone, Copy)]
pub(crate) enum Scan {
    /// An `i64` for each entry: its row if no later entry has the same, and else -1.
    Winners,
    /// A `u32` for each row that has entries: their number. Other rows' are left as they are.
    GroupSizes,
}

/// The list of [`Scan::Winners`], as a result.
#[derive(Clone, Copy, Hash)]
pub struct Winners<'a>(pub IndexMap<'a>);
