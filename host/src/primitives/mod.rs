//! Gather, reduce, sddmm, sort and scan, of which every operator is composed.
//!
//! A primitive checks its shapes, tells the recorder what it reads and writes, brings its edges
//! into a form that the devices take, and hands them over. All are safe to call with any arguments.

mod attention;
mod fetch;
mod fill;
mod gather;
mod graph;
mod locate;
mod operation;
mod padding;
mod reduce;
mod scaled_gather;
mod sddmm;
mod softmax;
mod sort;
mod staging;
mod tables;
mod transform;
mod unique;

pub use operation::Operation;
#[cfg(feature = "unstable-binding")]
pub use operation::Sequence;

pub(crate) use fetch::Fetch;
pub(crate) use operation::placeholder;
pub(crate) use unique::unique;
