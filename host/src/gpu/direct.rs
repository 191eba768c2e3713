//! Launches the additions that a hint, or a short index, frees from the sort.

use gatherix_kernels::catalog::{ADD_ATOMIC, ADD_DISTINCT, COMMIT, Kernel};
use gatherix_kernels::params::{
    AddParams, DIRECT_ITEMS, NumberKind, Operands, SELF_CHECKED_ENTRIES, Width,
};

use super::lists::{blocks_for, lookup};
use super::operands::{finishing, operands, widest_vector};
use super::small::is_small_add;
use super::tuning;
use crate::error::Result;
use crate::problem::{Columns, IndexMap, Reduce};
use crate::recorder::Launcher;
use crate::runtime::{Layout, RawView};

impl Launcher<'_, '_> {
    /// Tells whether the call allows this, and it is likely to beat the sort.
    pub(super) fn add_directly(
        &mut self,
        reduce: &Reduce,
        map: &IndexMap,
        columns: &Columns,
        out: &RawView,
    ) -> Result<bool> {
        let is_bare = reduce.has_plain_terms() && map.plan().is_none() && map.col.is_none();
        let Some(factors) = reduce.fold.factors().filter(|_| is_bare && columns.len() > 0) else {
            return Ok(false);
        };
        let (kind, len) = (factors.kind, map.len());
        let (is_short, row_bytes) =
            (len <= SELF_CHECKED_ENTRIES, columns.len().saturating_mul(kind.accumulator().bytes()));
        let wants_atomics = reduce.hints.any_order
            && reduce.accumulates()
            && factors.change_nothing()
            && (is_short || tuning::wants_atomics(len, map.rows, row_bytes));
        let in_place = wants_atomics && kind == kind.accumulator();

        if wants_atomics && !is_short && tuning::wants_scratch_sums(len, map.rows, row_bytes) {
            self.add_through_scratch(reduce, kind, map, out)?;
        } else if in_place && is_small_add(kind, map, columns) {
            self.add_small(kind, map, columns)?;
        } else if in_place {
            self.add_checked(ADD_ATOMIC.of(kind), map, operands(columns, 1, None), columns.len())?;
        } else if reduce.hints.unique && widest_vector(columns, kind.bytes()) == Width::WIDEST {
            let per_vector = Width::WIDEST.bytes() as usize / kind.bytes();
            let operands = finishing(columns, per_vector, reduce);
            self.add_checked(ADD_DISTINCT.of(kind), map, operands, columns.len() / per_vector)?;
        } else {
            return Ok(is_short
                && kind.is_float()
                && self.sum_short(reduce, kind, map, columns)?);
        }
        Ok(true)
    }

    /// Adds to scratch sums while the index is checked, and commits those if it is good. That saves
    /// reading the index twice, and gives the 16-bit types their accumulators.
    fn add_through_scratch(
        &mut self,
        reduce: &Reduce,
        kind: NumberKind,
        map: &IndexMap,
        out: &RawView,
    ) -> Result<()> {
        // One more element, which never starts out as 1, is the flag for a bad entry.
        let layout = out.layout.retyped(kind.accumulator().bytes())?;
        let list = self.temporary(Layout::list(layout.len() + 1, layout.element_bytes())?);
        let (sums, any_bad) =
            (RawView { layout, ..list }, list.address.bits() + layout.bytes() as u64);
        self.fill(&list, kind.accumulator().sum_identity(), None)?;

        let between = |source: &RawView, target: &RawView| {
            let columns = Columns::new(source, target, [None; 3], reduce.dim, false);
            AddParams {
                any_bad,
                is_scratch: 1,
                ..self.add_params(map, finishing(&columns, 1, reduce))
            }
        };
        let (add, commit) = (between(&reduce.source, &sums), between(&sums, out));
        self.launch(ADD_ATOMIC.of(kind), add_blocks(map, reduce.row_len()), &add)?;
        self.launch(COMMIT.of(kind), blocks_for(layout.len() as u64).max(1), &commit)
    }

    /// Checks the index ahead of the addition, unless each block of that can do so itself.
    fn add_checked(
        &mut self,
        kernel: Kernel<AddParams>,
        map: &IndexMap,
        operands: Operands,
        vectors: usize,
    ) -> Result<()> {
        let any_bad = if map.len() > SELF_CHECKED_ENTRIES { self.check_all(map)? } else { 0 };
        let params = AddParams { any_bad, ..self.add_params(map, operands) };
        self.launch(kernel, add_blocks(map, vectors), &params)
    }

    fn add_params(&self, map: &IndexMap, operands: Operands) -> AddParams {
        AddParams {
            operands,
            lookup: lookup(map),
            any_bad: 0,
            is_scratch: 0,
            reporter: self.reporter(map),
        }
    }
}

fn add_blocks(map: &IndexMap, row_vectors: usize) -> u64 {
    blocks_for((map.len().div_ceil(DIRECT_ITEMS) as u64).saturating_mul(row_vectors as u64))
}
