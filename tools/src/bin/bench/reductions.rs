//! The workloads that sort or combine rows.

use gatherix::*;
use gatherix_inputs::Spread;

use crate::inputs::{Inputs, Workload, distinct};

/// What an addition is told beyond the defaults.
#[derive(Clone, Copy, PartialEq)]
pub enum Hint {
    None,
    Unique,
    AnyOrder,
}

impl Hint {
    fn options<'a, T: Number>(self) -> AddOptions<'a, T> {
        AddOptions::new().unique(self == Self::Unique).deterministic(self != Self::AnyOrder)
    }
}

impl Inputs<'_> {
    pub fn add<T: Number>(
        &mut self,
        rows: usize,
        columns: usize,
        count: usize,
        spread: Spread,
        hint: Hint,
    ) -> Result<Workload> {
        let entries = spread.draw(&mut self.rng, count, rows);
        let (mut target, source) =
            (self.table::<T>(&[rows, columns])?, self.table::<T>(&[count, columns])?);
        let index = self.index(&entries)?;
        let least =
            size_of::<T>() * columns * (count + 2 * distinct(entries)) + size_of::<i64>() * count;
        let bytes = index_add_workspace(self.stream, &target, 0, &index, &source, hint.options())?;
        let mut scratch = self.scratch(bytes)?;
        let call = move |stream: &Stream| {
            index_add_into(
                stream,
                &mut target,
                0,
                &index,
                &source,
                Workspace::new(&mut scratch),
                hint.options(),
            )
        };
        Ok(Workload {
            note: ["", "unique hint", "any order"][hint as usize],
            ..Workload::new(least, call)
        })
    }

    pub fn plan(&mut self, rows: usize, count: usize, spread: Spread) -> Result<Workload> {
        let entries = spread.draw(&mut self.rng, count, rows);
        let index = self.index(&entries)?;
        let mut plan = IndexPlan::new(self.stream, &index, rows, PlanOptions::new())?;
        let mut scratch = self.scratch(plan.rebuild_workspace(self.stream))?;
        Ok(Workload::new(2 * size_of_val(&entries[..]), move |stream| {
            plan.rebuild(stream, &index, Workspace::new(&mut scratch))
        }))
    }

    /// The plan is made once, as a network does for each rulebook.
    pub fn conv_scatter_add(&mut self, channels: usize) -> Result<Workload> {
        let (rulebook, note) = self.rulebook();
        let (mut features, buffer) = (
            self.table::<f16>(&[rulebook.voxels.len(), channels])?,
            self.table::<f16>(&[rulebook.outputs.len(), channels])?,
        );
        let plan = IndexPlan::new(
            self.stream,
            &self.index(&rulebook.outputs)?,
            rulebook.voxels.len(),
            PlanOptions::new(),
        )?;
        let least = size_of::<f16>() * (buffer.len() + 2 * features.len())
            + size_of_val(&rulebook.outputs[..]);
        let bytes = sparse_scatter_add_workspace(
            self.stream,
            &features,
            &plan,
            &buffer,
            None,
            AddOptions::new(),
        )?;
        let mut scratch = self.scratch(bytes)?;
        let call = move |stream: &Stream| {
            let scratch = Workspace::new(&mut scratch);
            sparse_scatter_add_into(
                stream,
                &mut features,
                &plan,
                &buffer,
                None,
                scratch,
                AddOptions::new(),
            )
        };
        Ok(Workload { note, ..Workload::new(least, call) })
    }
}
