//! Lists of offsets, which part a range into consecutive groups.

use gatherix_kernels::params::ListName;

use crate::error::{Result, ensure};
use crate::tensor::{Indices, Plan};

/// A one-dimensional list of at least one entry. Its values have yet to be checked.
#[derive(Clone, Copy, Hash)]
pub struct Offsets<'a> {
    pub(crate) list: Indices<'a>,
    pub(crate) name: ListName,
    /// The most that an entry may be.
    pub(crate) most: usize,
    /// Whether the entries must run from 0 to `most`.
    pub(crate) must_cover: bool,
}

impl<'a> Offsets<'a> {
    /// Offsets with no upper limit.
    pub(crate) fn new(list: Indices<'a>, name: ListName) -> Result<Self> {
        let (text, list) = (name.text(), list.named(name.text()));
        let len = list.checked_len()?;
        ensure!(list.plan().is_none(), Argument, "a plan cannot stand for {text}");
        ensure!(len > 0, Shape, "{text} is empty, but has one entry more than there are groups");
        Plan::check_count(len - 1, "groups")?;
        Ok(Self { list, name, most: i64::MAX as usize, must_cover: false })
    }

    /// The offsets of groups among `edges`.
    pub fn among(list: Indices<'a>, edges: usize) -> Result<Self> {
        Plan::check_count(edges, "entries")?;
        Ok(Self { most: edges, ..Self::new(list, ListName::OFFSETS)? })
    }

    pub(crate) fn groups(&self) -> usize {
        self.list.len() - 1
    }
}
