//! The rayon path: plain code, which shares no loops with the kernels and is their reference.

mod arithmetic;
mod attention;
mod direct;
mod fold;
mod gather;
mod graph;
mod locate;
mod lookup;
mod narrow;
mod optimizer;
mod padding;
mod parallel;
mod plain;
mod plan;
mod prefetch;
mod reduce;
mod scaled_gather;
mod scaled_product;
mod sddmm;
mod simd;
mod softmax;
mod spmm;
mod status;
mod strip;
mod tables;
mod transposed;

pub(crate) use attention::attend;
pub(crate) use gather::gather;
pub(crate) use graph::{check_edges, gcn_weights, route, schedule};
pub(crate) use locate::locate;
pub(crate) use optimizer::train;
pub(crate) use padding::{bin_rows, pad_rows};
#[cfg(feature = "unstable-binding")]
pub use parallel::with_threads;
pub(crate) use plan::{build_plan, expand, scan, unique};
pub(crate) use reduce::{fill, reduce, spmm};
pub(crate) use scaled_gather::scaled_gather;
pub(crate) use sddmm::sddmm;
pub(crate) use softmax::normalize;
pub(crate) use status::plan_error;
pub(crate) use tables::{bag_dots, pool};
