//! Many tables in one call. Their sums are [`crate::reduce::tables`]; this has the steps around
//! those.
//!
//! | Kernel | Job |
//! |---|---|
//! | [`upload`] | writes the list of tables |
//! | [`list_bags`] | checks a lookup, and gives each entry a key and a source |
//! | [`clear_bags`] | writes the result of an empty bag, or of a bad lookup |
//! | [`fetch_bags`] | brings each distinct row across the bus once |
//! | [`bag_dots`] | the gradient of the weights |
//! | [`begin_step`] | counts an optimizer's step, and works out its rate |
//!
//! Each kernel is unsafe in the same way: its parameters must describe memory that is valid for the
//! whole launch, and it must be launched with the host's launch configuration.

mod entries;
mod list;
mod rows;
mod update;

pub(crate) use entries::{FETCH_SHARED_BYTES, bag_dots, fetch_bags};
pub(crate) use list::{clear_bags, list_bags, upload};
pub(crate) use rows::{Table, Vector};
pub(crate) use update::{Step, begin_step};
