//! Builds an index plan: a checked, stable radix sort of (key, position) pairs, low digits first.
//!
//! | Kernel | Job |
//! |---|---|
//! | [`count`] | reads the index once: checks it, stores its keys, and counts every pass's digits |
//! | [`pass`] | sorts by one digit in one sweep, as Onesweep does (Adinets and Merrill, 2022) |
//! | [`block`] | all of that in one block, for a short index |
//! | [`runs`] | the same for each run of an index that stays within a few rows |
//! | [`expand`] | the plan of a list of offsets, with no sort |
//! | [`check_edges`], [`route`] | the two lists of keys of a graph's edges |
//! | [`schedule`] | the neighbours and the leaves of those edges, once they are sorted |
//! | [`gcn_weights`] | a weight for each of them, from the degrees of its ends |
//!
//! Each kernel is unsafe in the same way: its parameters must describe memory that is valid for the
//! whole launch, and it must be launched with the host's launch configuration.

mod block;
mod count;
mod edges;
mod expand;
mod input;
mod look_back;
mod pairs;
mod pass;
mod rank;
mod readers;
mod schedule;

pub(crate) use block::{block, runs};
pub(crate) use count::{COUNT_SHARED_BYTES, count};
pub(crate) use edges::{check_edges, gcn_weights, route};
pub(crate) use expand::{EXPAND_SHARED_BYTES, expand, for_each_entry};
pub(crate) use pairs::Pair;
pub(crate) use pass::pass;
pub(crate) use rank::sort_shared_bytes;
pub(crate) use readers::{
    UNIQUE_SHARED_BYTES, group_sizes, leaders, repeat_error, unique_count, unique_fill, winners,
};
pub(crate) use schedule::{Batch, ListedLeaf, SCHEDULE_SHARED_BYTES, schedule};
