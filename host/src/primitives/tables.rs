//! The reduction and the sddmm over many tables, whose edges are bags.

use gatherix_kernels::params::{IndexKind, Width};

use super::operation::Operation;
use crate::cpu;
use crate::error::{Result, ensure, error};
use crate::problem::{
    BagDots, Bags, FetchBags, Lookups, Offsets, Optimizer, Pool, Table, Tables, TrainTables,
    Training,
};
use crate::recorder::Recorder;
use crate::runtime::{Layout, RawView};
use crate::tensor::{Bounds, Indices, Plan};

/// Leaves a kernel's 32-bit columns room to pass the end.
const MAX_COLUMNS: usize = 1 << 31;

impl<'a> Tables<'a> {
    /// Those of the pooled matrix, once the tables' shapes have been checked.
    fn columns(&self) -> Result<usize> {
        ensure!(self.kind.is_float(), Argument, "the tables must be of floats");
        ensure!(!self.list.is_empty(), Shape, "there must be at least one table");
        let mut columns = 0usize;
        for Table { rows, .. } in self.list.iter() {
            let (name, shape) = (rows.name, rows.shape());
            ensure!(
                shape.len() == 2,
                Shape,
                "{name} must be [rows, width], but has shape {shape:?}"
            );
            rows.require_element_bytes(self.kind.bytes())?;
            Plan::check_count(shape[0].saturating_add(1), "rows")?;
            columns = columns.saturating_add(shape[1]);
        }
        ensure!(
            columns < MAX_COLUMNS,
            Shape,
            "the tables have {columns} columns, but 2^31 is too many"
        );
        Ok(columns)
    }

    /// A sort by row numbers those of all tables.
    fn require_sortable(&self) -> Result<()> {
        let rows = self.list.iter().fold(0usize, |rows, table| rows.saturating_add(table.len()));
        Plan::check_count(rows, "rows in all tables")
    }

    /// The checked offsets of `bags`, and the layout of their result.
    fn check(&self, bags: &Bags<'a>) -> Result<(Offsets<'a>, Layout)> {
        let (columns, count, len) = (self.columns()?, self.list.len(), bags.index.checked_len()?);
        ensure!(
            bags.index.plan().is_none(),
            Argument,
            "a plan cannot stand for the index of many tables"
        );
        let offsets = Offsets { must_cover: true, ..Offsets::among(bags.offsets, len)? };
        ensure!(
            offsets.groups().is_multiple_of(count),
            Shape,
            "offsets has {} entries, but {count} tables need {count} * batch + 1",
            offsets.list.len()
        );
        if let Some(weights) = &bags.weights {
            let shape = weights.shape();
            ensure!(!self.is_mean, Argument, "only a sum takes weights");
            ensure!(
                shape == [len],
                Shape,
                "weights has shape {shape:?}, but the index has [{len}]"
            );
            if weights.layout.element_bytes() != self.kind.bytes() {
                weights.require_element_bytes(self.kind.accumulator().bytes())?;
            }
        }
        Ok((offsets, Layout::contiguous(&[offsets.groups() / count, columns], self.kind.bytes())?))
    }

    /// One checked lookup, with all but its `pooled` matrix declared.
    fn declared(
        &self,
        recorder: &mut Recorder<'a>,
        bags: &Bags<'a>,
        pooled: RawView<'a>,
    ) -> Result<Lookups<'a>> {
        let (offsets, _) = self.check(bags)?;
        self.list.iter().for_each(|table| recorder.read(&table.rows));
        bags.declare(recorder);
        Ok(Lookups {
            tables: self.clone(),
            lists: vec![(bags.index, offsets)],
            weights: bags.weights,
            pooled,
        })
    }

    fn result_bytes(&self, is_wide: bool) -> usize {
        if is_wide { self.kind.accumulator().bytes() } else { self.kind.bytes() }
    }
}

impl<'a> Bags<'a> {
    fn declare(&self, recorder: &mut Recorder<'a>) {
        let lists = [self.index.memory(), &self.offsets.memory().named("offsets")];
        lists.into_iter().chain(&self.weights).for_each(|view| recorder.read(view));
    }
}

impl Operation for Pool<'_> {
    fn result(&self) -> Result<Layout> {
        self.tables.check(&self.bags)?.1.retyped(self.tables.result_bytes(self.is_wide))
    }

    fn record<'r>(&self, recorder: &mut Recorder<'r>, out: RawView<'r>) -> Result<()>
    where
        Self: 'r,
    {
        out.require_like(&self.result()?)?;
        if self.tables.any_in_host() {
            ensure!(self.kept.is_none(), Argument, "a lookup in host memory cannot be kept");
            return self.fetched(recorder)?.record(recorder, out);
        }
        let lookups = self.tables.declared(recorder, &self.bags, out)?;
        recorder.write(&out);
        let (on_cpu, checked) = (lookups.clone(), self.kept.map(|it| it[0]));
        if let Some([checked, offsets]) = &self.kept {
            checked.require_like(&Layout::list(lookups.len(), size_of::<u32>())?)?;
            checked.layout.require_contiguous()?;
            recorder.write(checked);
            recorder.copy(self.bags.offsets.memory().named("offsets"), *offsets)?;
        }
        // SAFETY: all is checked and declared above.
        unsafe {
            recorder
                .dispatch(|gpu| gpu.pool(&lookups, checked), move || cpu::pool(&on_cpu, checked))
        }
    }
}

impl<'r> Pool<'r> {
    /// The same lookup, in a copy of its distinct rows on the GPU.
    fn fetched(&self, recorder: &mut Recorder<'r>) -> Result<Self> {
        let slots = recorder.temporary(Layout::list(self.bags.index.len(), size_of::<i64>())?);
        let fetch = FetchBags { tables: self.tables.clone(), bags: self.bags, slots };
        let rows = recorder.temporary(fetch.result()?);
        fetch.record(recorder, rows)?;
        let narrowed =
            |table: &Table| rows.derive(|it| it.narrow(1, 0, table.width())).map(Table::new);
        let list = self.tables.list.iter().map(narrowed).collect::<Result<Vec<_>>>()?;
        let tables = Tables { list: list.into(), bounds: Bounds::Fill, ..self.tables };
        let bags = Bags { index: Indices::bare(slots, IndexKind::I64), ..self.bags };
        Ok(Self { tables, bags, ..*self })
    }
}

impl Operation for FetchBags<'_> {
    fn result(&self) -> Result<Layout> {
        self.tables.check(&self.bags).and_then(|_| self.tables.require_sortable())?;
        let bytes = self.tables.kind.bytes();
        let width = self.tables.widest().next_multiple_of(Width::WIDEST.bytes() as usize / bytes);
        Layout::contiguous(&[self.bags.index.len(), width], bytes)
    }

    fn record<'r>(&self, recorder: &mut Recorder<'r>, out: RawView<'r>) -> Result<()>
    where
        Self: 'r,
    {
        out.require_like(&self.result()?)?;
        self.slots.require_like(&Layout::list(self.bags.index.len(), size_of::<i64>())?)?;
        self.slots.layout.require_contiguous()?;
        let lookups = self.tables.declared(recorder, &self.bags, out)?;
        [&out, &self.slots].into_iter().for_each(|view| recorder.write(view));
        // SAFETY: all is checked and declared above.
        let gpu = unsafe { recorder.launcher() };
        let mut gpu = gpu.ok_or_else(|| error!(Device, "only a GPU fetches rows"))?;
        gpu.scope(|gpu| gpu.fetch_bags(&lookups, &self.slots))
    }
}

impl Operation for BagDots<'_> {
    fn result(&self) -> Result<Layout> {
        let Self(Pool { tables, bags, is_wide, .. }, grad) = self;
        grad.require_like(&tables.check(bags)?.1)?;
        Layout::list(bags.index.len(), tables.result_bytes(*is_wide))
    }

    fn record<'r>(&self, recorder: &mut Recorder<'r>, out: RawView<'r>) -> Result<()>
    where
        Self: 'r,
    {
        out.require_like(&self.result()?)?;
        let lookups = self.0.tables.declared(recorder, &self.0.bags, self.1)?;
        recorder.read(&self.1);
        recorder.write(&out);
        let on_cpu = lookups.clone();
        // SAFETY: all is checked and declared above.
        unsafe {
            recorder
                .dispatch(|gpu| gpu.bag_dots(&lookups, &out), move || cpu::bag_dots(&on_cpu, &out))
        }
    }
}

impl Operation for TrainTables<'_> {
    fn result(&self) -> Result<Layout> {
        self.tables.columns().and_then(|_| self.tables.require_sortable())?;
        self.tables.list.iter().try_for_each(|table| self.require_state(table))?;
        self.rate_factor
            .iter()
            .try_for_each(|it| it.require_like(&Layout::list(1, size_of::<f64>())?))?;
        Layout::list(1, size_of::<i64>())
    }

    fn record<'r>(&self, recorder: &mut Recorder<'r>, steps: RawView<'r>) -> Result<()>
    where
        Self: 'r,
    {
        steps.require_like(&self.result()?)?;
        let lookups = self.joined(recorder)?;
        self.tables
            .list
            .iter()
            .flat_map(Table::arrays)
            .chain([&steps])
            .for_each(|view| recorder.write(view));
        self.rate_factor.iter().for_each(|view| recorder.read(view));
        let &Self { optimizer, rate, rate_factor, .. } = self;
        let (training, on_cpu) =
            (Training { optimizer, rate, rate_factor, steps }, lookups.clone());
        // SAFETY: all is checked and declared above.
        unsafe {
            recorder.dispatch(
                |gpu| gpu.train(&lookups, &training),
                move || cpu::train(&on_cpu, &training),
            )
        }
    }
}

impl<'r> TrainTables<'r> {
    fn require_state(&self, table: &Table) -> Result<()> {
        let (count, width) = match self.optimizer {
            Optimizer::Sgd => (0, 0),
            Optimizer::Adagrad { .. } => (1, table.width()),
            Optimizer::RowWiseAdagrad { .. } => (1, 1),
            Optimizer::Adam { .. } => (2, table.width()),
        };
        let (name, given, optimizer) =
            (table.rows.name, table.arrays().count() - 1, self.optimizer);
        ensure!(
            given == count,
            Argument,
            "{name} has {given} states, but {optimizer:?} keeps {count}"
        );
        table.arrays().skip(1).try_for_each(|state| {
            let (name, shape, wanted) = (state.name, state.shape(), [table.len(), width]);
            ensure!(shape == wanted, Shape, "{name} has shape {shape:?}, but {wanted:?} is needed");
            state.require_element_bytes(self.tables.kind.accumulator().bytes())
        })
    }

    /// All lookups, checked and declared. Several have their gradients and weights copied together.
    fn joined(&self, recorder: &mut Recorder<'r>) -> Result<Lookups<'r>> {
        let Some(&(first, pooled)) = self.lookups.first() else {
            return Err(error!(Shape, "there must be at least one lookup"));
        };
        let mut lists = Vec::new();
        for (bags, grad) in &self.lookups {
            let (offsets, layout) = self.tables.check(bags)?;
            grad.require_like(&layout)?;
            bags.declare(recorder);
            recorder.read(grad);
            lists.push((bags.index, offsets));
        }
        let mut joined =
            Lookups { tables: self.tables.clone(), lists, weights: first.weights, pooled };
        Plan::check_count(joined.len(), "entries")?;
        Plan::check_count(joined.bags(), "bags")?;
        if self.lookups.len() == 1 {
            return Ok(joined);
        }
        let layout = pooled.layout.resized(0, joined.bags() / self.tables.list.len())?;
        joined.pooled = recorder.temporary(layout);
        let weight_bytes = self
            .lookups
            .iter()
            .find_map(|(bags, _)| bags.weights)
            .map(|it| it.layout.element_bytes());
        let layout = weight_bytes.map(|bytes| Layout::list(joined.len(), bytes)).transpose()?;
        joined.weights = layout.map(|layout| recorder.temporary(layout));
        let (mut samples, mut entries, kind) = (0, 0, self.tables.kind);
        for (bags, grad) in &self.lookups {
            let (batch, len) = (grad.shape()[0], bags.index.len());
            recorder.copy(*grad, joined.pooled.derive(|it| it.narrow(0, samples, batch))?)?;
            if let Some(all) = joined.weights {
                let (own, is_wide) = (
                    all.derive(|it| it.narrow(0, entries, len))?,
                    weight_bytes != Some(kind.bytes()),
                );
                match bags.weights {
                    Some(weights) => weights
                        .require_like(&own.layout)
                        .and_then(|()| recorder.copy(weights, own))?,
                    None => {
                        recorder.fill(own, if is_wide { kind.accumulator() } else { kind }.one())?
                    }
                }
            }
            (samples, entries) = (samples + batch, entries + len);
        }
        Ok(joined)
    }
}
