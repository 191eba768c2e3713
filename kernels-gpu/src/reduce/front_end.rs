//! Where a reduction's groups come from. The driver compiles all of a kernel on its first use, so
//! the most common ones hold only the front end that their call needs.

use crate::params::{IndexKind, ReduceParams};

pub(crate) trait FrontEnd {
    /// Whether `join` writes a group to the row of the stretch of entries in which it starts, and
    /// not to that of its key.
    const PARKS: bool = false;

    /// Whether `join` may have fewer blocks than tiles of slots.
    const MAY_LACK_BLOCKS: bool = false;

    /// Whether the groups come from offsets, and not from a plan.
    fn has_offsets(params: &ReduceParams) -> bool;
}

/// With both false, the kernel holds both front ends.
pub(crate) struct Only<const PLAN: bool, const OFFSETS: bool>;

pub(crate) type PlanOnly = Only<true, false>;
pub(crate) type OffsetsOnly = Only<false, true>;
pub(crate) type PlanOrOffsets = Only<false, false>;

impl<const PLAN: bool, const OFFSETS: bool> FrontEnd for Only<PLAN, OFFSETS> {
    const MAY_LACK_BLOCKS: bool = OFFSETS;

    #[inline(always)]
    fn has_offsets(params: &ReduceParams) -> bool {
        OFFSETS || (!PLAN && params.offsets.entries.kind != IndexKind::ABSENT)
    }
}

/// A plan, whose long groups another kernel finishes.
pub(crate) struct Parking;

impl FrontEnd for Parking {
    const PARKS: bool = true;

    #[inline(always)]
    fn has_offsets(_: &ReduceParams) -> bool {
        false
    }
}
