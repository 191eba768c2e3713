//! The operators. Each validates its arguments, describes its problem to an engine, and stops.

mod forms;
mod gather_backward;
mod host_table;
mod index_add;
mod index_add_scale_backward;
mod index_copy;
mod index_plan;
mod index_select;
mod index_select_cat;
mod options;
mod padded_index;
mod padded_index_select;
mod scatter;
mod select;
mod sparse_gather;
mod sparse_scatter_add;

pub use gather_backward::*;
pub use host_table::*;
pub use index_add::*;
pub use index_add_scale_backward::*;
pub use index_copy::*;
pub use index_plan::*;
pub use index_select::*;
pub use index_select_cat::*;
pub use options::*;
pub use padded_index::*;
pub use padded_index_select::*;
pub use sparse_gather::*;
pub use sparse_scatter_add::*;
