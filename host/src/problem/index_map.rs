//! From an edge to a row, through an index or its plan.

use crate::error::{Error, Result, ensure};
use crate::runtime::{Name, RawView};
use crate::tensor::{Bounds, Indices, Plan};

/// `index[edge]`, or `col[index[edge]]`, as one of `rows`. Both lists are one-dimensional.
#[derive(Clone, Copy, Hash)]
pub struct IndexMap<'a> {
    pub(crate) index: Indices<'a>,
    pub(crate) col: Option<Indices<'a>>,
    pub(crate) rows: usize,
    /// A plan's own, if there is one.
    pub(crate) bounds: Bounds,
}

impl<'a> IndexMap<'a> {
    pub fn new(index: Indices<'a>, rows: usize, bounds: Bounds) -> Result<Self> {
        index.checked_len()?;
        match index.plan() {
            Some(plan) if plan.size == rows => Ok(Self::of_plan(*plan)),
            Some(plan) => Err(Error::plan_of_other_size(plan.size as u64, rows as u64)),
            None => Ok(Self { index, col: None, rows, bounds }),
        }
    }

    /// The map in which `index` chooses from `col`, and -1 is padding.
    pub fn padded(
        index: Indices<'a>,
        col: Indices<'a>,
        rows: usize,
        bounds: Bounds,
    ) -> Result<Self> {
        let col = col.named("col");
        col.checked_len()?;
        ensure!(
            index.plan().or(col.plan()).is_none(),
            Argument,
            "a plan cannot stand for col, or for an index with padding"
        );
        Ok(Self { col: Some(col), ..Self::new(index, rows, bounds)? })
    }

    pub(crate) fn of_plan(plan: Plan<'a>) -> Self {
        Self { index: Indices::planned(plan), col: None, rows: plan.size, bounds: plan.bounds }
    }

    /// The plan that is to be built of this map, in `memory`.
    pub(crate) fn plan_in<'m>(&self, memory: RawView<'m>) -> Plan<'m> {
        let memory = RawView { name: Name(memory.name.0, self.index.memory().name.1), ..memory };
        Plan::new(memory, self.len(), self.rows, self.bounds)
    }

    pub(crate) fn len(&self) -> usize {
        self.index.len()
    }

    pub(crate) fn plan(&self) -> Option<&Plan<'a>> {
        self.index.plan()
    }

    /// The number of things that the index chooses from.
    pub(crate) fn index_range(&self) -> usize {
        self.col.as_ref().map_or(self.rows, Indices::len)
    }

    /// The policy under which the entries are read. A plan's keys have been through its own
    /// already, and are out of range only where they are skipped or bad.
    pub(crate) fn lookup_bounds(&self) -> Bounds {
        if self.plan().is_some() && self.bounds != Bounds::Fill {
            Bounds::Error
        } else {
            self.bounds
        }
    }

    /// Whether a good entry can have no row.
    pub(crate) fn can_skip(&self) -> bool {
        self.col.is_some() || self.bounds == Bounds::Fill
    }

    pub(crate) fn memory(&self) -> impl Iterator<Item = &RawView<'a>> {
        [&self.index].into_iter().chain(&self.col).map(Indices::memory)
    }

    /// Refuses what 32-bit keys and positions cannot hold.
    pub(crate) fn check_sortable(&self) -> Result<()> {
        Plan::check_count(self.len(), "entries")?;
        Plan::check_count(self.rows, "rows")
    }
}
