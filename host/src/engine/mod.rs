//! Problems as operators describe them, checked and sent to the CPU or the GPU.

mod call;
mod columns;
mod copy;
mod fetch;
mod gather;
mod gradients;
mod groups;
mod offsets;
mod operands;
mod operator;
mod padding;
mod plan;
mod record;
mod reduce;
mod route;
mod terms;
mod walk;

pub use call::Bounds;

pub(crate) use call::Call;
pub(crate) use columns::Columns;
pub(crate) use copy::{clear, zero, zero_workspace, zeros};
pub(crate) use fetch::Fetch;
pub(crate) use gather::{GATHER_WORKSPACE_BYTES, Gather};
pub(crate) use gradients::{Dot, Weigh};
pub(crate) use groups::{Expand, Groups, Needs};
pub(crate) use offsets::Offsets;
pub(crate) use operator::Operator;
pub(crate) use padding::{BinScratch, Bins, Padding};
pub(crate) use plan::{Plan, Reading, sort_workspace};
pub(crate) use reduce::Reduce;
pub(crate) use route::Route;
pub(crate) use terms::{Combine, Factors, Hints, Share, TALLY_BYTES, Terms};
pub(crate) use walk::{Axis, Walk};
