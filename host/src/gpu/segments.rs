//! Launches a reduction straight from offsets, which writes every row of its output.

use bytemuck::Zeroable;
use gatherix_kernels::catalog::{Kernel, SUM_NODES};
use gatherix_kernels::params::{
    BLOCK_THREADS, GROUP_RATE_UNIT, LEAF, MAX_FINDINGS, MAX_TILE_ENTRIES, NODE_ENTRIES, NumberKind,
    ReduceParams, WARP,
};

use super::folds::{is_plain_sum, with_grid};
use super::lists::{blocks_for, offset_list};
use super::operands::widest_kernel;
use super::tuning::{self, Chunks, NodeWork};
use crate::error::Result;
use crate::problem::{Columns, Edges, IndexMap, Offsets, Reduce};
use crate::recorder::Launcher;
use crate::runtime::RawView;

/// `join` reads the findings this many at a time.
const FINDINGS_WORD: u64 = 16;

impl<'a> Launcher<'_, 'a> {
    /// Whether [`reduce_segments`](Self::reduce_segments) is faster than a plan of the `offsets`.
    pub(crate) fn prefers_offsets(&self, offsets: &Offsets) -> bool {
        !tuning::are_mostly_empty(offsets.groups() as u64, offsets.most as u64, self.device)
    }

    /// `offsets` are the edges' target. There must be groups and columns, and no edge be skipped.
    pub(crate) fn reduce_segments(
        &mut self,
        reduce: &Reduce,
        kind: NumberKind,
        offsets: &Offsets,
        out: &RawView,
    ) -> Result<()> {
        let (via, columns) = (reduce.edges.source.index(), reduce.columns(out));
        let (len, groups) = (offsets.most as u64, offsets.groups() as u64);
        let findings = self.bytes(MAX_FINDINGS as usize)?;
        let params = ReduceParams {
            offsets: offset_list(offsets),
            slots: len.div_ceil(LEAF.into()) as u32,
            findings: findings.address.bits(),
            reporter: self.reporter(via),
            ..ReduceParams::zeroed()
        };
        let mut folding = self.folding(reduce, kind, &columns, params)?;

        self.repeat_error(via.and_then(IndexMap::plan))?;
        if let Some((kernel, chunks, tile_len)) = self.whole_nodes(reduce, kind, &columns) {
            let tiles = (groups + len / u64::from(NODE_ENTRIES))
                .div_ceil(tile_len.into())
                .next_multiple_of((BLOCK_THREADS / WARP).into());
            let blocks = blocks_for(tiles.saturating_mul(chunks.count).saturating_mul(WARP.into()));
            let blocks = self.blocks_with_findings(blocks, &findings, &mut folding.params)?;
            folding.params.finished_len = NODE_ENTRIES.into();
            let params = ReduceParams { operands: folding.by_element, tile_len, ..folding.params };
            self.launch(kernel, blocks, &with_grid(params, blocks, chunks))?;
        } else {
            // A segment's rows need no staging, so its tile is bounded only by the list of leaves.
            let most = if via.is_some() { MAX_TILE_ENTRIES } else { u32::MAX };
            let tile_len =
                tuning::tile_len(len + groups, groups, folding.chunks, self.device).min(most);
            let weight = tile_len.div_ceil(MAX_TILE_ENTRIES);
            let tiles = (len + u64::from(weight) * groups).div_ceil(tile_len.into());
            folding.params = ReduceParams {
                tile_len,
                group_weight: weight,
                group_rate: groups * GROUP_RATE_UNIT / tiles,
                tile_groups: tile_len / weight + 2,
                ..folding.params
            };
            let blocks = tiles.saturating_mul(folding.chunks.count);
            let blocks = self.blocks_with_findings(blocks, &findings, &mut folding.params)?;
            self.leaves(&folding, blocks)?;
        }

        // After a bad entry `join` wipes the whole output, which should not fall to one block.
        let wiping = groups.saturating_mul(columns.len() as u64) / u64::from(BLOCK_THREADS).pow(2);
        self.join(&folding, wiping.clamp(1, self.device.multiprocessors.into()))
    }

    /// The kernel that has a warp take whole first-level nodes, if that should be used; the chunks of
    /// a row; and the nodes for each warp.
    fn whole_nodes(
        &self,
        reduce: &Reduce,
        kind: NumberKind,
        columns: &Columns,
    ) -> Option<(Kernel<ReduceParams>, Chunks, u32)> {
        if !(is_plain_sum(reduce) && kind.is_float()) {
            return None;
        }
        let ((kernel, per_vector), Edges { source, target, .. }) =
            (widest_kernel(&SUM_NODES, kind, columns), &reduce.edges);
        let work = NodeWork {
            len: target.len() as u64,
            groups: target.rows() as u64,
            elements: columns.len(),
            element_bytes: kind.bytes(),
            has_vectors: per_vector > 1,
            table_rows: source.index().map(|_| source.rows()),
        };
        work.shares(tuning::resident_threads(kernel, self.device))
            .map(|(chunks, each)| (kernel, chunks, each))
    }

    /// At least so many `blocks`, which leave no byte of the `findings` that `join` reads unset.
    fn blocks_with_findings(
        &mut self,
        blocks: u64,
        findings: &RawView<'a>,
        params: &mut ReduceParams,
    ) -> Result<u64> {
        let blocks = blocks.checked_next_multiple_of(FINDINGS_WORD).unwrap_or(blocks);
        params.findings_len = blocks as u32;
        if blocks > MAX_FINDINGS.into() {
            params.findings_len = FINDINGS_WORD as u32;
            self.clear(&findings.derive(|layout| layout.narrow(0, 0, FINDINGS_WORD as usize))?);
        }
        Ok(blocks)
    }
}
