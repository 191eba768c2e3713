//! The operators. Each validates its arguments, describes its problem to an engine, and stops.

mod index_select;
mod index_select_cat;
mod options;
mod padded_index_select;
mod select;
mod sparse_gather;

pub use index_select::*;
pub use index_select_cat::*;
pub use options::GatherOptions;
pub use padded_index_select::*;
pub use sparse_gather::*;
