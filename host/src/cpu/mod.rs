//! The rayon path: plain code, which shares no loops with the kernels and is their reference.

mod gather;
mod lookup;
mod parallel;

pub(crate) use gather::gather;
pub(crate) use parallel::note_process;
