//! Plans a reduction straight from offsets.

use bytemuck::Zeroable;
use gatherix_kernels::params::{
    BLOCK_THREADS, GROUP_RATE_UNIT, LEAF, MAX_FINDINGS, MAX_TILE_ENTRIES, ReduceParams,
};

use super::fold::partials_bytes;
use super::{Planner, Target, Work, offset_list, tuning};
use crate::error::{Result, error};
use crate::problem::{Call, Columns, Offsets, Reduce};
use crate::tensor::Scratch;

/// `join` reads the findings this many at a time.
const FINDINGS_WORD: u64 = 16;

pub(crate) fn segments_workspace(reduce: &Reduce<Offsets>) -> usize {
    let partials = Scratch::room(partials_bytes(reduce, reduce.groups.most));
    partials.saturating_add(Scratch::room(MAX_FINDINGS as usize))
}

pub(crate) fn plan_segments(
    call: &Call,
    reduce: &Reduce<Offsets>,
    columns: &Columns,
    mut scratch: Scratch,
    target: &Target,
) -> Result<Work> {
    let (offsets, via) = (&reduce.groups, reduce.terms.via);
    let (len, groups) = (offsets.most as u64, offsets.groups() as u64);
    let kind = reduce.combine.kind().ok_or_else(|| error!(Argument, "offsets cannot copy rows"))?;
    let partials = scratch.take_bytes(partials_bytes(reduce, offsets.most))?;
    let findings = scratch.take_bytes(MAX_FINDINGS as usize)?.address.bits();
    Planner::collect(call, target, |planner| {
        via.and_then(|via| via.index.plan).map_or(Ok(()), |plan| planner.repeat_error(0, &plan))?;
        let params = ReduceParams {
            offsets: offset_list(offsets),
            len: len as u32,
            slots: len.div_ceil(LEAF.into()) as u32,
            partials: partials.address.bits(),
            findings,
            reporter: planner.reporter(0),
            ..ReduceParams::zeroed()
        };
        let mut folding = planner.folding(reduce, kind, columns, params);

        // A segment's rows need no staging, so its tile is bounded only by the list of leaves.
        let most = if via.is_some() { MAX_TILE_ENTRIES } else { u32::MAX };
        let tile_len = tuning::tile_len(len + groups, groups, folding.chunks, target).min(most);
        let weight = tile_len.div_ceil(MAX_TILE_ENTRIES);
        let tiles = (len + u64::from(weight) * groups).div_ceil(tile_len.into());
        let blocks = tiles.saturating_mul(folding.chunks.count);
        let blocks = blocks.checked_next_multiple_of(FINDINGS_WORD).unwrap_or(blocks);
        let shares_findings = blocks > MAX_FINDINGS.into();
        if shares_findings {
            planner.work.clears.push(findings..findings + FINDINGS_WORD);
        }
        folding.params = ReduceParams {
            tile_len,
            group_weight: weight,
            group_rate: groups * GROUP_RATE_UNIT / tiles,
            tile_groups: tile_len / weight + 2,
            findings_len: if shares_findings { FINDINGS_WORD } else { blocks } as u32,
            ..folding.params
        };
        planner.leaves(&folding, blocks)?;

        // After a bad entry `join` wipes the whole output, which should not fall to one block.
        let wiping = groups.saturating_mul(columns.len() as u64) / u64::from(BLOCK_THREADS).pow(2);
        planner.join(&folding, wiping.clamp(1, target.multiprocessors.into()))
    })
}
