//! The rayon path: plain code, which shares no loops with the kernels and is their reference.

mod gather;
mod lookup;
mod padding;
mod parallel;
mod plan;
mod reduce;

pub(crate) use gather::gather;
pub(crate) use padding::{bin_rows, pad_rows};
pub(crate) use parallel::note_process;
pub(crate) use plan::{build_plan, unique, winners};
pub(crate) use reduce::{reduce, weigh};
