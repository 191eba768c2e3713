//! Launches the lookups in many tables, and an optimizer's step on them.

use bytemuck::Zeroable;
use gatherix_kernels::catalog::*;
use gatherix_kernels::params::*;

use super::lists::{addresses, blocks_for, lookup, offset_list};
use super::operands::{edge_weights, operands};
use super::sort::Sort;
use super::tuning::{self, Chunks};
use crate::error::Result;
use crate::problem::{Columns, Factors, IndexMap, Lookups, Optimizer, Table, Tables, Training};
use crate::recorder::{Launcher, Recorder};
use crate::runtime::{Layout, RawView};
use crate::tensor::{Bounds, Indices};

const VECTOR_BYTES: usize = 16;

/// The slots in which a block looks for parked groups.
const PARKED_SLOTS: u32 = 64;

/// What an entry's key is, and what is made of the keys.
#[derive(Clone, Copy)]
#[allow(clippy::large_enum_variant, reason = "a call makes one")]
enum Keys<'a> {
    /// Its bag. There are no pairs.
    Bare,
    /// Its bag. The entries' rows are left in any view.
    ByBag(Option<RawView<'a>>),
    /// Its row. Unless the entries' positions are needed, the pairs may hold their sources instead.
    ByRow { needs_positions: bool },
}

/// A list counts as one column.
fn matrix(view: &RawView) -> Matrix {
    let stride = |dim: usize| view.layout.byte_stride(dim.min(view.shape().len() - 1)) as i64;
    Matrix { address: view.address.bits(), stride: stride(0), column_stride: stride(1), padding: 0 }
}

fn entries(tables: &Tables) -> Vec<TableEntry> {
    let entry = |(rows, columns, table): (usize, usize, &Table)| {
        let is_skipped = table.is_frozen || table.width() == 0;
        let shape = TableShape {
            rows: table.len() as u32,
            width: table.width() as u32,
            first_key: if is_skipped { NO_ROW } else { rows as u32 },
            first_column: columns as u32,
        };
        let mut arrays = [Matrix::zeroed(); 3];
        arrays.iter_mut().zip(table.arrays()).for_each(|(to, view)| *to = matrix(view));
        TableEntry { shape, arrays }
    };
    tables.placed().map(entry).collect()
}

/// Whether every row of every matrix is whole, aligned vectors.
fn is_aligned(Lookups { tables, pooled, .. }: &Lookups) -> bool {
    let fits = |view: &RawView| {
        let (Matrix { address, stride, column_stride, .. }, bytes) =
            (matrix(view), view.layout.element_bytes());
        let row_bytes = (view.shape()[1] * tables.kind.bytes()) as u64;
        let is_dense = column_stride == bytes as i64;
        view.layout.len() == 0
            || is_dense && Width::dividing([address, stride as u64, row_bytes]) == Width::WIDEST
    };
    // A state of one number for each row is not read in vectors.
    let is_fit =
        |table: &Table| table.arrays().filter(|it| it.shape()[1] == table.width()).all(fits);
    fits(pooled) && tables.list.iter().all(is_fit)
}

/// The logarithm of the threads that share so many items of a row.
fn subgroup_bits(items: usize) -> u32 {
    items.clamp(1, WARP as usize).next_power_of_two().ilog2()
}

impl<'a> Launcher<'_, 'a> {
    pub(crate) fn pool(
        &mut self,
        lookups: &Lookups<'a>,
        checked: Option<RawView<'a>>,
    ) -> Result<()> {
        let (mut params, (_, offsets)) =
            (self.list_bags(lookups, Keys::ByBag(checked))?, &lookups.lists[0]);
        if lookups.pooled.layout.len() == 0 {
            return Ok(());
        }
        let bytes = lookups.pooled.layout.element_bytes();
        params.is_wide = (bytes != lookups.tables.kind.bytes()).into();
        params.reduce.variant = lookups.tables.is_mean.into();
        if lookups.tables.bounds == Bounds::Fill {
            // Any bag may turn out to be empty.
            Recorder::fill(self, lookups.pooled, 0)?;
        } else {
            let reduce = ReduceParams { offsets: offset_list(offsets), ..params.reduce };
            let clearing = TablesParams { reduce, bytes: [bytes as u32; 2], ..params };
            self.launch(CLEAR_BAGS.kernel(), blocks_for(offsets.groups() as u64), &clearing)?;
        }
        self.fold_tables(&POOL_TABLES, lookups, params, lookups.bags())
    }

    pub(crate) fn train(&mut self, lookups: &Lookups<'a>, training: &Training) -> Result<()> {
        let (params, Training { optimizer, rate, rate_factor, steps }) = (
            self.list_bags(lookups, Keys::ByRow { needs_positions: lookups.weights.is_some() })?,
            *training,
        );
        let (current, betas) =
            (self.bytes(2 * size_of::<u64>())?.address.bits(), optimizer.betas());
        let (status, steps) = (params.reduce.plan.status, steps.address.bits());
        let rate_factor = rate_factor.map_or(0, |view| view.address.bits());
        self.launch(
            BEGIN_STEP.kernel(),
            1,
            &BeginStepParams { status, steps, rate, rate_factor, betas, current },
        )?;
        let rule = match optimizer {
            Optimizer::Sgd => Rule::SGD,
            Optimizer::Adagrad { .. } => Rule::ADAGRAD,
            Optimizer::RowWiseAdagrad { .. } => Rule::ROW_WISE_ADAGRAD,
            Optimizer::Adam { .. } => Rule::ADAM,
        };
        let constants = [1.0 - betas[0], 1.0 - betas[1], optimizer.eps()]
            .map(|it| lookups.tables.kind.accumulator_bits(it));
        let params = TablesParams { rule, current, constants, ..params };
        self.fold_tables(&UPDATE_TABLES, lookups, params, lookups.len())
    }

    pub(crate) fn bag_dots(&mut self, lookups: &Lookups<'a>, out: &RawView) -> Result<()> {
        let (params, kind) = (self.list_bags(lookups, Keys::Bare)?, lookups.tables.kind);
        let is_wide = (out.layout.element_bytes() != kind.bytes()).into();
        let params = TablesParams { out: matrix(out), is_wide, ..params };
        let subgroup_bits = subgroup_bits(lookups.tables.widest());
        match blocks_for(u64::from(params.reduce.len) << subgroup_bits) {
            0 => Ok(()),
            blocks => {
                self.launch(BAG_DOTS.of(kind), blocks, &TablesParams { subgroup_bits, ..params })
            }
        }
    }

    /// The pooled matrix of `lookups` is the one that is filled.
    pub(crate) fn fetch_bags(&mut self, lookups: &Lookups<'a>, slots: &RawView) -> Result<()> {
        let (params, element_bytes) = (
            self.list_bags(lookups, Keys::ByRow { needs_positions: true })?,
            lookups.tables.kind.bytes(),
        );
        let bytes = if is_aligned(lookups) { VECTOR_BYTES } else { element_bytes };
        let (out, slots) = (matrix(&lookups.pooled), slots.address.bits());
        let blocks =
            blocks_for(params.reduce.len.into()).min(tuning::fetch_bags_blocks(self.device));
        let params = TablesParams {
            reduce: ReduceParams { blocks: blocks as u32, ..params.reduce },
            out,
            slots,
            bytes: [element_bytes as u32, bytes as u32],
            subgroup_bits: subgroup_bits(lookups.tables.widest() * element_bytes / bytes),
            ..params
        };
        if blocks == 0 { Ok(()) } else { self.launch(FETCH_BAGS.kernel(), blocks, &params) }
    }

    /// The address of a temporary that holds `words`.
    fn upload(&mut self, words: &[u64]) -> Result<u64> {
        let start = self.bytes(size_of_val(words))?.address.bits();
        for (to, part) in (start..).step_by(8 * UPLOAD_WORDS).zip(words.chunks(UPLOAD_WORDS)) {
            let mut params = UploadParams { to, len: part.len() as u64, words: [0; UPLOAD_WORDS] };
            params.words[..part.len()].copy_from_slice(part);
            self.launch(UPLOAD.kernel(), blocks_for(params.len), &params)?;
        }
        Ok(start)
    }

    /// Checks the lookups and makes their plan, which the result describes.
    fn list_bags(&mut self, lookups: &Lookups<'a>, keys: Keys<'a>) -> Result<TablesParams> {
        let (Lookups { tables, lists, weights, pooled }, len) = (lookups, lookups.len());
        let (count, by_row) = (tables.list.len(), matches!(keys, Keys::ByRow { .. }));
        let by_bag = matches!(keys, Keys::ByBag(_));
        // Skipped entries may part a bag, and only a sort brings it together again.
        let sorts = by_row || (by_bag && tables.bounds == Bounds::Fill);
        let has_pairs = by_bag && !sorts;
        let listed = self.temporary(Layout::list(len, if has_pairs { 8 } else { 4 })?);
        let sources = match keys {
            Keys::ByBag(Some(checked)) => checked,
            _ => self.temporary(Layout::list(len, size_of::<u32>())?),
        };
        let has_counts = by_row && tables.is_mean;
        let counts = if has_counts { self.zeroed(lookups.bags() * size_of::<u32>())? } else { 0 };
        let list = self.upload(bytemuck::cast_slice(&entries(tables)))?;
        let status = self.zeroed(size_of::<Status>())?;
        let plan_from = |entry: usize| {
            let address = listed.address.bits() + (entry * listed.layout.element_bytes()) as u64;
            PlanAddresses {
                status,
                pairs: if has_pairs { address } else { 0 },
                keys: if has_pairs { 0 } else { address },
            }
        };

        let mut params = ListBagsParams {
            tables: list,
            table_count: count as u32,
            by_row: by_row.into(),
            counts,
            ..ListBagsParams::zeroed()
        };
        let mut entry = 0;
        for (index, offsets) in lists {
            let (map, batch) = (IndexMap::new(*index, 0, tables.bounds)?, offsets.groups() / count);
            let blocks =
                blocks_for(index.len().max(offsets.list.len()).div_ceil(EXPAND_ITEMS) as u64);
            params = ListBagsParams {
                offsets: offset_list(offsets),
                index: lookup(&map).index,
                batch: Divisor::new(batch.max(1) as u64),
                blocks: blocks as u32,
                plan: plan_from(entry),
                sources: sources.address.bits() + (entry * size_of::<u32>()) as u64,
                reporter: self.reporter(&map),
                ..params
            };
            self.launch(LIST_BAGS.kernel(), blocks, &params)?;
            (params.first_sample, entry) =
                (params.first_sample + batch as u32, entry + index.len());
        }
        self.end_checks();

        let as_map =
            |view, size| IndexMap::new(Indices::bare(view, IndexKind::U32), size, Bounds::Fill);
        let (mut plan, mut via) = (plan_from(0), lookup(&as_map(sources, NO_ROW as usize)?).index);
        if sorts {
            let map = as_map(
                listed,
                if by_row { tables.list.iter().map(Table::len).sum() } else { lookups.bags() },
            )?;
            let mut sort = Sort::new(&map, false, self.device);
            let carried = Carried { address: sources.address.bits(), stride: 4, bytes: 4 };
            if matches!(keys, Keys::ByRow { needs_positions: false }) && sort.carry(carried) {
                via = IndexList::zeroed();
            }
            let sorted = self.sorted(&sort, &map)?;
            plan = PlanAddresses { status, ..addresses(&sorted) };
        }
        let transform = match weights {
            Some(weights) => edge_weights(weights, tables.kind),
            None if has_counts => EdgeTransform {
                kind: TransformKind::DIVIDE_BY_COUNT,
                list: counts,
                stride: 4,
                has_wide_weights: 0,
            },
            None => EdgeTransform::zeroed(),
        };
        Ok(TablesParams {
            reduce: ReduceParams {
                plan,
                via,
                transform,
                len: len as u32,
                reporter: params.reporter,
                ..ReduceParams::zeroed()
            },
            tables: list,
            pooled: matrix(pooled),
            bags: if by_row { Divisor::new(count as u64) } else { params.batch },
            ..TablesParams::zeroed()
        })
    }

    /// Sums the plan in `params`, which has at most so many `groups`.
    fn fold_tables(
        &mut self,
        family: &Family<NumberKind, TablesParams>,
        lookups: &Lookups,
        mut params: TablesParams,
        groups: usize,
    ) -> Result<()> {
        let (kind, len) = (lookups.tables.kind, lookups.len());
        let (wide, per_vector) = (kind.accumulator(), VECTOR_BYTES / kind.bytes());
        let vectors = lookups.tables.widest().div_ceil(per_vector);
        if len == 0 || vectors == 0 {
            return Ok(());
        }
        let kernel =
            family.vectorized(kind).filter(|_| is_aligned(lookups)).unwrap_or(family.of(kind));
        params.subgroup_bits = subgroup_bits(vectors);
        params.chunks = vectors.div_ceil(1 << params.subgroup_bits) as u32;
        params.reduce.operands.vectors = Divisor::new(vectors as u64);
        // A hint could make a row cross the bus twice.
        let turns = if lookups.tables.any_in_host() { 0 } else { tuning::TABLES_LOOKAHEAD };
        params.reduce.lookahead = turns * (BLOCK_THREADS >> params.subgroup_bits);
        let (row_len, joins) = (vectors * per_vector, len > LEAF as usize);
        params.reduce.partials = self.partials(len, row_len * wide.bytes())?;
        let subgroup = Chunks { count: 1, vectors: 1 << params.subgroup_bits };
        let tile_len =
            tuning::tile_len(len as u64, groups as u64, subgroup, self.device).min(TABLES_TILE);
        let tiles = self.cut_plan(&mut params.reduce, tile_len, joins)?;
        self.launch(kernel, tiles.into(), &params)?;
        if !joins {
            return Ok(());
        }

        let parked = self
            .temporary(Layout::contiguous(&[len.div_ceil(LEAF as usize), row_len], wide.bytes())?);
        let columns = Columns::new(&parked, &parked, [None; 3], 0, false);
        let operands = operands(&columns, 1, Some(&Factors::one(wide)));
        self.join_with(
            JOIN_PARKING.of(wide),
            ReduceParams { operands, variant: 0, ..params.reduce },
            row_len,
            1,
        )?;
        let reduce = ReduceParams { tile_len: PARKED_SLOTS, lookahead: 0, ..params.reduce };
        let params = TablesParams { reduce, parked: matrix(&parked), takes_parked: 1, ..params };
        self.launch(kernel, reduce.slots.div_ceil(PARKED_SLOTS).into(), &params)
    }
}
