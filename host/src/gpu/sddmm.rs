//! Launches `sddmm`.

use bytemuck::Zeroable;
use gatherix_kernels::catalog::{SDDMM, SDDMM_LONG, SDDMM_SPREADING, UNSORT};
use gatherix_kernels::params::{
    Divisor, IndexList, Operands, OutList, SDDMM_CHAINS, SddmmParams, Strides, UNSORT_ITEMS,
    UnsortParams, Width, long_sddmm_items, sddmm_has_owners, sddmm_items,
};
use smallvec::smallvec;

use super::lists::{addresses, blocks_for, lookup};
use super::operands::{all_have_vectors, edge_transform, edge_weights, operands, widest_vector};
use super::tuning;
use crate::error::Result;
use crate::problem::{Columns, Dots, IndexMap, Sddmm, Spread};
use crate::recorder::Launcher;
use crate::runtime::{Layout, RawView};

impl Launcher<'_, '_> {
    /// Whether a graph's dot products of these `rows` are faster without its sort.
    pub(crate) fn has_narrow_rows(rows: &RawView) -> bool {
        let elements = rows.shape()[1..].iter().product::<usize>();
        tuning::wants_given_order(elements.saturating_mul(rows.layout.element_bytes()))
    }

    /// Whether the launch of these `dots` can write the `spread` too, which reads the targets' rows
    /// once for both. All shapes must be checked.
    pub(crate) fn can_spread(dots: &Sddmm, Spread { weights, out }: &Spread) -> bool {
        let has_long_vectors = |view: &RawView| {
            let (&[rows, width], bytes) = (view.shape(), dots.kind.bytes()) else { return false };
            let sizes =
                [view.address.bits(), view.layout.byte_stride(0) as u64, (width * bytes) as u64];
            rows > 0
                && view.layout.strides()[1] == 1
                && Width::dividing(sizes) == Width::WIDEST
                && tuning::is_long_dot(width, true)
        };
        [dots.kept, weights.shape().len()] == [1, 1]
            && [&dots.of_sources, &dots.of_targets, out].into_iter().all(has_long_vectors)
    }

    pub(crate) fn sddmm(&mut self, dots: &Dots) -> Result<()> {
        let &Dots { kind, len, ref maps, ref transform, ref columns, heads, .. } = dots;
        let (unit, is_wide) = (kind.bytes(), dots.is_wide && kind.accumulator() != kind);
        let mut all = Columns { axes: smallvec![heads], ..columns.clone() };
        let are_products =
            columns.len() == 1 && !is_wide && widest_vector(&all, unit) == Width::WIDEST;
        if !are_products {
            all.axes.insert_from_slice(0, &columns.axes);
        }
        let vectorized = SDDMM.vectorized(kind).filter(|_| {
            transform.is_none() && all_have_vectors(&all, kind, [(all.scale, |it| it.scale, unit)])
        });
        let per_vector =
            if vectorized.is_some() { Width::WIDEST.bytes() as usize / unit } else { 1 };
        let (heads_each, columns_each) =
            if are_products { (per_vector, 1) } else { (1, per_vector) };

        let threads = (columns.len() / columns_each)
            .min(SDDMM_CHAINS as usize / per_vector)
            .next_power_of_two();
        let head_count = (heads.extent / heads_each) as u64;
        let mut params = SddmmParams {
            operands: operands(columns, columns_each, None),
            heads: Divisor::new(head_count),
            head_strides: Strides::times(heads.strides, heads_each),
            rows: IndexList { len: len as u64, size: len as u64, ..IndexList::zeroed() },
            transform: edge_transform(transform, kind, columns),
            chain_bits: threads.ilog2(),
            output: match (are_products, is_wide) {
                (true, _) => SddmmParams::PRODUCTS,
                (_, true) => SddmmParams::WIDE,
                _ => SddmmParams::ROUNDED,
            },
            ..SddmmParams::zeroed()
        };
        if let Some((rows, groups)) = maps {
            let plan = addresses(groups);
            (params.pairs, params.groups) =
                if dots.is_sorted { (plan.pairs, 0) } else { (0, plan.keys) };
            (params.rows, params.status) = (lookup(rows).index, plan.status);
            params.reporter = self.reporter(&IndexMap::of_plan(*groups));
        }
        let are_adjacent = matches!(columns.axes[..], [axis]
            if [axis.strides.source, axis.strides.scale] == [unit as i64; 2]);
        let is_long = are_adjacent
            && transform.is_none()
            && tuning::is_long_dot(columns.len(), vectorized.is_some());
        if let Some(Spread { weights, out }) = dots.spread {
            assert!(is_long && vectorized.is_some());
            params.spread =
                OutList { address: out.address.bits(), stride: out.layout.byte_stride(0) as i64 };
            params.transform = edge_weights(&weights, kind);
        }
        let (family, items) = match is_long {
            true if dots.spread.is_some() => (&SDDMM_SPREADING, 1),
            true => (&SDDMM_LONG, long_sddmm_items(per_vector)),
            false => (&SDDMM, sddmm_items(per_vector)),
        };
        let kernel = vectorized.and(family.vectorized(kind)).unwrap_or_else(|| family.of(kind));
        let (batches, threads) = (len.div_ceil(items) as u64, threads as u64);
        params.owners = match sddmm_has_owners(per_vector, is_long) {
            true => tuning::sddmm_owners(batches * head_count, threads, self.device),
            false => 1,
        };
        let subgroups = batches.div_ceil(params.owners) * head_count;
        let blocks = blocks_for(subgroups.saturating_mul(threads));
        let result_bytes = if is_wide { kind.accumulator().bytes() } else { unit };
        let source_bytes =
            params.rows.size.saturating_mul(columns.len().saturating_mul(unit) as u64);
        let bands = tuning::unsorting_bands((len * result_bytes) as u64, source_bytes, self.device);
        match bands.filter(|_| dots.is_sorted && heads.extent == 1) {
            None => self.launch(kernel, blocks, &params),
            Some(bands) => self.scope(|gpu| {
                let Operands { start, row_strides, .. } = params.operands;
                let target = OutList { address: start.target as u64, stride: row_strides.target };
                let sorted = gpu.temporary(Layout::list(len, result_bytes)?);
                params.sorted =
                    OutList { address: sorted.address.bits(), stride: result_bytes as i64 };
                gpu.launch(kernel, blocks, &params)?;
                gpu.unsort(params.pairs, &sorted, target, bands)
            }),
        }
    }

    /// Moves each element of the list `sorted` to the position that its pair has.
    fn unsort(&mut self, pairs: u64, sorted: &RawView, target: OutList, bands: u64) -> Result<()> {
        let len = sorted.layout.len() as u64;
        let blocks = blocks_for(len.div_ceil(UNSORT_ITEMS as u64));
        let params = UnsortParams {
            pairs,
            len,
            source: sorted.address.bits(),
            target,
            blocks: Divisor::new(blocks),
            band_len: len.div_ceil(bands),
        };
        let width = Width::dividing([sorted.layout.element_bytes() as u64]);
        self.launch(UNSORT.of(width), blocks * bands, &params)
    }
}
