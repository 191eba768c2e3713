//! The gather primitive. All but [`scaled`] move rows as bytes, whatever their type.
//!
//! | Kernel | Serves |
//! |---|---|
//! | [`rows`] | any shape and strides, directly or through `col` |
//! | [`bands`] | wide rows that are wanted again and again, from a table larger than the cache |
//! | [`cat`] | many tables in one launch |
//! | [`scalars`] | rows of a few vectors, where looking up costs more than moving |
//! | [`slabs`] | single vectors along a last dimension that fits in shared memory |
//! | [`small`] | a selection of rows that does not fill the GPU |
//! | [`fetch`] | a table in host memory, in the order of a plan |
//! | [`scaled`] | rows that are transformed and scaled on the way |
//! | [`check`] | an index whose rows are empty |
//!
//! Each kernel is unsafe in the same way: its parameters must describe memory that is valid for the
//! whole launch and aligned to its vectors, and the launch must have the blocks that they imply.

mod bands;
mod cat;
mod check;
mod fetch;
mod origin;
mod rows;
mod scalars;
mod scaled;
mod slabs;
mod small;
mod tile;

pub(crate) use bands::{BANDS_SHARED_BYTES, bands};
pub(crate) use cat::cat;
pub(crate) use check::check;
pub(crate) use fetch::fetch;
pub(crate) use rows::rows;
pub(crate) use scalars::scalars;
pub(crate) use scaled::scaled;
pub(crate) use slabs::{SLAB_SHARED_BYTES, slabs};
pub(crate) use small::small;
pub(crate) use tile::TILE_SHARED_BYTES;
