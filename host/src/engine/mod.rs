//! Problems as operators describe them, checked and sent to the CPU or the GPU.

mod call;
mod gather;
mod walk;

pub use call::Bounds;

pub(crate) use call::{Call, Operator};
pub(crate) use gather::{GATHER_WORKSPACE_BYTES, Gather};
pub(crate) use walk::{Axis, Walk};
