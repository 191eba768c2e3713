//! Chooses and sizes the kernels of a gather.

use gatherix_kernels::catalog::{GATHER_ROWS, GATHER_SCALARS, GATHER_SLABS};
use gatherix_kernels::params::{
    BLOCK_THREADS, Divisor, FillPattern, MAX_SLAB_BYTES, RowsParams, SLABS_ITEMS, ScalarsParams,
    Selection, SmallDivisor, Width, scalars_items,
};

use super::bands::band_count;
use super::lists::lookup;
use super::tuning;
use super::vectors::{axes, fill_pattern, pieces, repeated, width_of};
use crate::error::Result;
use crate::problem::{Axis, Coalesced};
use crate::recorder::Launcher;

impl Launcher<'_, '_> {
    /// The launches are in the order of `layouts`, so that the first bad index to be reported is
    /// the first of the call.
    pub(crate) fn gather(&mut self, mut layouts: &[Coalesced]) -> Result<()> {
        while let Some(first) = layouts.first() {
            layouts = match self.concatenate(layouts)? {
                0 => self.gather_alone(first).map(|()| &layouts[1..])?,
                joined => &layouts[joined..],
            };
        }
        Ok(())
    }

    fn gather_alone(&mut self, layout: &Coalesced) -> Result<()> {
        self.repeat_error(layout.map.plan())?;
        if layout.run_bytes == 0 {
            return self.check(layout.map);
        }
        let width = width_of(layout);
        if let Some(fill) = fill_pattern(layout, width) {
            return self.gather_vectors(layout, width, fill);
        }
        let (width, pieces) = pieces(layout);
        pieces.iter().try_for_each(|piece| self.gather_vectors(piece, width, repeated(piece.fill)))
    }

    fn gather_vectors(
        &mut self,
        layout: &Coalesced,
        width: Width,
        fill: FillPattern,
    ) -> Result<()> {
        let run_vectors = width.count_in(layout.run_bytes);
        match layout.axes[..] {
            _ if layout.map.col.is_some() => self.rows(layout, width, fill),
            [entries] if tuning::is_small(run_vectors * entries.extent as u64, self.device) => {
                self.gather_small(layout, width, self.selection(layout, fill))
            }
            [_] if let Some(count) = band_count(layout, width, self.device) => {
                self.bands(count, layout, self.selection(layout, fill))
            }
            _ if suits_scalars(layout, width) => self.scalars(layout, width, fill),
            _ => self.rows(layout, width, fill),
        }
    }

    /// For a `layout` with one axis.
    fn selection(&self, layout: &Coalesced, fill: FillPattern) -> Selection {
        Selection {
            index: lookup(layout.map).index,
            table: layout.table.bits(),
            row_stride: layout.row_stride as i64,
            out: layout.out.bits(),
            out_stride: layout.axes[0].out_stride as i64,
            fill,
            reporter: self.reporter(layout.map),
        }
    }

    fn rows(&mut self, layout: &Coalesced, width: Width, fill: FillPattern) -> Result<()> {
        let (run_vectors, runs) = (width.count_in(layout.run_bytes), layout.runs());
        let total_vectors = run_vectors * runs as u64;
        let items =
            u64::from(tuning::gather_items(width, total_vectors, self.device)).min(run_vectors);
        let (outer, inner) = layout.axes.split_last().expect("one axis is indexed");
        let outgrows_cache =
            tuning::outgrows_cache(runs.saturating_mul(layout.run_bytes), self.device);
        let params = RowsParams {
            total_vectors,
            run_vectors: Divisor::new(run_vectors),
            span: SmallDivisor::saturating(run_vectors),
            items_per_thread: items as u16,
            outgrows_cache: outgrows_cache.into(),
            inner_rank: inner.len() as u16,
            indexed_axis: layout.indexed_axis() as u16,
            table: layout.table.bits(),
            row_stride: layout.row_stride as i64,
            out: layout.out.bits(),
            outer_table_stride: outer.table_stride as i64,
            outer_out_stride: outer.out_stride as i64,
            fill,
            lookup: lookup(layout.map),
            inner_axes: axes(inner),
            reporter: self.reporter(layout.map),
        };
        let blocks = total_vectors.div_ceil(items * u64::from(BLOCK_THREADS));
        self.launch(GATHER_ROWS.of(width), blocks, &params)
    }

    fn scalars(&mut self, layout: &Coalesced, width: Width, fill: FillPattern) -> Result<()> {
        const ONE_SLAB: Axis = Axis { extent: 1, table_stride: 0, out_stride: 0, indexed: false };
        let (entries, slabs) = (&layout.axes[0], layout.axes.get(1).unwrap_or(&ONE_SLAB));
        let (kernel, items) = match copies_slabs(layout, width) {
            true => (GATHER_SLABS.of(width), SLABS_ITEMS),
            false => (GATHER_SCALARS.of(width), scalars_items(width.bytes())),
        };
        let run_vectors = width.count_in(layout.run_bytes);
        let chunk_entries = items * BLOCK_THREADS as usize / run_vectors as usize;
        let chunks = entries.extent.div_ceil(chunk_entries) as u64;
        let slabs_per_block = tuning::slabs_per_block(chunks * slabs.extent as u64, self.device);
        let slab_bytes = layout.map.rows.saturating_mul(layout.row_stride.unsigned_abs());
        let whole_lines = tuning::wants_whole_lines(slab_bytes, chunk_entries.min(entries.extent));
        let params = ScalarsParams {
            chunks: Divisor::new(chunks),
            index: lookup(layout.map).index,
            table: layout.table.bits(),
            row_stride: layout.row_stride as i64,
            out: layout.out.bits(),
            out_stride: entries.out_stride as i64 / run_vectors as i64,
            run_vectors: SmallDivisor::saturating(run_vectors),
            slabs: slabs.extent as u64,
            slabs_per_block,
            whole_lines: whole_lines.into(),
            slab_table_stride: slabs.table_stride as i64,
            slab_out_stride: slabs.out_stride as i64,
            fill,
            reporter: self.reporter(layout.map),
        };
        self.launch(kernel, chunks * params.slabs.div_ceil(slabs_per_block.into()), &params)
    }
}

/// Whether each slab's vectors are evenly spaced in the output, and so few to a row that
/// `gather_scalars` pays.
fn suits_scalars(layout: &Coalesced, width: Width) -> bool {
    let ([entries] | [entries, _]) = layout.axes[..] else { return false };
    let (run_vectors, has_slabs) = (width.count_in(layout.run_bytes), layout.axes.len() > 1);
    entries.indexed
        && (run_vectors == 1 || entries.out_stride == layout.run_bytes as isize)
        && tuning::wants_scalars(width, run_vectors, entries.extent as u64, has_slabs)
}

/// Whether the slabs can be copied to shared memory and picked from there, and that pays.
fn copies_slabs(layout: &Coalesced, width: Width) -> bool {
    let [entries, slabs] = layout.axes[..] else { return false };
    let slab_bytes = layout.map.rows.saturating_mul(width.bytes() as usize);
    let alignment = [layout.table.bits(), slabs.table_stride as u64, slab_bytes as u64];
    width < Width::WIDEST
        && layout.run_bytes == width.bytes() as usize
        && [layout.row_stride, entries.out_stride] == [width.bytes() as isize; 2]
        && slab_bytes <= MAX_SLAB_BYTES as usize
        && Width::dividing(alignment) == Width::WIDEST
        && tuning::wants_slab_copies(slab_bytes, entries.extent)
}
